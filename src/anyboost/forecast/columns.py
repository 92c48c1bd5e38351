"""The columns from which the trees correct a baseline. None reads a target after its origin.

Most are differences from the baseline, over the series' own scale, so that series of any size teach
each other. A saved forecaster depends on every column here, and on their order.
"""

from collections.abc import Callable, Iterator

import numpy as np

from anyboost.forecast import grids
from anyboost.forecast.baseline import Baseline, Season, bent
from anyboost.forecast.cases import Cases
from anyboost.forecast.layout import Covariate, Layout
from anyboost.forecast.nan_statistics import centred, changes, divide, filled, mean, median
from anyboost.parallel import portable
from anyboost.utils.arrays import Array

LEVEL, TREND, SEASON = PARTS = range(3)  # to which a column's effect counts; covariates follow
_LEAST_DAYS = {grids.days_of_month: 120, grids.days_of_year: 1090}
_LEAST_CYCLES = 3
_LATEST = 8  # periods
_COVARIATE_WINDOW = 104

Columns = Iterator[tuple[int, Array]]


class Describer:
    """Makes the columns of some cases. `at` is each one's window in the baseline."""

    def __init__(
        self, baseline: Baseline, at: Array, cases: Cases, parts: list[Array], scale: Array
    ) -> None:
        self.baseline, self.recipe, self.at, self.cases = baseline, baseline.recipe, at, cases
        self.parts, self.scale = parts, scale
        self.centre = parts[LEVEL] + parts[TREND] + parts[SEASON]

    def columns(self, layout: Layout, windows_of: Callable[[str], Array]) -> Columns:
        """Yield each column, after the part of a forecast that it speaks of."""
        yield from self._level()
        yield from self._trend()
        for season, found in self.baseline.seasons.items():
            yield from ((SEASON, column) for column in self._season(season, found))
        yield from self._calendar(layout)
        # Last come the covariates as they are, so that the categories are easy to find.
        numbered = dict(enumerate(layout.covariates, len(PARTS)))
        for part, one in numbered.items():
            if one.role != "fixed":
                describe = self._known if one.role == "known" else self._past
                windows = one.as_amounts(windows_of(one.name))
                yield from ((part, column) for column in describe(one, windows))
        for part, one in numbered.items():
            if one.role != "past":
                yield part, self.cases.covariates[one.name]

    def _scaled(self, by_window: Array) -> Array:
        return by_window[self.at] / self.scale

    def _compared(self, forecast: Array) -> Array:
        return (forecast - self.centre) / self.scale

    def _level(self) -> Columns:
        baseline, past, at, recipe = self.baseline, self.baseline.past, self.at, self.recipe
        recent, latest = baseline.values[:, : recipe.recent], max(recipe.shortest, _LATEST)
        adjusted = *baseline.levels.T, *baseline.adjusted[:, 1:4].T
        for level in *adjusted, median(baseline.adjusted[:, :latest]), mean(baseline.adjusted):
            yield LEVEL, self._compared(level[at] + self.parts[SEASON])
        least, greatest = np.fmin.reduce(recent, 1), np.fmax.reduce(recent, 1)
        for level in recent[:, 0], median(recent), least, greatest:
            yield LEVEL, self._compared(level[at])
        for width in recipe.recent, recipe.window:  # unlike the others, not means of logarithms
            yield LEVEL, self._compared(bent(mean(past[:, :width]), baseline.knee)[at])
        yield LEVEL, -sum(self.parts) / self.scale  # how far it is to zero
        typical = mean(baseline.level_errors)
        for error in baseline.level_errors.T:
            yield LEVEL, divide(error, typical)[at]
        yield LEVEL, self._scaled(typical)
        for values in recent, baseline.adjusted[:, : recipe.recent]:
            yield LEVEL, self._scaled(mean(np.abs(changes(values))))
        is_zero = 1 - np.abs(np.sign(past[:, : recipe.recent]))
        for width in recipe.recent, max(4, recipe.shortest // 2):
            yield LEVEL, mean(is_zero[:, :width])[at]
        yield LEVEL, (filled(past) != 0).argmax(axis=1)[at]
        yield LEVEL, portable.log(baseline.size)[at]
        yield LEVEL, np.minimum(baseline.counts, recipe.recent)[at]
        yield LEVEL, self.cases.steps

    def _trend(self) -> Columns:
        baseline, recipe = self.baseline, self.recipe
        widths = {max(6, recipe.shortest // 2), max(12, recipe.shortest), recipe.recent}
        reach = baseline.reach(self.at, self.cases.steps)
        for trend in *map(baseline.trend_over, sorted(widths)), baseline.trend:
            yield TREND, self._scaled(trend.slope) * reach
            yield TREND, trend.correlation[self.at]

    def _season(self, season: int, found: Season) -> Iterator[Array]:
        values, at, shortest = self.baseline.values, self.at, self.recipe.shortest
        age, cycles_ahead = -self.cases.steps % season, -(-self.cases.steps // season)
        profile, departures = found.profile[at, age], found.departures[at, :, age]
        beside = found.profile[at, (age - 1) % season] + found.profile[at, (age + 1) % season]
        # A series that has not seen the season learns it from the others. Without a column of its
        # own for that, the trees would add the season again to the baselines that have it.
        phase, is_unseen = self.cases.periods % season, self.baseline.spans[at] <= season
        yield np.where(is_unseen, phase, np.nan)
        if self.recipe.longest >= _LEAST_CYCLES * season:
            yield np.where(is_unseen, np.nan, phase)
        yield found.reliability[at]
        yield self._scaled(found.profile[:, 0])
        for amount in (
            profile,
            found.shrunk[at, age],
            beside / 2 - profile,
            median(departures) - found.shrunk[at, age],
            mean(np.abs(departures - profile[:, None])),
        ):
            yield amount / self.scale

        earlier = values[at[:, None], age[:, None] + season * np.arange(departures.shape[1])[:4]]
        growth = changes(values[:, : season + self.recipe.recent], season)
        last = earlier[:, 0]
        for forecast in (
            last,
            earlier[:, 1],
            median(earlier),
            values[at, (age - 1) % season],
            values[at, age + 1],
            last + growth[at, 0],
            last + mean(growth[:, : max(3, shortest // 4)])[at],
            last + mean(growth[:, :shortest])[at] * cycles_ahead,
            last + (last - earlier[:, 1]) * cycles_ahead,
        ):
            yield self._compared(forecast)
        yield self._scaled(mean(np.abs(growth)))
        yield self._scaled(mean(np.abs(changes(growth))))

    def _calendar(self, layout: Layout) -> Columns:
        grid = layout.timeline.grid
        if layout.timeline.has_dates and isinstance(grid, grids.Ticks) and grid.step <= grids.DAY:
            days = np.ptp(grid.times(np.array([0, self.recipe.longest]))) / grids.DAY
            for cycle, least in _LEAST_DAYS.items():
                if days >= least:
                    yield SEASON, cycle(grid.times(self.cases.periods))

    def _known(self, covariate: Covariate, windows: Array) -> Iterator[Array]:
        """Compare a covariate in the forecast period with its own past in that series."""
        at, recipe = self.at, self.recipe
        now = covariate.as_amounts(self.cases.covariates[covariate.name])
        width = max(recipe.recent, _COVARIATE_WINDOW)
        usual, moves = mean(windows[:, :width])[at], centred(windows[:, :width])
        variance = mean(moves * moves)
        ages = [np.zeros_like(at), *(-self.cases.steps % season for season in recipe.seasons)]
        for earlier in usual, *(windows[at, age] for age in ages):
            yield divide(now - earlier, np.sqrt(variance)[at])
        for earlier in usual, mean(windows[:, :_LATEST])[at]:
            yield divide(now, earlier)
        slope = divide(mean(moves * centred(self.baseline.adjusted[:, :width])), variance)
        yield self._scaled(slope) * (now - usual)
        if covariate.name in recipe.regressors:
            yield self.parts[len(PARTS) + recipe.regressors.index(covariate.name)] / self.scale

    def _past(self, covariate: Covariate, windows: Array) -> Iterator[Array]:
        """Describe a covariate's latest values, and the one that leads the forecast period."""
        moves = centred(windows)
        moves = divide(moves, np.sqrt(mean(moves * moves))[:, None])
        yield windows[self.at, 0]
        yield moves[self.at, 0]
        yield mean(moves[:, :_LATEST])[self.at]
        age = self.recipe.leads.get(covariate.name, self.recipe.horizon) - self.cases.steps
        yield np.where(age >= 0, moves[self.at, np.maximum(age, 0)], np.nan)
