"""Moving rows to the children of a split.

Each shard owns a stretch of two row lists, and a split copies a leaf's rows from one list to the
same places in the other. `ranges[shard, leaf]` gives the start and stop of the leaf's sampled rows
and then of its other rows, which follow the splits without being counted.
"""

from typing import Any

import numpy as np

from anyboost.data.binning import Binned, Dense, Sparse, bisect
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import advance, larger, pointer, smaller
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.tree.deal import HAND, deal, in_range
from anyboost.tree.sweep import AHEAD

_STRIPES = 16


def new_row_lists(rows: int, shards: int) -> Array:
    return np.zeros((2, rows + _STRIPES * shards + AHEAD), np.uint32)


def spread_for(binned: Binned) -> Array:
    """Room to lay out one column of a sparse table."""
    return np.zeros(0) if binned.sparse is None else np.zeros(binned.rows, binned.sparse.bins.dtype)


@inline
def _divide(
    rows: Array,
    bins: Any,
    step: int,
    flip: int,
    split: Any,
    missing: int,
    tables: Array,
    out: Array,
) -> int:
    """Left rows fill `out` from the front and right rows from the back, without a branch."""
    given, target, gone, last = pointer(rows, 0), pointer(out, 0), 0, len(rows) - 1
    above, bits = split.bin + 1, pointer(tables, larger(split.table, 0))
    width, is_category = missing + 1 - split.missing_left - above, split.table >= 0
    for place in range(len(rows) % HAND):
        target[place + gone] = target[last + gone] = row = given[place]
        found = bins[row * step] ^ flip
        if is_category:
            gone -= (bits[found >> 3] >> (found & 7)) & 1
        else:
            gone -= int(np.uint64(found - above) < np.uint64(width))
    for place in range(len(rows) % HAND, len(rows), HAND):
        hand, goes_right = advance(given, place), 0
        if is_category:
            for card in range(HAND):
                found = bins[hand[card] * step]
                goes_right |= ((bits[found >> 3] >> (found & 7)) & 1) << card
        elif step == 1:
            goes_right = in_range(hand, bins, 1, flip, above, width)
        else:
            goes_right = in_range(hand, bins, step, flip, above, width)
        ends = advance(target, place + gone), advance(target, last + gone - (HAND - 1))
        gone -= deal(hand, goes_right, *ends)
    return len(rows) + gone


@inline
def apply_split(
    task: Task,
    split: Any,
    child: int,
    buffer: int,
    tables: Array,
    starts: Array,
    dense: Dense | None,
    sparse: Sparse | None,
    spread: Array,
    ranges: Array,
    row_lists: Array,
) -> None:
    """Split one shard's rows of a leaf, which are in the row list `buffer`."""
    missing = starts[split.column + 1] - starts[split.column] - 1
    if dense is not None:
        column, step, flip = pointer(dense.columns, split.column * dense.columns.shape[1]), 1, 0
        if not len(dense.columns):
            panel = dense.panels[split.column // dense.width]
            column, step = pointer(panel, split.column % dense.width), panel.shape[1]
    if sparse is not None:
        # Spread the column out; zero in `spread` stands for the bin of the value zero.
        column, step, flip = pointer(spread, 0), 1, sparse.zero_bins[split.column]
        stretch = _STRIPES * _stripe(task, len(spread))
        low, high = task.number * stretch, (task.number + 1) * stretch
        first, stop = sparse.column_starts[split.column], sparse.column_starts[split.column + 1]
        first = bisect(sparse.rows, first, stop, low)
        stop = bisect(sparse.rows, first, stop, high)
        for entry in range(first, stop):
            spread[sparse.rows[np.uint64(entry)]] = sparse.bins[np.uint64(entry)] ^ flip
    parent, new = ranges[task.number, split.leaf], ranges[task.number, child]
    for part in range(0, 4, 2):
        start, end = parent[part], parent[part + 1]
        rows, out = row_lists[buffer, start:end], row_lists[1 - buffer, start:end]
        middle = start + _divide(rows, column, step, flip, split, missing, tables, out)
        parent[part + 1], new[part], new[part + 1] = middle, middle, end
    if sparse is not None:
        for entry in range(first, stop):
            spread[sparse.rows[np.uint64(entry)]] = 0


@inline
def _stripe(task: Task, size: int) -> int:
    return larger(1, (size + _STRIPES * task.total - 1) // (_STRIPES * task.total))


@inline
def start_rows(
    task: Task, size: int, striped: bool, selected: Array, ranges: Array, row_lists: Array
) -> None:
    """Put a shard's rows in the root. An empty `selected` selects them all.

    Shards take stripes of rows in turn, so that they have equal work even if the rows are sorted.
    """
    stripe = _stripe(task, size)
    start = _STRIPES * stripe * task.number
    first, step = (task.number * stripe, task.total * stripe) if striped else (start, stripe)
    front = back = start
    for low in range(first, first + _STRIPES * step, step):
        back += larger(0, smaller(stripe, size - low))
    stop, out = back, pointer(row_lists, 0)
    for low in range(first, first + _STRIPES * step, step):
        count = larger(0, smaller(stripe, size - low))
        if len(selected):
            chosen = pointer(selected, low)
            for place in range(count):
                taken = np.int64(chosen[place])
                out[front] = out[back - 1] = low + place
                front, back = front + taken, back - 1 + taken
        else:
            for place in range(count):
                out[front + place] = low + place
            front += count
    root = ranges[task.number, 0]
    root[0], root[1], root[2], root[3] = start, front, front, stop


@inline
def mark_rows(ranges: Array, rows: Array, number: int, out: Array) -> None:
    for part in range(0, 4, 2):
        for row in rows[ranges[part] : ranges[part + 1]]:
            out[row] = number


@kernel
def partition(
    task: Task,
    plans: Array,
    leaves: Array,
    splits: Array,
    tables: Array,
    selected: Array,
    size: int,
    starts: Array,
    dense: Dense | None,
    sparse: Sparse | None,
    spread: Array,
    ranges: Array,
    row_lists: Array,
) -> None:
    """Apply the newest splits of a growing tree to one shard, or start its root."""
    plan = plans[0]
    if plan.leaves == 1:
        start_rows(task, size, sparse is None, selected, ranges, row_lists)
    own_tables = tables[plan.tree]
    for place in range(plan.first_split, plan.leaves - 1):
        split, buffer = splits[plan.tree, place], 1 - leaves[place + 1].buffer
        apply_split(
            task,
            split,
            place + 1,
            buffer,
            own_tables,
            starts,
            dense,
            sparse,
            spread,
            ranges,
            row_lists,
        )


@kernel
def mark(
    task: Task,
    plans: Array,
    leaves: Array,
    renumbered: Array,
    ranges: Array,
    row_lists: Array,
    out: Array,
) -> None:
    """Write down the leaf of each row of a finished tree."""
    plan = plans[0]
    for number in range(plan.leaves):
        rows = row_lists[leaves[number].buffer]
        mark_rows(ranges[task.number, number], rows, renumbered[number], out[plan.tree])
