"""The same models, fitted on a Dask cluster. docs/cluster.md is the manual."""

import importlib.util

if not all(map(importlib.util.find_spec, ("distributed", "pandas"))):
    raise ModuleNotFoundError("anyboost.dask needs Dask: install anyboost with its extra, [dask]")

from anyboost.dask.estimators import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

__all__ = ["AnyBoostClassifier", "AnyBoostRanker", "AnyBoostRegressor"]
