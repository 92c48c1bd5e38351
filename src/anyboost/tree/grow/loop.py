"""The loop that grows a tree, leaf-wise, depth-wise or symmetrically, all in compiled code.

It is a state machine, so that it can return to Python for an allreduce and then go on.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import call_job, smaller
from anyboost.jit.kernel import Job, Task, inline, kernel
from anyboost.parallel.pool import parallel_for
from anyboost.tree.forest import has_bit
from anyboost.tree.grow.categories import fill_bitset
from anyboost.tree.grow.quantize import rows_in
from anyboost.tree.grow.state import (
    DEPTHWISE,
    FROM_ROWS,
    HESSIAN,
    READY,
    SOME_GAIN,
    SYMMETRIC,
    GrowerState,
    GrownTrees,
    Leaf,
    Plan,
)
from anyboost.utils.arrays import Array

# Where growth stands when it returns to Python.
NEW_ROUND, NEW_TREE, SPLITTING, ALLREDUCING, FINISHED = range(5)

_PARTS_TO_SHARE = 4  # fewer parts' rows are partitioned sooner than other threads can be told to
_WORK_BETWEEN_RETURNS = 200_000_000  # additions; Python gets a chance to notice Ctrl-C this often


class GrowthJobs(NamedTuple):
    """The stages of growth, as bound kernels. Those that a fit does without are zero."""

    pool: Job
    alone: Job  # the scheduler of a pool that has only this thread
    quantize: Job | int
    requantize: Job | int  # packs new gradients for the pending leaves' rows; may use the pool
    partition: Job
    build_histograms: Job
    merge_histograms: Job | int
    find_splits: Job
    choose_splits: Job
    constrain: Job | int
    label_leaves: Job


class LeafLists(NamedTuple):
    """The loop's own lists, each with room for the most leaves."""

    open: Array  # a priority queue of the leaves that can split, with the next one last
    free: Array  # unused histogram slots
    renumbered: Array  # each leaf's number after pruning
    ranks: Array  # `LevelRanks.chosen`


@kernel
def grow(
    task: Task, state: GrowerState, lists: LeafLists, trees: GrownTrees, jobs: GrowthJobs
) -> None:
    """Go on growing this round's trees, until `plan.phase` is `FINISHED`.

    On a cluster it also returns, as `ALLREDUCING`, whenever pending histograms need adding up.
    """
    plan, work = state.plans[0], 0
    if plan.phase == NEW_ROUND:
        plan.tree, plan.phase = plan.first_tree, NEW_TREE
    while plan.tree < len(trees.splits):
        if plan.phase == NEW_TREE:
            _start_tree(state, lists, jobs)
        elif plan.phase == SPLITTING:
            if work > _WORK_BETWEEN_RETURNS:
                return
            if not _split_next(state, lists, trees, jobs):
                continue
        if plan.phase == ALLREDUCING:
            parallel_for(jobs.pool, jobs.find_splits, len(state.column_blocks), 0)
        else:
            work += _build_pending(state, jobs)
            if plan.sharded:
                plan.phase = ALLREDUCING
                return
        if plan.leaves == 1:
            total = state.histograms[0, 0, HESSIAN, state.bins.starts[1] - 1]
            state.leaves[0].rows = plan.sampled_rows = rows_in(plan, total)
        call_job(jobs.choose_splits, 0, 1, 0)
        _enqueue_searched(state, lists)
        plan.phase = SPLITTING
    plan.phase = FINISHED


@inline
def _start_tree(state: GrowerState, lists: LeafLists, jobs: GrowthJobs) -> None:
    plan, root = state.plans[0], state.leaves[0]
    plan.leaves, plan.pending, plan.open, plan.first_split = 1, 1, 0, 0
    plan.table_bytes = state.pending[0] = root.depth = root.slot = 0
    root.rows, root.source, root.lower, root.upper = plan.total_rows, FROM_ROWS, -np.inf, np.inf
    plan.free = len(state.histograms) - plan.row_groups
    for place in range(plan.free):
        lists.free[place] = plan.free - place
    parallel_for(jobs.pool, jobs.partition, plan.row_groups, jobs.quantize)
    if jobs.constrain:
        call_job(jobs.constrain, 0, 1, 0)


@inline
def _split_next(state: GrowerState, lists: LeafLists, trees: GrownTrees, jobs: GrowthJobs) -> bool:
    """Split the next leaves of one depth, or finish the tree. Returns whether a search follows."""
    plan, leaves = state.plans[0], state.leaves
    plan.pending, plan.first_split, rows = 0, plan.leaves - 1, 0
    depth = leaves[lists.open[plan.open - 1]].depth if plan.open else 0
    for _ in range(smaller(smaller(plan.batch, plan.open), plan.max_leaves - plan.leaves)):
        number = lists.open[plan.open - 1]
        if leaves[number].depth != depth:
            break
        _record_split(state, number, lists.ranks[number], trees)
        leaves[plan.leaves], rows = leaves[number], rows + leaves[number].rows
        plan.open, plan.leaves = plan.open - 1, plan.leaves + 1
        if jobs.constrain:
            call_job(jobs.constrain, number, 1, 0)
        _make_children(state, number, lists)
    if plan.first_split == plan.leaves - 1:
        _prune(state, lists, trees)
        parallel_for(jobs.pool, jobs.label_leaves, plan.row_groups, 0)
        plan.tree, plan.phase = plan.tree + plan.stride, NEW_TREE
        return False
    is_worth_sharing = rows >= _PARTS_TO_SHARE * plan.rows_in_part
    parallel_for(jobs.pool if is_worth_sharing else jobs.alone, jobs.partition, plan.row_groups, 0)
    is_last = plan.leaves == plan.max_leaves or depth + 1 >= plan.max_depth
    if plan.growth != SYMMETRIC:
        return plan.pending > 0 and not is_last
    for number in range(plan.leaves):
        leaves[number].depth = depth + 1
    plan.open = 0 if is_last else plan.open
    return not is_last


@inline
def _build_pending(state: GrowerState, jobs: GrowthJobs) -> int:
    """Build the pending histograms and, on one machine, search them. Returns the work done."""
    plan, blocks, work = state.plans[0], len(state.column_blocks), 0
    if jobs.requantize:
        call_job(jobs.requantize, 0, 1, 0)
    for number in state.pending[: plan.pending]:
        leaf, channels = state.leaves[number], state.histograms.shape[1]
        work += len(state.bins.edges) + leaf.rows * len(state.bins.levels) * channels // 2
        parts = smaller(plan.threads // blocks, leaf.rows // plan.rows_in_part)
        if leaf.source == FROM_ROWS and (leaf.rows >= plan.rows_to_share or parts > 1):
            _build_by_rows(state, jobs, number, parts)
    parallel_for(jobs.pool, jobs.build_histograms, blocks, 0 if plan.sharded else jobs.find_splits)
    return work


@inline
def _build_by_rows(state: GrowerState, jobs: GrowthJobs, number: int, parts: int) -> None:
    """Build a leaf's histogram from parts of its rows.

    A large leaf has a part for each row group. A small one has only as many as will occupy the
    threads that a narrow table's columns leave idle.
    """
    plan, leaf, blocks = state.plans[0], state.leaves[number], len(state.column_blocks)
    plan.shared_leaf, plan.by_groups = number, leaf.rows >= plan.rows_to_share
    plan.row_parts = plan.row_groups if plan.by_groups else smaller(parts, plan.row_groups)
    ranges = len(state.column_groups) if plan.by_groups else blocks
    parallel_for(jobs.pool, jobs.build_histograms, plan.row_parts * ranges, 0)
    parallel_for(jobs.pool, jobs.merge_histograms, blocks if plan.row_parts > 1 else 0, 0)
    leaf.source, plan.shared_leaf = READY, -1


@inline
def _release_slot(plan: Plan, leaf: Leaf, lists: LeafLists) -> None:
    if leaf.slot >= 0:
        lists.free[plan.free], leaf.slot = leaf.slot, -1
        plan.free += 1


@inline
def _claim_slot(plan: Plan, leaves: Array, lists: LeafLists) -> int:
    """Claim a histogram slot, if need be from the open leaf that is least likely to split."""
    place = 0
    while plan.free == 0:
        _release_slot(plan, leaves[lists.open[place]], lists)
        place += 1
    plan.free -= 1
    return lists.free[plan.free]


@inline
def _goes_before(plan: Plan, leaf: Leaf, other: Leaf) -> bool:
    if plan.growth == DEPTHWISE and other.depth != leaf.depth:
        return leaf.depth < other.depth
    return plan.growth == SYMMETRIC or leaf.gain > other.gain


@inline
def _enqueue_searched(state: GrowerState, lists: LeafLists) -> None:
    """Queue the leaves that have just been searched, and free the slots that no split will use."""
    plan, leaves = state.plans[0], state.leaves
    symmetric = plan.growth == SYMMETRIC
    # A split that gains nothing may lead to good ones; if it does not, it is pruned.
    least_gain = 0.0 if plan.min_gain > 0 or plan.leaves == 1 else SOME_GAIN
    for entry in range(plan.leaves if symmetric else plan.pending):
        number = plan.leaves - 1 - entry if symmetric else state.pending[entry]
        if leaves[number].gain > least_gain:
            place = plan.open
            while place and not _goes_before(plan, leaves[number], leaves[lists.open[place - 1]]):
                lists.open[place] = lists.open[place - 1]
                place -= 1
            lists.open[place] = number
            plan.open += 1
        elif not symmetric:
            _release_slot(plan, leaves[number], lists)
    for place in range(0 if symmetric else plan.open - (plan.max_leaves - plan.leaves)):
        _release_slot(plan, leaves[lists.open[place]], lists)


@inline
def _record_split(state: GrowerState, number: int, ranks: Array, trees: GrownTrees) -> None:
    """Add a leaf's best split to the tree. `ranks`, (levels,), is the order behind it."""
    plan, leaf, bins = state.plans[0], state.leaves[number], state.bins
    split = trees.splits[plan.tree, plan.leaves - 1]
    first, stop = bins.starts[leaf.column], bins.starts[leaf.column + 1]
    split.leaf, split.column, split.bin, split.gain = number, leaf.column, leaf.bin, leaf.gain
    split.level = leaf.depth if plan.growth == SYMMETRIC else -1
    split.missing_left, split.table, split.threshold = leaf.missing_left, -1, 0.0
    if not bins.levels[leaf.column]:
        split.threshold = bins.edges[first + leaf.bin]
        return
    split.table, codes = plan.table_bytes, stop - first
    plan.table_bytes += (codes + 7) >> 3
    bitset = trees.tables[plan.tree, split.table : plan.table_bytes]
    fill_bitset(ranks, codes, leaf, bitset)
    split.missing_left = not has_bit(bitset, codes - 1)


@inline
def _make_children(state: GrowerState, number: int, lists: LeafLists) -> None:
    """Turn a leaf and its copy, the newest, into its children. Queue them for histograms."""
    plan, leaves = state.plans[0], state.leaves
    new = plan.leaves - 1
    left, right = leaves[number], leaves[new]
    left.depth = right.depth = left.depth + 1
    left.rows, right.rows, right.slot = left.left_rows, left.rows - left.left_rows, -1
    small, large = (number, new) if left.rows < right.rows else (new, number)
    if left.depth >= plan.max_depth or leaves[large].rows < 2 * plan.min_rows:
        _release_slot(plan, left, lists)
        return
    # Histogram subtraction: the larger child is its parent less the smaller one.
    subtract = left.slot >= 0 and plan.subtract
    inherited = left.slot if left.slot >= 0 else _claim_slot(plan, leaves, lists)
    leaves[large].slot, leaves[small].slot = inherited, _claim_slot(plan, leaves, lists)
    leaves[small].source = FROM_ROWS
    leaves[large].source = leaves[small].slot if subtract else FROM_ROWS
    state.pending[plan.pending], state.pending[plan.pending + 1] = small, large
    plan.pending += 2


@inline
def _prune(state: GrowerState, lists: LeafLists, trees: GrownTrees) -> None:
    """Remove weak splits that have no kept split below them, and number the leaves again."""
    plan = state.plans[0]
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
        trees.leaf_rows[plan.tree, renumbered[number]] += state.leaves[number].rows
    trees.leaf_counts[plan.tree], trees.table_bytes[plan.tree] = kept + 1, plan.table_bytes
