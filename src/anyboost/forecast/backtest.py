"""What the forecasts of the held-out periods show: their errors, and how to calibrate others."""

from typing import NamedTuple

import numpy as np

from anyboost.forecast.baseline import Recipe
from anyboost.forecast.calibration import Misses, StepCalibration, calibrate
from anyboost.forecast.examples import Sample
from anyboost.forecast.forecasts import Forecasts, Models
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import counted

COVERAGE = 0.8  # of the backtest's intervals, and of others by default
# The backtest's model has seen less than the final one, which has seen the held periods. The errors
# to come lie between theirs (Efron's .632 rule), and this much of the way to the final model's.
_FINAL_SHARE = 0.2
_LEAST_FORECASTS = 10
_ROUNDING = 1e-6  # of a typical value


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


def backtest(held: Sample, tested: Models, final: Models) -> tuple[Backtest, list[StepCalibration]]:
    """Score the `tested` models on the held cases, and calibrate the `final` ones by their errors.

    For the coverage, each half of the cases gets intervals that were calibrated on the other.
    """
    cases, outcomes, forecasts = held.cases, held.outcomes, Forecasts(held.examples, tested)
    misses, is_inside = _misses(forecasts, held), np.full(len(cases), np.nan)
    last = np.zeros(cases.series.max() + 1, np.int64)
    np.maximum.at(last, cases.series, cases.origins)
    ages = last[cases.series] - cases.origins
    is_late = (ages <= np.median(ages)) if ages.any() else cases.series % 2 == 0
    for half in (is_late, ~is_late) if 0 < is_late.sum() < len(cases) else ():
        levels = (1 - COVERAGE) / 2, (1 + COVERAGE) / 2
        lower, upper = forecasts.quantiles(levels, calibrate(misses.take(~half))).T
        is_inside[half] = ((lower <= outcomes) & (outcomes <= upper))[half]

    steps, groups, counts = np.unique(cases.steps, return_inverse=True, return_counts=True)

    def by_step(points: Array) -> Array:
        if "mean" in tested:
            return np.sqrt(np.bincount(groups, (points - outcomes) ** 2) / counts)
        return np.bincount(groups, np.abs(points - outcomes)) / counts

    errors = by_step(forecasts.point()), by_step(held.examples.naive)
    scores = Backtest(steps, counts, *errors, np.bincount(groups, is_inside) / counts)
    final_distances = final["median"].predict(held.examples.matrix)
    forecasts.distances += _FINAL_SHARE * (final_distances - forecasts.distances)
    return scores, calibrate(_misses(forecasts, held))


def _misses(forecasts: Forecasts, held: Sample) -> Misses:
    errors, (below, above) = forecasts.errors(held.outcomes), forecasts.widths
    zero = held.examples.zero
    room = np.where(zero < 0, np.inf, -forecasts.errors(np.maximum(zero, 0)) / below)
    steps = held.cases.steps
    return Misses(errors / above, -errors / below, room, steps, held.cells, forecasts.is_zero)


def check_backtest(backtest: Backtest, recipe: Recipe) -> None:
    """Warn of a backtest that is too small to calibrate on, or that seasonal naive won."""
    if (count := int(backtest.forecasts.sum())) < _LEAST_FORECASTS:
        warn(
            f"the history is so short that the backtest has only {counted(count, 'forecast')}: its "
            "errors and the intervals mean little. Give more periods, or more series"
        )
    own, naive = map(backtest.overall, (backtest.error, backtest.seasonal_naive_error))
    if own > naive + _ROUNDING * recipe.typical_size:
        season = f"the last {recipe.seasons[0]} periods" if recipe.seasons else "the last value"
        warn(
            f"in the backtest, the forecaster did worse than seasonal naive, which repeats "
            f"{season} (an error of {own:.5g} against {naive:.5g}): the history may be too short, "
            "or hold little to learn. See backtest_"
        )
