"""The report's order, and the sections that every task has."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

import anyboost
from anyboost import plot
from anyboost.data.ngrams import Corpus, TextCells, words_of
from anyboost.data.schema import Column
from anyboost.data.table import Table
from anyboost.evaluation.result import Evaluation
from anyboost.evaluation.scores import metrics_of
from anyboost.explain.dependence import grid_of
from anyboost.explain.wording import derived_from_dates, number_text, value_text
from anyboost.features.text import TextFeatures
from anyboost.features.text.model import TextModel
from anyboost.model.profile import NO_PROFILE, Drift, DriftCheck, reliance_of
from anyboost.parallel.context import ParallelContext
from anyboost.plot import style
from anyboost.plot.model import draw_shap_summary, sample_shap_values
from anyboost.plot.tables import draw_shape, strongest_shapes
from anyboost.report import mistakes
from anyboost.report.parts import Subject, chart, document, grid, note, section, table
from anyboost.scoring import with_labels
from anyboost.utils.arrays import Array, commonest
from anyboost.utils.text import Markup, counted, listing, tag

_TOP, _CURVES, _SAMPLE, _CURVE_ROWS, _CURVE_POINTS = 12, 6, 1000, 3000, 25
_NEARLY_PERFECT, _MOST_DRIFTS, _MOST_COLUMNS = 0.9995, 15, 500
_TEXT_ROWS, _CANDIDATES, _TOP_WORDS, _MOST_OUTPUTS, _LONGEST_WORD = 5000, 5000, 12, 12, 30
_MOST_LINES = 300
#: By title, the table of an evaluation that some charts draw, a note, and those charts by name.
_CHARTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Lift": (
        "lift",
        "Rows are sorted into tenths, and those that are predicted alike stay together. The better "
        "a model is, the closer its line follows the solid, actual one. Bars are 95% intervals.",
        {"Lift": plot.lift, "Double lift": plot.double_lift},
    ),
    "Thresholds": (
        "thresholds",
        "Each point of a curve is one threshold, from which on the class is predicted.",
        {"ROC curve": plot.roc, "Precision and recall": plot.precision_recall, "Cost": plot.cost},
    ),
}


def page(subject: Subject, result: Evaluation) -> str:
    # From here on, the offset holds any exposure too.
    model, rows = replace(subject.model, needs_offset=False), subject.rows
    offset = model.check_offset(rows.offset, len(rows.y), rows.exposure)
    subject = subject._replace(model=model, rows=replace(rows, offset=offset, exposure=None))
    drift = None  # the columns that differ from training, if the model can tell
    if model.profile is not None:
        check = DriftCheck(model.profile, model.schema, model.ensemble)
        check.add(model.encode(rows.X, to_show=True))
        drift = [one for one in check.result() if one.finding]
    title = f"{'Ranking by' if model.task == 'ranking' else 'Predicting'} {subject.target}"
    facts = (
        f"{subject.model_name}: {model.estimator}, {model.ensemble.size_in_words} on "
        f"{counted(len(model.feature_names), 'column')}. Scored on {counted(len(rows.y), 'row')} "
        f"of {subject.data_name}. {model.report.blend_in_words}"
    ).strip()
    return document(
        title,
        tag("header", tag("h1", title), tag("p", facts)),
        *_warnings_section(subject, result, drift),
        grid(_scores(subject, result), _learning(subject)),
        *_evaluation_sections(result),
        _drift_section(drift),
        *_influence(subject),
        *_words_sections(subject),
        mistakes.BY_TASK[model.task](subject),
        _columns_section(subject),
        note(f"Written by anyboost {anyboost.__version__}."),
    )


def _scores(subject: Subject, result: Evaluation) -> Markup:
    first, (_, header, lines) = result.tables["scores"][0], next(result.sections())
    parts, lead = [table(header, lines, "scores")], first["model"] - first["baseline"]
    if not (lead > 0 if first["better"] == "higher" else lead < 0):
        parts.append(tag("p", "The model does no better than a constant here.", class_="warning"))
    text = " If the model was trained on these rows, its scores here flatter it."
    parts.append(note(result.description + text))
    if held := subject.model.report.validation_scores:
        line = held["metric"], number_text(held["model"], 5), number_text(held["baseline"], 5)
        parts.append(table(["held out in training", "model", "baseline"], [line]))
    if subject.rows.sample_weight is not None:
        parts.append(note("Scores, segments, lift and thresholds are weighted. The rest is not."))
    return section("Scores", *parts)


def _evaluation_sections(result: Evaluation) -> Iterator[Markup]:
    """Yield the charts of the evaluation, and then its tables but for those of the charts."""
    for title, (kind, text, plots) in _CHARTS.items():
        if rows := result.tables[kind]:
            if len({row.get("output") for row in rows}) > len(style.SERIES):
                text += " Only the first six classes are drawn."
            width, layout = (3.8, "thirds") if len(plots) == 3 else (5.6, "halves")
            charts = [
                chart(partial(draw, result), name, width=width)
                for name, draw in plots.items()
                if draw is not plot.double_lift or result.tables["double_lift"]
            ]
            yield section(title, note(text), grid(*charts, kind=layout))
    for title, header, lines in islice(result.sections(_MOST_LINES), 1, None):
        if "decile" not in header:
            yield section(title, table(header, lines, "segments" if "by" in header else "figures"))


def _learning(subject: Subject) -> Markup:
    model = subject.model
    if model.report.has_curves:
        picture = chart(partial(plot.learning_curve, model), "Score by round", height=2.9)
        text = "On the validation rows of training."
        if model.ensemble.glass_box:
            text += " With pairs, these are their rounds, which follow those of the main effects."
        elif model.report.is_of_search(len(model.ensemble)):
            text += " This search chose how far to go, and the final model was trained after it."
        if model.report.blend_in_words:
            text += " The curve is of the boosted trees alone, without the rest of the blend."
        return section("Learning curve", picture, note(text))
    if not len(model.ensemble):
        return section("Learning curve", note("The model has no rounds: it is a constant."))
    rows = subject.sample(_CURVE_ROWS)
    if rows.sample_weight is not None and not rows.sample_weight.any():
        rows = subject.rows
    wanted = np.unique(np.ceil(np.linspace(0, 1, _CURVE_POINTS) ** 2 * len(model.ensemble)).clip(1))
    count, curve, metric = len(rows.y), [], None
    for number, scores in enumerate(model.ensemble.staged(model.encode(rows.X), rows.offset, 1), 1):
        if number in wanted:
            stage = with_labels(model, ParallelContext(1), replace(rows, X=scores))
            metric = metric or metrics_of(stage)[0]
            curve.append(stage.value(metric))

    def draw(ax: Any) -> None:
        style.axes(ax).plot(wanted, curve, ".-", color=style.BLUE)
        ax.set(xlabel="round", ylabel=metric and metric.name)
        ax.locator_params(axis="x", integer=True, nbins=7)

    text = f"Training recorded no curve, so this is on {counted(count, 'row')} of the file."
    return section("Learning curve", chart(draw, "Score by round", height=2.9), note(text))


def _influence(subject: Subject) -> list[Markup]:
    model, rows = subject.model, subject.sample(_SAMPLE)
    sampled, values = sample_shap_values(model, rows.X, rows.offset)
    sizes = np.abs(values).mean(axis=(0, 2))
    if not sizes.any():
        return [section("What matters", note("No column moves the score of these rows."))]
    height = 0.8 + 0.3 * max(7, min(_TOP, len(model.feature_names)))
    gains = partial(plot.importances, model, top=_TOP)
    summary = partial(draw_shap_summary, model, sampled, values, _TOP, None)
    charts = chart(gains, "Shares of the gain", height), chart(summary, "SHAP values", height)
    text = (
        "Gain is how much a column lowered the loss in training. A SHAP value is how far it "
        f"moves one row's score; these are of {counted(len(sampled), 'row')}."
    )
    what = section("What matters", note(text), grid(*charts))
    if model.ensemble.glass_box:
        return [what, _shapes_section(subject)]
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


def _shapes_section(subject: Subject) -> Markup:
    model, charts = subject.model, []
    for one in strongest_shapes(model, _TOP):
        names = [column.name for column in one.columns]
        draw = partial(draw_shape, model, one, None)
        charts.append(chart(draw, f"The effect of {' with '.join(names)}", 3.1, width=3.8))
    text = (
        "The model is a table of effects, of which these are the strongest. Bands and bars are two "
        "standard errors, over the training rows in grey. anyboost rating-table lists them all."
    )
    return section("How it matters", note(text), grid(*charts, kind="thirds"))


def _warnings_section(
    subject: Subject, result: Evaluation, drift: list[Drift] | None
) -> list[Markup]:
    messages = [f"{text[0].upper()}{text[1:]}." for text in subject.model.report.warnings if text]
    scores = [row["model"] for row in result.tables["scores"] if row["metric"] in ("auc", "r2")]
    if max(scores, default=0) >= _NEARLY_PERFECT and not messages:
        messages.append(
            "The score is nearly perfect. Unless the task is that easy, the model was trained on "
            "these rows, or some columns give the target away."
        )
    if subject.model.parameters.get("class_weight") is not None:
        messages.append(
            "The model was trained with class weights, which tilt its probabilities. The log loss "
            "and the calibration below count every row alike, so go by its AUC and its errors."
        )
    if names := [one.column for one in drift or () if one.matters]:
        changed = listing(names, 5)
        messages.append(f"These rows are unlike those of training in {changed}: see below.")
    lines = [tag("p", text, class_="warning") for text in messages]
    return [section("Warnings", *lines)] if lines else []


def _drift_section(drift: list[Drift] | None) -> Markup:
    title = "These rows against those of training"
    if not drift:
        alike = "No column differs much, or by more than chance would give."
        return section(title, note(alike if drift == [] else f"T{NO_PROFILE[1:]}."))
    lines = [
        [one.column, one.finding, f"{one.difference:.0%}", f"{one.reliance:.1%}"]
        for one in drift[:_MOST_DRIFTS]
    ]
    text = (
        f"{counted(len(drift), 'column')} changed; the worst come first. The difference is the "
        "share of rows that would have to change for the column to look as it did in training."
    )
    header = ["column", "what changed", "difference", "gain"]
    return section(title, note(text), table(header, lines, "drift"))


def _columns_section(subject: Subject) -> Markup:
    model = subject.model
    cells, gains = model.encode(subject.rows.X, to_show=True), reliance_of(model.ensemble)
    shown = np.sort(style.largest(gains, _MOST_COLUMNS))
    lines = [[*_describe(model.schema.columns[i], cells, i), f"{gains[i]:.1%}"] for i in shown]
    text = "Values and counts are of this file. An unseen category was absent or rare in training."
    if len(shown) < len(gains):
        text += f" These are the {len(shown)} columns of {len(gains):,} with the most gain."
    if derived := derived_from_dates(model.ensemble, model.schema):
        text += f" Derived from dates: {', '.join(derived)}."
    header = ["column", "read as", "values", "missing", "unseen", "gain"]
    return section("How each column was read", note(text), table(header, lines, "columns"))


def _describe(column: Column, cells: Table, position: int) -> list[str]:
    values = cells.column(position)
    kind, present, unseen = [column.kind, *column.remarks()], values[~np.isnan(values)], ""
    kind = kind[1:] if column.is_free_text else kind
    if position in cells.texts:
        texts = Counter(filter(None, cells.texts[position].to_list()))
        summary = counted(len(texts), "different text")
        summary += "".join(f", such as {_shortened(text)}" for text, _ in texts.most_common(1))
    elif column.kind in ("category", "ordinal", "boolean"):
        codes, counts = np.unique(present, return_counts=True)
        summary = ", ".join(
            f"{_shortened(value_text(column, codes[place]))} ({counts[place] / len(values):.0%})"
            for place in commonest(counts, 3)
        )
        summary += ", …" * (len(codes) > 3)
    else:
        ends = [present.min(), present.max()] if len(present) else []
        summary = " to ".join(dict.fromkeys(value_text(column, end, 6) for end in ends))
    if column.kind == "category" and not column.is_unused:  # which has no levels to go by
        unseen = f"{np.count_nonzero(present == len(column.levels)):,}"
    return [column.name, ", ".join(kind), summary, f"{len(values) - len(present):,}", unseen]


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:59]}…"


def _words_sections(subject: Subject) -> list[Markup]:
    model, derivation = subject.model, subject.model.ensemble.derivation
    features = next((f for f in derivation.features if isinstance(f, TextFeatures)), None)
    if features is None:
        return []
    rows, lines = model.encode(subject.sample(_TEXT_ROWS).X), []
    for source, text_model in zip(features.sources.tolist(), features.models, strict=True):
        words, effects = _word_effects(text_model, rows.texts[source])
        for output, effect in zip(features.outputs[:_MOST_OUTPUTS].tolist(), effects, strict=False):
            names = model.feature_names[source], _output_name(subject, output)
            lines.append([*names, _top_words(words, effect), _top_words(words, -effect)])
    text = (
        "Each of these columns gives the trees its length, and a score from its words and runs of "
        f"characters. These words moved that score most in {counted(len(rows), 'row')}, by their "
        "weight and by how often they occur. They are shown in lower case."
    )
    header = ["column", "score for", "raised by", "lowered by"]
    return [section("The words that matter", note(text), table(header, lines, "words"))]


def _word_effects(model: TextModel, cells: TextCells) -> tuple[list[str], Array]:
    """Return the commonest words, and their weights (scores, words) times their counts' roots."""
    is_plain, texts = cells.corpus.is_plainly_folded, cells.to_list()
    counts = Counter(word for text in texts for word in dict.fromkeys(words_of(text, is_plain)))
    words = [word for word, _ in counts.most_common(_CANDIDATES) if len(word) <= _LONGEST_WORD]
    each_word = TextCells(Corpus(words, is_plain), np.arange(len(words)))
    scores, norms = model.scores_and_norms(each_word, ParallelContext(1))
    return words, scores * norms * np.sqrt([counts[word] for word in words])


def _top_words(words: list[str], effects: Array) -> str:
    listed = ", ".join(words[place] for place in commonest(effects.clip(0), _TOP_WORDS))
    return unicodedata.normalize("NFC", listed) or "(none)"


def _output_name(subject: Subject, output: int) -> str:
    model = subject.model
    if (classes := model.ranked_classes) is not None:
        is_single = len(model.ensemble.base) == 1 or model.link.is_ordinal
        return f"{subject.target} = {classes[-1 if is_single else output]}"
    return f"quantile {model.quantiles[output]:g}" if model.quantiles else subject.target
