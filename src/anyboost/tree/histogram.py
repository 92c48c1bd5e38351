"""Histograms of a leaf's rows.

A stored histogram is `slots[slot, channel, plane, cell]`. Plane 0 sums gradients, plane 1 Hessians
above counts, and both are cumulative within each column, so that a cell describes the left side of
a split and a column's last cell the whole leaf.
"""

from typing import Any

import numpy as np

from anyboost.data.binning import Dense, Sparse
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import pointer, prefetch, smaller
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.tree.state import FROM_ROWS
from anyboost.tree.sweep import SWEEP_COLUMNS, sweep

_CHUNK = 1024  # rows whose bins stay in the second-level cache from one sweep to the next


@inline
def _rows_that_fit(leaf: Any, gradient_room: int, hessian_room: int) -> int:
    return smaller(
        gradient_room // leaf.gradient_peak if leaf.gradient_peak else 1 << 62,
        hessian_room // leaf.hessian_peak if leaf.hessian_peak else 1 << 62,
    )


@inline
def _room_taken(plan: Any, words: Array, rows: Array) -> tuple[int, int]:
    low, high = plan.hessian_shift, plan.gradient_shift
    absolute = curvature = 0
    for place in range(len(rows)):
        word = words[rows[place]]
        absolute += abs(word >> high)
        curvature += (word & ((1 << high) - 1)) >> low
    return absolute, curvature


@inline
def _add_dense(
    dense: Dense,
    rows: Array,
    size: int,
    more: int | None,
    words: Array,
    first: int,
    stop: int,
    sums: Array,
) -> None:
    """Add `size` rows, and fetch some of the `more` after them, or else their next panel."""
    number, skipped = first // dense.width, first % dense.width
    panel, columns = dense.panels[number], stop - first
    sweeps = (columns + SWEEP_COLUMNS - 1) // SWEEP_COLUMNS
    for turn in range(sweeps):
        low, high = columns * turn // sweeps, columns * (turn + 1) // sweeps
        cells = pointer(sums, dense.offsets[first + low] if panel.itemsize == 1 else 0)
        bins, step, own = pointer(panel, skipped + low), panel.shape[1], pointer(rows, 0)
        if more is None:
            sweep(bins, step, high - low, own, size, pointer(words, 0), cells, None)
            continue
        if more:
            wanted, ahead = smaller(more, size), bins
            start, end = size + wanted * low // columns, size + wanted * high // columns
        else:
            ahead = pointer(dense.panels[smaller(number + 1, len(dense.panels) - 1)], 0)
            start, end = (
                size * (skipped + low) // dense.width,
                size * (skipped + high) // dense.width,
            )
        later = ahead, pointer(rows, start), end - start
        sweep(bins, step, high - low, own, size, pointer(words, 0), cells, later)


@inline
def _add_sparse(sparse: Sparse, rows: Array, size: int, words: Array, sums: Array) -> int:
    """Returns the sum of the words."""
    total, cells = 0, pointer(sparse.cells, 0)
    for place in range(size):
        prefetch(sparse.row_starts, rows[place + 16])
        prefetch(words, rows[place + 16])
        ahead = sparse.row_starts[rows[place + 8]]
        prefetch(sparse.cells, ahead)
        prefetch(sparse.cells, ahead + 32)
        row, word = np.int64(rows[place]), words[rows[place]]
        total += word
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            sums[cells[entry]] += word
    return total


@inline
def _accumulate_dense(
    dense: Dense, starts: Array, first: int, stop: int, sums: Array, out: Array
) -> None:
    """Move the columns' sums to `out`, side by side and cumulative."""
    for column in range(first, stop):
        own = pointer(sums, dense.offsets[column])
        target, running = pointer(out, starts[column] - starts[first]), 0
        for cell in range(starts[column + 1] - starts[column]):
            running += own[cell]
            target[cell] = running
        for cell in range(starts[column + 1] - starts[column]):
            own[cell] = 0


@inline
def _accumulate_sparse(sparse: Sparse, starts: Array, total: int, sums: Array, out: Array) -> None:
    """Likewise, with no loop over a column's few cells, whose end would be mispredicted."""
    own, target, size = pointer(sums, 0), pointer(out, 0), starts[-1]
    running = before = 0
    for cell in range(size):
        running += own[cell]
        target[cell] = running
    for column in range(len(starts) - 1):
        # The rows that a column does not store are zeros. With them it sums to the total, so
        # taking that from the next column's first cell restarts the running sum.
        stop = starts[column + 1]
        own[starts[column] + sparse.zero_bins[column]] += total - (target[stop - 1] - before)
        own[stop] -= total
        before = target[stop - 1]
    running = 0
    for cell in range(size):
        running += own[cell]
        target[cell] = running
    for cell in range(size + 1):
        own[cell] = 0


@inline
def _widen(plan: Any, words: Array, fresh: bool, gradients: Array, rest: Array) -> None:
    low, high, count_bits = plan.hessian_shift, plan.gradient_shift, plan.count_bits
    count_mask, below = (1 << low) - 1, (1 << high) - 1
    hessian_shift = low if high > low else 0
    for cell in range(len(gradients)):
        word = words[cell]
        gradient = word >> high
        others = ((word & below) >> hessian_shift << count_bits) + (word & count_mask)
        if fresh:
            gradients[cell], rest[cell] = gradient, others
        else:
            gradients[cell] += gradient
            rest[cell] += others


@kernel
def fill(
    task: Task,
    plans: Array,
    leaves: Array,
    pending: Array,
    ranges: Array,
    row_lists: Array,
    words: Array,
    dense: Dense | None,
    sparse: Sparse | None,
    uncached: bool | None,
    starts: Array,
    units: Array,
    scratch: Array,
    slots: Array,
) -> None:
    """Sum one shard's rows of the leaf `by_rows` over a panel, into that shard's spare slot; or,
    without such a leaf, all the rows of each pending leaf over one block of columns.

    `uncached` is None for a small table, which leaves the prefetching out of the code.
    """
    plan = plans[0]
    shared = plan.by_rows >= 0
    unit = task.number % plan.panels if shared else plan.panels + task.number
    first_shard = task.number // plan.panels if shared else 0
    stop_shard = first_shard + 1 if shared else plan.shards
    first, stop = units[unit, 0], units[unit, 1]
    sums, cumulative = scratch[task.worker, 0], scratch[task.worker, 1]
    low, high = plan.hessian_shift, plan.gradient_shift
    most_gradient, most_hessian = (1 << (63 - high)) - 1, (1 << (high - low)) - 1
    for entry in range(1 if shared else plan.pending):
        number = plan.by_rows if shared else pending[entry]
        leaf = leaves[number]
        if leaf.source != FROM_ROWS:
            continue
        slot = len(slots) - first_shard if first_shard else leaf.slot
        # Only with outliers can a field overflow before the count does, and need watching.
        watch = _rows_that_fit(leaf, most_gradient, most_hessian) < 1 << low
        for channel in range(len(words)):
            shard, place, fresh = first_shard, ranges[first_shard, number, 0], True
            while shard < stop_shard:
                gradient_room, hessian_room, room = most_gradient, most_hessian, (1 << low) - 1
                total = 0
                while shard < stop_shard:
                    left, rows = ranges[shard, number, 1] - place, row_lists[leaf.buffer, place:]
                    size = smaller(smaller(left, room), _CHUNK)
                    if watch:
                        size = smaller(size, _rows_that_fit(leaf, gradient_room, hessian_room))
                    if left and not size:
                        break
                    if dense is not None:
                        own = words[channel]
                        if uncached is None:
                            _add_dense(dense, rows, size, None, own, first, stop, sums)
                        else:
                            _add_dense(dense, rows, size, left - size, own, first, stop, sums)
                    if sparse is not None:
                        total += _add_sparse(sparse, rows, size, words[channel], sums)
                    if watch:
                        absolute, curvature = _room_taken(plan, words[channel], rows[:size])
                        gradient_room -= absolute
                        hessian_room -= curvature
                    room, place = room - size, place + size
                    if size == left:
                        shard += 1
                        place = ranges[smaller(shard, stop_shard - 1), number, 0]
                if dense is not None:
                    _accumulate_dense(dense, starts, first, stop, sums, cumulative)
                if sparse is not None:
                    _accumulate_sparse(sparse, starts, total, sums, cumulative)
                planes, cells = slots[slot, channel], slice(starts[first], starts[stop])
                _widen(plan, cumulative, fresh, planes[0, cells], planes[1, cells])
                fresh = False


@kernel
def merge(
    task: Task, plans: Array, leaves: Array, starts: Array, units: Array, slots: Array
) -> None:
    """Add the other shards' spare slots into that of the leaf `by_rows`, over a block."""
    plan = plans[0]
    unit = plan.panels + task.number
    cells = slice(starts[units[unit, 0]], starts[units[unit, 1]])
    for shard in range(1, plan.shards):
        add_histogram(slots[leaves[plan.by_rows].slot], slots[len(slots) - shard], cells, 1)


@inline
def add_histogram(target: Array, source: Array, cells: slice, sign: int) -> None:
    for channel in range(len(target)):
        for plane in range(2):
            out, part = target[channel, plane, cells], source[channel, plane, cells]
            for cell in range(len(out)):
                out[cell] += part[cell] if sign > 0 else -part[cell]
