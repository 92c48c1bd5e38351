"""SHAP values: of many rows at a glance, and of one."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from anyboost.data.table import Table
from anyboost.explain.dependence import column_of
from anyboost.explain.wording import number_text, value_text
from anyboost.plot import _style as style
from anyboost.plot._columns import draw_bars, of_all, sampled
from anyboost.runtime.arrays import Array

_MOST_ROWS, _MOST_CELLS = 1000, 20_000_000
_COLOURS = LinearSegmentedColormap.from_list("values", [style.BLUE, "#a98bc4", style.ORANGE])
_UNITS = {"log": "log of the prediction", "logit": "log-odds", "sigmoid": "log-odds"}


def shap_summary(
    model: Any,
    X: Any,
    *,
    top: int = 15,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each of up to 1,000 rows in each of the `top` columns, coloured by its value.

    With several scores a row, it shows their mean size as bars unless `output` chooses one.
    """
    return draw_summary(model, *sample_values(model, X, offset), top, output, ax)


def sample_values(model: Any, X: Any, offset: Any) -> tuple[Table, Array]:
    """Some rows, and their values without the base, shaped (rows, columns, scores)."""
    cells = len(model._fitted().base) * model.n_features_in_
    table, offset = sampled(model, X, offset, min(_MOST_ROWS, 1 + _MOST_CELLS // cells))
    return table, np.atleast_3d(model._shap_values(table, offset, _background(model, table)))[
        :, :-1
    ]


def _background(model: Any, table: Table) -> Table | None:
    return None if hasattr(model._ensemble.predictor, "forest") else table


def _choose(model: Any, values: Array, output: Any) -> tuple[Array, str]:
    """One score's values from the last axis, and what that score is."""
    count, link = values.shape[-1], model._ensemble.link
    unit = _UNITS.get(link, "prediction" if model._task == "regression" else "score")
    names = style.output_names(model, count)
    place = len(names) - 1 if output is None else style.find_output(model, output, count)
    if len(names) > 1:
        unit += f" of {style.label(names[place], 24)}"
    if count < len(names):  # two classes share one score
        return values[..., 0] * (1 if place else -1), unit
    return values[..., place], unit


def draw_summary(
    model: Any, table: Table, values: Array, top: int, output: Any, ax: Axes | None
) -> Axes:
    names = model._schema.names
    if values.shape[2] > 1 and output is None:
        sizes = np.abs(values).mean(axis=(0, 2))
        return draw_bars(names, sizes, top, "mean size of the SHAP values", "{:.3g}", ax)
    values, unit = _choose(model, values, output)
    shown = style.largest(np.abs(values).mean(axis=0), top)
    ax = style.axes(ax, style.height_for(len(shown)))
    values, ranks = values[:, shown].T, np.full((len(shown), len(table)), np.nan)
    for line, column in enumerate(shown):
        if not table.levels[column]:
            order = rankdata(column_of(table, column), nan_policy="omit")
            ranks[line] = (order - 0.5) / max(1, np.isfinite(order).sum())
    bins = np.floor(values / (np.ptp(values) / 80 or 1))
    heights = np.array([line + _swarm(own) for line, own in enumerate(bins)])
    rows = np.random.default_rng(1).permutation(len(table))  # or the last would hide the rest
    dots = ax.scatter(
        values[:, rows], heights[:, rows], 7, ranks[:, rows], vmin=0, vmax=1, linewidths=0,
        cmap=_COLOURS.with_extremes(bad=style.GREY), plotnonfinite=True, rasterized=True,
    )  # fmt: skip
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.name_lines(ax, style.labels([names[column] for column in shown], lines=2))
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(f"effect on the {unit}{of_all(len(shown), len(names))}")
    bar = ax.figure.colorbar(dots, ax=ax, aspect=35, fraction=0.04, pad=0.02)
    bar.set_ticks([0, 1], labels=["low", "high"], fontsize=8)
    note = "\n(grey: a category, or missing)" * bool(np.isnan(ranks).any())
    bar.set_label(f"the column's value{note}", fontsize=8, labelpad=-14)
    bar.ax.spines[:].set_visible(False)
    return ax


def _swarm(bins: Array) -> Array:
    """Heights that spread the dots of a bin further, the more of them it has."""
    _, places, counts = np.unique(bins, return_inverse=True, return_counts=True)
    spread = np.sqrt((counts[places] - 1) / counts.max())
    return 0.38 * spread * np.random.default_rng(0).uniform(-1, 1, len(bins))


def shap_breakdown(
    model: Any,
    X: Any,
    row: int = 0,
    *,
    top: int = 10,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How the columns take the row at position `row` of X from the base value to its raw score.

    Of several scores, it shows `output`, or else the highest: for classes, the predicted one.
    """
    table = model._table(X)
    if not isinstance(row, Integral) or not -len(table) <= row < len(table):
        raise ValueError(f"row must be a position among the {len(table):,} rows of X; got {row!r}")
    one, offset = table.take(np.array([row])), model._offset(offset, len(table))
    offset = None if offset is None else offset[[row]]
    values = np.atleast_3d(model._shap_values(one, offset, _background(model, table)))[0]
    if output is None and values.shape[1] > 1:
        highest = values.sum(axis=0).argmax()
        output = model.classes_.tolist()[highest] if hasattr(model, "classes_") else highest
    values, unit = _choose(model, values, output)
    base, values, columns = values[-1], values[:-1], model._schema.columns
    shown = style.largest(np.abs(values), top)
    steps, labels = values[shown], []
    for column, name in zip(
        shown, style.labels([columns[at].name for at in shown], 32), strict=True
    ):
        value = value_text(columns[column], column_of(one, column)[0])
        gap = "\n" if len(name + value) > 28 else " "
        labels.append(f"{name}{gap}= {style.label(value, 30)}")
    if others := len(columns) - len(shown):
        steps = np.append(steps, np.delete(values, shown).sum())
        labels.append(f"{others:,} other column{'s' * (others > 1)}")

    ax, ends = style.axes(ax, style.height_for(len(steps) + 1)), base + steps.cumsum()
    colours = np.where(steps > 0, style.ORANGE, style.BLUE)
    ax.use_sticky_edges = False
    bars = ax.barh(
        range(len(steps)), abs(steps), 0.65, np.minimum(ends, ends - steps), color=colours
    )
    ax.bar_label(
        bars, ["+" * bool(s > 0) + number_text(s, 3) for s in steps], padding=3, fontsize=8
    )
    lines = np.arange(len(steps))
    ax.vlines(ends, lines - 0.32, lines + 1, style.GREY, linewidth=0.8, zorder=0.9)
    ax.axvline(base, color=style.GREY, linewidth=0.8, linestyle=":", zorder=0.9)
    style.name_lines(ax, labels)
    ax.margins(x=0.18)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(unit)
    ax.set_title(f"from the base value {number_text(base)} to {number_text(ends[-1])}", fontsize=10)
    return ax
