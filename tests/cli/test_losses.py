"""Distributions, many labels and ordered classes, from the command."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss

import anyboost

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
NOISY = X + random.normal(size=X.shape)


@pytest.fixture
def train(run, tmp_path):
    def train(columns, *flags):
        data, model = tmp_path / "data.csv", tmp_path / "model.abm"
        X.assign(**columns).to_csv(data, index=False)
        run("train", data, "-o", model, "--n-estimators", 10, "--valid", data, *flags)
        return model, data

    return train


def test_a_distribution_gives_its_parameters_bounds_and_scores(run, train):
    files = train({"y": NOISY["a"]}, "--target", "y", "--loss", "student_t")
    found = run("predict", *files, "--interval", 0.8)
    frozen = stats.t(*(found.numbers(f"parameter_{name}") for name in ("df", "loc", "scale")))
    assert found.numbers() == pytest.approx(frozen.mean())
    assert found.numbers("upper") == pytest.approx(frozen.ppf(0.9))
    scores = json.loads(run("evaluate", *files, "--json").out)["metrics"]
    assert scores["nll"]["model"] == pytest.approx(-frozen.logpdf(NOISY["a"]).mean())
    assert scores["crps"]["model"] < scores["crps"]["baseline"]


def test_many_labels_keep_their_names(run, refusal, train):
    marks = {"red": np.where(NOISY["a"] > 0, "yes", "no"), "big": (NOISY["b"] > 0) * 1}
    model, data = train(marks, "--labels", "red,big")
    found, expected = run("predict", model, data), anyboost.load(model).predict_proba(X)
    assert found.numbers("probability_big") == pytest.approx(expected[:, 1])
    assert found.numbers("prediction_red") == list(expected[:, 0] > 0.5)
    scores = json.loads(run("evaluate", model, data, "--json").out)["metrics"]
    total = sum(map(log_loss, (NOISY > 0).T.to_numpy(), expected.T))
    assert scores["log_loss"]["model"] == pytest.approx(total)
    assert "line 2" in refusal("train", data, "--labels", "red,a")
    assert "in place of --target" in refusal("train", data, "--labels", "red,big", "-t", "a")


def test_ordered_classes_take_their_order_from_a_flag(run, refusal, train):
    grades = {"y": np.take(["low", "mid", "high"], np.digitize(NOISY["a"], [-1, 1]))}
    flags = "--target", "y", "--loss", "ordinal", "--class-order"
    model, data = train(grades, *flags, "low,mid,high")
    assert anyboost.Model.load(model).ranked_classes.tolist() == ["low", "mid", "high"]
    assert np.corrcoef(run("predict", model, data).numbers("probability_high"), X["a"])[0, 1] > 0.8
    assert "lacks 'high'" in refusal("train", data, *flags, "low,mid")


def test_ordered_classes_take_their_order_from_the_file(run):
    grades = pd.cut(NOISY["a"], [-99, -1, 1, 99], labels=["low ", "mid ", "high"])
    X.assign(y=grades).to_parquet("data.parquet")
    run("train", "data.parquet", "--target", "y", "--loss", "ordinal", "--n-estimators", 5)
    assert anyboost.Model.load("model.abm").ranked_classes.tolist() == ["low", "mid", "high"]


def test_labels_that_were_fitted_in_python_keep_their_names(run):
    anyboost.AnyBoostClassifier(n_estimators=5).fit(X, NOISY > 0).save("model.abm")
    X.to_csv("data.csv", index=False)
    assert run("predict", "model.abm", "data.csv").out.startswith("prediction_a,prediction_b,")
