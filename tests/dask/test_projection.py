"""Dask reads only the columns that a call needs, and still runs each step once."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from anyboost.dask import AnyBoostRegressor
from anyboost.dask.partitions import narrowed

TABLE = pd.DataFrame(np.random.default_rng(0).random((300, 5)), columns=list("abcde"))


@pytest.mark.parametrize(
    "prepare", [lambda rows: rows, lambda rows: rows[rows["d"] > 0.2].shuffle("d")]
)
def test_other_columns_are_not_read(client, prepare):
    def read_without_e(start, columns=None):  # defined here, as workers cannot import this file
        assert columns is not None and "e" not in columns
        return TABLE[start : start + 100][columns]

    frame = prepare(dd.from_map(read_without_e, [0, 100, 200], meta=TABLE[:0]))
    model = AnyBoostRegressor(n_estimators=2).fit(frame[["a", "b"]], frame["c"])
    assert model.predict(frame[["a", "b"]], offset=frame["c"] * 0).compute().size > 200


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_x_and_y_keep_their_columns_and_share_their_steps(is_shuffled):
    frame = dd.from_pandas(TABLE, npartitions=3)
    frame = frame.shuffle("d") if is_shuffled else frame
    for X in frame, frame[["a"]], frame.drop(columns="c").fillna(0), frame.astype("f4")[["a"]]:
        for y in frame["c"], (frame["c"] > 0) & (frame["b"] > 0), frame.assign(z=frame["a"])["z"]:
            pair = narrowed({"X": X, "y": y})
            assert list(pair["X"].columns) == list(X.columns) and pair["y"].name == y.name
            steps = (step for one in pair.values() for step in one.expr.walk())
            shuffles = {step._name for step in steps if "Rearrange" in type(step).__name__}
            assert len(shuffles) == is_shuffled
