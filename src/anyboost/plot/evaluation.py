"""Charts of what `anyboost.evaluate` found. Each draws the first six classes or targets at most."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes

from anyboost.evaluation.result import Evaluation
from anyboost.explain.wording import number_text
from anyboost.plot import style
from anyboost.utils.arrays import Array

_NEEDS = {
    "lift": "a ranker's rows need a query and a grade, and survival times must not be intervals",
    "double_lift": "it compares two models' means or probabilities, so give evaluate against=",
    "thresholds": "only a classifier has them",
}


@style.documented
def lift(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the lift chart: the actual and the expected mean in each decile of the predictions."""
    return _deciles(result, "lift", "decile of the prediction", ax)


@style.documented
def double_lift(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the double lift chart. The better model stays nearer to the actual means."""
    return _deciles(result, "double_lift", "decile of the model's prediction over the other's", ax)


@style.documented
def roc(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw a classifier's ROC curve. With more than two classes, each is set against the rest."""
    ax = style.axes(ax, 4.5, 5.0)
    for name, table, colour in _by_output(result, "thresholds"):
        ax.plot(table["false_positive_rate"], 1 - table["false_negative_rate"], colour, label=name)
    ax.plot([0, 1], [0, 1], "--", color=style.GREY, linewidth=1, label="by chance")
    return _finished(ax, "false positive rate", "true positive rate")


@style.documented
def precision_recall(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw a classifier's precision against its recall, with the precision of chance dashed."""
    ax = style.axes(ax, 4.5, 5.0)
    for name, table, colour in _by_output(result, "thresholds"):
        recall, precision = 1 - table["false_negative_rate"], table["precision"]
        ax.plot(recall, precision, colour, label=name)
        ax.axhline(precision[0], color=colour, linestyle="--", linewidth=1, alpha=0.6)
    ax.plot([], [], "--", color=style.GREY, linewidth=1, label="by chance")
    ax.set(xlim=(-0.02, 1.02), ylim=(0, 1.03))
    return _finished(ax, "recall", "precision")


@style.documented
def cost(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the mean cost of a classifier's errors against its threshold, and mark the least."""
    ax = style.axes(ax)
    for name, table, colour in _by_output(result, "thresholds"):
        thresholds, costs = table["threshold"], table["cost"]
        label = f"{style.label(name, 10)}: least at {number_text(thresholds[costs.argmin()], 3)}"
        ax.plot(thresholds, costs, "o-", color=colour, markevery=[costs.argmin()], label=label)
    ax.set_ylim(bottom=0)
    return _finished(ax, "threshold", "mean cost of a row")


def _deciles(result: Evaluation, kind: str, across: str, ax: Axes | None) -> Axes:
    ax, outputs = style.axes(ax), [*_by_output(result, kind)]
    is_single = len(outputs) == 1
    for name, table, colour in outputs:
        deciles, solid = table["decile"], style.INK if is_single else colour
        ax.plot(
            deciles, table["actual"], "o-", color=solid, ms=4, label="actual" if is_single else name
        )
        if "actual_over_expected" in table:
            low, high = (table[f"actual_over_expected_{end}"] for end in ("low", "high"))
            ax.vlines(deciles, low * table["expected"], high * table["expected"], solid, alpha=0.4)
        lines = [("expected", ".--", colour, "the model")]
        if kind == "double_lift":
            lines += [
                ("expected_against", ".:", style.ORANGE if is_single else colour, "the other")
            ]
        for column, dashes, shade, label in lines:
            if column in table:
                ax.plot(deciles, table[column], dashes, color=shade, label=label * is_single)
    if not is_single:
        for _, dashes, _, label in lines:
            ax.plot([], [], dashes, color=style.GREY, label=label)
    place = "upper center" if is_single else "best"  # which would not mind the bars
    ax.set(xticks=range(1, 11), xlim=(0.5, 10.5))
    return _finished(
        ax, across, "mean" + " for one unit of exposure" * ("exposure" in table), place
    )


def _by_output(result: Evaluation, kind: str) -> Iterator[tuple[str, dict[str, Array], str]]:
    """Yield each output's name, its part of a table, and its colour."""
    if not result.tables[kind]:
        raise ValueError(f"this evaluation has no {kind}: {_NEEDS[kind]}")
    outputs = groupby(result.tables[kind], lambda row: row.get("output", "the model"))
    for (name, group), colour in zip(outputs, style.SERIES, strict=False):
        rows = list(group)
        yield name, {column: np.array([row[column] for row in rows]) for column in rows[0]}, colour


def _finished(ax: Axes, across: str, up: str, place: str = "best") -> Axes:
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    style.legend(ax, named, [str(line.get_label()) for line in named], loc=place)
    ax.set(xlabel=across, ylabel=up)
    return ax
