"""Recognising a frame's column of strings as dates, durations or amounts, or saying why not."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from anyboost.data.schema import free_text
from anyboost.data.schema.column import Column
from anyboost.data.spelling import PARSERS, Spelling, durations, numbers, times, units, words

_MANY = 50  # different values, from which plain numbers or mixed units are unlikely to be labels
# It has a year, and unlike a code no group of three digits before its clock.
_ROUGH_DATE = re.compile(rf"(?=.*\b(19|20)\d\d\b)(?![^:]*\b\d{{3}}\b){times.ROUGH_SHAPE}.{{0,20}}")


def spelt_column(
    name: str, counts: Counter[str], sample: Sequence[str], scaled: Sequence[str]
) -> Column | None:
    """Return the column that these texts spell, or None if they are categories.

    `scaled` is from `scaled_examples`, since a multiplier may be too rare for the sample.
    """
    from anyboost.data.sources import arrow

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
    if (doubt := doubt_about_amounts(cells)) or len(sample) < _MANY:
        return doubt
    is_number = PARSERS["number"].matches
    count = sum(bool(is_number(text)) and not numbers.is_padded(text) for text in cells)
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


def doubt_about_amounts(sample: Sequence[str]) -> str | None:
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
