"""Columns of Python objects, for which Arrow finds no type or would guess a wrong one."""

from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.data.errors import DataError, DataTypeError
from anyboost.data.sources.values import is_missing, kind_of, level_text, to_times

_CODES = 20  # more distinct numbers or dates than this beside text are measurements


def from_objects(cells: Any, name: str, as_levels: bool) -> pa.Array:
    cells = [None if is_missing(cell) else cell for cell in cells]
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict | set | np.ndarray | complex | np.complexfloating):
            problem = "each argument must be a string, a date or a real number"
            template = "{column}, {row} holds a {type}: " + problem
            raise DataTypeError(template, column=name, row=row, type=type(cell).__name__)
        if cell is not None:
            rows.setdefault(kind_of(cell), []).append(row)
    for kind in () if as_levels else sorted(rows.keys() - {"category"}):
        if len(rows) == 1:
            return _numbers(cells) if kind == "number" else _times(cells, name, kind)
        if len({cells[row] for row in rows[kind]}) > _CODES:
            row = min(own[0] for other, own in rows.items() if other != kind)
            template = (
                f"{{column}} holds {kind.removesuffix('time')}s, but {{row}} holds {{value}}: "
                "convert that or make it missing, or list the column in categorical_features"
            )
            raise DataError(template, column=name, row=row, value=cells[row])
    texts = [text and text.encode(errors="backslashreplace") for text in map(level_text, cells)]
    return pa.array(texts, pa.large_string())


def _numbers(cells: list[Any]) -> pa.Array:
    if all(cell is None or (type(cell) is int and abs(cell) < 10**76) for cell in cells):
        return pa.array(cells, pa.decimal256(76))  # beyond 64 bits, and still exact
    return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())


def _times(cells: list[Any], name: str, kind: str) -> pa.Array:
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in cells if cell is not None}
    if len(zoned) > 1:
        raise DataError("{column} has a time zone in only some rows: give one to all", column=name)
    if not (zoned.pop() and kind == "datetime"):
        return pa.array(to_times(cells, kind))
    zones = {_zone_name(cell.tzinfo) for cell in cells if cell is not None}
    if len(zones) == 1 and (zone := zones.pop()):
        times = pa.array(to_times(cells, kind))
        return times.cast(pa.timestamp(times.type.unit, zone))
    # An Arrow column has one zone, so only text can keep each row's own offset.
    texts = [cell and cell.isoformat(timespec="microseconds") for cell in cells]
    return pa.array(texts, pa.large_string())


def _zone_name(zone: Any) -> str | None:
    """Return the name of a zone of `zoneinfo` or `pytz`. A fixed offset has none."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)
