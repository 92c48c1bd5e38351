"""A fitted forecaster's work: from a table of times to come, to a number for each of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.sources.source import read
from anyboost.forecast.backtest import Backtest
from anyboost.forecast.cases import Cases, ahead, read_future, require_known_covariates
from anyboost.forecast.examples import ExampleMaker
from anyboost.forecast.index import Index, name_of
from anyboost.forecast.layout import Layout
from anyboost.forecast.panel import Panel
from anyboost.forecast.predictor import Medians, Predictor
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only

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
    predictor: Predictor
    panel: Panel | None  # the latest periods of the series of training
    backtest: Backtest
    warnings: list[str]
    frame_library: str | None

    def request(self, future: Any, panel: Panel) -> Request:
        """Read the rows of `future` or, if it is None, make those of the next horizon."""
        layout, horizon = self.layout, self.predictor.recipe.horizon
        timeline = layout.timeline
        if future is not None:
            source = read(future)
            index = Index.read(source, timeline.column.name, layout.series)
            ids = {name: values.take(index.series) for name, values in index.ids.items()}
            cases = read_future(source, index, panel, layout, horizon)
            return Request(panel, cases, ids | {index.time: index.times.take(index.places)})
        require_known_covariates(layout, [])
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
        return Request(panel, ahead(panel, series, timeline.periods(times).ravel(), fixed), labels)

    def answer(self, request: Request, function: Callable[[Medians], Array], threads: int) -> Array:
        """Return a function of the medians, with an entry for each of the request's rows."""
        order, answers = np.argsort(request.cases.series, kind="stable"), []
        for model in self.predictor.models.values():
            model.n_jobs = threads
        with ParallelContext(threads) as parallel:
            maker = ExampleMaker(request.panel, self.layout, self.predictor.recipe, parallel)
            for start in range(0, len(order), _CASES_AT_ONCE):
                examples = maker.make(request.cases[order[start : start + _CASES_AT_ONCE]])
                answers.append(function(self.predictor.medians(examples)))
        return np.concatenate(answers)[np.argsort(order)]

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
            _warn_if_cut_short(panel, self.panel, self.predictor.recipe.window)
        return panel


def avoiding_names(ours: dict[str, Array], theirs: dict[str, Any]) -> dict[str, Array]:
    """Return our columns, with an underscore after any name that the user's have too."""
    return {name + "_" * (name in theirs): column for name, column in ours.items()}


def _warn_if_cut_short(panel: Panel, trained: Panel, window: int) -> None:
    """Point out a history that has only the newest rows, as if they would be added to the old."""
    earlier = np.array([trained.numbers.get(key, -1) for key in panel.numbers])
    is_short = (earlier >= 0) & (panel.lengths < window / 2)
    if (is_short := is_short & (panel.first_periods > trained.first_periods[earlier])).any():
        series = int(is_short.argmax())
        which = f" of the series {name_of(panel.ids, series)}" * bool(panel.ids)
        warn_only(
            f"history replaces the rows of training, but has only {panel.lengths[series]:,} "
            f"periods{which}: give the earlier rows too, as a forecast reads the last {window:,}"
        )
