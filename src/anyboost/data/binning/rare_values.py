"""Rare values that the binning sample missed, found by one pass over all the rows.

Without them, a rare flag would share a bin with the common value, and no split could part the two.
"""

import itertools
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import (
    BLOCK,
    ColumnBlock,
    Csr,
    bisect,
    count_below,
    forms_of,
    load_column,
    new_scratch,
)
from anyboost.data.table import Dataset, Table
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.sketch import Summary
from anyboost.utils.arrays import Array, starts_of

_FIRST_ROOM = 1 << 16  # missed values for each task; if there are more, the pass is run again


class _Seen(NamedTuple):
    """What the sample accounts for: a column's listed values, or else those within its range."""

    sample: Summary
    is_listed: Array  # (columns,)
    low: Array  # (columns,)
    high: Array  # (columns,)
    checked: Array  # the columns in which a value can have been missed


class _Missed(NamedTuple):
    columns: Array  # (tasks, room)
    values: Array  # (tasks, room)
    counts: Array  # (tasks,): how many were found, even if there was no room for all


@inline
def _is_missed(seen: _Seen, column: int, value: float) -> bool:
    if not seen.is_listed[column] or value != value:
        return value < seen.low[column] or value > seen.high[column]
    stop = seen.sample.starts[column + 1]
    place = bisect(seen.sample.values, seen.sample.starts[column], stop, value)
    return place == stop or seen.sample.values[place] != value


@inline
def _note(out: _Missed, task: Task, column: int, value: float) -> None:
    place = smaller(out.counts[task.number], out.values.shape[1] - 1)
    out.columns[task.number, place], out.values[task.number, place] = column, value
    out.counts[task.number] += 1


@inline
def _may_have_missed(seen: _Seen, column: int, size: int, block: ColumnBlock) -> bool:
    """A vectorised first look at a block's first `size` values."""
    values, places = block.values, block.found
    listed = seen.sample.values[seen.sample.starts[column] : seen.sample.starts[column + 1]]
    low, high, doubtful = seen.low[column], seen.high[column], 0
    if not seen.is_listed[column]:
        for row in range(size):
            doubtful += (values[row] < low) | (values[row] > high)
        return doubtful > 0
    # Flags, counts and codes start with consecutive whole numbers, which need no search.
    low, consecutive = np.floor(listed[0]) if len(listed) else 0.0, 0
    while consecutive < len(listed) and listed[consecutive] == low + consecutive:
        consecutive += 1
    for row in range(size):
        value = values[row]
        doubtful += (value < low) | (value >= low + consecutive) | (value > np.floor(value))
    if doubtful and len(listed):
        count_below(block, listed[:-1])
        nearest, doubtful = pointer(listed, 0), 0
        for row in range(size):
            doubtful += (values[row] != nearest[places[row]]) & (values[row] == values[row])
    return doubtful > 0


@kernel
def _scan_dense(task: Task, matrix: Array, seen: _Seen, scratch: Array, out: _Missed) -> None:
    """`matrix` is (rows, columns), and `scratch` is from `new_scratch`."""
    start, stop = span(task, len(matrix))
    own = scratch[task.worker]
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for place in range(len(seen.checked)):
            column = seen.checked[place]
            load_column(matrix[first:], column, size, place, len(seen.checked), own.values)
            for value in own.values[: size if _may_have_missed(seen, column, size, own) else 0]:
                if _is_missed(seen, column, value):
                    _note(out, task, column, value)


@kernel
def _scan_sparse(task: Task, matrix: Csr, seen: _Seen, stored: Array, out: _Missed) -> None:
    """`stored`, (tasks, columns), starts as zeros and counts each column's stored values."""
    start, stop = span(task, len(matrix.starts) - 1)
    for entry in range(matrix.starts[start], matrix.starts[stop]):
        column = matrix.columns[entry]
        stored[task.number, column] += 1
        if _is_missed(seen, column, matrix.values[entry]):
            _note(out, task, column, matrix.values[entry])
    for column in seen.checked:
        if _is_missed(seen, column, 0.0):
            for _ in range(stop - start - stored[task.number, column]):
                _note(out, task, column, 0.0)


def _find_missed(
    table: Table, seen: _Seen, parallel: ParallelContext, room: int
) -> tuple[Array, Array]:
    """The column and the value of each missed entry."""
    (dense, sparse), tasks = forms_of(table), parallel.tasks_for(len(table))
    out = _Missed(np.empty((tasks, room), np.int32), np.empty((tasks, room)), np.zeros(tasks, int))
    if sparse is None:
        parallel.run(_scan_dense(dense, seen, new_scratch(parallel.threads), out), tasks)
    else:
        parallel.run(_scan_sparse(sparse, seen, np.zeros((tasks, len(seen.low)), int), out), tasks)
    if out.counts.max() > room:
        return _find_missed(table, seen, parallel, out.counts.max())
    filled = np.arange(room) < out.counts[:, None]
    return out.columns[filled], out.values[filled] + 0.0  # which turns -0.0 into 0.0


def add_rare_values(data: Dataset, sample: Summary, share: float, max_bins: int) -> Summary:
    """Complete the summary of a sample that holds this `share` of the rows.

    A column with bins to spare gains each missed value that repeats or is next to a common value
    (one that fills a bin alone). Other columns gain the nearest value beyond a common extreme.
    Adding every value would multiply the bins of sparse continuous columns, and their cost.
    """
    sizes, is_numeric = np.diff(sample.starts), data.table.levels == 0
    columns = np.arange(len(sizes)).repeat(sizes)
    is_common = sample.counts >= np.bincount(columns, sample.counts)[columns] / max_bins
    is_listed = is_numeric & (sizes < max_bins)
    low, high = np.full(len(sizes), -np.inf), np.full(len(sizes), np.inf)
    full = np.flatnonzero(is_numeric & ~is_listed)
    for limits, ends in (low, sample.starts[full]), (high, sample.starts[full + 1] - 1):
        limits[full] = np.where(is_common[ends], sample.values[ends], limits[full])
    checked = np.flatnonzero(is_listed | (low > -np.inf) | (high < np.inf))
    if not len(checked):
        return sample
    seen = _Seen(sample, is_listed, low, high, checked)
    batches = (batch for _, batch in data.table.batches())
    own = [_find_missed(batch, seen, data.parallel, _FIRST_ROOM) for batch in batches]
    missed = itertools.chain.from_iterable(data.parallel.allgather(own))
    parts = zip((columns, sample.values), *missed, strict=True)
    columns, values = map(np.concatenate, parts)

    order = np.lexsort((values, columns))
    columns, values = columns[order], values[order]
    same_column = columns[1:] == columns[:-1]
    firsts = np.flatnonzero(np.r_[True, ~same_column | (values[1:] != values[:-1])][: len(values)])
    repeats = np.diff(firsts, append=len(values))
    columns, values, in_sample = columns[firsts], values[firsts], order[firsts] < len(is_common)
    counts, common = repeats * share, np.zeros(len(firsts), bool)
    counts[in_sample], common[in_sample] = sample.counts, is_common
    kept = in_sample | ((repeats > 1) & is_listed[columns])
    same_column = columns[1:] == columns[:-1]
    kept[1:] |= common[:-1] & same_column
    kept[:-1] |= common[1:] & same_column
    starts = starts_of(np.bincount(columns[kept], minlength=len(sizes)))
    return Summary(values[kept], counts[kept], starts)
