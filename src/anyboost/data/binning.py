"""A table as bin numbers, once by rows for histograms and once by columns for partitions."""

from typing import NamedTuple

import numpy as np

from anyboost.data.edges import Bins
from anyboost.data.table import Table
from anyboost.runtime.arrays import Array, aligned, starts_of
from anyboost.runtime.intrinsics import smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.lanes import LANES
from anyboost.runtime.team import Team

BLOCK = LANES  # rows binned at a time
_PANEL_BYTES = 32
_FEW_EDGES = 48  # up to here, comparing with every edge in vectors beats bisection


class Dense(NamedTuple):
    panels: Array  # (panels, rows, padded width): each holds `width` neighbouring columns
    columns: Array  # (columns, rows)
    width: int


class Sparse(NamedTuple):
    row_starts: Array
    cells: Array  # of each stored value, by rows
    column_starts: Array
    rows: Array  # of each stored value, by columns
    bins: Array  # likewise
    zero_bins: Array  # the bin of the values that are not stored


class Binned(NamedTuple):
    bins: Bins
    rows: int
    dense: Dense | None
    sparse: Sparse | None


@inline
def count_below(values: Array, edges: Array, out: Array) -> None:
    """For each of a block of values, how many edges are less than it."""
    for row in range(BLOCK):
        out[row] = 0
    size = len(edges)
    while size > 1 and len(edges) > _FEW_EDGES:
        half = size >> 1
        probes = edges[half - 1 :]
        for row in range(BLOCK):
            out[row] += half * (probes[np.uint64(out[row])] < values[row])
        size -= half
    if len(edges) > _FEW_EDGES:
        for row in range(BLOCK):
            out[row] += edges[np.uint64(out[row])] < values[row]
    else:
        for edge in edges:
            for row in range(BLOCK):
                out[row] += edge < values[row]


@kernel
def _bin_dense(task: Task, matrix: Array, bins: Bins, scratch: Array, out: Dense) -> None:
    start, stop = span(task, len(matrix))
    values, found = scratch[task.worker, 0], scratch[task.worker, 1].view(np.int64)
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for column in range(matrix.shape[1]):
            given = matrix[first:, column]
            for row in range(size):
                values[row] = given[row]
            missing = bins.starts[column + 1] - bins.starts[column] - 1
            if bins.levels[column]:
                for row in range(size):
                    found[row] = np.int64(values[row] if values[row] >= 0 else 0.0)
            else:
                count_below(values, bins.edges[bins.starts[column] :][: missing - 1], found)
            line = out.columns[column, first:]
            for row in range(size):
                line[row] = found[row] if values[row] == values[row] else missing
            if len(out.panels):
                panel, place = out.panels[column // out.width, first:], column % out.width
                for row in range(size):
                    panel[row, np.uint64(place)] = line[row]


@inline
def bisect(ordered: Array, low: int, high: int, value: float) -> int:
    """The first place from `low` whose entry is not less than the value, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _bin_sparse(
    task: Task, indices: Array, values: Array, bins: Bins, places: Array, out: Sparse
) -> None:
    for column in range(len(bins.levels)):
        first = bins.starts[column]
        out.zero_bins[column] = bisect(bins.edges, first, bins.starts[column + 1], 0.0) - first
    for row in range(len(out.row_starts) - 1):
        for entry in range(out.row_starts[row], out.row_starts[row + 1]):
            column, value = indices[entry], values[entry]
            first, cell = bins.starts[column], bins.starts[column + 1] - 1
            if value == value:
                cell = bisect(bins.edges, first, cell - 1, value)
            out.cells[entry] = cell
            out.rows[places[column]], out.bins[places[column]] = row, cell - first
            places[column] += 1


def bin_table(table: Table, bins: Bins, team: Team, *, by_rows: bool = True) -> Binned:
    """Without `by_rows` the result can be routed through trees, but not grown on."""
    rows, columns = table.matrix.shape
    dtype = np.dtype(np.uint8 if np.diff(bins.starts).max() <= 256 else np.uint16)
    if table.is_sparse:
        matrix = table.matrix
        counts = np.zeros(columns, np.int64)
        np.add.at(counts, matrix.indices, 1)
        starts = starts_of(counts)
        sparse = Sparse(
            matrix.indptr.astype(np.int64),
            np.empty(matrix.nnz, np.uint16 if bins.starts[-1] <= 2**16 else np.uint32),
            starts,
            np.empty(matrix.nnz, np.uint32),
            np.empty(matrix.nnz, dtype),
            np.empty(columns, np.int64),
        )
        _bin_sparse(matrix.indices, matrix.data, bins, starts.copy(), sparse)()
        return Binned(bins, rows, None, sparse)
    panels = -(-columns * dtype.itemsize // _PANEL_BYTES)
    width = -(-columns // panels)
    shape = (panels * by_rows, rows, 1 << (width - 1).bit_length())
    dense = Dense(aligned(shape, dtype), np.empty((columns, rows), dtype), width)
    job = _bin_dense(table.matrix, bins, aligned((team.threads, 2, BLOCK), np.float64), dense)
    team.run_long(job, rows * columns)
    return Binned(bins, rows, dense, None)
