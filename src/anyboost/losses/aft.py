"""The accelerated failure time model, for exact times, any censoring, and late entry."""

from typing import NamedTuple

import numpy as np

from anyboost.losses.lifetimes import LIFETIMES
from anyboost.parallel import portable
from anyboost.utils.arrays import Array

_NARROWEST = 1e-6  # an interval shorter than this share of its time counts as an exact time
# In scales: where a row's loss stops growing, and what stands for infinity.
_REACH, _FAR = 15.0, 100.0
_LEAST_SCALE, _MOST_SCALE, _MOST_STEPS = 1e-3, 1e3, 30


class LogTimes:
    """The logarithms of the rows' bounds, with the rows of exact times apart from the censored."""

    def __init__(self, bounds: Array) -> None:
        logarithms = portable.log(bounds[:, :2].T)
        is_exact = bounds[:, 1] <= bounds[:, 0] * (1 + _NARROWEST)
        self.exact, self.censored = np.flatnonzero(is_exact), np.flatnonzero(~is_exact)
        self.times, self.bounds = logarithms[1, is_exact], logarithms[:, ~is_exact]
        self.late = np.flatnonzero(bounds[:, 2:].any(axis=1))
        #: For the rows that enter late: when, and the time that they are known to have reached.
        self.entries, self.reached = portable.log(bounds[self.late][:, [-1, 0]].T)
        is_finite = np.isfinite(logarithms)
        #: The middle of each row's finite bounds, and whether it has any.
        self.middles = np.where(is_finite, logarithms, 0).sum(0) / np.maximum(is_finite.sum(0), 1)
        self.is_known = is_finite.any(axis=0)


class _Terms(NamedTuple):
    """Each row's loss in standardised log times, less the log scale that an exact time adds."""

    value: Array
    slope: Array  # under a shift of the times
    curvature: Array
    stretch_slope: Array  # under a multiple of them, at a multiple of one
    stretch_curvature: Array


class AcceleratedFailureTime:
    """A `Loss`: the negative log-likelihood of log(time) = -score + scale * error.

    All the rows share one scale, which is the best one for their scores: this is the profile
    likelihood, whose gradient is that at a fixed scale. The Hessian is that at a fixed scale too.
    The likelihood of a row that enters late is conditional on its having lasted until then.
    `y` has the bounds of `data.outcomes`, and `distribution` is a key of `LIFETIMES`.
    """

    n_outputs = 1
    couples_rows = True
    largest_step = 2.0

    def __init__(self, distribution: str) -> None:
        self._family = LIFETIMES[distribution]

    def prepare_targets(self, y: Array) -> LogTimes:
        return LogTimes(y)

    def initial_scores(self, y: Array, weight: Array) -> float:
        logs = LogTimes(y)
        score = -float(np.average(logs.middles, weights=weight * logs.is_known))
        for _ in range(_MOST_STEPS):
            scale, terms = self._profile(logs, np.full(len(y), score), weight)
            step = (weight * terms.slope).sum() / max((weight * terms.curvature).sum(), 1e-300)
            score -= scale * float(np.clip(step, -1, 1))
            if abs(step) < 1e-6:
                break
        return score

    def value(self, y: LogTimes, score: Array, weight: Array) -> float:
        scale, terms = self._profile(y, score, weight)
        return float((weight * terms.value).sum() + weight[y.exact].sum() * portable.log(scale))

    def derivatives(self, y: LogTimes, score: Array, weight: Array) -> tuple[Array, Array]:
        scale, terms = self._profile(y, score, weight)
        return weight * terms.slope / scale, weight * terms.curvature / (scale * scale)

    def scale(self, bounds: Array, score: Array, weight: Array) -> float:
        """Return the most likely scale of these rows' errors."""
        return self._profile(LogTimes(bounds), score, weight)[0]

    def _profile(self, y: LogTimes, score: Array, weight: Array) -> tuple[float, _Terms]:
        """Find the best scale by Newton's method on its inverse, within a closing bracket.

        The loss is convex in that inverse, unless rows enter late.
        """
        exact, errors = weight[y.exact].sum(), (y.middles + score) * y.is_known
        better = float(np.sqrt(np.average(errors * errors, weights=weight)))
        low, high = 0.0, np.inf
        for _ in range(_MOST_STEPS):
            scale = min(max(better, _LEAST_SCALE), _MOST_SCALE)
            terms = self._terms(y, score, scale)
            slope = (weight * terms.stretch_slope).sum() - exact
            step = slope / max((weight * terms.stretch_curvature).sum() + exact, 1e-300)
            if abs(step) < 1e-6 or scale == (_MOST_SCALE if step > 0 else _LEAST_SCALE):
                break
            low, high = (scale, high) if step > 0 else (low, scale)
            better = scale / float(np.clip(1 - step, 0.25, 4))
            if not low < better < high:
                better = float(np.sqrt(low * high))
        return scale, terms

    def _terms(self, y: LogTimes, score: Array, scale: float) -> _Terms:
        terms = np.empty((len(_Terms._fields), len(score)))
        z = ((y.times + score[y.exact]) / scale).clip(-_REACH, _REACH)
        value, slope, curvature = self._family.density_loss(z)
        terms[:, y.exact] = value, slope, curvature, z * slope, z * z * curvature

        terms[:, y.censored] = self._interval_terms((y.bounds + score[y.censored]) / scale)
        if len(y.late):
            z = (y.entries + score[y.late]) / scale
            # An entry moves as far as its row's time did, when that was brought within reach.
            z -= np.maximum((y.reached + score[y.late]) / scale - _REACH, 0)
            terms[:, y.late] -= self._interval_terms(np.stack([z, np.full(len(z), np.inf)]))
        return _Terms(*terms)

    def _interval_terms(self, z: Array) -> _Terms:
        """Return the terms of events between two standardised log times, (2, rows)."""
        z = (z - np.maximum(z[0] - _REACH, 0) - np.minimum(z[1] + _REACH, 0)).clip(-_FAR, _FAR)
        beyond_lower, beyond_upper = self._family.log_survival(z)
        value = -beyond_lower - portable.log(-portable.expm1(beyond_upper - beyond_lower))
        losses, slopes, _ = self._family.density_loss(z)
        # The density at each bound over the interval's probability, negative at the upper one.
        ratios = portable.exp(value - losses) * [[1], [-1]]
        slope, stretch = ratios.sum(axis=0), (ratios * z).sum(axis=0)
        bends = ratios * slopes
        curvatures = slope * slope - bends.sum(0), stretch * stretch - (bends * z * z).sum(0)
        return _Terms(value, slope, curvatures[0], stretch, curvatures[1])
