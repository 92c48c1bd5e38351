"""Keeping models in MLflow, as anyboost's own file and never as a pickle."""

import importlib.metadata
import re
import tempfile
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from anyboost.data.schema.column import Column
from anyboost.data.schema.levels import hash_in
from anyboost.data.sources.values import level_text
from anyboost.estimators.loading import load
from anyboost.model.model import Fitted, Model
from anyboost.model.offsets import lacking

try:
    import mlflow
    from mlflow.entities import Metric
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types.schema import AnyType, ColSpec, Schema
except ImportError as error:
    raise ImportError('logging needs MLflow: in the clone, run pip install ".[mlflow]"') from error

__all__ = ["load_model", "log_model"]

_METHODS = ("predict", "predict_proba", "decision_function")


def log_model(
    model: Fitted,
    name: str = "model",
    *,
    method: str = "predict",
    offset: str | None = None,
    exposure: str | None = None,
    **options: Any,
) -> Any:
    """Log a fitted model to the active run, with its parameters and validation curves.

    The curves are `evals_result_`, so their steps may be a search's rounds and not the model's.

    Parameters
    ----------
    model : fitted estimator or Model
    name : str
        The logged model's name.
    method : {"predict", "predict_proba", "decision_function"}
        What it answers with when it is served, or loaded by `mlflow.pyfunc.load_model`.
    offset, exposure : str, optional
        The column of a request that holds each row's, for a model that was fitted with one.
    **options
        For `mlflow.pyfunc.log_model`, such as `signature` or `registered_model_name`.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `load_model` takes.
    """
    fitted = model.model_
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, _METHODS))}; got {method!r}")
    if method == "predict_proba":
        fitted.require_classes("method='predict_proba'")
    columns = {"offset": offset, "exposure": exposure}
    if not any(columns.values()):  # the command records its columns in a model that it trains
        columns = {role: fitted.notes.get("roles", {}).get(role) for role in columns}
    lacked = lacking(fitted.offset_arguments, *columns.values())
    columns = {role: column for role, column in columns.items() if column is not None}
    if lacked or not all(isinstance(one, str) and fitted.schema.named for one in columns.values()):
        raise ValueError(
            "a served model takes its offset or exposure from a column of each request: fit on a "
            "table whose columns have names, and call log_model(model, offset='log_exposure') or "
            "log_model(model, exposure='years')"
        )
    if options.get("signature") is None:
        options["signature"] = _signature_of(fitted, method, columns, options.get("input_example"))
    # The name anyboost is not ours on any public index, so the package travels with the model.
    options["code_paths"] = [*(options.get("code_paths") or ()), str(Path(__file__).parents[1])]
    if not (options.get("conda_env") or options.get("pip_requirements")):
        extra = options.pop("extra_pip_requirements", None) or []
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        options["pip_requirements"] = [*_requirements(), *extra]
    settled = fitted.parameters | fitted.report.chosen_params
    parameters = {key: str(value) for key, value in settled.items()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # MLflow asks for an example, which would put somebody's row beside the model.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        fitted.save(path := Path(folder, "model.abm"))
        info = mlflow.pyfunc.log_model(
            name=name,
            loader_module=__name__,
            data_path=str(path),
            model_config={"method": method, **columns},
            params=parameters | options.pop("params", {}),
            **options,
        )
    _log_to_run(fitted, parameters)
    return info


def load_model(model_uri: str) -> Any:
    """Return the estimator that `log_model` logged.

    Parameters
    ----------
    model_uri : str
        Such as a `ModelInfo`'s, "runs:/<run id>/model" or "models:/<name>/<version>".
    """
    folder = mlflow.artifacts.download_artifacts(model_uri)
    flavor = mlflow.models.Model.load(folder).flavors.get("python_function", {})
    if flavor.get("loader_module") != __name__:
        raise ValueError(f"{model_uri} is not a model that anyboost's log_model logged")
    return load(Path(folder, flavor["data"]))


def _requirements() -> list[str]:
    """Return what serving imports, at the installed versions."""
    required = importlib.metadata.requires("anyboost") or ()
    declared = [line for line in required if "extra" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in declared if ";" not in line]
    # Otherwise MLflow would add its whole package, whose caps may exclude these versions.
    names += ["mlflow-skinny", "pandas"]
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in names]
    return pinned + [line for line in declared if ";" in line]


def _log_to_run(model: Model, parameters: dict[str, str]) -> None:
    run, client = mlflow.active_run() or mlflow.start_run(), mlflow.MlflowClient()
    logged = client.get_run(run.info.run_id).data.params  # which MLflow lets nobody change
    mlflow.log_params({key: value for key, value in parameters.items() if key not in logged})
    now = int(time.time() * 1000)
    curves = [
        Metric(re.sub(r"[^\w.-]", "_", f"{rows}_{metric}"), score, now, step)
        for rows, by_metric in model.report.evals_result.items()
        for metric, curve in by_metric.items()
        for step, score in enumerate(curve, 1)
    ]
    client.log_batch(run.info.run_id, metrics=curves)


def _load_pyfunc(path: str, model_config: dict[str, str]) -> SimpleNamespace:
    """Return the model as MLflow serves it. MLflow calls this function by its name."""
    model = Model.load(path)
    answer = getattr(model, model_config["method"])
    columns = {name: model_config[name] for name in model_config.keys() & {"offset", "exposure"}}

    def predict(rows: Any, params: Any = None) -> Any:
        # MLflow takes a dict of lists of strings for one row whose cells are those lists.
        if hasattr(rows, "iloc") and len(rows) == 1 and isinstance(rows.iat[0, 0], list):
            rows = rows.iloc[0].to_dict()
        return answer(rows, **columns)

    return SimpleNamespace(predict=predict, get_raw_model=lambda: model)


def _signature_of(
    model: Model, method: str, columns: dict[str, Any], example: Any
) -> ModelSignature:
    """Describe the columns that the model reads, with these `columns`, and what `method` answers.

    The signature decides how MLflow parses and checks a request. MLflow refuses what it cannot
    convert to a column's type, such as int64 for a double or a pandas categorical for a string. So
    a column has a type only where parsing would otherwise change it.
    """
    gaps = {name: [None] for name in model.feature_names}
    answer = getattr(model, method)(gaps, **dict.fromkeys(columns, 1.0))
    outputs = infer_signature(model_output=answer).outputs
    return ModelSignature(_inputs(model, [*columns.values()], example), outputs)


def _inputs(model: Model, others: list[str], example: Any) -> Schema | None:
    columns = model.schema.columns
    types = ["string" if _needs_text(column) else AnyType() for column in columns]
    if not (model.has_text_names or others or "string" in types):
        # An array has no text to lose, and a signature would fix its type of number.
        return infer_signature(example).inputs if isinstance(example, np.ndarray) else None
    if not (model.has_text_names or others):
        return Schema(list(map(ColSpec, types)))
    specifications = {name: ColSpec(AnyType(), name) for name in others}
    for column, kind in zip(columns, types, strict=True):
        # LightGBM wrote underscores for spaces, and MLflow drops a column that it does not know.
        candidates = column.name, column.name.replace("_", " "), *getattr(example, "columns", ())
        texts = dict.fromkeys(name for name in candidates if isinstance(name, str))
        names = [name for name in texts if model.schema.conventions.spell(name) == column.name]
        specifications |= {name: ColSpec(kind, name, required=len(names) == 1) for name in names}
    return Schema(list(specifications.values()))


def _needs_text(column: Column) -> bool:
    date_format = column.spelling.date_format if column.spelling else None
    is_only_digits = bool(re.fullmatch(r"(%\w)+", date_format or ""))
    return is_only_digits or column.is_free_text or any(map(_may_be_misread, column.levels))


def _may_be_misread(level: str) -> bool:
    """Tell whether a reader of CSV could turn this level into another, as it does 02134."""
    try:
        return level_text(float(level)) != level
    except ValueError:
        is_boolean = level.lower() in ("true", "false") and not level.istitle()
        return is_boolean or hash_in(level) is not None
