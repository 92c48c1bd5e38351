"""The split search.

`find_splits` scans each pending leaf's histogram, one block of columns at a time. `choose_splits`
takes the best of the blocks' candidates, and settles the side for missing values.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import bits_of, float_of, larger
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.parallel.random import scramble, uniform
from anyboost.tree.grow import categories
from anyboost.tree.grow.categories import RANKS, LevelRanks
from anyboost.tree.grow.gain import (
    SplitSums,
    add_gains,
    add_monotone_gains,
    meets_bound,
    set_vote_gains,
)
from anyboost.tree.grow.histogram import add_histogram
from anyboost.tree.grow.quantize import rows_in
from anyboost.tree.grow.state import GRADIENT, HESSIAN, NO_GAIN, SYMMETRIC, GrowerState, Leaf, Plan
from anyboost.utils.arrays import Array

SCAN_BINS = 512  # neighbouring numeric columns are scanned together, up to about this many bins
_INDEX_BITS = 0x1FFFF


class SplitSearch(NamedTuple):
    """The search's rules and memory."""

    sampled: Array  # (trees, columns): whether column sampling lets the tree use the column
    allowed: Array  # (leaves, columns): whether interaction constraints let the leaf; or empty
    monotone: Array  # (columns,): -1, 0 or 1; or empty
    ranks: LevelRanks
    majorities: Array  # (threads, 3, bins), to split by 0-1 error (see `set_vote_gains`); or empty
    gains: Array  # (threads, bins): those of the current scan
    by_rank: Array  # (threads, 3, bins): scratch for categorical columns
    candidates: Array  # (blocks, pending leaves) of `Split`: each block's best so far


class _Scan(NamedTuple):
    """One pass over the bins of some neighbouring columns, for leaves that make the same test."""

    worker: int
    entry: int  # the place in the list of pending leaves
    first_leaf: int
    stop_leaf: int
    missing_left: int
    column: int  # the first
    is_categorical: bool
    bins: slice


@kernel
def find_splits(task: Task, state: GrowerState, search: SplitSearch) -> None:
    """Finish the pending histograms by subtraction, and find the best splits in one block.

    In a symmetric tree the gains of all the leaves are added, and there is one best split.
    """
    plan, starts, block = state.plans[0], state.bins.starts, state.column_blocks[task.number]
    for number in state.pending[: plan.pending]:
        leaf, bins = state.leaves[number], slice(starts[block.start], starts[block.stop])
        if leaf.source >= 0:
            add_histogram(state.histograms[leaf.slot], state.histograms[leaf.source], bins, -1)
    symmetric = plan.growth == SYMMETRIC
    for entry in range(1 if symmetric else plan.pending):
        search.candidates[task.number, entry].gain = 0.0
        if symmetric or state.leaves[state.pending[entry]].rows >= 2 * plan.min_rows:
            for missing_left in range(2):
                _scan_block(task, state, search, entry, missing_left)


@inline
def _scan_block(
    task: Task, state: GrowerState, search: SplitSearch, entry: int, missing_left: int
) -> None:
    """Improve on the block's candidate, with missing values sent to one side."""
    plan, (_, starts, levels) = state.plans[0], state.bins
    block, sampled = state.column_blocks[task.number], search.sampled[plan.tree]
    first = 0 if plan.growth == SYMMETRIC else state.pending[entry]
    stop = plan.leaves if plan.growth == SYMMETRIC else first + 1
    seed = np.int64(scramble(scramble(plan.seed + plan.tree) + plan.leaves * 131 + first))
    may_join = not missing_left and not len(search.allowed) and not len(search.monotone)
    end = block.start
    while end < block.stop:
        column, end = end, end + 1
        if not sampled[column] or (missing_left and not _can_send_left(state, first, stop, column)):
            continue
        limit = starts[column] + SCAN_BINS if may_join and not levels[column] else 0
        while end < block.stop and starts[end] < limit and sampled[end] and not levels[end]:
            end += 1
        bins = slice(starts[column], starts[end])
        is_categorical = levels[column] > 0
        scan = _Scan(task.worker, entry, first, stop, missing_left, column, is_categorical, bins)
        if is_categorical and (plan.growth != SYMMETRIC or plan.leaves == 1):
            _rank_column(state, search, scan)  # in a symmetric tree, the root's order holds
        size = RANKS if scan.is_categorical else bins.stop - bins.start - 2 * missing_left
        index, gain = _best_of(state, search, scan, search.gains[task.worker, :size], seed)
        while not scan.is_categorical and starts[column + 1] <= bins.start + index:
            column += 1
        best = search.candidates[task.number, entry]
        if gain > best.gain or (gain == best.gain and column < best.column):
            best.gain, best.column, best.missing_left = gain, column, missing_left
            best.bin = bins.start + index - starts[column]


@inline
def _can_send_left(state: GrowerState, first_leaf: int, stop_leaf: int, column: int) -> bool:
    """Return whether a column has a threshold, and missing values to send to the left of it."""
    stop, has_gaps = state.bins.starts[column + 1], False
    if state.bins.levels[column] or stop - state.bins.starts[column] == 2:
        return False
    for number in range(first_leaf, stop_leaf):
        slot = state.leaves[number].slot
        sums = state.histograms[slot, 0, HESSIAN]
        has_gaps |= slot >= 0 and sums[stop - 1] != sums[stop - 2]
    return has_gaps


@inline
def _rank_column(state: GrowerState, search: SplitSearch, scan: _Scan) -> None:
    """Order a categorical column's levels, and find what each cut gains by chance."""
    plan, leaf, ranks = state.plans[0], state.leaves[scan.first_leaf], search.ranks
    histogram = state.histograms[leaf.slot]
    channel = histogram[categories.most_varied_channel(plan, histogram, scan.bins)]
    sums = channel[GRADIENT, scan.bins], channel[HESSIAN, scan.bins]
    knows_noise = not len(search.majorities) and len(histogram) == 1
    categories.rank_levels(
        plan, leaf, sums, knows_noise, ranks.log_factorials, search.by_rank[scan.worker],
        ranks.tried[scan.entry, scan.bins], ranks.penalties[scan.column],
    )  # fmt: skip


@inline
def _best_of(
    state: GrowerState, search: SplitSearch, scan: _Scan, gains: Array, seed: int
) -> tuple[int, float]:
    """Return the index and gain of a scan's best candidate.

    The bound on leaf values can only lower a gain, so it is left out unless the winner meets it.
    """
    plan = state.plans[0]
    only_l2 = plan.reg_alpha == 0 and state.histograms.shape[1] == 1 and not scan.is_categorical
    while True:
        _find_gains(state, search, scan, only_l2, gains)
        _add_noise(gains, plan.split_noise, seed + scan.bins.start)
        for rank in range(RANKS if scan.is_categorical else 0):
            net = larger(gains[rank] - search.ranks.penalties[scan.column, rank], NO_GAIN)
            gains[rank] = net if gains[rank] else 0.0
        index, gain = _argmax(gains)
        if not (only_l2 and plan.leaf_bound < np.inf and _meets_bound(state, search, scan, index)):
            return index, gain
        only_l2 = False


@inline
def _find_gains(
    state: GrowerState, search: SplitSearch, scan: _Scan, only_l2: bool, gains: Array
) -> None:
    """Put in `gains` that of each of a scan's candidates, summed over its leaves and channels."""
    monotone, majorities = search.monotone, search.majorities
    for index in range(len(gains)):
        gains[index] = 0.0
    if len(majorities):
        majorities[scan.worker, :, : len(gains)] = 0
    for number in range(scan.first_leaf, scan.stop_leaf):
        plan, leaf = state.plans[0], state.leaves[number]
        if not _may_split(plan, search, scan, leaf, number):
            continue
        for channel in range(state.histograms.shape[1]):
            sums = _sums_of(state.histograms[leaf.slot, channel], search, scan)
            if len(majorities):
                set_vote_gains(plan, leaf, sums, majorities[scan.worker], gains)
            elif len(monotone):
                add_monotone_gains(plan, leaf, sums, monotone[scan.column], gains)
            else:
                add_gains(plan, leaf, sums, only_l2, gains)


@inline
def _meets_bound(state: GrowerState, search: SplitSearch, scan: _Scan, index: int) -> bool:
    plan, meets = state.plans[0], False
    for number in range(scan.first_leaf, scan.stop_leaf):
        leaf = state.leaves[number]
        if _may_split(plan, search, scan, leaf, number):
            sums = _sums_of(state.histograms[leaf.slot, 0], search, scan)
            meets |= meets_bound(plan, leaf, sums, index)
    return meets


@inline
def _may_split(plan: Plan, search: SplitSearch, scan: _Scan, leaf: Leaf, number: int) -> bool:
    is_large = leaf.slot >= 0 and leaf.rows >= 2 * plan.min_rows
    return is_large and is_allowed(search.allowed, number, scan.column)


@inline
def is_allowed(allowed: Array, leaf: int, column: int) -> bool:
    return not len(allowed) or allowed[leaf, column]


@inline
def _sums_of(channel: Array, search: SplitSearch, scan: _Scan) -> SplitSums:
    """Return a scan's sums, from one channel of a histogram."""
    gradients, hessians = channel[GRADIENT, scan.bins], channel[HESSIAN, scan.bins]
    totals, missing = (gradients[-1], hessians[-1]), (0, 0)
    if scan.missing_left:
        missing = gradients[-1] - gradients[-2], hessians[-1] - hessians[-2]
    if scan.is_categorical:
        by_rank, ranks = search.by_rank[scan.worker], search.ranks.tried[scan.entry, scan.bins]
        categories.sum_by_rank(gradients, hessians, ranks, by_rank)
        gradients, hessians = by_rank[GRADIENT], by_rank[HESSIAN]
    return SplitSums(gradients, hessians, missing, totals)


@inline
def _add_noise(gains: Array, noise: float, seed: int) -> None:
    """Lower each gain by a random share, of up to `noise`."""
    for index in range(len(gains) if noise else 0):
        gains[index] *= 1.0 - noise * uniform(seed + index, 0)


@inline
def _argmax(gains: Array) -> tuple[int, float]:
    """Return the first greatest gain's index and value."""
    best = 0
    for index in range(len(gains)):
        # The index replaces the gain's lowest bits, so that the loop vectorises.
        best = larger(best, (bits_of(gains[index]) | _INDEX_BITS) - index)
    return _INDEX_BITS - (best & _INDEX_BITS), float_of(best & ~_INDEX_BITS)


@kernel
def choose_splits(
    task: Task,
    state: GrowerState,
    candidates: Array,
    allowed: Array,
    ranks: LevelRanks,
) -> None:
    """Give each pending leaf (every leaf, if symmetric) its split. See `SplitSearch` for shapes."""
    plan = state.plans[0]
    symmetric = plan.growth == SYMMETRIC
    for place in range(plan.leaves if symmetric else plan.pending):
        number, entry = (place, 0) if symmetric else (state.pending[place], place)
        leaf, best = state.leaves[number], candidates[0, entry]
        for block in range(1, len(candidates)):
            if candidates[block, entry].gain > best.gain:
                best = candidates[block, entry]
        leaf.gain = best.gain if leaf.slot >= 0 else 0.0
        if not leaf.gain:
            continue
        leaf.column, leaf.bin, leaf.missing_left = best.column, best.bin, best.missing_left
        if state.bins.levels[leaf.column]:
            tried = ranks.tried[entry, state.bins.starts[leaf.column] :]
            left = _keep_ranks(column_sums(state, leaf)[HESSIAN], tried, leaf, ranks.chosen[number])
        else:
            left = left_sum(column_sums(state, leaf)[HESSIAN], leaf)
        leaf.left_rows = rows_in(plan, left)
        if not symmetric:
            _settle_unseen(state, leaf)
        elif plan.min_rows <= leaf.left_rows <= leaf.rows - plan.min_rows:
            share = best.gain * leaf.rows / plan.sampled_rows  # of the level's gain
            leaf.gain = share if is_allowed(allowed, number, leaf.column) else 0.0
        else:
            leaf.gain = 0.0
    if symmetric:
        _settle_unseen_for_level(state)


@inline
def column_sums(state: GrowerState, leaf: Leaf) -> tuple[Array, Array]:
    """Return the cumulative gradient and Hessian sums of a leaf's split column, in channel 0."""
    bins = slice(state.bins.starts[leaf.column], state.bins.starts[leaf.column + 1])
    channel = state.histograms[leaf.slot, 0]
    return channel[GRADIENT, bins], channel[HESSIAN, bins]


@inline
def left_sum(sums: Array, leaf: Leaf) -> int:
    """Return the part of some `column_sums` on the left of a numeric split."""
    return sums[leaf.bin] + leaf.missing_left * (sums[-1] - sums[-2])


@inline
def _keep_ranks(sums: Array, ranks: Array, leaf: Leaf, out: Array) -> int:
    """Copy a categorical split's ranks to `out`, and return the part of `sums` on its left."""
    out[0], cut = ranks[0], leaf.bin
    left = sums[0] if ranks[0] <= cut else 0
    next_sums, next_ranks, kept = sums[1:], ranks[1:], out[1:]
    for at in range(len(next_sums)):
        kept[at] = rank = next_ranks[at]
        left += (next_sums[at] - sums[at]) & -np.int64(rank <= cut)
    return left


@inline
def _settle_unseen(state: GrowerState, leaf: Leaf) -> None:
    """Decide where values go that none of the leaf's rows has."""
    sums, is_categorical = column_sums(state, leaf)[HESSIAN], state.bins.levels[leaf.column] > 0
    if is_categorical or sums[-1] == sums[-2]:
        leaf.missing_left = 2 * leaf.left_rows > leaf.rows
    if not is_categorical:
        # Put the threshold in the middle of a run of empty bins.
        last = leaf.bin
        while last < len(sums) - 3 and sums[last + 1] == sums[last]:
            last += 1
        leaf.bin = (leaf.bin + last) >> 1


@inline
def _settle_unseen_for_level(state: GrowerState) -> None:
    """Send unseen values with most of the rows. A symmetric tree's level makes one test."""
    leaves, lead = state.leaves[: state.plans[0].leaves], 0
    for leaf in leaves:
        if leaf.gain:
            sums = column_sums(state, leaf)[HESSIAN]
            if not state.bins.levels[leaf.column] and sums[-1] != sums[-2]:  # it has missing values
                return
            lead += 2 * leaf.left_rows - leaf.rows
    for leaf in leaves:
        leaf.missing_left = lead > 0
