"""Plots of SHAP values: a beeswarm of many rows, and a waterfall of one."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from anyboost.data.table import Table
from anyboost.explain.outputs import find_output, output_names
from anyboost.explain.shapley import needs_background
from anyboost.explain.wording import cell_texts, number_text
from anyboost.losses.links import LINKS
from anyboost.model.model import Fitted, Model, as_model
from anyboost.plot import style
from anyboost.plot.columns import draw_bars, of_all, sampled
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted

_MOST_ROWS, _MOST_VALUES = 1000, 20_000_000
_COLOURS = LinearSegmentedColormap.from_list("values", [style.BLUE, "#a98bc4", style.ORANGE])


def shap_summary(
    model: Fitted,
    X: Any,
    *,
    top: int = 15,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Beeswarm plot of SHAP values: a dot for each row and column, coloured by the row's value.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
    X : table
        Rows to explain, of which up to 1,000 are sampled.
    top : int, default=15
        The most columns to show.
    output : label or int, optional
        A class's label, or the position of a quantile or a target.
        Without it, a model with several scores gets bars of their mean absolute values.
    offset : array-like, optional
        Added to the raw scores, as in `predict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    return draw_summary(model, *sample_values(model, X, offset), top, output, ax)


def sample_values(model: Model, X: Any, offset: Any) -> tuple[Table, Array]:
    """Some rows, and their values without the base, shaped (rows, columns, scores)."""
    per_row = len(model.ensemble.base) * len(model.feature_names)
    table, offset = sampled(model, X, offset, min(_MOST_ROWS, 1 + _MOST_VALUES // per_row))
    return table, _shap_values(model, table, offset, table)[:, :-1]


def _shap_values(model: Model, rows: Table, offset: Any, others: Table) -> Array:
    """`others` stand in for the training rows, if the model has no record of them."""
    background = others if needs_background(model.ensemble) else None
    return np.atleast_3d(model.shap_values(rows, offset=offset, background=background))


def _choose(model: Model, values: Array, output: Any) -> tuple[Array, str]:
    """One score's values from the last axis, and what that score is."""
    count, link = values.shape[-1], model.ensemble.link
    unit = LINKS[link].score_unit or ("prediction" if model.task == "regression" else "score")
    names = output_names(model, count)
    place = 0 if model.link.has_one_target else len(names) - 1
    if output is not None and not model.link.is_ordinal:  # whose classes share one score
        place = find_output(model, output, count)
    if len(names) > 1:
        unit += f" of {style.label(names[place], 24)}"
    if count < len(names):  # two classes share one score
        return values[..., 0] * (1 if place else -1), unit
    return values[..., place], unit


def draw_summary(
    model: Model, table: Table, values: Array, top: int, output: Any, ax: Axes | None
) -> Axes:
    names = model.schema.names
    if values.shape[2] > 1 and output is None and not model.link.has_one_target:
        sizes = np.abs(values).mean(axis=(0, 2))
        return draw_bars(names, sizes, top, "mean size of the SHAP values", "{:.3g}", ax)
    values, unit = _choose(model, values, output)
    shown = style.largest(np.abs(values).mean(axis=0), top)
    ax = style.axes(ax, style.height_for(len(shown)))
    values, ranks = values[:, shown].T, np.full((len(shown), len(table)), np.nan)
    for line, column in enumerate(shown):
        if not table.levels[column]:
            order = rankdata(table.column(column), nan_policy="omit")
            ranks[line] = (order - 0.5) / max(1, np.isfinite(order).sum())
    bins = np.floor(values / (np.ptp(values) / 80 or 1))
    heights = np.array([height + _swarm(own) for height, own in enumerate(bins)])
    rows = np.random.default_rng(1).permutation(len(table))  # or the last would hide the rest
    dots = ax.scatter(
        values[:, rows], heights[:, rows], 7, ranks[:, rows], vmin=0, vmax=1, linewidths=0,
        cmap=_COLOURS.with_extremes(bad=style.GREY), plotnonfinite=True, rasterized=True,
    )  # fmt: skip
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.label_y_axis(ax, style.labels([names[column] for column in shown], lines=2))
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
    model: Fitted,
    X: Any,
    row: int = 0,
    *,
    top: int = 10,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Waterfall plot of one row's SHAP values, from the base value to its raw score.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
    X : table
        Rows, in any form that `predict` takes.
    row : int, default=0
        The row's position in X.
    top : int, default=10
        The most columns to show.
    output : label or int, optional
        A class's label, or the position of a quantile or a target.
        By default the highest of several scores: for classes, the predicted one.
    offset : array-like, optional
        Added to the raw scores, as in `predict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    table = model.encode(X, to_show=True)
    if not isinstance(row, Integral) or not -len(table) <= row < len(table):
        raise ValueError(f"row must be a position among the {len(table):,} rows of X; got {row!r}")
    one, offset = table.take(np.array([row])), model.check_offset(offset, len(table))
    offset = None if offset is None else offset[[row]]
    values = _shap_values(model, one, offset, table)[0]
    if output is None and values.shape[1] > 1 and not model.link.has_one_target:
        highest = values.sum(axis=0).argmax()
        output = model.classes.tolist()[highest] if model.classes is not None else highest
    values, unit = _choose(model, values, output)
    base, values, columns = values[-1], values[:-1], model.schema.columns
    shown = style.largest(np.abs(values), top)
    steps, labels = values[shown], []
    names = style.labels([columns[column].name for column in shown], 32)
    for column, name in zip(shown, names, strict=True):
        value = cell_texts(columns[column], one, column)[0]
        gap = "\n" if len(name + value) > 28 else " "
        labels.append(f"{name}{gap}= {style.label(value, 30)}")
    if others := len(columns) - len(shown):
        steps = np.append(steps, np.delete(values, shown).sum())
        labels.append(counted(others, "other column"))

    ax, ends = style.axes(ax, style.height_for(len(steps) + 1)), base + steps.cumsum()
    colours = np.where(steps > 0, style.ORANGE, style.BLUE)
    ax.use_sticky_edges = False
    heights, starts = np.arange(len(steps)), np.minimum(ends, ends - steps)
    bars = ax.barh(heights, abs(steps), 0.65, starts, color=colours)
    texts = [("+" if step > 0 else "") + number_text(step, 3) for step in steps]
    ax.bar_label(bars, texts, padding=3, fontsize=8)
    ax.vlines(ends, heights - 0.32, heights + 1, style.GREY, linewidth=0.8, zorder=0.9)
    ax.axvline(base, color=style.GREY, linewidth=0.8, linestyle=":", zorder=0.9)
    style.label_y_axis(ax, labels)
    ax.margins(x=0.18)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(unit)
    ax.set_title(f"from the base value {number_text(base)} to {number_text(ends[-1])}", fontsize=10)
    return ax
