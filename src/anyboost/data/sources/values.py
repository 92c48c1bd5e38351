"""Single Python values: their kind, what is missing, and the number or level that each is."""

import datetime
import decimal
from typing import Any

import numpy as np

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBERS = (int, float, decimal.Decimal, np.number, np.bool_)


def is_missing(value: Any) -> bool:
    if value is None or isinstance(value, str):
        return not value
    if type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | decimal.Decimal | np.generic) and bool(value != value)


def kind_of(value: Any) -> str:
    # Before numbers, as NumPy counts its durations among them.
    if isinstance(value, datetime.timedelta | np.timedelta64 | datetime.time):
        return "duration"
    if isinstance(value, datetime.date | np.datetime64) or hasattr(value, "to_timestamp"):
        return "datetime"
    return "number" if isinstance(value, _NUMBERS) else "category"


def to_number(value: Any, origin: int) -> float:
    """Return a value as a float less the origin, with times in seconds."""
    if kind_of(value) == "number":
        if isinstance(value, int | np.integer | decimal.Decimal):
            return float((int(value) if isinstance(value, np.integer) else value) - origin)
        return float(value) - float(origin)
    time = to_times([value], kind_of(value))
    per_second = TICKS_PER_SECOND[np.datetime_data(time.dtype)[0]]
    seconds, rest = divmod(time.view(np.int64).item(), per_second)
    return (seconds - origin) + rest / per_second


def to_times(values: list[Any], kind: str) -> np.ndarray:
    """Return dates or durations of any library as one NumPy array, with zoned ones in UTC."""
    dtype = "datetime64" if kind == "datetime" else "timedelta64"
    return in_arrow_units(np.array([*map(_plain_time, values)], dtype))


def _plain_time(value: Any) -> Any:
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if hasattr(value, "to_timestamp"):  # a period of pandas
        value = value.to_timestamp()
    if hasattr(value, "to_numpy"):  # pandas' own have nanoseconds
        return value.to_numpy()
    if getattr(value, "tzinfo", None) is not None:
        # In NumPy, since the last day of 9999 in New York is beyond Python's dates in UTC.
        return np.datetime64(value.replace(tzinfo=None), "us") - np.timedelta64(value.utcoffset())
    return value


def in_arrow_units(times: np.ndarray) -> np.ndarray:
    """Convert times for Arrow, which has no unit above seconds or below nanoseconds."""
    unit = np.datetime_data(times.dtype)[0]
    unit = unit if unit in TICKS_PER_SECOND else "ns" if unit in ("ps", "fs", "as") else "s"
    return times.astype(f"{times.dtype.kind}8[{unit}]", copy=False)


def level_text(value: Any) -> str | None:
    """Return the same text for the same value in any type: 7, 7.0 and "7" are one level."""
    if type(value) is str:
        return value or None
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating | decimal.Decimal):
        if abs(float(value)) < 1e30 and value == int(value):
            return str(int(value))
        return str(value if isinstance(value, np.floating) else float(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace") or None
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.datetime):
        if value.tzinfo is not None:
            value = value.astimezone(datetime.UTC)
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)
