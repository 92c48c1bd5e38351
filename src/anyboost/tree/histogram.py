"""Histograms of a leaf's rows.

A stored histogram is `slots[slot, channel, plane, cell]`. Plane 0 sums gradients, plane 1 Hessians
above counts, and both are cumulative within each column, so that a cell describes the left side of
a split and a column's last cell the whole leaf.
"""

from typing import Any

import numpy as np

from anyboost.data.binning import Dense, Sparse
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import advance, pointer, prefetch, smaller
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.tree.state import FROM_ROWS

CHUNK = 2048  # rows whose bins stay in the second-level cache while we sweep their columns
GATHERED = CHUNK + 8
SWEEP_COLUMNS = 16  # columns whose cells stay in the first-level cache
AHEAD = 48  # rows to prefetch ahead
ROW_PADDING = AHEAD + 4


@inline
def _gather(
    words: Array, rows: Array, size: int, room: tuple[int, int, int], plan: Any, out: Array
) -> tuple[int, tuple[int, int, int], int]:
    """Copy out the words of as many rows as fit in the room that each field has left."""
    low, high = plan.hessian_shift, plan.gradient_shift
    below = (1 << high) - 1
    size = smaller(size, room[2])
    for place in range(size):
        prefetch(words, rows[place + AHEAD])
        out[place] = words[rows[place]]
    while True:
        absolute = curvature = total = 0
        for place in range(size):
            absolute += abs(out[place] >> high)
            curvature += (out[place] & below) >> low
            total += out[place]
        if absolute <= room[0] and curvature <= room[1]:
            return size, (room[0] - absolute, room[1] - curvature, room[2] - size), total
        size >>= 1


@inline
def _add_dense(
    dense: Dense, rows: Array, words: Array, size: int, starts: Array, first: int, sums: Array
) -> None:
    """Add rows to the columns from `first`, whose first cells are `starts`."""
    panel, skipped = dense.panels[first // dense.width], first % dense.width
    width = panel.shape[1]
    # Four rows go together. Those beyond the last are rows of some other leaf, and add zero.
    words[size] = words[size + 1] = words[size + 2] = 0
    sweeps = (len(starts) + SWEEP_COLUMNS - 1) // SWEEP_COLUMNS
    for sweep in range(sweeps):
        low, high = len(starts) * sweep // sweeps, len(starts) * (sweep + 1) // sweeps
        offsets = starts[low:high]
        for group in range((size + 3) >> 2):
            place = 4 * group
            for lane in range(4):
                prefetch(panel, rows[place + lane + AHEAD] * width)
            a = pointer(panel, rows[place] * width + skipped + low)
            b = pointer(panel, rows[place + 1] * width + skipped + low)
            c = pointer(panel, rows[place + 2] * width + skipped + low)
            d = pointer(panel, rows[place + 3] * width + skipped + low)
            word_a, word_b = words[place], words[place + 1]
            word_c, word_d = words[place + 2], words[place + 3]
            base = pointer(sums, -starts[0])
            for column in range(len(offsets)):
                cells = advance(base, offsets[column])
                cells[a[column]] += word_a
                cells[b[column]] += word_b
                cells[c[column]] += word_c
                cells[d[column]] += word_d


@inline
def _add_zeros(sparse: Sparse, starts: Array, total: int, sums: Array) -> None:
    """The rows that a column does not store are all the others."""
    for column in range(len(starts) - 1):
        stored = 0
        for cell in range(starts[column], starts[column + 1]):
            stored += sums[np.uint64(cell)]
        sums[starts[column] + sparse.zero_bins[column]] += total - stored


@inline
def _add_sparse(sparse: Sparse, rows: Array, words: Array, sums: Array) -> None:
    for place in range(len(words)):
        prefetch(sparse.row_starts, rows[place + 16])
        ahead = sparse.row_starts[rows[place + 6]]
        prefetch(sparse.cells, ahead)
        prefetch(sparse.cells, ahead + 32)
        row, word = np.int64(rows[place]), words[place]
        for entry in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            sums[sparse.cells[np.uint64(entry)]] += word


@inline
def _widen(
    sums: Array, starts: Array, total: int, plan: Any, fresh: bool, gradients: Array, rest: Array
) -> None:
    """Move the sums, made cumulative, into a stored histogram, and clear them."""
    low, high, count_bits = plan.hessian_shift, plan.gradient_shift, plan.count_bits
    count_mask = (1 << low) - 1
    hessian_shift = low if high > low else 0
    below, keep = (1 << high) - 1, 0 if fresh else -1
    # Every column sums to the total, so taking it from each first cell restarts the running sum.
    for column in range(1, len(starts) - 1):
        sums[np.uint64(starts[column] - starts[0])] -= total
    running = 0
    for cell in range(len(gradients)):
        running += sums[cell]
        sums[cell] = running
    for cell in range(len(gradients)):
        word = sums[cell]
        sums[cell] = 0
        gradients[cell] = (gradients[cell] & keep) + (word >> high)
        hessian = (word & below) >> hessian_shift
        rest[cell] = (rest[cell] & keep) + (hessian << count_bits) + (word & count_mask)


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
    starts: Array,
    units: Array,
    scratch: Array,
    slots: Array,
) -> None:
    """Sum one shard's rows of the leaf `by_rows` over a panel, into that shard's spare slot; or,
    without such a leaf, all the rows of each pending leaf over one block of columns."""
    plan = plans[0]
    shared = plan.by_rows >= 0
    unit = task.number % plan.panels if shared else plan.panels + task.number
    first_shard = task.number // plan.panels if shared else 0
    stop_shard = first_shard + 1 if shared else plan.shards
    first, stop = units[unit, 0], units[unit, 1]
    gathered, sums = scratch[task.worker, :GATHERED], scratch[task.worker, GATHERED:]
    low, high = plan.hessian_shift, plan.gradient_shift
    empty = (1 << (63 - high)) - 1, (1 << (high - low)) - 1, (1 << low) - 1
    for entry in range(1 if shared else plan.pending):
        number = plan.by_rows if shared else pending[entry]
        leaf = leaves[number]
        if leaf.source != FROM_ROWS:
            continue
        slot = len(slots) - first_shard if first_shard else leaf.slot
        for channel in range(len(words)):
            shard, place = first_shard, ranges[first_shard, number, 0]
            room, total, fresh = empty, 0, True
            while shard < stop_shard:
                left = ranges[shard, number, 1] - place
                rows = row_lists[leaf.buffer, place:]
                size, room, added = _gather(
                    words[channel], rows, smaller(left, CHUNK), room, plan, gathered
                )
                total += added
                place += size
                if dense is not None:
                    _add_dense(dense, rows, gathered, size, starts[first:stop], first, sums)
                if sparse is not None:
                    _add_sparse(sparse, rows, gathered[:size], sums)
                if size == left:
                    shard += 1
                    place = ranges[smaller(shard, stop_shard - 1), number, 0]
                if shard == stop_shard or size < smaller(left, CHUNK):
                    if sparse is not None:
                        _add_zeros(sparse, starts, total, sums)
                    planes = slots[slot, channel]
                    cells = slice(starts[first], starts[stop])
                    own_starts = starts[first : stop + 1]
                    _widen(sums, own_starts, total, plan, fresh, planes[0, cells], planes[1, cells])
                    room, total, fresh = empty, 0, False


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
