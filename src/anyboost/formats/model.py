"""Schemas and ensembles in a model file."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round
from anyboost.data import limits
from anyboost.data.derivation import MOST_KEYS, Derivation, Lookups, key_count
from anyboost.data.schema import KINDS, Column, Schema
from anyboost.learners.base import TERM_KINDS
from anyboost.losses.links import INVERSE_LINKS
from anyboost.runtime.arrays import Array
from anyboost.runtime.checks import require


def pack_schema(schema: Schema) -> dict[str, Any]:
    columns = [[c.name, c.kind, c.levels, c.origin, c.zoned, c.empty] for c in schema.columns]
    return {"named": schema.named, "columns": columns}


def unpack_schema(document: dict[str, Any]) -> Schema:
    columns = []
    for name, kind, levels, origin, *flags in document["columns"]:
        require(kind in KINDS and all(isinstance(text, str) for text in (name, *levels)), "columns")
        require(len(set(levels)) == len(levels) <= limits.LEVELS, "levels")
        require(type(origin) is int and abs(origin) < 10**76, "origins")
        columns.append(Column(name, kind, tuple(levels), origin, *map(bool, flags)))
    schema = Schema(tuple(columns), bool(document["named"]))
    require(0 < len(set(schema.names)) == len(columns), "column names")
    return schema


def pack_ensemble(ensemble: Ensemble) -> tuple[dict[str, Any], dict[str, Array]]:
    terms = ensemble.terms
    arrays = {"base": ensemble.base, "divisors": np.array([r.divisor for r in ensemble.rounds])}
    if ensemble.derivation is not None:
        arrays["kept_columns"] = ensemble.derivation.kept
        arrays |= {
            f"lookup_{name}": part for name, part in ensemble.derivation.lookups._asdict().items()
        }
    if terms:
        arrays |= terms[0].pack(terms)
    return {"link": ensemble.link, "terms": terms[0].kind if terms else None}, arrays


def unpack_ensemble(document: dict[str, Any], arrays: dict[str, Array], levels: Array) -> Ensemble:
    base, divisors, kind = arrays["base"], arrays["divisors"], document["terms"]
    for array in base, divisors:
        require(array.dtype == float and array.ndim == 1 and np.isfinite(array).all(), "scores")
    require(len(base) and (divisors > 0).all(), "scores")
    require(document["link"] in INVERSE_LINKS, "link")
    derivation = _unpack_derivation(arrays, levels) if "kept_columns" in arrays else None
    levels = levels if derivation is None else derivation.levels
    terms = [] if kind is None else TERM_KINDS[kind].unpack(arrays, levels, len(base))
    rounds = tuple(Round(*pair) for pair in zip(terms, divisors.tolist(), strict=True))
    return Ensemble(base, document["link"], levels, rounds, derivation)


def _unpack_derivation(arrays: dict[str, Array], levels: Array) -> Derivation:
    kept = arrays["kept_columns"]
    sources, starts, keys, values = lookups = Lookups(
        *(arrays[f"lookup_{name}"] for name in Lookups._fields)
    )
    require(all(part.dtype == np.int64 for part in (kept, sources, starts, keys)), "lookups")
    require(kept.ndim == keys.ndim == 1 and values.ndim == 2 and values.dtype == float, "lookups")
    require(sources.ndim == 2 and sources.size and starts.shape == (len(sources) + 1,), "lookups")
    require(
        starts[0] == 0 and (starts[1:] >= starts[:-1]).all() and starts[-1] == len(keys), "lookups"
    )
    require(len(values) == len(keys) + len(sources) and np.isfinite(values).all(), "lookups")
    read = np.concatenate([sources[:, 0], sources[sources != -1]])
    used = np.concatenate([kept, read])
    require(values.size and (used >= 0).all() and (used < len(levels)).all(), "lookups")
    require(levels[read].all() and sources.shape[1] < MOST_KEYS.bit_length(), "lookups")
    for columns in map(lookups.columns, range(len(sources))):
        require(key_count(levels, columns) <= MOST_KEYS, "lookups")
    return Derivation(levels, kept, lookups)
