"""Proper scoring rules for predicted distributions (Gneiting and Raftery 2007)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anyboost.data import targets
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule
from anyboost.utils.text import listing

special, stats = LazyModule("scipy.special"), LazyModule("scipy.stats")
_LOG_STEP = 0.25
_LOG_GRID = np.arange(-18, 18, _LOG_STEP)


def negative_log_likelihood(
    y: ArrayLike, distribution: Any, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean negative logarithm of the density, or of a count's probability. Lower is better.

    Parameters
    ----------
    y : array-like of shape (rows,)
        The true targets.
    distribution : frozen SciPy distribution
        With parameters for each row, as `predict_distribution` gives it.
    sample_weight : array-like of shape (rows,), optional
        Each row's weight in the mean.
    """
    log_density = getattr(distribution, "logpdf", None) or distribution.logpmf
    return _mean(lambda checked: -log_density(checked), y, distribution, sample_weight)


def crps(y: ArrayLike, distribution: Any, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean continuous ranked probability score, in the target's unit. Lower is better.

    It is the absolute error of a forecast that has no spread, and minds outliers no more.

    Parameters
    ----------
    y : array-like of shape (rows,)
        The true targets.
    distribution : frozen SciPy distribution
        A `norm`, `lognorm`, `t` or `nbinom`, as `predict_distribution` gives it.
    sample_weight : array-like of shape (rows,), optional
        Each row's weight in the mean.
    """
    return _mean(lambda checked: _crps(checked, distribution), y, distribution, sample_weight)


def _mean(score: Callable[[Array], Array], y: Any, distribution: Any, weight: Any) -> float:
    shape = np.broadcast(0, *distribution.args, *distribution.kwds.values()).shape
    y = targets.as_numbers(targets.as_array(y, "y", shape[0] if shape else len(y)), "y")
    return float(np.average(score(y), weights=targets.as_weights(weight, len(y))))


def _crps(y: Array, distribution: Any) -> Array:
    """Each row's E|X - y| - E|X - X'| / 2, where X and X' are drawn from its distribution."""
    family = distribution.dist
    if family.name not in _STANDARD_CRPS:
        raise ValueError(f"crps knows {listing(_STANDARD_CRPS)}, but not {family.name!r}")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, distribution.args, strict=False)) | distribution.kwds
    given = {name: np.asarray(value, float) for name, value in given.items()}
    location, scale = given.pop("loc", 0), given.pop("scale", 1)
    return scale * _STANDARD_CRPS[family.name]((y - location) / scale, **given)


def _normal(z: Array) -> Array:
    return z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)


def _lognormal(z: Array, s: Array) -> Array:
    w = np.log(np.maximum(z, 1e-300)) / s
    lower = stats.norm.cdf(w - s) - stats.norm.sf(s / np.sqrt(2))
    return z * (2 * stats.norm.cdf(w) - 1) - 2 * np.exp(s * s / 2) * lower


def _student(z: Array, df: Array) -> Array:
    between = np.sqrt(df) * np.exp(special.betaln(0.5, df - 0.5) - 2 * special.betaln(0.5, df / 2))
    below, density = stats.t.cdf(z, df), stats.t.pdf(z, df)
    return z * (2 * below - 1) + 2 * (density * (df + z * z) - between) / (df - 1)


def _negative_binomial(z: Array, n: Array, p: Array) -> Array:
    mean, cdf = n * (1 - p) / p, stats.nbinom.cdf
    distance = z * (2 * cdf(z, n, p) - 1) - mean * (2 * cdf(z - 1, n + 1, p) - 1)
    # The closed form of the second term needs a hypergeometric function that fails for large n.
    # This integrates the characteristic function instead, by the trapezoid rule on a log scale.
    between, steepness = 0.0, 4 * (1 - p) / (p * p)
    for point in np.exp(_LOG_GRID):
        u = point / np.sqrt(1 + mean / p)
        between -= np.expm1(-n * np.log1p(steepness * u * u / (1 + u * u))) / u
    return distance - between * _LOG_STEP / (2 * np.pi)


_STANDARD_CRPS: dict[str, Callable[..., Array]] = {
    "norm": _normal,
    "lognorm": _lognormal,
    "t": _student,
    "nbinom": _negative_binomial,
}


def _validation_nll(loss: Objective, data: Dataset, scores: Array) -> float:
    family: Any = LINKS[loss.link].distribution  # see `needs_distribution`
    return data.mean(family.value(family.prepare_targets(data.y_by_target[0]), scores.T))


def _validation_crps(loss: Objective, data: Dataset, scores: Array) -> float:
    family: Any = LINKS[loss.link].distribution
    return data.mean(_crps(data.y_by_target[0], family.frozen(scores.T)))


METRICS = (
    ValidationMetric("nll", _validation_nll, needs_distribution=True, is_logarithmic=True),
    ValidationMetric("crps", _validation_crps, needs_distribution=True),
)
