"""Plots of a rating table's shapes: steps for a main effect, and a heat map for a pair."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from anyboost.data.binning.bands import Bands
from anyboost.data.schema import Column
from anyboost.explain.additive import Shape, shapes_of
from anyboost.explain.dependence import positions_of
from anyboost.explain.rating import described
from anyboost.explain.wording import find_output, number_text, output_names, value_text
from anyboost.model.model import Fitted, Model
from anyboost.model.profile import is_discrete
from anyboost.plot import style
from anyboost.utils.arrays import Array, commonest

_MOST_LEVELS, _TICKS = 20, 6
_SLOT = 0.09  # of the ranges' width, for each band that stands beside them


class _Axis(NamedTuple):
    """Where some bands lie. The ranges come first, between 0 and 1."""

    bands: Array  # their numbers
    borders: Array  # one more
    ranges: int
    ticks: list[float]
    labels: list[str]
    title: str


@style.documented
def shape(model: Fitted, column: Any, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """Draw one shape of a model that has a `rating_table`: a main effect, or a pair's heat map.

    A glass box's main effect has a band of two standard errors, over the density of the training
    rows. Its heat map is pale where there were none. Under a log link, effects are factors.

    Parameters
    ----------
    column : str or int, or a pair of them
        The column's name or position.
    output : label or int, optional
        A class's label, or the position of a quantile or a target. By default the first.
    """
    model = model.model_
    names = [model.schema.names[position] for position in positions_of(model.schema, column)]
    by_names = {tuple(own.name for own in one.columns): one for one in _shapes(model)}
    if found := by_names.get(tuple(names)):
        return draw_shape(model, found, output, ax)
    if found := by_names.get(tuple(names[::-1])):
        facts = {name: own.swapaxes(1, 2) for name, own in found.facts.items()}
        return draw_shape(model, Shape(found.columns[::-1], found.axes[::-1], facts), output, ax)
    pairs = [pair for pair in by_names if len(pair) == 2]
    raise ValueError(f"the model has no shape for {column!r}; its pairs are {pairs}")


@style.documented
def shapes(model: Fitted, *, top: int = 12, output: Any = None) -> list[Axes]:
    """Draw a model's strongest shapes, as `shape` does, on one new figure.

    Parameters
    ----------
    top : int, default=12
        The most shapes to show.
    output : label or int, optional
        A class's label, or the position of a quantile or a target. By default the first.

    Returns
    -------
    list of matplotlib.axes.Axes
    """
    from matplotlib import pyplot

    chosen = strongest_shapes(model.model_, top)
    across = min(3, len(chosen))
    down = -(-len(chosen) // across)
    figure = pyplot.figure(figsize=(4.6 * across, 3.4 * down), layout="constrained")
    return [
        draw_shape(model.model_, one, output, figure.add_subplot(down, across, place))
        for place, one in enumerate(chosen, 1)
    ]


def strongest_shapes(model: Model, top: int) -> list[Shape]:
    every = _shapes(model)
    sizes = [np.average(one.facts["effect"] ** 2, weights=one.facts.get("rows")) for one in every]
    return [every[number] for number in style.largest(np.array(sizes), top)]


def _shapes(model: Model) -> list[Shape]:
    with model.threads() as parallel:
        every = shapes_of(model.ensemble, model.schema, parallel)[1]
    if any("linear" in one.facts for one in every):
        raise ValueError("lines and splines have no bands to draw: use plot.partial_dependence")
    return every


def draw_shape(model: Model, shape: Shape, output: Any, ax: Axes | None) -> Axes:
    ax = style.axes(ax, 3 + len(shape.axes))
    count, is_factor = len(model.ensemble.base), model.link.is_positive
    number = 0 if output is None or count == 1 else find_output(model, output, count)
    facts = {name: own[number] for name, own in shape.facts.items()}
    rows = facts.get("rows", np.ones(facts["effect"].shape))
    margins = [rows] if rows.ndim == 1 else [rows.sum(axis=1), rows.sum(axis=0)]
    axes = list(map(_lay_out, shape.columns, shape.axes, margins))
    facts = {name: own[np.ix_(*(axis.bands for axis in axes))] for name, own in facts.items()}
    for axis, drawn in zip(axes, (ax.xaxis, ax.yaxis), strict=False):
        drawn.set_ticks(axis.ticks, axis.labels, fontsize=8)
        drawn.set_label_text(axis.title)
    is_crowded = sum(map(len, axes[0].labels)) > 30 or 0 < axes[0].ranges < len(axes[0].bands)
    for label in ax.get_xticklabels() if is_crowded else ():
        label.set(
            rotation=40 if len(axes[0].ticks) < 13 else 70, ha="right", rotation_mode="anchor"
        )
    title = "factor" if is_factor else "effect"
    if count > 1 or model.classes is not None:
        title = "log-odds of" if model.ensemble.link == "logit" else f"{title} on"
        title += f" {style.label(output_names(model, count)[number - count], 18)}"
    if len(axes) == 1:
        _draw_steps(ax, axes[0], facts, np.exp if is_factor else np.asarray)
        ax.set_ylabel(title)
        return ax
    alpha: Any = np.where(facts["rows"] > 0, 1, 0.25).T if "rows" in facts else None
    scale = CenteredNorm(halfrange=np.abs(facts["effect"]).max() or 1)
    borders = [axis.borders for axis in axes]
    mesh = ax.pcolormesh(*borders, facts["effect"].T, cmap=style.HEAT, norm=scale, alpha=alpha)
    bar = ax.figure.colorbar(mesh, ax=ax, label=title, aspect=35)
    if is_factor:
        bar.ax.yaxis.set_major_formatter(lambda value, _: number_text(np.exp(value), 3))
    ax.grid(False)
    return ax


def _draw_steps(ax: Axes, axis: _Axis, facts: dict[str, Array], shown: Any) -> None:
    effect, borders, ranges = facts["effect"], axis.borders, axis.ranges
    reach = 2 * facts.get("error", 0 * effect)
    low, middle, high = (shown(effect + side * reach) for side in (-1, 0, 1))
    ax.axhline(shown(0.0), color=style.GREY, linewidth=0.8)
    if ranges:
        edges, blue = borders[: ranges + 1], style.BLUE
        ax.stairs(high[:ranges], edges, baseline=low[:ranges], fill=True, alpha=0.2, color=blue)
        ax.stairs(middle[:ranges], edges, baseline=None, linewidth=1.8, color=blue)
    places = (borders[1:] + borders[:-1]) / 2
    bars = np.array([middle - low, high - middle])[:, ranges:]
    ax.errorbar(places[ranges:], middle[ranges:], bars, fmt="o", color=style.BLUE, markersize=4)
    if "rows" in facts:
        # A value that many rows share would dwarf the rest, so heights are cut off.
        density = facts["rows"] / np.diff(borders)
        heights = 0.2 * (density / min(density.max(), 6 * facts["rows"].sum())).clip(0, 1)
        on_axis: Any = {"transform": ax.get_xaxis_transform(), "color": style.GREY, "alpha": 0.5}
        ax.bar(
            places,
            heights,
            np.diff(borders) * np.where(np.arange(len(places)) < ranges, 1, 0.7),
            **on_axis,
        )
    bottom, top = min(low.min(), shown(0.0)), max(high.max(), shown(0.0))
    span = top - bottom or 1
    ax.set(xlim=borders[[0, -1]], ylim=(bottom - 0.33 * span, top + 0.06 * span))
    # The room for the density may reach below zero, where no factor is.
    ax.set_yticks([y for y in ax.get_yticks() if max(shown(-np.inf), bottom - span / 4) < y <= top])


def _lay_out(column: Column, bands: Bands, rows: Array) -> _Axis:
    """Place the ranges on a true axis, and beside them the other bands that have rows."""
    words, title = described(column, bands), style.label(column.name, 40)
    ranges = 0 if is_discrete(column) else bands.ranges
    others = np.array([number for number in words if number >= ranges and rows[number]], np.intp)
    if len(others) > _MOST_LEVELS:
        title += f" ({_MOST_LEVELS} commonest of {len(others):,})"
        others = others[np.sort(commonest(rows[others], _MOST_LEVELS))]
    slot = _SLOT if ranges else 1 / max(1, len(others))
    borders, ticks, labels = np.zeros(1), list[float](), list[str]()
    if ranges:
        places, is_logarithmic = _spread(bands.edges, rows[:ranges])
        borders, title = np.r_[0, places, 1], title + " (logarithmic)" * is_logarithmic
        ticks, labels = ([], []) if len(places) else ([0.5], ["any"])
        # The roundest edges are labelled first, and later ones only where there is room.
        texts = [value_text(column, edge, 7) for edge in bands.edges.tolist()]
        for edge in sorted(range(len(texts)), key=lambda at: len(texts[at].strip("-0."))):
            if all(abs(places[edge] - tick) > 0.8 / _TICKS for tick in ticks):
                ticks, labels = [*ticks, places[edge]], [*labels, texts[edge]]
    beside = borders[-1] + slot * np.arange(1, len(others) + 1)
    labels += style.labels([str(words[number].value) for number in others.tolist()], 18)
    numbers = np.r_[:ranges, others]
    return _Axis(
        numbers, np.r_[borders, beside], ranges, [*ticks, *beside - slot / 2], labels, title
    )


def _spread(edges: Array, rows: Array) -> tuple[Array, bool]:
    """Return the edges' places from 0 to 1, and whether a logarithm had to give the rows room."""
    shares = (rows.cumsum()[:-1] + 1) / (rows.sum() + 2)
    if len(edges) < 2:
        return shares.clip(0.2, 0.8), False
    # The outer ranges have no end, so they get room by their rows.
    first, last = np.clip([shares[0], 1 - shares[-1]], 0.06, 0.35)
    plain, wide = (
        first + (1 - first - last) * (own - own[0]) / np.ptp(own)
        for own in (edges, np.arcsinh(edges / np.abs(edges[edges != 0]).min()))
    )
    # The places that the middle half of the inner ranges' rows take up.
    quartiles = np.interp([0.25, 0.75], [0, 1], shares[[0, -1]])
    before, after = (np.ptp(np.interp(quartiles, shares, own)) for own in (plain, wide))
    return (wide, True) if before < min(0.15 * (1 - first - last), after / 1.5) else (plain, False)
