"""Prediction by traversal (few rows) and by SIMD blocks (many), against one split at a time."""

import numpy as np
import pytest
from scipy import sparse
from support.datasets import GROWTHS, dataset
from support.plain_trees import plain_leaves, plain_scores

from anyboost.data.binning import bin_table
from anyboost.data.binning.edges import find_bins
from anyboost.data.table import Table
from anyboost.tree.forest import Forest
from anyboost.tree.grow.grower import Grower
from anyboost.tree.predict import ForestPredictor
from anyboost.tree.settings import TreeSettings


@pytest.fixture(autouse=True)
def masks_from_the_first_batch(monkeypatch):
    monkeypatch.setattr("anyboost.tree.predict._SET_UP", 0)


def table(rng, rows, levels):
    X = rng.normal(size=(rows, len(levels))) * (rng.random((rows, len(levels))) < 0.7)
    for column in np.flatnonzero(levels):
        X[:, column] = rng.integers(levels[column], size=rows)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X


def random_forest(parallel, rng, levels, settings, rounds, trees=1, width=1):
    data = dataset(parallel, table(rng, 1500, levels), levels=levels)
    binned = bin_table(data.table, find_bins(data, settings.max_bins), parallel)
    gradient, forests = np.zeros((trees, len(data))), []
    grower = Grower(data, binned, settings, gradient, None)
    for seed in range(rounds):
        effects = np.sin(np.nan_to_num(data.table.matrix) * rng.normal(size=len(levels)))
        # One round has nothing to learn, so that some trees are a single leaf.
        gradient[:] = (rng.normal(size=gradient.shape) + effects.sum(axis=1) / 3) * (seed != 1)
        forests.append(forest := grower.grow(seed))
        forest.values = rng.normal(size=(len(forest.leaf_rows), width))
    return Forest.join(forests)


def hard_rows(rng, forest, rows):
    """Values on the thresholds, a hair to each side of them, and infinite."""
    X = table(rng, rows, forest.levels)
    for split in forest.splits[forest.splits["table"] < 0][:300]:
        edge = split["threshold"]
        near = [edge, np.nextafter(edge, np.inf), np.nextafter(edge, -np.inf), np.inf, -np.inf]
        X[rng.integers(rows, size=5), split["column"]] = near
    return X


def check_scores(parallel, forest, X, outputs=1):
    predictor = ForestPredictor(forest)
    expected = plain_scores(forest, X.toarray() if sparse.issparse(X) else X, outputs)
    for part in slice(None), slice(1), slice(3, 10), slice(1, 258):
        scores = np.zeros_like(expected[part])
        predictor.add_to(Table(X[part], forest.levels), scores, parallel)
        np.testing.assert_array_equal(scores, expected[part])


NUMBERS, MIXED = np.zeros(4, np.int64), np.array([0, 5, 0, 8, 300, 0])
SHAPES = {
    "stumps": (TreeSettings(max_leaves=2), 70),
    **{g: (TreeSettings(growth=g, max_leaves=16, max_depth=4), 12) for g in GROWTHS},
    **{f"{n} leaves": (TreeSettings("leafwise", n, None, 1), 6) for n in (32, 33, 64, 128, 129)},
    "a byte of leaves": (TreeSettings(max_leaves=256, min_samples_leaf=1), 3),
    "over a byte of leaves": (TreeSettings(max_leaves=257, min_samples_leaf=1), 3),
    "over a byte of thresholds": (TreeSettings("leafwise", 200, None, 1, max_bins=2000), 14),
    "eight levels": (TreeSettings("symmetric", 256, 8, 2), 3),
    "nine levels": (TreeSettings("symmetric", 512, 9, 1), 3),
}


@pytest.mark.parametrize("levels", [NUMBERS, MIXED], ids=["numbers", "mixed"])
@pytest.mark.parametrize("name", SHAPES)
def test_scores_equal_plain_prediction(name, levels, parallel, rng):
    forest = random_forest(parallel, rng, levels, *SHAPES[name])
    check_scores(parallel, forest, hard_rows(rng, forest, 1301))


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize(("trees", "width"), [(3, 1), (1, 3), (1, 11)])
def test_several_outputs(growth, trees, width, parallel, rng):
    forest = random_forest(parallel, rng, MIXED, SHAPES[growth][0], 5, trees, width)
    check_scores(parallel, forest, hard_rows(rng, forest, 700), trees * width)


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "by columns": np.asfortranarray,
    "backwards": lambda X: X[::-1, ::-1],
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_matrix(form, parallel, rng):
    forest = random_forest(parallel, rng, NUMBERS, *SHAPES["leafwise"])
    check_scores(parallel, forest, FORMS[form](hard_rows(rng, forest, 5000)))


@pytest.mark.parametrize("growth", GROWTHS)
def test_apply_gives_each_trees_leaf(growth, parallel, rng):
    forest = random_forest(parallel, rng, MIXED, *SHAPES[growth])
    X = hard_rows(rng, forest, 300)
    expected = np.column_stack([plain_leaves(forest, X, tree) for tree in range(len(forest))])
    assert np.array_equal(ForestPredictor(forest).apply(Table(X, MIXED), parallel), expected)


def test_parts_of_a_forest_add_up_to_it(parallel, rng):
    forest = random_forest(parallel, rng, MIXED, *SHAPES["leafwise"])
    X, parts = hard_rows(rng, forest, 300), [forest.part(0, 5), forest.part(5, len(forest))]
    expected = plain_scores(forest, X, 1)
    np.testing.assert_allclose(sum(plain_scores(part, X, 1) for part in parts), expected)
    np.testing.assert_array_equal(plain_scores(Forest.join(parts), X, 1), expected)
