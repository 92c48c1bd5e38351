"""Arc-x4, DOOM II and the drawing of rows, against their definitions."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.multiclass import OneVsRestClassifier
from sklearn.tree import DecisionTreeClassifier
from support import plain_methods as plain
from support.datasets import dataset
from support.paths import ROOT

from anyboost import ArcX4Classifier, DoomIIClassifier
from anyboost.classic.voting import draw_counts


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("learner", ["tree", DecisionTreeClassifier(max_leaf_nodes=5)])
def test_arcing_weighs_rows_by_the_fourth_power_of_their_misses(problem, learner, classes):
    X, y, weights = problem(classes)
    misses, votes = np.zeros(len(y)), np.zeros((len(y), classes))
    for _ in range(8):
        tree = DecisionTreeClassifier(max_leaf_nodes=5).fit(X, y, weights * (1 + misses**4))
        misses += tree.predict(X) != y
        votes += np.eye(classes)[tree.predict(X)]
    model = ArcX4Classifier(learner=learner, n_estimators=8, max_leaves=5, resample=False)
    assert_allclose(model.fit(X, y, weights).predict_proba(X), votes / 8, atol=1e-12)
    assert_array_equal(model.predict(X), votes.argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 5])
def test_arcing_grows_full_trees_on_a_bootstrap_sample(rng, classes):
    X, y = rng.normal(size=(2000, 5)), rng.integers(classes, size=2000)
    whole = ArcX4Classifier(n_estimators=1, resample=False).fit(X, y)
    assert whole.score(X, y) == 1
    unseen = np.exp(-1)
    drawn = ArcX4Classifier(n_estimators=1).fit(X, y)
    assert drawn.score(X, y) == pytest.approx(1 - unseen + unseen / classes, abs=0.03)


def test_draws_are_multinomial(parallel):
    weights = np.array([1e-30, 1, 2, 3, 4, 5, 10, 25.0])
    data = dataset(parallel, y=np.zeros(len(weights)))
    counts = np.array([draw_counts(data, weights, seed) for seed in range(1500)])
    chances = weights / weights.sum()
    assert (counts.sum(axis=1) == 8).all() and not counts[:, 0].any()
    assert_allclose(counts.mean(axis=0), 8 * chances, atol=0.1)
    assert_allclose(np.cov(counts.T), 8 * (np.diag(chances) - np.outer(chances, chances)), atol=0.2)


def votes_of(model, X):
    """Each round's ±1 votes, from the staged means."""
    sums = np.array([*model.staged_decision_function(X)]) * model.coefficients_.cumsum()[:, None]
    return np.diff(sums, axis=0, prepend=0) / model.coefficients_[:, None]


@pytest.mark.parametrize("steepness", [6, 12])
def test_doom_takes_the_best_stump_unless_it_is_the_first_too_soon(problem, steepness):
    X, y, weights = problem()
    model = DoomIIClassifier(n_estimators=150, steepness=steepness).fit(X, y, weights)
    assert list(model.coefficients_) == [1] + [0.05] * 149
    votes, signs, left = votes_of(model, X), 2 * y - 1, plain.cuts(X)
    assert_allclose(np.abs(votes), 1)
    votes, scores, costs, barred, returned = votes.round(), np.zeros(len(y)), [], 0, 0
    for number, vote in enumerate(votes):
        emphasis = weights * (1 - np.tanh(steepness * signs * scores) ** 2)
        best = 2 * plain.best_stump(left, y, emphasis, 2) - 1
        if number and np.array_equal(best, votes[0]) and min(costs) >= costs[0]:
            barred += 1
            assert not np.array_equal(vote, votes[0])
        else:
            returned += number and np.array_equal(best, votes[0])
            assert_array_equal(vote, best)
        assert model.errors_[number] == pytest.approx(np.average(vote != signs, weights=emphasis))
        scores = (votes[0] + 0.05 * votes[1 : number + 1].sum(axis=0)) / (1 + 0.05 * number)
        costs.append(np.average(1 - np.tanh(steepness * signs * scores), weights=weights))
    assert barred and returned and costs[-1] < costs[0]
    assert_allclose(model.predict_proba(X)[:, 1], (1 + scores) / 2, atol=1e-12)


def test_doom_leaves_a_first_classifier_that_is_constant(rng):
    X = rng.uniform(size=(600, 3))
    y = (X > 0.45).all(axis=1)
    model = DoomIIClassifier(steepness=10, n_estimators=300).fit(X, y)
    assert not next(model.staged_predict(X)).any()
    assert model.score(X, y) > 0.97


def test_doom_ends_when_there_is_no_other_classifier():
    X = np.arange(20.0)[:, None]
    assert DoomIIClassifier().fit(X, X[:, 0] > 6).n_estimators_ == 1


def test_doom_keeps_a_first_classifier_that_nothing_beats(rng):
    X = np.c_[rng.integers(2, size=400), rng.normal(size=(400, 3))]
    y = (X[:, 0] == 1) ^ (rng.random(400) < 0.1)
    model = DoomIIClassifier(steepness=2, n_estimators=150).fit(X, y, X_val=X, y_val=y)
    assert model.evals_result_["validation"]["error"][-1] > 0.2
    assert model.n_estimators_ == len(model.errors_) == 1
    assert_array_equal(model.predict(X), X[:, 0] == 1)


def test_doom_survives_any_steepness(problem):
    X, y, _ = problem()
    model = DoomIIClassifier(steepness=1e4, n_estimators=30).fit(X, y)
    assert model.n_estimators_ == 30 and np.isfinite(model.errors_).all()


@pytest.mark.parametrize(("metric", "best"), [("brier", min), ("accuracy", max)])
def test_the_steepness_is_the_best_on_validation_data(problem, metric, best):
    X, y, _ = problem()

    def fit(steepness):
        model = DoomIIClassifier(steepness=steepness, n_estimators=60, eval_metric=metric)
        return model.fit(X[:250], y[:250], X_val=X[250:], y_val=y[250:])

    grid = [fit(steepness) for steepness in (4, 7, 2, 12, 20)]
    expected = best(grid, key=lambda model: model.evals_result_["validation"][metric][-1])
    chosen = fit("auto")
    assert chosen.steepness_ == expected.steepness_
    assert_array_equal(chosen.decision_function(X), expected.decision_function(X))


def test_after_choosing_on_held_out_rows_doom_trains_on_all(problem):
    X, y, _ = problem()
    chosen = DoomIIClassifier(n_estimators=40).fit(X, y)
    given = DoomIIClassifier(n_estimators=40, steepness=chosen.steepness_).fit(X, y)
    assert_array_equal(chosen.decision_function(X), given.decision_function(X))
    assert_array_equal(chosen.errors_, given.errors_)


def test_doom_refuses_more_classes_and_its_advice_works(problem):
    X, y, _ = problem(3)
    model = DoomIIClassifier(steepness=4, n_estimators=60)
    with pytest.raises(ValueError, match=r"3 classes.*OneVsRestClassifier"):
        model.fit(X, y)
    assert OneVsRestClassifier(model).fit(X, y).score(X, y) > 0.55


@pytest.mark.parametrize("kind", [ArcX4Classifier, DoomIIClassifier])
def test_a_mean_of_votes_takes_no_offset(problem, kind):
    X, y, offset = problem()
    model = kind(n_estimators=2)
    with pytest.raises(ValueError, match="offset cannot be added"):
        model.fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="offset cannot be added"):
        model.fit(X, y).predict(X, offset=offset)


def test_in_the_example_doom_ignores_the_wrong_labels(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.setattr("sys.argv", ["label_noise", str(tmp_path / "picture.png")])
    found = runpy.run_path(str(ROOT / "examples" / "label_noise.py"))
    assert (tmp_path / "picture.png").exists()
    assert found["errors"]["DOOM II"] < found["errors"]["AdaBoost"] / 3
    assert found["learnt"]["DOOM II"] < 0.1 and found["learnt"]["AdaBoost"] > 0.9
