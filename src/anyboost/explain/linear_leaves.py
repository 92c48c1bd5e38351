"""Exact SHAP values of trees with linear leaves, from those of ordinary trees.

Where a column is unknown, a leaf's slope in it adds nothing, as the leaf's rows average to its
centre. Where it is known, the slope adds `slope * x - slope * centre`. Each of those two is an
ordinary tree, of slopes or of their products with the centres, below a test that the explained row
passes and no training row does. SHAP values are linear in the leaves, so they can be summed.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from anyboost.data.table import Table
from anyboost.learners.linear_leaves.term import LeafSlopes, LinearTreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array, starts_of

_ALL_ROWS = 2**62  # beside so many, a tree's training rows have a share of nothing


def explain_linear_leaves(
    explain: Callable[[Forest], Array],
    term: LinearTreeTerm,
    table: Table,
    columns: int,
    background: Table | None,
    parallel: ParallelContext,
) -> Array:
    """Return for trees with linear leaves what `explain` gives for ordinary ones.

    The tables are derived ones, and `columns` is the number of the user's.
    """

    def if_known(forest: Forest, column: int, factors: Array | float) -> Array:
        scaled = replace(forest, values=(forest.values.T * factors).T)
        return explain(_below_test(scaled, column))[:, :columns]  # less any base value

    forest, linear = term.forest, term.linear
    usual = np.zeros(linear.centres.shape)  # each leaf's mean deviations
    if background is not None:
        counts, usual = _count_rows(term, background, parallel)
        means = forest.values + (linear.slopes * usual[..., None]).sum(axis=1)
        forest = replace(forest, values=means, leaf_rows=counts)
    values = explain(forest)
    for column, bounds, sloped, cells in _by_regressor(forest, linear):
        middle = bounds.mean()  # from which to measure, so that large numbers keep their digits
        x = table.column(column).clip(*bounds).reshape(-1, *[1] * (values.ndim - 1)) - middle
        part = x * if_known(sloped, column, 1.0)
        part += if_known(sloped, column, middle - linear.centres[cells])
        values[:, :columns] += np.where(np.isnan(x), 0, part)
        if background is not None:
            values[:, :columns] -= if_known(sloped, column, usual[cells])
    return values


def _by_regressor(
    forest: Forest, linear: LeafSlopes
) -> Iterator[tuple[int, Array, Forest, tuple[Array, Array]]]:
    """Yield each column, its bounds, its trees with slopes as values, and those slopes' places."""
    keys, counts = np.dstack([linear.columns, linear.bounds]), np.diff(forest.starts)
    for key in np.unique(keys[linear.columns >= 0], axis=0):
        matches = (keys == key).all(axis=2)
        trees = matches.any(axis=1)
        leaves = np.flatnonzero(trees.repeat(counts + 1))
        cells = leaves, matches.argmax(axis=1).repeat(counts + 1)[leaves]
        sloped = replace(
            forest,
            splits=forest.splits[trees.repeat(counts)],
            starts=starts_of(counts[trees]),
            values=linear.slopes[cells],
            leaf_rows=forest.leaf_rows[leaves],
            outputs=forest.outputs[trees],
        )
        yield int(key[0]), key[1:], sloped, cells


def _below_test(forest: Forest, column: int) -> Forest:
    """Return the trees under new roots, which give zero if the column is unknown."""
    forest = forest.zero_where(column)
    roots = forest.starts[:-1]
    forest.splits["threshold"][roots], forest.splits["missing_left"][roots] = np.inf, 1
    forest.leaf_rows[forest.leaf_starts[:-1] + 1] = _ALL_ROWS
    return forest


def _count_rows(
    term: LinearTreeTerm, table: Table, parallel: ParallelContext
) -> tuple[Array, Array]:
    """Return how many of these rows each leaf has, and their mean deviations from its centres."""
    counts, sums = [], []
    for tree in term.parts(1):
        leaves = tree.predictor().apply(table, parallel)[:, 0]
        columns, bounds, centres, _ = tree.linear
        counts.append(np.bincount(leaves, minlength=len(centres)))
        sums.append(np.zeros(centres.shape))
        for one, column in enumerate(columns[columns >= 0].tolist()):
            deviations = table.column(column).clip(*bounds[0, one]) - centres[leaves, one]
            sums[-1][:, one] = np.bincount(leaves, np.nan_to_num(deviations), len(centres))
    rows = np.concatenate(counts)
    return rows, np.concatenate(sums) / np.maximum(rows, 1)[:, None]
