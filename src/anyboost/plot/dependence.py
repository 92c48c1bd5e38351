"""Plots of partial dependence: a curve for one column, and a heat map for two."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from scipy.stats import iqr

from anyboost.data.schema import Column
from anyboost.data.schema.offsets import DAY
from anyboost.data.table import Table
from anyboost.explain import wording
from anyboost.explain.dependence import labelled, positions_of, sample_rows
from anyboost.explain.wording import find_output, number_text, output_names, value_text
from anyboost.features.dates import placeholder_days
from anyboost.model.model import Fitted, Model
from anyboost.model.profile import is_discrete
from anyboost.parallel.context import ParallelContext
from anyboost.plot import style
from anyboost.utils.arrays import Array

_MOST_ROWS, _POINTS, _PAIR_POINTS, _MOST_LEVELS = 2000, 40, 17, 12
_LEAST_SKEWED_POINTS = 6


def sampled(
    model: Model, X: Any, offset: Any, exposure: Any, most: int
) -> tuple[Table, Array | None]:
    """Return up to so many of the rows, encoded, with their offsets."""
    table, offset = model.read_rows(X, offset, exposure, to_show=True)
    style.require_rows(len(table))
    rows = sample_rows(len(table), most)
    return table.take(rows), None if offset is None else offset[rows]


@style.documented
def partial_dependence(
    model: Fitted,
    X: Any,
    column: Any,
    *,
    output: Any = None,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the partial dependence: the mean prediction as one column varies, or two.

    Marks on the axis are a column's deciles, and a level has its share of the rows beside it. A
    pair makes a heat map, whose dots grow with the number of rows that are nearest to each cell.

    Parameters
    ----------
    X : table
        Rows to average over, of which up to 2,000 are sampled.
    column : str or int, or a pair of them
        The column's name or position.
    output : label or int, optional
        A class's label, or the position of a quantile or a target. By default the positive one of
        two classes, or else the six outputs that vary most, or for a pair the one that does.
    """
    model = model.model_
    table, offset = sampled(model, X, offset, exposure, _MOST_ROWS)
    columns = {at: labelled(model.schema, table, at) for at in positions_of(model.schema, column)}
    is_pair = len(columns) == 2
    most = _PAIR_POINTS if is_pair else _POINTS
    points = {at: _MOST_LEVELS if is_discrete(one) else most for at, one in columns.items()}
    grids, average = model.dependence(table, points, offset)
    names, is_classifier = output_names(model, average.shape[-1]), model.classes is not None
    if output is not None:
        shown = [find_output(model, output, len(names))]
    elif is_classifier and len(names) == 2:
        shown = [model.positive]
    else:
        spans = np.ptp(average.reshape(-1, len(names)), axis=0)
        shown = sorted(style.largest(spans, 1 if is_pair else len(style.SERIES)))
    title = "mean probability" if is_classifier else "mean prediction"
    if len(shown) == 1 and len(names) > 1:
        title += f" of {style.label(names[shown[0]], 18)}"
    if is_pair:
        return _draw_heat_map(
            style.axes(ax, 5.2), table, columns, grids, average[..., shown[0]], title
        )

    [(position, feature)], [grid] = columns.items(), grids
    ax = style.axes(ax, style.height_for(len(grid)) if is_discrete(feature) else 4.0)
    if is_discrete(feature):
        places = _nearest(table, position, feature, grid)
        shares = np.mean(places == np.arange(len(grid))[:, None], axis=1)
        lines = _draw_levels(ax, feature, grid, average[:, shown], shares)
        ax.set_xlabel(title)
    else:
        # A glass box's special values have no place on its curve.
        values, bands = table.column(position), model.ensemble.bands_of(position)
        is_apart = bands.locate(grid) >= bands.ranges
        is_apart &= not is_apart.all()
        values = values[bands.locate(values) < bands.ranges] if is_apart.any() else values
        lines = _draw_curves(ax, feature, grid[~is_apart], average[~is_apart][:, shown], values)
        if is_apart.any() and feature.kind == "number":
            ax.plot(
                grid[is_apart] + float(feature.origin),
                average[is_apart][:, shown],
                "x",
                color=style.INK,
            )
        ax.set_ylabel(title)
    _title_and_legend(ax, feature.name, lines, [names[place] for place in shown])
    return ax


def _nearest(table: Table, position: int, column: Column, grid: Array) -> Array:
    """Return each row's place on a grid, or -1 if its value is missing or a level not on it."""
    values = table.column(position)
    if position in table.texts:  # whose grid and levels are rows of the table
        places = {column.levels[int(row)]: place for place, row in enumerate(grid)}
        return np.array([places.get(text, -1) for text in column.levels])
    gaps = np.abs(values[:, None] - grid)
    is_placed = gaps.min(axis=1) < (1 if column.has_levels else np.inf)
    return np.where(is_placed, gaps.argmin(axis=1), -1)


def _draw_heat_map(
    ax: Axes, table: Table, columns: dict[int, Column], grids: list[Array], means: Array, title: str
) -> Axes:
    """Draw cells of one size. The grids are at quantiles, so a skewed column is readable too."""
    places = []
    for side, (position, column), grid in zip((0, 1), columns.items(), grids, strict=True):
        order = np.argsort(-means.mean(axis=1 - side) if column.kind == "category" else grid)
        means, grid = means.take(order, axis=side), grid[order]
        places.append(_nearest(table, position, column, grid))
        ticks = np.arange(len(grid))[:: 1 if len(grid) <= _MOST_LEVELS else 2]
        texts = [value_text(column, value) for value in grid[ticks].tolist()]
        if column.kind == "datetime" and len({text[:10] for text in texts}) == len(texts):
            texts = [text[:10] for text in texts]  # as the days tell them apart
        axis = (ax.xaxis, ax.yaxis)[side]
        axis.set_ticks(ticks, style.labels(texts, 20), fontsize=8)
        axis.set_label_text(f"{style.label(column.name, 40)}\n{_of_levels(column, grid)}".strip())
    ax.grid(False)
    image = ax.imshow(means.T, style.HEAT, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=title, aspect=35).ax.spines[:].set_visible(False)
    cells, counts = np.unique(
        np.compress(np.min(places, 0) >= 0, places, 1), axis=1, return_counts=True
    )
    sizes = 50 * counts / counts.max(initial=1)
    ax.scatter(cells[0], cells[1], sizes, style.INK, alpha=0.5, linewidths=0)
    for label in ax.get_xticklabels():
        label.set(rotation=40, ha="right", rotation_mode="anchor")
    ax.set_title("dots show where the rows are", fontsize=8, loc="right")
    return ax


def _of_levels(column: Column, grid: Array) -> str:
    if not len(grid) == _MOST_LEVELS < len(column.levels):
        return ""
    which = "commonest" if column.kind == "category" else "levels"
    return f"{len(grid)} {which} of {len(set(column.levels)):,}"


def _title_and_legend(ax: Axes, title: str, lines: list[Any], names: list[str]) -> None:
    """Put a title and a legend above the axes. Long ones end at the right, clear of labels."""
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


def _draw_levels(ax: Axes, column: Column, grid: Array, average: Array, shares: Array) -> list[Any]:
    order = np.argsort(grid if column.kind == "ordinal" else -average[:, 0], kind="stable")
    lines = ax.plot(average[order], range(len(grid)), "o", markersize=5)
    style.label_y_axis(ax, style.labels([value_text(column, code) for code in grid[order]], 22))
    ax.set_ylabel(_of_levels(column, grid))
    beside: Any = {"transform": ax.get_yaxis_transform(), "fontsize": 7, "va": "center"}
    for height, share in enumerate(shares[order]):
        ax.text(1.01, height, f"{share:.0%}" + "\nof rows" * (not height), alpha=0.7, **beside)
    ax.grid(axis="y", alpha=0.25)
    ax.locator_params(axis="x", nbins=4)
    return lines


def _draw_curves(ax: Axes, column: Column, grid: Array, average: Array, values: Array) -> list[Any]:
    def placed(encoded: Array) -> Array:
        is_date = column.kind == "datetime"
        return wording.natural(column, encoded) if is_date else encoded + float(column.origin)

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
    lines = ax.plot(placed(grid), average, marker=marker, markersize=4)
    deciles = np.quantile(values[np.isfinite(values)], np.arange(1, 10) / 10, method="nearest")
    on_axis = ax.get_xaxis_transform()
    ax.plot(placed(deciles), np.zeros(9), marker=2, ls="", color=style.INK, transform=on_axis)
    if column.kind == "datetime":
        locator = dates.AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif _spread_if_skewed(ax, placed(grid)):
        note = ", ".join(filter(None, [note, "on a logarithmic scale"]))
    else:
        ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(note)
    return lines


def _spread_if_skewed(ax: Axes, grid: Array) -> bool:
    """Make the axis logarithmic away from zero, if most values would else be crowded together."""
    if len(grid) < _LEAST_SKEWED_POINTS:
        return False
    width = np.quantile(np.abs(grid[grid != 0]), 0.1)
    spread = np.arcsinh(grid / width)
    plain, wide = (iqr(places) / np.ptp(places) for places in (grid, spread))
    if plain > min(0.2, wide / 1.5):
        return False
    ax.set_xscale("asinh", linear_width=width)
    ticks = width * np.sinh(np.linspace(spread[0], spread[-1], 5))
    if grid[0] <= 0 <= grid[-1]:
        ticks[np.abs(ticks).argmin()] = 0
    ticks = np.unique([float(f"{tick:.0e}") for tick in ticks])
    ax.set_xticks(ticks, [number_text(tick) for tick in ticks], fontsize=8)
    ax.minorticks_off()
    return True
