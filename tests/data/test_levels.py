"""Levels that come in another spelling, and levels that training never saw."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from anyboost import AnyBoostRegressor, read_table
from anyboost.data.schema.inference import infer_schema
from anyboost.data.sources.source import read
from anyboost.parallel.context import ParallelContext


def fitted(levels, **params):
    """A model that predicts each level's place in the list."""
    X, y = pd.DataFrame({"code": levels * 40}), np.tile(np.arange(len(levels)), 40)
    return AnyBoostRegressor(n_estimators=80, **params).fit(X, y)


def places(model, values):
    batches = [model.predict(frame({"code": values})) for frame in (pd.DataFrame, pl.DataFrame)]
    rows = [model.predict_row([value]) for value in values]
    np.testing.assert_array_equal(batches, [rows, rows])
    return np.round(rows).tolist()


@pytest.mark.parametrize("served", [[2134, 501, 10001], [2134.0, 501.0, 10001.0]])
def test_a_code_that_lost_its_zeros_finds_its_level(served):
    assert places(fitted(["02134", "00501", "10001", "60601"]), served) == [0, 1, 2]


@pytest.mark.parametrize(("level", "served"), [("02134", "2134"), ("2134", "02134")])
def test_text_that_differs_only_in_zeros_is_pointed_out(level, served):
    model = fitted([level, "10001", "60601"])
    for rows in [served], [served] * 50:
        with pytest.warns(UserWarning, match=f"has '{served}'.*training had '{level}'"):
            model.predict({"code": rows})


def test_a_model_of_a_file_finds_a_code_that_another_file_has_without_zeros(tmp_path):
    (tmp_path / "rows.csv").write_text("code,y\n" + "02134,0\n10001,1\n60601,2\n" * 40)
    model = AnyBoostRegressor(n_estimators=80).fit(read_table(tmp_path / "rows.csv"), "y")
    assert places(model, ["2134", "2134.0", "60601"]) == [0, 0, 2]


def test_codes_that_differ_only_in_zeros_stay_apart():
    model = fitted(["7", "07", "007", "08", "008"])
    assert places(model, ["7", "07", "007", "08", "008"]) == [0, 1, 2, 3, 4]
    assert model.predict_row([8]) == model.predict_row(["never seen"])


@pytest.mark.parametrize("levels", [["false", "true"], ["FALSE", "TRUE"]])
def test_a_truth_value_finds_its_word(levels):
    model = fitted(levels)
    assert places(model, [False, True]) == [0, 1]
    served = pd.read_csv(io.StringIO("code\ntrue\nfalse\n"))
    assert model.predict(served).round().tolist() == [1, 0]


@pytest.mark.parametrize("params", [{}, {"max_depth": 1}, {"growth": "leafwise"}])
@pytest.mark.parametrize("value", ["new", None])
def test_an_unseen_level_is_priced_like_an_average_one(params, value):
    rng, rates = np.random.default_rng(0), np.geomspace(1, 6, 14)
    shares = np.arange(14, 0, -1) ** 2.0
    brand, x = rng.choice(14, 6000, p=shares / shares.sum()), rng.normal(size=6000)
    X = pd.DataFrame({"brand": [f"brand {one}" for one in brand], "x": x})
    y = rng.poisson(rates[brand] * np.exp(x / 3))
    model = AnyBoostRegressor(loss="poisson", n_estimators=150, **params).fit(X, y)
    rows = X[:300]
    known = np.array([model.predict(rows.assign(brand=name)) for name in X["brand"].unique()])
    new = model.predict(rows.assign(brand=value))
    assert (known.min(axis=0) <= new).all() and (new <= known.max(axis=0)).all()
    assert new.mean() == pytest.approx(model.predict(rows).mean(), rel=0.2)


def test_unseen_levels_are_learned_from_those_that_occurred_once():
    shops = [*["a", "b", "c"] * 100, *(f"{number}" for number in range(60))]
    y = np.r_[np.tile([0, 1, 2], 100), np.full(60, 9)]
    model = AnyBoostRegressor(n_estimators=80).fit({"shop": shops}, y)
    assert model.predict_row(["new"]) == pytest.approx(9, abs=0.2)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("levels", [1, 126, 127, 300])
def test_the_training_frame_is_encoded_as_a_new_copy_of_it_is(dtype, levels):
    cells = [f"shop {number}" for number in range(levels)] * 5 + ["", None, "once"]
    frame = pd.DataFrame({"shop": pd.Series(cells, dtype=dtype)})
    source = read(frame)
    schema = infer_schema(source, None, ParallelContext(1))
    known = sorted(cells[:levels])
    expected = [*map(known.index, cells[:-3]), np.nan, np.nan, levels]
    for rows in source, read(frame):
        np.testing.assert_array_equal(schema.encode(rows).matrix[:, 0], expected)
