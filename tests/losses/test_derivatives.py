"""Each loss against its definition, its derivatives by finite differences, its minima by search."""

import copy

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp
from sklearn import metrics
from support.datasets import dataset, labels, target_for

from anyboost.losses.base import Leaves
from anyboost.losses.classification import Exponential, Logistic, Softmax
from anyboost.losses.deviance import Deviance, Tweedie
from anyboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError


def half_deviance(power):
    return lambda y, F: metrics.mean_tweedie_deviance(y, np.exp(F[0]), power=power) / 2


def huber(y, F):
    size = np.abs(y - F[0])
    return np.where(size <= 0.7, size**2 / 2, 0.7 * (size - 0.35)).mean()


DEFINITIONS = {
    "squared_error": (SquaredError(), lambda y, F: metrics.mean_squared_error(y, F[0]) / 2),
    "absolute_error": (AbsoluteError(), lambda y, F: metrics.mean_absolute_error(y, F[0])),
    "huber": (Huber(0.7), huber),
    "quantile": (Quantile(0.8), lambda y, F: metrics.mean_pinball_loss(y, F[0], alpha=0.8)),
    "poisson": (Deviance("poisson", 1), half_deviance(1)),
    "gamma": (Deviance("gamma", 2), half_deviance(2)),
    "tweedie": (Tweedie(1.3), half_deviance(1.3)),
    "log_loss": (Logistic(), lambda y, F: np.log1p(np.exp((1 - 2 * y) * F[0])).mean()),
    "exponential": (Exponential(), lambda y, F: np.exp((1 - 2 * y) * F[0]).mean()),
    "softmax": (Softmax(4), lambda y, F: (logsumexp(F, 0) - np.choose(y.astype(int), F)).mean()),
}
each_loss = pytest.mark.parametrize("name", DEFINITIONS)
weighted_or_not = pytest.mark.parametrize("weighted", [False, True])


def prepared(name, parallel, rng, weighted=False, rows=301, offset=False):
    loss, signal = copy.copy(DEFINITIONS[name][0]), rng.normal(size=rows)
    y = labels(signal**3, 4) if name == "softmax" else target_for(name, signal)
    scores = rng.normal(size=(4 if name == "softmax" else 1, rows))
    weight = rng.lognormal(size=rows) if weighted else None
    data = dataset(parallel, y=y, weight=weight, offset=scores if offset else None)
    assert loss.prepare(data) == len(scores)
    loss.refresh(data, scores)
    return loss, data, scores


@each_loss
def test_value_is_the_definition(name, parallel, rng):
    loss, data, scores = prepared(name, parallel, rng)
    assert loss.mean(data, scores) == pytest.approx(DEFINITIONS[name][1](data.y, scores))


@each_loss
@weighted_or_not
def test_derivatives_equal_finite_differences(name, weighted, parallel, rng):
    loss, data, scores = prepared(name, parallel, rng, weighted, rows=17_001)
    gradient = np.empty_like(scores)
    hessian = np.empty_like(scores) if loss.curvature not in ("none", "unit") else None
    loss.derivatives(data, scores, gradient, hessian)
    for output, direction in enumerate(np.eye(len(scores))[:, :, None]):

        def at(step, direction=direction):
            return data.weigh(loss.values(data, scores + step * direction)).ravel()

        slope = (at(1e-7) - at(-1e-7)) / 2e-7
        np.testing.assert_allclose(gradient[output], slope, rtol=1e-5, atol=1e-6)
        if loss.has_hessian:
            found = data.weigh(np.ones(len(data))) if hessian is None else hessian[output]
            curvature = (at(1e-3) - 2 * at(0) + at(-1e-3)) / 1e-6
            np.testing.assert_allclose(found, curvature, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["log_loss", "softmax"])
def test_confident_rows_keep_their_small_derivatives(name, parallel):
    loss = copy.copy(DEFINITIONS[name][0])
    data = dataset(parallel, y=np.ones(4))
    scores = np.zeros((loss.prepare(data), 4))
    output = min(1, len(scores) - 1)
    scores[output] = [40, 200, 5000, -5000]
    gradient, hessian = np.empty((2, *scores.shape))
    loss.derivatives(data, scores, gradient, hessian)
    wrong = max(1, len(scores) - 1) * np.exp([-40.0, -200.0])
    np.testing.assert_allclose(gradient[output], [*-wrong, 0, -1], rtol=1e-9, atol=1e-200)
    np.testing.assert_allclose(hessian[output], [*wrong, 0, 0], rtol=1e-9, atol=1e-200)
    np.testing.assert_allclose(loss.values(data, scores)[:2], wrong, rtol=1e-9)


@each_loss
@weighted_or_not
@pytest.mark.parametrize("offset", [False, True])
def test_start_is_the_best_constant(name, weighted, offset, parallel, rng):
    loss, data, scores = prepared(name, parallel, rng, weighted, offset=offset)
    scores = scores * offset

    def cost(constants):
        return loss.mean(data, scores + constants[:, None])

    start = loss.start(data, scores)
    assert cost(start) <= minimize(cost, start + 0.1, method="Powell").fun + 1e-10


@each_loss
def test_line_search_finds_the_minimum(name, parallel, rng):
    loss, data, scores = prepared(name, parallel, rng, weighted=True)
    direction, selected = -scores / 40 + rng.normal(0, 0.01, scores.shape), rng.random(301) < 0.6

    def cost(step):
        return (data.weigh(loss.values(data, scores + step * direction)) * selected).sum()

    found = loss.line_search(data, scores, direction, selected)
    assert cost(found) <= minimize_scalar(cost).fun + 1e-8


@pytest.mark.parametrize("name", [*DEFINITIONS][:2] + [*DEFINITIONS][3:7])
def test_leaf_values_minimise_each_leafs_loss(name, parallel, rng):
    loss, data, scores = prepared(name, parallel, rng, weighted=True)
    leaves, selected = rng.integers(3, size=301).astype(np.uint16), rng.random(301) < 0.6
    values = loss.leaf_values(data, scores, 0, Leaves(leaves, 4, selected))
    assert values[3] == 0
    for leaf in range(3):

        def cost(step, own=selected & (leaves == leaf)):
            return (data.weigh(loss.values(data, scores + step)) * own).sum()

        assert cost(values[leaf]) <= minimize_scalar(cost).fun + 1e-8


def test_hubers_delta_and_leaves_are_friedmans(parallel, rng):
    y, scores, loss = rng.standard_t(2, 301), np.zeros((1, 301)), Huber()
    data = dataset(parallel, y=y)
    loss.prepare(data)
    loss.refresh(data, scores)
    delta, median = np.quantile(np.abs(y), 0.9, method="inverted_cdf"), np.median(y)
    loss.derivatives(data, scores, gradient := np.empty_like(scores), None)
    np.testing.assert_allclose(-gradient[0], y.clip(-delta, delta))
    found = loss.leaf_values(data, scores, 0, Leaves.root(data))
    assert found == pytest.approx([median + (y - median).clip(-delta, delta).mean()])
