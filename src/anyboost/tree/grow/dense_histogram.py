"""Summing a dense table's rows by bin, a chunk of rows and a column group at a time.

The innermost loop of training is written in LLVM IR, to get a fully unrolled loop for every width
from one compilation. A value then costs two instructions: load its bin, and add the packed gradient
at a constant offset from it.

`rows` holds row numbers, `packed` is one channel's (rows,), and `sums` is a thread's packed sums
for one column group, which are zero between uses.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np
from llvmlite import ir

from anyboost.data.binning.column_groups import BYTE_STRIDE, GROUP_BYTES, HALF_BITS, DenseBins
from anyboost.jit.extending import INT64, AsGiven, Emitter, Int64, LikeFirst, cgutils, intrinsic
from anyboost.jit.intrinsics import advance, pointer, smaller
from anyboost.jit.kernel import inline
from anyboost.tree.grow.state import Range
from anyboost.utils.arrays import Array, record_dtype

LOOP_COLUMNS = 16  # so many columns' sums stay in the first-level cache
CHUNK_ROWS = 1024
_HALF_BINS = 1 << HALF_BITS


def _load(builder: ir.IRBuilder, start: ir.Value, index: ir.Value) -> ir.Value:
    return builder.zext(builder.load(builder.gep(start, [index])), INT64)


def _cases(builder: ir.IRBuilder, value: ir.Value, choices: Iterable[int]) -> Iterator[int]:
    """Emit a switch: what the caller emits for each choice runs if the value is that."""
    done = builder.append_basic_block("done")
    switch = builder.switch(value, done)
    for choice in choices:
        case = builder.append_basic_block(f"case{choice}")
        switch.add_case(INT64(choice), case)
        builder.position_at_end(case)
        yield choice
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def gather_rows(
    emit: Emitter, bins: AsGiven, step: Int64, packed: AsGiven, rows: AsGiven, count: Int64,
    bins_out: AsGiven, packed_out: AsGiven,
) -> LikeFirst:  # fmt: skip
    """Copy `count` of the `rows`, each `step` bins (a power of two) and a packed gradient.

    The rest are pointers. Returns `bins_out`, as a pointer to bins.
    """
    builder, bits = emit.builder, emit.types[0].dtype.bitwidth
    steps = [1 << power for power in range((8 * GROUP_BYTES // bits).bit_length())]
    for width in _cases(builder, step, steps):
        row_pointer = ir.VectorType(ir.IntType(bits), width).as_pointer()
        table, table_out = (builder.bitcast(start, row_pointer) for start in (bins, bins_out))
        with cgutils.for_range(builder, count) as loop:
            row = _load(builder, rows, loop.index)
            for source, target in (table, table_out), (packed, packed_out):
                value = builder.load(builder.gep(source, [row]), align=1)
                builder.store(value, builder.gep(target, [loop.index]), align=1)
    return builder.bitcast(bins_out, bins.type)


@intrinsic
def accumulate(
    emit: Emitter, bins: AsGiven, step: Int64, columns: Int64, count: Int64, packed: AsGiven,
    sums: AsGiven, later: AsGiven,
) -> None:  # fmt: skip
    """Add the `packed` gradients of `count` consecutive rows to `sums`, for some `columns`.

    `bins`, `packed` and `sums` are pointers. A row's bins start at `row * step`.

    `later` is None for a table that fits in the cache. Otherwise it is the bins, packed gradients,
    rows and count of later work, which is fetched meanwhile at an even pace, so that memory is
    never idle.
    """
    builder, prefetches = emit.builder, str(emit.types[-1]) != "none"
    stride = BYTE_STRIDE if emit.types[0].dtype.bitwidth == 8 else 0
    if prefetches:
        later_bins, later_packed, rows, wanted = cgutils.unpack_tuple(builder, later)
        pace = builder.udiv(builder.shl(wanted, INT64(16)), builder.or_(count, INT64(1)))
    for width in _cases(builder, columns, range(1, LOOP_COLUMNS + 1)):
        with cgutils.for_range(builder, count) as loop:
            if prefetches:
                row = _load(builder, rows, builder.lshr(builder.mul(loop.index, pace), INT64(16)))
                emit.prefetch(builder.gep(later_bins, [builder.mul(row, step)]), cache_level=2)
                emit.prefetch(builder.gep(later_packed, [row]), cache_level=2)
            gradient = builder.load(builder.gep(packed, [loop.index]))
            row_bins = builder.gep(bins, [builder.mul(loop.index, step)])
            for column in range(width):
                target = builder.gep(sums, [INT64(column * stride)])
                target = builder.gep(target, [_load(builder, row_bins, INT64(column))])
                builder.store(builder.add(builder.load(target), gradient), target)


@intrinsic
def take_marginals(emit: Emitter, joint: AsGiven, out: AsGiven) -> None:
    """Clear 16 lines of 16 sums, and put in `out` each place's total, and then each line's."""
    builder, size = emit.builder, 1 << HALF_BITS
    places = zeros = ir.VectorType(INT64, size)(None)
    for line in range(size):
        address = builder.gep(joint, [INT64(line * size)])
        sums = emit.load(address, zeros.type, align=8)
        emit.store(zeros, address, align=8)
        places = builder.add(places, sums)
        total = emit.call(f"llvm.vector.reduce.add.v{size}i64", INT64, sums)
        builder.store(total, builder.gep(out, [INT64(size + line)]))
    emit.store(places, out, align=8)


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
        own = pointer(sums, place.offset)
        target = pointer(out, starts[column] - starts[columns.start])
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
