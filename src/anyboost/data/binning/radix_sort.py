"""A radix sort of floats. It is quick on the few distinct bits of most tables' numbers."""

import numpy as np

from anyboost.jit.intrinsics import pointer
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array

_FEWEST_BITS, _MOST_BITS = 5, 11  # of a digit


@inline
def _digit(bits: int, shift: int, mask: int) -> int:
    """Negative floats' bits fall as they rise, so those are flipped. This drops the sign."""
    return ((bits ^ (bits >> 63)) >> shift) & mask


@inline
def _sort_by_digit(given: Array, shift: int, digit_bits: int, counts: Array, out: Array) -> None:
    """One stable pass. The highest bit of its bucket is the sign if the digit reaches that."""
    sign_place, buckets = 8 * given.itemsize - 1 - shift, 1 << digit_bits
    sign = 1 << sign_place if sign_place < digit_bits else 0
    places, target, mask, total = pointer(counts, 0), pointer(out, 0), buckets - 1, 0
    for bucket in range(buckets):
        places[bucket] = 0
    for bits in given:
        places[_digit(bits, shift, mask) | (sign if bits >= 0 else 0)] += 1
    for bucket in range(buckets):
        places[bucket], total = total, total + places[bucket]
    for bits in given:
        bucket = _digit(bits, shift, mask) | (sign if bits >= 0 else 0)
        target[places[bucket]] = bits
        places[bucket] += 1


@kernel
def _sort_runs(task: Task, values: Array, lengths: Array, spare: Array, counts: Array) -> None:
    """`values` holds floats as signed integers. `spare` is as long as the longest run."""
    start = 0
    for length in lengths:
        run, varying, digit_bits, shift = values[start : start + length], 0, _FEWEST_BITS, 0
        for index in range(length):
            varying |= run[index] ^ run[0]
        while digit_bits < _MOST_BITS and 8 << digit_bits < length:
            digit_bits += 1
        given, out, passes = run, spare[:length], 0
        while shift < 8 * values.itemsize and varying >> shift:
            if varying >> shift & 1:
                _sort_by_digit(given, shift, digit_bits, counts, out)
                given, out, passes, shift = out, given, passes + 1, shift + digit_bits - 1
            shift += 1
        for index in range(length * (passes & 1)):
            run[index] = given[index]
        start += length


def sort_runs(values: Array, lengths: Array, spare: Array) -> None:
    """Sort consecutive runs of floats, none NaN, in place. `spare` has room for the longest."""
    integers = f"i{values.itemsize}"
    counts = np.empty(1 << _MOST_BITS, np.uint32)
    _sort_runs(values.view(integers), lengths, spare.view(integers), counts)()
