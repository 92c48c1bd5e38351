"""Schemas and ensembles in a model file."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.data import limits
from anyboost.data.schema import Conventions, Schema
from anyboost.data.schema.column import KINDS, Column
from anyboost.data.spelling import Spelling
from anyboost.features import registry
from anyboost.features.base import Features
from anyboost.features.derivation import Derivation
from anyboost.learners.base import TERM_KINDS
from anyboost.losses.links import LINKS
from anyboost.model import migration
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, require_array, within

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
    """Return the ensemble as a document and arrays. Features that stages share are there once."""
    arrays, features, stages = {"base": ensemble.base}, ensemble.derivation.features, []
    if len(ensemble.derivation.joint_sources) and ensemble.typical is not None:
        arrays["typical_rows"] = ensemble.typical
    for number, one in enumerate(features):
        arrays |= _in_folder(f"features{number}/", one.pack())
    for number, stage in enumerate(ensemble.stages):
        kind = type(stage.rounds[0].term)
        entry = {"terms": kind.kind, "start": stage.start, "outside": stage.outside, "features": []}
        packed = kind.pack(stage.terms) | {"divisors": np.array([r.divisor for r in stage.rounds])}
        if stage.derivation is not None:
            entry["features"] = [*map(ensemble.derivation.number_of, stage.derivation.features)]
            packed["kept_columns"] = stage.derivation.kept
        if stage.weight is not None:
            packed["weight"] = stage.weight
        stages.append(entry)
        arrays |= _in_folder(f"stage{number}/", packed)
    kinds = [one.kind for one in features]
    return {"link": ensemble.link, "features": kinds, "stages": stages}, arrays


def unpack_ensemble(document: dict[str, Any], arrays: dict[str, Array], levels: Array) -> Ensemble:
    if "stages" not in document:
        document, arrays = migration.as_one_stage(document, arrays)
    base, link, typical = arrays["base"], document["link"], arrays.get("typical_rows")
    require_array(base, float, (None,), "scores")
    require(len(base) and len(LINKS[link].parts) in (0, len(base)), "link")
    kinds = {kind.kind: kind for kind in registry.KINDS}
    features = [
        kinds[kind].unpack(_folder(f"features{number}/", arrays), levels)
        for number, kind in enumerate(document["features"])
    ]
    stages = [
        _unpack_stage(entry, _folder(f"stage{number}/", arrays), features, levels, len(base))
        for number, entry in enumerate(document["stages"])
    ]
    ensemble = Ensemble(base, link, levels, tuple(stages), typical)
    require(len(ensemble) <= len(ensemble.terms), "start")
    if typical is not None:
        is_shaped = typical.shape[1:] == ensemble.derivation.joint_sources.shape
        require(typical.dtype == float and is_shaped and len(typical), "typical rows")
    return ensemble


def _unpack_stage(
    entry: dict[str, Any],
    arrays: dict[str, Array],
    features: list[Features],
    levels: Array,
    outputs: int,
) -> Stage:
    derivation, numbers = None, entry["features"]
    if "kept_columns" in arrays:
        kept = arrays["kept_columns"]
        require_array(kept, np.int64, (None,), "columns")
        require(within(kept, 0, len(levels)), "columns")
        require(all(_is_below(number, len(features)) for number in numbers), "features")
        derivation = Derivation(levels, kept, tuple(features[number] for number in numbers))
        levels = derivation.levels
    start, outside = entry["start"], entry["outside"]
    divisors, weight = arrays["divisors"], arrays.get("weight")
    require(_is_below(start, np.inf), "start")
    require(outside is None or (_is_below(outside, len(levels)) and not levels[outside]), "range")
    require_array(divisors, float, (None,), "scores")
    require(len(divisors) and (divisors > 0).all(), "scores")
    if weight is not None:
        require_array(weight, float, (outputs,), "weight")
    terms = TERM_KINDS[entry["terms"]].unpack(arrays, levels, outputs)
    rounds = tuple(Round(*pair) for pair in zip(terms, divisors.tolist(), strict=True))
    return Stage(rounds, derivation, start, weight, outside)


def _is_below(number: Any, end: float) -> bool:
    return type(number) is int and 0 <= number < end


def _in_folder(folder: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {folder + name: array for name, array in arrays.items()}


def _folder(folder: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name[len(folder) :]: one for name, one in arrays.items() if name.startswith(folder)}
