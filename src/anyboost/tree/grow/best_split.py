"""Each leaf's best split: the best of the blocks' candidates, and the side for missing values."""

from anyboost.jit.kernel import Task, inline, kernel
from anyboost.tree.grow.categories import LevelRanks
from anyboost.tree.grow.fields import rows_in
from anyboost.tree.grow.split import is_allowed
from anyboost.tree.grow.state import GRADIENT, HESSIAN, SYMMETRIC, GrowerState, Leaf
from anyboost.utils.arrays import Array


@kernel
def choose_splits(
    task: Task,
    state: GrowerState,
    candidates: Array,
    allowed: Array,
    ranks: LevelRanks | None,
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
        if ranks is not None and state.bins.levels[leaf.column]:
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
    """The cumulative gradient and Hessian sums of a leaf's split column, in channel 0."""
    bins = slice(state.bins.starts[leaf.column], state.bins.starts[leaf.column + 1])
    channel = state.histograms[leaf.slot, 0]
    return channel[GRADIENT, bins], channel[HESSIAN, bins]


@inline
def left_sum(sums: Array, leaf: Leaf) -> int:
    """The part of some `column_sums` on the left of a numeric split."""
    return sums[leaf.bin] + leaf.missing_left * (sums[-1] - sums[-2])


@inline
def _keep_ranks(sums: Array, ranks: Array, leaf: Leaf, out: Array) -> int:
    """Copy a categorical split's ranks to `out`, and return the part of `sums` on its left."""
    left = last = 0
    for level in range(len(sums)):
        out[level] = ranks[level]
        left += (ranks[level] <= leaf.bin) * (sums[level] - last)
        last = sums[level]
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
