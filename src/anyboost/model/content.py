"""A model's fields as versioned content, a document and arrays, for its file and for pickles."""

import itertools
from numbers import Real
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.boosting.levels import forget_unused
from anyboost.data import limits
from anyboost.data.queries import QueryColumn
from anyboost.data.schema import Conventions, Schema
from anyboost.data.schema.column import KINDS, Column
from anyboost.data.sources.source import LIBRARIES
from anyboost.data.spelling import Spelling
from anyboost.features import registry
from anyboost.features.base import Features
from anyboost.features.derivation import Derivation
from anyboost.features.statistics import TargetStatistics
from anyboost.learners.base import TERM_KINDS
from anyboost.learners.sklearn_adapter import AdapterTerm
from anyboost.losses.links import LINKS, Link
from anyboost.model import container, values
from anyboost.model.curves import BaselineSurvival
from anyboost.model.intervals import Calibration
from anyboost.model.profile import Profile
from anyboost.model.report import FitReport
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require
from anyboost.utils.version import VERSION

Fields = dict[str, Any]  # of a `Model`, by name
Document = dict[str, Any]
Arrays = dict[str, Array]

_FLAGS = ("has_text_names", "needs_offset", "is_centred")
# A field that a file lacks is None.
_PLAIN = (
    "task", "classes", "quantiles", "notes", *_FLAGS, "threshold", "target_limits", "frame_library",
    "class_ranks", "weight_ratio", "target_names",
)  # fmt: skip
_RECORDS: dict[str, Any] = {
    "calibration": Calibration,
    "query_column": QueryColumn,
    "baseline": BaselineSurvival,
    "profile": Profile,
}
#: The fitted attributes of an estimator of the first release.
FIRST_ATTRIBUTES = (
    "_ensemble", "_schema", "_notes", "_used_offset", "_calibration", "_has_pairs", "_traffic",
    "best_iteration_", "evals_result_", "validation_scores_", "chosen_params_", "classes_",
    "feature_names_in_", "qid_column_", "errors_", "coefficients_", "steepness_",
)  # fmt: skip
_PYTHON_VALUES = ("model", "fitted")  # the parts of a document that a file holds as tagged JSON
#: A schema lists the names of the columns that have each of these attributes.
_COLUMN_FLAGS = {
    "free_text": "is_free_text",
    "plainly_folded": "is_plainly_folded",
    "aliased": "has_aliases",
    "unused": "is_unused",
    "with_offsets": "has_offsets",
    "off_utc": "was_off_utc",
}
#: The task of each estimator that a file may name.
_TASKS = {
    "AdaBoostClassifier": "classification",
    "AnyBoostClassifier": "classification",
    "AnyBoostRanker": "ranking",
    "AnyBoostRegressor": "regression",
    "AnyBoostSurvival": "survival",
    "ArcX4Classifier": "classification",
    "DoomIIClassifier": "classification",
    "LogitBoostClassifier": "classification",
}
_IMPLIED = ("n_features_in_", "feature_names_in_", "n_estimators_")  # which version 1 saved


def save(fields: Fields, path: container.FilePath) -> None:
    container.write(path, *to_document(fields))


def load(path: container.FilePath) -> Fields:
    return from_file(path, *container.read(path))


def from_file(path: container.FilePath, document: Document, arrays: Arrays) -> Fields:
    """Return the model in the contents of a file, and refuse those of any other kind."""
    if "forecaster" in document:
        raise ValueError(
            f"{path} holds a forecaster: open it with anyboost.load, which needs no scikit-learn "
            "for it, or give it to anyboost forecast as --model"
        )
    if "checkpoint" in document:
        raise ValueError(
            f"{path} is a checkpoint, not a model: run the same fit again to finish it"
        )
    with container.reporting_damage(path):
        return from_document(document, arrays)


def to_document(fields: Fields) -> tuple[Document, Arrays]:
    """Do as `pack`, with a document that is plain JSON, as a file needs."""
    document, arrays = pack(fields)
    for term in fields["ensemble"].terms:
        if isinstance(term, AdapterTerm):
            raise TypeError(
                f"a model whose learner is a {type(term.models[0]).__name__} cannot go in a model "
                "file, which holds no code: use pickle for this model"
            )
    return document | {name: values.encode(document[name]) for name in _PYTHON_VALUES}, arrays


def from_document(document: Document, arrays: Arrays) -> Fields:
    decoded = {name: values.decode(document[name]) for name in document.keys() & _PYTHON_VALUES}
    return unpack(document | decoded, arrays)


def check_threshold(threshold: Any, classes: Array | None, link: Link) -> None:
    if threshold is None:
        return
    if classes is None or len(classes) != 2 or link.is_multilabel:
        raise ValueError("threshold needs a classifier of two classes: set it to None")
    if not isinstance(threshold, float | np.floating) or not 0 < threshold < 1:
        raise ValueError(f"threshold must be between 0 and 1, such as 0.3; got {threshold!r}")


def pack(fields: Fields) -> tuple[Document, Arrays]:
    check_threshold(fields["threshold"], fields["classes"], LINKS[fields["ensemble"].link])
    schema, used = forget_unused(fields["schema"], fields["ensemble"])
    fields = fields | {"profile": fields["profile"] and fields["profile"].for_schema(schema)}
    ensemble, arrays = pack_ensemble(used)
    records = {name: fields[name] and fields[name]._asdict() for name in _RECORDS}
    document = {
        "estimator": fields["estimator"],
        "written_by": VERSION,
        "parameters": values.encode(fields["parameters"], lenient=True),
        "model": {name: fields[name] for name in _PLAIN} | records,
        "fitted": fields["report"].attributes(),
        "schema": pack_schema(schema),
        "ensemble": ensemble,
    }
    return document, arrays


def unpack(document: Document, arrays: Arrays) -> Fields:
    # Copies, as joblib may have mapped a pickle's arrays into read-only memory.
    arrays = {name: np.array(array) for name, array in arrays.items()}
    parameters = values.decode(document["parameters"])
    if document["version"] == 1:
        document = _from_version_1(document, parameters)
    saved, schema = document["model"], unpack_schema(document["schema"])
    fields = {name: saved.get(name) for name in _PLAIN}
    for name, kind in _RECORDS.items():
        fields[name] = None if saved.get(name) is None else kind(**saved[name])
    fields |= {
        "schema": schema,
        "ensemble": unpack_ensemble(document["ensemble"], arrays, schema.levels),
        "report": FitReport.from_attributes(document["fitted"]),
        "estimator": document["estimator"],
        "parameters": parameters,
        "n_jobs": parameters.get("n_jobs"),  # a worker's model has no parameters yet
    }
    _check(fields)
    return fields


def _check(fields: Fields) -> None:
    """Raise unless the parts of a model fit each other."""
    ensemble, task, details = fields["ensemble"], fields["task"], fields["report"].details
    outputs, columns = len(ensemble.base), len(fields["schema"].columns)
    require(task == _TASKS[fields["estimator"]], "task")
    require(fields["n_jobs"] is None or -np.inf < fields["n_jobs"] <= limits.THREADS, "n_jobs")
    require(fields["frame_library"] in (None, *LIBRARIES), "frame library")
    require(isinstance(fields["notes"], dict), "notes")
    require(all(isinstance(fields[name], bool) for name in _FLAGS), "flags")
    require(all(isinstance(level, Real) for level in fields["quantiles"]), "quantiles")
    require(all(name.endswith("_") and name[0] != "_" for name in details), "attributes")
    link, classes = LINKS[ensemble.link], fields["classes"]
    require(link.gives_classes == (task == "classification") == (classes is not None), "link")
    require(task not in ("ranking", "survival") or (link.is_identity and outputs == 1), "link")
    if classes is not None:
        require(link.inverse(np.zeros((1, outputs))).shape[1:] == classes.shape, "classes")
    if (ranks := fields["class_ranks"]) is not None:
        require(ranks.dtype.kind == "i" and sorted(ranks) == [*range(len(classes))], "class ranks")
    require(fields["weight_ratio"] is None or 0 < fields["weight_ratio"] < np.inf, "weight ratio")
    require(all(isinstance(name, str) for name in fields["target_names"] or ()), "target names")
    for features in ensemble.derivation.features:
        features.check(fields["schema"], outputs)
    if fields["calibration"] is not None:
        fields["calibration"].check(1 if link.has_one_target else outputs)
    if (ends := fields["target_limits"]) is not None:
        count = 1 if link.has_one_target or len(fields["quantiles"]) > 1 else outputs
        require(ends.shape == (count, 2) and (ends[:, 0] <= ends[:, 1]).all(), "target limits")
    check_threshold(fields["threshold"], classes, link)
    if fields["profile"] is not None:
        fields["profile"].check(fields["schema"])
    require(all(isinstance(text, str) for text in fields["report"].warnings), "warnings")
    require((task == "survival") == (fields["baseline"] is not None), "baseline")
    if fields["baseline"] is not None:
        fields["baseline"].check()
    if fields["query_column"] is not None:
        require(fields["query_column"].position in range(columns + 1), "qid column")
    for name in details.keys() & {"errors_", "coefficients_"}:
        require(details[name].shape == (len(ensemble),), name)


def pack_schema(schema: Schema) -> Document:
    columns = [[c.name, c.kind, c.levels, c.origin, c.zoned, c.empty] for c in schema.columns]
    spellings = {c.name: c.spelling.to_json() for c in schema.columns if c.spelling}
    document = {"named": schema.named, "columns": columns, "spellings": spellings}
    for key, flag in _COLUMN_FLAGS.items():
        document[key] = [column.name for column in schema.columns if getattr(column, flag)]
    return document | schema.conventions.to_json()


def unpack_schema(document: Document) -> Schema:
    columns, spellings = [], document.get("spellings", {})
    flagged = {flag: set(document.get(key, ())) for key, flag in _COLUMN_FLAGS.items()}
    if "plainly_folded" not in document:  # before version 3, all text was
        flagged["is_plainly_folded"] = flagged["is_free_text"]
    for name, kind, levels, origin, zoned, empty in document["columns"]:
        require(kind in KINDS and all(isinstance(text, str) for text in (name, *levels)), "columns")
        require(len(set(levels)) == len(levels) <= limits.LEVELS, "levels")
        most = 10**76 if kind == "number" else 2**63  # of a decimal, or of a time's seconds
        require(type(origin) is int and abs(origin) < most, "origins")
        spelling = Spelling.from_json(spellings[name]) if name in spellings else None
        flags: dict[str, Any] = {flag: name in names for flag, names in flagged.items()}
        require(kind == "category" or not flags["is_free_text"], "text columns")
        columns.append(
            Column(name, kind, tuple(levels), origin, bool(zoned), bool(empty), spelling, **flags)
        )
    schema = Schema(tuple(columns), bool(document["named"]), Conventions.from_json(document))
    require(0 < len(set(schema.names)) == len(columns), "column names")
    return schema


def pack_ensemble(ensemble: Ensemble) -> tuple[Document, Arrays]:
    """Return the ensemble as a document and arrays. Features that stages share are there once."""
    arrays, features, stages = {"base": ensemble.base}, ensemble.derivation.features, []
    if len(ensemble.derivation.joint_sources) and ensemble.typical is not None:
        arrays["typical_rows"] = ensemble.typical
    for number, one in enumerate(features):
        arrays |= {f"features{number}/{name}": array for name, array in one.pack().items()}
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
        arrays |= {f"stage{number}/{name}": array for name, array in packed.items()}
    kinds = [one.kind for one in features]
    return {"link": ensemble.link, "features": kinds, "stages": stages}, arrays


def unpack_ensemble(document: Document, arrays: Arrays, levels: Array) -> Ensemble:
    if "stages" not in document:
        document, arrays = _as_one_stage(document, arrays)
    base = checked(arrays, "base", float, (None,))
    link, typical = document["link"], arrays.get("typical_rows")
    require(len(base) and len(LINKS[link].parts) in (0, len(base)), "link")
    kinds = {kind.kind: kind for kind in registry.KINDS}
    features = [
        kinds[kind].unpack(folder(f"features{number}/", arrays), levels)
        for number, kind in enumerate(document["features"])
    ]
    stages = [
        _unpack_stage(entry, folder(f"stage{number}/", arrays), features, levels, len(base))
        for number, entry in enumerate(document["stages"])
    ]
    ensemble = Ensemble(base, link, levels, tuple(stages), typical)
    require(len(ensemble) <= len(ensemble.terms), "start")
    if typical is not None:
        is_shaped = typical.shape[1:] == ensemble.derivation.joint_sources.shape
        require(typical.dtype == float and is_shaped and len(typical), "typical rows")
    return ensemble


def _unpack_stage(
    entry: Document, arrays: Arrays, features: list[Features], levels: Array, outputs: int
) -> Stage:
    derivation, numbers = None, entry["features"]
    if "kept_columns" in arrays:
        kept = checked(arrays, "kept_columns", np.int64, (None,), 0, len(levels))
        require(all(_is_below(number, len(features)) for number in numbers), "features")
        derivation = Derivation(levels, kept, tuple(features[number] for number in numbers))
        levels = derivation.levels
    start, outside = entry["start"], entry["outside"]
    divisors = checked(arrays, "divisors", float, (None,))
    weight = checked(arrays, "weight", float, (outputs,)) if "weight" in arrays else None
    require(_is_below(start, np.inf), "start")
    require(outside is None or (_is_below(outside, len(levels)) and not levels[outside]), "range")
    require(len(divisors) and (divisors > 0).all(), "divisors")
    terms = TERM_KINDS[entry["terms"]].unpack(arrays, levels, outputs)
    rounds = tuple(Round(*pair) for pair in zip(terms, divisors.tolist(), strict=True))
    return Stage(rounds, derivation, start, weight, outside)


def _is_below(number: Any, end: float) -> bool:
    return type(number) is int and 0 <= number < end


def folder(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names have this prefix, without it."""
    return {name[len(prefix) :]: one for name, one in arrays.items() if name.startswith(prefix)}


# Earlier format versions, brought up to the current one.


def _from_version_1(document: Document, parameters: Fields) -> Document:
    """Return the document with a `model`, whose facts version 1 kept among the `fitted` ones."""
    fitted, estimator = dict(document["fitted"]), document["estimator"]
    notes, qid = dict(fitted["_notes"]), fitted.pop("qid_column_", None)
    position, quantile = notes.pop("qid_position", None), parameters.get("quantile")
    quantiles = np.ravel(0.5 if quantile is None else quantile).tolist()
    model = {
        "task": _TASKS[estimator],
        "classes": fitted.pop("classes_", None),
        "quantiles": tuple(quantiles) if document["ensemble"]["link"] == "sorted" else (),
        "has_text_names": "feature_names_in_" in fitted,
        "needs_offset": fitted["_used_offset"],
        "is_centred": estimator == "LogitBoostClassifier",
        "notes": notes,
        "calibration": fitted.get("_calibration"),
        "query_column": None if qid is None else {"name": qid, "position": position},
    }
    results = {n: value for n, value in fitted.items() if n[0] != "_" and n not in _IMPLIED}
    return document | {"model": model, "fitted": results}


def _as_one_stage(ensemble: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Return an ensemble from before version 4, which is one stage, in today's layout.

    Features were known by prefixes: `calendar_` for the first calendar, `calendar2_` for a second.
    """
    kinds: list[str] = []
    renamed = arrays | {f"stage0/{name}": array for name, array in arrays.items()}
    for kind in registry.KINDS if "kept_columns" in arrays else ():
        for count in itertools.chain([""], itertools.count(2)):
            prefix = f"{kind.kind}{count}_"
            if not (names := [name for name in arrays if name.startswith(prefix)]):
                break
            renamed |= {f"features{len(kinds)}/{n.removeprefix(prefix)}": arrays[n] for n in names}
            kinds.append(kind.kind)
    stage = {"terms": ensemble["terms"], "start": 0, "outside": None}
    stages = [] if ensemble["terms"] is None else [stage | {"features": [*range(len(kinds))]}]
    return {"link": ensemble["link"], "features": kinds, "stages": stages}, renamed


def from_first_pickle(estimator: str, parameters: Fields, attributes: Fields) -> Fields:
    """Return a model's fields, from the attributes of an estimator of the first release.

    They go the way of a version 1 file. That release's only derived columns were target statistics.
    """
    state = vars(attributes["_ensemble"])
    kind, arrays, divisors = state.get("packed") or (None, {}, ())
    if state["rounds"]:  # of another library's estimators, which were not packed
        terms, divisors = zip(*state["rounds"], strict=True)
        kind, arrays = type(terms[0]), terms[0].pack(terms)
    arrays = arrays | {"base": state["base"], "divisors": np.array(divisors, float)}
    if derivation := state.get("derivation"):
        lookups = TargetStatistics(derivation.source_levels, derivation.lookups).pack()
        arrays |= {f"lookup_{name}": array for name, array in lookups.items()}
        arrays["kept_columns"] = derivation.kept
    document = {
        "version": 1,
        "estimator": estimator,
        "parameters": values.encode(parameters, lenient=True),
        "fitted": attributes,
        "schema": pack_schema(attributes["_schema"]),
        "ensemble": {"link": state["link"], "terms": kind and kind.kind},
    }
    return unpack(document, arrays)
