"""The command's flags for what is predicted: the positive class, labels, offsets and entries."""

import json

import numpy as np
import pandas as pd
import pytest

import anyboost

pytestmark = pytest.mark.filterwarnings("ignore:possible leak")
random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
TIME, ENTRY = random.exponential(np.exp(X["a"])), random.uniform(0, 1, 300)
OUTCOMES = pd.DataFrame({"start": ENTRY, "stop": ENTRY + TIME, "censored": X["b"] > 1})


@pytest.fixture
def train(run, tmp_path):
    def train(columns, *flags):
        data, model = tmp_path / "data.csv", tmp_path / "model.abm"
        X.assign(**columns).to_csv(data, index=False)
        run("train", data, "-o", model, "--n-estimators", 5, "--no-validation", *flags)
        return model, data

    return train


def scores(run, *arguments):
    return json.loads(run("evaluate", *arguments, "--json").out)["metrics"]


def test_pos_label_names_the_class_of_the_threshold(run, refusal, train):
    y = {"y": np.where(X["a"] > 0, "bad", "good")}
    files = train(y, "-t", "y", "--threshold", 0.7, "--pos-label", "bad")
    result = run("predict", *files)
    flags = [row["prediction"] == "bad" for row in result.rows]
    assert flags == [chance >= 0.7 for chance in result.numbers("probability_bad")]
    assert "'poor'" in refusal("train", files[1], "-t", "y", "--pos-label", "poor")


def test_labels_are_matched_by_name(run, refusal, train):
    labels = pd.DataFrame({"red": X["a"] > 0, "big": X["b"] > 0})
    model, data = train(labels, "--labels", "red,big")
    expected = scores(run, model, data)
    assert scores(run, model, data, "--labels", "big,red") == expected
    assert anyboost.load(model).score(X, labels[["big", "red"]]) == expected["accuracy"]["model"]
    assert "lacks 'red'" in refusal("evaluate", model, data, "--labels", "big,a")
    anyboost.AnyBoostClassifier(n_estimators=5).fit(X, labels).save(model)
    assert scores(run, model, data) == expected


def test_small_counts_with_an_offset_are_a_poisson_regression(run, train):
    exposure = np.log(random.uniform(0.05, 1, 300))
    files = train(
        {"y": random.poisson(np.exp(exposure)), "o": exposure}, "-t", "y", "--offset", "o"
    )
    assert anyboost.load(files[0]).chosen_params_["loss"] == "poisson"
    assert min(run("predict", *files).numbers()) > 0


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["start", "stop", "censored"], ["--task", "survival"]),
        (["joined", "age", "alive"], ["-t", "age", "--entry", "joined", "--censored", "alive"]),
    ],
)
def test_survival_takes_an_entry_and_a_flag_of_censoring(names, flags, run, refusal, train):
    model, data = train(OUTCOMES.set_axis(names, axis=1), *flags)
    expected = anyboost.AnyBoostSurvival(n_estimators=5).fit(X, OUTCOMES)
    assert run("predict", model, data).numbers() == pytest.approx(expected.predict(X))
    concordance = scores(run, model, data)["concordance"]["model"]
    assert concordance == pytest.approx(expected.score(X, OUTCOMES))
    assert "--censored" in refusal("train", data, "-t", names[1], "--event", names[2])


def test_a_date_named_start_is_a_feature(train):
    dated = OUTCOMES.assign(start=pd.date_range("2020", periods=300))
    assert "start" in anyboost.Model.load(train(dated, "--task", "survival")[0]).feature_names
