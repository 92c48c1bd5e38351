"""Saving and loading estimators."""

import dataclasses
import re
from typing import Any

import anyboost
from anyboost.estimators.parameters import RULES
from anyboost.formats import container, model, values
from anyboost.runtime.checks import require

_PARTS = ("_ensemble", "_schema")
_PRIVATE = ("_notes", "_used_offset", "_calibration")
_PUBLIC = re.compile(r"[a-z]\w*_")


def fitted_names(estimator: Any) -> list[str]:
    """The attributes that `fit` sets. All but the parts are saved as JSON."""
    return [n for n in vars(estimator) if n in _PARTS + _PRIVATE or _PUBLIC.fullmatch(n)]


def save(estimator: Any, path: container.FilePath) -> None:
    ours: Any = next(kind for kind in type(estimator).__mro__ if kind.__name__ in anyboost.__all__)
    ensemble, arrays = model.pack_ensemble(estimator._ensemble)
    params = {field.name: getattr(estimator, field.name) for field in dataclasses.fields(ours)}
    fitted = {n: getattr(estimator, n) for n in fitted_names(estimator) if n not in _PARTS}
    document = {
        "estimator": ours.__name__,
        "written_by": anyboost.__version__,
        "parameters": values.encode(params, lenient=True),
        "fitted": values.encode(fitted),
        "schema": model.pack_schema(estimator._schema),
        "ensemble": ensemble,
    }
    container.write(path, document, arrays)


def load(path: container.FilePath) -> Any:
    """Read a file that `save` wrote: the same class back, with the same predictions."""
    with container.reading(path) as (document, arrays):
        if "checkpoint" not in document:
            return _build(document, arrays)
    raise ValueError(f"{path} is a checkpoint, not a model: run the same fit again to finish it")


def _build(document: dict[str, Any], arrays: dict[str, Any]) -> Any:
    name = document["estimator"]
    require(name in anyboost.__all__ and name[0].isupper(), "estimator name")
    estimator = getattr(anyboost, name)(**values.decode(document["parameters"]))
    require(any(holds(estimator.n_jobs) for _, holds in RULES["n_jobs"]), "n_jobs")
    fitted = values.decode(document["fitted"])
    require(all(n in _PRIVATE or _PUBLIC.fullmatch(n) for n in fitted), "attributes")
    vars(estimator).update(fitted)
    estimator._schema = schema = model.unpack_schema(document["schema"])
    estimator._ensemble = model.unpack_ensemble(document["ensemble"], arrays, schema.levels)
    require(estimator.n_features_in_ == len(schema.columns), "n_features_in_")
    require(isinstance(estimator._notes, dict), "notes")
    require(isinstance(estimator._used_offset, bool), "offset flag")
    estimator._check_loaded()
    return estimator
