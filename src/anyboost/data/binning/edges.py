"""Quantile bin edges for each column. Dense and sparse forms of a matrix get the same ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from anyboost.data.binning import Binned, Bins, bin_table
from anyboost.data.binning.radix_sort import sort_runs
from anyboost.data.binning.rare_values import add_rare_values
from anyboost.data.table import Dataset, Table
from anyboost.jit.intrinsics import pointer
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.sketch import Summary
from anyboost.utils.arrays import Array, starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SAMPLE_ROWS = 100_000
_POINTS_PER_BIN = 8
_VALUES_AT_ONCE = 1 << 18
_STEPS_AT_ONCE = 8  # of so many values, in a pass over a lazy table


@inline
def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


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
            out[written] = _between(values[place], values[place + 1])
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
        first, block, spare = place[0], place[1][:-1][: matrix.shape[1] - place[0]], place[1][-1]
        _transpose(matrix, rows, first, block)()
        lengths, zeros = np.empty((2, len(block)), np.int64)
        _compact(block, lengths, zeros)()
        sort_runs(block.ravel(), lengths, spare)
        return block.ravel()[: lengths.sum()], lengths, zeros

    firsts = range(0, matrix.shape[1], step)
    # Made here and used again: what a helper thread allocates, the C library is slow to give back.
    shape = min(2 * parallel.threads, len(firsts)), min(step, matrix.shape[1]) + 1, len(rows)
    blocks = np.empty(shape, matrix.dtype)
    for start in range(0, len(firsts), len(blocks)):
        yield from parallel.map(sort, zip(firsts[start:], blocks, strict=False))


def _sort_sparse(matrix: "csr_array", rows: Array) -> Iterator[tuple[Array, ...]]:
    columns = (matrix if len(rows) == matrix.shape[0] else matrix[rows]).tocsc()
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
        yield from _sort_sparse(table.matrix, np.flatnonzero(sampled))
    elif not table.is_lazy:
        yield from _sort_dense(table.matrix, np.flatnonzero(sampled), step, parallel)
    else:
        sample, columns = table.as_lazy().take(sampled), range(len(table.levels))
        for first in columns[:: _STEPS_AT_ONCE * step]:
            matrix = sample.with_columns(columns[first:][: _STEPS_AT_ONCE * step]).whole()
            yield from _sort_dense(matrix, np.arange(len(matrix)), step, parallel)


def _summaries(data: Dataset, sampled: Array, points: int) -> Iterator[Summary]:
    """Quantile sketches of some rows, a few columns at a time, with zeros counted exactly."""
    parallel = data.parallel
    step = max(1, _VALUES_AT_ONCE // min(data.total_rows, _SAMPLE_ROWS))
    for sorted_values, lengths, own_zeros in _sort(data.table, sampled, step, parallel):
        values, counts, starts = parallel.summarise(sorted_values, starts_of(lengths), points)
        zeros = parallel.allreduce_sum(own_zeros)
        places = (starts[:-1] + np.diff(starts_of(values < 0)[starts]))[zeros > 0]
        values, counts = np.insert(values, places, 0), np.insert(counts, places, zeros[zeros > 0])
        yield Summary(values, counts, starts + starts_of(zeros > 0))


def _joined(summaries: Iterable[Summary]) -> Summary:
    values, counts, starts = zip(*summaries, strict=True)
    sizes = np.concatenate([np.diff(part) for part in starts])
    return Summary(np.concatenate(values), np.concatenate(counts), starts_of(sizes))


def find_bins(data: Dataset, max_bins: int) -> Bins:
    """Quantile bins, from a sample of the rows and the rare values that it missed."""
    sampled = data.keys <= min(2**32 * _SAMPLE_ROWS // data.total_rows, 2**32 - 1)
    summaries: Iterable[Summary] = _summaries(data, sampled, _POINTS_PER_BIN * max_bins)
    if data.total_rows > _SAMPLE_ROWS:
        share = _SAMPLE_ROWS / data.total_rows
        summaries = [add_rare_values(data, _joined(summaries), share, max_bins)]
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
        data.binned[max_bins] = bin_table(table, bins, data.parallel)
    return data.binned[max_bins]
