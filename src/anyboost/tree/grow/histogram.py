"""Histogram construction: summing a leaf's packed gradients by bin.

A dense table is summed a chunk of rows and a column group at a time. That innermost loop of
training is written in LLVM IR, to get a fully unrolled loop for every width from one compilation. A
value then costs two instructions: load its bin, and add the packed gradient at a constant offset.

In the helpers, `rows` holds row numbers, `packed` is one channel's (rows,), and `sums` is a
thread's packed sums for some columns, which are zero between uses.
"""

from typing import Annotated, NamedTuple

import numpy as np
from llvmlite import ir

from anyboost.data.binning import BYTE_STRIDE, GROUP_BYTES, HALF_BITS, DenseBins, SparseBins
from anyboost.jit.extending import (
    INT64,
    AsGiven,
    Emitter,
    Int64,
    LikeFirst,
    Vector,
    cgutils,
    intrinsic,
)
from anyboost.jit.intrinsics import advance, broadcast_byte, pointer, prefetch, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.tree.grow.partition import IN_BAG, RowPartition
from anyboost.tree.grow.quantize import widen
from anyboost.tree.grow.state import FROM_ROWS, GRADIENT, HESSIAN, GrowerState, Leaf, Plan, Range
from anyboost.utils.arrays import Array, record_dtype

LOOP_COLUMNS = 16  # so many columns' sums stay in the first-level cache
CHUNK_ROWS = 1024
_HALF_BINS = 1 << HALF_BITS


def _load(builder: ir.IRBuilder, start: ir.Value, index: ir.Value) -> ir.Value:
    return builder.zext(builder.load(builder.gep(start, [index])), INT64)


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
    for width in emit.cases(step, steps):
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
    for width in emit.cases(columns, range(1, LOOP_COLUMNS + 1)):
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


@intrinsic
def cumulate_eight(emit: Emitter, source: AsGiven, target: AsGiven, carry: Vector) -> Vector:
    """Move eight sums from one pointer to another, as running totals that go on from `carry`.

    That has the total so far in each of its eight integers, as does the result.
    """
    builder, zeros = emit.builder, ir.VectorType(INT64, 8)(None)
    sums, before = emit.load(source, zeros.type, align=8), builder.bitcast(carry, zeros.type)
    emit.store(zeros, source, align=8)
    for distance in 1, 2, 4:
        sums = builder.add(sums, emit.shuffle(zeros, sums, range(8 - distance, 16 - distance)))
    emit.store(builder.add(before, sums), target, align=8)
    return builder.bitcast(builder.add(before, emit.shuffle(sums, sums, [7] * 8)), carry.type)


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
        source = pointer(sums, place.offset)
        target = pointer(out, starts[column] - starts[columns.start])
        if place.mask:
            if column == columns.start or not place.shift:
                take_marginals(source, pointer(chunk.marginals, 0))
            # The bundle's own sums are zero now, so they have room for the column's.
            half, shift = divmod(place.shift, HALF_BITS)
            for value in range(_HALF_BINS):
                source[(value >> shift) & place.mask] += chunk.marginals[half * _HALF_BINS + value]
        carry, whole = broadcast_byte(0), size & -8
        for index in range(0, whole, 8):
            carry = cumulate_eight(advance(source, index), advance(target, index), carry)
        running = target[whole - 1] if whole else 0
        for index in range(whole, size):
            running += source[index]
            source[index], target[index] = 0, running


class HistogramInputs(NamedTuple):
    """What histograms are built from. What is None is left out of the compiled code."""

    dense: DenseBins | None
    sparse: SparseBins | None
    prefetching: bool | None  # None for a table that fits in the cache
    packed: Array  # (channels, rows): packed gradients
    chunks: Array  # (threads,) of `Chunk`
    sums: Array  # (threads, bins of a column group): packed sums
    cumulative: Array  # likewise, made cumulative, if they are then to be widened


class _Share(NamedTuple):
    """The part of a leaf's histogram that one task builds."""

    first_group: int  # of rows
    stop_group: int
    columns: Range
    worker: int


@kernel
def build_histograms(
    task: Task, state: GrowerState, inputs: HistogramInputs, rows: RowPartition
) -> None:
    """Sum all the rows of each pending leaf over one block of columns.

    If there is a `shared_leaf`, sum one part of its rows over a block or a column group.
    Parts after the first have spare slots, at the end, which `merge_histograms` adds up.
    """
    plan = state.plans[0]
    is_shared = plan.shared_leaf >= 0
    ranges = state.column_groups if is_shared and plan.by_groups else state.column_blocks
    part, place = divmod(task.number, len(ranges))
    first, stop = span(Task(part, plan.row_parts if is_shared else 1, 0), plan.row_groups)
    share = _Share(first, stop, ranges[place], task.worker)
    for entry in range(1 if is_shared else plan.pending):
        number = plan.shared_leaf if is_shared else state.pending[entry]
        leaf = state.leaves[number]
        out = state.histograms[-part if part else leaf.slot]
        for channel in range(len(out) if leaf.source == FROM_ROWS else 0):
            _build(state, inputs, rows, share, number, inputs.packed[channel], out[channel])


@inline
def _build(
    state: GrowerState, inputs: HistogramInputs, rows: RowPartition, part: _Share, number: int,
    packed: Array, out: Array,
) -> None:  # fmt: skip
    """Build one channel, `out`, widening the packed sums whenever a field could overflow."""
    plan, leaf, ranges = state.plans[0], state.leaves[number], rows.ranges[:, number, IN_BAG]
    dense, sparse, prefetching = inputs.dense, inputs.sparse, inputs.prefetching
    sums, chunk = inputs.sums[part.worker], inputs.chunks[part.worker]
    low, high, starts = plan.hessian_shift, plan.gradient_shift, state.bins.starts
    bins = slice(starts[part.columns.start], starts[part.columns.stop])
    cumulative = out[0, bins.start :] if plan.stays_packed else inputs.cumulative[part.worker]
    most_gradient, most_hessian = (1 << (63 - high)) - 1, (1 << (high - low)) - 1
    # Only with outliers can a field overflow before the count does, and need watching.
    watch = _rows_that_fit(leaf, most_gradient, most_hessian) < 1 << low
    group, place, is_first = part.first_group, ranges[part.first_group].start, True
    while group < part.stop_group:
        gradient_room, hessian_room, count_room = most_gradient, most_hessian, (1 << low) - 1
        total = 0
        while group < part.stop_group:
            left, members = ranges[group].stop - place, rows.indices[place:]
            size = smaller(smaller(left, count_room), CHUNK_ROWS)
            if watch:
                size = smaller(size, _rows_that_fit(leaf, gradient_room, hessian_room))
            if left and not size:
                break
            add_dense(dense, prefetching, members[:left], size, packed, part.columns, chunk, sums)
            total += _add_sparse(sparse, members, size, packed, sums)
            if watch:
                gradient, hessian = _room_taken(plan, packed, members[:size])
                gradient_room, hessian_room = gradient_room - gradient, hessian_room - hessian
            count_room, place = count_room - size, place + size
            if size == left:
                group += 1
                place = ranges[smaller(group, part.stop_group - 1)].start
        cumulate_dense(dense, starts, part.columns, chunk, sums, cumulative)
        _cumulate_sparse(sparse, starts, total, sums, cumulative)
        if not plan.stays_packed:
            widen(plan, cumulative, is_first, out[GRADIENT, bins], out[HESSIAN, bins])
        is_first = False


@inline
def _rows_that_fit(leaf: Leaf, gradient_room: int, hessian_room: int) -> int:
    return smaller(
        gradient_room // leaf.gradient_peak if leaf.gradient_peak else 1 << 62,
        hessian_room // leaf.hessian_peak if leaf.hessian_peak else 1 << 62,
    )


@inline
def _room_taken(plan: Plan, packed: Array, rows: Array) -> tuple[int, int]:
    low, high = plan.hessian_shift, plan.gradient_shift
    gradient = hessian = 0
    for place in range(len(rows)):
        gradient += abs(packed[rows[place]] >> high)
        hessian += (packed[rows[place]] & ((1 << high) - 1)) >> low
    return gradient, hessian


@inline
def _add_sparse(
    sparse: SparseBins | None, rows: Array, size: int, packed: Array, sums: Array
) -> int:
    """Add the stored values of the first `size` rows, and return the rows' packed total."""
    if sparse is None:
        return 0
    total, bins = 0, pointer(sparse.row_bins, 0)
    for place in range(size):
        prefetch(sparse.row_starts, rows[place + 16])
        prefetch(packed, rows[place + 16])
        ahead = sparse.row_starts[rows[place + 8]]
        prefetch(sparse.row_bins, ahead)
        prefetch(sparse.row_bins, ahead + 32)
        row, gradient = np.int64(rows[place]), packed[rows[place]]
        total += gradient
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            sums[bins[entry]] += gradient
    return total


@inline
def _cumulate_sparse(
    sparse: SparseBins | None, starts: Array, total: int, sums: Array, out: Array
) -> None:
    """Move the sums to `out`, cumulative within each column.

    There is no loop over a column's few bins, whose end would be mispredicted.
    """
    if sparse is None:
        return
    source, target, size = pointer(sums, 0), pointer(out, 0), starts[-1]
    running = before = 0
    for index in range(size):
        running += source[index]
        target[index] = running
    for column in range(len(starts) - 1):
        # The rows that a column does not store are zeros. With them it sums to the total, so
        # taking that from the next column's first bin restarts the running sum.
        stop = starts[column + 1]
        source[starts[column] + sparse.zero_bins[column]] += total - (target[stop - 1] - before)
        source[stop] -= total
        before = target[stop - 1]
    running = 0
    for index in range(size):
        running += source[index]
        target[index] = running
    for index in range(size + 1):
        source[index] = 0


@kernel
def merge_histograms(task: Task, state: GrowerState) -> None:
    """Add the row parts' spare slots into that of the `shared_leaf`, over a block of columns."""
    plan, block, histograms = state.plans[0], state.column_blocks[task.number], state.histograms
    bins = slice(state.bins.starts[block.start], state.bins.starts[block.stop])
    for part in range(1, plan.row_parts):
        add_histogram(histograms[state.leaves[plan.shared_leaf].slot], histograms[-part], bins, 1)


@inline
def add_histogram(target: Array, source: Array, bins: slice, sign: int) -> None:
    """Add one leaf's histogram to another, or subtract it, over some bins."""
    for channel in range(len(target)):
        for kind in range(target.shape[1]):
            out, part = target[channel, kind, bins], source[channel, kind, bins]
            for index in range(len(out)):
                out[index] += part[index] if sign > 0 else -part[index]
