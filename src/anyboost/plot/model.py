"""Plots of what a model does: importances, SHAP values and trees."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from anyboost.data.table import Table
from anyboost.explain import wording
from anyboost.explain.shapley import needs_background
from anyboost.explain.trees import Node, TreeReader
from anyboost.explain.wording import find_output, number_text, output_names
from anyboost.model.model import Fitted, Model
from anyboost.plot import style
from anyboost.plot.dependence import sampled
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, printable

_MOST_SHAP_ROWS, _MOST_SHAP_VALUES = 1000, 20_000_000
_COLOURS = LinearSegmentedColormap.from_list("values", [style.BLUE, "#a98bc4", style.ORANGE])


@style.documented
def importances(
    model: Fitted, *, kind: str = "gain", top: int = 15, ax: Axes | None = None
) -> Axes:
    """Draw a bar chart of feature importances.

    Parameters
    ----------
    kind : {"gain", "split"}, default="gain"
        Each column's share of the gain, or its count of splits.
    """
    model = model.model_
    amounts = model.importances(kind)
    if kind == "split":
        return _draw_bars(model.schema.names, amounts, top, "splits", "{:,.0f}", ax)
    shares = amounts / (amounts.sum() or 1)
    ax = _draw_bars(model.schema.names, shares, top, "share of the gain", "{:.1%}", ax)
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    return ax


def _draw_bars(
    names: list[str], amounts: Array, top: int, title: str, form: str, ax: Axes | None
) -> Axes:
    shown = style.largest(amounts, top)
    ax = style.axes(ax, style.height_for(len(shown)))
    bars = ax.barh(range(len(shown)), amounts[shown], 0.65, color=style.BLUE)
    ax.bar_label(bars, fmt=form, padding=3, fontsize=8)
    style.label_y_axis(ax, style.labels([names[column] for column in shown], lines=2))
    ax.set_xlim(0, 1.18 * (amounts.max() or 1))
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(title + _of_all(len(shown), len(names)))
    return ax


def _of_all(shown: int, columns: int) -> str:
    return f"\n(the top {shown} of {columns:,} columns)" * (shown < columns)


@style.documented
def shap_summary(
    model: Fitted,
    X: Any,
    *,
    top: int = 15,
    output: Any = None,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a beeswarm of SHAP values: a dot for each row and column, coloured by its value.

    Parameters
    ----------
    X : table
        Rows to explain, of which up to 1,000 are sampled.
    output : label or int, optional
        A class's label, or the position of a quantile or a target.
        Without it, a model with several scores gets bars of their mean absolute values.
    """
    model = model.model_
    table, values = sample_shap_values(model, X, offset, exposure)
    return draw_shap_summary(model, table, values, top, output, ax)


def sample_shap_values(
    model: Model, X: Any, offset: Any, exposure: Any = None
) -> tuple[Table, Array]:
    """Return some rows, and their SHAP values without the base: (rows, columns, scores)."""
    per_row = len(model.ensemble.base) * len(model.feature_names)
    most = min(_MOST_SHAP_ROWS, 1 + _MOST_SHAP_VALUES // per_row)
    table, offset = sampled(model, X, offset, exposure, most)
    return table, _shap_values(model, table, offset, table)[:, :-1]


def _shap_values(model: Model, rows: Table, offset: Any, others: Table) -> Array:
    """Return the rows' values. `others` stand in for training rows if the model records none."""
    background = others if needs_background(model.ensemble) else None
    return np.atleast_3d(model.shap_values(rows, offset=offset, background=background))


def _choose(model: Model, values: Array, output: Any) -> tuple[Array, str]:
    """Return one score's values from the last axis, and the words for that score."""
    count, link = values.shape[-1], model.link
    unit = link.score_unit or ("prediction" if model.task == "regression" else "score")
    names = output_names(model, count)
    place = 0 if link.has_one_target else len(names) - 1
    if output is not None and not link.is_ordinal:  # whose classes share one score
        place = find_output(model, output, count)
    if len(names) > 1:
        unit += f" of {style.label(names[place], 24)}"
    if count < len(names):  # two classes share one score
        return values[..., 0] * (1 if place else -1), unit
    return values[..., place], unit


def draw_shap_summary(
    model: Model, table: Table, values: Array, top: int, output: Any, ax: Axes | None
) -> Axes:
    names = model.schema.names
    if values.shape[2] > 1 and output is None and not model.link.has_one_target:
        sizes = np.abs(values).mean(axis=(0, 2))
        return _draw_bars(names, sizes, top, "mean size of the SHAP values", "{:.3g}", ax)
    values, unit = _choose(model, values, output)
    shown = style.largest(np.abs(values).mean(axis=0), top)
    ax = style.axes(ax, style.height_for(len(shown)))
    values, ranks = values[:, shown].T, np.full((len(shown), len(table)), np.nan)
    for line, column in enumerate(shown):
        if not table.levels[column]:
            order = rankdata(table.column(column), nan_policy="omit")
            ranks[line] = (order - 0.5) / max(1, np.isfinite(order).sum())
    bins = np.floor(values / (np.ptp(values) / 80 or 1))
    heights = np.array([height + _swarm(line_bins) for height, line_bins in enumerate(bins)])
    rows = np.random.default_rng(1).permutation(len(table))  # or the last would hide the rest
    dots = ax.scatter(
        values[:, rows], heights[:, rows], 7, ranks[:, rows], vmin=0, vmax=1, linewidths=0,
        cmap=_COLOURS.with_extremes(bad=style.GREY), plotnonfinite=True, rasterized=True,
    )  # fmt: skip
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.label_y_axis(ax, style.labels([names[column] for column in shown], lines=2))
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(f"effect on the {unit}{_of_all(len(shown), len(names))}")
    bar = ax.figure.colorbar(dots, ax=ax, aspect=35, fraction=0.04, pad=0.02)
    bar.set_ticks([0, 1], labels=["low", "high"], fontsize=8)
    note = "\n(grey: a category, or missing)" * bool(np.isnan(ranks).any())
    bar.set_label(f"the column's value{note}", fontsize=8, labelpad=-14)
    bar.ax.spines[:].set_visible(False)
    return ax


def _swarm(bins: Array) -> Array:
    """Return heights that spread the dots of a bin further, the more of them it has."""
    _, places, counts = np.unique(bins, return_inverse=True, return_counts=True)
    spread = np.sqrt((counts[places] - 1) / counts.max())
    return 0.38 * spread * np.random.default_rng(0).uniform(-1, 1, len(bins))


@style.documented
def shap_breakdown(
    model: Fitted,
    X: Any,
    row: int = 0,
    *,
    top: int = 10,
    output: Any = None,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a waterfall of one row's SHAP values, from the base value to its raw score.

    Parameters
    ----------
    row : int, default=0
        The row's position in X.
    top : int, default=10
        The most columns to show.
    output : label or int, optional
        A class's label, or the position of a quantile or a target.
        By default the highest of several scores: for classes, the predicted one.
    """
    model = model.model_
    table, offset = model.read_rows(X, offset, exposure, to_show=True)
    if not isinstance(row, Integral) or not -len(table) <= row < len(table):
        raise ValueError(f"row must be a position among the {len(table):,} rows of X; got {row!r}")
    one = table.take(np.array([row]))
    values = _shap_values(model, one, None if offset is None else offset[[row]], table)[0]
    if output is None and values.shape[1] > 1 and not model.link.has_one_target:
        highest = values.sum(axis=0).argmax()
        output = model.classes.tolist()[highest] if model.classes is not None else highest
    values, unit = _choose(model, values, output)
    base, values, columns = values[-1], values[:-1], model.schema.columns
    shown = style.largest(np.abs(values), top)
    steps, labels = values[shown], []
    names = style.labels([columns[column].name for column in shown], 32)
    for column, name in zip(shown, names, strict=True):
        value = wording.cell_texts(columns[column], one, column)[0]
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


@style.documented
def tree(model: Fitted, tree: int = 0, *, depth: int = 4, ax: Axes | None = None) -> Axes:
    """Draw a diagram of one tree, with its conditions and leaf values.

    Parameters
    ----------
    tree : int, default=0
        The tree's number, as in `tree_table`.
    depth : int, default=4
        How many levels of conditions to draw, from 1 to 12.
    """
    model = model.model_
    if not isinstance(depth, Integral) or not 1 <= depth <= 12:
        raise ValueError(f"depth must be from 1 to 12, and tree_text shows any more; got {depth!r}")
    nodes = TreeReader(model.ensemble, model.schema).nodes(tree, listed=3)
    heights: dict[int, float] = {}  # it grows from left to right, so that its labels have room
    ends: list[Node] = []

    def sides(node: Node) -> list[Node]:
        is_end = node.depth == depth or node.yes is None or node.no is None
        return [] if is_end else [nodes[node.yes or 0], nodes[node.no or 0]]

    def place(node: Node) -> float:
        if not sides(node):
            ends.append(node)
        heights[node.node] = float(np.mean([*map(place, sides(node))] or len(ends) - 1))
        return heights[node.node]

    place(nodes[0])
    levels = max(node.depth for node in ends) + 1
    ax = style.axes(ax, 0.7 + 0.55 * len(ends), 0.4 + 2.3 * levels)
    for node in (nodes[number] for number in heights):
        x, y = node.depth, heights[node.node]
        for child, answer in zip(sides(node), ("yes", "no"), strict=False):
            to = heights[child.node]
            ax.plot([x, x, x + 1], [y, to, to], color=style.GREY, linewidth=0.9)
            ax.text(x + 0.5, to, answer, fontsize=7, ha="center", va="bottom", color=style.INK)
        text, colour = _box(node, bool(sides(node)))
        frame = {"boxstyle": "round,pad=0.3", "facecolor": colour, "edgecolor": style.GREY}
        ax.text(x, y, text, fontsize=8, ha="center", va="center", bbox=frame, linespacing=1)
    ax.set(xlim=(-0.5, levels - 0.5), ylim=(len(ends) - 0.4, -0.6))
    ax.set_axis_off()
    title, output = f"tree {nodes[0].tree}", nodes[0].output
    if (outputs := len(model.ensemble.base)) > 1 and output is not None:
        title += f", for {style.label(output_names(model, outputs)[output])}"
    ax.set_title(title, fontsize=10)
    return ax


def _box(node: Node, is_open: bool) -> tuple[str, str]:
    rows = counted(node.rows, "row")
    if is_open:
        name, condition = printable(node.column or ""), node.condition or ""
        return f"{style.label(name, 26)}\n{style.label(condition[len(name) + 1 :], 26, 2)}", "white"
    if node.value is None:
        return f"more splits…\n{rows}", "#eef0f2"
    values = ", ".join(number_text(value, 3) for value in node.value[:3])
    colour = "#eef0f2" if len(node.value) > 1 else "#fbe3d2" if node.value[0] > 0 else "#d9e8f8"
    return f"{values}{', …' * (len(node.value) > 3)}\n{rows}", colour
