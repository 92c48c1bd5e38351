"""Columns of Python objects, for which Arrow finds no type or would guess a wrong one."""

import datetime
import decimal
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.data.values import is_missing, level_text

_NUMBERS = (int, float, decimal.Decimal, np.number, np.bool_)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_MOMENTS = (datetime.date, np.datetime64)
_CODES = 20  # more distinct numbers or dates than this beside text are measurements


def from_objects(cells: Any, name: str, as_levels: bool) -> Any:
    cells = [None if is_missing(cell) else cell for cell in cells]
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict | set | np.ndarray | complex | np.complexfloating):
            raise TypeError(
                f"column {name!r}, row {row} holds a {type(cell).__name__}: each argument must be "
                "a string, a date or a real number"
            )
        if cell is not None:
            rows.setdefault(_kind(cell), []).append(row)
    if not as_levels and len(rows) == 1 and "text" not in rows:
        return _READERS[next(iter(rows))](cells, name)
    for kind in () if as_levels else sorted(rows.keys() - {"text"}):
        if len({cells[row] for row in rows[kind]}) > _CODES:
            row = min(own[0] for other, own in rows.items() if other != kind)
            raise ValueError(
                f"column {name!r} holds {kind}, but row {row} holds {cells[row]!r}: convert that "
                "or make it missing, or list the column in categorical_features"
            )
    texts = [text and text.encode(errors="backslashreplace") for text in map(level_text, cells)]
    return pa.array(texts, pa.large_string())


def _kind(cell: Any) -> str:
    if isinstance(cell, _DURATIONS):  # before numbers, as NumPy counts its own among them
        return "durations"
    if isinstance(cell, datetime.time):
        return "times"
    if isinstance(cell, _MOMENTS) or hasattr(cell, "to_timestamp"):
        return "dates"
    return "numbers" if isinstance(cell, _NUMBERS) else "text"


def _numbers(cells: list[Any], name: str) -> Any:
    if all(cell is None or (type(cell) is int and abs(cell) < 10**76) for cell in cells):
        return pa.array(cells, pa.decimal256(76))  # beyond 64 bits, and still exact
    return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())


def _moments(cells: list[Any], name: str) -> Any:
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in cells if cell is not None}
    if len(zoned) > 1:
        raise ValueError(f"column {name!r} has a time zone in only some rows: give one to all")
    times = pa.array(in_arrow_units(np.array([*map(_plain_time, cells)], "datetime64")))
    return times.cast(pa.timestamp(times.type.unit, "UTC")) if zoned.pop() else times


def _durations(cells: list[Any], name: str) -> Any:
    return pa.array(in_arrow_units(np.array([*map(_plain_time, cells)], "timedelta64")))


def _plain_time(cell: Any) -> Any:
    if hasattr(cell, "to_timestamp"):  # a period of pandas
        cell = cell.to_timestamp()
    if hasattr(cell, "to_numpy"):  # pandas' own have nanoseconds
        return cell.to_numpy()
    if getattr(cell, "tzinfo", None) is not None:
        return cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return cell


def in_arrow_units(times: Any) -> Any:
    """Arrow has nothing coarser than seconds or finer than nanoseconds."""
    unit = np.datetime_data(times.dtype)[0]
    unit = unit if unit in ("ms", "us", "ns") else "ns" if unit in ("ps", "fs", "as") else "s"
    return times.astype(f"{times.dtype.kind}8[{unit}]", copy=False)


_READERS = {
    "numbers": _numbers,
    "dates": _moments,
    "durations": _durations,
    "times": lambda cells, name: pa.array(cells, pa.time64("us")),
}
