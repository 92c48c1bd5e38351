"""The backfitted splines of a blend, against the ridge regression that defines them."""

import numpy as np
import pytest
from support.datasets import dataset

from anyboost.learners import additive
from anyboost.learners.additive import AdditiveLearner
from anyboost.learners.base import Targets
from anyboost.learners.knots import Knots
from anyboost.parallel.context import ParallelContext

PARALLEL, ROWS = ParallelContext(1), 500


def first_round(X, levels, y, weight, learner=None):
    data = dataset(PARALLEL, X, y, levels=np.array(levels))
    fitter = (learner or AdditiveLearner()).start(
        data, Targets(-(weight * y)[None], weight[None], None)
    )
    term, scores = fitter.fit(0), np.zeros((1, len(y)))
    fitter.add_latest(term, scores)
    return term, scores[0]


def ridge(design, y, weight):
    """With a constant that has no penalty."""
    design = np.column_stack([design, np.full(len(y), 1e3)])
    penalty = additive._FIRST_PENALTY * weight.sum() * np.eye(design.shape[1])
    return design @ np.linalg.solve((design.T * weight) @ design + penalty, (design.T * weight) @ y)


def test_a_curve_is_a_ridge_regression_on_a_line_and_a_random_walk(rng):
    x, weight = rng.lognormal(0, 0.5, ROWS), rng.uniform(0.5, 2, ROWS)
    y = np.sin(3 * x) + x + rng.normal(size=ROWS)
    knots = Knots.find(x[None], np.zeros(1, int), additive._PIECES)
    edges, scores = knots.of(0), knots.scores(knots.rows_at(knots.locate(x[None])))[:-1]
    ramps = ((x[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1) / np.sqrt(len(edges) - 1)
    expected = ridge(np.column_stack([np.interp(x, edges, scores), ramps]), y, weight)
    term, found = first_round(x[:, None], [0], y, weight)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert term.effects[0].mean == pytest.approx(found.mean())


def test_levels_are_a_ridge_regression_on_their_indicators(rng):
    codes, weight = rng.integers(0, 4, (ROWS, 2)), rng.uniform(0.5, 2, ROWS)
    y = 3 + codes[:, 0] ** 2 - codes[:, 1] + rng.normal(size=ROWS)
    expected = ridge(np.eye(4)[codes].reshape(ROWS, -1), y, weight)
    np.testing.assert_allclose(first_round(1.0 * codes, [5, 5], y, weight)[1], expected, atol=0.02)


def test_a_level_or_a_gap_of_one_row_has_no_value_of_its_own(rng):
    X = np.column_stack([rng.integers(0, 2, ROWS), rng.normal(size=ROWS)])
    y = rng.normal(size=ROWS)
    X[0, 0], X[1, 1], y[:2] = 2, np.nan, 1000
    levels, curve = (
        e.polynomials[:, 0] for e in first_round(X, [4, 0], y, np.ones(ROWS))[0].effects
    )
    assert levels[2] == levels[3] and np.isclose(curve[-1], curve[:-1]).any()


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_constrained_curve_is_monotone(sign, rng):
    x = np.sort(rng.uniform(-3, 3, ROWS))
    learner = AdditiveLearner().monotone(np.array([sign]), ())
    steps = sign * np.diff(
        first_round(x[:, None], [0], sign * x * (x * x - 3), np.ones(ROWS), learner)[1]
    )
    assert steps.min() >= -1e-12 and steps.max() > 0
