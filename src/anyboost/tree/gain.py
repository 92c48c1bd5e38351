"""What a split is worth: the fall in the loss's second-order approximation."""

from typing import Any

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import bits_of, float_of, interleave, larger, smaller
from anyboost.runtime.kernel import inline
from anyboost.tree.quantize import to_float
from anyboost.tree.state import NO_GAIN

_ROUNDING = 1 + 2.0**-40  # gains below this share of the parent's score are rounding errors


@inline
def _side(gradient: float, hessian: float, rule: tuple[float, float, float]) -> tuple[float, float]:
    """The size of a leaf's value as a fraction, under L2, L1 and the bound on leaves."""
    pull = larger(abs(gradient) - rule[1], 0.0)
    return pull, larger(larger(hessian + rule[0], pull * rule[2]), 0.5)


@inline
def _limited(
    gradient: float, hessian: float, rule: tuple[float, float, float], limits: tuple[float, float]
) -> tuple[float, float]:
    """A leaf's value, kept within limits, and its score there."""
    pull, stiffness = _side(gradient, hessian, rule)
    pull = pull if gradient < 0 else -pull
    value = smaller(larger(pull / stiffness, limits[0]), limits[1])
    return value, value * (2 * pull - stiffness * value)


@inline
def limited_value(leaf: Any, gradient: int, hessian: int) -> float:
    rule = leaf.reg_lambda, leaf.reg_alpha, leaf.inverse_bound
    return _limited(float(gradient), float(hessian), rule, (leaf.lower, leaf.upper))[0]


@inline
def add_gains(
    plan: Any,
    leaf: Any,
    gradients: Array,
    rest: Array,
    moved: tuple[int, int],
    totals: tuple[int, int],
    direction: int | None,
    gains: Array,
) -> None:
    """Add the gain of each split whose left side is a cell plus `moved`; none if it is barred.

    `direction` is None without monotone constraints, and otherwise the column's -1, 0 or 1.
    """
    bits, least, unit = np.uint64(plan.count_bits & 63), plan.min_rows, leaf.gain_unit
    mask = (1 << plan.count_bits) - 1
    most = (totals[1] & mask) - least
    rule = leaf.reg_lambda, leaf.reg_alpha, leaf.inverse_bound
    whole, weight = to_float(totals[0]), to_float(totals[1] >> plan.count_bits)
    if direction is None:
        pull, stiffness = _side(whole, weight, rule)
        parent = pull * pull / stiffness * _ROUNDING
    else:
        limits = leaf.lower, leaf.upper
        parent = _limited(whole, weight, rule, limits)[1]
        parent += abs(parent) * (_ROUNDING - 1)
    is_plain = rule[1] == 0 and rule[2] == 0
    for cell in range(len(gains)):
        left, left_rest = to_float(gradients[cell] + moved[0]), rest[cell] + moved[1]
        left_weight = to_float(np.int64(np.uint64(left_rest) >> bits))
        right, right_weight = whole - left, weight - left_weight
        allowed = ((left_rest & mask) >= least) & ((left_rest & mask) <= most)
        if direction is None:
            if is_plain:
                a, b = left, larger(left_weight + rule[0], 0.5)
                c, d = right, larger(right_weight + rule[0], 0.5)
            else:
                a, b = _side(left, left_weight, rule)
                c, d = _side(right, right_weight, rule)
            score = (a * a * d + c * c * b) / (b * d)
        else:
            low, left_score = _limited(left, left_weight, rule, limits)
            high, right_score = _limited(right, right_weight, rule, limits)
            score = left_score + right_score
            allowed &= (high - low) * direction >= 0
        gain = larger((score - parent) * unit, NO_GAIN)
        gains[cell] += float_of(bits_of(gain) & -np.int64(allowed))  # no branch, so no masked load
        interleave()


@inline
def add_votes(
    plan: Any,
    leaf: Any,
    gradients: Array,
    rest: Array,
    moved: tuple[int, int],
    totals: tuple[int, int],
    leaders: Array,
    gains: Array,
) -> None:
    """Set each gain to the fall in weighted 0-1 error, over this and the earlier channels.

    A channel's gradient is the weight of a class less that of a reference class. `leaders` holds
    the greatest so far on the left, on the right and in the whole leaf, and starts as zeros.
    """
    mask = (1 << plan.count_bits) - 1
    most = (totals[1] & mask) - plan.min_rows
    leaders[2, 0] = whole = larger(leaders[2, 0], totals[0])
    for cell in range(len(gains)):
        left, rows = gradients[cell] + moved[0], (rest[cell] + moved[1]) & mask
        leaders[0, cell] = larger(leaders[0, cell], left)
        leaders[1, cell] = larger(leaders[1, cell], totals[0] - left)
        gain = to_float(leaders[0, cell] + leaders[1, cell] - whole) * leaf.gain_unit
        allowed = (rows >= plan.min_rows) & (rows <= most)
        gains[cell] = larger(gain * 2 / leaf.value_unit, NO_GAIN) if allowed else 0.0
