"""The search for the best split of each pending leaf, one block of columns at a time."""

from typing import Any, NamedTuple

import numpy as np

from anyboost.data.edges import Bins
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import bits_of, float_of, larger
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.runtime.random import scramble, uniform
from anyboost.tree.categories import RANKS, is_hopeless, rank_levels, regroup
from anyboost.tree.gain import add_gains, add_votes
from anyboost.tree.histogram import add_histogram
from anyboost.tree.state import NO_GAIN, SYMMETRIC

RUN_CELLS = 512  # neighbouring columns are scanned as one run of about this many cells
_PLACE = 0x1FFFF


class Categories(NamedTuple):
    ranks: Array  # (leaves, most levels): the ranking behind each leaf's best split
    trials: Array  # (pending leaves, cells): the rankings being tried
    chance: Array  # (columns,): in a symmetric tree, what the root's ranking gains by chance


@inline
def _best_cell(gains: Array, noise: float, seed: int) -> tuple[int, float]:
    """The first of the greatest gains. Its place rides in the low bits, so this vectorises."""
    if noise:
        for cell in range(len(gains)):
            gains[cell] *= 1.0 - noise * uniform(seed + cell, 0)
    best = 0
    for cell in range(len(gains)):
        best = larger(best, (bits_of(gains[cell]) | _PLACE) - cell)
    return _PLACE - (best & _PLACE), float_of(best & ~_PLACE)


@inline
def _has_missing(histogram: Array, stop: int) -> bool:
    return histogram[0, 1, stop - 1] != histogram[0, 1, stop - 2]


@kernel
def search(
    task: Task,
    plans: Array,
    leaves: Array,
    pending: Array,
    bins: Bins,
    units: Array,
    allowed: Array,
    may_use: Array | None,
    monotone: Array | None,
    categories: Categories | None,
    leaders: Array | None,
    scratch: Array,
    slots: Array,
    out: Array,
) -> None:
    """Finish the pending histograms by subtraction, and put the block's best splits in `out`.

    In a symmetric tree the gains of all the leaves are added, and there is one best split.
    """
    plan, starts = plans[0], bins.starts
    first, stop = units[plan.panels + task.number, 0], units[plan.panels + task.number, 1]
    for entry in range(plan.pending):
        leaf = leaves[pending[entry]]
        if leaf.source >= 0:
            cells = slice(starts[first], starts[stop])
            add_histogram(slots[leaf.slot], slots[leaf.source], cells, -1)
    together = plan.growth == SYMMETRIC
    own, usable = scratch[task.worker], allowed[plan.tree]
    for entry in range(1 if together else plan.pending):
        low = 0 if together else pending[entry]
        high = plan.leaves if together else low + 1
        best = out[task.number, entry]
        best.gain = 0.0
        if not together and leaves[low].rows < 2 * plan.min_rows:
            continue
        seed = np.int64(scramble(scramble(plan.seed + plan.tree) + plan.leaves * 131 + low))
        # Two sweeps: missing values go right, then left in the columns that have some.
        for missing_left in range(2):
            end = first
            while end < stop:
                column, end = end, end + 1
                is_category = bins.levels[column] > 0
                if not usable[column] or (missing_left and is_category):
                    continue
                if missing_left:
                    wanted = False
                    for number in range(low, high):
                        if leaves[number].slot >= 0:
                            wanted |= _has_missing(slots[leaves[number].slot], starts[end])
                    if not wanted:
                        continue
                elif may_use is None and monotone is None and not is_category:
                    limit = starts[column] + RUN_CELLS
                    while end < stop and starts[end] < limit and usable[end] > bins.levels[end]:
                        end += 1
                cells = slice(starts[column], starts[end])
                size = starts[end] - starts[column] - 2 * missing_left
                chance = 0.0
                if categories is not None and is_category:
                    size = RANKS
                    ranks = categories.trials[entry, cells]
                    if together and plan.leaves > 1:
                        chance = categories.chance[column]
                    else:
                        histogram = slots[leaves[low].slot]
                        if leaders is None and not together and len(histogram) == 1:
                            planes = histogram[0]
                            if is_hopeless(plan, leaves[low], planes[0, cells], planes[1, cells]):
                                continue
                        categories.chance[column] = chance = rank_levels(
                            plan, leaves[low], histogram, starts[column], starts[end], own, ranks
                        )
                gains = own[0, :size]
                for cell in range(size):
                    gains[cell] = 0.0
                if leaders is not None:
                    for cell in range(size):
                        for side in range(3):
                            leaders[task.worker, side, cell] = 0
                for number in range(low, high):
                    leaf = leaves[number]
                    if leaf.slot < 0 or leaf.rows < 2 * plan.min_rows:
                        continue
                    if may_use is not None and not may_use[number, column]:
                        continue
                    for channel in range(slots.shape[1]):
                        planes = slots[leaf.slot, channel]
                        gradients, rest = planes[0, cells], planes[1, cells]
                        totals, moved = (gradients[-1], rest[-1]), (0, 0)
                        if missing_left:
                            moved = totals[0] - gradients[-2], totals[1] - rest[-2]
                        if categories is not None and is_category:
                            grouped = own[1:].view(np.int64)
                            regroup(gradients, rest, ranks, grouped)
                            gradients, rest = grouped[0], grouped[1]
                        if leaders is not None:
                            ahead = leaders[task.worker]
                            add_votes(plan, leaf, gradients, rest, moved, totals, ahead, gains)
                        elif monotone is not None:
                            sign = monotone[column]
                            add_gains(plan, leaf, gradients, rest, moved, totals, sign, gains)
                        else:
                            add_gains(plan, leaf, gradients, rest, moved, totals, None, gains)
                cell, gain = _best_cell(gains, plan.noise, seed + starts[column])
                if chance and gain:
                    gain = larger(gain - chance, NO_GAIN)
                while not is_category and starts[column + 1] <= cells.start + cell:
                    column += 1
                if gain > best.gain or (gain == best.gain and column < best.column):
                    best.gain, best.column, best.missing_left = gain, column, missing_left
                    best.bin = cells.start + cell - starts[column]


@inline
def left_sums(planes: Array, bins: Bins, leaf: Any, ranks: Array | None) -> tuple[int, int]:
    """Both planes' sums on the left of the leaf's split."""
    first, stop = bins.starts[leaf.column], bins.starts[leaf.column + 1]
    if ranks is not None and bins.levels[leaf.column]:
        gradient = rest = before = before_rest = 0
        for cell in range(first, stop):
            left = ranks[cell - first] <= leaf.bin
            gradient += left * (planes[0, cell] - before)
            rest += left * (planes[1, cell] - before_rest)
            before, before_rest = planes[0, cell], planes[1, cell]
        return gradient, rest
    gradient, rest = planes[0, first + leaf.bin], planes[1, first + leaf.bin]
    if leaf.missing_left:
        gradient += planes[0, stop - 1] - planes[0, stop - 2]
        rest += planes[1, stop - 1] - planes[1, stop - 2]
    return gradient, rest


@inline
def _send_unseen_with_most(plan: Any, leaves: Array, bins: Bins, slots: Array) -> None:
    """A level of a symmetric tree makes one test, so its leaves decide together."""
    lead = 0
    for number in range(plan.leaves):
        leaf = leaves[number]
        if leaf.gain:
            stop = bins.starts[leaf.column + 1]
            if not bins.levels[leaf.column] and _has_missing(slots[leaf.slot], stop):
                return
            lead += 2 * leaf.left_rows - leaf.rows
    for number in range(plan.leaves):
        leaves[number].missing_left = lead > 0


@kernel
def choose(
    task: Task,
    plans: Array,
    leaves: Array,
    pending: Array,
    bins: Bins,
    may_use: Array | None,
    categories: Categories | None,
    slots: Array,
    candidates: Array,
) -> None:
    """Give each pending leaf (every leaf, if symmetric) the best of the blocks' splits."""
    plan = plans[0]
    together, mask = plan.growth == SYMMETRIC, (1 << plan.count_bits) - 1
    for place in range(plan.leaves if together else plan.pending):
        number, entry = (place, 0) if together else (pending[place], place)
        best = candidates[0, entry]
        for block in range(1, plan.blocks):
            if candidates[block, entry].gain > best.gain:
                best = candidates[block, entry]
        leaf = leaves[number]
        leaf.gain = best.gain if leaf.slot >= 0 else 0.0
        if not leaf.gain:
            continue
        leaf.column, leaf.bin, leaf.missing_left = best.column, best.bin, best.missing_left
        first, stop = bins.starts[leaf.column], bins.starts[leaf.column + 1]
        planes = slots[leaf.slot, 0]
        if categories is not None:
            ranks = categories.ranks[number]
            for level in range(stop - first if bins.levels[leaf.column] else 0):
                ranks[level] = categories.trials[entry, first + level]
            leaf.left_rows = left_sums(planes, bins, leaf, ranks)[1] & mask
        else:
            leaf.left_rows = left_sums(planes, bins, leaf, None)[1] & mask
        if together:
            barred = leaf.left_rows < plan.min_rows or leaf.rows - leaf.left_rows < plan.min_rows
            if may_use is not None:
                barred |= not may_use[number, leaf.column]
            # The level's gain is shared out by rows.
            leaf.gain = 0.0 if barred else best.gain * leaf.rows / plan.sampled_rows
        elif bins.levels[leaf.column] or not _has_missing(slots[leaf.slot], stop):
            # What the leaf never saw goes with the greater part of its rows.
            leaf.missing_left = 2 * leaf.left_rows > leaf.rows
        if not together and not bins.levels[leaf.column]:
            # Put the threshold in the middle of a run of empty bins.
            last = first + leaf.bin
            while last < stop - 3 and planes[1, last + 1] == planes[1, last]:
                last += 1
            leaf.bin = (leaf.bin + last - first) >> 1
    if together:
        _send_unseen_with_most(plan, leaves, bins, slots)
