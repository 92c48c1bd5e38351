"""Summing a dense table's rows by bin, a chunk of rows and a column group at a time.

`rows` holds row numbers, `packed` is one channel's (rows,), and `sums` is a thread's packed sums
for one column group, which are zero between uses.
"""

from typing import Annotated

import numpy as np

from anyboost.data.binning.column_groups import BYTE_STRIDE, GROUP_BYTES, HALF_BITS, DenseBins
from anyboost.jit.intrinsics import advance, pointer, smaller
from anyboost.jit.kernel import inline
from anyboost.tree.grow.histogram_loop import LOOP_COLUMNS, accumulate, gather_rows, take_marginals
from anyboost.tree.grow.state import Range
from anyboost.utils.arrays import Array, record_dtype

CHUNK_ROWS = 1024
_HALF_BINS = 1 << HALF_BITS


class Chunk:
    """A thread's copy of some rows, side by side, which takes little room in the cache."""

    bins: Annotated[Array, ("u1", CHUNK_ROWS * GROUP_BYTES)]
    packed: Annotated[Array, ("i8", CHUNK_ROWS)]
    marginals: Annotated[Array, ("i8", 2 * _HALF_BINS)]  # of a bundle's low half, and its high


CHUNK = record_dtype(Chunk)


@inline
def add_dense(
    dense: DenseBins | None, prefetching: bool | None, rows: Array, size: int, packed: Array,
    columns: Range, chunk: Chunk, sums: Array,
) -> None:  # fmt: skip
    """Add the first `size` rows, prefetching the next ones, or else their next column group."""
    if dense is None or not size:
        return
    number = columns.start // dense.width
    group, step, more = dense.groups[number], dense.groups.shape[2], len(rows) - size
    # A leaf's rows either rise or fall, so their ends show whether they are side by side already.
    bins, gradients = pointer(group, rows[0] * step), pointer(packed, rows[0])
    if np.int64(rows[size - 1]) - np.int64(rows[0]) != size - 1:
        gradients = pointer(chunk.packed, 0)
        bins = gather_rows(
            pointer(group, 0), step, pointer(packed, 0), pointer(rows, 0), size,
            pointer(chunk.bins, 0), gradients,
        )  # fmt: skip
    first = dense.places[columns.start].lane
    count = dense.places[columns.stop - 1].lane + 1 - first
    passes = (count + LOOP_COLUMNS - 1) // LOOP_COLUMNS
    for turn in range(passes):
        low, high = first + count * turn // passes, first + count * (turn + 1) // passes
        out = pointer(sums, low * BYTE_STRIDE if group.itemsize == 1 else 0)
        if prefetching is None:
            accumulate(advance(bins, low), step, high - low, size, gradients, out, None)
            continue
        if more:
            ahead, wanted = pointer(group, 0), smaller(more, size)
            start, stop = size + wanted * turn // passes, size + wanted * (turn + 1) // passes
        else:
            ahead = pointer(dense.groups[smaller(number + 1, len(dense.groups) - 1)], 0)
            start, stop = size * low // dense.width, size * high // dense.width
        later = ahead, pointer(packed, 0), pointer(rows, start), stop - start
        accumulate(advance(bins, low), step, high - low, size, gradients, out, later)


@inline
def cumulate_dense(
    dense: DenseBins | None, starts: Array, columns: Range, chunk: Chunk, sums: Array, out: Array
) -> None:
    """Move the columns' sums to `out`, side by side and cumulative."""
    if dense is None:
        return
    for column in range(columns.start, columns.stop):
        place, size = dense.places[column], starts[column + 1] - starts[column]
        own, target = (
            pointer(sums, place.offset),
            pointer(out, starts[column] - starts[columns.start]),
        )
        if place.mask:
            if column == columns.start or not place.shift:
                take_marginals(own, pointer(chunk.marginals, 0))
            # The bundle's own sums are zero now, so they have room for the column's.
            half, shift = divmod(place.shift, HALF_BITS)
            for value in range(_HALF_BINS):
                own[(value >> shift) & place.mask] += chunk.marginals[half * _HALF_BINS + value]
        running = 0
        for index in range(size):
            running += own[index]
            target[index] = running
        for index in range(size):
            own[index] = 0
