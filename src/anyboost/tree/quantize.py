"""Gradients as integers, whose sums are exact in any order.

A row is one word: its gradient above its Hessian above a count of one, so a histogram takes one
addition a cell. A constant Hessian needs no field, as the count stands for it. Words are added up
only while no field can overflow, and then widened into two: the gradient, and the Hessian above
the count.
"""

from typing import Any

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import bits_of, float_of, larger, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.random import scramble
from anyboost.runtime.sums import add_freely, grids

_WORD_COUNT_BITS = 14
_WORD_ROWS = 2.0**17  # this many average rows fill a word, which leaves room for hard ones
_ROUNDER = 1.5 * 2.0**52


def field_shifts(total_rows: int, has_hessian: bool) -> tuple[int, int]:
    """Where a word's Hessian and gradient start. Equal shifts mean that it has no Hessian."""
    count_bits = min(total_rows.bit_length(), _WORD_COUNT_BITS)
    return count_bits, count_bits + has_hessian * (63 - count_bits) // 2


@inline
def to_float(integer: int) -> float:
    """Exact below 2**51, and vectorised on CPUs that cannot convert 64-bit integers."""
    return float_of(integer + 0x4338000000000000) - _ROUNDER


@inline
def _round(value: float) -> int:
    return bits_of(value + _ROUNDER) - 0x4338000000000000


@inline
def _scale(peak: float, total: float, bits: int, wide_bits: int, rows: int) -> tuple[float, int]:
    """A scale for a field of a word, and the most that a row then adds (see `state.LEAF`).

    The scale follows the sum, so outliers do not flatten the rest. It is a power of two, so whole
    numbers stay whole.
    """
    if not peak > 1e-280:
        return 1.0, 0
    field = 0.9 * (1 << bits)
    scale = smaller(field * larger(1.0, rows / _WORD_ROWS), 0.9 * (1 << wide_bits)) / total
    scale = float_of(bits_of(smaller(scale, field / 4 / peak)) & 0x7FF0000000000000)
    return scale, 0 if scale * total + rows < 1 << bits else int(scale * peak) + 1


@inline
def set_units(
    plan: Any, leaf: Any, rows: int, peaks: tuple[float, float], sums: tuple[float, float, float]
) -> tuple[float, float]:
    """The two scales for some rows, given the peaks of |g| and h and the sums of |g|, h and g²."""
    bits = smaller(63 - plan.gradient_shift, 49)
    gradient_scale, leaf.gradient_peak = _scale(peaks[0], sums[0], bits, 49, rows)
    hessian_scale, leaf.hessian_peak = 1.0, 0
    if plan.gradient_shift > plan.hessian_shift:
        bits, wide_bits = plan.gradient_shift - plan.hessian_shift, 62 - plan.count_bits
        hessian_scale, leaf.hessian_peak = _scale(
            peaks[1], sums[1], bits, smaller(wide_bits, 49), rows
        )
    leaf.reg_lambda = plan.reg_lambda * hessian_scale
    leaf.reg_alpha = plan.reg_alpha * gradient_scale
    leaf.value_unit = hessian_scale / gradient_scale
    leaf.inverse_bound = leaf.value_unit / plan.bound
    leaf.gain_unit = leaf.value_unit / gradient_scale / 2
    leaf.variance = sums[2] / larger(sums[1], 1e-280) / 2
    return gradient_scale, hessian_scale


@inline
def pack(gradient: float, hessian: float, key: int, shifts: tuple[int, int]) -> int:
    """The word of scaled derivatives, rounded up or down at random by the row's key."""
    noise = np.int64(scramble(key))
    first = to_float(noise & 0xFFFF) * 2.0**-16 + (2.0**-17 - 0.5)
    second = to_float(noise >> 16) * 2.0**-16 + (2.0**-17 - 0.5)
    return (_round(gradient + first) << shifts[1]) + (_round(hessian + second) << shifts[0]) + 1


@kernel
def measure(
    task: Task, gradient: Array, hessian: Array | None, peaks: Array, row_bits: int, out: Array
) -> None:
    """Each line's sums of |g|, h and g², on one grid: close enough to set a scale by."""
    start, stop = span(task, gradient.shape[1])
    for line in range(len(gradient)):
        peak = peaks[0, line]
        first, second = grids(peak, row_bits)[0], grids(peak * peak, row_bits)[0]
        part = gradient[line, start:stop]
        absolute = squares = curvature = 0.0
        for row in range(len(part)):
            absolute = add_freely(absolute, (abs(part[row]) + first) - first)
            squares = add_freely(squares, (part[row] * part[row] + second) - second)
        if hessian is None:
            curvature += stop - start
        else:
            third, part = grids(peaks[1, line], row_bits)[0], hessian[line, start:stop]
            for row in range(len(part)):
                curvature = add_freely(curvature, (part[row] + third) - third)
        sums = out[task.number]
        sums[0, line], sums[1, line], sums[2, line] = absolute, curvature, squares


@kernel
def quantize(
    task: Task,
    plans: Array,
    leaves: Array,
    gradient: Array,
    hessian: Array | None,
    peaks: Array,
    sums: Array,
    keys: Array,
    words: Array,
) -> None:
    """Make the words of the current tree. Its channels share one scale, so their gains add up."""
    plan = plans[0]
    first = plan.tree * len(words)
    gradient_peak = hessian_peak = absolute = curvature = squares = 0.0
    for line in range(first, first + len(words)):
        gradient_peak = larger(gradient_peak, peaks[0, line])
        hessian_peak = larger(hessian_peak, peaks[1, line])
        absolute, curvature = larger(absolute, sums[0, line]), larger(curvature, sums[1, line])
        squares += sums[2, line]
    # Every task finds the same units; all but the first write them to a spare record.
    gradient_scale, hessian_scale = set_units(
        plan,
        leaves[0 if task.number == 0 else len(leaves) - task.number],
        plan.total_rows,
        (gradient_peak, hessian_peak),
        (absolute, curvature, squares),
    )
    start, stop = span(task, gradient.shape[1])
    shifts = plan.hessian_shift, plan.gradient_shift
    for channel in range(len(words)):
        seed = scramble(plan.seed + first + channel)
        out, own_keys = words[channel, start:stop], keys[start:stop]
        own_gradient = gradient[first + channel, start:stop]
        own_hessian = own_gradient
        if hessian is not None:
            own_hessian = hessian[first + channel, start:stop]
        for row in range(len(out)):
            scaled = 0.0 if hessian is None else own_hessian[row] * hessian_scale
            out[row] = pack(
                own_gradient[row] * gradient_scale, scaled, own_keys[row] ^ seed, shifts
            )
