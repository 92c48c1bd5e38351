"""Guessing what a column of text spells, such as dates or amounts, or saying why it does not.

A file's columns are all text, and `guess_kind` reads each whole. A frame's strings are categories
unless `spelt_column` finds otherwise from a sample.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from anyboost.data.errors import CellError, DataError
from anyboost.data.schema import free_text
from anyboost.data.schema.column import Column
from anyboost.data.schema.text import TextColumn
from anyboost.data.sources import arrow
from anyboost.data.spelling import PARSERS, Spelling, durations, numbers, times, units, words
from anyboost.utils.text import listing, quoted

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|index|row|no))|.*[a-z](Id|ID)|Unnamed: \d+|#")
_LETTER = r"[^\W\d_]"
_NEAR_MISSES = {
    times.ROUGH_SHAPE + ".*": "a date, give --date-format",
    rf"[-+<>~]?[\d.,]+ ?({_LETTER}|°)({_LETTER}|[/²³]){{0,5}}|[A-Z]{{3}} [-\d.,]+": (
        "a number with a unit, write every cell in one unit"
    ),
}
_MANY = 50  # different values, from which plain numbers or mixed units are unlikely to be labels
# It has a year, and unlike a code no group of three digits before its clock.
_ROUGH_DATE = re.compile(rf"(?=.*\b(19|20)\d\d\b)(?![^:]*\b\d{{3}}\b){times.ROUGH_SHAPE}.{{0,20}}")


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
    if doubt := _doubt_about_amounts(sample):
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
        survey = Counter(texts), free_text.sample_of(texts), len(texts)
        if free_text.is_prose(*survey) or free_text.has_shared_parts(*survey):
            return False
    if kind == "number":
        floats = values.cast(pa.float64(), safe=False).to_numpy()
        if not np.isfinite(floats).all() or (floats != np.round(floats)).any():
            return False
        in_sequence = np.ptp(floats) < 2 * len(floats) or (np.diff(floats) > 0).all()
        if not (in_sequence or _ID_NAME.fullmatch(name)):
            return False
    return all(len(part.unique()) == len(part) for part in (values[:1000], values))


def spelt_column(
    name: str, counts: Counter[str], sample: Sequence[str], scaled: Sequence[str]
) -> Column | None:
    """Return the column that these texts spell, or None if they are categories.

    `scaled` is from `scaled_examples`, since a multiplier may be too rare for the sample.
    """
    if dates := _dates(name, sample):
        is_iso = arrow.spelt_dates([sample[0]]) and arrow.spelt_dates([*counts])  # it fails slowly
        return replace(dates, spelling=None) if is_iso else dates
    if not scaled and "".join(sample).isdigit():  # codes, which need none of the slow tests below
        return None
    if durations.are_durations(sample):
        return Column(name, "duration", spelling=Spelling(lenient=True))
    spelling = units.spelling_of_amounts([*dict.fromkeys([*sample, *scaled])])
    return Column(name, spelling=spelling) if spelling else None


def scaled_examples(texts: Iterable[str]) -> tuple[str, ...]:
    """Return a few of the texts that end as 8.9k does."""
    return free_text.sample_of(t for t in texts if t[-1] in "kKMB" and t[-2:-1].isdigit())[:3]


def _dates(name: str, sample: Sequence[str]) -> Column | None:
    formats = times.best_formats(sample)
    if len(formats) != 1 or "%Y" not in formats[0]:
        return None
    moments = [moment for text in sample if (moment := times.read_cell(text.strip(), formats[0]))]
    if len({moment.tzinfo is None for moment in moments}) > 1:
        return None
    return Column(
        name,
        "datetime",
        zoned=moments[0].tzinfo is not None,
        spelling=Spelling(date_format=formats[0], lenient=True),
        has_offsets=any(map(times.is_local, moments)),
        was_off_utc=any(moment.utcoffset() for moment in moments),
    )


def doubt_about(sample: Sequence[str]) -> str | None:
    """Say what texts that are read as categories look like, and what stopped that reading."""
    cells = words.telling(sample)
    if len(cells) > 1 and times.look_like_dates(cells):
        return (
            f"is text that looks like dates, but is read as categories, as {_date_doubt(cells)}: "
            "convert it, as with pd.to_datetime and a format"
        )
    if (doubt := _doubt_about_amounts(cells)) or len(sample) < _MANY:
        return doubt
    count = sum(numbers.is_number(text) and not numbers.is_padded(text) for text in cells)
    if words.is_nearly_all(count, cells):
        return "is text that looks like numbers, and is read as categories: convert it"
    if units.are_amounts(cells):
        return "has amounts in mixed units or spellings, and is read as categories: convert it"
    return doubt_about_dates(sample)


def doubt_about_dates(sample: Sequence[str]) -> str | None:
    """Say that many texts are roughly like dates, if they are, whatever stopped that reading."""
    count = sum(bool(_ROUGH_DATE.fullmatch(text.strip())) for text in sample)
    if len(sample) >= _MANY and words.is_nearly_all(count, [*sample]):
        return "looks like dates, but is not read as such: convert it, as with pd.to_datetime"
    return None


def _doubt_about_amounts(sample: Sequence[str]) -> str | None:
    """Say why texts such as 2y 3m or 300K are read as categories, if they are such texts."""
    cells = words.telling(sample)
    if "".join(cells).isdigit():
        return None
    if durations.look_like_durations(cells):
        return (
            "looks like durations, but is read as categories, as its units are in doubt: write "
            "them in full, like 1:02:30 or 2 years 3 months"
        )
    powers = {units.split_multiplier(text)[1] for text in cells}
    if len(cells) > 2 and len(powers) > 1 and units.look_scaled(cells):
        return (
            "is read as categories, as a letter such as K, M or B after some of its numbers may "
            "be a multiplier or a unit: write the numbers in full"
        )
    return None


def _date_doubt(cells: list[str]) -> str:
    formats = times.best_formats(cells)
    if not formats:
        return "they are not all written alike"
    if len(formats) > 1:
        return "the day or the month could come first"
    return "only some have a time zone" if "%Y" in formats[0] else "its years lack their century"
