"""The plot of a forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from anyboost.data.sources.source import read
from anyboost.data.sources.values import level_text
from anyboost.forecast.backtest import COVERAGE
from anyboost.forecast.fitted import Request
from anyboost.forecast.forecaster import AnyBoostForecaster, request_of
from anyboost.forecast.index import keys_of, name_of
from anyboost.forecast.nan_statistics import filled
from anyboost.plot import style
from anyboost.utils.arrays import Array

_SHOWN_HORIZONS, _LEAST_SHOWN = 3, 30


@style.documented
def forecast(
    forecaster: AnyBoostForecaster,
    future: Any = None,
    *,
    series: Any = None,
    coverage: float = COVERAGE,
    history: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the latest history of one series, its forecast, and the band of its interval.

    Parameters
    ----------
    forecaster : fitted AnyBoostForecaster
    future : table, optional
        The rows to forecast, as for `AnyBoostForecaster.forecast`. If it has the target, that is
        drawn too.
    series : value, tuple or dict, optional
        The id of the series to draw, with a value for each column of ids. By default, the series
        whose last value is the largest.
    coverage : float, default=0.8
        The share of the values that the band should hold.
    history : table, optional
        The rows to forecast from, in place of those of training.
    """
    source = None if future is None else read(future)
    request, fitted = request_of(forecaster, source, history), forecaster.fitted
    layout, timeline, panel = fitted.layout, fitted.layout.timeline, request.panel
    ids = {name: request.labels[name] for name in layout.series}
    rows = _rows_of(series, request, ids)
    rows = rows[np.argsort(request.cases.periods[rows], kind="stable")]
    cases = request.cases[rows]
    columns = fitted.columns(request._replace(cases=cases), coverage, None, forecaster.n_jobs)
    prediction, lower, upper = columns.values()

    def on_axis(periods: Array) -> Array:
        times = timeline.grid.times(periods)
        return times.astype("M8[ms]") if timeline.has_dates else times

    horizon = fitted.recipe.horizon
    seasons = [season for season in fitted.recipe.seasons if season <= 20 * horizon]
    shown = max(_SHOWN_HORIZONS * horizon, _LEAST_SHOWN, *seasons[:1])
    places = np.arange(max(0, cases.lengths[0] - shown), cases.lengths[0])
    number = max(0, cases.series[0])  # a new series has no places
    past = panel.values[panel.starts[number] + places]
    before, after = on_axis(panel.first_periods[number] + places), on_axis(cases.periods)
    ax, marker = style.axes(ax, width=9.0), "." if len(past) + len(rows) < 130 else ""
    drawn: dict[str, Any] = {}
    [drawn["history"]] = ax.plot(before, past, color=style.INK, linewidth=1, marker=marker)
    [drawn["forecast"]] = ax.plot(after, prediction, color=style.BLUE, marker=marker, zorder=3)
    band, width = (ax.fill_between, 0) if len(rows) > 1 else (ax.vlines, 8)
    interval = f"{coverage * 100:g}% interval"
    drawn[interval] = band(after, lower, upper, color=style.BLUE, alpha=0.2, linewidth=width)
    if source is not None and layout.target.name in map(str, source.names or ()):
        actual = layout.read_target(source)[rows]
        [drawn["actual"]] = ax.plot(after, actual, color=style.ORANGE, linewidth=1, marker=marker)
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(drawn), "frameon": False}
    style.legend(ax, [*drawn.values()], [*drawn], **above)
    if timeline.has_dates:
        locator = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
    ax.set_title(style.label(name_of(ids, rows[0]), 45), loc="left", fontsize=10)
    start = str(after[0].item()).removesuffix(" 00:00:00")
    ax.set_xlabel(f"{style.label(timeline.column.name)} (forecast from {start})")
    ax.set_ylabel(style.label(layout.target.name))
    return ax


def _rows_of(series: Any, request: Request, ids: dict[str, Any]) -> Array:
    """Return the request's rows of the series to draw."""
    cases, panel = request.cases, request.panel
    keys = keys_of(ids) if ids else [()] * len(cases)
    if series is None:
        cells = panel.of_series(panel.starts, cases.series, 0) + cases.origins
        latest = panel.values.take(cells, mode="clip")
        wanted = keys[np.where(cases.lengths > 0, filled(latest), -np.inf).argmax()]
    else:
        values = [series.get(name) for name in ids] if isinstance(series, Mapping) else series
        values = values if isinstance(values, list | tuple) else [values]
        wanted = tuple((level_text(value) or "").strip() for value in values)
    rows = np.flatnonzero([key == wanted for key in keys])
    if not len(rows):
        advice = f"give a value, or a tuple, such as that of {name_of(ids, 0)}"
        advice = advice if ids else "there is only one, so leave it out"
        raise ValueError(f"series={series!r} is not among those to forecast: {advice}")
    return rows
