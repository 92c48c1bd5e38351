"""Dates, timestamps and durations as text.

A time with a zone keeps its offset. A duration is 1:30:00, 2 days 01:30:00, 2h 50m or PT2H50M.
"""

import contextlib
import functools
import re
import zoneinfo
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from anyboost.data.errors import CellError
from anyboost.data.spelling import words
from anyboost.data.spelling.base import ISO, Hints, Parser, Spelling, Texts, stray

_FORMATS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%b %Y"),
    *("%a, %d %b %Y", "%a, %b %d, %Y", "%a %b %d %Y", "%d/%b/%Y", "%G-W%V"),
)
_FIELDS = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?"}
_FIELDS |= {"%G": r"\d{4}", "%V": r"\d\d"}
_FIELDS["%a"] = "(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]{0,6}"
_FIELDS["%b"] = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
#: These are hours ahead of UTC. If a name meant another zone, the local time would still be right.
_ZONE_NAMES = {
    **{"GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"IST": 5.5, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12},
    **{"NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6},
    **{"CST": -6, "CDT": -5, "EST": -5, "EDT": -4, "AST": -4, "ADT": -3, "NST": -3.5},
    **{"NDT": -2.5, "BRT": -3, "WAT": 1, "SAST": 2, "CAT": 2, "EAT": 3, "IDT": 3, "PKT": 5},
    **{"ICT": 7, "WIB": 7, "WITA": 8, "WIT": 9, "PHT": 8, "AWST": 8, "ACST": 9.5, "ACDT": 10.5},
}
_CLOCK = re.compile(
    r"(?:T|,?(?: at)? (?=\d+:)|(?<=\d{4}-\d\d-\d\d) |(?<=/\d{4}):)"
    r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?)? ?(?P<half>[AaPp][Mm])? ?"
    r"(?P<zone>Z|UTC|(?:UTC|GMT)?(?P<sign>[-+])(?P<zone_hours>[01]?\d|2[0-3])"
    r"(?::?(?P<zone_minutes>[0-5]\d)(?::(?P<zone_seconds>[0-5]\d))?)?"
    r"(?: ?[\[(][^\])]+[\])]| [A-Z]{3,5})?"  # the zone's name may follow its offset
    rf"|{'|'.join(_ZONE_NAMES)}|[A-Z][A-Za-z]+(?:/[A-Za-z_-]+){{1,2}})?$"
)
_YEAR_AFTER_CLOCK = re.compile(r"([A-Za-z]{3} [A-Za-z]{3}) +(\d\d?)( \d\d:\d\d:\d\d.*)( \d{4})")
_NAME = r"[^\W\d_]{3,9}\.?"
#: This is the shape of a date in any language, perhaps after the name of a weekday.
ROUGH_SHAPE = rf"({_NAME},? )?(\d{{1,4}}[-/. ](\d\d?|{_NAME})|{_NAME} \d\d?,?)[-/. ]\d{{2,4}}\b"
_YEARS_AHEAD = 10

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
_ISO_DURATION = re.compile(r"P(\d+[WD])?T([\d.HMS]+)")


def _shape(date_format: str) -> re.Pattern[str]:
    # Two digits apiece, or the version number 1.2.10 would be a date.
    shape = r"\d\d\.\d\d\.\d\d" if date_format == "%d.%m.%y" else date_format.replace(".", r"\.")
    for field, pattern in _FIELDS.items():
        shape = shape.replace(field, pattern)
    return re.compile(shape)


_SHAPES = {date_format: _shape(date_format) for date_format in _FORMATS}
_ANY_SHAPE = re.compile("|".join(shape.pattern for shape in _SHAPES.values()))


def _standard(date_format: str) -> str:
    """Replace the codes for unpadded numbers and parts of a second, which some systems lack."""
    return re.sub("%[gn]", "%f", date_format.replace("%-", "%"))


@functools.lru_cache(1 << 16)  # timestamps are many, but their days are few
def _strptime(text: str, date_format: str) -> datetime | None:
    if re.search("%[UVW]", date_format) and not re.search("%[aAduw]", date_format):
        # Without a day, Python ignores the week. It begins on Monday, or under %U on Sunday.
        return _strptime(f"{text} {int('%U' not in date_format)}", f"{date_format} %w")
    formats = {_standard(date_format), _standard(date_format).replace("%b", "%B")}
    for spelt in formats | {one.replace("%a", "%A") for one in formats}:
        with contextlib.suppress(ValueError, re.error):
            return datetime.strptime(text, spelt)
    return None


def _clock_last(text: str) -> str:
    """Return a time such as C's `Thu Apr 25 16:00:00 2024` with its year before its clock."""
    match = _YEAR_AFTER_CLOCK.fullmatch(text)
    return match.expand(r"\1 \2\4\3") if match else text


def _day_of(text: str) -> str:
    return _CLOCK.sub("", _clock_last(text))


def _formats_like(cells: Iterable[str]) -> list[str]:
    """Return the formats whose shape any of the cells has."""
    days = set(map(_day_of, cells))
    return [one for one, shape in _SHAPES.items() if any(map(shape.fullmatch, days))]


def is_date_format(date_format: str) -> bool:
    """Return whether the format can read back a date that it wrote."""
    try:
        written = datetime(2001, 11, 12, 13, 14, 15, tzinfo=UTC).strftime(_standard(date_format))
    except ValueError:  # Windows refuses an unknown code, which other systems copy
        return False
    return bool(_strptime(written, date_format))


def read_date(text: str, date_format: str) -> datetime | None:
    """Read a cell's date and any time of day after it. Return None for another format."""
    if re.search("%-?[HIXc]", date_format):  # the format has the clock too
        return _strptime(text, date_format)
    text = _clock_last(text)
    clock = _CLOCK.search(text)
    moment = _strptime(text[: clock.start()] if clock else text, date_format)
    if moment is None or clock is None:
        return moment
    hours, minutes = int(clock["hour"]), int(clock["minute"] or 0)
    if hours * 60 + minutes > (12 * 60 + 59 if clock["half"] else 24 * 60):
        return None
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"][0] in "Pp")
    seconds = 3600 * hours + 60 * minutes + int(clock["second"] or 0)
    try:
        moment += timedelta(0, seconds, int((clock["fraction"] or "")[:6].ljust(6, "0")))
        return moment.replace(tzinfo=_zone_of(clock)) if clock["zone"] else moment
    except (OverflowError, OSError, zoneinfo.ZoneInfoNotFoundError):
        return None


def _zone_of(clock: re.Match[str]) -> tzinfo:
    """Return the zone. Only Z and UTC give `UTC` itself, as +00:00 may be London's winter."""
    if (name := clock["zone"]) in ("Z", "UTC"):
        return UTC
    if clock["sign"]:
        parts = {unit: int(clock[f"zone_{unit}"] or 0) for unit in ("hours", "minutes", "seconds")}
        return timezone(timedelta(**parts) * int(clock["sign"] + "1"), name)
    if name in _ZONE_NAMES:
        return timezone(timedelta(hours=_ZONE_NAMES[name]), name)
    return zoneinfo.ZoneInfo(name)


def is_local(moment: datetime | None) -> bool:
    """Tell whether a time that `read_date` gave has an offset of its own."""
    return moment is not None and moment.tzinfo is not None and moment.tzinfo is not UTC


def allows_iso(date_format: str | None) -> bool:
    """Tell whether ISO 8601 may stand beside a format, which it may unless the two look alike."""
    return not (date_format or "").replace("%-", "%").startswith("%Y-%d")


def read_cell(text: str, date_format: str | None) -> datetime | None:
    """Return a cell's date in its column's format, or else in ISO 8601."""
    moment = read_date(text, date_format) if date_format else None
    return moment or (read_date(text, ISO) if allows_iso(date_format) else None)


def all_dates(texts: Texts, date_format: str) -> bool:
    reads = functools.partial(read_date, date_format=date_format)
    return all(map(reads, texts.examples)) and all(map(reads, texts.distinct))


def _parse_date(text: str, spelling: Spelling) -> datetime:
    date_format = spelling.date_format or ISO
    if moment := read_cell(text, date_format):
        return moment
    advice = "correct it, or give --date-format or --missing"
    raise CellError(text, f"is not a date written as {date_format}", advice)


def _learn_dates(texts: Texts, hints: Hints) -> Spelling:
    if not texts.examples:
        return hints.settled
    date_format = hints.settled.date_format or _date_format(texts, hints)
    if "%y" in date_format:
        _check_century(texts, date_format)
    return replace(hints.settled, date_format=date_format)


def _date_format(texts: Texts, hints: Hints) -> str:
    asked = list(hints.date_formats)
    if chosen := next((one for one in asked if all_dates(texts, one)), None):
        return chosen
    trained = [hints.trained.date_format] if hints.trained.date_format and not asked else []
    # A format that the user gave is not overruled by its mirror image.
    known = [one for one in _formats_like(texts.examples) if _swapped(one) not in asked]
    formats = list(dict.fromkeys(asked + trained + known)) or [ISO]
    fitting = formats if len(formats) == 1 else [one for one in formats if all_dates(texts, one)]
    if not fitting:  # parsing will report a cell of the minority
        return max(formats, key=lambda one: sum(bool(read_date(t, one)) for t in texts.distinct))
    if len(fitting) == 1 or fitting[0] in trained:
        return fitting[0]
    first, second = fitting[:2]
    differing = (t for t in texts.distinct if read_date(t, first) != read_date(t, second))
    advice = f"give --date-format {first} or --date-format {second}"
    cell = next(differing, texts.examples[0])
    raise CellError(cell, "could have the day or the month first", advice)


def look_like_dates(cells: list[str]) -> bool:
    if "".join(cells).isdigit():  # codes are common, and matching each is slow
        return False
    return words.is_nearly_all(sum(bool(DATES.matches(text)) for text in cells), cells)


def best_formats(sample: Iterable[str]) -> list[str]:
    """Return the formats that read the most of a column's different cells, if that is nearly all.

    There are several if the cells leave a doubt.
    """
    cells = words.telling(sample)
    if not look_like_dates(cells):
        return []
    others = [text for text in cells if not read_date(text, ISO)]
    formats = _formats_like(others)
    counts = {one: sum(bool(read_date(text, one)) for text in others) for one in formats}
    most = max(counts.values(), default=0)
    if not words.is_nearly_all(len(cells) - len(others) + most, cells):
        return []
    best = [one for one in formats if counts[one] == most]
    # A few cells in doubt among dates in ISO 8601 are strays.
    is_iso = words.is_nearly_all(len(cells) - len(others), cells)
    return [ISO] if is_iso and (len(best) != 1 or not most or "%y" in best[0]) else best


def _swapped(date_format: str) -> str:
    return "%m".join(part.replace("%m", "%d") for part in date_format.split("%d"))


def _check_century(texts: Texts, date_format: str) -> None:
    """Object to future dates: years 00 to 68 become 2000 to 2068, even for births."""
    years = {text: day.year for text in texts.distinct if (day := read_date(text, date_format))}
    if far := [text for text, year in years.items() if year > date.today().year + _YEARS_AHEAD]:
        doubt, advice = "is read as a date in the future", "write years with four digits"
        if min(years.values()) < 2000:
            raise CellError(far[0], f"{doubt}, and others as before 2000", advice)
        texts.warn(CellError(far[0], doubt, f"if it is not, {advice}"))


DATES = Parser(lambda text: _ANY_SHAPE.fullmatch(_day_of(text)), _parse_date, _learn_dates)


def _amounts(text: str) -> dict[float, float]:
    """Return the amounts in a cell such as 2h 50m, by the seconds of their units."""
    if not (text[:1].isdigit() or text.startswith("P")):  # which is usual, and so should be quick
        return {}
    text = _ISO_DURATION.sub(r"\1\2", text).lower()
    text = re.sub(r"(?<=\d)h ?([0-5]\d)$", r"h\1m", text)  # as 2h50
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
    return bool(is_varied) and words.are_enough(count, cells)


def are_durations(sample: Iterable[str]) -> bool:
    """Tell whether a column's different cells are durations beyond doubt."""
    cells = words.telling(sample)
    if not look_like_durations(cells) or _short_beside_long(cells):
        return False
    # Without hours or seconds, the m of 2y 3m may be months, and that of 5m and 9m metres.
    has_m = any(re.search(r"(?i)\d ?m\b", text) and not _ISO_DURATION.match(text) for text in cells)
    return not has_m or any({3600, 1} & _amounts(text).keys() for text in cells)


def _short_beside_long(cells: list[str]) -> str | None:
    """Return a cell such as 58:30, if there is also one such as 1:02:10."""
    has_long = any(re.match(r"-?\d+:\d\d:", text) for text in cells)
    return next((text for text in cells if has_long and re.fullmatch(r"-?\d+:\d\d", text)), None)


def _parse_duration(text: str, spelling: Spelling) -> timedelta:
    if match := _ON_A_CLOCK.fullmatch(text):
        amounts = {unit: float(match[unit] or 0) for unit in ("hours", "minutes", "seconds")}
        duration = timedelta(int(match["days"] or match["only_days"] or 0), **amounts)
        return -duration if match["minus"] else duration
    seconds = [unit * amount for unit, amount in _amounts(text).items()]
    if not seconds or sum(seconds) > 1e12:
        raise stray(text, "a duration such as 1:30:00 or 1h 30m")
    return timedelta(seconds=sum(seconds))


def _learn_durations(texts: Texts, hints: Hints) -> Spelling:
    if short := _short_beside_long(texts.examples):
        problem = "could be hours and minutes or minutes and seconds, as other rows have all three"
        raise CellError(short, problem, "write every duration like 0:58:30")
    return hints.settled


DURATIONS = Parser(_ON_A_CLOCK.fullmatch, _parse_duration, _learn_durations)
