"""Row partitioning: moving a leaf's rows to the children of its split, in growth and validation."""

from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from anyboost.data.binning import Binned, DenseBins, SparseBins
from anyboost.data.binning.reading import bisect
from anyboost.jit.extending import INT32, INT64, AsGiven, Emitter, Int64, cgutils, intrinsic
from anyboost.jit.intrinsics import advance, larger, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import has_bit
from anyboost.tree.grow.state import RANGE, GrowerState, GrownTrees, Split
from anyboost.utils.arrays import Array, aligned

SIMD_ROWS = 8  # are partitioned at once, by a table of shuffles (as in vectorised quicksort)
IN_BAG, OUT_OF_BAG = range(2)  # rows outside a round's sample follow the splits uncounted
_PADDING = 24  # histograms read this far ahead in a list of rows, to prefetch
_STRIPES = 16  # runs of rows in each row group

_Column = tuple[Array, int, int]  # (bins, step, flip): a row's bin is `bins[row * step] ^ flip`


def _order(goes_right: int) -> list[int]:
    """Return the left rows, then the right ones in reverse, as a scalar loop would order them."""
    right = [row for row in range(SIMD_ROWS) if goes_right >> row & 1]
    return [row for row in range(SIMD_ROWS) if row not in right] + right[::-1]


@intrinsic
def in_range(
    emit: Emitter, rows: AsGiven, bins: AsGiven, step: Int64, flip: Int64, low: Int64, width: Int64
) -> Int64:
    """Return a bit for each of eight `rows`: whether `bins[row * step] ^ flip` is in the range."""
    builder, values = emit.builder, []
    for index in map(INT64, range(SIMD_ROWS)):
        row = builder.zext(builder.load(builder.gep(rows, [index])), INT64)
        values.append(builder.load(builder.gep(bins, [builder.mul(row, step)])))
    narrowed = (builder.trunc(number, values[0].type) for number in (flip, low, width))
    flips, lows, widths = (emit.broadcast(number, SIMD_ROWS) for number in narrowed)
    above_low = builder.sub(builder.xor(emit.vector(values), flips), lows)
    inside = builder.icmp_unsigned("<", above_low, widths)
    return builder.zext(builder.bitcast(inside, ir.IntType(SIMD_ROWS)), INT64)


@intrinsic
def store_partitioned(
    emit: Emitter, rows: AsGiven, goes_right: Int64, front: AsGiven, back: AsGiven
) -> Int64:
    """Write eight `rows`, shuffled, at both pointers, and return how many of them go right.

    `goes_right` has a bit for each row. Later calls overwrite the half that each end has no use
    for, so the room between the ends must be a multiple of eight.
    """
    builder = emit.builder
    wide, narrow = ir.VectorType(INT32, SIMD_ROWS), ir.VectorType(ir.IntType(8), SIMD_ROWS)
    orders = bytearray(row for bits in range(1 << SIMD_ROWS) for row in _order(bits))
    table = emit.context.insert_unique_const(builder.module, "rows", cgutils.make_bytearray(orders))
    address = builder.gep(builder.bitcast(table, narrow.as_pointer()), [goes_right])
    order, unsorted = builder.zext(builder.load(address, align=1), wide), emit.load(rows, wide, 4)
    places = (builder.extract_element(order, INT32(index)) for index in range(SIMD_ROWS))
    shuffled = emit.vector([builder.extract_element(unsorted, place) for place in places])
    for end in front, back:
        emit.store(shuffled, end, align=4)
    return builder.ctpop(goes_right)


class RowPartition(NamedTuple):
    """The rows of each leaf. Each task has a *row group*, which it alone partitions.

    A split copies a leaf's rows from one half of `indices` to the same places in the other.
    """

    indices: Array  # (2 * padded rows,): row numbers
    ranges: Array  # (row groups, leaves, `IN_BAG` or `OUT_OF_BAG`) of `Range`, in `indices`
    in_bag: Array  # (rows,) of booleans; empty if all are
    column_buffer: Array  # (rows,) for a sparse table: zeros, into which a split's column is put


def new_partition(binned: Binned, groups: int, max_leaves: int, in_bag: Array) -> RowPartition:
    indices = np.zeros(2 * (binned.rows + _STRIPES * groups + _PADDING), np.uint32)
    ranges = aligned((groups, max_leaves + 2, 2), RANGE)
    return RowPartition(
        indices, ranges, in_bag, np.zeros(binned.rows * bool(binned.sparse), np.uint16)
    )


@inline
def _partition_rows(
    rows: Array, column: _Column, split: Split, missing_bin: int, tables: Array, out: Array
) -> int:
    """Fill `out` with left rows from the front and right rows from the back; count the left."""
    bins, step, flip = column
    source, target, moved, last = pointer(rows, 0), pointer(out, 0), 0, len(rows) - 1
    # A numeric split sends right the `width` bins from `low`.
    low, bitset = split.bin + 1, pointer(tables, larger(split.table, 0))
    width, is_categorical = missing_bin + 1 - split.missing_left - low, split.table >= 0
    for place in range(len(rows) % SIMD_ROWS):
        target[place - moved] = target[last - moved] = row = source[place]
        row_bin = bins[row * step] ^ flip
        if is_categorical:
            moved += has_bit(bitset, row_bin)
        else:
            moved += int(np.uint64(row_bin - low) < np.uint64(width))
    for place in range(len(rows) % SIMD_ROWS, len(rows), SIMD_ROWS):
        eight, goes_right = advance(source, place), 0
        if is_categorical:
            for row in range(SIMD_ROWS):
                goes_right |= has_bit(bitset, bins[eight[row] * step]) << row
        elif step == 1:
            goes_right = in_range(eight, bins, 1, flip, low, width)
        else:
            goes_right = in_range(eight, bins, step, flip, low, width)
        front, back = advance(target, place - moved), advance(target, last - moved - SIMD_ROWS + 1)
        moved += store_partitioned(eight, goes_right, front, back)
    return len(rows) - moved


@inline
def _locate(
    dense: DenseBins | None, sparse: SparseBins | None, buffer: Array, column: int
) -> _Column:
    if dense is not None:
        located = pointer(dense.columns, column * dense.columns.shape[1]), 1, 0
        if not len(dense.columns):
            group = dense.groups[column // dense.width]
            located = pointer(group, column % dense.width), group.shape[1], 0
    if sparse is not None:  # zero in the buffer stands for the bin of the value zero
        located = pointer(buffer, 0), 1, sparse.zero_bins[column]
    return located


@inline
def _toggle_column(task: Task, sparse: SparseBins | None, column: int, buffer: Array) -> None:
    """Scatter a row group's part of a sparse column into the zeroed buffer, or clear it again."""
    if sparse is not None:
        size, stop = _STRIPES * _stripe_rows(task, len(buffer)), sparse.column_starts[column + 1]
        first = bisect(sparse.rows, sparse.column_starts[column], stop, task.number * size)
        stop = bisect(sparse.rows, first, stop, (task.number + 1) * size)
        flip = sparse.zero_bins[column]
        for entry in range(np.uint64(first), np.uint64(stop)):
            buffer[sparse.rows[entry]] ^= sparse.bins[entry] ^ flip


@inline
def apply_split(
    task: Task, split: Split, child: int, tables: Array, binned: Binned, rows: RowPartition
) -> None:
    """Split one row group's part of a leaf. `tables` holds the tree's categorical bitsets."""
    missing_bin = binned.bins.starts[split.column + 1] - binned.bins.starts[split.column] - 1
    column = _locate(binned.dense, binned.sparse, rows.column_buffer, split.column)
    ranges, half = rows.ranges[task.number], len(rows.indices) // 2
    _toggle_column(task, binned.sparse, split.column, rows.column_buffer)
    for bag in range(2):
        left, right = ranges[split.leaf, bag], ranges[child, bag]
        parent = rows.indices[left.start : left.stop]
        left.start += half if left.start < half else -half
        out = rows.indices[left.start :]
        middle = left.start + _partition_rows(parent, column, split, missing_bin, tables, out)
        left.stop, right.start, right.stop = middle, middle, left.start + len(parent)
    _toggle_column(task, binned.sparse, split.column, rows.column_buffer)


@inline
def _stripe_rows(task: Task, size: int) -> int:
    return larger(1, (size + _STRIPES * task.total - 1) // (_STRIPES * task.total))


@inline
def start_root(task: Task, binned: Binned, rows: RowPartition) -> None:
    """Put a row group's rows in the root.

    A dense table's groups take stripes of rows in turn, to have equal work if the rows are sorted.
    """
    stripe, striped = _stripe_rows(task, binned.rows), binned.sparse is None
    start = _STRIPES * stripe * task.number
    first, step = (task.number * stripe, task.total * stripe) if striped else (start, stripe)
    front = back = start
    for low in range(first, first + _STRIPES * step, step):
        back += larger(0, smaller(stripe, binned.rows - low))
    stop, out = back, pointer(rows.indices, 0)
    for low in range(first, first + _STRIPES * step, step):
        count = larger(0, smaller(stripe, binned.rows - low))
        if len(rows.in_bag):
            in_bag = pointer(rows.in_bag, low)
            for place in range(count):
                taken = np.int64(in_bag[place])
                out[front] = out[back - 1] = low + place
                front, back = front + taken, back - 1 + taken
        else:
            for place in range(count):
                out[front + place] = low + place
            front += count
    inside, outside = rows.ranges[task.number, 0, IN_BAG], rows.ranges[task.number, 0, OUT_OF_BAG]
    inside.start, inside.stop, outside.start, outside.stop = start, front, front, stop


@inline
def label_rows(task: Task, rows: RowPartition, leaf: int, label: int, out: Array) -> None:
    """Write `label` in `out`, (rows,), for a row group's part of a leaf."""
    for part in rows.ranges[task.number, leaf]:
        for row in rows.indices[part.start : part.stop]:
            out[row] = label


@kernel
def partition(
    task: Task, state: GrowerState, trees: GrownTrees, binned: Binned, rows: RowPartition
) -> None:
    """Apply the newest splits of a growing tree to one row group, or start its root."""
    plan = state.plans[0]
    if plan.leaves == 1:
        start_root(task, binned, rows)
    splits, tables = trees.splits[plan.tree], trees.tables[plan.tree]
    for place in range(plan.first_split, plan.leaves - 1):
        apply_split(task, splits[place], place + 1, tables, binned, rows)


@kernel
def label_leaves(
    task: Task, state: GrowerState, trees: GrownTrees, rows: RowPartition, renumbered: Array
) -> None:
    """Fill in a finished tree's `leaf_of_row`. `renumbered` has each leaf's number once pruned."""
    plan = state.plans[0]
    for leaf in range(plan.leaves):
        label_rows(task, rows, leaf, renumbered[leaf], trees.leaf_of_row[plan.tree])


@kernel
def _route(task: Task, trees: GrownTrees, binned: Binned, rows: RowPartition, out: Array) -> None:
    """Put each row's leaf in `out`, (trees, rows)."""
    for tree, leaves in enumerate(trees.leaf_counts):
        start_root(task, binned, rows)
        for place, split in enumerate(trees.splits[tree, : leaves - 1]):
            apply_split(task, split, place + 1, trees.tables[tree], binned, rows)
        for leaf in range(leaves):
            label_rows(task, rows, leaf, leaf, out[tree])


class Router:
    """Calling `route` finds `leaf_of_row`, (trees, rows), in a grower's latest trees."""

    def __init__(self, binned: Binned, trees: GrownTrees, parallel: ParallelContext) -> None:
        count, max_leaves = trees.splits.shape
        tasks = parallel.tasks_for(binned.rows * count)
        self.leaf_of_row = np.zeros((count, binned.rows), np.uint16)
        rows = new_partition(binned, tasks, max_leaves, np.zeros(0, bool))
        self.route = partial(parallel.run, _route(trees, binned, rows, self.leaf_of_row), tasks)
