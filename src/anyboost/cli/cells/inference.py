"""Decide the kind of a training column, and warn of what looks wrong with it."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells import dates
from anyboost.cli.cells.categories import distinct
from anyboost.cli.cells.column import Cells
from anyboost.cli.cells.numbers import ANY_NUMBER, WHOLE
from anyboost.cli.cells.text import all_match, any_of, matches
from anyboost.cli.messages import listing, quoted, warn

_SHAPES = {"number": ANY_NUMBER, "datetime": dates.ANY_DATE, "duration": dates.DURATION}
_NOUNS = {"number": "numbers", "datetime": "dates", "duration": "durations"}
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|index|row|no))|.*[a-z](Id|ID)|Unnamed: \d+|#")


def infer_kind(cells: Cells, date_formats: Sequence[str]) -> str:
    """The column's kind. It may hold stray cells, which reading it as that kind then reports."""
    if cells.declared:
        return cells.declared
    text = cells.present
    if text.null_count == len(text):
        return "category"
    if any(dates.fits(text, date_format) for date_format in date_formats):
        return "datetime"
    if cells.numbers.marks:
        return "category" if _are_codes(cells) else "number"
    if all_match(text, "(?i)true|false"):
        return "boolean"
    for kind, shape in _SHAPES.items():
        if _is_mostly(cells, kind, matches(text, shape)):
            return kind
    _warn_if_nearly_typed(cells)
    return "category"


def _are_codes(cells: Cells) -> bool:
    text = cells.present
    if any_of(pc.starts_with(text, "0")) and any_of(padded := matches(text, r"0\d+")):
        warn(
            f"{cells.place.first(text, padded)} starts with a zero, so the column is read as "
            "codes; --numeric reads it as numbers"
        )
        return True
    # No number type holds that many digits.
    return pc.max(pc.binary_length(text)).as_py() > 19 and all_match(text, r"\d+")


def _is_mostly(cells: Cells, kind: str, fitting: pa.Array) -> bool:
    """Whether the cells that do not fit are slips rather than levels of a category."""
    text, share = cells.present, pc.mean(fitting).as_py()
    if share in (0, 1):
        return share == 1
    others = text.filter(pc.invert(fitting))
    values = text.filter(fitting).unique()
    words = len(others.unique())
    if share <= 0.5 and len(values) < max(4 * words, 12):
        return False
    # Such as 0, 1, 2 and "3+".
    is_scale = len(values) <= 12 and all_match(values, WHOLE) and len(others) >= 2 * words
    if not is_scale and (share >= 0.9 or words <= 3):
        return True
    warn(
        f"{cells.place} mixes {_NOUNS[kind]} with text such as {quoted(others[0].as_py())}, and is "
        "read as categories; --missing names text that means no value"
    )
    return False


def _warn_if_nearly_typed(cells: Cells) -> None:
    text = cells.present
    if len(text.unique()) <= 12:
        return
    example = quoted(text.drop_null()[0].as_py())
    if all_match(text, r"\d{1,4}[-/. ](\d\d?|\pL{3,9}\.?)[-/. ]\d{2,4}\b.*"):
        warn(f"{cells.place} is read as categories; if {example} is a date, give --date-format")
    elif all_match(text, r"[-+<>~]?[\d.,]+ ?[\pL°][\pL/²³]{0,5}|[A-Z]{3} [-\d.,]+"):
        warn(
            f"{cells.place} is read as categories; if {example} is a number with a unit, take "
            "the unit out of the cells"
        )


def warn_of_near_twins(cells: Cells, text: pa.Array) -> None:
    """Point out levels that differ only as typing does, such as Yes and yes."""
    levels = distinct(text)
    if len(levels) > 1000:
        return
    seen: dict[str, str] = {}
    for level in levels:
        key = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        if seen.setdefault(key, level) != level:
            warn(
                f"{cells.place} has both {listing([seen[key], level])}, which count as different "
                "values; spell them alike if they are the same"
            )
            return


def looks_like_row_id(name: str, values: pa.Array, kind: str) -> bool:
    if len(values) < 20 or kind not in ("number", "category") or values.null_count:
        return False
    if kind == "number":
        numbers = values.cast(pa.float64(), safe=False).to_numpy()
        if not np.isfinite(numbers).all() or (numbers != np.round(numbers)).any():
            return False
        in_sequence = np.ptp(numbers) < 2 * len(numbers) or (np.diff(numbers) > 0).all()
        if not (in_sequence or _ID_NAME.fullmatch(name)):
            return False
    return all(len(part.unique()) == len(part) for part in (values[:1000], values))
