"""exp in plain arithmetic: it vectorises, and gives the same bits on every machine."""

from anyboost.runtime.intrinsics import bits_of, float_of, larger, smaller
from anyboost.runtime.kernel import inline

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52


@inline
def exp(x: float) -> float:
    """Within a few units in the last place; the argument is clipped to ±700."""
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
