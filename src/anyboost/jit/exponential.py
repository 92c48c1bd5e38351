"""exp and log in plain arithmetic: they vectorise, and give the same bits on every machine."""

import numpy as np

from anyboost.jit.intrinsics import bits_of, float_of, larger, smaller
from anyboost.jit.kernel import inline

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
_LEAST_NORMAL = 2.0**-1022
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def exp(x: float) -> float:
    """Return exp(x) within a few units in the last place. The argument is clipped to ±700."""
    x = smaller(700.0, larger(-700.0, x))
    shifted = x * _LOG2_E + _ROUNDER
    power = shifted - _ROUNDER
    r = x - power * _LN2_HIGH - power * _LN2_LOW
    # Taylor's series to degree 12, in short independent chains.
    r2 = r * r
    r4 = r2 * r2
    low = r + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    series = 1.0 + (low + r4 * (middle + r4 * (high + r4 * (1 / 479001600))))
    return series * float_of((bits_of(shifted) + 1023) << 52)


@inline
def log(x: float) -> float:
    """Return log(x) within a few units in the last place, for any float."""
    subnormal = x < _LEAST_NORMAL
    bits = bits_of(x * 2.0**54 if subnormal else x)
    # x is 2**power * (1 + f), with 1 + f between √½ and √2.
    power = (bits - _SQRT_HALF_BITS) >> 52
    f = float_of(bits - (power << 52)) - 1
    k = np.int32(power) - (54.0 if subnormal else 0.0)
    # log(1 + f) is 2 atanh(s), by its series; 2s is f - sf, of which f is exact.
    s = f / (2 + f)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    middle = (2 / 11 + s2 * (2 / 13)) + s4 * (2 / 15 + s2 * (2 / 17))
    series = s2 * (low + s8 * (middle + s8 * (2 / 19 + s2 * (2 / 21))))
    result = k * _LN2_HIGH + (f - (s * (f - series) - k * _LN2_LOW))
    special = -np.inf if x == 0 else (x if x > 0 else np.nan)
    return result if (x > 0) & (x < np.inf) else special


@inline
def log1p(x: float) -> float:
    """Return log(1 + x), with a first-order correction for the rounding of the sum."""
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    return log(rounded) + (correction if abs(correction) < 1 else 0.0)
