"""What the forecasts of the held-out periods show: their errors, and how to calibrate others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyboost.forecast.calibration import Misses, StepCalibration
from anyboost.forecast.predictor import Predictor
from anyboost.forecast.samples import Sample
from anyboost.model.model import Model
from anyboost.utils.arrays import Array

COVERAGE = 0.8  # of the backtest's intervals, and of others by default
# The backtest's model has seen less than the final one, which has seen the held periods. The errors
# to come lie between theirs (Efron's .632 rule), and this much of the way to the final model's.
_FINAL_SHARE = 0.2
_LEAST_CALIBRATED = 50  # outcomes, for forecasts of zero to have a calibration of their own


class Backtest(NamedTuple):
    """The columns of `backtest_`."""

    step: Array
    forecasts: Array
    error: Array
    seasonal_naive_error: Array
    coverage: Array

    def overall(self, column: Array) -> float:
        """Return a column's mean over all the forecasts."""
        return float(np.average(column, weights=self.forecasts))


def calibrate(tested: Predictor, held: Sample, final: Model) -> tuple[StepCalibration, ...]:
    """Return the calibrations for a `final` model of the median, from a tested model's errors."""
    return _calibrations(*_misses(tested, held, final))


def _misses(predictor: Predictor, held: Sample, final: Model | None = None) -> tuple[Misses, Array]:
    """Return how the forecasts of held cases missed, and whether each one's median is zero."""
    examples, medians = held.examples, predictor.medians(held.examples)
    if final is not None:
        medians.distances += _FINAL_SHARE * (final.predict(examples.matrix) - medians.distances)
    errors, (below, above) = medians.errors(held.outcomes), medians.widths(predictor.widths)
    is_signed = examples.zero < 0
    room = np.where(is_signed, np.inf, -medians.errors(np.maximum(examples.zero, 0)) / below)
    misses = Misses(errors / above, -errors / below, room, held.cases.steps, held.cells)
    return misses, medians.is_zero


def _calibrations(misses: Misses, is_zero: Array) -> tuple[StepCalibration, ...]:
    kinds = misses.take(~is_zero), misses.take(is_zero)
    return tuple(
        StepCalibration.measure(one if one.outcomes >= _LEAST_CALIBRATED else misses)
        for one in kinds
    )


def backtest(predictor: Predictor, held: Sample) -> Backtest:
    """Score the held cases. Each half of them gets intervals that were calibrated on the other."""
    cases, outcomes = held.cases, held.outcomes
    (misses, is_zero), is_inside = _misses(predictor, held), np.full(len(cases), np.nan)
    last = np.zeros(cases.series.max() + 1, np.int64)
    np.maximum.at(last, cases.series, cases.origins)
    ages = last[cases.series] - cases.origins
    is_late = (ages <= np.median(ages)) if ages.any() else cases.series % 2 == 0
    for half in (is_late, ~is_late) if 0 < is_late.sum() < len(cases) else ():
        own = replace(predictor, calibrations=_calibrations(misses.take(~half), is_zero[~half]))
        levels = (1 - COVERAGE) / 2, (1 + COVERAGE) / 2
        lower, upper = own.quantiles(own.medians(held.examples[half]), levels).T
        is_inside[half] = (lower <= outcomes[half]) & (outcomes[half] <= upper)

    steps, groups, counts = np.unique(cases.steps, return_inverse=True, return_counts=True)

    def by_step(forecasts: Array) -> Array:
        if predictor.mean is None:
            return np.bincount(groups, np.abs(forecasts - outcomes)) / counts
        return np.sqrt(np.bincount(groups, (forecasts - outcomes) ** 2) / counts)

    points = predictor.point(predictor.medians(held.examples))
    errors = by_step(points), by_step(held.examples.naive)
    return Backtest(steps, counts, *errors, np.bincount(groups, is_inside) / counts)
