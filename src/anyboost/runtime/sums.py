"""Floating-point sums that come out the same in any order.

Each value is cut into a high and a low part on two fixed grids, chosen from the largest magnitude
and the number of rows so that adding parts never rounds (Demmel and Nguyen's pre-rounding).
"""

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import add_lanes, bits_of, float_of, larger
from anyboost.runtime.kernel import Task, inline, kernel, reduction, span


@inline
def magnitude(value: float) -> int:
    """Bits that order as absolute values do, with NaN above them all."""
    return bits_of(value) & 0x7FFFFFFFFFFFFFFF


@inline
def grids(peak: float, row_bits: int) -> tuple[float, float]:
    """Two numbers which, added and taken away again, round a value to each grid."""
    exponent = larger((bits_of(peak) >> 52) + 1 + row_bits, 64)
    return float_of(exponent << 52 | 1 << 51), float_of((exponent + row_bits - 53) << 52 | 1 << 51)


@inline
def cut(value: float, coarse: float, fine: float) -> tuple[float, float]:
    high = (value + coarse) - coarse
    return high, ((value - high) + fine) - fine


@reduction
def add_freely(total: float, part: float) -> float:
    return total + part


@kernel
def find_peaks(task: Task, values: Array, out: Array) -> None:
    start, stop = span(task, values.shape[1])
    for line in range(len(values)):
        part = values[line, start:stop]
        peak = 0
        for row in range(len(part)):
            peak = larger(peak, magnitude(part[row]))
        out[task.number, line] = float_of(peak)


@kernel
def add_up(
    task: Task, values: Array, groups: Array | None, peaks: Array, row_bits: int, out: Array
) -> None:
    """`out[task, line, group]` gets the high and low sums of a line of `values`."""
    start, stop = span(task, values.shape[1])
    for line in range(len(values)):
        coarse, fine = grids(peaks[line], row_bits)
        part, sums = values[line, start:stop], out[task.number, line]
        if groups is None:
            high_sum = low_sum = 0.0
            for row in range(len(part)):
                high, low = cut(part[row], coarse, fine)
                high_sum, low_sum = add_freely(high_sum, high), add_freely(low_sum, low)
            sums[0, 0], sums[0, 1] = high_sum, low_sum
        else:
            members = groups[start:stop]
            for row in range(len(part)):
                add_lanes(sums, 2 * np.int64(members[row]), cut(part[row], coarse, fine))
