"""Grown trees against brute force. Derivatives are whole numbers, which quantising keeps."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import sparse
from support.datasets import GROWTHS, dataset
from support.plain_trees import PlainGrower, goes_right, plain_leaves, splits_of

from anyboost.data.binning import bin_table
from anyboost.data.binning.edges import find_bins
from anyboost.parallel.context import ParallelContext
from anyboost.tree.grow import quantize
from anyboost.tree.grow.grower import Grower
from anyboost.tree.settings import TreeSettings


def problem(seed, rows=400, columns=5, distinct=30, missing=0.0, categories=0, zeros=0.0):
    rng = np.random.default_rng(seed)
    X = rng.integers(distinct, size=(rows, columns)) - distinct / 3 // 1
    levels = np.zeros(columns, np.int64)
    for column in range(1, 1 + 2 * bool(categories)):
        X[:, column], levels[column] = rng.integers(categories, size=rows), categories + 1
    X[rng.random(X.shape) < zeros] = 0
    X[rng.random(X.shape) < missing] = np.nan
    known = np.nan_to_num(X, nan=distinct / 7) / distinct
    signal = np.sin(9 * known[:, [0, 1, 2, -1]]).sum(axis=1) + 3 * known[:, 0] * known[:, -1]
    gradient = np.round(300 * (signal + rng.normal(size=rows)))
    return X, levels, gradient, rng.integers(1, 9, rows).astype(float)


def grown(parallel, X, levels, gradient, hessian, settings, selected=None):
    data = dataset(parallel, X, levels=levels)
    binned = bin_table(data.table, find_bins(data, settings.max_bins), parallel)
    derivatives = np.atleast_2d(gradient), None if hessian is None else np.atleast_2d(hessian)
    grower = Grower(data, binned, settings, *derivatives, selected)
    grower.grow(1)  # whatever one tree leaves behind must not reach the next
    return grower.grow(2), grower.leaf_of_row


def check_equals_brute_force(parallel, X, levels, gradient, hessian, settings, selected=None):
    forest, leaf_of_row = grown(parallel, X, levels, gradient, hessian, settings, selected)
    X = X.toarray() if sparse.issparse(X) else X
    rows = np.arange(len(X)) if selected is None else np.flatnonzero(selected)
    hessian = np.ones_like(gradient) if hessian is None else hessian
    for tree, derivatives in enumerate(zip(*np.atleast_2d(gradient, hessian), strict=True)):
        expected = PlainGrower(X, levels, *derivatives, settings).grow(rows)
        leaves = leaf_of_row[tree, rows]
        found = [rows[leaves == leaf].tolist() for leaf in range(len(splits_of(forest, tree)) + 1)]
        assert sorted(found) == sorted(part.tolist() for part in expected)
        assert len(found) > 2
        counts = forest.leaf_rows[forest.starts[tree] + tree :][: len(found)]
        assert counts.tolist() == list(map(len, found))
        assert np.array_equal(leaf_of_row[tree], plain_leaves(forest, X, tree))


def shape(growth, **changes):
    settings = TreeSettings(growth=growth, max_leaves=13, min_samples_leaf=6)
    if growth == "symmetric":
        settings = dataclasses.replace(settings, max_leaves=16, max_depth=4)
    return dataclasses.replace(settings, **changes)


CASES = {
    "plain": ({}, {}),
    "missing": ({"missing": 0.2}, {}),
    "categories": ({"categories": 7, "missing": 0.1}, {}),
    "l2": ({}, {"reg_lambda": 40.0}),
    "l1": ({}, {"reg_alpha": 500.0, "reg_lambda": 3.0}),
    "shallow": ({}, {"max_depth": 2}),
    "single rows": ({"missing": 0.1}, {"min_samples_leaf": 1}),
    "large leaves": ({"missing": 0.1}, {"min_samples_leaf": 61}),
    "wide bins": ({"rows": 900, "distinct": 700, "missing": 0.1}, {"max_bins": 1000}),
    "many columns": ({"columns": 75, "missing": 0.05}, {}),
    "shared rows": ({"rows": 9001, "missing": 0.1, "categories": 5}, {}),
    "bundles": ({"rows": 3100, "columns": 37, "distinct": 3, "missing": 0.1, "categories": 9}, {}),
}


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("case", CASES)
def test_tree_equals_brute_force(case, growth, parallel):
    X, levels, gradient, hessian = problem(parallel.threads, **CASES[case][0])
    for given in hessian, None:
        settings = shape(growth, **CASES[case][1])
        check_equals_brute_force(parallel, X, levels, gradient, given, settings)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("case", ["categories", "shared rows"])
def test_widened_histograms_give_the_same_tree(case, growth, parallel, monkeypatch):
    monkeypatch.setattr(quantize, "_ROW_BITS", 64)
    X, levels, gradient, hessian = problem(12, **CASES[case][0])
    for given in hessian, None:
        check_equals_brute_force(parallel, X, levels, gradient, given, shape(growth))


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("bound", [20.0, 150.0])
def test_the_bound_on_leaves_counts_in_the_gain(growth, bound, parallel):
    given = problem(13, missing=0.1)
    check_equals_brute_force(parallel, *given, shape(growth, min_samples_leaf=2, leaf_bound=bound))


@pytest.mark.parametrize("wide", [False, True])
def test_bundles_of_every_width_beside_a_column_that_has_none(wide, parallel, rng):
    X, levels, gradient, hessian = problem(14, rows=3100, columns=12, distinct=400 if wide else 40)
    X[:, 1:] = rng.integers([2, 2, 3, 16, 5, 1, 2, 17, 4, 9, 2], size=(len(X), 11))
    gradient += 150 * (X[:, 1:] % 2).sum(axis=1)
    data = dataset(parallel, X, levels=levels)
    dense = bin_table(data.table, find_bins(data, 999), parallel).dense
    assert dense.places["lane"].tolist() == [0, 1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 5]
    assert dense.groups.itemsize == 1 + wide
    settings = shape("leafwise", max_leaves=60, max_bins=999)
    check_equals_brute_force(parallel, X, levels, gradient, hessian, settings)


@pytest.mark.parametrize("growth", GROWTHS)
def test_more_threads_than_columns_share_a_leaf_by_rows_too(growth):
    given = problem(15, rows=40_000, columns=3, distinct=250)
    with ParallelContext(12) as parallel:
        check_equals_brute_force(parallel, *given, shape(growth))


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("rows", [400, 9001])
def test_only_selected_rows_count_but_all_are_routed(growth, rows, parallel, rng):
    given = problem(3, rows, missing=0.1, categories=6)
    check_equals_brute_force(parallel, *given, shape(growth), rng.random(rows) < 0.6)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("rows", [400, 9001])
def test_sparse_tree_equals_brute_force(growth, rows, parallel, rng):
    X, *rest = problem(4, rows, columns=9, missing=0.05, zeros=0.6)
    for selected in None, rng.random(rows) < 0.6:
        check_equals_brute_force(parallel, sparse.csr_array(X), *rest, shape(growth), selected)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("outputs", [2, 7])
def test_each_output_gets_its_own_tree(growth, outputs, parallel, rng):
    X, levels, gradient, hessian = problem(5, missing=0.1, categories=6)
    gradients = gradient + rng.integers(-900, 900, (outputs, len(X)))
    check_equals_brute_force(
        parallel, X, levels, gradients, np.tile(hessian, (outputs, 1)), shape(growth)
    )


@pytest.mark.parametrize("growth", GROWTHS[:2])
@pytest.mark.parametrize("least", [3e4, 1e5, 2e5])
def test_pruning_is_from_the_bottom_up(growth, least, parallel):
    settings = shape(growth, max_leaves=40, min_split_gain=least)
    check_equals_brute_force(parallel, *problem(6, categories=4), settings)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize(("least", "leaves"), [(0.0, 4), (10.0, 4), (1000.0, 1)])
def test_a_split_without_gain_stays_if_good_ones_hang_below(growth, least, leaves, parallel):
    X = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    gradient = np.where(X[:, 0] == X[:, 1], 1.0, -1.0)
    forest, _ = grown(parallel, X, None, gradient, None, shape(growth, min_split_gain=least))
    assert len(forest.leaf_rows) == leaves


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("value", [0.0, 3.0, 0.1])
def test_equal_gradients_give_no_split(growth, value, parallel):
    X, levels, *_ = problem(7)
    forest, leaves = grown(parallel, X, levels, np.full(len(X), value), None, shape(growth))
    # A value that quantising must round may gain a rounding error.
    assert forest.splits["gain"].sum() <= (1e-6 * value**2 * len(X) if value % 1 else 0)
    assert np.array_equal(np.bincount(leaves[0]), forest.leaf_rows)


@pytest.mark.parametrize("growth", GROWTHS)
def test_flags_of_one_value_and_missing_are_split_on(growth, parallel):
    X, *rest = problem(11)
    check_equals_brute_force(parallel, np.where(X > 4, 1.0, np.nan), *rest, shape(growth))


@pytest.mark.parametrize("growth", GROWTHS[:2])
def test_dropped_histograms_are_built_again(growth, parallel, monkeypatch):
    monkeypatch.setattr("anyboost.tree.grow.grower._HISTOGRAM_BYTES", 1)
    settings = shape(growth, max_leaves=200, min_samples_leaf=4)
    check_equals_brute_force(parallel, *problem(8, rows=4500, columns=4, missing=0.1), settings)


def test_one_split_of_few_levels_is_the_best_of_all_subsets(parallel):
    X, _, gradient, hessian = problem(9, categories=7, missing=0.1)
    X, settings = X[:, 1:2].copy(), TreeSettings(max_leaves=2, min_samples_leaf=1)
    forest, _ = grown(parallel, X, [8], gradient, hessian, settings)
    plain, rows = PlainGrower(X, [8], gradient, hessian, settings), np.arange(len(X))
    best = max(plain.gain_of(rows, (subset >> plain.codes[0]) & 1 == 1) for subset in range(256))
    assert forest.splits["gain"] == pytest.approx([float(best)])


def test_thousands_of_levels_are_sorted_into_their_two_kinds(parallel, rng):
    codes, kinds = rng.integers(3000, size=30_000), rng.random(3000) < 0.4
    gradient = np.where(kinds[codes], 1.0, -1.0) + rng.normal(0, 0.2, len(codes))
    X, settings = codes[:, None].astype(float), TreeSettings(max_leaves=2)
    forest, leaves = grown(parallel, X, [3001], gradient, None, settings)
    assert np.mean(leaves[0] == kinds[codes]) > 0.995
    assert np.array_equal(leaves[0], plain_leaves(forest, X))


def test_a_cut_of_many_levels_pays_for_its_description_length(parallel, rng):
    codes = rng.integers(30, size=3000)
    gradient = np.round(100 * rng.normal(size=3000) + 60 * (codes < 3) + codes)
    X, settings = codes[:, None].astype(float), TreeSettings(max_leaves=2, min_samples_leaf=1)
    forest, leaves = grown(parallel, X, [31], gradient, None, settings)
    plain, rows = PlainGrower(X, [31], gradient, np.ones(3000), settings), np.arange(3000)
    order, variance = plain.orders(0, rows)[0], np.mean(gradient**2)
    net = {
        count: plain.gain_of(rows, np.isin(codes, order[:count]))
        - variance * max(0, math.log(math.comb(30, count)) - 4.25)
        for count in range(1, 30)
    }
    best = max(net, key=net.get)
    assert forest.splits["gain"] == pytest.approx([net[best]], rel=1e-4)
    assert np.array_equal(leaves[0] == 0, np.isin(codes, order[:best]))


@pytest.mark.parametrize("growth", GROWTHS)
def test_a_few_of_thousands_of_levels_are_singled_out_but_noise_is_not(growth, parallel, rng):
    codes = rng.integers(3000, size=60_000)
    X, noise, is_odd = codes[:, None].astype(float), rng.normal(size=len(codes)), codes % 300 == 7
    settings = TreeSettings(growth, max_leaves=2, max_depth=1)
    assert grown(parallel, X, [3001], noise, None, settings)[0].leaf_rows.max() > 0.995 * len(X)
    forest, leaves = grown(parallel, X, [3001], noise + 2 * is_odd, None, settings)
    assert leaves[0][is_odd].mean() > 0.9 and leaves[0][~is_odd].mean() < 0.001
    assert np.array_equal(leaves[0], plain_leaves(forest, X))


def awkward_derivatives(kind, X, gradient, hessian, rng):
    """Each fills some field of a packed gradient quickly, or spans many orders of magnitude."""
    crowded = np.arange(len(X)) < len(X) // 20
    if kind == "outliers":
        gradient[rng.integers(len(X), size=12)] = 3e6 * rng.normal(size=12)
    if kind == "crowded gradients":
        gradient[crowded] = 300 * np.abs(gradient[crowded])
    if kind == "crowded hessians":
        hessian[crowded] *= 300
    return gradient * (1e-30 if kind == "tiny" else 0.37), None if kind == "one sign" else hessian


@pytest.mark.parametrize(
    "kind", ["outliers", "crowded gradients", "crowded hessians", "one sign", "tiny"]
)
def test_sums_hold_over_many_rows(kind, rng):
    X, levels, gradient, hessian = problem(10, rows=300_000, columns=3, distinct=12, zeros=0.7)
    gradient = gradient + 2000 * (kind == "one sign")
    gradient, hessian = awkward_derivatives(kind, X, gradient, hessian, rng)
    settings, forests = TreeSettings(max_leaves=5), []
    for threads, matrix in (1, X), (3, X), (2, sparse.csr_array(X)):
        with ParallelContext(threads) as parallel:
            forests.append(grown(parallel, matrix, levels, gradient, hessian, settings)[0])
    assert all(forest.splits.tolist() == forests[0].splits.tolist() for forest in forests)
    unit = 1e-30 if kind == "tiny" else 1
    hessian = np.ones(len(X)) if hessian is None else hessian
    plain, leaves = PlainGrower(X, levels, gradient / unit, hessian, settings), np.zeros(len(X))
    assert len(forests[0].splits) == 4
    for number, split in enumerate(forests[0].splits, 1):
        rows = np.flatnonzero(leaves == split["leaf"])
        right = goes_right(forests[0], split, X[rows])
        assert split["gain"] / unit**2 == pytest.approx(plain.gain_of(rows, ~right), rel=0.02)
        assert plain.gain_of(rows, ~right) >= 0.98 * plain.best([rows])[0]
        leaves[rows[right]] = number
    assert np.array_equal(np.bincount(leaves.astype(int)), forests[0].leaf_rows)
