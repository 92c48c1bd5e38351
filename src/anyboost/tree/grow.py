"""The growth of a tree, all in compiled code, in steps that a cluster can also drive."""

from typing import Any, NamedTuple

from anyboost.data.edges import Bins
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import call_job, smaller
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.runtime.pool import share
from anyboost.tree.categories import ABSENT
from anyboost.tree.state import (
    DEPTHWISE,
    FINISHED,
    FROM_ROWS,
    IDLE,
    READY,
    SOME_GAIN,
    SPLITTING,
    SUMMING,
    SYMMETRIC,
)

_CELLS_BETWEEN_RETURNS = 200_000_000  # Python gets a chance to notice Ctrl-C this often


class Jobs(NamedTuple):
    """The stages of growth. Those that a fit does without are zero."""

    pool: Any
    quantize: Any
    requantize: Any  # makes new words for the rows of the pending leaves, and may use the pool
    partition: Any
    fill: Any
    merge: Any
    search: Any
    choose: Any
    constrain: Any  # passes constraints from leaf `task.number` to itself and the newest leaf
    mark: Any


class Lists(NamedTuple):
    pending: Array  # leaves that await a histogram and a search
    open: Array  # leaves that can split, the most deserving last
    free: Array  # unused histogram slots
    renumbered: Array  # each leaf's number after pruning


class Trees(NamedTuple):
    """What a round has grown."""

    splits: Array
    tables: Array
    sizes: Array  # (trees, 2): how many leaves, and how many bytes of tables
    leaf_rows: Array


@inline
def _release(plan: Any, leaf: Any, free: Array) -> None:
    if leaf.slot >= 0:
        free[plan.free], leaf.slot = leaf.slot, -1
        plan.free += 1


@inline
def _claim(plan: Any, leaves: Array, lists: Lists) -> int:
    """A slot, taken if need be from the open leaf that is least likely to split."""
    place = 0
    while plan.free == 0:
        _release(plan, leaves[lists.open[place]], lists.free)
        place += 1
    plan.free -= 1
    return lists.free[plan.free]


@inline
def _reopen(plan: Any, leaves: Array, lists: Lists) -> None:
    """Queue the leaves that have just been searched."""
    together = plan.growth == SYMMETRIC
    for entry in range(plan.leaves if together else plan.pending):
        number = plan.leaves - 1 - entry if together else lists.pending[entry]
        leaf = leaves[number]
        # A split that gains nothing may lead to good ones; if it does not, it is pruned.
        hopeful = plan.min_gain > 0 or plan.leaves == 1
        if leaf.gain <= (0.0 if hopeful else SOME_GAIN):
            if not together:
                _release(plan, leaf, lists.free)
            continue
        place = plan.open
        while place and not together:
            other = leaves[lists.open[place - 1]]
            if plan.growth == DEPTHWISE and other.depth != leaf.depth:
                if other.depth > leaf.depth:
                    break
            elif other.gain < leaf.gain:
                break
            lists.open[place] = lists.open[place - 1]
            place -= 1
        lists.open[place] = number
        plan.open += 1
    for place in range(0 if together else plan.open - (plan.max_leaves - plan.leaves)):
        _release(plan, leaves[lists.open[place]], lists.free)


@inline
def _record(plan: Any, number: int, leaf: Any, bins: Bins, ranks: Array, trees: Trees) -> None:
    split = trees.splits[plan.tree, plan.leaves - 1]
    first, stop = bins.starts[leaf.column], bins.starts[leaf.column + 1]
    split.leaf, split.column, split.bin, split.gain = number, leaf.column, leaf.bin, leaf.gain
    split.level = leaf.depth if plan.growth == SYMMETRIC else -1
    split.missing_left, split.table, split.threshold = leaf.missing_left, -1, 0.0
    if not bins.levels[leaf.column]:
        split.threshold = bins.edges[first + leaf.bin]
        return
    split.table = plan.table_bytes
    table = trees.tables[plan.tree, plan.table_bytes :]
    plan.table_bytes += (stop - first + 7) >> 3
    byte = 0
    for level in range(stop - first):
        rank = ranks[number, level]
        goes_right = leaf.missing_left == 0 if rank == ABSENT else rank > leaf.bin
        byte = (byte if level & 7 else 0) | goes_right << (level & 7)
        table[level >> 3] = byte
        split.missing_left = not goes_right


@inline
def _make_children(plan: Any, number: int, leaves: Array, lists: Lists) -> None:
    """Turn a leaf into its two children, and queue those that need a histogram."""
    left, new = leaves[number], plan.leaves - 1
    right = leaves[new]
    left.depth += 1
    left.buffer = 1 - left.buffer
    right.depth, right.buffer, right.slot = left.depth, left.buffer, -1
    right.rows, left.rows = left.rows - left.left_rows, left.left_rows
    right.reg_lambda, right.reg_alpha = left.reg_lambda, left.reg_alpha
    right.inverse_bound, right.variance = left.inverse_bound, left.variance
    right.gradient_peak, right.hessian_peak = left.gradient_peak, left.hessian_peak
    right.gain_unit, right.value_unit = left.gain_unit, left.value_unit
    small, large = (number, new) if left.rows < right.rows else (new, number)
    if left.depth >= plan.max_depth or leaves[large].rows < 2 * plan.min_rows:
        _release(plan, left, lists.free)
        return
    subtract = left.slot >= 0 and plan.subtract
    inherited = left.slot if left.slot >= 0 else _claim(plan, leaves, lists)
    leaves[large].slot, leaves[small].slot = inherited, _claim(plan, leaves, lists)
    leaves[small].source = FROM_ROWS
    leaves[large].source = leaves[small].slot if subtract else FROM_ROWS
    lists.pending[plan.pending], lists.pending[plan.pending + 1] = small, large
    plan.pending += 2


@inline
def _prune(plan: Any, leaves: Array, lists: Lists, trees: Trees) -> None:
    """Remove weak splits that have no kept split below them, and number the leaves again."""
    splits, divided, renumbered = trees.splits[plan.tree], lists.open, lists.renumbered
    for number in range(plan.leaves):
        divided[number] = trees.leaf_rows[plan.tree, number] = 0
    for place in range(plan.leaves - 2, -1, -1):
        split = splits[place]
        strong = split.gain > SOME_GAIN and split.gain >= plan.min_gain
        renumbered[place + 1] = strong or divided[split.leaf] != 0 or divided[place + 1] != 0
        divided[split.leaf] |= renumbered[place + 1]
    kept = renumbered[0] = 0
    for place in range(plan.leaves - 1):
        parent = renumbered[splits[place].leaf]
        if renumbered[place + 1]:
            splits[kept] = splits[place]
            splits[kept].leaf = parent
            parent = kept = kept + 1
        renumbered[place + 1] = parent
    for number in range(plan.leaves):
        trees.leaf_rows[plan.tree, renumbered[number]] += leaves[number].rows
    trees.sizes[plan.tree, 0], trees.sizes[plan.tree, 1] = kept + 1, plan.table_bytes


@kernel
def grow(
    task: Task,
    plans: Array,
    leaves: Array,
    lists: Lists,
    bins: Bins,
    ranks: Array,
    slots: Array,
    trees: Trees,
    jobs: Jobs,
) -> None:
    """Go on growing this round's trees, until `plan.phase` is `FINISHED`.

    On a cluster it also returns, as `SUMMING`, whenever pending histograms need adding up.
    """
    plan, work = plans[0], 0
    while plan.tree < len(trees.splits):
        if plan.phase == IDLE:
            plan.leaves, plan.pending, plan.open, plan.first_split = 1, 1, 0, 0
            plan.table_bytes = lists.pending[0] = 0
            plan.free = len(slots) - plan.shards
            for place in range(plan.free):
                lists.free[place] = plan.free - place
            root = leaves[0]
            root.depth = root.slot = root.buffer = 0
            root.rows, root.source = plan.total_rows, FROM_ROWS
            share(jobs.pool, jobs.partition, plan.shards, jobs.quantize)
            if jobs.constrain:
                call_job(jobs.constrain, 0, 0, 0)
        elif plan.phase == SPLITTING:
            if work > _CELLS_BETWEEN_RETURNS:
                return
            plan.pending, plan.first_split = 0, plan.leaves - 1
            depth = leaves[lists.open[plan.open - 1]].depth if plan.open else 0
            for _ in range(smaller(smaller(plan.batch, plan.open), plan.max_leaves - plan.leaves)):
                number = lists.open[plan.open - 1]
                if leaves[number].depth != depth:
                    break
                plan.open -= 1
                _record(plan, number, leaves[number], bins, ranks, trees)
                plan.leaves += 1
                if jobs.constrain:
                    call_job(jobs.constrain, number, 1, 0)
                _make_children(plan, number, leaves, lists)
            if plan.first_split == plan.leaves - 1:
                _prune(plan, leaves, lists, trees)
                share(jobs.pool, jobs.mark, plan.shards, 0)
                plan.tree, plan.phase = plan.tree + plan.stride, IDLE
                continue
            share(jobs.pool, jobs.partition, plan.shards, 0)
            if plan.growth == SYMMETRIC:
                for number in range(plan.leaves):
                    leaves[number].depth = depth + 1
            if plan.leaves == plan.max_leaves or depth + 1 >= plan.max_depth:
                plan.open *= plan.growth != SYMMETRIC
                continue
            if plan.pending == 0 and plan.growth != SYMMETRIC:
                continue
        if plan.phase == SUMMING:
            share(jobs.pool, jobs.search, plan.blocks, 0)
        else:
            if jobs.requantize:
                call_job(jobs.requantize, 0, 1, 0)
            for entry in range(plan.pending):
                leaf = leaves[lists.pending[entry]]
                work += len(bins.edges) + leaf.rows * len(bins.levels) * slots.shape[1] // 2
                if leaf.source == FROM_ROWS and leaf.rows >= plan.rows_to_share:
                    plan.by_rows = lists.pending[entry]
                    share(jobs.pool, jobs.fill, plan.shards * plan.panels, 0)
                    share(jobs.pool, jobs.merge, plan.blocks * (plan.shards > 1), 0)
                    leaf.source, plan.by_rows = READY, -1
            share(jobs.pool, jobs.fill, plan.blocks, 0 if plan.sharded else jobs.search)
            if plan.sharded:
                plan.phase = SUMMING
                return
        if plan.leaves == 1:
            counted = slots[0, 0, 1, bins.starts[1] - 1] & ((1 << plan.count_bits) - 1)
            leaves[0].rows = plan.sampled_rows = counted
        call_job(jobs.choose, 0, 1, 0)
        _reopen(plan, leaves, lists)
        plan.phase = SPLITTING
    plan.phase = FINISHED
