"""A fitted forecaster's work: from a table of times to come, to a number for each of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.sources.source import Source, read
from anyboost.estimators import allowed
from anyboost.forecast.backtest import Backtest
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.calibration import StepCalibration
from anyboost.forecast.cases import Cases
from anyboost.forecast.examples import ExampleMaker
from anyboost.forecast.forecasts import Forecasts, Models
from anyboost.forecast.index import Index, keys_of, name_of, position_of
from anyboost.forecast.layout import Covariate, Layout
from anyboost.forecast.panel import Panel
from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import counted, listing

_CASES_AT_ONCE = 200_000


class Request(NamedTuple):
    """Some forecasts to make, and the history to make them from."""

    panel: Panel
    cases: Cases
    labels: dict[str, Any]  # the ids and the time of each, as Arrow arrays

    def labelled(self, columns: dict[str, Array]) -> dict[str, Any]:
        return self.labels | avoiding_names(columns, self.labels)


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    recipe: Recipe
    models: Models
    calibrations: list[StepCalibration]  # from `calibrate`
    panel: Panel | None  # the latest periods of the series of training
    backtest: Backtest
    warnings: Sequence[str] = ()
    frame_library: str | None = None

    def request(self, future: Any, panel: Panel) -> Request:
        """Read the rows of `future` or, if it is None, make those of the next horizon."""
        layout, timeline, horizon = self.layout, self.layout.timeline, self.recipe.horizon
        if future is not None:
            source = read(future)
            index = Index.read(source, timeline.column.name, layout.series)
            ids = {name: values.take(index.series) for name, values in index.ids.items()}
            cases = _read_future(source, index, panel, horizon)
            return Request(panel, cases, ids | {index.time: index.times.take(index.places)})
        _require_known_covariates(layout, [])
        if len(ended := np.flatnonzero(panel.last_periods < panel.present)):
            warn_only(
                f"{len(ended):,} series, such as {name_of(panel.ids, ended[0])}, ended before the "
                "others, and their forecasts follow their own last rows. For the same periods in "
                "every series, give the rows to forecast"
            )
        series = np.repeat(np.arange(len(panel)), horizon)
        times = timeline.following(np.minimum(panel.last_periods, panel.present), horizon)
        fixed = {one.name: panel.covariates[one.name][series] for one in layout.with_role("fixed")}
        labels = {name: values.take(series) for name, values in panel.ids.items()}
        labels[timeline.column.name] = timeline.values(times.moments.ravel())
        cases = _ahead(panel, series, timeline.periods(times).ravel(), fixed)
        _warn_of_lacking_history(cases, panel.ids, series, horizon)
        return Request(panel, cases, labels)

    def answer(self, request: Request, ask: Callable[[Forecasts], Array], n_jobs: Any) -> Array:
        """Return what is asked of the forecasts, with an entry for each of the request's rows."""
        order, answers = np.argsort(request.cases.series, kind="stable"), []
        with ParallelContext(thread_count(n_jobs)) as parallel:
            for model in self.models.values():
                model.n_jobs = parallel.threads
            maker = ExampleMaker(request.panel, self.recipe, parallel)
            for start in range(0, len(order), _CASES_AT_ONCE):
                examples = maker.make(request.cases[order[start : start + _CASES_AT_ONCE]])
                answers.append(ask(Forecasts(examples, self.models)))
        return np.concatenate(answers)[np.argsort(order)]

    def quantiles(self, request: Request, levels: Sequence[float], n_jobs: Any) -> Array:
        return self.answer(request, lambda rows: rows.quantiles(levels, self.calibrations), n_jobs)

    def columns(
        self, request: Request, coverage: float, quantile: Any, n_jobs: Any
    ) -> dict[str, Array]:
        """Return the prediction, its bounds, and a column for each level of `quantile`."""
        levels = [*ends_of(coverage), *levels_of(quantile)]
        names = "prediction", "lower", "upper", *map("quantile_{:.15g}".format, levels[2:])

        def ask(rows: Forecasts) -> Array:
            return np.column_stack([rows.point(), rows.quantiles(levels, self.calibrations)])

        return dict(zip(names, self.answer(request, ask, n_jobs).T, strict=True))

    def read_history(self, history: Any) -> Panel:
        """Return the panel of a table or, if it is None, that of training."""
        if history is None:
            if self.panel is None:
                raise ValueError("this forecaster was saved without its history: give history=")
            return self.panel
        source, layout = read(history), self.layout
        index = Index.read(source, layout.timeline.column.name, layout.series)
        panel = Panel.read(source, index, layout)
        if self.panel is not None:
            _warn_if_cut_short(panel, self.panel, self.recipe.window)
        return panel


def avoiding_names(ours: dict[str, Array], theirs: dict[str, Any]) -> dict[str, Array]:
    """Return our columns, with underscores after any name that the user's have too."""

    def free(name: str) -> str:
        return free(name + "_") if name in theirs else name

    return {free(name): column for name, column in ours.items()}


def ends_of(coverage: float) -> tuple[float, float]:
    """Return the levels of an interval's bounds."""
    allowed.FRACTION.check("coverage", coverage)
    return (1 - coverage) / 2, (1 + coverage) / 2


def levels_of(quantile: Any) -> list[float]:
    return [] if quantile is None else np.ravel(quantile).astype(float).tolist()


def _ahead(panel: Panel, series: Array, periods: Array, covariates: dict[str, Array]) -> Cases:
    """Return the cases of these periods, from each series' last value. New series are negative."""
    lengths = panel.of_series(panel.lengths, series, 0)
    steps = periods - (panel.of_series(panel.first_periods, series, 0) + lengths - 1)
    steps = np.where(lengths > 0, steps, np.maximum(periods - panel.present, 1))
    return Cases(series, lengths - 1, lengths, steps, periods, covariates)


def _read_future(source: Source, index: Index, panel: Panel, horizon: int) -> Cases:
    """Return the case of each row of a table of times to come."""
    layout, timeline = panel.layout, panel.layout.timeline
    periods = timeline.periods(index.read_times(timeline))[index.places]
    numbers = np.array([panel.numbers.get(key, ~at) for at, key in enumerate(keys_of(index.ids))])
    series, names = numbers[index.series], [*map(str, source.names or ())]
    _require_known_covariates(layout, names)
    covariates = {}
    for one in layout.with_role("known", "fixed"):
        given = np.full(source.rows, np.nan)
        if one.name in names:
            given = one.column.encode(source.column(position_of(source, one.name, "a covariate")))
        covariates[one.name] = _coming_values(one, given, panel, series)
    cases = _ahead(panel, series, periods, covariates)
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
    _warn_of_lacking_history(cases, index.ids, index.series, horizon)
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


def _require_known_covariates(layout: Layout, names: list[str]) -> None:
    if lacking := [one.name for one in layout.with_role("known") if one.name not in names]:
        raise ValueError(
            f"a forecast needs the coming values of {listing(lacking, 20)}: give them in the rows "
            "of future, or, if they are not known ahead, fit with them listed in past_only"
        )


def _warn_of_lacking_history(
    cases: Cases, ids: dict[str, Any], series: Array, horizon: int
) -> None:
    """Name the series that have no recent value. `series` has each case's place among the `ids`."""
    doubts = {
        "has no history, and is forecast as a new one, from the others": cases.lengths == 0,
        "has had no value for long, and is forecast from far back": cases.steps > 2 * horizon,
    }
    for words, rows in doubts.items():
        if len(found := np.unique(series[rows])):
            others = f" (and {len(found) - 1:,} more)" * (len(found) > 1)
            name = f" {name_of(ids, found[0])}" * bool(ids)
            warn_only(f"the series{name}{others} {words}")


def _warn_if_cut_short(panel: Panel, trained: Panel, window: int) -> None:
    """Point out a history that has only the newest rows, as if they would be added to the old."""
    earlier = np.array([trained.numbers.get(key, -1) for key in panel.numbers])
    is_short = (earlier >= 0) & (panel.lengths < window / 2)
    if (is_short := is_short & (panel.first_periods > trained.first_periods[earlier])).any():
        series = int(is_short.argmax())
        periods = counted(panel.lengths[series], "period")
        which = f" of the series {name_of(panel.ids, series)}" * bool(panel.ids)
        warn_only(
            f"history replaces the rows of training, but has only {periods}{which}: give the "
            f"earlier rows too, as a forecast reads the last {window:,}"
        )
