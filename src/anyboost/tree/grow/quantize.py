"""Gradient quantisation: derivatives as integers, whose sums are exact in any order.

A row's *packed gradient* is one 64-bit integer: its gradient above its Hessian above a count of
one, so a histogram takes one addition for each value.

If the sums of all the rows fit in one packed gradient, a stored histogram's entry is that one
integer, which halves the memory to move. Otherwise packed gradients are added up only while no
field can overflow, and are then widened to two integers: the gradient, and the Hessian above the
count. Either way, entries can be added and subtracted before their fields are read.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import bits_of, float_of, larger, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext, Stage, reduced
from anyboost.parallel.random import scramble
from anyboost.parallel.sums import ROUNDER, ROUNDER_BITS, add_freely, find_peaks, grids, to_float
from anyboost.tree.grow.state import GRADIENT, HESSIAN, GrowerState, Leaf, Plan
from anyboost.utils.arrays import Array

ABSOLUTE_SUM, HESSIAN_SUM, SQUARE_SUM = range(3)  # of |g|, h and g²

_ROWS_TO_FILL = 2.0**17  # this many average rows fill a field, which leaves room for hard ones
_EXPONENT_BITS = 0x7FF0000000000000
_COUNT_BITS = 14  # of a packed gradient whose sums are widened
_ROW_BITS = 6  # sums stay packed only if that leaves a row's derivatives about so many bits each


class RoundGradients(NamedTuple):
    """A round's derivatives, with what sets their scale."""

    gradient: Array  # (outputs, rows)
    hessian: Array | None  # likewise; None if it is constant
    peaks: Array  # (`GRADIENT` or `HESSIAN`, outputs): the largest magnitudes
    sums: Array  # (3, outputs): `ABSOLUTE_SUM`, `HESSIAN_SUM` and `SQUARE_SUM`
    keys: Array  # (rows,): for stochastic rounding


@inline
def _round(value: float) -> int:
    return bits_of(value + ROUNDER) - ROUNDER_BITS


@inline
def _scale(peak: float, total: float, bits: int, wide_bits: int, rows: int) -> tuple[float, int]:
    """Return the scale of one packed field, and the most that a row then adds to it (see `Leaf`).

    The scale follows the sum, so outliers do not flatten the rest. It is a power of two, so whole
    numbers stay whole.
    """
    if not peak > 1e-280:
        return 1.0, 0
    field = 0.9 * (1 << bits)
    scale = smaller(field * larger(1.0, rows / _ROWS_TO_FILL), 0.9 * (1 << wide_bits)) / total
    scale = float_of(bits_of(smaller(scale, field / 4 / peak)) & _EXPONENT_BITS)
    return scale, 0 if scale * total + rows < 1 << bits else int(scale * peak) + 1


@inline
def set_units(
    plan: Plan, leaf: Leaf, rows: int, peaks: tuple[float, float], sums: tuple[float, float, float]
) -> tuple[float, float]:
    """Set a leaf's units, and return its gradient and Hessian scales. See `RoundGradients`."""
    bits = smaller(63 - plan.gradient_shift, 49)
    wide = bits if plan.stays_packed else 49
    peak, total = peaks[GRADIENT], sums[ABSOLUTE_SUM]
    gradient_scale, leaf.gradient_peak = _scale(peak, total, bits, wide, rows)
    hessian_scale, leaf.hessian_peak = 1.0, 0
    if plan.gradient_shift > plan.hessian_shift:
        bits = plan.gradient_shift - plan.hessian_shift
        wide = bits if plan.stays_packed else smaller(62 - plan.count_bits, 49)
        peak, total = peaks[HESSIAN], sums[HESSIAN_SUM]
        hessian_scale, leaf.hessian_peak = _scale(peak, total, bits, wide, rows)
    leaf.reg_lambda = plan.reg_lambda * hessian_scale
    leaf.reg_alpha = plan.reg_alpha * gradient_scale
    leaf.value_unit = hessian_scale / gradient_scale
    leaf.inverse_bound = leaf.value_unit / plan.leaf_bound
    leaf.gain_unit = leaf.value_unit / gradient_scale / 2
    leaf.variance = sums[SQUARE_SUM] / larger(sums[HESSIAN_SUM], 1e-280) / 2
    return gradient_scale, hessian_scale


@inline
def pack(gradient: float, hessian: float, key: int, shifts: tuple[int, int]) -> int:
    """Pack scaled derivatives, with stochastic rounding. `shifts` are the plan's two."""
    noise, (hessian_shift, gradient_shift) = np.int64(scramble(key)), shifts
    gradient += to_float(noise & 0xFFFF) * 2.0**-16 + (2.0**-17 - 0.5)
    hessian += to_float(noise >> 16) * 2.0**-16 + (2.0**-17 - 0.5)
    return (_round(gradient) << gradient_shift) + (_round(hessian) << hessian_shift) + 1


@inline
def _hessian_at(hessian: Array | None, output: int, row: int, constant: float) -> float:
    return constant if hessian is None else hessian[np.uint64(output), np.uint64(row)]


def peak_stages(
    parallel: ParallelContext, gradient: Array, hessian: Array | None, peaks: Array
) -> list[Stage]:
    """Return stages that fill in `peaks`. The arrays are those of `RoundGradients`."""
    stages = []
    for values, out in zip((gradient, hessian), peaks, strict=True):
        if values is not None:
            parts = np.zeros((parallel.tasks_for(values.size), len(values)))
            stages += reduced(parallel, find_peaks(values, parts), parts, out, is_peak=True)
    return stages


def scale_stages(parallel: ParallelContext, inputs: RoundGradients, total_rows: int) -> list[Stage]:
    """Return stages that fill in `inputs.peaks` and `inputs.sums`."""
    parts = np.zeros((parallel.tasks_for(inputs.gradient.size), *inputs.sums.shape))
    job = _sum_sizes(inputs, (total_rows + 1).bit_length(), parts)
    peaks = peak_stages(parallel, inputs.gradient, inputs.hessian, inputs.peaks)
    return peaks + reduced(parallel, job, parts, inputs.sums)


@kernel
def _sum_sizes(task: Task, inputs: RoundGradients, row_bits: int, out: Array) -> None:
    """Put the task's part of `inputs.sums` in `out`, (tasks, 3, outputs).

    Each value is rounded to a grid that makes the sum exact, which is close enough for a scale.
    """
    start, stop = span(task, inputs.gradient.shape[1])
    sums = out[task.number]
    for output in range(len(inputs.gradient)):
        peak, gradient = inputs.peaks[GRADIENT, output], inputs.gradient[output, start:stop]
        grid, square_grid = grids(peak, row_bits)[0], grids(peak * peak, row_bits)[0]
        hessian_grid = grids(inputs.peaks[HESSIAN, output], row_bits)[0]
        absolute = squares = hessians = 0.0
        for row in range(len(gradient)):
            value, hessian = gradient[row], _hessian_at(inputs.hessian, output, start + row, 1.0)
            absolute = add_freely(absolute, (abs(value) + grid) - grid)
            squares = add_freely(squares, (value * value + square_grid) - square_grid)
            hessians = add_freely(hessians, (hessian + hessian_grid) - hessian_grid)
        sums[ABSOLUTE_SUM, output], sums[SQUARE_SUM, output] = absolute, squares
        sums[HESSIAN_SUM, output] = hessians


@kernel
def quantize(task: Task, state: GrowerState, inputs: RoundGradients, packed: Array) -> None:
    """Fill `packed`, (channels, rows), for the current tree.

    Its channels share one scale, so their gains add up.
    """
    plan = state.plans[0]
    first = plan.tree * len(packed)
    gradient_peak = hessian_peak = absolute = hessians = squares = 0.0
    for output in range(first, first + len(packed)):
        gradient_peak = larger(gradient_peak, inputs.peaks[GRADIENT, output])
        hessian_peak = larger(hessian_peak, inputs.peaks[HESSIAN, output])
        absolute = larger(absolute, inputs.sums[ABSOLUTE_SUM, output])
        hessians = larger(hessians, inputs.sums[HESSIAN_SUM, output])
        squares += inputs.sums[SQUARE_SUM, output]
    # Every task finds the same units; all but the first write them to a spare record at the end.
    gradient_scale, hessian_scale = set_units(
        plan, state.leaves[-task.number], plan.total_rows, (gradient_peak, hessian_peak),
        (absolute, hessians, squares),
    )  # fmt: skip
    start, stop = span(task, packed.shape[1])
    shifts = plan.hessian_shift, plan.gradient_shift
    for output in range(first, first + len(packed)):
        seed, keys = scramble(plan.seed + output), inputs.keys[start:stop]
        out, gradient = packed[output - first, start:stop], inputs.gradient[output, start:stop]
        for row in range(len(out)):
            hessian = _hessian_at(inputs.hessian, output, start + row, 0.0) * hessian_scale
            out[row] = pack(gradient[row] * gradient_scale, hessian, keys[row] ^ seed, shifts)


def lay_out_fields(plan: Array, total_rows: int, has_hessian: bool) -> None:
    """Say in a `Plan` where the fields are. The count stands for a constant Hessian."""
    count_bits = total_rows.bit_length()
    stays_packed = (63 - count_bits) // (1 + has_hessian) >= count_bits + _ROW_BITS
    low = count_bits if stays_packed else min(count_bits, _COUNT_BITS)
    high = low + has_hessian * (63 - low) // 2
    hessian_end = (high if stays_packed else 63) if has_hessian else count_bits
    plan["hessian_shift"], plan["gradient_shift"] = low, high
    plan["stays_packed"], plan["count_bits"] = stays_packed, count_bits
    plan["stored_gradient_shift"] = high * stays_packed
    plan["stored_hessian_shift"] = count_bits * has_hessian
    plan["stored_hessian_mask"] = (1 << hessian_end) - 1


@inline
def gradient_in(plan: Plan, entry: int) -> int:
    """Return the gradient sum, from an entry at `GRADIENT`."""
    return entry >> plan.stored_gradient_shift


@inline
def hessian_in(plan: Plan, entry: int) -> int:
    """Return the Hessian sum, from an entry at `HESSIAN`."""
    return (entry & plan.stored_hessian_mask) >> plan.stored_hessian_shift


@inline
def rows_in(plan: Plan, entry: int) -> int:
    """Return the count, from an entry at `HESSIAN`."""
    return entry & ((1 << plan.count_bits) - 1)


@inline
def widen(plan: Plan, sums: Array, is_first: bool, gradients: Array, hessians: Array) -> None:
    """Unpack sums into entries of two integers: in place of their content at first, then added."""
    low, high, shift = plan.hessian_shift, plan.gradient_shift, plan.stored_hessian_shift
    count_mask, below = (1 << low) - 1, (1 << high) - 1
    for index in range(len(gradients)):
        gradient = sums[index] >> high
        hessian = ((sums[index] & below) >> low << shift) + (sums[index] & count_mask)
        if is_first:
            gradients[index], hessians[index] = gradient, hessian
        else:
            gradients[index] += gradient
            hessians[index] += hessian
