"""Distributional regression: negative log-likelihoods, every parameter of which is an output.

These are written through the public `Loss` protocol, and fitted by Fisher scoring (as in GAMLSS
and NGBoost). Scores are shaped (rows, outputs): the location, the log scale, then any shape.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from anyboost.losses.protocol import Loss
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.portable import HALF_LOG_TWO_PI, digamma, exp, log, log1p, log_gamma
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule

stats = LazyModule("scipy.stats")  # which serving a model does not need

SCALE = 1  # the output that widens a distribution
_LEAST_SCALE = 1e-3  # of a target's typical distance from the median
_LEAST_DAMPING, _MOST_DAMPING, _MANY_ROWS = 2.0, 5.0, 8000  # see `_set_damping`
_LEAST_DISPERSION = 1e-6  # where the negative binomial is Poisson, and its digammas would cancel
# Added to a shape's information, which vanishes as the shape ceases to matter.
_FREEDOM_DAMPING, _DISPERSION_DAMPING = 0.2, 0.05


class Distribution(Loss):
    """A family of distributions. Its `link` is its name, and gives the mean as the prediction."""

    link: str
    y_columns = 1
    output_links: ClassVar[tuple[str, ...]] = ("identity", "log")
    output_names: ClassVar[tuple[str, ...]]
    default_metric = "nll"
    is_symmetric = True  # so its mean is its first output
    _rescaling_steps, _least_ratio, _damping = 3, 0.25, _LEAST_DAMPING

    def mean(self, score: Array) -> Array:
        """Return each row's mean, (rows, 1)."""
        return score[:, :1]

    def frozen(self, score: Array) -> Any:
        """Return the rows' distributions, as one frozen distribution of SciPy's."""
        raise NotImplementedError

    def best_scale_shift(self, y: Array, score: Array, mean: Callable[[Array], Array]) -> float:
        """Estimate the addition to every log scale that makes these targets most likely.

        It takes Fisher scoring steps in the variance, of which one is exact for a normal.
        """
        moved, shift = score.copy("K"), 0.0
        for _ in range(self._rescaling_steps):
            both = self.gradient(y, moved)[SCALE], self.fisher_information(y, moved)[SCALE]
            slope, information = mean(np.stack(np.broadcast_arrays(*both)))
            shift += log(max(1 - 2 * self._damping * slope / information, self._least_ratio)) / 2
            moved[:, SCALE] = score[:, SCALE] + shift
        return float(shift)

    def _set_damping(self, rows: int) -> None:
        """Count a scale's information several times, so that it learns slower than the location.

        A scale that kept up would shrink where the location overfits, and so draw it further the
        same way. The fewer the rows, the sooner that happens.
        """
        scarcity = np.sqrt(np.sqrt(max(_MANY_ROWS / rows, 1)))
        self._damping = min(_LEAST_DAMPING * scarcity, _MOST_DAMPING)


class Normal(Distribution):
    """The normal distribution.

    Where targets tie, the likelihood grows without bound as the scale shrinks. So training counts
    each target as blurred by a little noise, below which no scale then falls.
    """

    link = "normal"
    output_names: ClassVar[tuple[str, ...]] = ("mean", "log scale")
    _rescaling_steps, _least_ratio, _blur = 1, _LEAST_SCALE**2, 0.0

    def initial_scores(self, y: Array, weight: Array) -> Any:
        self._set_damping(len(y))
        self._blur = _LEAST_SCALE * _median_and_spread(y, weight)[1]
        mean = np.average(y, weights=weight)
        return mean, log(np.average((y - mean) ** 2, weights=weight) + self._blur**2) / 2

    def value(self, y: Array, score: Array) -> Array:
        return HALF_LOG_TWO_PI + score[:, 1] + self._standardised(y, score)[1] / 2

    def gradient(self, y: Array, score: Array) -> Any:
        slope, square = self._standardised(y, score)
        return slope, 1 - square

    def fisher_information(self, y: Array, score: Array) -> Any:
        return exp(-2 * score[:, 1]), 2 * self._damping

    def frozen(self, score: Array) -> Any:
        return stats.norm(loc=score[:, 0], scale=np.exp(score[:, 1]))

    def _standardised(self, y: Array, score: Array) -> tuple[Array, Array]:
        """Return the error, and its blurred square, each over the square of the scale."""
        error, precision = score[:, 0] - y, exp(-2 * score[:, 1])
        return error * precision, (error * error + self._blur**2) * precision


class LogNormal(Normal):
    """A normal distribution of the target's logarithm."""

    link = "lognormal"
    output_names = ("log median", "log scale")
    is_symmetric = False

    def invalid_targets(self, y: Array) -> Mapping[str, Array]:
        return {"the lognormal loss needs positive targets; with zeros, try tweedie": y <= 0}

    def prepare_targets(self, y: Array) -> Array:
        return log(y)

    def initial_scores(self, y: Array, weight: Array) -> Any:
        return super().initial_scores(log(y), weight)

    def value(self, y: Array, score: Array) -> Array:
        return super().value(y, score) + y

    def mean(self, score: Array) -> Array:
        return np.exp(score[:, 0] + np.exp(2 * score[:, 1]) / 2)[:, None]

    def frozen(self, score: Array) -> Any:
        return stats.lognorm(s=np.exp(score[:, 1]), scale=np.exp(score[:, 0]))


class StudentT(Normal):
    """Student's t distribution, with more than one degree of freedom, so that it has a mean."""

    link = "student_t"
    output_links = ("identity", "log", "log")
    output_names = ("centre", "log scale", "log (degrees of freedom - 1)")
    _rescaling_steps, _least_ratio = 3, 0.1

    def initial_scores(self, y: Array, weight: Array) -> Any:
        self._set_damping(len(y))
        median, spread = _median_and_spread(y, weight)
        self._blur = _LEAST_SCALE * spread
        return median, log(spread / 0.727), log(4.0)  # the quartile at five degrees of freedom

    def value(self, y: Array, score: Array) -> Array:
        square, freedom = self._standardised(y, score)[1], 1 + exp(score[:, 2])
        constant = log_gamma(freedom / 2) - log_gamma((freedom + 1) / 2) + log(freedom * np.pi) / 2
        return constant + score[:, 1] + (freedom + 1) / 2 * log1p(square / freedom)

    def gradient(self, y: Array, score: Array) -> Any:
        (slope, square), freedom = self._standardised(y, score), 1 + exp(score[:, 2])
        trust = (freedom + 1) / (freedom + square)  # the row's weight in the EM algorithm
        by_freedom = digamma(freedom / 2) - digamma((freedom + 1) / 2) + log1p(square / freedom)
        by_scale = 1 - trust * square
        return trust * slope, by_scale, (freedom - 1) / 2 * (by_freedom + by_scale / freedom)

    def fisher_information(self, y: Array, score: Array) -> Any:
        freedom = 1 + exp(score[:, 2])
        of_centre = exp(-2 * score[:, 1]) * (freedom + 1) / (freedom + 3)
        return of_centre, 2 * self._damping * freedom / (freedom + 3), _FREEDOM_DAMPING

    def frozen(self, score: Array) -> Any:
        return stats.t(df=1 + np.exp(score[:, 2]), loc=score[:, 0], scale=np.exp(score[:, 1]))


class NegativeBinomial(Distribution):
    """Counts whose variance is mean + dispersion * mean² (NB2)."""

    link = "negative_binomial"
    output_links = ("log", "log")
    output_names = ("log mean", "log dispersion")
    is_symmetric = False

    def invalid_targets(self, y: Array) -> Mapping[str, Array]:
        reason = "the negative_binomial loss needs counts; for a rate, give offset=log(exposure)"
        return {reason: (y < 0) | (y % 1 != 0)}

    def initial_scores(self, y: Array, weight: Array) -> Any:
        self._set_damping(len(y))
        mean = max(np.average(y, weights=weight), 1e-9)
        excess = np.average((y - mean) ** 2, weights=weight) - mean
        return log(mean), log(max(excess / mean**2, 0.01 / max(mean, 1)))

    def value(self, y: Array, score: Array) -> Array:
        mean, size = self._mean_and_size(score)
        ways = log_gamma(y + size) - log_gamma(size) - log_gamma(y + 1)
        return (y + size) * log1p(mean / size) - y * (score[:, 0] - log(size)) - ways

    def gradient(self, y: Array, score: Array) -> Any:
        mean, size = self._mean_and_size(score)
        error = (mean - y) / (mean + size)
        by_size = digamma(y + size) - digamma(size) - log1p(mean / size) + error
        return size * error, size * by_size * (1 - _LEAST_DISPERSION * size)

    def fisher_information(self, y: Array, score: Array) -> Any:
        """Use a normal of equal variance for the dispersion, which has no closed form."""
        mean, size = self._mean_and_size(score)
        share = mean / (mean + size)
        return size * share, self._damping * share * share / 2 + _DISPERSION_DAMPING

    def mean(self, score: Array) -> Array:
        return np.exp(score[:, 0])[:, None]

    def frozen(self, score: Array) -> Any:
        mean, size = self._mean_and_size(score)
        return stats.nbinom(n=size, p=size / (size + mean))

    def _mean_and_size(self, score: Array) -> tuple[Array, Array]:
        return exp(score[:, 0]), 1 / (_LEAST_DISPERSION + exp(score[:, 1]))


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    kind.link: kind for kind in (Normal, LogNormal, StudentT, NegativeBinomial)
}


def _median_and_spread(y: Array, weight: Array) -> tuple[float, float]:
    """Return the median, and the median distance from it of the targets that differ from it."""
    quantiles = ParallelContext(1).quantiles
    centre = float(quantiles(y, 0.5, weight)[0])
    spread = float(quantiles(np.abs(y - centre), 0.5, weight * (y != centre))[0])
    return centre, spread or abs(centre) or 1.0
