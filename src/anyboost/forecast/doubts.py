"""Warnings of a forecaster that should not be trusted as it is."""

import numpy as np

from anyboost.forecast.backtest import Backtest
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.panel import Panel
from anyboost.utils.noting import warn
from anyboost.utils.text import counted

_MANY_ABSENT = 0.1  # of the periods
_LEAST_FORECASTS = 10
_ROUNDING = 1e-6  # of a typical value


def check_absent_zeros(panel: Panel, rows: int, target: str) -> None:
    """Warn of counts that start at one, and have many absent periods, as lists of sales do."""
    absent = 1 - rows / len(panel.values)
    if absent > _MANY_ABSENT and np.fmin.reduce(panel.values) == 1:
        warn(
            f"{absent:.0%} of the periods have no row, and {target!r} is never below 1. An absent "
            "period counts as unknown: if it means zero, add its row, or forecasts will be too high"
        )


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
