"""Reproducible floating-point summation: sums that come out the same in any order.

Each value is cut into a high and a low part on two fixed grids, chosen from the largest magnitude
and the number of rows so that adding parts never rounds (Demmel and Nguyen's pre-rounding).
"""

import numpy as np

from anyboost.jit.intrinsics import add_vector, bits_of, float_of, larger
from anyboost.jit.kernel import Task, inline, kernel, reduction, span
from anyboost.utils.arrays import Array

ROUNDER = 1.5 * 2.0**52  # adding it leaves a float's nearest integer in the low bits
ROUNDER_BITS = 0x4338000000000000


@inline
def to_float(integer: int) -> float:
    """Convert an integer below 2**51. This vectorises on CPUs that have no instruction for it."""
    return float_of(integer + ROUNDER_BITS) - ROUNDER


@inline
def magnitude(value: float) -> int:
    """Return bits that order as absolute values do, with NaN above them all."""
    return bits_of(value) & 0x7FFFFFFFFFFFFFFF


@inline
def grids(peak: float, row_bits: int) -> tuple[float, float]:
    """Return two numbers which, added and taken away again, round a value to each grid."""
    exponent = larger((bits_of(peak) >> 52) + 1 + row_bits, 64)
    return float_of(exponent << 52 | 1 << 51), float_of((exponent + row_bits - 53) << 52 | 1 << 51)


@inline
def cut(value: float, coarse: float, fine: float) -> tuple[float, float]:
    """Return a value's high and low parts, on two `grids`."""
    high = (value + coarse) - coarse
    return high, ((value - high) + fine) - fine


@reduction
def add_freely(total: float, part: float) -> float:
    """Add in a way that the compiler may reorder, and so vectorise. The sum must be exact."""
    return total + part


@inline
def sum_in_order(values: Array) -> float:
    """Sum inexact terms in four running sums, whatever the CPU's SIMD width."""
    first = second = third = fourth = 0.0
    for group in range(len(values) // 4):
        at = 4 * group
        first, second = first + values[at], second + values[at + 1]
        third, fourth = third + values[at + 2], fourth + values[at + 3]
    for at in range(len(values) // 4 * 4, len(values)):
        first += values[at]
    return (first + second) + (third + fourth)


@inline
def _peak_of(values: Array) -> float:
    peak = 0
    for row in range(len(values)):
        peak = larger(peak, magnitude(values[row]))
    return float_of(peak)


@kernel
def find_peaks(task: Task, values: Array, out: Array) -> None:
    """Put in `out`, (tasks, outputs), the largest magnitudes in `values`, (outputs, rows)."""
    start, stop = span(task, values.shape[1])
    for output in range(len(values)):
        out[task.number, output] = _peak_of(values[output, start:stop])


@kernel
def add_up(
    task: Task, values: Array, groups: Array | None, peaks: Array, row_bits: int, out: Array
) -> None:
    """Sum the high and low parts of `values`, (outputs, rows), into (tasks, outputs, groups, 2).

    `groups`, (rows,), has each row's group. `peaks`, (outputs,), is from `find_peaks`; a task that
    has all the rows may be given none.
    """
    start, stop = span(task, values.shape[1])
    for output in range(len(values)):
        part, sums = values[output, start:stop], out[task.number, output]
        coarse, fine = grids(peaks[output] if len(peaks) else _peak_of(part), row_bits)
        if groups is None:
            high_sum = low_sum = 0.0
            for row in range(len(part)):
                high, low = cut(part[row], coarse, fine)
                high_sum, low_sum = add_freely(high_sum, high), add_freely(low_sum, low)
            sums[0, 0], sums[0, 1] = high_sum, low_sum
        else:
            for row, group in enumerate(groups[start:stop]):
                add_vector(sums, 2 * np.int64(group), cut(part[row], coarse, fine))
