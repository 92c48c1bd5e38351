"""Whole fits against scikit-learn's GradientBoosting and against plain NumPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor
from support.datasets import GROWTHS, LOSSES, labels, numbers, target_for
from support.textbook import booster, classifier, raw, regressor

X, SIGNAL = numbers(601, distinct=40)
WEIGHT = np.random.default_rng(1).uniform(0.3, 3, len(X))
COMMON = {"n_estimators": 12, "learning_rate": 0.3, "min_samples_leaf": 15}
SHAPES = {
    "stumps": ({"max_leaves": 2}, {"max_depth": 1}),
    "leafwise": ({"max_leaves": 6}, {"max_leaf_nodes": 6, "max_depth": None}),
    "depthwise": ({"growth": "depthwise", "max_depth": 3}, {"max_depth": 3}),
}
each_shape = pytest.mark.parametrize("shape", SHAPES)
weighted_or_not = pytest.mark.parametrize("weight", [None, WEIGHT], ids=["", "weighted"])


@each_shape
@weighted_or_not
def test_least_squares_equals_scikit_learn(shape, weight):
    ours = regressor(**COMMON, **SHAPES[shape][0]).fit(X, SIGNAL, weight)
    theirs = GradientBoostingRegressor(**COMMON, **SHAPES[shape][1]).fit(X, SIGNAL, weight)
    np.testing.assert_allclose([*ours.staged_predict(X)], [*theirs.staged_predict(X)], atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.02)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_robust_losses_equal_scikit_learn(loss):
    # With weights, no two splits tie. The start is zero, as medians differ by convention.
    common = {**COMMON, "loss": loss, "init": "zero"}
    ours = regressor(**common, max_leaves=4, quantile=0.9 if loss == "quantile" else None)
    theirs = GradientBoostingRegressor(**common, max_leaf_nodes=4, alpha=0.9)
    found, expected = (model.fit(X, SIGNAL, WEIGHT).predict(X) for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@each_shape
@pytest.mark.parametrize(
    ("loss", "classes"), [("log_loss", 2), ("exponential", 2), ("log_loss", 3)]
)
def test_classifier_equals_scikit_learn(shape, loss, classes):
    y = labels(SIGNAL + np.random.default_rng(2).normal(size=len(X)), classes)
    ours = classifier(**COMMON, **SHAPES[shape][0], loss=loss, step="leaf_search")
    theirs = GradientBoostingClassifier(**COMMON, **SHAPES[shape][1], loss=loss)
    for model in ours, theirs:
        model.fit(X, y, WEIGHT)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("step", ["newton", "fixed", "line_search"])
def test_steps_equal_a_plain_loop(step):
    y, scores = labels(SIGNAL + np.random.default_rng(2).normal(size=len(X))), np.zeros(len(X))
    for _ in range(5):
        chance = expit(scores)
        hessian = chance * (1 - chance) if step == "newton" else np.ones(len(X))
        tree = DecisionTreeRegressor(max_leaf_nodes=5, min_samples_leaf=15)
        term = tree.fit(X, (y - chance) / hessian, hessian * WEIGHT).predict(X)
        size = 0.0 if step == "line_search" else 1.0
        for _ in range(30 * (step == "line_search")):
            chance = expit(scores + size * term)
            size += WEIGHT @ ((y - chance) * term) / (WEIGHT @ (chance * (1 - chance) * term**2))
        scores += 0.3 * size * term
    model = classifier(**COMMON | {"n_estimators": 5}, max_leaves=5, init="zero", step=step)
    np.testing.assert_allclose(model.fit(X, y, WEIGHT).decision_function(X), scores, atol=1e-9)


@pytest.mark.parametrize("growth", GROWTHS)
def test_leaves_are_penalised_means(growth):
    model = regressor(growth=growth, n_estimators=1, init="zero", reg_lambda=9.0, reg_alpha=4.0)
    leaves = model.fit(X, SIGNAL, WEIGHT).apply(X)[:, 0]
    weight = WEIGHT / WEIGHT.mean()
    sums = np.bincount(leaves, weight * SIGNAL)
    values = np.sign(sums) * (np.abs(sums) - 4).clip(0) / (np.bincount(leaves, weight) + 9)
    np.testing.assert_allclose(model.predict(X), 0.3 * values[leaves])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("step", ["auto", "leaf_search", "line_search", "fixed"])
def test_every_loss_falls_under_every_step(loss, step):
    y, model = target_for(loss, SIGNAL), booster(loss, step=step, subsample=0.8, eval_metric="loss")
    curve = model.fit(X, y, X_val=X, y_val=y).evals_result_["validation"]["loss"]
    assert len(curve) == 10
    assert curve[-1] < 0.85 * curve[0]


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("least", [1, 7, 100])
def test_min_samples_leaf_counts_rows_exactly(growth, least):
    model = classifier(growth=growth, min_samples_leaf=least, max_leaves=64)
    leaves = model.fit(X, labels(SIGNAL, 3), WEIGHT**4).apply(X)
    assert min(np.bincount(tree).min() for tree in leaves.T) == least


def test_a_tree_can_have_thousands_of_leaves():
    X, y = numbers(3000)
    model = regressor(n_estimators=1, learning_rate=1, max_leaves=None, min_samples_leaf=1)
    assert len(np.unique(model.fit(X, y).apply(X))) > 2900
    np.testing.assert_allclose(model.predict(X), y, atol=1e-2)


@pytest.mark.parametrize("growth", GROWTHS)
def test_sparse_equals_dense(growth):
    dense = np.where(np.abs(X - 20) < 8, 0, X - 20)
    dense[::9, 0] = np.nan
    y, model = labels(SIGNAL, 3), classifier(growth=growth, subsample=0.7, early_stopping_rounds=3)
    expected = model.fit(dense, y).predict_proba(dense)
    for form in sparse.csr_array, sparse.csc_matrix, sparse.coo_array:
        assert np.array_equal(model.fit(form(dense), y).predict_proba(form(dense)), expected)


def test_subsample_draws_a_fresh_share_each_round():
    # With a leaf for every drawn row, a round moves exactly those rows onto their targets.
    X, y = np.arange(2000.0)[:, None], np.random.default_rng(0).normal(size=2000)
    model = regressor(n_estimators=2, learning_rate=1, subsample=0.3, max_bins=2000)
    model.set_params(max_leaves=None, min_samples_leaf=1).fit(X, y)
    first, second = (np.isclose(stage, y, atol=1e-9) for stage in model.staged_predict(X))
    assert first.mean() == pytest.approx(0.3, abs=0.04)
    assert second[~first].mean() == pytest.approx(0.3, abs=0.04)


def test_colsample_hides_the_best_column_from_its_share_of_trees():
    model = regressor(n_estimators=400, learning_rate=1e-6, max_leaves=2, colsample=0.25)
    assert model.fit(X, X[:, 2]).importances("split")[2] == pytest.approx(100, abs=30)


def test_class_weights_are_sample_weights():
    y = (SIGNAL > 1).astype(int)
    for given, weights in ({1: 4}, [1, 4]), ("balanced", 1 / np.bincount(y)):
        found = classifier(class_weight=given).fit(X, y).predict_proba(X)
        expected = classifier().fit(X, y, np.take(weights, y)).predict_proba(X)
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_an_offset_is_added_to_the_scores():
    offset = np.random.default_rng(3).normal(size=len(X))
    model = regressor().fit(X, SIGNAL + offset, offset=offset)
    expected = regressor().fit(X, SIGNAL).predict(X) + offset
    np.testing.assert_allclose(model.predict(X, offset=offset), expected, atol=1e-9)
    np.testing.assert_allclose([*model.staged_predict(X, offset=offset)][-1], expected, atol=1e-9)
    with pytest.warns(UserWarning, match="offset"):
        model.predict(X)


def test_exposure_as_an_offset_equals_rates_with_weights():
    counts = np.random.default_rng(4).poisson(WEIGHT * np.exp(SIGNAL / 3))
    rates = regressor(loss="poisson").fit(X, counts / WEIGHT, WEIGHT).predict(X)
    model = regressor(loss="poisson").fit(X, counts, offset=np.log(WEIGHT))
    np.testing.assert_allclose(model.predict(X, offset=np.log(WEIGHT)), rates * WEIGHT, rtol=1e-8)


def test_several_targets_are_fitted_as_if_alone():
    y = np.column_stack([SIGNAL, 1e6 * X[:, 2] - SIGNAL])
    expected = np.column_stack([regressor().fit(X, column).predict(X) for column in y.T])
    np.testing.assert_allclose(regressor().fit(X, y).predict(X), expected, rtol=1e-7)


def test_a_rare_class_does_not_blow_up():
    y = labels(SIGNAL, 3)
    y[:3] = 3, 4, 5
    model = classifier(n_estimators=60, learning_rate=0.5, min_samples_leaf=1).fit(X, y)
    assert np.abs(raw(model, X)).max() < 100
    assert model.score(X, y) > 0.98
