import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support.datasets import labels, numbers
from support.frames import fitted, mixed, new_rows
from support.paths import ROOT
from support.rating import scores_by_table
from support.texts import reviews

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor

ADDITIVE = {
    "stumps": {"max_depth": 1},
    "two leaves": {"max_leaves": 2},
    "singletons": {"interaction_constraints": [[column] for column in range(5)]},
    "spline": {"learner": "spline"},
    "linear": {"learner": "linear"},
}


def awkward_rows(table, is_finite):
    """New rows, some of them just at the ends of ranges and just beyond."""
    X = new_rows(200)
    ends = table.query("column == 'size'")["high"].dropna().to_numpy()[:40]
    X.loc[100 : 99 + 2 * len(ends), "size"] = np.r_[ends, np.nextafter(ends, np.inf)]
    X.loc[7, "day"], X.loc[8, "day"] = pd.Timestamp("1999-01-01"), pd.Timestamp("2031-01-01")
    return X.replace([np.inf, -np.inf], 9.0) if is_finite else X


@pytest.mark.parametrize("dates", [False, {"day": ["trend", "value"]}], ids=["plain", "trend"])
@pytest.mark.parametrize("name", ADDITIVE)
def test_the_table_alone_gives_the_predictions(name, dates):
    model = AnyBoostRegressor(n_estimators=40, learning_rate=0.7, date_features=dates)
    table = model.set_params(**ADDITIVE[name]).fit(*mixed()).rating_table()
    X = awkward_rows(table, name == "linear")
    assert list(table["column"].unique()) == ["(base)", *X.columns]
    np.testing.assert_allclose(scores_by_table(table, X), model.predict(X), atol=1e-8)


@pytest.mark.parametrize("name", ["stumps", "spline"])
def test_an_untuned_fit_stays_additive_and_lists_the_calendar(name):
    X, y = mixed(2000, shops=150)
    model = AnyBoostRegressor(learning_rate=0.6, **ADDITIVE[name])
    model.set_params(date_features={"day": ["weekday", "trend"]})
    table = model.fit(X, y + 2 * (X["day"].dt.day_of_week > 4)).rating_table()
    X = awkward_rows(table, False)
    assert "weekday(day)" in set(table["column"])
    scores = scores_by_table(table, X.assign(**{"weekday(day)": X["day"].dt.day_of_week + 1}))
    np.testing.assert_allclose(scores, model.predict(X), atol=1e-8)


def test_under_a_log_link_the_factors_multiply_to_the_prediction():
    X, y = mixed()
    X = X[["shop", "sale"]].assign(grade=pd.cut(y, 4, labels=["d", "c", "b", "a"]))
    model = AnyBoostRegressor(loss="poisson", max_depth=1, n_estimators=30, subsample=1.0)
    model.fit(X, np.abs(y))
    table = model.rating_table()
    factors = table.set_index(["column", "value"])["factor"]
    product = np.prod([factors[name][X[name].astype(str)].to_numpy() for name in X], axis=0)
    np.testing.assert_allclose(table["factor"][0] * product, model.predict(X))
    assert table["effect"][0] == pytest.approx(np.log(model.predict(X)).mean())


def test_each_class_has_its_own_rows():
    model, X = fitted("spline"), new_rows()
    table = model.rating_table()
    scores = [scores_by_table(table[table["output"] == label], X) for label in model.classes_]
    np.testing.assert_allclose(np.transpose(scores), model.decision_function(X), atol=1e-8)
    binary = AnyBoostClassifier(max_depth=1, n_estimators=9, date_features=False)
    binary.fit(mixed()[0], labels(mixed()[1]))
    np.testing.assert_allclose(
        scores_by_table(binary.rating_table(), X), binary.decision_function(X)
    )


def test_a_fit_that_went_on_with_other_rows_has_both_sets_of_knots():
    model = AnyBoostRegressor(learner="spline", n_estimators=9, warm_start=True).fit(*mixed())
    table = model.set_params(n_estimators=20).fit(*mixed(seed=2)).rating_table()
    X = awkward_rows(table, False)
    np.testing.assert_allclose(scores_by_table(table, X), model.predict(X), atol=1e-8)


def test_the_table_is_in_the_frame_of_training_and_survives_saving(tmp_path):
    X, y = numbers()
    model = AnyBoostRegressor(learner="spline", n_estimators=5)
    assert isinstance(model.fit(sparse.csr_array(X), y).rating_table(), pa.Table)
    model.fit(pl.DataFrame(X), y).save(tmp_path / "model.abm")
    assert anyboost.load(tmp_path / "model.abm").rating_table().equals(model.rating_table())
    assert anyboost.load(ROOT / "tests/fixtures/spline.abm").rating_table().num_rows > 20
    assert model.fit(pl.DataFrame(X), 0 * y).rating_table()["effect"].abs().max() == 0


def test_what_a_table_cannot_hold_is_refused_by_name():
    with pytest.raises(ValueError, match=r"'\w+', '\w+', '\w+' interact.*interactions=0"):
        fitted("leafwise").rating_table()
    with pytest.raises(ValueError, match=r"statistic\(\w+, \w+\).*column_pairs=0"):
        fitted("pairs").rating_table()
    with pytest.raises(ValueError, match=r"review.*text_features=False"):
        AnyBoostRegressor(max_depth=1, n_estimators=3).fit(*reviews(400)).rating_table()


@pytest.mark.parametrize(
    "params",
    [
        {"interaction_constraints": [["size", "sale"], ["shop", "colour"], ["size", "day"]]},
        {"max_depth": 2, "growth": "depthwise"},
    ],
)
def test_trees_of_pairs_have_a_table_too(params):
    model = AnyBoostRegressor(n_estimators=30, date_features=False, **params).fit(*mixed())
    table, X = model.rating_table(), new_rows(200)
    assert {"shop", "colour"} in [set(pair) for pair in table[["column", "column_2"]].to_numpy()]
    np.testing.assert_allclose(scores_by_table(table, X), model.predict(X), atol=1e-8)
