"""A table with every kind of column, in each library that users hold tables in."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from anyboost import AnyBoostClassifier, AnyBoostRegressor
from support.datasets import labels
from support.textbook import classifier, regressor


def shop(rows=240, seed=0):
    """A frame with gaps, and a signal that depends on every column."""
    rng = np.random.default_rng(seed)
    price, city, day = (
        rng.normal(size=rows),
        rng.integers(6, size=rows),
        rng.integers(400, size=rows),
    )
    stock, wait, sale = rng.integers(9, size=rows), rng.integers(5000, size=rows), rng.random(rows)
    frame = pd.DataFrame(
        {
            "price": price,
            "city": np.array(["Oslo", "Łódź", "NA", "007", "a b", "東京"])[city],
            "day": np.datetime64("2024-01-01", "us") + day * np.timedelta64(1, "D"),
            "stock": pd.array(stock, "Int64"),
            "wait": wait * np.timedelta64(1000, "ms"),
            "sale": pd.array(sale < 0.4, "boolean"),
        }
    )
    signal = price + city % 3 + day / 150 + stock / 4 + wait / 2000 + 2 * (sale < 0.4)
    return frame.mask(rng.random(frame.shape) < 0.06), signal + rng.normal(0, 0.3, rows)


def _arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


NAMED_FORMS = {
    "pandas": lambda frame: frame,
    "pandas objects": lambda frame: frame.astype(object),
    "pandas arrow": lambda frame: _arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow": _arrow,
    "arrow chunks": lambda frame: pa.concat_tables([_arrow(frame)[:7], _arrow(frame)[7:]]),
    "arrow batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "records": lambda frame: frame.to_records(index=False),
}
FORMS = {
    **NAMED_FORMS,
    "numpy": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
}
LIBRARIES = {name: FORMS[name] for name in ("pandas", "polars", "arrow")}

# The defaults, but for a rate that needs a tenth of the rounds.
_QUICK = {"learning_rate": 0.4, "n_jobs": 1}
# For each, a new estimator and how its target comes from a signal.
MODELS = {
    "plain regressor": (lambda: regressor(subsample=0.8), np.asarray),
    "plain classifier": (lambda: classifier(subsample=0.8), lambda signal: labels(signal, 3)),
    "default regressor": (lambda: AnyBoostRegressor(**_QUICK), np.asarray),
    "default classifier": (lambda: AnyBoostClassifier(**_QUICK), labels),
}
