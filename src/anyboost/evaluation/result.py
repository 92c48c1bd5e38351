"""An evaluation's tables, and how a terminal, a notebook and the report show them."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.sources.source import to_frame
from anyboost.evaluation.scores import Row
from anyboost.explain.wording import number_text
from anyboost.utils.text import aligned, printable, tag

_KEYS = ("metric", "output", "by", "segment", "decile")
_RATES = ("selection_rate", "false_positive_rate", "false_negative_rate")
_TOTALS = ("rows", "weight", "exposure", "actual", "expected", "expected_against")
_BALANCE = ("actual_over_expected", "actual_less_expected")


class Section(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """What `evaluate` found. Each of its tables is also an attribute, as a frame or else None."""

    description: str
    tables: dict[str, list[Row]]
    library: str | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("tables", ()):
            raise AttributeError(f"an Evaluation has no attribute {name!r}")
        return to_frame(self.columns(name), self.library) if self.tables[name] else None

    def __dir__(self) -> list[str]:
        return ["description", *self.tables]

    def columns(self, name: str) -> dict[str, list[Any]]:
        rows = self.tables[name]
        return {column: [row[column] for row in rows] for column in rows[0]}

    def sections(self, most: int = 60) -> Iterator[Section]:
        """Yield the tables as text, cut into parts that are narrow enough to read."""
        segments, cheapest = self.tables["segments"], dict[Any, Row]()
        for row in self.tables["thresholds"]:
            if row["cost"] <= cheapest.get(row.get("output"), row)["cost"]:
                cheapest[row.get("output")] = row
        scores = [name for name in segments[0] if f"{name}_low" in segments[0]]
        scores = [name for name in scores if name not in (*_BALANCE, *_RATES)]
        of_first = [row for row in segments if row.get("output") == segments[0].get("output")]
        of_first = [{n: cell for n, cell in row.items() if n != "output"} for row in of_first]
        by = " by segment" * (len(of_first) > 1)
        parts: list[tuple[str, Sequence[Row], Sequence[str]]] = [
            ("Scores", self.tables["scores"], ["model", "baseline", "better"]),
            ("Against the other", self.tables["scores"], ["against", "difference", "better"]),
            (f"Actual and expected{by}", segments, [*_TOTALS, *_BALANCE]),
            (f"Scores{by}", of_first if by else [], scores),
            (f"Decisions{by}", segments, _RATES),
            ("Lift, from the lowest predictions", self.tables["lift"], [*_TOTALS[:5], "lift"]),
            (
                "Double lift, from where it is most below the other",
                self.tables["double_lift"],
                _TOTALS,
            ),
            (
                "The threshold that costs least",
                [*cheapest.values()],
                ["threshold", "cost", *_RATES],
            ),
        ]
        for title, rows, names in parts:
            if rows and names[0] in rows[0]:
                keys = _KEYS if by else {*_KEYS} - {"by", "segment"}
                header = [n for n in rows[0] if n in keys] + [n for n in names if n in rows[0]]
                lines = [[_cell(row, name) for name in header] for row in rows[:most]]
                title += f" (the first {most} of {len(rows):,} lines)" * (len(rows) > most)
                titles = [name.replace("_", " ") if name not in scores else name for name in header]
                yield Section(title, titles, lines)

    def __repr__(self) -> str:
        text = [*textwrap.wrap(printable(self.description), 100)]
        for title, header, lines in self.sections():
            text += ["", f"{title}:", *aligned([header, *lines])]
        return "\n".join(text)

    def _repr_html_(self) -> str:
        parts = [tag("p", self.description)]
        for title, header, lines in self.sections():
            head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
            body = (tag("tr", *(tag("td", cell) for cell in line)) for line in lines)
            parts += [tag("p", tag("b", title)), tag("table", head, tag("tbody", *body))]
        return tag("div", *parts)


def _cell(row: Row, name: str) -> str:
    """Return a value as text, with any interval in brackets."""

    def text(value: Any, digits: int) -> str:
        if not isinstance(value, float):
            return f"{value:,}" if isinstance(value, int) else value
        if np.isnan(value):
            return ""
        return f"{100 * value:.3g}%" if name in _RATES else number_text(value, digits)

    digits = {"model": 5, "baseline": 5, "against": 5, "difference": 3}.get(name, 4)
    low, high = (text(row.get(f"{name}_{end}", ""), min(digits, 4)) for end in ("low", "high"))
    return text(row[name], digits) + f" ({low} to {high})" * bool(low)
