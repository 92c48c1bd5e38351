"""A table as bin numbers, once by rows for histograms and once by columns for partitions."""

from typing import NamedTuple

import numpy as np

from anyboost.data.edges import Bins
from anyboost.data.table import Table
from anyboost.runtime.arrays import CACHE_LINE, Array, aligned, starts_of
from anyboost.runtime.intrinsics import count_less, prefetch, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.lanes import LANES
from anyboost.runtime.team import Team

BLOCK = LANES  # rows binned at a time
BYTE_STRIDE = 264  # a little over 256, so that the columns' first cells share no cache set
_PANEL_BYTES = 32
_FEW_EDGES = 6
_WIDE, _SHORT = 128, 250_000


class Dense(NamedTuple):
    panels: Array  # (panels, rows, padded width): each holds `width` neighbouring columns
    columns: Array  # (columns, rows), or empty
    width: int
    # Where a column's cells start while its panel is summed. Two-byte panels hold bins with this
    # already added; one-byte columns are `BYTE_STRIDE` apart.
    offsets: Array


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

    @property
    def bytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in self.dense or self.sparse or ())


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


def new_scratch(threads: int) -> Array:
    """For each thread, what `count_below` works on."""
    return aligned((threads, 4, BLOCK), np.float64)


@inline
def load_column(matrix: Array, column: int, size: int, part: int, parts: int, out: Array) -> None:
    """Copy a column of the first rows. This is one of `parts` such calls for a block of rows.

    Reading down a row-major matrix defeats the CPU's prefetcher, so each call also asks for its
    part of the next block.
    """
    per_line, width = CACHE_LINE // matrix.itemsize, matrix.shape[1]
    if matrix.strides[0] == width * matrix.itemsize and parts * per_line >= width:
        lines = BLOCK * width // per_line
        for line in range(lines + lines * part // parts, lines + lines * (part + 1) // parts):
            prefetch(matrix, line * per_line)
    given = matrix[:, column]
    for row in range(size):
        out[row] = given[row]


@inline
def count_below(scratch: Array, edges: Array, out: Array) -> None:
    """For each of the values in `scratch[0]`, how many edges are less than it."""
    values, fine, coarse = scratch[0], scratch[2], scratch[3]
    if len(edges) >= 256:
        for row in range(BLOCK):
            out[row] = bisect(edges, 0, len(edges), values[row])
        return
    if len(edges) <= _FEW_EDGES:
        for row in range(BLOCK):
            out[row] = 0
        for edge in edges:
            for row in range(BLOCK):
                out[row] += edge < values[row]
        return
    # Up to 255 edges are 16 groups of 16: one vector comparison finds the group, one the edge.
    groups = len(edges) // 16 + 1
    for place in range(16):
        fine[16 * (groups - 1) + place] = coarse[place] = np.inf
    for place in range(len(edges)):
        fine[place] = edges[place]
    for group in range(groups):
        coarse[group] = fine[16 * group + 15]
    for row in range(BLOCK):
        first = 16 * count_less(coarse, 0, values[row]) if groups > 1 else 0
        out[row] = first + count_less(fine, first, values[row])


@kernel
def _bin_dense(task: Task, matrix: Array, bins: Bins, scratch: Array, out: Dense) -> None:
    start, stop = span(task, len(matrix))
    values, found = scratch[task.worker, 0], scratch[task.worker, 1].view(np.int64)
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for column in range(matrix.shape[1]):
            load_column(matrix[first:], column, size, column, matrix.shape[1], values)
            missing = bins.starts[column + 1] - bins.starts[column] - 1
            if bins.levels[column]:
                for row in range(size):
                    found[row] = np.int64(values[row] if values[row] >= 0 else 0.0)
            else:
                count_below(
                    scratch[task.worker], bins.edges[bins.starts[column] :][: missing - 1], found
                )
            for row in range(BLOCK):
                found[row] = found[row] if values[row] == values[row] else missing
            if len(out.columns):
                line = out.columns[column, first:]
                for row in range(size):
                    line[row] = found[row]
            if len(out.panels):
                panel, place = out.panels[column // out.width, first:], column % out.width
                offset = out.offsets[column] if panel.itemsize > 1 else 0
                for row in range(size):
                    panel[row, np.uint64(place)] = found[row] + offset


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


def _lay_out(starts: Array, dtype: np.dtype) -> tuple[int, Array]:
    """The width of the panels, and `Dense.offsets`."""
    columns = np.arange(len(starts) - 1)
    panels = -(-len(columns) * dtype.itemsize // _PANEL_BYTES)
    width = -(-len(columns) // panels)
    if dtype == np.uint8:
        return width, columns % width * BYTE_STRIDE
    while (starts[1:] - starts[columns - columns % width]).max() > 2**16:
        width -= 1
    return width, starts[:-1] - starts[columns - columns % width]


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
    width, offsets = _lay_out(bins.starts, dtype)
    shape = (-(-columns // width) * by_rows, rows, 1 << (width - 1).bit_length())
    # A tree reads few of a wide table's columns, and a short panel is nearly as quick to read.
    by_columns = not (by_rows and dtype == np.uint8 and columns > _WIDE and rows < _SHORT)
    dense = Dense(
        aligned(shape, dtype), np.empty((columns * by_columns, rows), dtype), width, offsets
    )
    job = _bin_dense(table.matrix, bins, new_scratch(team.threads), dense)
    team.run_long(job, rows * columns)
    return Binned(bins, rows, dense, None)
