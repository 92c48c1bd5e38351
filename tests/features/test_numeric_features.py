"""Crosses and neighbours, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from support.datasets import dataset

from anyboost.data.table import Table
from anyboost.features.crosses import learn_directions, learn_pairs
from anyboost.features.neighbours import NEIGHBOURS, RIDGE, Neighbours
from anyboost.parallel.context import ParallelContext

PARALLEL = ParallelContext(1)
X = np.random.default_rng(0).uniform(1, 3, (1200, 5)) * [1, 10, 1, 100, 1]
LEVELS = np.zeros(5, np.int64)


def learned(learn, y, X=X):
    return learn(dataset(PARALLEL, X, y), (y.mean() - y)[None], 0, range(5))


def columns_of(features, X=X):
    out = np.empty((len(features.origins), len(X)))
    features.fill(Table(X, LEVELS), out, PARALLEL)
    return out


@pytest.mark.parametrize("hidden", [X[:, 1] / X[:, 3], X[:, 0] * X[:, 3], X[:, 2] - X[:, 4]])
def test_the_first_pair_is_the_one_that_decides_the_target(hidden):
    crosses = learned(learn_pairs, 1.0 * (hidden > np.median(hidden))).features
    assert abs(np.corrcoef(columns_of(crosses)[0], hidden)[0, 1]) > 0.95


def test_a_direction_follows_the_slope():
    slope = X[:, 0] - X[:, 1] / 10 + X[:, 3] / 100
    found = columns_of(learned(learn_directions, slope).features)
    assert np.corrcoef(slope, found)[0, 1:].max() > 0.99


def neighbours(is_rough=0):
    """As a saved model has them."""
    found = Neighbours(np.arange(5), X.mean(axis=0), X.std(axis=0), np.full(5, 99.0), *[X[:0]] * 3)
    residuals, coordinates = np.sin(X[99:, :1] * X[99:, 2:3]), found.locate(X[99:].T)
    return replace(
        found, coordinates=coordinates, residuals=residuals, is_rough=np.array([is_rough])
    )


@pytest.mark.parametrize("is_rough", [0, 1])
def test_neighbours_are_a_local_kernel_ridge(is_rough):
    found = neighbours(is_rough)
    points, rows = found.coordinates.T * 1.0, found.locate(X.T[found.sources]).T

    def plain(row):
        distances = ((points - row) ** 2).sum(axis=1)
        near = distances.argsort(kind="stable")[:NEIGHBOURS]
        places = np.vstack([points[near], row])
        shares = ((places[:, None] - places) ** 2).sum(axis=2) / (distances[near[-1]] + 1)
        kernel = 1 + 1 / (1 + shares ** (0.5 if is_rough else 1))
        weights = np.linalg.solve(kernel[:-1, :-1] + RIDGE * np.eye(NEIGHBOURS), kernel[-1, :-1])
        return weights @ found.residuals[near, 0]

    np.testing.assert_allclose(columns_of(found)[0, :20], [*map(plain, rows[:20])], atol=1e-6)


@pytest.mark.parametrize("learn", [learn_pairs, learn_directions])
def test_awkward_numbers_give_columns_that_can_be_saved(learn):
    awkward = X * [1e300, 1e-300, 0, 1, 1]
    awkward[::3, 3], awkward[1::7, 3], awkward[1:, 4] = np.nan, np.inf, np.nan
    found = learned(learn, X[:, 0] + X[:, 1] / 10, awkward).features
    values = columns_of(type(found).unpack(found.pack(), LEVELS), awkward)
    assert not np.isinf(values).any() and np.isfinite(values).any()


@pytest.mark.parametrize("is_cross", [False, True])
def test_damaged_arrays_are_refused(is_cross):
    found = learned(learn_pairs, X[:, 0] * X[:, 2]).features if is_cross else neighbours()
    for name, array in found.pack().items():
        for damaged in array[1:], array.astype(np.float32):
            with pytest.raises(ValueError, match="it has bad"):
                type(found).unpack(found.pack() | {name: damaged}, LEVELS)
    with pytest.raises(ValueError, match="it has bad"):
        type(found).unpack(found.pack(), LEVELS[:1])
