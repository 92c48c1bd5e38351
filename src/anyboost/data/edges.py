"""Choosing each column's bin edges. Dense and sparse forms of a matrix get the same ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.intrinsics import pointer
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.runtime.summary import Summary
from anyboost.runtime.team import Team

_SAMPLE_ROWS = 100_000
_POINTS_PER_BIN = 8
_VALUES_AT_ONCE = 1 << 18


class Bins(NamedTuple):
    """Column c has the cells from `starts[c]` to `starts[c + 1]`, the last for missing values.

    A number falls in the first bin whose edge is at least as large. A category's bin is its code.
    """

    edges: Array
    starts: Array
    levels: Array


@inline
def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@inline
def _place_edges(values: Array, counts: Array, max_bins: int, out: Array) -> int:
    """Edges between distinct values, for bins of about equal counts. Returns how many."""
    rest = 0.0
    for count in counts:
        rest += count
    # A value that fills a bin alone gets one; the other bins share what remains.
    heavy, light_bins = rest / max_bins, max_bins
    for count in counts:
        if count >= heavy:
            rest, light_bins = rest - count, light_bins - 1
    written, filled = 0, 0.0
    for place in range(len(values) - 1):
        is_heavy = counts[place] >= heavy
        filled += 0.0 if is_heavy else counts[place]
        full = (filled + counts[place + 1] / 2) * light_bins > rest
        spare = len(values) - place <= max_bins - written
        if written < max_bins - 1 and (is_heavy or full or spare or counts[place + 1] >= heavy):
            out[written] = _between(values[place], values[place + 1])
            written += 1
            rest, light_bins, filled = rest - filled, light_bins - (filled > 0), 0.0
    return written


@kernel
def _find_edges(
    task: Task, summary: Summary, zeros: Array, max_bins: int, scratch: Array, out: Bins
) -> None:
    for column in range(len(zeros)):
        size, pending = 0, zeros[column] > 0
        stop = summary.starts[column + 1]
        for place in range(summary.starts[column], stop + 1):
            if pending and (place == stop or summary.values[place] > 0):
                scratch[0, size], scratch[1, size] = 0.0, zeros[column]
                size, pending = size + 1, False
            if place < stop:
                scratch[0, size], scratch[1, size] = summary.values[place], summary.counts[place]
                size += 1
        edges = out.edges[out.starts[column] :]
        count = out.levels[column] - 1
        if count < 0:
            count = _place_edges(scratch[0, :size], scratch[1, :size], max_bins, edges)
        out.starts[column + 1] = out.starts[column] + count + 2


@kernel
def _transpose(task: Task, matrix: Array, rows: Array, first: int, out: Array) -> None:
    for start in range(0, len(rows), 256):
        own = rows[start : start + 256]
        for column in range(len(out)):
            given, line = matrix[:, first + column], out[column, start:]
            for place in range(len(own)):
                line[place] = given[np.uint64(own[place])]


@kernel
def _close_up(task: Task, block: Array, lengths: Array, zeros: Array) -> None:
    """Move the values that are neither zero nor missing to the front of the block."""
    out, kept = pointer(block, 0), 0
    for column in range(len(block)):
        before, zero = kept, 0
        for value in block[column]:
            out[kept] = value
            kept, zero = kept + ((value < 0) | (value > 0)), zero + (value == 0)
        lengths[column], zeros[column] = kept - before, zero


def _dense_runs(matrix: Array, rows: Array, step: int, team: Team) -> Iterator[tuple[Array, ...]]:
    def sort(place: tuple[int, Array]) -> tuple[Array, ...]:
        first, block = place[0], place[1][: matrix.shape[1] - place[0]]
        _transpose(matrix, rows, first, block)()
        block.sort(axis=1)
        lengths, zeros = np.empty((2, len(block)), np.int64)
        _close_up(block, lengths, zeros)()
        return block.ravel()[: lengths.sum()], lengths, zeros

    firsts = range(0, matrix.shape[1], step)
    # Made here and used again: what a helper thread allocates, the C library is slow to give back.
    shape = min(2 * team.threads, len(firsts)), min(step, matrix.shape[1]), len(rows)
    blocks = np.empty(shape, matrix.dtype)
    for start in range(0, len(firsts), len(blocks)):
        yield from team.map(sort, zip(firsts[start:], blocks, strict=False))


def _sparse_runs(matrix: Any, rows: Array) -> Iterator[tuple[Array, ...]]:
    columns = (matrix if len(rows) == matrix.shape[0] else matrix[rows]).tocsc()
    columns.eliminate_zeros()
    zeros = columns.shape[0] - np.diff(columns.indptr).astype(np.int64)
    columns.data[np.isnan(columns.data)] = 0
    columns.eliminate_zeros()
    sizes = np.diff(columns.indptr)
    for column in np.flatnonzero(sizes > 1).tolist():
        columns.data[columns.indptr[column] : columns.indptr[column + 1]].sort()
    yield columns.data, sizes, zeros


def find_bins(data: Dataset, max_bins: int) -> Bins:
    team, table = data.team, data.table
    rows = np.flatnonzero(data.keys <= min(2**32 * _SAMPLE_ROWS // data.total_rows, 2**32 - 1))
    step = max(1, _VALUES_AT_ONCE // min(data.total_rows, _SAMPLE_ROWS))
    if table.is_sparse:
        runs = _sparse_runs(table.matrix, rows)
    else:
        runs = _dense_runs(table.matrix, rows, step, team)
    points = _POINTS_PER_BIN * max_bins
    scratch = np.empty((2, points + 1))
    edges, sizes, first = [], [], 0
    for values, lengths, zeros in runs:
        summary = team.summarise(values, starts_of(lengths), points)
        levels = table.levels[first : first + len(lengths)]
        first += len(lengths)
        room = (np.minimum(np.diff(summary.starts), max_bins) + levels + 2).sum()
        part = Bins(np.full(room, np.inf), np.zeros(len(levels) + 1, np.int64), levels)
        _find_edges(summary, team.add(zeros), max_bins, scratch, part)()
        edges.append(part.edges[: part.starts[-1]])
        sizes.append(np.diff(part.starts))
    return Bins(np.concatenate(edges), starts_of(np.concatenate(sizes)), table.levels)
