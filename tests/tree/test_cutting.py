import numpy as np
import pytest
from support.datasets import labels, numbers
from support.textbook import classifier, regressor

from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor
from anyboost.tree.predict.blocks import cut_trees

X, SIGNAL = numbers(3000, 5)
X[::7, 0], X[:, 2] = np.nan, np.floor(X[:, 2] * 5)
LARGE = {"n_estimators": 3, "max_leaves": None, "min_samples_leaf": 1, "categorical_features": [2]}


@pytest.fixture(autouse=True)
def masks_from_the_first_batch(monkeypatch):
    monkeypatch.setattr("anyboost.tree.predict._SET_UP", 0)


def forest_of(*models):
    return Forest.join([term.forest for model in models for term in model.model_.ensemble.terms])


@pytest.mark.parametrize("growth", ["depthwise", "symmetric"])
@pytest.mark.parametrize("vector_leaves", [False, True])
@pytest.mark.parametrize("most", [32, 256])
def test_the_pieces_add_up_to_the_same_bits(growth, vector_leaves, most):
    shared = {**LARGE, "growth": growth, "vector_leaves": vector_leaves}
    sizes = {"max_depth": 2}, {"max_depth": 11}, {"max_depth": 2, "min_split_gain": 1e9}
    models = [classifier(**shared, **size).fit(X, labels(SIGNAL, 3)) for size in sizes]
    forest, table = forest_of(*models), models[0].model_.encode(X)
    pieces = cut_trees(forest, most)
    assert pieces is not forest and np.diff(pieces.starts).max() < most
    assert 2 ** (pieces.splits["level"].max() + 1) <= most
    leaves = ForestPredictor(forest).apply(table, ParallelContext(1)) + forest.leaf_starts[:-1]
    wanted = np.zeros((len(X), 3))
    for output, values in zip(forest.outputs, forest.values[leaves.T], strict=True):
        wanted[:, output : output + values.shape[1]] += values
    for own in forest, pieces:
        ForestPredictor(own).add_to(table, found := np.zeros((len(X), 3)), ParallelContext(1))
        np.testing.assert_array_equal(found, wanted)


def test_a_long_chain_is_left_whole():
    rows, y = np.eye(300), 1.05 ** np.arange(300)
    model = regressor(n_estimators=1, max_leaves=300, min_samples_leaf=1, learning_rate=1)
    assert cut_trees(forest_of(model.fit(rows, y)), 256) is None
    np.testing.assert_allclose(model.predict(rows)[50:], y[50:], rtol=1e-6)
