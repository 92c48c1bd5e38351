"""Cycles that differ between series, placeholders among dates, and what a calendar stores."""

import numpy as np
import pandas as pd
import pytest
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostRegressor

PARTS = {"ends": ["weekday", "trend"]}


def derived(model, X):
    fitted = model.model_
    return fitted.ensemble.derive(fitted.encode(X), fitted.threads()).matrix


@pytest.mark.parametrize("by_number", [False, True])
@pytest.mark.parametrize("slope", [0, 3])
def test_a_cycle_counts_where_series_differ_in_it(by_number, slope, rng):
    shop, day = np.tile(np.arange(6), 100), pd.date_range("2023", periods=100).repeat(6)
    X = pd.DataFrame(
        {"shop": shop + rng.random(600) if by_number else shop.astype(str), "day": day}
    )
    y = np.where(shop < 3, 8, -8) * (day.day_of_week > 4) + slope * X.index / 600
    y = y.to_numpy() + rng.normal(size=600) / 2
    model = AnyBoostRegressor(learning_rate=0.3).fit(X[:480], y[:480])
    assert model.score(X[480:], y[480:]) > 0.9


def contracts(placeholders, rng, share=0.3):
    ends = np.datetime64("2020-01-01", "s") + rng.integers(0, 1000, 600) * 86_400
    is_open = rng.random(600) < share
    ends[is_open] = rng.choice(np.array(placeholders, "M8[s]"), is_open.sum())
    return pd.DataFrame({"ends": ends}), is_open


@pytest.mark.parametrize("share", [0.05, 0.8])
@pytest.mark.parametrize(
    "placeholders",
    [
        ["9999-12-31", "9999-12-31T23:59:59", "0001-01-01"],
        ["1900-01-01", "1899-12-30", "2099-12-31"],
        ["1970-01-01", "2262-04-11", "2038-01-19"],
    ],
)
def test_placeholders_have_no_calendar_and_no_place_in_time(placeholders, share, rng, tmp_path):
    X, is_open = contracts(placeholders, rng, share)
    model = AnyBoostRegressor(n_estimators=1, date_features=PARTS).fit(X, 1.0 * is_open)
    model.save(tmp_path / "model.abm")
    weekday, period, number = derived(anyboost.load(tmp_path / "model.abm"), X).T
    np.testing.assert_array_equal(weekday, np.where(is_open, np.nan, X["ends"].dt.day_of_week + 1))
    np.testing.assert_array_equal([np.isnan(period), number > 0], [is_open, is_open])
    assert len(np.unique(period[~is_open])) == 12


@pytest.mark.parametrize("time_ordered", [False, "ends"])
def test_the_latest_rows_are_real_dates(time_ordered, rng):
    X, is_open = contracts(["9999-12-31"], rng)
    y = np.where(is_open, 5, 2 * (X["ends"] > "2020-09")) + rng.normal(size=600) / 4
    model = AnyBoostRegressor(learning_rate=0.5, time_ordered=time_ordered).fit(X, y)
    assert model.validation_scores_["rows"] == "latest"
    assert model.validation_scores_["model"] < 0.4
    later = model.predict({"ends": ["2024-01-01", "9999-12-31"]})
    np.testing.assert_allclose(later, [2, 5], atol=0.3)


@pytest.mark.parametrize(
    "years", [[2000, 2010, 2020], range(1800, 2000, 10), [1990, *range(1996, 2024)]]
)
def test_dates_that_are_far_apart_are_no_placeholders(years):
    X = pd.DataFrame({"ends": pd.to_datetime([str(year) for year in years]).repeat(3)})
    model = AnyBoostRegressor(n_estimators=1, date_features=PARTS).fit(X, X.index)
    assert np.isfinite(derived(model, X)).all()


def test_shards_find_the_same_placeholders(rng):
    X, _ = contracts(["1900-01-01", "9999-12-31"], rng)
    X, y = X.sort_values("ends"), rng.normal(size=600)
    model = AnyBoostRegressor(n_estimators=4, local_after=2, date_features=PARTS)
    shards = fit_on_shards(model, lambda rows: np.arange(rows) // 50 % 12 // 5, X=X, y=y)
    assert contents(shards[0]) == contents(model.fit(X, y))


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_calendar_holds_no_time_of_a_single_row(unit, rng):
    when = pd.to_datetime(rng.integers(1.6e18, 1.7e18, 300)).as_unit(unit)
    X = pd.DataFrame({"ends": when.insert(0, pd.Timestamp("1900-01-01"))})
    model = AnyBoostRegressor(n_estimators=4, local_after=2, date_features=PARTS).fit(X, X.index)
    origin, calendar = model.model_.schema.columns[0].origin, model.model_.ensemble.derivation
    arrays = calendar.features[0].pack()
    stored = np.concatenate([[0], arrays["edges"], arrays["values"]]) + origin
    seconds = X["ends"].to_numpy().astype("M8[s]").astype(float)
    assert np.nanmin(np.abs(stored[:, None] - seconds)) > 2


def test_a_placeholder_does_not_flatten_a_line(rng):
    X, is_open = contracts(["9999-12-31"], rng)
    days = (X["ends"].to_numpy() - np.datetime64("2020", "s")).astype(float) / 86_400
    model = AnyBoostRegressor(n_estimators=30, learning_rate=0.5, linear_leaves=True)
    model.set_params(date_features={"ends": "value"})
    model.fit(X, np.where(is_open, 50, days) + rng.normal(size=600))
    np.testing.assert_allclose(
        model.predict({"ends": ["2023-01-01", "9999-12-31"]}), [1096, 50], atol=20
    )
