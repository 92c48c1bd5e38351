"""Forecasts of simulated series, against the process that made them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.panels import WEEK, quick, relative_error, shops, split

pytestmark = pytest.mark.filterwarnings("ignore:in the backtest")


def table_of(values, **covariates):
    """A long table of matrices shaped (series, days)."""
    shop, day = np.indices(values.shape).reshape(2, -1)
    columns = {name: matrix.ravel() for name, matrix in covariates.items()}
    return pd.DataFrame({"shop": shop, "day": day, "units": values.ravel(), **columns})


def test_it_comes_near_the_noise(tables, fitted):
    assert (
        relative_error(fitted.predict(tables[1]), tables[1]["units"]) < 0.055
    )  # the noise is 0.04
    assert fitted.covariates_ == {"promo": "known", "region": "fixed"} and fitted.warnings_ == []


@pytest.mark.parametrize("series", [1, 20])
@pytest.mark.parametrize("shape", ["rising", "falling", "compounding"])
def test_it_follows_a_trend_beyond_the_history(shape, series, rng):
    day = np.arange(140)
    line = {"rising": 5 + 2.0 * day, "falling": 400 - 2.0 * day, "compounding": 1.02**day}[shape]
    values = line * rng.uniform(1, 9, (series, 1)) * rng.normal(1, 0.005, (series, 140))
    past, future = split(table_of(values), 20)
    assert (
        relative_error(quick(horizon=20).fit(past, "units").predict(future), future["units"])
        < 0.025
    )


@pytest.mark.parametrize("frequency", ["D", "MS"])
def test_a_few_seasons_on_a_steep_line_are_told_apart(frequency, rng):
    day = np.arange(72)
    line = 10 + 3 * day + 20 * np.sin(day * 2 * np.pi / (7 if frequency == "D" else 12))
    days = pd.date_range("2019-01-01", periods=72, freq=frequency)
    past, _ = split(pd.DataFrame({"day": days, "units": line + rng.normal(size=72)}), 12)
    forecasts = quick(series=None, horizon=12).fit(past, "units").forecast()["prediction"]
    assert relative_error(forecasts, line[60:]) < 0.015


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error"])
@pytest.mark.parametrize("value", [0.0, 7.0, -3.0])
def test_a_constant_stays_constant(value, loss):
    forecaster = quick(loss=loss).fit(table_of(np.full((3, 40), value)), "units")
    np.testing.assert_allclose(
        forecaster.forecast()[["prediction", "lower", "upper"]], value, atol=1e-6
    )
    assert forecaster.warnings_ == [] and (forecaster.backtest_["coverage"] == 1).all()


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error"])
@pytest.mark.parametrize("day", [30, 70, 95])
def test_one_mistyped_value_does_little_harm(day, loss, rng):
    values = rng.poisson(20, (6, 100)).astype(float)
    values[5, day] = 999_999
    forecasts = quick(loss=loss).fit(table_of(values), "units").forecast()["prediction"]
    assert forecasts.between(12, 40 if loss == "absolute_error" else 60).all()


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error"])
def test_only_a_series_that_has_been_negative_may_go_below_zero(loss, rng):
    values = np.linspace(100, 1, 80) + rng.normal(0, 0.2, (2, 80))
    values[1, 0] = -1
    found = quick(horizon=14, loss=loss).fit(table_of(values), "units").forecast(coverage=0.99)
    lowest = found.groupby("shop")[["prediction", "lower"]].min()
    assert lowest.loc[0].min() == 0 and (lowest.loc[1] < -5).all()


def test_intermittent_series_get_medians_of_zero_and_means_that_add_up(rng):
    rates = rng.uniform(0.05, 0.3, (300, 1))
    past, future = split(
        table_of((rng.random((300, 90)) < rates) * rng.integers(1, 9, (300, 90))), 10
    )
    medians = quick(horizon=10).fit(past, "units").forecast()
    assert (medians["prediction"] == 0).all() and (medians["lower"] == 0).all()
    assert 0.87 < (future["units"].to_numpy() <= medians["upper"]).mean() < 0.93
    means = quick(horizon=10, loss="squared_error").fit(past, "units").predict(future)
    assert means.sum() == pytest.approx(rates.sum() * 4.5 * 10, rel=0.05)
    assert np.corrcoef(means, np.repeat(rates, 10))[0, 1] > 0.6


def test_skewed_series_get_their_median_or_their_mean():
    past, future = split(shops(40, noise=0.8), 7)
    medians = split(shops(40, noise=0), 7)[1]["units"]
    for loss, factor in ("absolute_error", 1), ("squared_error", np.exp(0.8**2 / 2)):
        found = quick(loss=loss).fit(past, "units").predict(future)
        assert np.mean(found / medians) == pytest.approx(factor, rel=0.08)


def test_new_and_short_series_borrow_from_their_like(tables, fitted):
    past, future = tables
    twins = future[future["shop"].isin(["s0", "s11"])]
    with pytest.warns(UserWarning, match=r"shop='new s0' \(and 1 more\) has no history"):
        small, large = fitted.predict(twins.assign(shop="new " + twins["shop"])).reshape(2, 7)
    assert large.mean() > 10 * small.mean() > 0
    short, own = past[past["shop"] == "s5"][-3:].assign(shop="new"), future[future["shop"] == "s5"]
    found = fitted.predict(own.assign(shop="new"), history=short)
    assert relative_error(found, own["units"]) < 0.3
    plain = fitted.predict(own.assign(shop="new", promo=0), history=short)
    assert np.corrcoef(plain, WEEK[own["day"].dt.day_of_week])[0, 1] > 0.5


def test_a_new_series_takes_the_usual_effect_of_a_covariate():
    past, future = split(shops(2), 7)
    rows = future[:1].iloc[[0, 0]].assign(shop="new", promo=[0, 1])
    with pytest.warns(UserWarning, match="no history"):
        plain, promoted = quick().fit(past, "units").predict(rows)
    assert 1.3 < promoted / plain < 1.7


def test_a_named_holiday_counts(rng):
    names = rng.choice(np.array([None, "fair", "strike"]), 300, p=[0.8, 0.1, 0.1])
    names[-7:] = None, "fair", None, "strike", None, None, None
    factors = np.select([names == "fair", names == "strike"], [2, 0.3], 1)
    values = rng.uniform(50, 99, (10, 1)) * factors * rng.normal(1, 0.02, (10, 300))
    past, future = split(table_of(values, holiday=np.tile(names, (10, 1))), 7)
    assert relative_error(quick().fit(past, "units").predict(future), future["units"]) < 0.06


def test_a_covariate_of_the_past_leads_the_target(rng):
    orders = rng.normal(100, 20, (10, 207))
    past, future = split(
        table_of(orders[:, :-7] + rng.normal(0, 2, (10, 200)), orders=orders[:, 7:]), 7
    )
    forecaster = quick(past_only="orders").fit(past, "units")
    assert forecaster.covariates_ == {"orders": "past"}
    assert relative_error(forecaster.forecast()["prediction"], future["units"]) < 0.06


def test_covariates_that_the_future_lacks_are_named(tables, fitted):
    for future in None, tables[1][["shop", "day"]]:
        with pytest.raises(ValueError, match=r"coming values of 'promo'.*past_only"):
            fitted.forecast(future)


@pytest.fixture(scope="module")
def walks():
    """Random walks of many sizes, whose quantiles are known, and a forecaster of them."""
    rng = np.random.default_rng(0)
    sizes = np.geomspace(0.01, 1000, 600)[:, None]
    past, future = split(table_of(sizes * (500 + rng.normal(size=(600, 130)).cumsum(axis=1))), 9)
    return quick(horizon=9).fit(past, "units"), future, np.repeat(sizes, 9)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95])
def test_intervals_hold_at_every_size_and_step(coverage, walks):
    forecaster, future, sizes = walks
    lower, upper = forecaster.predict_interval(future, coverage).T
    is_inside = future["units"].between(lower, upper)
    assert is_inside.mean() == pytest.approx(coverage, abs=0.04)
    for groups in future["shop"] // 150, (future["day"] - 121) // 3:
        assert (is_inside.groupby(groups).mean() - coverage).abs().max() < 0.06
    exact = 2 * stats.norm.ppf((1 + coverage) / 2) * sizes * np.sqrt(future["day"] - 120)
    by_step = ((upper - lower) / exact).groupby(future["day"]).median()
    assert by_step.between(0.85, 1.25).all()


def test_quantiles_never_cross_and_agree_with_the_forecast(walks):
    forecaster, future, _ = walks
    table = forecaster.forecast(future)
    levels = [1e-12, 0.001, 0.1, 0.3, 0.49, 0.5, 0.51, 0.9, 0.9999]
    found = forecaster.set_params(quantile=levels).predict(future)
    assert (np.diff(found) >= 0).all() and np.isfinite(found).all()
    np.testing.assert_allclose(found[:, [5, 2, 7]], table[["prediction", "lower", "upper"]])
    assert forecaster.set_params(quantile=0.9).predict(future).shape == (len(future),)
    np.testing.assert_allclose(forecaster.forecast(future)["quantile_0.9"], table["upper"])
    forecaster.set_params(quantile=None)


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error"])
def test_an_explanation_adds_up_and_finds_the_causes(loss, tables):
    past, future = tables
    forecaster = quick(loss=loss).fit(past.rename(columns={"region": "season"}), "units")
    parts = forecaster.explain(future)
    assert [*parts] == ["shop", "day", "prediction", "level", "trend", "season_", "promo", "season"]
    np.testing.assert_allclose(parts["prediction"], forecaster.predict(future))
    np.testing.assert_allclose(parts.iloc[:, 3:].sum(axis=1), parts["prediction"])
    shares = parts.iloc[:, 3:].div(parts["level"], axis=0)
    assert np.corrcoef(shares["season_"], WEEK[future["day"].dt.day_of_week])[0, 1] > 0.97
    assert 0.35 < shares["promo"].groupby(future["promo"]).mean().diff()[1] < 0.6
    assert shares["trend"].abs().max() < 0.05
