"""Binning: a table as bin numbers, by rows for histograms and by columns for partitions.

A dense table's rows are stored in *column groups* of neighbouring columns. Neighbours of few bins
are *bundled*: they share a byte, and so one histogram update. Each is a bit field within one half
of it. A leaf's joint histogram of 16 by 16 bins is then summed along each axis to give the columns'
own (`tree/grow/histogram.py`).
"""

import itertools
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import reading
from anyboost.data.binning.reading import BLOCK, ColumnBlock, Csr, Matrix, bisect
from anyboost.data.table import Table
from anyboost.jit.intrinsics import smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

_WIDE, _SHORT, _FEW_BINS = 128, 250_000, 17
BYTE_STRIDE = 264  # a little over 256, so that the columns' first bins share no cache set
GROUP_BYTES = 32  # of one row, in a column group
HALF_BITS = 4
_LEAST_ROWS = 3000  # smaller tables' leaves are summed sooner than a bundle is taken apart


class Bins(NamedTuple):
    """The bins of all the columns, end to end. Each column's last bin is for missing values.

    A number falls in the first bin whose edge is at least as large. A category's bin is its code.
    """

    edges: Array  # (bins,)
    starts: Array  # (columns + 1,): where each column's bins start
    levels: Array  # (columns,): see `Table`


class Place:
    """Where a column's bin is within a row of its column group."""

    lane: int  # which of the row's entries
    # Where the lane's sums start while its group is summed. Two-byte lanes hold their bins with
    # this already added; one-byte lanes are `BYTE_STRIDE` apart.
    offset: int
    shift: int  # a bundled column is a bit field of its lane
    mask: int  # zero if it has the lane to itself


PLACE = record_dtype(Place)


class DenseBins(NamedTuple):
    groups: Array  # (column groups, rows, padded width): each holds `width` neighbouring columns
    columns: Array  # (columns, rows), or empty
    width: int
    places: Array  # (columns,) of `Place`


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
def _find_bins(bins: Bins, column: int, values: Array, size: int, block: ColumnBlock) -> None:
    """Put the bins of a block's first `size` values in `block.found`."""
    found, missing = block.found, bins.starts[column + 1] - bins.starts[column] - 1
    if bins.levels[column]:
        for row in range(size):
            found[row] = np.int64(values[row] if values[row] >= 0 else 0.0)
    else:
        reading.count_below(block, values, bins.edges[bins.starts[column] :][: missing - 1])
    for row in range(BLOCK):
        found[row] = found[row] if values[row] == values[row] else missing


@kernel
def _bin_dense(
    task: Task, matrix: Matrix, bins: Bins, scratch: Array, out: DenseBins, before: int
) -> None:
    """Bin a matrix that follows `before` rows of `out`. `scratch` is from `new_scratch`."""
    (start, stop), block = span(task, matrix.rows), scratch[task.worker]
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for column in range(matrix.width):
            reading.prefetch_next(matrix, first, column, matrix.width)
            values = block.tile[reading.load_column(matrix, first, column, column - 1, block)]
            _find_bins(bins, column, values, size, block)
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
            column, value = matrix.columns[entry], reading.value_at(matrix, entry)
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
    (rows, columns), sizes = table.cells.shape, np.diff(bins.starts)
    dtype = np.dtype(np.uint8 if sizes.max() <= 256 else np.uint16)
    if table.is_sparse and (matrix := reading.forms_of(table)[1]):
        counts, entries = np.zeros(columns, np.int64), table.matrix.nnz
        np.add.at(counts, matrix.columns, 1)
        starts = starts_of(counts)
        sparse = SparseBins(
            matrix.starts.astype(np.int64),
            np.empty(entries, np.uint16 if bins.starts[-1] <= 2**16 else np.uint32),
            starts,
            np.empty(entries, np.uint32),
            np.empty(entries, np.uint16),
            np.empty(columns, np.int64),
        )
        _bin_sparse(matrix, bins, starts.copy(), sparse)()
        return Binned(bins, rows, None, sparse)
    groups = -(-columns * dtype.itemsize // GROUP_BYTES)
    width, whole_lanes = -(-columns // groups), np.full(columns, 2 * HALF_BITS)
    while (places := lay_out_groups(sizes, whole_lanes, width, dtype.itemsize)) is None:
        width -= 1
    shape = (-(-columns // width) * by_rows, rows, 1 << (width - 1).bit_length())
    # A tree reads few of a wide table's columns, and a short group is nearly as quick to read.
    # But columns of few bins are worth bundling, after which only their own copy can be read.
    is_wide = columns > _WIDE and rows < _SHORT and np.median(sizes) > _FEW_BINS
    by_columns = not (by_rows and dtype == np.uint8 and is_wide)
    dense = DenseBins(
        aligned(shape, dtype), np.empty((columns * by_columns, rows), dtype), width, places
    )
    scratch = reading.new_scratch(parallel.threads)
    for own, batch in table.batches():
        job = _bin_dense(Matrix.of(batch.matrix), bins, scratch, dense, own.start)
        parallel.run_long(job, len(batch) * columns)
    _bundle_columns(dense, sizes, parallel)
    return Binned(bins, rows, dense, None)


# Column groups and bundles.


def _pack_fields(bits: list[int]) -> list[list[int]]:
    """For each lane, the shifts of the consecutive columns that it takes, given their widths."""
    lanes: list[list[int]] = []
    used = 2 * HALF_BITS
    for width in bits:
        shift = used if used % HALF_BITS + width <= HALF_BITS else used + -used % HALF_BITS
        if width > HALF_BITS or shift >= 2 * HALF_BITS:
            lanes.append([])
            shift = 0
        lanes[-1].append(shift)
        used = shift + width if width <= HALF_BITS else 2 * HALF_BITS
    return lanes


def lay_out_groups(sizes: Array, bits: Array, width: int, itemsize: int) -> Array | None:
    """Return `DenseBins.places`, or None if a column group has more sums than can be addressed."""
    places = np.zeros(len(sizes), PLACE)
    for first in range(0, len(sizes), width):
        own = slice(first, first + width)
        lanes, out = _pack_fields(bits[own].tolist()), places[own]
        members = np.array([len(lane) for lane in lanes])
        out["lane"] = np.arange(len(lanes)).repeat(members)
        out["shift"] = list(itertools.chain.from_iterable(lanes))
        out["mask"] = np.where(members[out["lane"]] > 1, (1 << bits[own]) - 1, 0)
        room = np.where(members > 1, 256, sizes[own][starts_of(members)[:-1]])
        starts = starts_of(room if itemsize > 1 else np.full(len(lanes), BYTE_STRIDE))
        out["offset"] = starts[out["lane"]]
        if starts[-1] > 2**16:
            return None
    return places


@kernel
def _fill_lanes(task: Task, dense: DenseBins, scratch: Array) -> None:
    """Write the column groups again, from the columns. `scratch` is (threads, `BLOCK`)."""
    (start, stop), joint = span(task, dense.columns.shape[1]), scratch[task.worker]
    for first in range(start, stop, BLOCK):
        size = smaller(BLOCK, stop - first)
        for column, place in enumerate(dense.places):
            bins, shift = dense.columns[column, first:], place.shift
            offset = place.offset if dense.groups.itemsize > 1 else 0
            for row in range(size):
                joint[row] = (joint[row] if shift else offset) + (bins[row] << shift)
            out = dense.groups[column // dense.width, first:, place.lane]
            for row in range(size):
                out[row] = joint[row]


def _bundle_columns(dense: DenseBins, sizes: Array, parallel: ParallelContext) -> None:
    """Bundle what can be, in place. `sizes`, (columns,), has the numbers of bins.

    Histograms come out the same either way, so shards need not agree.
    """
    if not len(dense.columns) or not len(dense.groups) or dense.groups.shape[1] < _LEAST_ROWS:
        return
    # A column's last bin, for missing values, needs no room unless some row is in it.
    bits = np.full(len(sizes), 2 * HALF_BITS)
    for column in np.flatnonzero(sizes <= 2**HALF_BITS + 2).tolist():
        bits[column] = max(1, int(dense.columns[column].max()).bit_length())
    places = lay_out_groups(sizes, bits, dense.width, dense.groups.itemsize)
    if places is not None and places["mask"].any():
        dense.places[:] = places
        job = _fill_lanes(dense, aligned((parallel.threads, BLOCK), np.uint16))
        parallel.run_long(job, dense.columns.size)
