"""Guessing what a column of text holds, such as dates, amounts or prose, or saying why not.

A file's columns are all text, and `guess_kind` reads each whole. A frame's strings are categories
unless `spelt_column` finds otherwise from a sample. `is_prose` and `has_shared_parts` only decide
where the parts of a text are worth trying. Cross-validation then decides what they teach.
"""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from anyboost.data import limits
from anyboost.data.errors import CellError, DataError
from anyboost.data.ngrams import words_of
from anyboost.data.schema import levels
from anyboost.data.schema.column import Column
from anyboost.data.schema.text import TextColumn
from anyboost.data.sources import arrow
from anyboost.data.spelling import PARSERS, Spelling, numbers, times, words
from anyboost.utils.text import listing, quoted

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|key|index|row|no))|.*[a-z](Id|ID)|Unnamed: \d+|#")
_NEAR_MISSES = {
    times.ROUGH_SHAPE + ".*": "a date, give --date-format",
    r"[-+<>~]?[\d.,]+ ?([^\W\d_]|°)([^\W\d_]|[/²³]){0,5}|[A-Z]{3} [-\d.,]+": (
        "a number with a unit, write every cell in one unit"
    ),
}
_MANY = 50  # different values, from which plain numbers or mixed units are unlikely to be labels
# It has a year, and unlike a code no group of three digits before its clock.
_ROUGH_DATE = re.compile(rf"(?=.*\b(19|20)\d\d\b)(?![^:]*\b\d{{3}}\b){times.ROUGH_SHAPE}.{{0,20}}")

_SAMPLE = 200
_MANY_VALUES = 254
_RARE_SHARE = 0.05  # of the rows, from which rare values are too many to ignore
_LEAST_SHARE = 1 / 3  # of the sample; many titles are a single word
_NEARLY_ALL = 0.9  # a part that more of the sample has tells no values apart
_LEAST_WORDS = 5  # "Order 17" and "Order 18" have nothing to tell apart but an id
# Letters beyond Latin may bear marks, which `\w` does not match.
_LETTER = r"(?:[^\W\d_]|[\u0300-\u1dff])"
_WORD = re.compile(rf"(?<![^\W_]){_LETTER}{{3,}}+(?![^\W_])")
_ID = re.compile("[0-9a-f]{8}[0-9a-f-]*|[a-z]{3} [0-9]+")  # a hash, or a plate such as abc 1234
_HASH = re.compile("[0-9a-f-]{8,}")
_PIECE = re.compile(rf"(?=({_LETTER}{{4}}|(?<!{_LETTER}){_LETTER}{{2,3}}(?!{_LETTER})))")
_LONG_RUN = re.compile(f"{_LETTER}{{3,}}")
_LEAST_USES = 5
_PREFIX = re.compile(f"{_LETTER}*")


def guess_kind(text: TextColumn, date_formats: Sequence[str]) -> str:
    """Guess the column's kind. Parsing it as that kind then reports any stray cells."""
    if not text.examples:
        return "category"
    if any(times.all_dates(text, date_format) for date_format in date_formats):
        return "datetime"
    for kind, parser in PARSERS.items():
        if all(map(parser.matches, text.examples)):
            return "category" if kind == "number" and _are_codes(text) else kind
    sample = sample_of(text.distinct)
    if times.are_durations(sample):
        return "duration"
    # A multiplier may be too rare for the sample.
    cells = words.telling({*sample, *text.examples[:200]})
    if numbers.look_scaled(cells) and numbers.are_scaled(text.distinct):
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


def warn_of_near_twins(text: TextColumn, distinct: pa.Array) -> None:
    """Point out levels that differ only as typing does, such as Yes and yes."""
    seen: dict[str, str] = {}
    for level in distinct.to_pylist() if len(distinct) <= 1000 else ():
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
        survey = Counter(texts), sample_of(texts), len(texts)
        if is_prose(*survey) or has_shared_parts(*survey):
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
    if times.are_durations(sample):
        return Column(name, "duration", spelling=Spelling(lenient=True))
    spelling = numbers.spelling_of_amounts([*dict.fromkeys([*sample, *scaled])])
    return Column(name, spelling=spelling) if spelling else None


def scaled_examples(texts: Iterable[str]) -> tuple[str, ...]:
    """Return a few of the texts that end as 8.9k does."""
    return sample_of(t for t in texts if t[-1] in "kKMB" and t[-2:-1].isdigit())[:3]


def _dates(name: str, sample: Sequence[str]) -> Column | None:
    formats = times.best_formats(sample)
    if len(formats) != 1 or not re.search("%[YG]", formats[0]):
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
    if numbers.are_amounts(cells):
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
    if times.look_like_durations(cells):
        return (
            "looks like durations, but is read as categories, as its units are in doubt: write "
            "them in full, like 1:02:30 or 2 years 3 months"
        )
    powers = {numbers.split_multiplier(text)[1] for text in cells}
    if len(cells) > 2 and len(powers) > 1 and numbers.look_scaled(cells):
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


def sample_of(texts: Iterable[str]) -> tuple[str, ...]:
    """Sample distinct texts by hash, so that shards' samples merge to that of the whole."""
    texts = list(texts)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint32, len(texts))
    return tuple(texts[place] for place in hashes.argsort(kind="stable")[:_SAMPLE].tolist())


def is_prose(counts: Counter[str], sample: tuple[str, ...], rows: int) -> bool:
    """Return whether a column's values are phrases, too many or too rare to learn one by one.

    `counts` may lack values of a single row, so `rows` is the number of rows that have a value.
    """
    if len(counts) <= _MANY_VALUES and not _is_often_rare(counts, rows):
        return False
    return _are_varied(list(map(_words_of_phrase, sample)))


def has_shared_parts(counts: Counter[str], sample: tuple[str, ...], rows: int) -> bool:
    """Return whether a column has many rare values that are names, or share parts with others."""
    if not _is_often_rare(counts, rows):
        return False
    texts = [text[:500].strip().casefold() for text in sample]
    prefixes = Counter(prefix for text in texts for prefix in _PREFIX.findall(text)[:1] if prefix)
    kinds = [count for count in prefixes.values() if _RARE_SHARE < count / len(texts) < _NEARLY_ALL]
    if sum(kinds) >= _LEAST_SHARE * len(texts):  # such as DE4711 beside FR0815
        return True
    texts = ["" if _ID.fullmatch(text) else text for text in texts]
    if _has_common_piece(texts):
        return True
    parts = [{*words_of(text), *_LONG_RUN.findall(text)} for text in texts]
    uses = Counter(part for text_parts in parts for part in text_parts)
    shared = sum(any(1 < uses[part] < _NEARLY_ALL * len(texts) for part in one) for one in parts)
    are_names = len({*map(len, texts)}) > 1 and _are_varied(list(map(_WORD.findall, texts)))
    return are_names or shared >= _LEAST_SHARE * len(texts)


def _has_common_piece(texts: list[str]) -> bool:
    """Return whether some texts have the same letters, as in 0815DE33 or a misspelt Manchester."""
    # A prefix that all have would recur with each letter of the random id after it.
    places = enumerate(zip(*texts, strict=False))
    start = next((place for place, letters in places if len({*letters}) > 1), 0)
    pieces = ({*_PIECE.findall(_HASH.sub("", text[start:]))} for text in texts)
    uses = Counter(piece for text_pieces in pieces for piece in text_pieces)
    least = max(_LEAST_USES, _RARE_SHARE * len(texts))
    return any(least <= count < _NEARLY_ALL * len(texts) for count in uses.values())


def _is_often_rare(counts: Counter[str], rows: int) -> bool:
    sizes = np.sort(np.fromiter(counts.values(), int))[-limits.LEVELS :]
    rare_rows = rows - int(sizes[sizes > levels.RARE_ROWS].sum())
    return levels.has_many_rare_values(counts) and rare_rows >= _RARE_SHARE * rows


def _are_varied(found: list[list[str]]) -> bool:
    """Return whether enough of the texts have words, and not all the same ones."""
    has_words = sum(map(bool, found)) >= _LEAST_SHARE * len(found)
    return has_words and len(set().union(*found)) >= _LEAST_WORDS


def _words_of_phrase(text: str) -> list[str]:
    """Return a text's words, or none if it is a single name or a code, such as Lily or ABC 1234."""
    text = text[:500].strip()
    if dense := levels.DENSE_WORD.findall(text):
        return dense
    found = _WORD.findall(text)
    is_single = len(found) == 1 and (" " not in text or (len(found[0]) == 3 and text.isupper()))
    return [] if not found or is_single or PARSERS["datetime"].matches(text) else found
