"""How each column was read, what the file holds in it, and which of its words matter."""

import unicodedata
from collections import Counter

import numpy as np

from anyboost.data.ngrams import Corpus, TextCells, words_of
from anyboost.data.schema import Column
from anyboost.data.table import Table
from anyboost.explain.wording import derived_from_dates, value_text
from anyboost.features.text import TextFeatures
from anyboost.features.text.model import TextModel
from anyboost.parallel.context import ParallelContext
from anyboost.report.parts import Subject, note, section, table
from anyboost.utils.arrays import Array
from anyboost.utils.markup import Markup
from anyboost.utils.text import counted

_MOST_LINES = 500
_ROWS, _CANDIDATES, _SHOWN, _MOST_OUTPUTS, _LONGEST = 5000, 5000, 12, 12, 30


def columns_section(subject: Subject) -> Markup:
    model = subject.model
    cells, gains = model.encode(subject.rows.X, to_show=True), model.importances()
    gains = gains / (gains.sum() or 1)
    shown = np.sort(np.argsort(-gains, kind="stable")[:_MOST_LINES])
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
        commonest = np.argsort(-counts, kind="stable")[:3]
        summary = ", ".join(
            f"{_shortened(value_text(column, codes[place]))} ({counts[place] / len(values):.0%})"
            for place in commonest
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


def words_sections(subject: Subject) -> list[Markup]:
    model, derivation = subject.model, subject.model.ensemble.derivation
    learned = [f for f in derivation.features if isinstance(f, TextFeatures)]
    if not learned:
        return []
    features, rows, lines = learned[0], model.encode(subject.sample(_ROWS).X), []
    for source, text_model in zip(features.sources.tolist(), features.models, strict=True):
        words, effects = _effects(text_model, rows.texts[source])
        for output, effect in zip(features.outputs[:_MOST_OUTPUTS].tolist(), effects, strict=False):
            names = model.feature_names[source], _output_name(subject, output)
            lines.append([*names, _top(words, effect), _top(words, -effect)])
    text = (
        "Each of these columns gives the trees its length, and a score from its words and runs of "
        f"characters. These words moved that score most in {counted(len(rows), 'row')}, by their "
        "weight and by how often they occur. They are shown in lower case."
    )
    header = ["column", "score for", "raised by", "lowered by"]
    return [section("The words that matter", note(text), table(header, lines, "words"))]


def _effects(model: TextModel, cells: TextCells) -> tuple[list[str], Array]:
    """Return the commonest words, and their weights (scores, words) times their counts' roots."""
    is_plain, texts = cells.corpus.is_plainly_folded, cells.to_list()
    counts = Counter(word for text in texts for word in dict.fromkeys(words_of(text, is_plain)))
    words = [word for word, _ in counts.most_common(_CANDIDATES) if len(word) <= _LONGEST]
    each_word = TextCells(Corpus(words, is_plain), np.arange(len(words)))
    sums, _ = model.sums(each_word, ParallelContext(1))
    return words, sums * np.sqrt([counts[word] for word in words])


def _top(words: list[str], effects: Array) -> str:
    places = np.argsort(-effects, kind="stable")[:_SHOWN]
    listed = ", ".join(words[place] for place in places if effects[place] > 0)
    return unicodedata.normalize("NFC", listed) or "(none)"


def _output_name(subject: Subject, output: int) -> str:
    model = subject.model
    if (classes := model.ranked_classes) is not None:
        is_single = len(model.ensemble.base) == 1 or model.link.is_ordinal
        return f"{subject.target} = {classes[-1 if is_single else output]}"
    return f"quantile {model.quantiles[output]:g}" if model.quantiles else subject.target
