"""How a dense table's bins are stored: by rows in groups of neighbouring columns, and by columns.

Neighbours of few bins are *bundled*: they share a byte, and so one histogram update. Each is a bit
field within one half of it. A leaf's joint histogram of 16 by 16 bins is then summed along each
axis to give the columns' own (`tree/grow/histogram.py`).
"""

import itertools
from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import smaller
from anyboost.jit.kernel import Task, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

BYTE_STRIDE = 264  # a little over 256, so that the columns' first bins share no cache set
GROUP_BYTES = 32  # of one row, in a column group
HALF_BITS = 4
_BLOCK = 256
_LEAST_ROWS = 3000  # smaller tables' leaves are summed sooner than a bundle is taken apart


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


def lay_out_groups(starts: Array, dtype: np.dtype) -> tuple[int, Array]:
    """The width of the column groups, and `DenseBins.places` with a lane for each column."""
    columns = np.arange(len(starts) - 1)
    groups = -(-len(columns) * dtype.itemsize // GROUP_BYTES)
    width, places = -(-len(columns) // groups), np.zeros(len(columns), PLACE)
    while (starts[1:] - starts[columns - columns % width]).max() > 2**16:
        width -= 1
    places["lane"] = lanes = columns % width
    places["offset"] = (
        lanes * BYTE_STRIDE if dtype == np.uint8 else starts[:-1] - starts[columns - lanes]
    )
    return width, places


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


def _place_group(sizes: Array, bits: Array, itemsize: int, out: Array) -> bool:
    """Fill in one column group's `Place` records. Returns whether its sums can be addressed."""
    lanes = _pack_fields(bits.tolist())
    members = np.array([len(lane) for lane in lanes])
    out["lane"] = np.arange(len(lanes)).repeat(members)
    out["shift"] = list(itertools.chain.from_iterable(lanes))
    out["mask"] = np.where(members[out["lane"]] > 1, (1 << bits) - 1, 0)
    room = np.where(members > 1, 256, sizes[starts_of(members)[:-1]])
    starts = starts_of(room if itemsize > 1 else np.full(len(lanes), BYTE_STRIDE))
    out["offset"] = starts[out["lane"]]
    return bool(starts[-1] <= 2**16)


@kernel
def _fill_lanes(task: Task, dense: DenseBins, scratch: Array) -> None:
    """Write the column groups again, from the columns. `scratch` is (threads, `_BLOCK`)."""
    (start, stop), joint = span(task, dense.columns.shape[1]), scratch[task.worker]
    for first in range(start, stop, _BLOCK):
        size = smaller(_BLOCK, stop - first)
        for column, place in enumerate(dense.places):
            bins, shift = dense.columns[column, first:], place.shift
            offset = place.offset if dense.groups.itemsize > 1 else 0
            for row in range(size):
                joint[row] = (joint[row] if shift else offset) + (bins[row] << shift)
            out = dense.groups[column // dense.width, first:, place.lane]
            for row in range(size):
                out[row] = joint[row]


def bundle_columns(dense: DenseBins, sizes: Array, parallel: ParallelContext) -> None:
    """Bundle what can be, in place. `sizes`, (columns,), has the numbers of bins.

    Histograms come out the same either way, so shards need not agree.
    """
    if not len(dense.columns) or not len(dense.groups) or dense.groups.shape[1] < _LEAST_ROWS:
        return
    # A column's last bin, for missing values, needs no room unless some row is in it.
    bits = np.full(len(sizes), 2 * HALF_BITS)
    for column in np.flatnonzero(sizes <= 2**HALF_BITS + 2).tolist():
        bits[column] = max(1, int(dense.columns[column].max()).bit_length())
    places = dense.places.copy()
    for first in range(0, len(sizes), dense.width):
        own = slice(first, first + dense.width)
        if not _place_group(sizes[own], bits[own], dense.groups.itemsize, places[own]):
            return
    if places["mask"].any():
        dense.places[:] = places
        job = _fill_lanes(dense, aligned((parallel.threads, _BLOCK), np.uint16))
        parallel.run_long(job, dense.columns.size)
