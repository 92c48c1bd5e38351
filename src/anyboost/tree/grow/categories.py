"""Categorical splits by Fisher's method: order the levels by their mean gradient, then cut once.

`gradients` and `hessians` are one column of a cumulative histogram, and (levels,) like `ranks`.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import larger, smaller
from anyboost.jit.kernel import inline
from anyboost.parallel.sums import add_freely, to_float
from anyboost.tree.grow.quantize import gradient_in, hessian_in
from anyboost.tree.grow.state import GRADIENT, HESSIAN, Leaf, Plan
from anyboost.utils.arrays import Array

RANKS = 64
ABSENT = 255  # the rank of a level with no rows in the leaf
_EXACT_LEVELS = 32
_PRIOR_ROWS = 10.0
_FREE_LEVELS = 8
_PENALTY_PER_LEVEL = 2.0
_GRID = 2.0**32  # adding and subtracting it rounds terms, so that they sum exactly in any order


class LevelRanks(NamedTuple):
    """The orders of categorical columns' levels. A categorical split's `bin` is a rank."""

    chosen: Array  # (leaves, most levels): the ranks behind each leaf's best split
    tried: Array  # (pending leaves, bins of all columns): those of the current search
    penalties: Array  # (columns,): in a symmetric tree, what the root's order gains by chance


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
def is_hopeless(plan: Plan, leaf: Leaf, gradients: Array, hessians: Array) -> bool:
    """Return whether even a leaf for every level would gain less than the penalty for chance.

    This vectorises, and spares most columns of thousands of levels the ranking.
    """
    centre, unit = _mean(plan, gradients, hessians), leaf.gain_unit / leaf.variance
    present, hessian = np.int64(hessians[0] != 0), to_float(hessian_in(plan, hessians[0]))
    excess = gradient_in(plan, gradients[0]) - centre * hessian
    spread = (unit * excess * excess / larger(hessian, 0.5) + _GRID) - _GRID
    for level in range(len(hessians) - 1):
        hessian = to_float(hessian_in(plan, hessians[level + 1] - hessians[level]))
        gradient = to_float(gradient_in(plan, gradients[level + 1] - gradients[level]))
        excess = gradient - centre * hessian
        spread = add_freely(spread, (unit * excess * excess / larger(hessian, 0.5) + _GRID) - _GRID)
        present += hessians[level + 1] != hessians[level]
    return spread < _PENALTY_PER_LEVEL * (present - _FREE_LEVELS)


@inline
def rank_levels(
    plan: Plan, leaf: Leaf, gradients: Array, hessians: Array, scratch: Array, ranks: Array
) -> float:
    """Give each level a rank below `RANKS`, and return what to take off the gain for chance.

    Few levels are ranked exactly. Many are shrunk towards the leaf's mean, so that rare ones land
    in the middle, and then bucketed, which needs no sort. `scratch` is (2, levels) of int64.
    """
    means, levels = scratch[0].view(np.float64), scratch[1]
    present = last_hessian = 0
    for level in range(len(ranks)):
        ranks[level] = ABSENT
        levels[np.uint64(present)] = level
        present += hessians[level] != last_hessian
        last_hessian = hessians[level]
    centre, total = _mean(plan, gradients, hessians), hessian_in(plan, hessians[-1]) + 0.5
    prior = 1e-9 if present <= _EXACT_LEVELS else _PRIOR_ROWS * total / leaf.rows
    low = high = 0.0
    last_gradient = last_hessian = 0
    for place in range(present):
        code = np.uint64(levels[place])
        gradient = gradient_in(plan, gradients[code] - last_gradient)
        hessian = hessian_in(plan, hessians[code] - last_hessian)
        means[place] = mean = (gradient - centre * hessian) / (hessian + prior)
        low, high = smaller(low, mean), larger(high, mean)
        last_gradient, last_hessian = gradients[code], hessians[code]
    scale = (RANKS - 1) / larger(high - low, 1e-30)
    for place in range(present):
        rank = int((means[place] - low) * scale)
        if present <= _EXACT_LEVELS:
            rank = 0
            for other in range(present):
                rank += means[other] < means[place]
        ranks[np.uint64(levels[place])] = rank
    # Sorting noise and cutting it in half explains 2/π of its variance for each level, and costs
    # as much again on new rows. Real noise is not quite independent, so the penalty is higher.
    return _PENALTY_PER_LEVEL * larger(present - _FREE_LEVELS, 0) * leaf.variance


@inline
def sum_by_rank(gradients: Array, hessians: Array, ranks: Array, out: Array) -> None:
    """Put in `out`, (2, `RANKS`), the cumulative histogram over ranks instead of levels."""
    for rank in range(RANKS):
        out[GRADIENT, rank] = out[HESSIAN, rank] = 0
    last_gradient = last_hessian = 0
    for level in range(len(gradients)):
        if hessians[level] != last_hessian:
            out[GRADIENT, ranks[level]] += gradients[level] - last_gradient
            out[HESSIAN, ranks[level]] += hessians[level] - last_hessian
            last_gradient, last_hessian = gradients[level], hessians[level]
    for rank in range(RANKS - 1):
        out[GRADIENT, rank + 1] += out[GRADIENT, rank]
        out[HESSIAN, rank + 1] += out[HESSIAN, rank]
