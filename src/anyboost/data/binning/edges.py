"""Quantile bin edges for each column. Dense and sparse forms of a matrix get the same ones.

They come from a sample of the rows. One pass over all the rows then finds the rare values that the
sample missed: without them a rare flag would share a bin with the common value, and no split could
part the two.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyboost.data import binning
from anyboost.data.binning import Binned, Bins, reading
from anyboost.data.binning.reading import BLOCK, ColumnBlock, Csr, Matrix, bisect
from anyboost.data.table import Dataset, Table
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.jit.signatures import Strided
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.quantiles import Summary
from anyboost.utils.arrays import Array, starts_of

_SAMPLE_ROWS = 100_000
_POINTS_PER_BIN = 8
_VALUES_AT_ONCE = 1 << 18
_STEPS_AT_ONCE = 4  # of so many values, in a pass over a lazy table
_FIRST_ROOM = 1 << 16  # missed values for each task; if there are more, the pass is run again


@inline
def _place_edges(values: Array, counts: Array, max_bins: int, out: Array) -> int:
    """Put in `out` edges between sorted `values` for bins of about equal `counts`; count them."""
    rest = 0.0
    for count in counts:
        rest += count
    # A value that fills a bin alone gets one; the other bins share what remains.
    heavy, light_bins = rest / max_bins, max_bins
    for count in counts:
        if count >= heavy:
            rest, light_bins = rest - count, light_bins - 1
    written, filled, reserved = 0, 0.0, 0
    for place in range(len(values) - 1):
        reserved += counts[place] >= heavy or counts[place + 1] >= heavy
    for place in range(len(values) - 1):
        is_heavy = counts[place] >= heavy
        filled += 0.0 if is_heavy else counts[place]
        needed = is_heavy or counts[place + 1] >= heavy
        reserved -= needed
        full = (filled + counts[place + 1] / 2) * light_bins > rest
        spare = len(values) - place <= max_bins - written
        if (needed or full or spare) and written + (0 if needed else reserved) < max_bins - 1:
            middle = values[place] / 2 + values[place + 1] / 2
            out[written] = middle if values[place] <= middle < values[place + 1] else values[place]
            written += 1
            rest, light_bins, filled = rest - filled, light_bins - (filled > 0), 0.0
    return written


@kernel
def _find_edges(task: Task, summary: Summary, max_bins: int, out: Bins) -> None:
    """Fill in `out.edges`, which start as infinity, and `out.starts`."""
    for column in range(len(out.levels)):
        own = slice(summary.starts[column], summary.starts[column + 1])
        edges = out.edges[out.starts[column] :]
        count = out.levels[column] - 1
        if count < 0:
            count = _place_edges(summary.values[own], summary.counts[own], max_bins, edges)
        out.starts[column + 1] = out.starts[column] + count + 2


@kernel
def _transpose(task: Task, matrix: Array, rows: Array, first: int, out: Array) -> None:
    """Copy some `rows` of `matrix`, from the column `first` on, to `out`: (columns, rows)."""
    for start in range(0, len(rows), 256):
        own = rows[start : start + 256]
        for column in range(len(out)):
            given, target = matrix[:, first + column], out[column, start:]
            for place in range(len(own)):
                target[place] = given[np.uint64(own[place])]


@kernel
def _compact(task: Task, block: Array, lengths: Array, zeros: Array) -> None:
    """Move the values that are neither zero nor missing to the front of `block`, (columns, rows).

    `lengths` and `zeros`, each (columns,), get the counts of those values and of zeros.
    """
    out, kept = pointer(block, 0), 0
    for column in range(len(block)):
        before, zero = kept, 0
        for value in block[column]:
            out[kept] = value
            kept, zero = kept + ((value < 0) | (value > 0)), zero + (value == 0)
        lengths[column], zeros[column] = kept - before, zero


def _sort_dense(
    matrix: Array, rows: Array, step: int, parallel: ParallelContext
) -> Iterator[tuple[Array, ...]]:
    """For `step` columns at a time: their sorted values end to end, and `_compact`'s counts."""

    def sort(place: tuple[int, Array]) -> tuple[Array, ...]:
        first, room = place
        block = room[: matrix.shape[1] - first]
        _transpose(matrix.view(Strided), rows, first, block)()
        block.sort()
        lengths, zeros = np.empty((2, len(block)), np.int64)
        _compact(block, lengths, zeros)()
        return block.ravel()[: lengths.sum()], lengths, zeros

    firsts = range(0, matrix.shape[1], step)
    # Made here and used again: what a helper thread allocates, the C library is slow to give back.
    shape = min(2 * parallel.threads, len(firsts)), min(step, matrix.shape[1]), len(rows)
    blocks = np.empty(shape, matrix.dtype)
    for start in range(0, len(firsts), len(blocks)):
        yield from parallel.map(sort, zip(firsts[start:], blocks, strict=False))


def _sort_sparse(table: Table, sampled: Array) -> Iterator[tuple[Array, ...]]:
    columns = (table.matrix if sampled.all() else table.matrix[np.flatnonzero(sampled)]).tocsc()
    columns.eliminate_zeros()
    zeros = columns.shape[0] - np.diff(columns.indptr).astype(np.int64)
    columns.data[np.isnan(columns.data)] = 0
    columns.eliminate_zeros()
    sizes = np.diff(columns.indptr)
    for column in np.flatnonzero(sizes > 1).tolist():
        columns.data[columns.indptr[column] : columns.indptr[column + 1]].sort()
    yield columns.data, sizes, zeros


def _sort(
    table: Table, sampled: Array, step: int, parallel: ParallelContext
) -> Iterator[tuple[Array, ...]]:
    """As `_sort_dense`, for the rows at a mask of any table."""
    if table.is_sparse:
        yield from _sort_sparse(table, sampled)
    elif not table.is_lazy:
        yield from _sort_dense(table.matrix, np.flatnonzero(sampled), step, parallel)
    else:
        sample, columns = table.as_lazy().take(sampled), range(len(table.levels))
        for first in columns[:: _STEPS_AT_ONCE * step]:
            matrix = sample.with_columns(columns[first:][: _STEPS_AT_ONCE * step]).whole()
            yield from _sort_dense(matrix, np.arange(len(matrix)), step, parallel)


def _summaries(data: Dataset, points: int) -> Iterator[Summary]:
    """Yield quantile sketches of a sample, a few columns at a time, with zeros counted exactly."""
    parallel, sampled = data.parallel, data.sampled(_SAMPLE_ROWS)
    step = max(1, _VALUES_AT_ONCE // min(data.total_rows, _SAMPLE_ROWS))
    for sorted_values, lengths, own_zeros in _sort(data.table, sampled, step, parallel):
        values, counts, starts = parallel.summarise(sorted_values, starts_of(lengths), points)
        zeros = parallel.allreduce_sum(own_zeros)
        places = (starts[:-1] + np.diff(starts_of(values < 0)[starts]))[zeros > 0]
        values, counts = np.insert(values, places, 0), np.insert(counts, places, zeros[zeros > 0])
        yield Summary(values, counts, starts + starts_of(zeros > 0))


def find_bins(data: Dataset, max_bins: int) -> Bins:
    """Return quantile bins, from a sample of the rows and the rare values that it missed."""
    summaries: Iterable[Summary] = _summaries(data, _POINTS_PER_BIN * max_bins)
    if data.total_rows > _SAMPLE_ROWS:
        values, counts, starts = zip(*summaries, strict=True)
        lengths = np.concatenate([np.diff(part) for part in starts])
        sample = Summary(np.concatenate(values), np.concatenate(counts), starts_of(lengths))
        summaries = [_add_rare_values(data, sample, max_bins)]
    edges, sizes, first = [], [], 0
    for summary in summaries:
        lengths = np.diff(summary.starts)
        levels = data.table.levels[first : first + len(lengths)]
        first += len(lengths)
        room = (np.minimum(lengths, max_bins) + levels + 2).sum()
        part = Bins(np.full(room, np.inf), np.zeros(len(levels) + 1, np.int64), levels)
        _find_edges(summary, max_bins, part)()
        edges.append(part.edges[: part.starts[-1]])
        sizes.append(np.diff(part.starts))
    return Bins(np.concatenate(edges), starts_of(np.concatenate(sizes)), data.table.levels)


def bins_of_columns(bins: Bins, columns: Array) -> Bins:
    sizes = np.diff(bins.starts)
    is_kept = np.repeat(np.isin(np.arange(len(sizes)), columns), sizes)
    return Bins(bins.edges[is_kept], starts_of(sizes[columns]), bins.levels[columns])


def bin_rows(data: Dataset, max_bins: int) -> Binned:
    """Return the binned table, which the dataset keeps for any further run on it."""
    if max_bins not in data.binned:
        table, bins = data.table, data.bins or find_bins(data, max_bins)
        if further := range(len(bins.levels), len(table.levels)):
            rest = Table(table.with_columns(further, ()), table.levels[further])
            more = find_bins(replace(data, table=rest), max_bins)
            starts = np.append(bins.starts, more.starts[1:] + bins.starts[-1])
            bins = Bins(np.append(bins.edges, more.edges), starts, table.levels)
        data.binned[max_bins] = binning.bin_table(table, bins, data.parallel)
    return data.binned[max_bins]


# The rare values that the sample missed.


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
def _may_have_missed(seen: _Seen, column: int, values: Array, block: ColumnBlock) -> bool:
    """Take a vectorised first look at a block of values. Stale ones can only cause a second."""
    listed = seen.sample.values[seen.sample.starts[column] : seen.sample.starts[column + 1]]
    low, high, doubtful = seen.low[column], seen.high[column], 0
    if not seen.is_listed[column]:
        for row in range(BLOCK):
            doubtful += (values[row] < low) | (values[row] > high)
        return doubtful > 0
    # Flags, counts and codes start with consecutive whole numbers, which need no search.
    low, consecutive = np.floor(listed[0]) if len(listed) else 0.0, 0
    while consecutive < len(listed) and listed[consecutive] == low + consecutive:
        consecutive += 1
    for row in range(BLOCK):
        value = values[row]
        doubtful += (value < low) | (value >= low + consecutive) | (value > np.floor(value))
    if doubtful and len(listed):
        reading.count_below(block, values, listed[:-1])
        nearest, doubtful = pointer(listed, 0), 0
        for row in range(BLOCK):
            doubtful += (values[row] != nearest[block.found[row]]) & (values[row] == values[row])
    return doubtful > 0


@kernel
def _scan_dense(task: Task, matrix: Matrix, seen: _Seen, scratch: Array, out: _Missed) -> None:
    """Note the values that the sample missed. `scratch` is from `new_scratch`."""
    start, stop = span(task, matrix.rows)
    own = scratch[task.worker]
    for first in range(start, stop, BLOCK):
        size, column = smaller(BLOCK, stop - first), -1
        for place in range(len(seen.checked)):
            reading.prefetch_next(matrix, first, place, len(seen.checked))
            previous, column = column, seen.checked[place]
            values = own.tile[reading.load_column(matrix, first, column, previous, own)]
            for value in values[: size if _may_have_missed(seen, column, values, own) else 0]:
                if _is_missed(seen, column, value):
                    _note(out, task, column, value)


@kernel
def _scan_sparse(task: Task, matrix: Csr, seen: _Seen, stored: Array, out: _Missed) -> None:
    """`stored`, (tasks, columns), starts as zeros and counts each column's stored values."""
    start, stop = span(task, len(matrix.starts) - 1)
    for entry in range(matrix.starts[start], matrix.starts[stop]):
        column, value = matrix.columns[entry], reading.value_at(matrix, entry)
        stored[task.number, column] += 1
        if _is_missed(seen, column, value):
            _note(out, task, column, value)
    for column in seen.checked:
        if _is_missed(seen, column, 0.0):
            for _ in range(stop - start - stored[task.number, column]):
                _note(out, task, column, 0.0)


def _find_missed(
    table: Table, seen: _Seen, parallel: ParallelContext, room: int
) -> tuple[Array, Array]:
    """Return the column and the value of each missed entry."""
    (dense, sparse), tasks = reading.forms_of(table), parallel.tasks_for(len(table))
    out = _Missed(np.empty((tasks, room), np.int32), np.empty((tasks, room)), np.zeros(tasks, int))
    if sparse is None:
        parallel.run(_scan_dense(dense, seen, reading.new_scratch(parallel.threads), out), tasks)
    else:
        parallel.run(_scan_sparse(sparse, seen, np.zeros((tasks, len(seen.low)), int), out), tasks)
    if out.counts.max() > room:
        return _find_missed(table, seen, parallel, out.counts.max())
    filled = np.arange(room) < out.counts[:, None]
    return out.columns[filled], out.values[filled] + 0.0  # which turns -0.0 into 0.0


def _add_rare_values(data: Dataset, sample: Summary, max_bins: int) -> Summary:
    """Complete the summary of a sample of about `_SAMPLE_ROWS` rows.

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
    counts, common = repeats * (_SAMPLE_ROWS / data.total_rows), np.zeros(len(firsts), bool)
    counts[in_sample], common[in_sample] = sample.counts, is_common
    kept = in_sample | ((repeats > 1) & is_listed[columns])
    same_column = columns[1:] == columns[:-1]
    kept[1:] |= common[:-1] & same_column
    kept[:-1] |= common[1:] & same_column
    starts = starts_of(np.bincount(columns[kept], minlength=len(sizes)))
    return Summary(values[kept], counts[kept], starts)
