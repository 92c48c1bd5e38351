"""Split gains: the fall in the loss's second-order approximation, or in the weighted 0-1 error."""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import bits_of, float_of, interleave, larger, smaller
from anyboost.jit.kernel import inline
from anyboost.parallel.sums import ROUNDER, ROUNDER_BITS, to_float
from anyboost.tree.grow.quantize import gradient_in, hessian_in, rows_in
from anyboost.tree.grow.state import HESSIAN, NO_GAIN, Leaf, Plan
from anyboost.utils.arrays import Array

_ROUNDING = 1 + 2.0**-40  # gains below this share of the parent's score are rounding errors
_SIGN_BIT = np.uint64(2**63)
_LEFT, _RIGHT, _PARENT = range(3)


class SplitSums(NamedTuple):
    """One channel's histogram entries for a run of candidate splits."""

    gradients: Array  # (candidates,): on the left of each
    hessians: Array  # likewise
    missing: tuple[int, int]  # the gradient and Hessian of missing values that join the left side
    totals: tuple[int, int]  # those of the whole leaf


class _Penalties(NamedTuple):
    """A copy of a leaf's fields, which a loop can keep in registers."""

    l2: float
    l1: float
    inverse_bound: float
    lower: float
    upper: float


class _Reader(NamedTuple):
    """Likewise, what `_left_of` needs of the plan and of a leaf's sums."""

    gradient_addend: np.uint64  # the missing values', and a sign bit, so that no sum is negative
    gradient_shift: np.uint64
    bias: np.uint64  # takes that bit away again, and adds `ROUNDER`
    hessian_addend: int
    hessian_mask: int
    hessian_shift: np.uint64
    count_mask: int
    least: int  # rows on a side
    spare: np.uint64  # rows beyond the least of both


@inline
def _penalties_of(leaf: Leaf) -> _Penalties:
    return _Penalties(leaf.reg_lambda, leaf.reg_alpha, leaf.inverse_bound, leaf.lower, leaf.upper)


@inline
def _regularised(gradient: float, hessian: float, penalties: _Penalties) -> tuple[float, float]:
    """Return the numerator and denominator of a value's size, under L1, L2 and the bound."""
    size = larger(abs(gradient) - penalties.l1, 0.0)
    return size, larger(larger(hessian + penalties.l2, size * penalties.inverse_bound), 0.5)


@inline
def _clipped(gradient: float, hessian: float, penalties: _Penalties) -> tuple[float, float]:
    """Return a leaf's value, clipped to its monotone limits, and its score there."""
    size, denominator = _regularised(gradient, hessian, penalties)
    numerator = size if gradient < 0 else -size
    value = smaller(larger(numerator / denominator, penalties.lower), penalties.upper)
    return value, value * (2 * numerator - denominator * value)


@inline
def clipped_value(leaf: Leaf, gradient: int, hessian: int) -> float:
    return _clipped(float(gradient), float(hessian), _penalties_of(leaf))[0]


@inline
def _reader_of(plan: Plan, sums: SplitSums) -> _Reader:
    shift, (missing_gradient, missing_hessian) = np.uint64(plan.stored_gradient_shift), sums.missing
    bias = np.uint64(ROUNDER_BITS) - (_SIGN_BIT >> shift)
    return _Reader(
        np.uint64(missing_gradient) + _SIGN_BIT, shift, bias,
        missing_hessian, plan.stored_hessian_mask, np.uint64(plan.stored_hessian_shift),
        (1 << plan.count_bits) - 1, plan.min_rows,
        np.uint64(rows_in(plan, sums.totals[HESSIAN]) - 2 * plan.min_rows),
    )  # fmt: skip


@inline
def _left_of(reader: _Reader, sums: SplitSums, index: int) -> tuple[float, float, bool]:
    """Return a candidate's two sums on the left, and whether both sides have enough rows.

    This is `gradient_in`, `hessian_in` and `to_float` in the fewest operations that AVX2 has.
    """
    gradient = (np.uint64(sums.gradients[index]) + reader.gradient_addend) >> reader.gradient_shift
    entry = sums.hessians[index] + reader.hessian_addend
    hessian = np.int64(np.uint64(entry & reader.hessian_mask) >> reader.hessian_shift)
    is_allowed = np.uint64((entry & reader.count_mask) - reader.least) <= reader.spare
    return float_of(np.int64(gradient + reader.bias)) - ROUNDER, to_float(hessian), is_allowed  # type: ignore[return-value]


@inline
def _score(a: float, b: float, c: float, d: float) -> float:
    """Return a²/b + c²/d, with one division."""
    return (a * a * d + c * c * b) / (b * d)


@inline
def _if_allowed(gain: float, is_allowed: bool) -> float:
    return float_of(bits_of(larger(gain, NO_GAIN)) & -np.int64(is_allowed))  # with no branch


@inline
def _totals_of(plan: Plan, sums: SplitSums) -> tuple[float, float]:
    return float(gradient_in(plan, sums.totals[0])), float(hessian_in(plan, sums.totals[1]))


@inline
def add_gains(plan: Plan, leaf: Leaf, sums: SplitSums, only_l2: bool, gains: Array) -> None:
    """Add each candidate's Newton gain to `gains`, or nothing if it is not allowed.

    With `only_l2` the children have no L1 penalty or bound, which takes far fewer operations.
    """
    reader, penalties, unit = _reader_of(plan, sums), _penalties_of(leaf), leaf.gain_unit
    gradient, hessian = _totals_of(plan, sums)
    size, denominator = _regularised(gradient, hessian, penalties)
    parent = size * size / denominator * _ROUNDING
    # a²/b + c²/d is (a + c)²/t + e²t/bd, where t = b + d, and e is a less its share of a + c.
    total = larger(hessian + 2 * penalties.l2, 1.0)
    mean, factor = gradient / total, total * unit
    constant = (gradient * mean - parent) * unit
    for index in range(len(gains) if only_l2 else 0):
        left, left_hessian, is_allowed = _left_of(reader, sums, index)
        b = left_hessian + penalties.l2
        excess = left - mean * b
        gain = excess * excess / larger(b * (total - b), total / 2) * factor + constant
        gains[index] += _if_allowed(gain, is_allowed)
        interleave()
    for index in range(0 if only_l2 else len(gains)):
        left, left_hessian, is_allowed = _left_of(reader, sums, index)
        a, b = _regularised(left, left_hessian, penalties)
        c, d = _regularised(gradient - left, hessian - left_hessian, penalties)
        gains[index] += _if_allowed((_score(a, b, c, d) - parent) * unit, is_allowed)


@inline
def meets_bound(plan: Plan, leaf: Leaf, sums: SplitSums, index: int) -> bool:
    """Return whether the bound on a leaf's value holds back either side of a candidate."""
    left, left_hessian, is_allowed = _left_of(_reader_of(plan, sums), sums, index)
    gradient, hessian = _totals_of(plan, sums)
    on_left = abs(left) * leaf.inverse_bound > left_hessian + leaf.reg_lambda
    on_right = abs(gradient - left) * leaf.inverse_bound > hessian - left_hessian + leaf.reg_lambda
    return is_allowed and (on_left or on_right)


@inline
def add_monotone_gains(
    plan: Plan, leaf: Leaf, sums: SplitSums, direction: int, gains: Array
) -> None:
    """Do `add_gains` under monotone constraints. `direction` is the column's -1, 0 or 1."""
    reader, penalties, unit = _reader_of(plan, sums), _penalties_of(leaf), leaf.gain_unit
    gradient, hessian = _totals_of(plan, sums)
    parent = _clipped(gradient, hessian, penalties)[1]
    parent += abs(parent) * (_ROUNDING - 1)
    for index in range(len(gains)):
        left, left_hessian, is_allowed = _left_of(reader, sums, index)
        left_value, left_score = _clipped(left, left_hessian, penalties)
        right_value, right_score = _clipped(gradient - left, hessian - left_hessian, penalties)
        is_allowed &= (right_value - left_value) * direction >= 0
        gains[index] += _if_allowed((left_score + right_score - parent) * unit, is_allowed)
        interleave()


@inline
def set_vote_gains(
    plan: Plan, leaf: Leaf, sums: SplitSums, majorities: Array, gains: Array
) -> None:
    """Set each gain to the fall in weighted 0-1 error, over this and the earlier channels.

    A channel's gradient is the weight of a class less that of a reference class. `majorities`,
    (3, candidates), starts as zeros and holds the greatest so far on each side and in the parent.
    """
    gradients, hessians, (missing_gradient, missing_hessian), (total, total_hessian) = sums
    total, most = gradient_in(plan, total), rows_in(plan, total_hessian) - plan.min_rows
    majorities[_PARENT, 0] = parent = larger(majorities[_PARENT, 0], total)
    for index in range(len(gains)):
        gradient = gradient_in(plan, gradients[index] + missing_gradient)
        majorities[_LEFT, index] = left = larger(majorities[_LEFT, index], gradient)
        majorities[_RIGHT, index] = right = larger(majorities[_RIGHT, index], total - gradient)
        gain = to_float(left + right - parent) * leaf.gain_unit
        rows = rows_in(plan, hessians[index] + missing_hessian)
        allowed = (rows >= plan.min_rows) & (rows <= most)
        gains[index] = larger(gain * 2 / leaf.value_unit, NO_GAIN) if allowed else 0.0
