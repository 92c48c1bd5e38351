import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import lsq_linear
from support.datasets import labels

from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.learners import Spline

SIGNS = {0: 1, 1: -1}


def wavy(rows=600, seed=0):
    """Two columns whose effects are not quite monotone, with gaps, and one that is free."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    signal = X[:, 0] + np.sin(3 * X[:, 0]) - np.abs(X[:, 1] + 0.5) + np.cos(2 * X[:, 2])
    X[::9, 0] = np.nan
    return X, signal + rng.normal(0, 0.3, rows)


def steps(model, column):
    grid = np.zeros((2000, 3))
    grid[:, column] = np.linspace(-5, 5, 2000)
    return np.diff(model.model_.raw_scores(grid), axis=0)


def check_monotone(model):
    for column, sign in SIGNS.items():
        assert (sign * steps(model, column)).min() > -1e-12
        assert (sign * steps(model, column)).sum(axis=0).min() > 0.1
    assert steps(model, 2).min() < 0 < steps(model, 2).max()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"step": "fixed", "subsample": 0.6},
        {"loss": "poisson", "step": "newton", "learning_rate": 1.0},
        {"loss": "absolute_error", "learning_rate": 1.5},
        {"quantile": [0.2, 0.8]},
    ],
    ids=str,
)
def test_the_curves_are_monotone(params):
    X, y = wavy()
    model = AnyBoostRegressor(learner="spline", n_estimators=60, monotone_constraints=SIGNS)
    check_monotone(model.set_params(**params).fit(X, y - y.min()))


def test_a_classifier_that_stops_by_itself():
    X, y = wavy()
    check_monotone(
        AnyBoostClassifier(learner="spline", monotone_constraints=SIGNS).fit(X, labels(y))
    )


def test_an_ordered_category_can_be_constrained():
    X, y = wavy()
    grades = pd.DataFrame({"grade": pd.qcut(X[:, 0], 9, labels=list("ihgfedcba"))})
    assert not pd.Series(y).groupby(grades["grade"], observed=True).mean().is_monotonic_increasing
    model = AnyBoostRegressor(learner="spline", n_estimators=50, monotone_constraints={"grade": 1})
    effects = model.fit(grades, y).rating_table().query("kind == 'level'")["effect"]
    assert np.diff(effects).min() > -1e-12 and np.ptp(effects) > 2


def test_it_nears_the_best_monotone_spline(rng):
    """Rounds that were each monotone could not flatten the first rounds' slope before the bend."""
    x = np.sort(rng.uniform(size=500))
    y = 5 * np.maximum(x - 0.7, 0) + 0.05 * np.sin(12 * x)
    learner = Spline(pieces=10, degrees_of_freedom=6)
    model = AnyBoostRegressor(learner=learner, n_estimators=300, monotone_constraints=[1])
    found = model.fit(x[:, None], y).predict(x[:, None])
    edges = model.model_.ensemble.terms[0].effects[0].edges
    outside = np.arange(1, 4)[:, None] * np.diff(edges)[[0, -1]]
    knots = np.r_[edges[0] - outside[::-1, 0], edges, edges[-1] + outside[:, 1]]
    design = BSpline.design_matrix(x, knots, 3) @ np.tri(len(edges) + 2)
    best = design @ lsq_linear(design, y, ([-np.inf] + [0] * (len(edges) + 1), np.inf)).x
    assert np.mean((found - y) ** 2) == pytest.approx(np.mean((best - y) ** 2), rel=0.02)


def test_a_fit_that_goes_on_is_the_same_and_stays_monotone_on_other_rows():
    X, y = wavy()
    params = {"learner": "spline", "monotone_constraints": SIGNS, "warm_start": True}
    whole = AnyBoostRegressor(n_estimators=50, **params).fit(X, y)
    parts = AnyBoostRegressor(n_estimators=30, **params).fit(X, y).set_params(n_estimators=50)
    np.testing.assert_array_equal(parts.fit(X, y).predict(X), whole.predict(X))
    check_monotone(parts.set_params(n_estimators=80).fit(*wavy(seed=1)))
