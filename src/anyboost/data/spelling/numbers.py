"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and 12- and $ (12) and 12%.

They may have a unit or a multiplier: 1248 CC and 23.4 km/l and USD 1,200 and 8.9k and $1.2M. The
same letters may be either, as in 5m. Units are never converted.
"""

import contextlib
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Literal

from anyboost.data.errors import CellError, DataError
from anyboost.data.spelling import times, words
from anyboost.data.spelling.base import Hints, Parser, Spelling, Texts, stray

_CURRENCY = "[A-Z]{0,2}[$]|[¢-¥֏؋৳฿៛\u20a0-\u20c0﷼￠￡￥￦]"
# Before or after the digits, and inside or outside a sign or brackets.
_SYMBOL = re.compile(rf"^([-−–+(]?)\s*+({_CURRENCY})\s*+|(?<!\s)\s*+({_CURRENCY}|%)\s*+([-)]?)$")
_GAPS = " \u00a0\u202f\u2009'’"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type
_THOUSANDS = {".": ",", ",": "."}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in _THOUSANDS.items()}
# Where these lead an amount, the decimal mark is a point: $67,349 is not about 67 dollars.
_POINT_CURRENCIES = tuple("$£¥₹")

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


def _pattern(mark: str) -> re.Pattern[str]:
    point, comma = re.escape(mark), re.escape(_THOUSANDS[mark])
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"\d+|[1-9]\d{{0,2}}(({comma}\d{{3}})+|([{_GAPS}]\d{{3}})+){indian}"
    digits = rf"(({whole})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan)"
    sign = r"(?:\+|(?P<minus>[-−–])|(?P<bracket>\( *)|(?P<bare>))"
    end = r"(?(bracket) *\)|(?(bare)(?P<trailing_minus>-)?))"
    return re.compile(f"{sign}(?P<digits>{digits}){end}", re.ASCII)


_PATTERNS = {mark: _pattern(mark) for mark in _THOUSANDS}


def _split_symbol(text: str) -> tuple[str, str]:
    """Return the cell without its currency or per cent sign, and that sign."""
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    if not (match := _SYMBOL.search(text)):
        return text, ""
    rest = text[: match.start()] + (match[1] or match[4] or "") + text[match.end() :]
    symbol = match[2] or match[3]
    # The accounting format writes zero as a dash.
    return "0" if rest in ("-", "–") and symbol != "%" else rest, symbol


def _fits(text: str, mark: str) -> bool:
    return bool(_PATTERNS[mark].fullmatch(_split_symbol(text)[0]))


def symbol_of(text: str) -> str:
    return _split_symbol(text)[1]


def is_padded(text: str) -> bool:
    """Return whether it is a whole number with a leading zero, and so more likely a code."""
    return len(text) > 1 and text[0] == "0" and text.isdigit()


def decimal_marks(texts: Sequence[str]) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [mark for mark in _PATTERNS if all(_fits(text, mark) for text in texts)]


def is_number(text: str) -> bool:
    return (text.isascii() and text.isdigit()) or bool(decimal_marks([text]))


def split_multiplier(text: str) -> tuple[str, int]:
    """Return a cell without its multiplier, and that multiplier's power of ten."""
    match = _SUFFIX.fullmatch(text)
    return (match[1] + match[4], _POWERS[match[3].lower()]) if match else (text, 0)


def reading_of(cells: list[str]) -> Reading:
    """Tell from a column's different cells what a letter such as M after a number is."""
    matches = [match for match in map(_SUFFIX.fullmatch, cells) if match]
    if not matches or any(is_padded(split_multiplier(text)[0]) for text in cells):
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
    return symbol_of(amount.split("/")[0]) not in ("", "%") or bool(_MONEY.search(amount))


def _size(amount: str) -> float:
    """Return roughly the first number in a text, before the decimal mark is known; else 0."""
    match = re.search(r"\d+(?:[.,]\d+)?", re.sub(r",(?=\d{3}\b)", "", amount))
    return float(match[0].replace(",", ".")) if match else 0.0


def split_unit(text: str) -> tuple[str, str]:
    """Return the cell without its unit, and the unit in a standard form; "" if it has none."""
    if match := _BEFORE.fullmatch(text):
        unit, amount = match.groups()
    elif (match := _AFTER.fullmatch(text)) and not _NOT_UNITS.fullmatch(text):
        amount, unit = match.groups()
    else:
        return text, ""
    if not is_number(amount) or is_number(text):  # as 1e3 is
        return text, ""
    unit = " ".join(unit.replace(".", " ").split())
    if len(unit) <= 2 and unit[0] == "M":  # mega is not milli
        return amount, "M" + unit[1:].lower()
    unit = unit.lower()
    return amount, unit.removesuffix("s") if len(unit) > 2 and unit[-2].isalpha() else unit


def common_unit(sample: Iterable[str]) -> str | None:
    """Return the unit that nearly all of some different cells have, or leave unsaid."""
    cells = words.telling(sample)
    if times.look_like_durations(cells):
        return None
    if are_scaled(cells):
        return _common_unit(_unscaled(cells))
    return None if reading_of(cells) == "doubt" else _common_unit(cells)


def _common_unit(cells: list[str]) -> str | None:
    parts = list(map(split_unit, cells))
    unit = _commonest([unit for _, unit in parts])
    amounts = [a for a, its in parts if its in (unit, "") and is_number(a)]
    is_common = words.are_enough(len(amounts), cells) and not any(map(is_padded, amounts))
    return unit if unit and is_common else None


def _unscaled(cells: list[str]) -> list[str]:
    return [split_multiplier(text)[0] for text in cells]


def look_scaled(cells: list[str]) -> bool:
    """Tell whether some end in what may be a multiplier, and nearly all are amounts without it."""
    if (plain := _unscaled(cells)) == cells:
        return False
    count = sum(map(is_number, plain))
    return words.is_nearly_all(count, cells) or bool(_common_unit(plain))


def are_scaled(sample: Iterable[str]) -> bool:
    """Tell whether a column's different cells are amounts with multipliers, beyond doubt."""
    cells = words.telling(sample)
    is_enough = len(cells) >= words.LEAST_VALUES and look_scaled(cells)
    return is_enough and reading_of(cells) == "multiplier"


def spelling_of_amounts(sample: Iterable[str]) -> Spelling | None:
    """Return the cells' spelling, if nearly all are numbers with one unit, currency or %."""
    cells = words.telling(sample)
    scaled = are_scaled(cells)
    if not (scaled or any(split_unit(text)[1] or symbol_of(text) for text in cells[:20])):
        return None  # which is usual, and so should be quick
    unit, plain = common_unit(cells), _unscaled(cells) if scaled else cells
    symbol = _commonest([symbol_of(split_unit(cell)[0]) for cell in plain])
    if not (unit or symbol or scaled):
        return None
    settled = Spelling(symbol=symbol, unit=unit, lenient=True, scaled=scaled or None)
    try:
        spelling = _learn_amounts(cells, Hints(settled), settled)
    except DataError:  # the decimal mark is in doubt
        return None
    spelling = replace(spelling, decimal=spelling.decimal or ".", symbol=symbol)
    read = []
    for cell in cells:
        with contextlib.suppress(DataError):
            read.append(_parse(cell, spelling))
    return spelling if words.are_enough(len(read), cells) else None


def are_amounts(cells: Sequence[str]) -> bool:
    """Tell whether most are numbers in a few units or currencies, unlike 12 Oak St."""
    signs = Counter(split_unit(t)[1] or symbol_of(t) * is_number(t) for t in cells)
    del signs[""]
    if 2 * sum(count for _, count in signs.most_common(3)) > len(cells):
        return True
    # Such as 6.1kg beside 814, or 7.7K+. Codes have no fractions.
    matches = [match for match in map(_ROUGH_AMOUNT.fullmatch, cells) if match]
    marked = sum(bool(match["fraction"] and match["sign"]) for match in matches)
    return marked >= words.LEAST_VALUES and words.is_nearly_all(len(matches), [*cells])


def _commonest(signs: list[str]) -> str:
    """Return the one that over half of the cells have, or else ""."""
    return next((sign for sign, count in Counter(signs).items() if 2 * count > len(signs)), "")


def _parse(text: str, spelling: Spelling) -> float:
    amount, power = split_multiplier(text) if spelling.scaled else (text, 0)
    amount, unit = split_unit(amount) if spelling.unit else (amount, "")
    if unit and unit != spelling.unit:
        raise CellError(text, f"is not in {spelling.unit!r}", "write every number in that unit")
    bare, symbol = _split_symbol(amount)
    mark, usual = spelling.decimal or ".", spelling.symbol or ""
    match = _PATTERNS[mark].fullmatch(bare)
    if not match or ("," in bare and not spelling.decimal):
        if not is_number(amount):
            raise stray(text, "a number")
        problem = f"does not fit the other rows, which have the decimal mark {mark!r}"
        raise CellError(text, problem, "write them all alike, or give --decimal")
    value = float(match["digits"].translate(_TO_PLAIN[mark]))
    if symbol != usual and (symbol or (usual == "%" and value)):
        problem = "mixes units with earlier rows or the training file, which have "
        raise CellError(text, problem + (usual or "none"), "write every number in that unit")
    if match["minus"] or match["bracket"] or match["trailing_minus"]:
        value = -value
    number = value / 100 if symbol == "%" else value
    return float(Decimal(repr(number)).scaleb(power)) if power else number  # 8.9 * 1000 is inexact


def _learn(texts: Texts, hints: Hints) -> Spelling:
    known = hints.settled if hints.settled.lenient else hints.trained
    scaled = hints.settled.scaled or hints.trained.scaled
    if not scaled and hints.trained == Spelling() and _unscaled(texts.examples) != texts.examples:
        scaled = are_scaled(texts.distinct) or None
    if known.lenient or scaled:
        return _learn_amounts(texts.examples, hints, replace(known, scaled=scaled))
    return _learn_plain(texts.examples, hints, texts)


def _learn_amounts(examples: list[str], hints: Hints, known: Spelling) -> Spelling:
    """Return the spelling of cells that have the unit and the multipliers of a `known` one."""
    if (known.unit or known.scaled) and not (hints.decimal or hints.suspects_commas):
        hints = hints._replace(decimal=".")  # if nothing else shows it, 45,000 km are not 45
    plain = _unscaled(examples) if known.scaled else examples
    parts = dict(zip(map(split_unit, plain), examples, strict=True))
    cells = {amount: text for (amount, unit), text in parts.items() if unit in (known.unit, "")}
    try:
        spelling = _learn_plain(list(filter(is_number, cells)), hints)
    except DataError as error:
        error.value = cells[error.value]
        raise
    return replace(spelling, unit=known.unit, lenient=known.lenient, scaled=known.scaled)


def _learn_plain(examples: list[str], hints: Hints, texts: Texts | None = None) -> Spelling:
    decimal, symbol = hints.settled.decimal, hints.settled.symbol
    if not decimal and (marked := [text for text in examples if "." in text or "," in text]):
        marks = decimal_marks(examples)
        if len(marks) == 2:
            decimal = hints.decimal or _doubtful_mark(marked, len(examples), hints.suspects_commas)
        elif marks:
            decimal = marks[0]
        else:  # parsing will report a cell of the minority
            cells = texts.distinct if texts else examples
            decimal = max(_PATTERNS, key=lambda mark: sum(_fits(text, mark) for text in cells))
    usual = hints.trained.symbol if symbol is None else symbol
    seen = next((sign for text in examples if (sign := symbol_of(text))), "")
    if seen or any(text.strip("0.,") for text in examples):
        symbol = usual if usual or (usual == "" and seen == "%") else seen
    return replace(hints.settled, decimal=decimal, symbol=symbol)


def _doubtful_mark(marked: list[str], forms: int, suspects_commas: bool) -> str:
    """Return the decimal mark of a column whose every cell, like 1,200, can be read with either."""
    commas = [text for text in marked if "," in text]
    if commas and all(text.lstrip("-−–+( ").startswith(_POINT_CURRENCIES) for text in commas):
        return "."
    if not suspects_commas and all(symbol_of(text) not in ("", "%") for text in commas):
        return "."  # money has no three decimals
    if suspects_commas and len(commas) == forms:
        return ","
    advice = "give the file's decimal mark as --decimal . or --decimal ,"
    raise CellError(marked[0], "could hold a decimal mark or a thousands separator", advice)


NUMBERS = Parser(is_number, _parse, _learn)
