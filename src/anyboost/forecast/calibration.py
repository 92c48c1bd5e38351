"""How far from the median each quantile lies, as measured on forecasts of held-out periods.

A model gives each forecast a width below the median and one above. A quantile lies a multiple of
that width away, which grows with its level, so quantiles never cross. Both sides share the
multiples: a few periods in which all series ran high say nothing of the next ones.
"""

from typing import NamedTuple, Self

import numpy as np

from anyboost.parallel import portable
from anyboost.utils.arrays import Array

#: The chances of falling beyond a quantile, for which multiples are kept.
TAILS = np.array(
    [0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0.025, 0.01, 0.005, 1e-3, 1e-9]
)
_USUAL_TAIL = 0.1  # at which the steps are compared
_LEAST_MISSES = 5  # that a tail must have had to be measured; thinner ones are extrapolated
_MARGIN = 0.5 / _USUAL_TAIL  # tests, which adds one miss to those of the usual interval
_MOST_GROUPS = 6  # of neighbouring steps
_PRIOR_OUTCOMES = 30  # a group with so many counts as much as all the steps together
_LEAST_CALIBRATED = 50  # outcomes, for forecasts of zero to have a calibration of their own


class Misses(NamedTuple):
    """How far each held-out outcome lay from its median, in multiples of the forecast's widths."""

    above: Array  # an upper quantile at a smaller multiple is missed
    below: Array  # and likewise a lower one
    room: Array  # from this multiple on, a lower quantile is at zero, and cannot be missed
    steps: Array
    cells: Array  # of the outcomes, which several forecasts may share
    is_zero: Array  # whether the median is

    def take(self, rows: Array) -> Self:
        return type(self)(*(one[rows] for one in self))

    @property
    def outcomes(self) -> int:
        return len(np.unique(self.cells))

    def multiples(self, tails: Array) -> Array:
        """Return the least multiples at which only these shares of the quantiles are missed."""
        misses = np.sort(np.concatenate([self.above, np.minimum(self.below, self.room)]))
        tried = np.append(0.0, misses[misses > 0])
        missed = len(misses) - np.searchsorted(misses, tried, "right")
        chances = 2 * len(self.room) - np.searchsorted(np.sort(self.room), tried, "right")
        rates = np.minimum.accumulate(missed / chances)
        return tried[np.searchsorted(-rates, -tails)]


class StepCalibration(NamedTuple):
    multiples: Array  # at each of `TAILS`
    steps: Array  # ascending
    factors: Array  # by which the multiples change at those steps

    @classmethod
    def measure(cls, misses: Misses) -> Self:
        thinnest = min(_USUAL_TAIL, _LEAST_MISSES / misses.outcomes)
        # As in conformal prediction, few tests call for a margin. A series' misses come in runs.
        tests = misses.outcomes / max(1, misses.steps.max() / 2)
        multiples = misses.multiples(np.maximum(TAILS, thinnest) * tests / (tests + _MARGIN))
        multiples *= np.maximum(_logit(TAILS) / _logit(thinnest), 1) * (TAILS < 0.5)
        [usual] = misses.multiples(np.array([_USUAL_TAIL]))
        tested = np.unique(misses.steps)
        steps, factors = [], []
        for group in np.array_split(tested, min(len(tested), _MOST_GROUPS)):
            own = misses.take(np.isin(misses.steps, group))
            factor = own.multiples(np.array([_USUAL_TAIL]))[0] / usual if usual else 1.0
            steps.append(group.mean())
            factors.append(1 + (factor - 1) * own.outcomes / (own.outcomes + _PRIOR_OUTCOMES))
        steps.append(tested[-1])
        return cls(multiples, np.array(steps, float), np.array([*factors, factors[-1]]))

    def at(self, level: float, steps: Array) -> Array:
        """Return a quantile's multiples. Beyond the tested steps they grow as a random walk's."""
        multiple = np.interp(_logit(min(level, 1 - level)), _logit(TAILS), self.multiples)
        growth = np.sqrt(np.maximum(steps / self.steps[-1], 1))
        return multiple * np.interp(steps, self.steps, self.factors) * growth


def calibrate(misses: Misses) -> list[StepCalibration]:
    """Return the calibration of the forecasts whose median is not zero, and of those whose is."""
    kinds = misses.take(~misses.is_zero), misses.take(misses.is_zero)
    enough = (one if one.outcomes >= _LEAST_CALIBRATED else misses for one in kinds)
    return [*map(StepCalibration.measure, enough)]


def _logit(tail: Array | float) -> Array:
    return portable.log((1 - tail) / tail)
