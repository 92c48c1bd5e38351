"""Survival through the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.survival import patients, visited

from anyboost import AnyBoostSurvival

FEW = ("--n-estimators", 8, "--quiet", "--no-validation")
X, y, TIMES = patients(200)
FEATURES = pd.DataFrame(X.round(3), columns=list("abc"))


def test_times_and_events(run, refusal):
    frame = FEATURES.assign(days=np.ceil(y["time"]), died=np.where(y["event"], "yes", "no"))
    frame.to_csv("data.csv", index=False)
    result = run("train", "data.csv", "-t", "days", "--event", "died", "--valid", "data.csv", *FEW)
    assert "Task: survival" in result.out
    given = y | {"time": frame.days}
    model = AnyBoostSurvival(n_estimators=8).fit(FEATURES, given)
    model.save("python.abm")
    result = run("predict", "model.abm", "data.csv", "--at", 2.5, "--at", 10)
    assert result.numbers() == model.predict(FEATURES).tolist()
    assert result.numbers("survival_2.5") == model.predict_survival(FEATURES, 2.5)[:, 0].tolist()
    for saved in ["model.abm"], ["python.abm", "-t", "days", "--event", "died"]:
        scores = json.loads(run("evaluate", saved[0], "data.csv", "--json", *saved[1:]).out)
        assert scores["metrics"]["concordance"]["model"] == pytest.approx(
            model.score(FEATURES, given)
        )
        assert (
            scores["metrics"]["integrated_brier"]["model"]
            < scores["metrics"]["integrated_brier"]["baseline"]
        )
    run("report", "python.abm", "data.csv", "-t", "days", "--event", "died")
    assert f"happened in {y['event'].sum()} of 200" in Path("report.html").read_text("utf-8")

    frame.loc[4, "days"] = -1
    frame.to_csv("bad.csv", index=False)
    message = refusal("train", "bad.csv", "-t", "days", "--event", "died")
    assert "(line 6), column 'days' has -1.0 in row 5" in message


@pytest.mark.parametrize("open_ends", [(0, np.inf), ()])
def test_intervals_are_found_by_their_names(run, open_ends):
    bounds = pd.DataFrame(visited(TIMES)).round(3)
    written = bounds if open_ends else bounds.replace([0, np.inf], np.nan)
    FEATURES.join(written).to_csv("data.csv", index=False)
    run("train", "data.csv", "--distribution", "weibull", *FEW)
    model = AnyBoostSurvival(n_estimators=8, distribution="weibull").fit(FEATURES, bounds)
    scores = json.loads(run("evaluate", "model.abm", "data.csv", "--json").out)["metrics"]
    assert list(scores) == ["aft_loss", "concordance"]
    assert scores["concordance"] == {"model": model.score(FEATURES, bounds), "baseline": 0.5}


def test_what_cannot_work_is_refused(run, refusal):
    FEATURES.assign(days=y["time"], died=y["event"]).to_csv("data.csv", index=False)
    start = "train", "data.csv", "-t", "days"
    assert "needs either --event" in refusal(*start, "--loss", "cox")
    assert "cannot go with --event" in refusal(*start, "--event", "died", "--loss", "huber")
    assert "drop --scheduler" in refusal(*start, "--event", "died", "--scheduler", "127.0.0.1:9")
    run(*start, *FEW)
    assert "needs a survival model" in refusal("predict", "model.abm", "data.csv", "--at", 1)
    assert "are for survival" in refusal("evaluate", "model.abm", "data.csv", "--event", "died")
