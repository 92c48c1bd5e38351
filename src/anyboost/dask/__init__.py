"""The same models, fitted on a Dask cluster. See docs/how-to/large-data.md."""

import importlib.util

if not all(map(importlib.util.find_spec, ("distributed", "pandas"))):
    raise ModuleNotFoundError('anyboost.dask needs Dask: in the clone, run pip install ".[dask]"')

from anyboost.dask.estimators import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

__all__ = ["AnyBoostClassifier", "AnyBoostRanker", "AnyBoostRegressor"]
