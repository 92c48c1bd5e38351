"""Categorical splits: put a column's levels in order of their mean gradient, then cut once."""

from typing import Any

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import larger, smaller
from anyboost.runtime.kernel import inline
from anyboost.runtime.sums import add_freely
from anyboost.tree.quantize import to_float

RANKS = 64
ABSENT = 255  # the rank of a level with no rows in the leaf
_EXACT_LEVELS = 32
_PRIOR_ROWS = 10.0
_FREE_LEVELS = 8
_CHARGE = 2.0


@inline
def _telling_channel(histogram: Array, first: int, stop: int, bits: int) -> int:
    """The channel in which the levels differ most."""
    best, best_spread = 0, -1.0
    for channel in range(len(histogram) if len(histogram) > 1 else 0):
        gradients, rest = histogram[channel, 0, first:stop], histogram[channel, 1, first:stop]
        mean = gradients[-1] / ((rest[-1] >> bits) + 0.5)
        spread, before, before_rest = 0.0, 0, 0
        for level in range(stop - first):
            hessian = (rest[level] - before_rest) >> bits
            excess = gradients[level] - before - mean * hessian
            spread += excess * excess / (hessian + 0.5)
            before, before_rest = gradients[level], rest[level]
        if spread > best_spread:
            best, best_spread = channel, spread
    return best


@inline
def is_hopeless(plan: Any, leaf: Any, gradients: Array, rest: Array) -> bool:
    """Whether even a leaf for every level would gain less than is charged for chance.

    This vectorises, and spares most columns of thousands of levels the ranking.
    """
    bits = plan.count_bits
    centre = gradients[-1] / ((rest[-1] >> bits) + 0.5)
    present = np.int64(rest[0] != 0)
    spread = (gradients[0] - centre * (rest[0] >> bits)) ** 2 / larger(rest[0] >> bits, 0.5)
    for level in range(len(rest) - 1):
        hessian = to_float((rest[level + 1] - rest[level]) >> bits)
        excess = to_float(gradients[level + 1] - gradients[level]) - centre * hessian
        spread = add_freely(spread, excess * excess / larger(hessian, 0.5))
        present += rest[level + 1] != rest[level]
    return spread * leaf.gain_unit < _CHARGE * (present - _FREE_LEVELS) * leaf.variance


@inline
def rank_levels(
    plan: Any, leaf: Any, histogram: Array, first: int, stop: int, scratch: Array, ranks: Array
) -> float:
    """Rank each level below `RANKS`, and return what to take off the gain for chance.

    Few levels are ranked exactly. Many are shrunk towards the leaf's mean, so that rare ones land
    in the middle, and then bucketed, which needs no sort.
    """
    bits = plan.count_bits
    channel = _telling_channel(histogram, first, stop, bits)
    gradients, rest = histogram[channel, 0, first:stop], histogram[channel, 1, first:stop]
    means, levels = scratch[0], scratch[1].view(np.int64)
    present, before = 0, 0
    for level in range(stop - first):
        ranks[level] = ABSENT
        levels[np.uint64(present)] = level
        present += rest[level] != before
        before = rest[level]
    total = (rest[-1] >> bits) + 0.5
    centre = gradients[-1] / total
    prior = 1e-9 if present <= _EXACT_LEVELS else _PRIOR_ROWS * total / leaf.rows
    low = high = 0.0
    before = before_rest = 0
    for place in range(present):
        code = np.uint64(levels[place])
        hessian = (rest[code] - before_rest) >> bits
        means[place] = mean = (gradients[code] - before - centre * hessian) / (hessian + prior)
        low, high = smaller(low, mean), larger(high, mean)
        before, before_rest = gradients[code], rest[code]
    scale = (RANKS - 1) / larger(high - low, 1e-30)
    for place in range(present):
        rank = int((means[place] - low) * scale)
        if present <= _EXACT_LEVELS:
            rank = 0
            for other in range(present):
                rank += means[other] < means[place]
        ranks[np.uint64(levels[place])] = rank
    # Sorting noise and cutting it in half explains 2/π of its variance for each level, and costs
    # as much again on new rows. Real noise is not quite independent, so the charge is higher.
    return _CHARGE * larger(present - _FREE_LEVELS, 0) * leaf.variance


@inline
def regroup(gradients: Array, rest: Array, ranks: Array, out: Array) -> None:
    """A column's cumulative histogram over ranks instead of levels."""
    for rank in range(RANKS):
        out[0, rank] = out[1, rank] = 0
    before = before_rest = 0
    for level in range(len(gradients)):
        if rest[level] != before_rest:
            out[0, ranks[level]] += gradients[level] - before
            out[1, ranks[level]] += rest[level] - before_rest
            before, before_rest = gradients[level], rest[level]
    for rank in range(RANKS - 1):
        out[0, rank + 1] += out[0, rank]
        out[1, rank + 1] += out[1, rank]
