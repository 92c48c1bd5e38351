"""A model's fields as versioned content, a document and arrays, for its file and for pickles."""

from numbers import Real
from typing import Any

import numpy as np

from anyboost.boosting.levels import forget_unused
from anyboost.data import frames, limits
from anyboost.data.queries import QueryColumn
from anyboost.learners.sklearn_adapter import AdapterTerm
from anyboost.losses.links import LINKS, Link
from anyboost.model import container, migration, packing, values
from anyboost.model.curves import BaselineSurvival
from anyboost.model.intervals import Calibration
from anyboost.model.profile import Profile
from anyboost.model.report import FitReport
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require
from anyboost.utils.version import VERSION

Fields = dict[str, Any]  # of a `Model`, by name
Document = dict[str, Any]

_FLAGS = ("has_text_names", "needs_offset", "is_centred")
_PLAIN = ("task", "classes", "quantiles", "notes", *_FLAGS)
# These are None where a file lacks them.
_OPTIONAL = (
    "threshold", "target_limits", "frame_library", "class_ranks", "weight_ratio", "target_names",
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


def save(fields: Fields, path: container.FilePath) -> None:
    document, arrays = _pack(fields)
    for term in fields["ensemble"].terms:
        if isinstance(term, AdapterTerm):
            raise TypeError(
                f"a model whose learner is a {type(term.models[0]).__name__} cannot go in a model "
                "file, which holds no code: use pickle for this model"
            )
    tagged = {name: values.encode(document[name]) for name in _PYTHON_VALUES}
    container.write(path, document | tagged, arrays)


def load(path: container.FilePath) -> Fields:
    with container.reading(path) as (document, arrays):
        if "checkpoint" not in document:
            for name in document.keys() & _PYTHON_VALUES:
                document[name] = values.decode(document[name])
            return _unpack(document, arrays)
    raise ValueError(f"{path} is a checkpoint, not a model: run the same fit again to finish it")


def to_pickle(fields: Fields) -> Document:
    document, arrays = _pack(fields)
    return document | {"version": container.VERSION, "arrays": arrays, "n_jobs": fields["n_jobs"]}


def from_pickle(state: Document) -> Fields:
    container.check_version(state["version"], "the pickle")
    return _unpack(state, _writable(state["arrays"])) | {"n_jobs": state["n_jobs"]}


def from_first_pickle(estimator: str, parameters: Fields, attributes: Fields) -> Fields:
    """Return a model's fields, from the attributes of an estimator of the first release."""
    ensemble, arrays = migration.pack_first_ensemble(attributes["_ensemble"])
    document = {
        "version": 1,
        "estimator": estimator,
        "parameters": values.encode(parameters, lenient=True),
        "fitted": attributes,
        "schema": packing.pack_schema(attributes["_schema"]),
        "ensemble": ensemble,
    }
    return _unpack(document, _writable(arrays))


def _writable(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return copies of a pickle's arrays, which joblib may have mapped into read-only memory."""
    return {name: np.array(array) for name, array in arrays.items()}


def check_threshold(threshold: Any, classes: Array | None, link: Link) -> None:
    if threshold is None:
        return
    if classes is None or len(classes) != 2 or link.is_multilabel:
        raise ValueError("threshold needs a classifier of two classes: set it to None")
    if not isinstance(threshold, float | np.floating) or not 0 < threshold < 1:
        raise ValueError(f"threshold must be between 0 and 1, such as 0.3; got {threshold!r}")


def _pack(fields: Fields) -> tuple[Document, dict[str, Array]]:
    check_threshold(fields["threshold"], fields["classes"], LINKS[fields["ensemble"].link])
    schema, used = forget_unused(fields["schema"], fields["ensemble"])
    fields = fields | {"profile": fields["profile"] and fields["profile"].for_schema(schema)}
    ensemble, arrays = packing.pack_ensemble(used)
    records = {name: fields[name] and fields[name]._asdict() for name in _RECORDS}
    document = {
        "estimator": fields["estimator"],
        "written_by": VERSION,
        "parameters": values.encode(fields["parameters"], lenient=True),
        "model": {name: fields[name] for name in (*_PLAIN, *_OPTIONAL)} | records,
        "fitted": fields["report"].attributes(),
        "schema": packing.pack_schema(schema),
        "ensemble": ensemble,
    }
    return document, arrays


def _unpack(document: Document, arrays: dict[str, Array]) -> Fields:
    parameters = values.decode(document["parameters"])
    if document["version"] == 1:
        document = migration.from_version_1(document, parameters)
    saved, schema = document["model"], packing.unpack_schema(document["schema"])
    fields = {name: saved[name] for name in _PLAIN} | {name: saved.get(name) for name in _OPTIONAL}
    for name, kind in _RECORDS.items():
        fields[name] = None if saved.get(name) is None else kind(**saved[name])
    fields |= {
        "schema": schema,
        "ensemble": packing.unpack_ensemble(document["ensemble"], arrays, schema.levels),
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
    require(task == migration.TASKS[fields["estimator"]], "task")
    require(fields["n_jobs"] is None or -np.inf < fields["n_jobs"] <= limits.THREADS, "n_jobs")
    require(fields["frame_library"] in (None, *frames.LIBRARIES), "frame library")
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
