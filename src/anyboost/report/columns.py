"""How each column was read, and what the file holds in it."""

from collections import Counter

import numpy as np

from anyboost.data.schema import Column
from anyboost.explain.parts import derived_from_dates
from anyboost.explain.wording import value_text
from anyboost.report.markup import note, section, table
from anyboost.report.subject import Subject
from anyboost.utils.arrays import Array
from anyboost.utils.markup import Markup
from anyboost.utils.text import counted

_MOST_LINES = 500


def columns_section(subject: Subject) -> Markup:
    model = subject.model
    cells, gains = model.encode(subject.rows.X, to_show=True), model.importances()
    gains = gains / (gains.sum() or 1)
    shown = np.sort(np.argsort(-gains, kind="stable")[:_MOST_LINES])
    columns = model.schema.columns
    lines = [[*_describe(columns[i], cells.column(i)), f"{gains[i]:.1%}"] for i in shown]
    for line, position in zip(lines, shown.tolist(), strict=True):
        if position in cells.texts:
            line[2] = _describe_texts(cells.texts[position].to_list())
        if columns[position].is_unused:
            line[4] = ""  # without its levels, none can be told to be unseen
    text = "Values and counts are of this file. An unseen category was absent or rare in training."
    if len(shown) < len(gains):
        text += f" These are the {len(shown)} columns of {len(gains):,} with the most gain."
    if derived := derived_from_dates(model.ensemble, model.schema):
        text += f" Derived from dates: {', '.join(derived)}."
    header = ["column", "read as", "values", "missing", "unseen", "gain"]
    return section("How each column was read", note(text), table(header, lines, "columns"))


def _describe(column: Column, values: Array) -> list[str]:
    kind, present, unseen = [column.kind, *column.remarks()], values[~np.isnan(values)], ""
    kind = kind[1:] if column.is_free_text else kind
    if column.kind in ("category", "ordinal", "boolean"):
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
    if column.kind == "category":
        unseen = f"{np.count_nonzero(present == len(column.levels)):,}"
    return [column.name, ", ".join(kind), summary, f"{len(values) - len(present):,}", unseen]


def _describe_texts(texts: list[str]) -> str:
    counts = Counter(filter(None, texts))
    examples = [f", such as {_shortened(text)}" for text, _ in counts.most_common(1)]
    return counted(len(counts), "different text") + "".join(examples)


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:59]}…"
