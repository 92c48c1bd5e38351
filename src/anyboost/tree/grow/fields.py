"""The fields of a stored histogram's entries: a gradient sum, a Hessian sum and a count of rows.

If the sums of all the rows fit in one packed gradient, an entry is that one integer, which halves
the memory to move. Otherwise it is two: the gradient, and the Hessian above the count. Either way,
entries can be added and subtracted before their fields are read.
"""

from typing import NamedTuple

from anyboost.jit.kernel import inline
from anyboost.tree.grow.state import Plan
from anyboost.utils.arrays import Array

_COUNT_BITS = 14  # of a packed gradient whose sums are widened
_ROW_BITS = 6  # sums stay packed only if that leaves a row's derivatives about so many bits each


class Fields(NamedTuple):
    """Where the fields are. These are also fields of a `Plan`, which documents them."""

    hessian_shift: int
    gradient_shift: int
    stays_packed: int
    count_bits: int
    stored_gradient_shift: int
    stored_hessian_shift: int
    stored_hessian_mask: int


def lay_out(total_rows: int, has_hessian: bool) -> Fields:
    """A constant Hessian needs no field of its own, as the count stands for it."""
    count_bits = total_rows.bit_length()
    stays_packed = (63 - count_bits) // (1 + has_hessian) >= count_bits + _ROW_BITS
    low = count_bits if stays_packed else min(count_bits, _COUNT_BITS)
    high = low + has_hessian * (63 - low) // 2
    hessian_end = (high if stays_packed else 63) if has_hessian else count_bits
    stored = high * stays_packed, count_bits * has_hessian, (1 << hessian_end) - 1
    return Fields(low, high, stays_packed, count_bits, *stored)


@inline
def gradient_in(plan: Plan, entry: int) -> int:
    """The gradient sum, from an entry at `GRADIENT`."""
    return entry >> plan.stored_gradient_shift


@inline
def hessian_in(plan: Plan, entry: int) -> int:
    """The Hessian sum, from an entry at `HESSIAN`."""
    return (entry & plan.stored_hessian_mask) >> plan.stored_hessian_shift


@inline
def rows_in(plan: Plan, entry: int) -> int:
    """The count, from an entry at `HESSIAN`."""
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
