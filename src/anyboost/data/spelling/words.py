"""Cells that are words: missing values, truth values, and the levels of a category."""

import re
import unicodedata
from collections.abc import Iterable

from anyboost.data.spelling.base import Parser, Spelling, stray

LEAST_VALUES = 3  # different ones, for a column to have a unit
#: Missing in any column. "None", "-" and "?" are often real categories, so they are not here.
MISSING = frozenset(
    {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "\\N", "NaT"}
)
_SPREADSHEET_ERRORS = (
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!", "#ERROR!"),
    *("#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!"),
    *("#GETTING_DATA", "#PYTHON!", "#TIMEOUT!", "#EXTERNAL!"),
)
_STAND_INS = ("None", "n.a.", "-nan", "missing", "?", "-", "--", "–", "—", ".")
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")  # as MySQL writes a missing date
#: Missing where a number, a date, a duration or a truth value is expected.
NO_VALUE = frozenset(
    case(word)
    for word in (*MISSING, *_STAND_INS, *_ZERO_DATES, *_SPREADSHEET_ERRORS)
    for case in (str, str.lower, str.upper, str.capitalize)
)


def telling(sample: Iterable[str]) -> list[str]:
    """Return those of a column's different cells that tell its kind.

    One word among several values, such as "unknown" or "TBD", tells no more than "n/a" does.
    """
    cells = [text for text in map(str.strip, sample) if text and text not in NO_VALUE]
    with_digits = [text for text in cells if any(map(str.isdigit, text))]
    return with_digits if len(cells) - len(with_digits) == 1 < len(with_digits) else cells


def is_nearly_all(count: int, cells: list[str]) -> bool:
    """Tell whether so many of the `telling` cells settle the column's kind."""
    return count >= 0.9 * len(cells) > 0


def are_enough(count: int, cells: list[str]) -> bool:
    """Tell whether so many are nearly all of the cells, and too many to be chance."""
    return count >= LEAST_VALUES and is_nearly_all(count, cells)


def _parse_truth(text: str, spelling: Spelling) -> bool:
    if match := re.fullmatch(r"(?i)(true|yes|[ty]|1([.,]0+)?)|false|no|[fn]|0([.,]0+)?", text):
        return bool(match[1])
    raise stray(text, "true or false")


BOOLEANS = Parser(lambda text: text.lower() in ("true", "false"), _parse_truth)


def level_key(text: str) -> str:
    """Return what is left of a level after a trip through a spreadsheet or another column type."""
    text = unicodedata.normalize("NFC", text.strip())
    if BOOLEANS.matches(text):
        return text.lower()
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?", text):
        return f"{moment[1]}T{moment[2]}".removesuffix("T00:00:00")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
