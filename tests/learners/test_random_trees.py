"""The extremely randomised forest of a blend, against its definition and scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from support.datasets import dataset

from anyboost.data.table import Table
from anyboost.learners.base import Targets
from anyboost.learners.random_trees import RandomTreesLearner
from anyboost.parallel.context import ParallelContext

PARALLEL = ParallelContext(2)


def grown(X, levels, targets, weight, trees=8, least=2):
    data = dataset(PARALLEL, X, targets[0], levels=levels)
    problem = Targets(-weight * targets, np.tile(weight, (len(targets), 1)), None)
    fitter = RandomTreesLearner(least, 127, np.inf, trees).start(data, problem)
    term, scores = fitter.fit(0), np.zeros(targets.shape)
    fitter.add_latest(term, scores)
    return term, scores


def predicted(term, X, levels):
    scores = np.zeros((len(X), term.forest.values.shape[1]))
    term.predictor().add_to(Table(X, levels), scores, PARALLEL)
    return scores.T


@pytest.mark.parametrize(("outputs", "least"), [(1, 2), (3, 5)])
def test_a_leaf_is_the_weighted_mean_of_the_rows_that_reach_it(outputs, least, rng):
    X, levels = rng.normal(size=(400, 19)), np.r_[12, np.zeros(18, int)]
    X[:, 0], X[::3, 1], X[::5, 2], X[:, 3] = rng.integers(0, 11, 400), np.nan, -np.inf, 1
    X[::7, 0], X[::4, 3], X[::9, 2] = np.nan, np.nan, np.nan
    targets = rng.normal(size=(outputs, 400)) + np.isnan(X[:, 1:4]).sum(axis=1)
    weight = rng.uniform(0.5, 2, 400)
    term, scores = grown(X, levels, targets, weight, least=least)
    leaves = term.predictor().apply(Table(X, levels), PARALLEL)
    expected = np.zeros(targets.shape)
    for own in leaves.T:
        assert np.bincount(own).min() >= least
        for output, target in enumerate(targets):
            expected[output] += (np.bincount(own, weight * target) / np.bincount(own, weight))[own]
    np.testing.assert_allclose(scores, expected / 8, atol=2e-3)
    np.testing.assert_allclose(predicted(term, X, levels), scores, atol=1e-12)


def test_it_is_as_accurate_as_extra_trees(rng):
    X, levels = rng.normal(size=(3000, 5)), np.zeros(5, int)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, 3000)
    term, _ = grown(X[:1000], levels, y[None, :1000], np.ones(1000), trees=48)
    peer = ExtraTreesRegressor(48, min_samples_leaf=2, random_state=0).fit(X[:1000], y[:1000])
    errors = [
        np.std(p - y[1000:]) for p in (predicted(term, X[1000:], levels), peer.predict(X[1000:]))
    ]
    assert errors[0] < 1.07 * errors[1]
