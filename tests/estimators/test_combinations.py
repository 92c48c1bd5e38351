"""Settings that each work alone, used together."""

import numpy as np
import pytest
from support.datasets import labels, numbers

from anyboost import AnyBoostClassifier, AnyBoostRegressor, DoomIIClassifier, LogitBoostClassifier
from anyboost.data import limits

X, Y = numbers(300)


def test_a_later_warm_start_does_not_leak_targets_through_pairs_of_columns():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 18, (900, 2))
    y = codes.sum(axis=1) % 2 + rng.normal(0, 0.3, 900)
    params = {"learning_rate": 0.2, "categorical_features": [0, 1]}
    whole = AnyBoostRegressor(n_estimators=8, **params).fit(codes, y)
    assert whole.model_.ensemble.derivation.features[0].lookups.sources.shape[1] == 2
    model = AnyBoostRegressor(n_estimators=3, **params).fit(codes, y)
    model.set_params(n_estimators=8, warm_start=True).fit(codes, y)
    assert np.array_equal(model.predict(codes), whole.predict(codes))


@pytest.mark.parametrize("learner", ["linear", "spline"])
def test_other_learners_go_on_bit_for_bit(learner):
    whole = AnyBoostClassifier(learner=learner, n_estimators=16).fit(X, labels(Y, 3))
    model = AnyBoostClassifier(learner=learner, n_estimators=10, warm_start=True)
    model.fit(X, labels(Y, 3)).set_params(n_estimators=16).fit(X, labels(Y, 3))
    assert np.array_equal(model.decision_function(X), whole.decision_function(X))


def test_metrics_with_one_name_keep_their_own_curves():
    metrics = [lambda y, p: np.abs(y - p).mean(), lambda y, p: np.abs(y - p).max()]
    both, first = (
        AnyBoostRegressor(n_estimators=20, early_stopping_rounds=5, eval_metric=given).fit(X, Y)
        for given in (metrics, metrics[0])
    )
    curves = both.evals_result_["validation"]
    assert list(curves) == ["<lambda>", "<lambda>_1"]
    assert curves["<lambda>"] == first.evals_result_["validation"]["<lambda>"]
    assert both.n_estimators_ == first.n_estimators_


@pytest.mark.parametrize("neutral", [{}, {"x0": 0}, [0, 0, 0, 0]])
def test_constraints_that_constrain_nothing_suit_any_learner(neutral):
    plain = AnyBoostRegressor(learner="linear", n_estimators=3)
    expected = plain.fit(X, Y).predict(X)
    assert np.array_equal(
        plain.set_params(monotone_constraints=neutral).fit(X, Y).predict(X), expected
    )


def test_flags_are_not_taken_for_positions():
    with pytest.raises(ValueError, match="interaction_constraints names the column True"):
        AnyBoostRegressor(interaction_constraints=[[True, False, True, False]]).fit(X, Y)


def test_calibrate_checks_the_width_of_the_offset():
    model = AnyBoostRegressor(n_estimators=2).fit(X, Y, offset=Y)
    with pytest.raises(ValueError, match="offset has 4 columns"):
        model.calibrate(X, Y, offset=X)


def test_stopping_the_search_for_a_steepness_keeps_its_best_model():
    seen = []

    def stop(progress):
        seen.append(progress.stage)
        return len(seen) > 60

    model = DoomIIClassifier(n_estimators=60, callbacks=[stop]).fit(X, labels(Y))
    assert set(seen) == {"search"}
    assert model.n_estimators_ == len(model.errors_) == len(model.coefficients_) == 60


@pytest.mark.parametrize("kind", [AnyBoostClassifier, LogitBoostClassifier])
def test_scores_that_cannot_fit_in_memory_are_refused(kind, monkeypatch):
    monkeypatch.setattr(limits, "_memory", lambda: 100_000)
    assert kind(n_estimators=1).fit(X, labels(Y, 3)).n_estimators_ == 1
    with pytest.raises(ValueError, match=r"30 classes in 300 rows.*merge rare classes"):
        kind(n_estimators=1).fit(X, labels(Y, 30))


def test_a_warm_start_with_another_variant_is_refused_and_the_model_kept():
    model = LogitBoostClassifier(n_estimators=3).fit(X, labels(Y, 3))
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="variant"):
        model.set_params(n_estimators=6, warm_start=True, variant="aoso").fit(X, labels(Y, 3))
    assert np.array_equal(model.predict_proba(X), before)
