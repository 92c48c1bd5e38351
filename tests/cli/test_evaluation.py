"""Exposures, `evaluate --by --against`, and rating tables, from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance
from support.rating import scores_by_table

import anyboost
from anyboost.cli.flags import ParameterFlags
from anyboost.io import file

random = np.random.default_rng(0)
X = pd.DataFrame({"age": random.integers(18, 80, 600), "zone": random.choice(["=1+1", "b"], 600)})
YEARS = random.uniform(0.1, 1, 600).round(3)
CLAIMS = random.poisson(YEARS * np.exp((40 - X.age) / 30 + (X.zone == "b")))
TRAIN = "train", "data.csv", "-t", "claims", "--no-validation", "--max-depth", 1, "--n-estimators"


@pytest.fixture
def model(run):
    X.assign(claims=CLAIMS, years=YEARS).to_csv("data.csv", index=False)
    run(*TRAIN, 9, "--exposure", "years")
    return anyboost.load("model.abm")


def test_the_model_remembers_its_exposure(run, refusal, model):
    same = anyboost.AnyBoostRegressor(max_depth=1, n_estimators=9).fit(X, CLAIMS, exposure=YEARS)
    expected = same.predict(X, exposure=YEARS)
    predicted = run("predict", "model.abm", "data.csv", "--reasons", 1)
    assert predicted.numbers() == pytest.approx(expected) and "warning" not in predicted.err
    scores = json.loads(run("evaluate", "model.abm", "data.csv", "--json").out)["metrics"]
    assert scores["poisson_deviance"]["model"] == pytest.approx(
        mean_poisson_deviance(CLAIMS, expected)
    )
    X.assign(years=YEARS, log=np.log(YEARS)).to_csv("both.csv", index=False)
    found = run("predict", "model.abm", "both.csv", "--offset", "log")
    assert found.numbers() == pytest.approx(expected)
    X.assign(years=np.r_[1, 0, YEARS[2:]]).to_csv("zero.csv", index=False)
    assert "(line 3), column 'years'" in refusal("predict", "model.abm", "zero.csv")
    same.save("python.abm")
    assert "with --exposure" in refusal("predict", "python.abm", "data.csv")


def test_segments_and_comparisons_are_those_of_python(run, refusal, model, monkeypatch):
    run(*TRAIN, 2, "--exposure", "years", "--ignore", "zone", "-o", "old.abm")
    old = anyboost.load("old.abm")
    table = X.assign(claims=CLAIMS, years=YEARS, old=old.predict(X, exposure=YEARS))
    table["start"] = pd.date_range("2020", periods=600).where(X.age > 20)
    table.to_csv("new.csv", index=False, sep=";", decimal=",")
    by = ["zone", "age", "start"]
    expected = anyboost.evaluate(model, table, "claims", exposure="years", by=by, against=old)
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    start = "evaluate", "model.abm", "new.csv", "--by", "Zone,age", "--by", "start", "--against"
    assert run(*start, "old.abm").out == f"{expected}\n"
    found = json.loads(run(*start, "old", "--json").out)
    for name in "scores", "segments", "double_lift":
        pd.testing.assert_frame_equal(pd.DataFrame(found[name]), getattr(expected, name))
    assert "names no file either" in refusal(*start, "lost.abm")
    table.assign(claims=table.claims - 1).to_csv("new.csv", index=False)
    assert "column 'claims' has -1" in refusal(*start, "old")


def test_json_has_null_for_an_interval_that_cannot_be_had(run, model):
    X.assign(claims=CLAIMS, years=YEARS)[:3].to_csv("few.csv", index=False)
    found = json.loads(run("evaluate", "model.abm", "few.csv", "--json").out)
    assert found["scores"][0]["model_low"] is None


def test_the_rating_table_gives_the_predictions_and_keeps_text_as_text(run, refusal, model):
    run("rating-table", "model.abm", "-o", "table.csv")
    table = pd.read_csv("table.csv")
    zones = table[table.column == "zone"].set_index("value").factor
    ages = table[(table.column == "age") & (table.kind == "range")]
    rates = table.factor[0] * ages.factor.to_numpy()[np.searchsorted(ages.high, X.age)]
    rates *= X.zone.map({"=1+1": zones["'=1+1"], "b": zones["b"]})
    assert rates.tolist() == pytest.approx(model.predict(X, exposure=1), rel=1e-12)
    assert "would overwrite" in refusal("rating-table", "model.abm", "-o", "model.abm")


def test_flags_for_pairs_bands_and_special_values():
    def keywords(**given):
        unset = dict.fromkeys(ParameterFlags.__annotations__)
        return ParameterFlags(**unset | given).keywords(str.lower, [])

    assert keywords(special_values=["-9,-8"]) == {"special_values": [-9, -8]}
    assert keywords(interactions=["0"]) == {"interactions": 0}
    assert keywords(interactions=["A,b", "a,C"]) == {"interactions": [("a", "b"), ("a", "c")]}
    assert keywords(bands=["Age=25,40.5", "b=1"], special_values=["b=-9", "B=-8"]) == {
        "bands": {"age": [25, 40.5], "b": [1]},
        "special_values": {"b": [-9, -8]},
    }


def test_a_scorecard_and_a_report_from_the_command(run):
    pytest.importorskip("matplotlib")
    rng = np.random.default_rng(0)
    loans = pd.DataFrame({"months": rng.integers(-1, 40, 600), "job": rng.choice(["a", "b"], 600)})
    loans["bad"] = rng.random(600) < 0.1 + loans["months"] / 80 + (loans["job"] == "a") / 4
    loans.to_csv("loans.csv", index=False)
    flags = "--interactions", "months,job", "--special-values=-1", "--max-bins", 4
    trained = run("train", "loans.csv", "--target", "bad", *flags, "-o", "loans.abm")
    assert "a glass box with 1 pair" in trained.out + trained.err
    run("scorecard", "loans.abm", "--double", 200, "-o", "card.csv")
    risk = np.array(run("predict", "loans.abm", "loans.csv").numbers("probability_True"))
    points = scores_by_table(pd.read_csv("card.csv"), loans, "points")
    assert np.abs(points - 600 - 200 * np.log2((1 - risk) / risk / 50)).max() <= 2
    run("report", "loans.abm", "loans.csv", "-o", "report.html")
    assert "The effect of months with job" in Path("report.html").read_text("utf-8")
