"""Round numbers, which a model keeps in place of values that a single training row may have had."""

import numpy as np

from anyboost.utils.arrays import Array

# From their spellings, as a power that is computed may differ between platforms.
_POWERS = np.array([float(f"1e{power}") for power in range(-307, 309)])


def power_of_ten(sizes: Array) -> Array:
    """Return the greatest power of ten that is at most each positive size."""
    return _POWERS[(_POWERS.searchsorted(sizes, "right") - 1).clip(0)]


def widened(low: Array, high: Array) -> tuple[Array, Array]:
    """Return finite ranges with their ends moved outwards, to the first digit of their widths."""
    step = power_of_ten(high - low)
    step = np.where(low < high, step, 1)
    lower, higher = np.floor(low / step) * step, np.ceil(high / step) * step
    return np.minimum(low, lower) + 0.0, np.maximum(high, higher) + 0.0


def to_leading_bits(values: Array, bits: int) -> Array:
    """Return the values rounded to so many significant binary digits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(fractions, bits)), exponents - bits)
