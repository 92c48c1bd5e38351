"""Gradient boosting with any loss and any base learner, on one fast loop."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyboost.estimators.adaboost import AdaBoostClassifier
    from anyboost.estimators.arcing import ArcX4Classifier
    from anyboost.estimators.classifier import AnyBoostClassifier
    from anyboost.estimators.doom import DoomIIClassifier
    from anyboost.estimators.logitboost import LogitBoostClassifier
    from anyboost.estimators.persistence import load
    from anyboost.estimators.ranker import AnyBoostRanker
    from anyboost.estimators.regressor import AnyBoostRegressor

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "AnyBoostClassifier",
    "AnyBoostRanker",
    "AnyBoostRegressor",
    "ArcX4Classifier",
    "DoomIIClassifier",
    "LogitBoostClassifier",
    "load",
]

# Imported on first use, so that the command starts at once. `load` looks classes up here too.
_HOMES = {
    "AdaBoostClassifier": "adaboost",
    "AnyBoostClassifier": "classifier",
    "AnyBoostRanker": "ranker",
    "AnyBoostRegressor": "regressor",
    "ArcX4Classifier": "arcing",
    "DoomIIClassifier": "doom",
    "LogitBoostClassifier": "logitboost",
    "load": "persistence",
}
_MODULES = ("callbacks", "dask", "learners", "losses", "metrics", "plot")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"anyboost.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'anyboost' has no attribute {name!r}")
    return getattr(importlib.import_module(f"anyboost.estimators.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
