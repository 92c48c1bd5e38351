"""Cells as text, and the spellings of a missing value."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.messages import quoted

# Missing in any column. "None", "-" and "?" are often real categories, so they are not here.
MISSING = frozenset(
    {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "\\N", "NaT"}
)
_SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!"]
_NO_VALUE = [*MISSING, "None", "n.a.", "-nan", "missing", "?", "-", "--", "–", "—", "."]
# Missing where a number, a date, a duration or a truth value is expected.
NO_VALUE = frozenset(
    case(word)
    for word in _NO_VALUE + _SPREADSHEET_ERRORS
    for case in (str, str.lower, str.upper, str.capitalize)
)


@dataclass(frozen=True)
class Place:
    """Where some cells come from, for messages."""

    file: str
    column: str
    rows_before: int = 0

    def __str__(self) -> str:
        return f"{self.file}, column {quoted(self.column)}"

    def first(self, text: pa.Array, chosen: pa.Array) -> str:
        """Name the first chosen cell, with its value."""
        row = pc.index(chosen, True).as_py()
        return f"{self}, row {self.rows_before + row + 1}: {quoted(text[row].as_py())}"


def without(text: pa.Array, words: Collection[str]) -> pa.Array:
    """The text with null for each of these words."""
    found = pc.is_in(text, pa.array(list(words), text.type))
    return pc.if_else(found, None, text) if any_of(found) else text


def any_of(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def all_match(text: pa.Array, pattern: str) -> bool:
    """Whether every cell that is not null matches. Most columns fail in their first rows."""
    return not any(any_of(pc.invert(matches(part, pattern))) for part in (text[:200], text[200:]))


def unread(text: pa.Array, values: pa.Array) -> pa.Array:
    """Which cells have text but gave no value."""
    return pc.and_(text.is_valid(), values.is_null())
