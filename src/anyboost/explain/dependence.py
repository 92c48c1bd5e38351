"""Partial dependence: the mean response when all rows get the same value in a column or two."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.utils.arrays import Array, commonest


def sample_rows(rows: int, most: int) -> Array:
    """Return the ascending positions of a sample of rows, which is the same every time."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def grid_of(table: Table, position: int, points: int) -> Array:
    """Return the commonest known levels, or values that occur at even quantiles from 1% to 99%.

    For free text, the grid has the numbers of rows that hold the commonest texts; see `labelled`.
    """
    if not isinstance(points, Integral) or points < 2:
        raise ValueError(f"points must be a whole number of at least 2; got {points!r}")
    if position in table.texts:
        texts = table.texts[position].to_list()
        rows = {text: row for row, text in enumerate(texts)}
        common = Counter(filter(None, texts)).most_common(points)
        return np.array([rows[text] for text, _ in common], np.float64)
    values, levels = table.column(position), table.levels[position]
    values = values[np.isfinite(values)]
    if levels:
        counts = np.bincount(values.astype(np.intp), minlength=levels)[:-1]
        return commonest(counts, points).astype(np.float64)
    if len(distinct := np.unique(values)) <= points:
        return distinct
    grid = np.unique(np.quantile(values, np.linspace(0.01, 0.99, points), method="nearest"))
    # A column that is nearly constant would otherwise show only that constant.
    return grid if len(grid) > 1 else distinct[np.linspace(0, len(distinct) - 1, points, dtype=int)]


def labelled(schema: Schema, table: Table, position: int) -> Column:
    """Return the column that words a grid. Free text has the table's rows for its levels."""
    column, cells = schema.columns[position], table.texts.get(position)
    return column if cells is None else replace(column, levels=tuple(cells.to_list()))


def positions_of(schema: Schema, column: Any) -> list[int]:
    """Return the position of one column, or those of a pair."""
    # A frame with several levels of names has tuples for them.
    is_pair = isinstance(column, tuple | list) and str(column) not in schema.names
    positions = [
        schema.position(one, "partial_dependence") for one in (column if is_pair else [column])
    ]
    if not 0 < len(set(positions)) == len(positions) <= 2:
        raise ValueError(f"partial_dependence takes one column, or two that differ; got {column!r}")
    return positions


def with_each_value(table: Table, grids: Mapping[int, Array]) -> Iterator[Table]:
    """Yield one copy of the table, whose columns hold each combination of their grids in turn."""
    (position, grid), *others = grids.items()
    cells, where = table.matrix.astype(np.float64), (slice(None), position)
    if table.is_sparse:
        from scipy import sparse

        # Store the whole column, and mark where its values lie.
        parts = cells[:, :position], np.ones((len(table), 1)), cells[:, position + 1 :]
        cells = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        cells.sort_indices()
        where = cells.indices == position
    changed = replace(table, cells=cells, texts=dict(table.texts))
    for value in grid:
        if position in table.texts:
            changed.texts[position] = table.texts[position].take(np.full(len(table), int(value)))
            value = table.matrix[int(value), position]
        (cells.data if table.is_sparse else cells)[where] = value
        yield from with_each_value(changed, dict(others)) if others else [changed]
