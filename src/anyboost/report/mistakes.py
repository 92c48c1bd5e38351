"""Where the model is wrong: one section for each task."""

from functools import partial
from typing import Any

import numpy as np

from anyboost import plot
from anyboost.data import outcomes
from anyboost.explain.dependence import sample_rows
from anyboost.explain.wording import number_text
from anyboost.plot import style
from anyboost.report.parts import Subject, chart, grid, note, section, table
from anyboost.utils.arrays import Array
from anyboost.utils.text import Markup, tag

_MOST_DOTS, _MOST_CLASSES, _MOST_GRADES, _MOST_PLACES = 5000, 26, 12, 20


def _regression(subject: Subject) -> Markup:
    y, levels = subject.rows.y, np.array(subject.model.quantiles)
    every = subject.predict(subject.model.predict).reshape(len(y), -1)
    middle = np.abs(levels - 0.5).argmin() if len(levels) else 0
    predicted = every[:, middle]
    residuals, dots = y - predicted, sample_rows(len(y), _MOST_DOTS)

    def scatter(ax: Any) -> None:
        alpha = np.clip(30 / len(dots) ** 0.5, 0.3, 1)
        style.axes(ax).scatter(predicted[dots], y[dots], 8, alpha=alpha, lw=0, rasterized=True)
        ends = [predicted[dots].min(), predicted[dots].max()]
        ax.plot(ends, ends, color=style.INK, linewidth=0.8, linestyle="--")
        ax.set(xlabel="predicted", ylabel=style.label(subject.target, 40))
        ax.locator_params(nbins=6)

    def histogram(ax: Any) -> None:
        low, high = np.quantile(residuals, [0.005, 0.995], method="nearest")
        margin = max(abs(low), abs(high)) * 1e-6 or 0.5  # all may be alike
        edges = np.linspace(low - margin, high + margin, 2 + min(60, int(len(y) ** 0.5)))
        style.axes(ax).hist(residuals, edges.tolist(), color=style.BLUE)
        ax.axvline(0, color=style.INK, linewidth=0.8)
        ax.set(xlabel="actual less predicted (the middle 99% of rows)", ylabel="rows")
        ax.locator_params(nbins=6)

    figures = residuals.mean(), np.median(residuals), residuals.min(), residuals.max()
    text = "Actual less predicted: mean {}, median {}, from {} to {}."
    if len(levels):
        text += f" The prediction here is the {levels[middle]:g} quantile."
    parts = [
        note(text.format(*map(number_text, figures))),
        grid(chart(scatter, "Actual against predicted"), chart(histogram, "Residuals")),
    ]
    if subject.model.link.distribution is not None:
        X, offset = subject.rows.X, subject.rows.offset
        draw = partial(plot.calibration_histogram, subject.model, X, y, offset=offset)
        text = "Level bars show right distributions; high ones at the ends, narrow distributions."
        parts += [note(text), grid(chart(draw, "Where each target falls in its distribution"))]
    return section("Residuals", *parts)


def _classification(subject: Subject) -> Markup:
    model, rows = subject.model, subject.rows
    if model.link.is_multilabel:
        return Markup()  # the evaluation has each label's errors
    names = list(map(str, model.require_classes("a report")))
    draw = partial(plot.calibration, model, rows.X, rows.y, offset=rows.offset)
    calibration = section(
        "Calibration",
        note("On the dashed line, probabilities mean what they say. Bars are 95% intervals."),
        grid(chart(draw, "Observed shares against predicted probabilities")),
    )
    predicted = model.decide(subject.predict(model.predict_proba))
    confusion = _confusion(names, model.class_numbers(rows.y, len(rows.y)), predicted)
    return grid(confusion, calibration, kind="halves" if len(names) <= 5 else "stacked")


def _confusion(names: list[str], actual: Array, predicted: Array) -> Markup:
    text = "Each line is an actual class; its cells count the rows by predicted class."
    is_right = actual == predicted
    if len(names) > _MOST_CLASSES:
        shown = np.sort(style.largest(np.bincount(actual, minlength=len(names)), _MOST_CLASSES - 1))
        places = np.full(len(names), len(shown))
        places[shown] = np.arange(len(shown))
        text += f" The {len(names) - len(shown):,} rarest classes are put together."
        names = [*(names[place] for place in shown), "(others)"]
        actual, predicted = places[actual], places[predicted]
    size, right = len(names), np.bincount(actual, is_right, len(names))
    counts = np.bincount(actual * size + predicted, minlength=size**2).reshape(size, size)
    headings = names
    if sum(map(len, names)) > (40 if size <= 5 else 100):  # too long to head the columns as well
        headings = [f"#{number}" for number in range(1, size + 1)]
        names = [f"{heading} {name}" for heading, name in zip(headings, names, strict=True)]

    rows = []
    for number, (name, line) in enumerate(zip(names, counts, strict=True)):
        cells = [_shaded(count, line.sum(), column == number) for column, count in enumerate(line)]
        rows.append([name, *cells, f"{right[number] / line.sum():.1%}" if line.any() else ""])
    header = ["actual", *headings, "right"]
    return section("Confusion", note(text), table(header, rows, "confusion"))


def _shaded(count: int, total: int, is_right: bool) -> Markup:
    colour = "42, 111, 187" if is_right else "217, 102, 31"
    opacity = 0.5 * (count / max(1, total)) ** 0.6
    return tag("td", f"{count:,}", style=f"background: rgba({colour}, {opacity:.2f})")


def _ranking(subject: Subject) -> Markup:
    y, qid = subject.rows.y, subject.rows.extra["qid"]
    scores = subject.predict(subject.model.predict)
    _, queries, sizes = np.unique(qid, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(0).random(len(y)), -scores, queries))
    places = np.arange(len(y)) - (sizes.cumsum() - sizes)[queries[order]]
    by_chance = (np.bincount(queries, y) / sizes)[queries]

    def by_place(ax: Any) -> None:
        rows, lines = np.bincount(places)[:_MOST_PLACES], []
        ideal = y[np.lexsort((-y, queries))]
        colours = style.ORANGE, style.BLUE, style.GREY
        for grades, colour in zip((ideal, y[order], by_chance[order]), colours, strict=True):
            means = np.bincount(places, grades)[:_MOST_PLACES] / rows
            lines += style.axes(ax).plot(range(1, len(rows) + 1), means, ".-", color=colour)
        style.legend(ax, lines, ["the best order", "the model", "a random order"])
        ax.set(xlabel="place in the query", ylabel=f"mean {style.label(subject.target, 32)}")
        ax.locator_params(axis="x", integer=True)

    def by_grade(ax: Any) -> None:
        grades = np.unique(y)
        if is_binned := len(grades) > _MOST_GRADES:
            grades = np.unique(np.quantile(y, np.arange(1, 7) / 6, method="higher"))
        groups = np.searchsorted(grades, y)
        style.axes(ax).boxplot(
            [scores[groups == group] for group in range(len(grades))],
            tick_labels=["≤ " * is_binned + number_text(grade) for grade in grades],
            whis=(5, 95), showfliers=False, medianprops={"color": style.BLUE, "linewidth": 2},
        )  # fmt: skip
        ax.set(xlabel=style.label(subject.target, 50), ylabel="score (whiskers: 5% to 95%)")
        ax.grid(False, axis="x")

    return section(
        "Order within queries",
        note(f"{len(sizes):,} queries, of {sizes.min():,} to {sizes.max():,} rows."),
        grid(chart(by_place, "Mean grade at each place"), chart(by_grade, "Scores of each grade")),
    )


def _survival(subject: Subject) -> Markup:
    rows, bounds = subject.rows, outcomes.as_intervals(subject.rows.y)
    ended = np.count_nonzero(bounds[:, 1] < np.inf)
    text = (
        f"The event happened in {ended:,} of {len(bounds):,} rows. Each solid line is the mean "
        "predicted curve of a quarter of the rows, from the lowest risks to the highest."
    )
    draw = partial(plot.survival_curves, subject.model, rows.X, rows.y, offset=rows.offset)
    return section("Survival curves", note(text), grid(chart(draw, "Survival by risk")))


BY_TASK = {
    "regression": _regression,
    "classification": _classification,
    "ranking": _ranking,
    "survival": _survival,
}
