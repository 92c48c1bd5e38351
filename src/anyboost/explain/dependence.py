"""Partial dependence: the mean response when every row is given the same value in one column."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from anyboost.data.table import Table
from anyboost.runtime.arrays import Array


def column_of(table: Table, position: int) -> Array:
    values = table.matrix[:, [position]]
    return (values.toarray() if table.is_sparse else values)[:, 0].astype(np.float64)


def sample_rows(rows: int, most: int) -> Array:
    """The same positions every time, in order."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def grid_of(table: Table, position: int, points: int) -> Array:
    """The commonest known levels; or values that occur, at even quantiles from 1% to 99%."""
    values, levels = column_of(table, position), table.levels[position]
    values = values[np.isfinite(values)]
    if levels:
        counts = np.bincount(values.astype(np.intp), minlength=levels)[:-1]
        commonest = np.argsort(-counts, kind="stable")[:points]
        return commonest[counts[commonest] > 0].astype(np.float64)
    if len(distinct := np.unique(values)) <= points:
        return distinct
    grid = np.unique(np.quantile(values, np.linspace(0.01, 0.99, points), method="nearest"))
    # A column that is nearly constant would otherwise show only that constant.
    return grid if len(grid) > 1 else distinct[np.linspace(0, len(distinct) - 1, points, dtype=int)]


def averages(table: Table, position: int, grid: Array, respond: Callable[[Table], Array]) -> Array:
    """The mean of `respond` for each value of the grid."""
    cells, where = table.matrix.astype(np.float64), (slice(None), position)
    if table.is_sparse:
        # Store the whole column, and mark where its values lie.
        parts = cells[:, :position], np.ones((len(table), 1)), cells[:, position + 1 :]
        cells = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        cells.sort_indices()
        where = cells.indices == position
    changed, means = replace(table, matrix=cells), []
    for value in grid:
        (cells.data if table.is_sparse else cells)[where] = value
        means.append(respond(changed).mean(axis=0))
    return np.array(means)
