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

_CELL = "padding:2px 8px;text-align:left"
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
        if not (rows := self.tables[name]):
            return None
        return to_frame({column: [row[column] for row in rows] for column in rows[0]}, self.library)

    def __dir__(self) -> list[str]:
        return ["description", *self.tables]

    def sections(self, most: int = 120) -> Iterator[Section]:
        """Yield the tables as text, cut into parts that are narrow enough to read."""
        overall, segments, lift, double_lift, thresholds = self.tables.values()
        cheapest = dict[Any, Row]()
        for row in thresholds:
            if row["cost"] <= cheapest.get(row.get("output"), row)["cost"]:
                cheapest[row.get("output")] = row
        scores = [
            n for n in segments[0] if f"{n}_low" in segments[0] and n not in _BALANCE + _RATES
        ]
        # A segment's scores are of all the outputs together, so they are shown once.
        once = {(row["by"], row["segment"]): row | {"output": None} for row in segments}
        by = " by segment" * (len(once) > 1)
        parts: list[tuple[str, Sequence[Row], Sequence[str]]] = [
            ("Scores", overall, ["model", "baseline", "better"]),
            ("Against the other", overall, ["against", "difference", "better"]),
            (f"Actual and expected{by}", segments, _TOTALS + _BALANCE),
            (f"Scores{by}", [*once.values()] if by else [], scores),
            (f"Decisions{by}", segments, _RATES),
            ("Lift, from the lowest predictions", lift, [*_TOTALS[:5], "lift"]),
            ("Double lift, from where the model is most below the other", double_lift, _TOTALS),
            ("The cheapest threshold", [*cheapest.values()], ["threshold", "cost", *_RATES]),
        ]
        for title, rows, names in parts:
            if rows and names[0] in rows[0]:
                keys = ["by", "segment"] * bool(by) + ["metric", "output", "decile"]
                header = [name for name in (*keys, *names) if rows[0].get(name) is not None]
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
            head = tag("thead", tag("tr", *(tag("th", name, style=_CELL) for name in header)))
            body = (tag("tr", *(tag("td", cell, style=_CELL) for cell in line)) for line in lines)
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
