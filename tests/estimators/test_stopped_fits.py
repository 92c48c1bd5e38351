"""A fit that is stopped at any round returns its best model so far, with that model's own score."""

import itertools

import numpy as np
import pandas as pd
import pytest

from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.auto import defaults, members
from anyboost.learners.additive import AdditiveLearner
from anyboost.learners.network import NetworkLearner

pytestmark = pytest.mark.filterwarnings("ignore:the model did worse")


def rows(count, seed, dated=False):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"])
    y = 2 * X.a + np.sin(2 * X.b) + 0.5 * rng.normal(size=count)
    if dated:
        days = np.sort(rng.uniform(0, 150, count))
        X["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
        y += np.sin(days / 8)
    return X, y.to_numpy()


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """Keeps the whole course of a fit to some hundred rounds, each of which is a fit here."""
    monkeypatch.setattr(defaults, "_PILOT_PATIENCE", 2)
    monkeypatch.setattr(defaults, "_TRIAL_PROGRESS", 2.0)
    monkeypatch.setattr(defaults, "patience_for", lambda rate: 2)
    monkeypatch.setattr("anyboost.auto.fit._BEST_FOLDS", 2)
    for learner in AdditiveLearner, members._ShallowLines, NetworkLearner:
        monkeypatch.setattr(learner, "most_rounds", 2)


def stopped_at_every_round(X, y, estimator=AnyBoostRegressor, **params):
    for last in itertools.count(1):
        seen = []

        def stop(progress, seen=seen, last=last):
            seen.append(progress)
            return len(seen) == last

        model = estimator(callbacks=[stop], n_jobs=1, **params).fit(X, y)
        if len(seen) < last:
            return
        assert len(seen) == last
        yield model, seen


@pytest.mark.parametrize(
    ("dated", "params"),
    [
        (False, {}),
        (True, {"learning_rate": 0.6}),
        (False, {"quantile": [0.1, 0.5, 0.9], "learning_rate": 0.6}),
        (False, {"effort": "best", "learning_rate": 0.9}),
    ],
    ids=["plain", "dates", "quantiles", "blend"],
)
def test_stopping_later_never_gives_a_far_worse_model(dated, params):
    (X, y), (new, truth) = rows(700, 0, dated), rows(2000, 1, dated)
    errors, stages = [], set()
    for model, seen in stopped_at_every_round(X, y, **params):
        predicted = model.predict(new).reshape(len(new), -1)
        errors.append(np.sqrt(np.mean((predicted[:, predicted.shape[1] // 2] - truth) ** 2)))
        assert errors[-1] < 1.25 * min(errors), (len(seen), errors)
        assert model.validation_scores_ is not None
        stages.add((seen[-1].stage, seen[-1].member))
        if "quantile" in params:
            low, high = model.predict_interval(new, 0.8).T
            assert 0.65 < np.mean((low <= truth) & (truth <= high)) < 0.95
        elif not dated:
            assert model.validation_scores_["model"] == pytest.approx(errors[-1], rel=0.25)
    assert {stage for stage, _ in stages} == {"search", "fit"}
    is_blend = "effort" in params or not (params or dated)
    assert is_blend == (len({member for _, member in stages}) > 3)


def test_a_stopped_search_reports_the_score_that_its_model_had():
    X, y = rows(300, 0)
    for model, seen in itertools.islice(stopped_at_every_round(X, y, max_depth=4), 8):
        measured = [progress.scores["validation"]["rmse"] for progress in seen]
        assert model.evals_result_["validation"]["rmse"] == measured
        assert model.n_estimators_ == model.best_iteration_ == np.argmin(measured) + 1
        assert model.validation_scores_["model"] == min(measured)


def test_the_threshold_s_folds_can_be_stopped_too():
    X, y = rows(200, 0)
    params = {"threshold": "f1", "n_estimators": 3}
    models = [model for model, _ in stopped_at_every_round(X, y > 0, AnyBoostClassifier, **params)]
    assert len(models) == 3 * (5 + 1)
    assert [model.n_estimators_ for model in models] == [1, 2] + [3] * 16
    assert all(0 < model.model_.threshold < 1 for model in models)


def test_the_curve_is_the_mean_of_what_the_callbacks_saw():
    seen, (X, y) = [], rows(300, 0)
    model = AnyBoostRegressor(max_depth=4, callbacks=[seen.append]).fit(X, y)
    curve, best = model.evals_result_["validation"]["rmse"], model.best_iteration_
    first = [one.scores["validation"]["rmse"] for one in seen if one.scores and one.round == 1]
    assert len(first) == 3 and curve[0] == pytest.approx(np.mean(first))
    assert len(curve) == max(one.round for one in seen if one.stage == "search")
    assert model.validation_scores_["model"] == curve[best - 1] == min(curve)
