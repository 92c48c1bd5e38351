"""The report's order, and the sections that every task has."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import anyboost
from anyboost import plot
from anyboost.explain.dependence import grid_of
from anyboost.explain.wording import number_text
from anyboost.parallel.context import ParallelContext
from anyboost.plot import shap, style
from anyboost.report import checks, mistakes
from anyboost.report.columns import columns_section
from anyboost.report.markup import chart, document, grid, note, section, table
from anyboost.report.subject import Subject
from anyboost.report.words import words_sections
from anyboost.scoring import Score, scored_rows, with_labels
from anyboost.utils.markup import Markup, tag
from anyboost.utils.text import counted

_TOP, _CURVES, _SAMPLE, _CURVE_ROWS, _CURVE_POINTS = 12, 6, 1000, 3000, 25


def page(subject: Subject) -> str:
    model, rows = subject.model, subject.rows
    scores = scored_rows(model, ParallelContext(1), rows).beside_constant()
    drift = checks.drift_of(subject)
    title = f"{'Ranking by' if model.task == 'ranking' else 'Predicting'} {subject.target}"
    facts = (
        f"{subject.model_name}: {model.estimator}, {counted(len(model.ensemble), 'round')} on "
        f"{counted(len(model.feature_names), 'column')}. Scored on {counted(len(rows.y), 'row')} "
        f"of {subject.data_name}."
    )
    return document(
        title,
        tag("header", tag("h1", title), tag("p", facts)),
        *checks.warnings_section(subject, scores, drift),
        grid(_scores(subject, scores), _learning(subject, next(iter(scores)))),
        checks.drift_section(drift),
        *_influence(subject),
        *words_sections(subject),
        mistakes.BY_TASK[model.task](subject),
        columns_section(subject),
        note(f"Written by anyboost {anyboost.__version__}."),
    )


def _scores(subject: Subject, scores: dict[str, Score]) -> Markup:
    rows = []
    for name, (value, baseline, higher_is_better) in scores.items():
        figures = tag("td", tag("b", number_text(value, 5))), number_text(baseline, 5)
        rows.append([name, *figures, "higher" if higher_is_better else "lower"])
    text = (
        "The baseline gives every row the same prediction, the best for this file. If the model "
        "was trained on these rows, its scores here flatter it."
    )
    parts = [table(["metric", "model", "baseline", "better is"], rows)]
    value, baseline, higher_is_better = next(iter(scores.values()))
    if not (value > baseline if higher_is_better else value < baseline):
        parts.append(tag("p", "The model does no better than a constant here.", class_="warning"))
    parts.append(note(text))
    if held := subject.model.report.validation_scores:
        line = held["metric"], number_text(held["model"], 5), number_text(held["baseline"], 5)
        parts.append(table(["held out in training", "model", "baseline"], [line]))
    if subject.rows.sample_weight is not None:
        parts.append(note("Scores are weighted. Charts and counts treat all rows alike."))
    return section("Scores", *parts)


def _learning(subject: Subject, name: str) -> Markup:
    model = subject.model
    if any(any(curves.values()) for curves in model.report.evals_result.values()):
        picture = chart(partial(plot.learning_curve, model), "Score by round", height=2.9)
        text = "On the validation rows of training."
        is_longer = len(model.ensemble) > model.report.best_iteration
        if model.parameters["n_estimators"] == "auto" and is_longer:
            text += " The final fit had more rows and rounds."
        return section("Learning curve", picture, note(text))
    if not len(model.ensemble):
        return section("Learning curve", note("The model has no rounds: it is a constant."))
    rows = subject.sample(_CURVE_ROWS)
    if rows.sample_weight is not None and not rows.sample_weight.any():
        rows = subject.rows
    wanted = np.unique(np.ceil(np.linspace(0, 1, _CURVE_POINTS) ** 2 * len(model.ensemble)).clip(1))
    count, curve = len(rows.y), []
    stages = model.ensemble.staged(model.encode(rows.X), model.check_offset(rows.offset, count), 1)
    for number, raw_scores in enumerate(stages, 1):
        if number in wanted:
            stage = with_labels(model, ParallelContext(1), replace(rows, X=raw_scores))
            curve.append(stage.value(stage.usual_metrics()[0]))

    def draw(ax: Any) -> None:
        style.axes(ax).plot(wanted, curve, ".-", color=style.BLUE)
        ax.set(xlabel="round", ylabel=name)
        ax.locator_params(axis="x", integer=True, nbins=7)
        ax.grid(alpha=0.25)

    text = f"Training had no validation set, so this is on {counted(count, 'row')} of the file."
    return section("Learning curve", chart(draw, "Score by round", height=2.9), note(text))


def _influence(subject: Subject) -> list[Markup]:
    model, rows = subject.model, subject.sample(_SAMPLE)
    sampled, values = shap.sample_values(model, rows.X, rows.offset)
    sizes = np.abs(values).mean(axis=(0, 2))
    if not sizes.any():
        return [section("What matters", note("No column moves the score of these rows."))]
    height = 0.8 + 0.3 * max(4, min(_TOP, len(model.feature_names)))
    gains = partial(plot.importances, model, top=_TOP)
    summary = partial(shap.draw_summary, model, sampled, values, _TOP, None)
    charts = chart(gains, "Shares of the gain", height), chart(summary, "SHAP values", height)
    text = (
        "Gain is how much a column lowered the loss in training. A SHAP value is how far it "
        f"moves one row's score; these are of {counted(len(sampled), 'row')}."
    )
    what = section("What matters", note(text), grid(*charts))
    curves, height = [], 2.9 if values.shape[2] == 1 else 3.6
    for column in style.largest(sizes, _CURVES).tolist():
        if sizes[column] > 0 and len(grid_of(sampled, column, 2)):
            name = model.feature_names[column]
            draw = partial(plot.partial_dependence, model, rows.X, name, offset=rows.offset)
            curves.append(chart(draw, f"Partial dependence on {name}", height, width=3.8))
    text = (
        "The mean prediction if every row had that value and kept its others. Marks on an axis are "
        "the column's deciles. This is what the model does, which need not be cause and effect."
    )
    if values.shape[2] > len(style.SERIES):
        text += " Each chart has the six classes or quantiles that vary most in it."
    return [what, section("How it matters", note(text), grid(*curves, kind="thirds"))]
