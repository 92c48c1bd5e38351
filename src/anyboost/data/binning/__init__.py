"""Binning: a table as bin numbers, by rows for histograms and by columns for partitions."""

from typing import Annotated, NamedTuple

import numpy as np

from anyboost.data.binning.column_groups import DenseBins, bundle_columns, lay_out_groups
from anyboost.data.table import Table
from anyboost.jit.intrinsics import count_less, prefetch, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import CACHE_LINE, Array, aligned, record_dtype, starts_of

BLOCK = 256  # rows binned at a time
_FEW_EDGES = 6
_WIDE, _SHORT, _FEW_BINS = 128, 250_000, 17


class Bins(NamedTuple):
    """The bins of all the columns, end to end. Each column's last bin is for missing values.

    A number falls in the first bin whose edge is at least as large. A category's bin is its code.
    """

    edges: Array  # (bins,)
    starts: Array  # (columns + 1,): where each column's bins start
    levels: Array  # (columns,): see `Table`


class Csr(NamedTuple):
    """A CSR matrix, as a kernel takes it."""

    starts: Array  # (rows + 1,): where each row's entries start
    columns: Array  # (entries,)
    values: Array  # (entries,)


def forms_of(table: Table) -> tuple[Array | None, Csr | None]:
    """The table's matrix if it is dense, and if it is sparse. The other is None."""
    matrix = table.matrix
    if table.is_sparse:
        # One type of index, so that kernels need not be compiled for each.
        starts = np.ascontiguousarray(matrix.indptr, np.int64)
        return None, Csr(starts, np.ascontiguousarray(matrix.indices, np.int32), matrix.data)
    return matrix, None


class SparseBins(NamedTuple):
    """The bins of a sparse table's stored values, in both CSR and CSC order."""

    row_starts: Array  # (rows + 1,)
    row_bins: Array  # (entries,), by rows: places among the bins of all the columns
    column_starts: Array  # (columns + 1,)
    rows: Array  # (entries,), by columns
    bins: Array  # likewise: places among the column's own bins
    zero_bins: Array  # (columns,): the bin of the values that are not stored


class Binned(NamedTuple):
    bins: Bins
    rows: int
    dense: DenseBins | None
    sparse: SparseBins | None

    @property
    def bytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in self.dense or self.sparse or ())


@inline
def bisect(ordered: Array, low: int, high: int, value: float) -> int:
    """Binary search: the first place from `low` whose entry is at least the value, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


class ColumnBlock:
    """One column of a block of rows, with the room that `count_below` needs."""

    values: Annotated[Array, ("f8", BLOCK)]
    found: Annotated[Array, ("i8", BLOCK)]
    fine: Annotated[Array, ("f8", 256)]
    coarse: Annotated[Array, ("f8", 16)]


_COLUMN_BLOCK = record_dtype(ColumnBlock)


def new_scratch(threads: int) -> Array:
    """A `ColumnBlock` for each thread."""
    return aligned((threads,), _COLUMN_BLOCK)


@inline
def load_column(matrix: Array, column: int, size: int, part: int, parts: int, out: Array) -> None:
    """Copy a column of the first `size` rows to `out`: one of `parts` such calls for a block.

    Reading down a row-major matrix defeats the CPU's prefetcher, so each call also asks for its
    part of the next block.
    """
    per_line, width = CACHE_LINE // matrix.itemsize, matrix.shape[1]
    if matrix.strides[0] == width * matrix.itemsize and parts * per_line >= width:
        count = BLOCK * width // per_line  # of cache lines
        for line in range(count + count * part // parts, count + count * (part + 1) // parts):
            prefetch(matrix, line * per_line)
    given = matrix[:, column]
    for row in range(size):
        out[row] = given[row]


@inline
def count_below(block: ColumnBlock, edges: Array) -> None:
    """SIMD `searchsorted`: put in `block.found` how many of the edges are less than each value."""
    values, out, fine, coarse = block.values, block.found, block.fine, block.coarse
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


@inline
def _find_bins(bins: Bins, column: int, size: int, block: ColumnBlock) -> None:
    """Put the bins of a block's first `size` values in `block.found`."""
    values, found = block.values, block.found
    missing = bins.starts[column + 1] - bins.starts[column] - 1
    if bins.levels[column]:
        for row in range(size):
            found[row] = np.int64(values[row] if values[row] >= 0 else 0.0)
    else:
        count_below(block, bins.edges[bins.starts[column] :][: missing - 1])
    for row in range(BLOCK):
        found[row] = found[row] if values[row] == values[row] else missing


@kernel
def _bin_dense(
    task: Task, matrix: Array, bins: Bins, scratch: Array, out: DenseBins, before: int
) -> None:
    """`matrix`, (rows, columns), follows `before` rows of `out`. See `new_scratch`."""
    (start, stop), block = span(task, len(matrix)), scratch[task.worker]
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for column in range(matrix.shape[1]):
            load_column(matrix[first:], column, size, column, matrix.shape[1], block.values)
            _find_bins(bins, column, size, block)
            if len(out.columns):
                _store(block, size, 0, out.columns[column, before + first :])
            if len(out.groups):
                offset = out.places[column].offset if out.groups.itemsize > 1 else 0
                group, place = divmod(column, out.width)
                _store(block, size, offset, out.groups[group, before + first :, place])


@inline
def _store(block: ColumnBlock, size: int, offset: int, out: Array) -> None:
    for row in range(size):
        out[row] = block.found[row] + offset


@kernel
def _bin_sparse(task: Task, matrix: Csr, bins: Bins, places: Array, out: SparseBins) -> None:
    """`places`, (columns,), starts as `out.column_starts` and is each column's next entry."""
    for column in range(len(bins.levels)):
        first = bins.starts[column]
        out.zero_bins[column] = bisect(bins.edges, first, bins.starts[column + 1], 0.0) - first
    for row in range(len(out.row_starts) - 1):
        for entry in range(out.row_starts[row], out.row_starts[row + 1]):
            column, value = matrix.columns[entry], matrix.values[entry]
            first, found = bins.starts[column], bins.starts[column + 1] - 1
            if value == value:
                found = bisect(bins.edges, first, found - 1, value)
            out.row_bins[entry] = found
            out.rows[places[column]], out.bins[places[column]] = row, found - first
            places[column] += 1


def bin_table(
    table: Table, bins: Bins, parallel: ParallelContext, *, by_rows: bool = True
) -> Binned:
    """Bin a table. Without `by_rows` the result can be routed through trees, but not grown on."""
    rows, columns = table.cells.shape
    dtype = np.dtype(np.uint8 if np.diff(bins.starts).max() <= 256 else np.uint16)
    if table.is_sparse and (matrix := forms_of(table)[1]):
        counts, entries = np.zeros(columns, np.int64), table.matrix.nnz
        np.add.at(counts, matrix.columns, 1)
        starts = starts_of(counts)
        sparse = SparseBins(
            matrix.starts.astype(np.int64),
            np.empty(entries, np.uint16 if bins.starts[-1] <= 2**16 else np.uint32),
            starts,
            np.empty(entries, np.uint32),
            np.empty(entries, dtype),
            np.empty(columns, np.int64),
        )
        _bin_sparse(matrix, bins, starts.copy(), sparse)()
        return Binned(bins, rows, None, sparse)
    width, places = lay_out_groups(bins.starts, dtype)
    shape = (-(-columns // width) * by_rows, rows, 1 << (width - 1).bit_length())
    # A tree reads few of a wide table's columns, and a short group is nearly as quick to read.
    # But columns of few bins are worth bundling, after which only their own copy can be read.
    is_wide = columns > _WIDE and rows < _SHORT and np.median(np.diff(bins.starts)) > _FEW_BINS
    by_columns = not (by_rows and dtype == np.uint8 and is_wide)
    dense = DenseBins(
        aligned(shape, dtype), np.empty((columns * by_columns, rows), dtype), width, places
    )
    scratch = new_scratch(parallel.threads)
    for own, batch in table.batches():
        job = _bin_dense(batch.matrix, bins, scratch, dense, own.start)
        parallel.run_long(job, len(batch) * columns)
    bundle_columns(dense, np.diff(bins.starts), parallel)
    return Binned(bins, rows, dense, None)
