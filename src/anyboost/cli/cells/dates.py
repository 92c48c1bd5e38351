"""Dates, times and durations. A time with a zone becomes UTC."""

import threading

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells.text import all_match, matches
from anyboost.cli.database import shared_database

_turn = threading.Lock()  # a cluster's worker reads several files at once

ISO = "%Y-%m-%d"
_ISO_SHAPE = r"\d{4}-\d\d?-\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?"
ZONED = r".*\d:\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_CLOCK = r"(,? \d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?)?"
_CLOCK_FORMATS = [""] + [
    comma + clock
    for comma in (" ", ", ")
    for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
]
_FIELDS = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%b": "[A-Za-z]{3,9}"}


def _shape(date_format: str) -> str:
    # Two digits apiece, or the version number 1.2.10 would be a date.
    shape = r"\d\d\.\d\d\.\d\d" if date_format == "%d.%m.%y" else date_format.replace(".", r"\.")
    for field, pattern in _FIELDS.items():
        shape = shape.replace(field, pattern)
    return shape + _CLOCK


SHAPES = {ISO: _ISO_SHAPE} | {
    date_format: _shape(date_format)
    for date_format in (
        *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
        *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%b %Y"),
    )
}
ANY_DATE = "|".join(SHAPES.values())
DURATION = (
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?|(?P<minus>-))?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"|(?P<only_days>-?\d{1,5}) days?"
)


def parse(text: pa.Array, date_format: str) -> pa.Array:
    """The cells as timestamps, with null for those that are not dates in this format."""
    if date_format in SHAPES:
        text = pc.if_else(matches(text, SHAPES[date_format]), text, None)
    encoded = text.dictionary_encode()
    if date_format == ISO:
        value, parameters = "try_cast(text AS TIMESTAMPTZ)", {}
    else:
        spellings = dict.fromkeys([date_format, date_format.replace("%b", "%B")])
        clocks = [""] if "%M" in date_format else _CLOCK_FORMATS
        value = "try_strptime(text, $formats)"
        parameters = {"formats": [day + clock for day in spellings for clock in clocks]}
    try:
        with _turn:
            database = shared_database().register("cells", pa.table({"text": encoded.dictionary}))
            result = database.sql(f"SELECT {value}::TIMESTAMP FROM cells", params=parameters)
            return result.to_arrow_table().column(0).combine_chunks().take(encoded.indices)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
        raise ValueError(
            f"--date-format {date_format!r} is not a valid format; write it like %d/%m/%Y"
        ) from error


def fits(text: pa.Array, date_format: str) -> bool:
    if date_format in SHAPES and not all_match(text, SHAPES[date_format]):
        return False
    parts = (text[:200], text[200:])
    return all(parse(part, date_format).null_count == part.null_count for part in parts)


def swapped(date_format: str) -> str:
    return "%m".join(part.replace("%m", "%d") for part in date_format.split("%d"))


def likeliest(text: pa.Array, formats: list[str]) -> str:
    """The format that reads most cells."""
    return min(formats, key=lambda date_format: parse(text, date_format).null_count)


def parse_durations(text: pa.Array) -> pa.Array:
    """The cells as durations, with null for those that are not like 1:30 or 2 days 01:30:00."""
    parts = pc.extract_regex(text, f"^(?:{DURATION})$")
    seconds = pa.scalar(0.0)
    units = {"days": 86400, "only_days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
    for name, unit in units.items():
        part = pc.struct_field(parts, name)
        amount = pc.if_else(pc.equal(part, ""), "0", part).cast(pa.float64())
        seconds = pc.add(seconds, pc.multiply(amount, unit))
    scale = pc.if_else(pc.equal(pc.struct_field(parts, "minus"), "-"), -1e6, 1e6)
    return pc.round(pc.multiply(seconds, scale)).cast(pa.int64()).cast(pa.duration("us"))
