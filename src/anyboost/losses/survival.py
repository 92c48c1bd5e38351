"""The likelihoods of survival: Cox's, and the accelerated failure time model's.

Both take late entry. The second also takes any censoring, and one of the families in `LIFETIMES`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyboost.data.outcomes import entries_of
from anyboost.losses.labels import softplus
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, starts_of

_RANGE = 300.0  # how far a score may fall below the highest, so that no square of a sum is zero
_NARROWEST = 1e-6  # an interval shorter than this share of its time counts as an exact time
# In scales: where a row's loss stops growing, and what stands for infinity.
_REACH, _FAR = 15.0, 100.0
_LEAST_SCALE, _MOST_SCALE, _MOST_STEPS = 1e-3, 1e3, 30
# (x + 4) times Mills's ratio, as a polynomial in (x - 4) / (x + 4): a Chebyshev interpolant whose
# relative error is 3e-12. SciPy's functions differ in the last place between systems.
_MILLS = (
    1.3577882782556117e-06, -2.0065908756805584e-07, -1.307388174609514e-05,
    1.2302552931942046e-07, 8.667750410040753e-05, -3.567008562299634e-06, -0.0005786251762458505,
    0.00033372269893305884, 0.004087694899094885, -0.008722169391943702, -0.01890043100887695,
    0.15139174707845604, -0.46754096393652, 0.9704095555809137, -1.5237709108127209,
    1.893219063302932,
)  # fmt: skip


class RiskSets:
    """Right-censored rows, sorted by time once so that all their risk sets take O(n) to sum.

    The partial likelihood has a term for each event. Of d events at one time, the k-th term takes
    k / d of their hazards out of its risk set, and weighs their mean weight.
    """

    def __init__(self, bounds: Array) -> None:
        self.is_event = bounds[:, 1] < np.inf
        self.times, ties = np.unique(bounds[self.is_event, 0], return_counts=True)
        #: For each row, how many of the `times` it lasted until.
        self.reached = np.searchsorted(self.times, bounds[:, 0], "right")
        #: For each row, how many of those had passed before it entered.
        self._missed = np.searchsorted(self.times, entries_of(bounds), "right")
        self._time_of_term = np.arange(len(ties)).repeat(ties)
        self._ties, firsts = ties.repeat(ties), starts_of(ties)[:-1].repeat(ties)
        self.fractions = (np.arange(len(firsts)) - firsts) / self._ties

    def terms(self, hazards: Array, weight: Array) -> tuple[Array, Array]:
        """Return each term's weight, and the sum of the weighted `hazards` in its risk set."""

        def at_times(values: Array, places: Array = self.reached) -> Array:
            return np.bincount(places, values, len(self.times) + 1)[1:]

        changes = at_times(hazards) - at_times(hazards, self._missed)
        tied = at_times(hazards * self.is_event)[self._time_of_term]
        # Taking late rows off a sum may round it below its own events' part.
        at_risk = np.maximum(changes[::-1].cumsum()[::-1][self._time_of_term], tied)
        weights = at_times(weight * self.is_event)[self._time_of_term] / self._ties
        return weights, at_risk - self.fractions * tied

    def by_time(self, values: Array) -> Array:
        """Return the sums of a value for each term: zero, and then one for each of the `times`."""
        return np.bincount(self._time_of_term + 1, values, len(self.times) + 1)

    def by_row(self, values: Array, absent: Array) -> Array:
        """Sum each row's terms. An event lacks the share `absent` of its own time's terms."""
        lacking = self.by_time(values * absent)[self.reached] * self.is_event
        totals = self.by_time(values).cumsum()
        return totals[self.reached] - totals[self._missed] - lacking


class Cox:
    """A `Loss`: the negative log partial likelihood, with Efron's treatment of ties.

    A score is the log of a relative hazard. `y` has the bounds of `data.outcomes`, with no left or
    interval censoring.
    """

    n_outputs = 1
    couples_rows = True
    largest_step = 2.0

    def prepare_targets(self, y: Array) -> RiskSets:
        return RiskSets(y)

    def initial_scores(self, y: Array, weight: Array) -> float:
        return 0.0  # a constant changes nothing

    def value(self, y: RiskSets, score: Array, weight: Array) -> float:
        score = _below_highest(score)
        weights, sums = y.terms(weight * portable.exp(score), weight)
        return float((weights * portable.log(sums)).sum() - (weight * score * y.is_event).sum())

    def derivatives(self, y: RiskSets, score: Array, weight: Array) -> tuple[Array, Array]:
        hazards = weight * portable.exp(_below_highest(score))
        (weights, sums), fractions = y.terms(hazards, weight), y.fractions
        expected = hazards * y.by_row(weights / sums, fractions)
        squares = y.by_row(weights / sums / sums, fractions * (2 - fractions))
        return expected - weight * y.is_event, expected - hazards * hazards * squares


def cumulative_hazard(bounds: Array, score: Array, weight: Array) -> tuple[Array, Array]:
    """Return the times of events, and the log cumulative hazard at each for a score of 0."""
    sets = RiskSets(bounds)
    weights, sums = sets.terms(weight * portable.exp(_below_highest(score)), weight)
    return sets.times, portable.log(sets.by_time(weights / sums)[1:].cumsum()) - score.max()


def _below_highest(score: Array) -> Array:
    return np.maximum(score - score.max(), -_RANGE)


class LifetimeFamily(NamedTuple):
    """A standard distribution of the logarithm of the time, as functions of finite values."""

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


def _logistic_loss(z: Array) -> tuple[Array, Array, Array]:
    log_survival = -softplus(z)
    loss = -z - 2 * log_survival
    return loss, 1 - 2 * portable.exp(log_survival), 2 * portable.exp(-loss)


def _extreme_loss(z: Array) -> tuple[Array, Array, Array]:
    power = portable.exp(z)
    return power - z, power - 1, power


LIFETIMES = {
    "lognormal": LifetimeFamily(_normal_log_survival, _normal_loss),
    "loglogistic": LifetimeFamily(lambda z: -softplus(z), _logistic_loss),
    "weibull": LifetimeFamily(lambda z: -portable.exp(z), _extreme_loss, -np.euler_gamma),
}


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
