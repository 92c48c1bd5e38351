"""Functions of arrays that give the same bits on every machine.

NumPy's and the C library's differ in the last place between CPUs and systems, so whatever decides
a model uses these. They never warn, and all but `log_gamma` and `digamma` are within a few units
in the last place.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anyboost.jit import exponential
from anyboost.jit.intrinsics import interleave
from anyboost.jit.kernel import Kernel, Task, kernel
from anyboost.utils.arrays import Array

LN2 = 0.6931471805599453
HALF_LOG_TWO_PI = 0.9189385332046728
_SHIFT = 8  # the gamma functions move their argument up by this, and then sum Stirling's series


@kernel
def _exp(task: Task, values: Array) -> None:
    """Take the exponential, which is zero below -700 and infinite above 700."""
    for at in range(len(values)):
        x = values[at]
        values[at] = exponential.exp(x) * (0.0 if x < -700 else (np.inf if x > 700 else 1.0))
        interleave()


@kernel
def _log(task: Task, values: Array) -> None:
    for at in range(len(values)):
        values[at] = exponential.log(values[at])


@kernel
def _log1p(task: Task, values: Array) -> None:
    for at in range(len(values)):
        values[at] = exponential.log1p(values[at])


@kernel
def _expm1(task: Task, values: Array) -> None:
    for at in range(len(values)):
        x = values[at]
        rounded = exponential.exp(x)
        # Kahan's method: near zero, the rounding of exp cancels in this ratio.
        near_zero = x if rounded == 1 else (rounded - 1) * (x / exponential.log(rounded))
        values[at] = near_zero if abs(x) < 1 else (np.inf if x > 700 else rounded - 1)


def _apply(in_place: Kernel, values: ArrayLike) -> Any:
    out = np.array(values, np.float64, order="C")
    in_place(out.reshape(-1))()
    return out[()]


exp = partial(_apply, _exp)
expm1 = partial(_apply, _expm1)
log = partial(_apply, _log)
log1p = partial(_apply, _log1p)


def exp2(values: Array) -> Array:
    """Return two to these powers, exactly for whole numbers."""
    whole = np.rint(values).clip(-2000, 2000)
    return np.ldexp(exp((values - whole) * LN2), whole.astype(np.int32))


def arctanh(values: Array) -> Array:
    return (log1p(values) - log1p(-values)) / 2


def log_gamma(x: Array) -> Any:
    """Return log Γ(x) for positive x, to about 1e-12, as `digamma` does its derivative."""
    far = x + _SHIFT
    s = 1 / (far * far)
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / far
    ratio = x / far  # of the skipped factors to `far`, which cannot overflow
    for step in range(1, _SHIFT):
        ratio *= (x + step) / far
    return (x - 0.5) * log(far) - far + HALF_LOG_TWO_PI + series - log(ratio)


def digamma(x: Array) -> Any:
    far = x + _SHIFT
    s = 1 / (far * far)
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    total = log(far) - 0.5 / far - series
    for step in range(_SHIFT):
        total -= 1 / (x + step)
    return total
