"""How each column was read, and what the file holds in it."""

import numpy as np

from anyboost.cli.cells.column import Reading
from anyboost.cli.messages import counted
from anyboost.cli.page.markup import Markup, note, section, table
from anyboost.cli.page.subject import Subject
from anyboost.cli.summary import spelling_of
from anyboost.data.schema import Column
from anyboost.explain.dependence import column_of
from anyboost.explain.wording import value_text
from anyboost.runtime.arrays import Array

_MOST_LINES = 500


def columns_section(subject: Subject) -> Markup:
    model = subject.model
    cells, gains = model._table(subject.rows.X), model.feature_importances_
    shown = np.sort(np.argsort(-gains, kind="stable")[:_MOST_LINES])
    lines = [
        [
            *_describe(model._schema.columns[position], subject, column_of(cells, position)),
            f"{gains[position]:.1%}",
        ]
        for position in shown
    ]
    text = "Values and counts are of this file. An unseen category was absent or rare in training."
    if len(shown) < len(gains):
        text += f" These are the {len(shown)} columns of {len(gains):,} with the most gain."
    header = ["column", "read as", "values", "missing", "unseen", "gain"]
    return section("How each column was read", note(text), table(header, lines, "columns"))


def _describe(column: Column, subject: Subject, values: Array) -> list[str]:
    reading: Reading = subject.layout.features[column.name]
    kind, present, unseen = [column.kind, *spelling_of(reading)], values[~np.isnan(values)], ""
    if column.kind in ("category", "boolean"):
        codes, counts = np.unique(present, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:3]
        found = ", ".join(
            f"{_shortened(value_text(column, codes[place]))} ({counts[place] / len(values):.0%})"
            for place in commonest
        )
        found += ", …" * (len(codes) > 3)
    else:
        ends = [present.min(), present.max()] if len(present) else []
        found = " to ".join(dict.fromkeys(value_text(column, end, 6) for end in ends))
    if column.kind == "category":
        kind.append(counted(len(column.levels), "level"))
        unseen = f"{np.count_nonzero(present == len(column.levels)):,}"
    return [column.name, ", ".join(kind), found, f"{len(values) - len(present):,}", unseen]


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:59]}…"
