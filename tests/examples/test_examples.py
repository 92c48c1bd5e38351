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


def test_the_written_scorecard_gives_the_odds_and_loses_little(run):
    found = run("credit_risk")
    card, X = pd.read_csv("scorecard.csv"), found["applications"][::10]
    risk = found["model"].predict_proba(X)[:, 1]
    exact = 600 + 20 * np.log2((1 - risk) / risk / 50)
    assert np.abs(scores_by_table(card, X, "points") - exact).max() <= (X.shape[1] + 3) / 2
    scores = found["checked"].scores.set_index("metric")
    assert scores["model"]["auc"] > max(0.8, scores["against"]["auc"] - 0.02)
    assert found["reasons"]["row"].nunique() > 0.99 * len(found["refused"])


def test_the_written_tariff_gives_the_rates_and_loses_little(run):
    found = run("insurance_pricing")
    table, X = pd.read_csv("tariff.csv"), found["new"][::50]
    rates = np.exp(scores_by_table(table, X))
    np.testing.assert_allclose(rates, found["tariff"].predict(X, exposure=1))
    ranges = table.query("column == 'coinsurance' and kind == 'range'")
    assert ranges["factor"].is_monotonic_decreasing
    deviance = found["checked"].scores.iloc[0]
    assert deviance["model"] < min(1.02 * deviance["against"], 0.95 * deviance["baseline"])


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
