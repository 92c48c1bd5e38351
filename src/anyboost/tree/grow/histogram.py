"""Histogram construction: summing a leaf's packed gradients by bin.

In the helpers, `rows` holds row numbers, `packed` is one channel's (rows,), and `sums` is a
thread's packed sums for some columns, which are zero between uses.
"""

from typing import NamedTuple

import numpy as np

from anyboost.data.binning import SparseBins
from anyboost.data.binning.column_groups import DenseBins
from anyboost.jit.intrinsics import pointer, prefetch, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.tree.grow.dense_histogram import CHUNK_ROWS, add_dense, cumulate_dense
from anyboost.tree.grow.partition import IN_BAG, RowPartition
from anyboost.tree.grow.quantize import widen
from anyboost.tree.grow.state import FROM_ROWS, GRADIENT, HESSIAN, GrowerState, Leaf, Plan, Range
from anyboost.utils.arrays import Array


class HistogramInputs(NamedTuple):
    """What histograms are built from. What is None is left out of the compiled code."""

    dense: DenseBins | None
    sparse: SparseBins | None
    prefetching: bool | None  # None for a table that fits in the cache
    packed: Array  # (channels, rows): packed gradients
    chunks: Array  # (threads,) of `dense_histogram.Chunk`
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
            left, own = ranges[group].stop - place, rows.indices[place:]
            size = smaller(smaller(left, count_room), CHUNK_ROWS)
            if watch:
                size = smaller(size, _rows_that_fit(leaf, gradient_room, hessian_room))
            if left and not size:
                break
            add_dense(dense, prefetching, own[:left], size, packed, part.columns, chunk, sums)
            total += _add_sparse(sparse, own, size, packed, sums)
            if watch:
                gradient, hessian = _room_taken(plan, packed, own[:size])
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
        row, own = np.int64(rows[place]), packed[rows[place]]
        total += own
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            sums[bins[entry]] += own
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
    own, target, size = pointer(sums, 0), pointer(out, 0), starts[-1]
    running = before = 0
    for index in range(size):
        running += own[index]
        target[index] = running
    for column in range(len(starts) - 1):
        # The rows that a column does not store are zeros. With them it sums to the total, so
        # taking that from the next column's first bin restarts the running sum.
        stop = starts[column + 1]
        own[starts[column] + sparse.zero_bins[column]] += total - (target[stop - 1] - before)
        own[stop] -= total
        before = target[stop - 1]
    running = 0
    for index in range(size):
        running += own[index]
        target[index] = running
    for index in range(size + 1):
        own[index] = 0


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
