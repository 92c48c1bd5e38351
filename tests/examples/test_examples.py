"""The examples run, and show what they say they show."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from support.paths import ROOT
from support.rating import scores_by_table


@pytest.fixture
def run(tmp_path, monkeypatch):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("Agg")

    def run(name, draws=True):
        monkeypatch.chdir(tmp_path)
        picture = tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, str(picture)])
        found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        assert picture.exists() == draws == (ROOT / "docs" / "images" / f"{name}.png").exists()
        return found

    return run


def test_credit_risk_refuses_the_risky_and_catches_both_accidents(run):
    with pytest.warns(UserWarning, match="'Reminders'"):
        found = run("credit_risk", draws=False)
    assert found["validation"].scores.set_index("metric")["mean"]["auc"] > 0.8
    defaulted, refused = found["defaulted"][found["applications"].index], found["refused"].index
    assert defaulted[refused].mean() > 3 * defaulted.drop(refused).mean()
    assert found["reasons"].index.equals(refused)
    assert found["reasons"]["reason_1"].dropna().str.contains("raises").sum() > 0.99 * len(refused)
    assert found["drift"]["column"][0] == "Income" and found["model"].warnings_ == []


def test_the_written_tariff_gives_the_prices_and_loses_little(run):
    found = run("insurance_pricing", draws=False)
    table, X = pd.read_csv("tariff.csv"), found["X"][::50]
    prices = np.exp(scores_by_table(table, X))
    np.testing.assert_allclose(prices, found["tariff"].predict(X, offset=0))
    assert table.query("column == 'coinsurance' and kind == 'range'")[
        "factor"
    ].is_monotonic_decreasing
    tariff, deeper = (result.scores.iloc[0] for result in found["results"].values())
    assert tariff["mean"] < min(1.02 * deeper["mean"], 0.95 * tariff["baseline"])


def test_the_demand_forecast_beats_last_week_and_its_range_holds(run):
    found = run("demand_forecasting")
    assert found["errors"]["model"] < 0.7 * found["errors"]["last week"]
    assert 0.65 < found["coverage"] < 0.95
    assert found["parts"].set_index("day")["holiday"].idxmin() == pd.Timestamp("2016-05-30")


def test_absolute_error_ignores_the_outliers(run):
    errors = run("stumps")["errors"]
    assert errors["absolute_error"] < errors["squared_error"] / 1.5


def test_the_blend_is_least_squares_and_beats_its_parts(run):
    found = run("blend")
    np.testing.assert_allclose(found["model"].coef_, found["least_squares"], atol=0.01)
    assert found["curve"][-1] < 0.95 * min(found["rivals"].values())


def test_the_custom_loss_lowers_its_cost(run):
    costs = run("custom_loss")["costs"]
    assert costs["Shortfall()"] < 0.7 * costs["squared_error"]


def test_adapting_beats_either_market_alone(run):
    old, fresh, *adapted = run("adapt_ranker", draws=False)["results"].values()
    assert min(adapted) > max(old, fresh) + 0.01
