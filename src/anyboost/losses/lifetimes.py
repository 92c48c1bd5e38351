"""Families of lifetimes, each as the standard distribution of the logarithm of the time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyboost.parallel import portable
from anyboost.utils.arrays import Array

# (x + 4) times Mills's ratio, as a polynomial in (x - 4) / (x + 4): a Chebyshev interpolant whose
# relative error is 3e-12. SciPy's functions differ in the last place between systems.
_MILLS = (
    1.3577882782556117e-06, -2.0065908756805584e-07, -1.307388174609514e-05,
    1.2302552931942046e-07, 8.667750410040753e-05, -3.567008562299634e-06, -0.0005786251762458505,
    0.00033372269893305884, 0.004087694899094885, -0.008722169391943702, -0.01890043100887695,
    0.15139174707845604, -0.46754096393652, 0.9704095555809137, -1.5237709108127209,
    1.893219063302932,
)  # fmt: skip


class LifetimeFamily(NamedTuple):
    """Functions of finite standardised log times."""

    log_survival: Callable[[Array], Array]
    density_loss: Callable[[Array], tuple[Array, Array, Array]]  # -log f, with two derivatives
    mean: float = 0.0


def _normal_log_survival(z: Array) -> Array:
    size = np.abs(z)
    ratio = np.polyval(_MILLS, (size - 4) / (size + 4)) / (size + 4)
    log_tail = portable.log(ratio) - z * z / 2 - portable.HALF_LOG_TWO_PI
    below = z < 0
    log_tail[below] = portable.log1p(-portable.exp(log_tail[below]))
    return log_tail


def _normal_loss(z: Array) -> tuple[Array, Array, Array]:
    return z * z / 2 + portable.HALF_LOG_TWO_PI, z, np.ones_like(z)


def _logistic_log_survival(z: Array) -> Array:
    return -np.maximum(z, 0) - portable.log1p(portable.exp(-np.abs(z)))


def _logistic_loss(z: Array) -> tuple[Array, Array, Array]:
    log_survival = _logistic_log_survival(z)
    loss = -z - 2 * log_survival
    return loss, 1 - 2 * portable.exp(log_survival), 2 * portable.exp(-loss)


def _extreme_loss(z: Array) -> tuple[Array, Array, Array]:
    power = portable.exp(z)
    return power - z, power - 1, power


LIFETIMES = {
    "lognormal": LifetimeFamily(_normal_log_survival, _normal_loss),
    "loglogistic": LifetimeFamily(_logistic_log_survival, _logistic_loss),
    "weibull": LifetimeFamily(lambda z: -portable.exp(z), _extreme_loss, -np.euler_gamma),
}
