"""Numbers with a unit or a multiplier: 1248 CC and 23.4 km/l and USD 1,200 and 8.9k and $1.2M.

The same letters may be either, as in 5m. Units are never converted.
"""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Literal, NamedTuple

from anyboost.data.errors import CellError, DataError
from anyboost.data.spelling import durations, numbers, words
from anyboost.data.spelling.base import Hints, Parser, Spelling, Texts

_POWERS = {
    **dict.fromkeys(["k", "thousand"], 3),
    **dict.fromkeys(["lakh", "lakhs"], 5),
    **dict.fromkeys(["m", "mm", "mn", "mio", "million"], 6),
    **dict.fromkeys(["cr", "crore", "crores"], 7),
    **dict.fromkeys(["b", "bn", "billion"], 9),
    "trillion": 12,
}
#: These may also be kelvins, metres, minutes, months, bytes or credits.
_DOUBTFUL = ("K", "m", "M", "mm", "MM", "b", "B", "cr", "Cr", "CR")
_SUFFIX = re.compile(
    rf"(\D{{0,5}}?(\d[\d.,]{{0,20}}))(?<=\d)\s?((?i:{'|'.join(_POWERS)}))(?![^\W_]|[²³])(.*)"
)
_MONEY = re.compile(r"[A-Z]{3}|R[sp]")
# Where each multiplier takes over from the last, its least value is within these times the greatest
# below it. 300K beside 295 is further off.
_WIDEST_STEP, _WIDEST_FIRST_STEP = 1000, 300

Reading = Literal["multiplier", "unit", "doubt"]
_LETTER = r"[^\W\d_]"
_AFTER = re.compile(
    rf"(.{{0,30}}?\d)\s?((?:{_LETTER}|[°℃℉]|/(?={_LETTER}))(?:{_LETTER}|[°/. ]){{0,14}}[23]?)"
)
# Other letters before a number make a code, such as AB 123.
_BEFORE = re.compile(r"(USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|SEK|ZAR|R[sp]\.?|kr\.?) ?(.{1,30})")
# Seat 12A, the 5th, and 3 PM.
_NOT_UNITS = re.compile(r".*\d([A-UXYZ]|st|nd|rd|th| ?(?i:[ap]\.?m\.?))")
_ROUGH_AMOUNT = re.compile(r"\W?[\d,]+(?P<fraction>\.\d+)?(?P<sign>\D{0,10})")
_LEAST_VALUES = 3  # different ones, for a column to have a unit


def split_multiplier(text: str) -> tuple[str, int]:
    """Return a cell without its multiplier, and that multiplier's power of ten."""
    match = _SUFFIX.fullmatch(text)
    return (match[1] + match[4], _POWERS[match[3].lower()]) if match else (text, 0)


def reading_of(cells: list[str]) -> Reading:
    """Tell from a column's different cells what a letter such as M after a number is."""
    matches = [match for match in map(_SUFFIX.fullmatch, cells) if match]
    if not matches or any(numbers.is_padded(split_multiplier(text)[0]) for text in cells):
        return "unit"
    if all(match[3] not in _DOUBTFUL or _is_money(match[1] + match[4]) for match in matches):
        return "multiplier"
    sizes: dict[int, list[float]] = {}
    for amount, power in map(split_multiplier, cells):
        if size := _size(amount):
            sizes.setdefault(power, []).append(size)
    powers = sorted(sizes)
    has_fraction = any(size % 1 for size in sizes.get(9, ()))
    if len(powers) < 2:  # the order is the same either way, and a unit is set off by a space
        suffixes = {match.string[match.end(1) :] for match in matches}
        is_scaled = suffixes in ({"K"}, {"M"}) or (suffixes == {"B"} and has_fraction)
        return "multiplier" if is_scaled else "unit"
    usual, marked = statistics.median(sizes[powers[0]]), sizes[powers[1]]
    is_near = min(marked) / 2 <= usual <= max(marked) * 2
    is_left_out = powers[0] == 0 and len(powers) == 2 and is_near
    is_bytes = 9 in sizes and 0 not in sizes and not has_fraction
    if _follow_on(sizes) and not is_bytes and not (is_left_out and powers[1] > 3):
        return "multiplier"
    return "unit" if is_left_out else "doubt"


def _follow_on(sizes: dict[int, list[float]]) -> bool:
    """Tell whether the values under each power of ten start about where the lesser ones end."""
    for low, high in itertools.pairwise(sorted(sizes)):
        step = min(sizes[high]) * 10 ** (high - low) / max(sizes[low])
        if step > (_WIDEST_FIRST_STEP if high == 3 else _WIDEST_STEP):
            return False
    return True


def _is_money(amount: str) -> bool:
    return numbers.symbol_of(amount.split("/")[0]) not in ("", "%") or bool(_MONEY.search(amount))


def _size(amount: str) -> float:
    """Return roughly the first number in a text, before the decimal mark is known; else 0."""
    match = re.search(r"\d+(?:[.,]\d+)?", re.sub(r",(?=\d{3}\b)", "", amount))
    return float(match[0].replace(",", ".")) if match else 0.0


def split(text: str) -> tuple[str, str]:
    """Return the cell without its unit, and the unit in a standard form; "" if it has none."""
    if match := _BEFORE.fullmatch(text):
        unit, amount = match.groups()
    elif (match := _AFTER.fullmatch(text)) and not _NOT_UNITS.fullmatch(text):
        amount, unit = match.groups()
    else:
        return text, ""
    if not numbers.is_number(amount) or numbers.is_number(text):  # as 1e3 is
        return text, ""
    unit = " ".join(unit.replace(".", " ").split())
    if len(unit) <= 2 and unit[0] == "M":  # mega is not milli
        return amount, "M" + unit[1:].lower()
    unit = unit.lower()
    return amount, unit.removesuffix("s") if len(unit) > 2 and unit[-2].isalpha() else unit


def common_unit(sample: Iterable[str]) -> str | None:
    """Return the unit that nearly all of some different cells have, or leave unsaid."""
    cells = words.telling(sample)
    if durations.look_like_durations(cells):
        return None
    if are_scaled(cells):
        return _common_unit(_unscaled(cells))
    return None if reading_of(cells) == "doubt" else _common_unit(cells)


def _common_unit(cells: list[str]) -> str | None:
    parts = list(map(split, cells))
    unit = _commonest([unit for _, unit in parts])
    amounts = [a for a, its in parts if its in (unit, "") and numbers.is_number(a)]
    is_common = _are_enough(len(amounts), cells) and not any(map(numbers.is_padded, amounts))
    return unit if unit and is_common else None


def _unscaled(cells: list[str]) -> list[str]:
    return [split_multiplier(text)[0] for text in cells]


def look_scaled(cells: list[str]) -> bool:
    """Tell whether some end in what may be a multiplier, and nearly all are amounts without it."""
    if (plain := _unscaled(cells)) == cells:
        return False
    count = sum(map(numbers.is_number, plain))
    return words.is_nearly_all(count, cells) or bool(_common_unit(plain))


def are_scaled(sample: Iterable[str]) -> bool:
    """Tell whether a column's different cells are amounts with multipliers, beyond doubt."""
    cells = words.telling(sample)
    is_enough = len(cells) >= _LEAST_VALUES and look_scaled(cells)
    return is_enough and reading_of(cells) == "multiplier"


def spelling_of_amounts(sample: Iterable[str]) -> Spelling | None:
    """Return the cells' spelling, if nearly all are numbers with one unit, currency or %."""
    cells = words.telling(sample)
    scaled = are_scaled(cells)
    if not (scaled or any(split(text)[1] or numbers.symbol_of(text) for text in cells[:20])):
        return None  # which is usual, and so should be quick
    unit, plain = common_unit(cells), _unscaled(cells) if scaled else cells
    symbol = _commonest([numbers.symbol_of(split(cell)[0]) for cell in plain])
    if not (unit or symbol or scaled):
        return None
    settled = Spelling(symbol=symbol, unit=unit, lenient=True, scaled=scaled or None)
    try:
        spelling = _learn(_Cells(cells, cells), Hints(settled))
    except DataError:  # the decimal mark is in doubt
        return None
    spelling = replace(spelling, decimal=spelling.decimal or ".", symbol=symbol)
    read = sum(_is_read(cell, spelling) for cell in cells)
    return spelling if _are_enough(read, cells) else None


def _are_enough(count: int, cells: list[str]) -> bool:
    return count >= _LEAST_VALUES and words.is_nearly_all(count, cells)


def are_amounts(cells: Sequence[str]) -> bool:
    """Tell whether most are numbers in a few units or currencies, unlike 12 Oak St."""
    signs = Counter(split(t)[1] or numbers.symbol_of(t) * numbers.is_number(t) for t in cells)
    del signs[""]
    if 2 * sum(count for _, count in signs.most_common(3)) > len(cells):
        return True
    # Such as 6.1kg beside 814, or 7.7K+. Codes have no fractions.
    matches = [match for match in map(_ROUGH_AMOUNT.fullmatch, cells) if match]
    marked = sum(bool(match["fraction"] and match["sign"]) for match in matches)
    return marked >= _LEAST_VALUES and words.is_nearly_all(len(matches), [*cells])


def _commonest(signs: list[str]) -> str:
    """Return the one that over half of the cells have, or else ""."""
    return next((sign for sign, count in Counter(signs).items() if 2 * count > len(signs)), "")


def _is_read(text: str, spelling: Spelling) -> bool:
    try:
        _parse(text, spelling)
    except DataError:
        return False
    return True


class _Cells(NamedTuple):
    distinct: list[str]
    examples: list[str]

    def warn(self, doubt: DataError) -> None:
        """Do nothing, because the parser of numbers raises its doubts."""


def _parse(text: str, spelling: Spelling) -> float:
    amount, power = split_multiplier(text) if spelling.scaled else (text, 0)
    amount, unit = split(amount) if spelling.unit else (amount, "")
    if unit and unit != spelling.unit:
        raise CellError(text, f"is not in {spelling.unit!r}", "write every number in that unit")
    try:
        number = numbers.NUMBERS.parse(amount, spelling)
    except DataError as error:
        error.value = text
        raise
    return float(Decimal(repr(number)).scaleb(power)) if power else number  # 8.9 * 1000 is inexact


def _learn(texts: Texts, hints: Hints) -> Spelling:
    known = hints.settled if hints.settled.lenient else hints.trained
    scaled = hints.settled.scaled or hints.trained.scaled
    if not scaled and hints.trained == Spelling() and _unscaled(texts.examples) != texts.examples:
        scaled = are_scaled(texts.distinct) or None
    if not (known.lenient or scaled):
        return numbers.NUMBERS.learn(texts, hints)
    if (known.unit or scaled) and not (hints.decimal or hints.suspects_commas):
        hints = hints._replace(decimal=".")  # if nothing else shows it, 45,000 km are not 45
    plain = _unscaled(texts.examples) if scaled else texts.examples
    parts = dict(zip(map(split, plain), texts.examples, strict=True))
    cells = {amount: text for (amount, unit), text in parts.items() if unit in (known.unit, "")}
    amounts = [amount for amount in cells if numbers.is_number(amount)]
    try:
        spelling = numbers.NUMBERS.learn(_Cells(amounts, amounts), hints)
    except DataError as error:
        error.value = cells[error.value]
        raise
    return replace(spelling, unit=known.unit, lenient=known.lenient, scaled=scaled)


AMOUNTS = Parser(numbers.NUMBERS.matches, _parse, _learn)
