"""Gradient boosting with any loss and any base learner, on one fast loop."""

import importlib
from typing import TYPE_CHECKING, Any

from anyboost.legacy import register_old_modules as _register_old_modules
from anyboost.utils.version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from anyboost.estimators.classic import AdaBoostClassifier as AdaBoostClassifier
    from anyboost.estimators.classic import ArcX4Classifier as ArcX4Classifier
    from anyboost.estimators.classic import DoomIIClassifier as DoomIIClassifier
    from anyboost.estimators.classic import LogitBoostClassifier as LogitBoostClassifier
    from anyboost.estimators.classifier import AnyBoostClassifier as AnyBoostClassifier
    from anyboost.estimators.cross_validation import cross_validate as cross_validate
    from anyboost.estimators.loading import load as load
    from anyboost.estimators.ranker import AnyBoostRanker as AnyBoostRanker
    from anyboost.estimators.regressor import AnyBoostRegressor as AnyBoostRegressor
    from anyboost.estimators.survival import AnyBoostSurvival as AnyBoostSurvival
    from anyboost.evaluation.evaluate import evaluate as evaluate
    from anyboost.forecast.forecaster import AnyBoostForecaster as AnyBoostForecaster
    from anyboost.importers.lightgbm import from_lightgbm as from_lightgbm
    from anyboost.importers.xgboost import from_xgboost as from_xgboost
    from anyboost.io.table import read_table as read_table
    from anyboost.model.model import Model as Model

# Imported on first use, so that the command starts at once.
_HOMES = {
    "AdaBoostClassifier": "estimators.classic",
    "AnyBoostClassifier": "estimators.classifier",
    "AnyBoostForecaster": "forecast.forecaster",
    "AnyBoostRanker": "estimators.ranker",
    "AnyBoostRegressor": "estimators.regressor",
    "AnyBoostSurvival": "estimators.survival",
    "ArcX4Classifier": "estimators.classic",
    "DoomIIClassifier": "estimators.classic",
    "LogitBoostClassifier": "estimators.classic",
    "Model": "model.model",
    "from_lightgbm": "importers.lightgbm",
    "from_xgboost": "importers.xgboost",
    "cross_validate": "estimators.cross_validation",
    "evaluate": "evaluation.evaluate",
    "load": "estimators.loading",
    "read_table": "io.table",
}
__all__ = sorted(_HOMES)
_MODULES = ("callbacks", "dask", "integrations", "learners", "losses", "metrics", "plot")
_register_old_modules()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"anyboost.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'anyboost' has no attribute {name!r}")
    return getattr(importlib.import_module(f"anyboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
