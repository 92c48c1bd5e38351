"""Cox's partial likelihood, with Efron's treatment of ties."""

import numpy as np

from anyboost.data.outcomes import entries_of
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, starts_of

_RANGE = 300.0  # how far a score may fall below the highest, so that no square of a sum is zero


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

        def by_time(values: Array, places: Array = self.reached) -> Array:
            return np.bincount(places, values, len(self.times) + 1)[1:]

        changes = by_time(hazards) - by_time(hazards, self._missed)
        tied = by_time(hazards * self.is_event)[self._time_of_term]
        # Taking late rows off a sum may round it below its own events' part.
        at_risk = np.maximum(changes[::-1].cumsum()[::-1][self._time_of_term], tied)
        weights = by_time(weight * self.is_event)[self._time_of_term] / self._ties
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
    """A `Loss`: the negative log partial likelihood. A score is the log of a relative hazard.

    `y` has the bounds of `data.outcomes`, with no left or interval censoring.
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
