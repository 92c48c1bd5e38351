"""Single forecasts to make, and reading those that the user asks for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.data.sources.source import Source
from anyboost.forecast.index import Index, keys_of, name_of, position_of
from anyboost.forecast.layout import Covariate, Layout
from anyboost.forecast.panel import Panel
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing


@dataclass(frozen=True)
class Cases:
    """Each case is one series, as it was known at an origin, some steps later."""

    series: Array  # negative if it is new
    origins: Array  # counted from the series' first cell
    lengths: Array  # of the history that it may read, which is 0 for a new series
    steps: Array
    periods: Array  # that are to be forecast
    covariates: dict[str, Array]  # those that are known ahead or fixed, in those periods

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: one[rows] for name, one in vars(self).items() if name != "covariates"}
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return replace(self, covariates=covariates, **arrays)

    def origin_numbers(self) -> Array:
        """Number the runs of cases that read the same history."""
        changes = np.diff(self.series) | np.diff(self.origins) | np.diff(self.lengths)
        return np.append(0, np.cumsum(changes != 0))

    def origins_only(self) -> Self:
        """Return the first case of each run."""
        return self[np.unique(self.origin_numbers(), return_index=True)[1]]

    def cells(self, panel: Panel) -> Array:
        """Return where the outcome of each case lies, if it is within the history."""
        return panel.starts[self.series] + self.origins + self.steps


def ahead(panel: Panel, series: Array, periods: Array, covariates: dict[str, Array]) -> Cases:
    """Return the cases of these periods, from each series' last value. New series are negative."""
    lengths = panel.of_series(panel.lengths, series, 0)
    steps = periods - (panel.of_series(panel.first_periods, series, 0) + lengths - 1)
    steps = np.where(lengths > 0, steps, np.maximum(periods - panel.present, 1))
    return Cases(series, lengths - 1, lengths, steps, periods, covariates)


def read_future(source: Source, index: Index, panel: Panel, layout: Layout, horizon: int) -> Cases:
    """Return the case of each row of a table of times to come."""
    timeline = layout.timeline
    periods = timeline.periods(index.read_times(timeline))[index.places]
    numbers = np.array([panel.numbers.get(key, ~at) for at, key in enumerate(keys_of(index.ids))])
    series, names = numbers[index.series], [*map(str, source.names or ())]
    require_known_covariates(layout, names)
    covariates = {}
    for one in layout.with_role("known", "fixed"):
        given = np.full(source.rows, np.nan)
        if one.name in names:
            given = one.column.encode(source.column(position_of(source, one.name, "a covariate")))
        covariates[one.name] = _coming_values(one, given, panel, series)
    cases = ahead(panel, series, periods, covariates)
    if (cases.steps < 1).any():
        index.refuse(
            int((cases.steps < 1).argmax()),
            "is not after that series' last value: to forecast it as it looked then, give a "
            "history that ends before it",
        )
    if (is_far := periods > panel.last_periods.max() + horizon + timeline.skipped).any():
        index.refuse(
            int(is_far.argmax()),
            f"is more than the horizon of {horizon:,} periods after the history: give a newer "
            "history, or fit with a longer horizon",
        )
    doubts = {
        "has no history, and is forecast as a new one, from the others": cases.lengths == 0,
        "has had no value for long, and is forecast from far back": cases.steps > 2 * horizon,
    }
    for words, rows in doubts.items():
        if len(found := np.unique(index.series[rows])):
            others = f" (and {len(found) - 1:,} more)" * (len(found) > 1)
            name = f" {name_of(index.ids, found[0])}" * bool(index.ids)
            warn_only(f"the series{name}{others} {words}")
    return cases


def _coming_values(covariate: Covariate, given: Array, panel: Panel, series: Array) -> Array:
    """Return a covariate's values from its column's, and warn of those that training never saw."""
    values = covariate.from_column(given)
    if covariate.role == "fixed":
        stored = panel.of_series(panel.covariates[covariate.name], series, covariate.missing)
        values = np.where(covariate.is_missing(values), stored, values)
        doubts = {
            "differs from the series' own value": (values != stored) & ~covariate.is_missing(stored)
        }
    else:
        doubts = {
            "is missing": np.isnan(given) & (not covariate.had_missing),
            "has a new value": given == covariate.missing,
        }
    for words, rows in doubts.items():
        if rows.any():
            warn_only(
                f"column {covariate.name!r} {words} in row {rows.argmax()} of the future "
                f"({rows.sum():,} in all). Training could not show what that does, so those "
                "forecasts may be poor"
            )
    return values


def require_known_covariates(layout: Layout, names: list[str]) -> None:
    if lacking := [one.name for one in layout.with_role("known") if one.name not in names]:
        raise ValueError(
            f"a forecast needs the coming values of {listing(lacking, 20)}: give them in the rows "
            "of future, or, if they are not known ahead, fit with them listed in past_only"
        )
