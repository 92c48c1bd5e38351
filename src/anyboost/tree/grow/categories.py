"""Categorical splits by Fisher's method: order the levels by their mean gradient, then cut once.

Some subset of many levels always fits the noise. So a cut pays for its description length, which is
the logarithm of the number of subsets of its size. Singling out a few levels of thousands is then
cheap, and halving them is dear.

`gradients` and `hessians` are one column of a cumulative histogram, and (levels,) like `ranks`.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.extending import VECTOR_BYTES
from anyboost.jit.intrinsics import larger, load_vector, lowest_bit, pointer, smaller, where_set
from anyboost.jit.kernel import inline
from anyboost.parallel import portable
from anyboost.parallel.sums import to_float
from anyboost.tree.grow.quantize import gradient_in, hessian_in
from anyboost.tree.grow.state import GRADIENT, HESSIAN, Leaf, Plan
from anyboost.utils.arrays import Array

RANKS = 64
ABSENT = 255  # the rank of a level with no rows in the leaf
# The rank of the levels that are within noise of the leaf's mean. Of the ranks in use, only
# `ABSENT` has all its bits.
_MIDDLE = 31
_EXACT_LEVELS = 32
_PRIOR_ROWS = 20.0  # each of many levels is shrunk as if it had so many more rows at the mean
_NOISE = 1.5  # squared standard errors
_FREE_LENGTH = 4.25  # the logarithm of 70, so that any cut of eight levels is free


class LevelRanks(NamedTuple):
    """The orders of categorical columns' levels. A categorical split's `bin` is a rank."""

    chosen: Array  # (leaves, most levels): the ranks behind each leaf's best split
    tried: Array  # (pending leaves, bins of all columns and padding): those of the current search
    penalties: Array  # (columns, `RANKS`): what each cut of the latest order gains by chance
    log_factorials: Array  # (most levels + 1,)


def new_ranks(levels: Array, bins: int, leaves: int, pending: int) -> LevelRanks:
    most = int(levels.max()) + 1 if levels.any() else 0
    return LevelRanks(
        np.zeros((leaves, most + VECTOR_BYTES), np.uint8),
        np.zeros((pending, bins + VECTOR_BYTES if most else 0), np.uint8),
        np.zeros((len(levels) if most else 0, RANKS)),
        portable.log(np.arange(most + 1.0).clip(1)).cumsum(),
    )


@inline
def _mean(plan: Plan, gradients: Array, hessians: Array) -> float:
    """Return the leaf's mean gradient."""
    return gradient_in(plan, gradients[-1]) / (hessian_in(plan, hessians[-1]) + 0.5)


@inline
def most_varied_channel(plan: Plan, histogram: Array, bins: slice) -> int:
    """Return the channel of a leaf's histogram in which the levels at `bins` differ most."""
    best, best_spread = 0, -1.0
    for channel in range(len(histogram) if len(histogram) > 1 else 0):
        gradients, hessians = histogram[channel, GRADIENT, bins], histogram[channel, HESSIAN, bins]
        mean = _mean(plan, gradients, hessians)
        spread, last_gradient, last_hessian = 0.0, 0, 0
        for level in range(len(gradients)):
            hessian = hessian_in(plan, hessians[level] - last_hessian)
            excess = gradient_in(plan, gradients[level] - last_gradient) - mean * hessian
            spread += excess * excess / (hessian + 0.5)
            last_gradient, last_hessian = gradients[level], hessians[level]
        if spread > best_spread:
            best, best_spread = channel, spread
    return best


@inline
def _own_sum(sums: Array, level: int) -> int:
    cumulative = pointer(sums, 0)
    return cumulative[level] - (cumulative[level - 1] if level else 0)


@inline
def _first_bits(count: int) -> int:
    return -1 if count >= VECTOR_BYTES else (1 << count) - 1


@inline
def _list_levels(ranks: Array, skipped: int, out: Array) -> int:
    """List in `out` the levels whose ranks lack some of the `skipped` bits, and count them."""
    count, listed = 0, pointer(out, 0)
    for first in range(0, len(ranks), VECTOR_BYTES):
        found = ~where_set(load_vector(ranks, first), skipped) & _first_bits(len(ranks) - first)
        while found:
            listed[count] = first + lowest_bit(found)
            count, found = count + 1, found & (found - 1)
    return count


@inline
def _screen(
    plan: Plan, gradients: Array, hessians: Array, prior: float, variance: float, ranks: Array
) -> tuple[int, int]:
    """Rank the levels that are `ABSENT` or in the `_MIDDLE`. This leaves few to the scalar loops.

    Return how many are present, and how many of those are over a standard error from the mean.
    """
    centre, noise, present, distant = _mean(plan, gradients, hessians), _NOISE * variance, 0, 0
    gradient_shift, hessian_shift = plan.stored_gradient_shift, plan.stored_hessian_shift
    mask, last_gradient, last_entry = plan.stored_hessian_mask, 0, 0
    for level in range(len(ranks)):
        gradient, entry = gradients[level] - last_gradient, hessians[level] - last_entry
        last_gradient, last_entry = gradients[level], hessians[level]
        hessian = to_float((entry & mask) >> hessian_shift)
        excess = to_float(gradient >> gradient_shift) - centre * hessian
        is_noise = excess * excess < noise * (hessian + prior)
        ranks[level] = _MIDDLE * is_noise | ABSENT * (entry == 0)
        present, distant = present + (entry != 0), distant + (excess * excess > variance * hessian)
    return present, distant


@inline
def rank_levels(
    plan: Plan, leaf: Leaf, sums: tuple[Array, Array], knows_noise: bool, log_factorials: Array,
    scratch: Array, ranks: Array, penalties: Array,
) -> None:  # fmt: skip
    """Give each level a rank, and each cut its penalty. `scratch` is (3, levels) of int64.

    Few levels are ranked exactly. Many are shrunk towards the leaf's mean, so that rare ones land
    near the middle, and then bucketed, which needs no sort. `knows_noise` is whether the leaf's
    variance is that of these gradients.
    """
    (gradients, hessians), means = sums, scratch[0].view(np.float64)
    levels, counts, centre = scratch[1], scratch[2], _mean(plan, gradients, hessians)
    prior = _PRIOR_ROWS * (hessian_in(plan, hessians[-1]) + 0.5) / leaf.rows
    variance = leaf.variance / leaf.gain_unit if knows_noise else 0.0
    present, distant = _screen(plan, gradients, hessians, prior, variance, ranks)
    # By chance, a third are distant. Where nearly all are, even a rare level is worth ranking.
    is_exact, is_strong = present <= _EXACT_LEVELS, 4 * distant > 3 * present
    listed = _list_levels(ranks, ABSENT if is_exact or is_strong else _MIDDLE, levels)
    prior, peak = 1e-9 if is_exact else prior, 1e-30
    for place in range(listed):
        gradient = gradient_in(plan, _own_sum(gradients, levels[place]))
        hessian = hessian_in(plan, _own_sum(hessians, levels[place]))
        means[place] = mean = (gradient - centre * hessian) / (hessian + prior)
        peak = larger(peak, abs(mean))
    for rank in range(RANKS):
        counts[rank] = 0
    counts[_MIDDLE], scale = present - listed, (_MIDDLE - 0.5) / peak
    for place in range(listed):
        rank = _MIDDLE + int(means[place] * scale) + (1 if means[place] > 0 else -1)
        if is_exact:
            rank = 0
            for other in range(listed):
                rank += means[other] < means[place]
        ranks[np.uint64(levels[place])] = rank
        counts[np.uint64(rank)] += 1
    left, logs = 0, pointer(log_factorials, 0)
    for rank in range(RANKS):
        left += counts[rank]
        length = logs[present] - logs[left] - logs[present - left]
        penalties[rank] = 2 * larger(length - _FREE_LENGTH, 0.0) * leaf.variance


@inline
def sum_by_rank(gradients: Array, hessians: Array, ranks: Array, scratch: Array) -> None:
    """Put the cumulative histogram over ranks in the first and the last line of `scratch`."""
    by_gradient, levels, by_hessian = scratch[0], scratch[1], scratch[2]
    for rank in range(RANKS):
        by_gradient[rank] = by_hessian[rank] = 0
    middle_gradient, middle_hessian = gradients[-1], hessians[-1]
    for place in range(_list_levels(ranks, _MIDDLE, levels)):
        level = levels[place]
        gradient, hessian = _own_sum(gradients, level), _own_sum(hessians, level)
        by_gradient[ranks[np.uint64(level)]] += gradient
        by_hessian[ranks[np.uint64(level)]] += hessian
        middle_gradient, middle_hessian = middle_gradient - gradient, middle_hessian - hessian
    by_gradient[_MIDDLE], by_hessian[_MIDDLE] = middle_gradient, middle_hessian
    gradient = hessian = 0
    for rank in range(RANKS):
        by_gradient[rank] = gradient = gradient + by_gradient[rank]
        by_hessian[rank] = hessian = hessian + by_hessian[rank]


@inline
def fill_bitset(ranks: Array, codes: int, leaf: Leaf, out: Array) -> None:
    """Set the bit of each code that a leaf's split sends right. This spoils the padded `ranks`."""
    cut, last_right = np.uint8(leaf.bin), np.uint8(ABSENT - leaf.missing_left)
    for level in range(codes):
        ranks[level] = (ranks[level] > cut) & (ranks[level] <= last_right)
    for first in range(0, codes, VECTOR_BYTES):
        bits = where_set(load_vector(ranks, first), 1) & _first_bits(codes - first)
        for byte in range(first >> 3, smaller(len(out), (first + VECTOR_BYTES) >> 3)):
            out[byte], bits = bits, bits >> 8
