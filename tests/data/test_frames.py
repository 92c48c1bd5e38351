import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.shards import fit_on_shards

from anyboost import AnyBoostRegressor, Model

COLUMNS = {"size": [1.0, 2.0, None, 4.0], "town": ["a", "b", "a", None]}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_follow_the_given_rows_or_else_those_of_training(kind, tmp_path):
    X = kind(COLUMNS)
    AnyBoostRegressor(n_estimators=1).fit(X, [1, 2, 3, 4]).save(tmp_path / "model.abm")
    model = Model.load(tmp_path / "model.abm")
    assert model.as_frame(COLUMNS).equals(X)
    assert model.as_frame(COLUMNS, like=np.zeros((4, 2))).equals(X)
    assert model.as_frame(COLUMNS, like=pl.DataFrame(COLUMNS)).equals(pl.DataFrame(COLUMNS))


def test_a_model_of_arrays_gives_arrow():
    model = AnyBoostRegressor(n_estimators=1).fit(np.eye(4), [1, 2, 3, 4]).model_
    assert model.as_frame(COLUMNS).equals(pa.table(COLUMNS))


@pytest.mark.parametrize("origin", [0, 2**53 - 20, 2**60])
@pytest.mark.parametrize("other", [np.float32, np.float64, np.uint64, np.int8])
def test_whole_numbers_beside_other_types_keep_every_digit(origin, other):
    steps = np.arange(400) % 40
    X = pd.DataFrame({"id": origin + steps, "other": np.ones(400, other)})
    model = AnyBoostRegressor(growth="leafwise", n_estimators=1, learning_rate=1.0).fit(
        X, steps > 28
    )
    np.testing.assert_allclose(model.predict(X), steps > 28, atol=1e-9)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_a_shard_of_small_integers_has_a_say_in_their_origin(form):
    ids = np.r_[1:201, 2**62 + np.arange(200)]
    X, y, model = form(ids[:, None]), np.arange(400.0), AnyBoostRegressor(n_estimators=3)
    on_shards = fit_on_shards(model, lambda rows: np.arange(rows) // 200, X=X, y=y)[0]
    assert np.array_equal(on_shards.predict(X), model.fit(X, y).predict(X))
