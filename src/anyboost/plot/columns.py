"""Plots of feature importance and partial dependence."""

from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from anyboost.data.schema import Column
from anyboost.data.schema.offsets import DAY
from anyboost.data.table import Table
from anyboost.explain.dependence import labelled, sample_rows
from anyboost.explain.outputs import find_output, output_names
from anyboost.explain.wording import natural, number_text, value_text
from anyboost.features.dates.placeholders import placeholder_days
from anyboost.model.model import Fitted, Model, as_model
from anyboost.parallel.context import ParallelContext
from anyboost.plot import style
from anyboost.utils.arrays import Array

_MOST_ROWS, _POINTS, _MOST_LEVELS = 2000, 40, 12


def importances(
    model: Fitted, *, kind: str = "gain", top: int = 15, ax: Axes | None = None
) -> Axes:
    """Bar chart of feature importances.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
    kind : {"gain", "split"}, default="gain"
        Each column's share of the gain, or its count of splits.
    top : int, default=15
        The most columns to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    amounts = model.importances(kind)
    if kind == "split":
        return draw_bars(model.schema.names, amounts, top, "splits", "{:,.0f}", ax)
    shares = amounts / (amounts.sum() or 1)
    ax = draw_bars(model.schema.names, shares, top, "share of the gain", "{:.1%}", ax)
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax


def draw_bars(
    names: list[str], amounts: Array, top: int, title: str, form: str, ax: Axes | None
) -> Axes:
    shown = style.largest(amounts, top)
    ax = style.axes(ax, style.height_for(len(shown)))
    bars = ax.barh(range(len(shown)), amounts[shown], 0.65, color=style.BLUE)
    ax.bar_label(bars, fmt=form, padding=3, fontsize=8)
    style.label_y_axis(ax, style.labels([names[column] for column in shown], lines=2))
    ax.set_xlim(0, 1.18 * (amounts.max() or 1))
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(title + of_all(len(shown), len(names)))
    return ax


def of_all(shown: int, columns: int) -> str:
    return f"\n(the top {shown} of {columns:,} columns)" * (shown < columns)


def sampled(model: Model, X: Any, offset: Any, most: int) -> tuple[Table, Array | None]:
    table = model.encode(X, to_show=True)
    style.require_rows(len(table))
    rows, offset = sample_rows(len(table), most), model.check_offset(offset, len(table))
    return table.take(rows), None if offset is None else offset[rows]


def partial_dependence(
    model: Fitted,
    X: Any,
    column: Any,
    *,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Partial dependence plot: the mean prediction as one column varies.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
    X : table
        Rows to average over, of which up to 2,000 are sampled.
    column : str or int
        The column's name or position.
    output : label or int, optional
        A class's label, or the position of a quantile or a target.
        By default the positive one of two classes, or else the six outputs that vary most.
    offset : array-like, optional
        Added to the raw scores, as in `predict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    table, offset = sampled(model, X, offset, _MOST_ROWS)
    position = model.schema.position(column, "partial_dependence")
    own = labelled(model.schema, table, position)
    is_levels = own.has_levels or own.kind == "boolean"
    points = _MOST_LEVELS if is_levels else _POINTS
    grid, average = model.dependence(table, position, points, offset)
    average = average.reshape(len(grid), -1)
    names, is_classifier = output_names(model, average.shape[1]), model.classes is not None
    if output is not None:
        shown = [find_output(model, output, len(names))]
    elif is_classifier and len(names) == 2:
        shown = [model.positive]
    else:
        shown = sorted(style.largest(np.ptp(average, axis=0), len(style.SERIES)))
    title = "mean probability" if is_classifier else "mean prediction"
    if len(shown) == 1 and len(names) > 1:
        title += f" of {style.label(names[shown[0]], 18)}"

    ax = style.axes(ax, style.height_for(len(grid)) if is_levels else 4.0)
    if is_levels:
        lines = _draw_levels(ax, own, grid, average[:, shown])
        ax.set_xlabel(title)
        if len(grid) == _MOST_LEVELS < len(own.levels):
            which = "commonest" if own.kind == "category" else "levels"
            ax.set_ylabel(f"{len(grid)} {which} of {len(set(own.levels)):,}")
    else:
        lines = _draw_curves(ax, own, grid, average[:, shown], table.column(position))
        ax.set_ylabel(title)
    _title_and_legend(ax, own.name, lines, [names[place] for place in shown])
    return ax


def _title_and_legend(ax: Axes, title: str, lines: list[Any], names: list[str]) -> None:
    """A title and a legend above the axes. Long ones end at the right, clear of labels."""
    rows = 0
    if len(lines) > 1:
        across = max(1, 52 // (6 + min(26, max(map(len, names)))))
        rows = -(-len(lines) // across)
        style.legend(
            ax, lines, names, loc="lower right", bbox_to_anchor=(1, 1), ncols=across, frameon=False,
            borderaxespad=0, handlelength=1, handletextpad=0.2, columnspacing=1, labelspacing=0.2,
        )  # fmt: skip
    side: Any = "right" if rows or len(title) > 16 else "center"
    ax.set_title(style.label(title, 36, 2), fontsize=10, loc=side, pad=6 + 11 * rows)


def _draw_levels(ax: Axes, column: Column, grid: Array, average: Array) -> list[Any]:
    order = np.argsort(grid if column.kind == "ordinal" else -average[:, 0], kind="stable")
    lines = [
        ax.plot(values[order], range(len(grid)), "o", color=colour, markersize=5)[0]
        for values, colour in zip(average.T, style.SERIES, strict=False)
    ]
    style.label_y_axis(ax, style.labels([value_text(column, code) for code in grid[order]], 22))
    ax.grid(axis="y", alpha=0.25)
    ax.locator_params(axis="x", nbins=4)
    return lines


def _draw_curves(ax: Axes, column: Column, grid: Array, average: Array, values: Array) -> list[Any]:
    def placed(encoded: Array) -> Array:
        is_date = column.kind == "datetime"
        return natural(column, encoded) if is_date else encoded + float(column.origin)

    note = "seconds" if column.kind == "duration" else ""
    if column.kind == "datetime":  # a placeholder such as 9999-12-31 has no place on the axis
        days = placeholder_days(values, ParallelContext(1))
        is_real = ~np.isin(np.floor(grid / DAY), days)
        note = "\n".join(
            f"{value_text(column, date)} gives {', '.join(map(number_text, means))}"
            for date, means in zip(grid[~is_real], average[~is_real], strict=True)
        )
        grid, average = grid[is_real], average[is_real]
        values = values[~np.isin(np.floor(values / DAY), days)]
    marker = "o" if len(grid) <= _MOST_LEVELS else ""
    lines = [
        ax.plot(placed(grid), curve, color=colour, marker=marker, markersize=4)[0]
        for curve, colour in zip(average.T, style.SERIES, strict=False)
    ]
    deciles = np.quantile(values[np.isfinite(values)], np.arange(1, 10) / 10, method="nearest")
    on_axis = ax.get_xaxis_transform()
    ax.plot(placed(deciles), np.zeros(9), marker=2, ls="", color=style.INK, transform=on_axis)
    if column.kind == "datetime":
        locator = dates.AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(note)
    ax.grid(alpha=0.25)
    return lines
