"""Inferring the kind of a column of text, with warnings of what looks wrong with it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from anyboost.data.errors import CellError, DataError
from anyboost.data.schema import free_text, spelt_columns
from anyboost.data.schema.text import TextColumn
from anyboost.data.spelling import PARSERS, durations, numbers, times, units, words
from anyboost.utils.text import listing, quoted

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|index|row|no))|.*[a-z](Id|ID)|Unnamed: \d+|#")
_LETTER = r"[^\W\d_]"
_NEAR_MISSES = {
    times.ROUGH_SHAPE + ".*": "a date, give --date-format",
    rf"[-+<>~]?[\d.,]+ ?({_LETTER}|°)({_LETTER}|[/²³]){{0,5}}|[A-Z]{{3}} [-\d.,]+": (
        "a number with a unit, write every cell in one unit"
    ),
}


def guess_kind(text: TextColumn, date_formats: Sequence[str]) -> str:
    """Guess the column's kind. Parsing it as that kind then reports any stray cells."""
    if not text.examples:
        return "category"
    if any(times.all_dates(text, date_format) for date_format in date_formats):
        return "datetime"
    for kind, parser in PARSERS.items():
        if all(map(parser.matches, text.examples)):
            return "category" if kind == "number" and _are_codes(text) else kind
    sample = free_text.sample_of(text.distinct)
    if durations.are_durations(sample):
        return "duration"
    # A multiplier may be too rare for the sample.
    cells = words.telling({*sample, *text.examples[:200]})
    if units.look_scaled(cells) and units.are_scaled(text.distinct):
        return "number"
    for kind, parser in PARSERS.items():
        # True, false and a third word are three levels.
        if kind != "boolean" and any(map(parser.matches, text.examples)) and _is_mostly(text, kind):
            return kind
    if doubt := spelt_columns.doubt_about_amounts(sample):
        text.warn(DataError("{column} " + doubt))
        return "category"
    for pattern, advice in _NEAR_MISSES.items():
        if all(re.fullmatch(pattern, cell) for cell in text.examples) and len(text.distinct) > 12:
            template = "{column} is read as categories; if {value} is " + advice
            text.warn(DataError(template, value=text.examples[0]))
            break
    return "category"


def _are_codes(text: TextColumn) -> bool:
    if padded := next(filter(numbers.is_padded, text.examples), None):
        problem = "starts with a zero, so the column is read as codes"
        text.warn(CellError(padded, problem, "--numeric reads it as numbers"))
        return True
    # No number type holds that many digits.
    return max(map(len, text.examples)) > 19 and all(map(str.isdigit, text.examples))


def _is_mostly(text: TextColumn, kind: str) -> bool:
    """Return whether the cells that do not fit the kind are slips, and not levels."""
    values: list[str] = []
    others: dict[str, int] = {}
    cells, counts = text.cells.drop_null().value_counts().flatten()
    for cell, count in zip(cells.to_pylist(), counts.to_pylist(), strict=True):
        if PARSERS[kind].matches(cell):
            values.append(cell)
        else:
            others[cell] = count
    strays = sum(others.values())
    share = 1 - strays / (len(text.cells) - text.cells.null_count)
    if share <= 0.5 and len(values) < max(4 * len(others), 12):
        return False
    # Such as 0, 1, 2 and "3+".
    is_scale = len(values) <= 12 and all(re.fullmatch(r"[-+]?\d+", cell) for cell in values)
    if not (is_scale and strays >= 2 * len(others)) and (share >= 0.9 or len(others) <= 3):
        return True
    template = (
        "{column} mixes {kind}s with text such as {word}, and is read as categories; --missing "
        "names text that means no value"
    )
    text.warn(DataError(template, kind=kind.removesuffix("time"), word=quoted(next(iter(others)))))
    return False


def warn_of_near_twins(text: TextColumn, levels: pa.Array) -> None:
    """Point out levels that differ only as typing does, such as Yes and yes."""
    seen: dict[str, str] = {}
    for level in levels.to_pylist() if len(levels) <= 1000 else ():
        key = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        if seen.setdefault(key, level) != level:
            template = (
                "{column} has both {twins}, which count as different values; spell them alike if "
                "they are the same"
            )
            return text.warn(DataError(template, twins=listing([seen[key], level])))


def looks_like_row_id(name: str, values: pa.Array, kind: str) -> bool:
    if len(values) < 20 or kind not in ("number", "category") or values.null_count:
        return False
    if kind == "category" and len(values[:1000].unique()) == len(values[:1000]):
        texts = values[:1000].to_pylist()
        if free_text.is_free_text(Counter(texts), free_text.sample_of(texts), len(texts)):
            return False
    if kind == "number":
        floats = values.cast(pa.float64(), safe=False).to_numpy()
        if not np.isfinite(floats).all() or (floats != np.round(floats)).any():
            return False
        in_sequence = np.ptp(floats) < 2 * len(floats) or (np.diff(floats) > 0).all()
        if not (in_sequence or _ID_NAME.fullmatch(name)):
            return False
    return all(len(part.unique()) == len(part) for part in (values[:1000], values))
