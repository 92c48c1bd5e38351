"""Durations as text: 1:30:00 and 2 days 01:30:00 and 2h 50m and PT2H50M."""

import re
from collections.abc import Iterable
from datetime import timedelta

from anyboost.data.errors import CellError
from anyboost.data.spelling import words
from anyboost.data.spelling.base import Hints, Parser, Spelling, Texts, stray

_ON_A_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?|(?P<minus>-))?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"|(?P<only_days>-?\d{1,5}) days?"
)
#: Each unit has its seconds, by the pattern of its names. Years and months are of average length.
_UNITS = {
    "y|yrs?|years?": 31_556_952,
    "mos?|months?": 2_629_746,
    "w|wks?|weeks?": 604_800,
    "d|days?": 86_400,
    "h|hrs?|hours?": 3600,
    "m|mins?|minutes?": 60,
    "s|secs?|seconds?": 1,
    "ms": 0.001,
}
_IN_UNITS = re.compile(
    "".join(rf"(?:(\d{{1,6}}(?:\.\d+)?) ?(?:{names})\.?(?:,? and |,? ?))?" for names in _UNITS)
)
_ISO = re.compile(r"P(\d+[WD])?T([\d.HMS]+)")
_LEAST_VALUES = 3


def _amounts(text: str) -> dict[float, float]:
    """Return the amounts in a cell such as 2h 50m, by the seconds of their units."""
    if not (text[:1].isdigit() or text.startswith("P")):  # which is usual, and so should be quick
        return {}
    text = re.sub(r"(?<=\d)h ?([0-5]\d)$", r"h\1m", _ISO.sub(r"\1\2", text).lower())  # as 2h50
    if not (match := _IN_UNITS.fullmatch(text)):
        return {}
    pairs = zip(_UNITS.values(), match.groups(), strict=True)
    return {seconds: float(amount) for seconds, amount in pairs if amount}


def look_like_durations(cells: list[str]) -> bool:
    """Tell whether nearly all are times on a clock, or in several units of time.

    Those in one unit, such as 45 min, are numbers, and 3D beside 5S are codes.
    """
    on_a_clock = [text for text in cells if ":" in text and _ON_A_CLOCK.fullmatch(text)]
    in_units = {text: amounts for text in cells if (amounts := _amounts(text))}
    if all(re.fullmatch(r"\d+[A-Z]", text) for text in in_units):
        in_units = {}
    count = len(on_a_clock) + len(in_units)
    is_varied = on_a_clock or len(set().union(*in_units.values())) > 1
    return bool(is_varied) and count >= _LEAST_VALUES and words.is_nearly_all(count, cells)


def are_durations(sample: Iterable[str]) -> bool:
    """Tell whether a column's different cells are durations beyond doubt."""
    cells = words.telling(sample)
    if not look_like_durations(cells) or _short_beside_long(cells):
        return False
    # Without hours or seconds, the m of 2y 3m may be months, and that of 5m and 9m metres.
    has_m = any(re.search(r"(?i)\d ?m\b", text) and not _ISO.match(text) for text in cells)
    return not has_m or any({3600, 1} & _amounts(text).keys() for text in cells)


def _short_beside_long(cells: list[str]) -> str | None:
    """Return a cell such as 58:30, if there is also one such as 1:02:10."""
    has_long = any(re.match(r"-?\d+:\d\d:", text) for text in cells)
    return next((text for text in cells if has_long and re.fullmatch(r"-?\d+:\d\d", text)), None)


def _parse(text: str, spelling: Spelling) -> timedelta:
    if match := _ON_A_CLOCK.fullmatch(text):
        amounts = {unit: float(match[unit] or 0) for unit in ("hours", "minutes", "seconds")}
        duration = timedelta(int(match["days"] or match["only_days"] or 0), **amounts)
        return -duration if match["minus"] else duration
    seconds = [unit * amount for unit, amount in _amounts(text).items()]
    if not seconds or sum(seconds) > 1e12:
        raise stray(text, "a duration such as 1:30:00 or 1h 30m")
    return timedelta(seconds=sum(seconds))


def _learn(texts: Texts, hints: Hints) -> Spelling:
    if short := _short_beside_long(texts.examples):
        problem = "could be hours and minutes or minutes and seconds, as other rows have all three"
        raise CellError(short, problem, "write every duration like 0:58:30")
    return hints.settled


DURATIONS = Parser(_ON_A_CLOCK.fullmatch, _parse, _learn)
