"""Numbers with a multiplier: 8.9k and $1.2M and 3 bn. The same letters may be a unit, as in 5m."""

import itertools
import re
import statistics
from typing import Literal

from anyboost.data.spelling import numbers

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


def split(text: str) -> tuple[str, int]:
    """Return a cell without its multiplier, and that multiplier's power of ten."""
    match = _SUFFIX.fullmatch(text)
    return (match[1] + match[4], _POWERS[match[3].lower()]) if match else (text, 0)


def reading_of(cells: list[str]) -> Reading:
    """Tell from a column's different cells what a letter such as M after a number is."""
    matches = [match for match in map(_SUFFIX.fullmatch, cells) if match]
    if not matches or any(numbers.is_padded(split(text)[0]) for text in cells):
        return "unit"
    if all(match[3] not in _DOUBTFUL or _is_money(match[1] + match[4]) for match in matches):
        return "multiplier"
    sizes: dict[int, list[float]] = {}
    for amount, power in map(split, cells):
        if size := _size(amount):
            sizes.setdefault(power, []).append(size)
    powers = sorted(sizes)
    has_fraction = any(size % 1 for size in sizes.get(9, ()))
    if len(powers) < 2:  # the order is the same either way, and a unit is set off by a space
        suffixes = {match.string[match.end(1) :] for match in matches}
        is_scaled = suffixes in ({"K"}, {"M"}) or (suffixes == {"B"} and has_fraction)
        return "multiplier" if is_scaled else "unit"
    usual, marked = statistics.median(sizes[powers[0]]), sizes[powers[1]]
    is_left_out = (
        powers[0] == 0 and len(powers) == 2 and min(marked) / 2 <= usual <= max(marked) * 2
    )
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
