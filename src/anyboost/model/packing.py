"""Schemas and ensembles in a model file."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round
from anyboost.data import limits
from anyboost.data.schema import KINDS, Column, Schema
from anyboost.data.schema.conventions import Conventions
from anyboost.data.spelling import Spelling
from anyboost.features.derivation import Derivation
from anyboost.learners.base import TERM_KINDS
from anyboost.losses.links import LINKS
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require

#: A schema lists the names of the columns that have each of these attributes.
_FLAGS = {
    "free_text": "is_free_text",
    "plainly_folded": "is_plainly_folded",
    "aliased": "has_aliases",
    "unused": "is_unused",
    "with_offsets": "has_offsets",
    "off_utc": "was_off_utc",
}


def pack_schema(schema: Schema) -> dict[str, Any]:
    columns = [[c.name, c.kind, c.levels, c.origin, c.zoned, c.empty] for c in schema.columns]
    spellings = {c.name: c.spelling.to_json() for c in schema.columns if c.spelling}
    document = {"named": schema.named, "columns": columns, "spellings": spellings}
    for key, flag in _FLAGS.items():
        document[key] = [column.name for column in schema.columns if getattr(column, flag)]
    return document | schema.conventions.to_json()


def unpack_schema(document: dict[str, Any]) -> Schema:
    columns, spellings = [], document.get("spellings", {})
    flagged = {flag: set(document.get(key, ())) for key, flag in _FLAGS.items()}
    if "plainly_folded" not in document:  # before version 3, all text was
        flagged["is_plainly_folded"] = flagged["is_free_text"]
    for name, kind, levels, origin, zoned, empty in document["columns"]:
        require(kind in KINDS and all(isinstance(text, str) for text in (name, *levels)), "columns")
        require(len(set(levels)) == len(levels) <= limits.LEVELS, "levels")
        require(type(origin) is int and abs(origin) < 10**76, "origins")
        spelling = Spelling.from_json(spellings[name]) if name in spellings else None
        flags: dict[str, Any] = {flag: name in names for flag, names in flagged.items()}
        require(kind == "category" or not flags["is_free_text"], "text columns")
        columns.append(
            Column(name, kind, tuple(levels), origin, bool(zoned), bool(empty), spelling, **flags)
        )
    schema = Schema(tuple(columns), bool(document["named"]), Conventions.from_json(document))
    require(0 < len(set(schema.names)) == len(columns), "column names")
    return schema


def pack_ensemble(ensemble: Ensemble) -> tuple[dict[str, Any], dict[str, Array]]:
    terms = ensemble.terms
    arrays = {"base": ensemble.base, "divisors": np.array([r.divisor for r in ensemble.rounds])}
    if ensemble.derivation is not None:
        arrays |= ensemble.derivation.pack()
    if terms:
        arrays |= terms[0].pack(terms)
    return {"link": ensemble.link, "terms": terms[0].kind if terms else None}, arrays


def unpack_ensemble(document: dict[str, Any], arrays: dict[str, Array], levels: Array) -> Ensemble:
    base, divisors, kind = arrays["base"], arrays["divisors"], document["terms"]
    for array in base, divisors:
        require(array.dtype == float and array.ndim == 1 and np.isfinite(array).all(), "scores")
    require(len(base) and (divisors > 0).all(), "scores")
    require(isinstance(document["link"], str), "link")
    require(len(LINKS[document["link"]].parts) in (0, len(base)), "link")
    derivation = Derivation.unpack(arrays, levels) if "kept_columns" in arrays else None
    levels = levels if derivation is None else derivation.levels
    terms = [] if kind is None else TERM_KINDS[kind].unpack(arrays, levels, len(base))
    rounds = tuple(Round(*pair) for pair in zip(terms, divisors.tolist(), strict=True))
    return Ensemble(base, document["link"], levels, rounds, derivation)
