"""Reading one column of any type through Arrow: its kind, its numbers, or its levels."""

import decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.values import is_missing, level_text
from anyboost.runtime.arrays import Array

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBERS = (int, float, decimal.Decimal, np.number)
_MIXED_NUMBERS = 20  # more distinct numbers than this beside text are measurements, not codes


def to_arrow(values: Any, name: str, *, as_levels: bool = False) -> Any:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            values = _from_objects(list(values), name, as_levels)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = pa.array(map(level_text, _as_objects(values)), pa.large_string())
    if pa.types.is_nested(values.type):
        raise TypeError(f"column {name!r} holds {values.type}: drop it or split it into columns")
    return values


def _as_objects(values: Any) -> Any:
    is_pandas = hasattr(values.type, "to_pandas_dtype") and "pandas" in values.type.extension_name
    return values.to_pandas() if is_pandas else values.to_pylist()


def _from_objects(cells: list[Any], name: str, as_levels: bool) -> Any:
    """Python objects of several types."""
    cells = [None if is_missing(cell) else cell for cell in cells]
    present = [(row, cell) for row, cell in enumerate(cells) if cell is not None]
    for row, cell in present:
        if isinstance(cell, list | dict | set | np.ndarray | complex):
            raise TypeError(
                f"column {name!r}, row {row} holds a {type(cell).__name__}: each argument must be "
                "a string, a date or a real number"
            )
    others = [(row, cell) for row, cell in present if not isinstance(cell, _NUMBERS)]
    if not as_levels:
        if not others:
            return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())
        if len({cell for _, cell in present if isinstance(cell, _NUMBERS)}) > _MIXED_NUMBERS:
            raise ValueError(
                f"column {name!r} holds numbers, but row {others[0][0]} holds {others[0][1]!r}: "
                "make that a number or missing, or list the column in categorical_features"
            )
    return pa.array(map(level_text, cells), pa.large_string())


def kind_of(values: Any) -> str | None:
    """None where every value is missing and the type says nothing."""
    dtype, types = values.type, pa.types
    if types.is_null(dtype):
        return None
    if types.is_boolean(dtype):
        return "boolean"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "datetime"
    return "duration" if types.is_duration(dtype) or types.is_time(dtype) else "category"


def is_zoned(values: Any) -> bool:
    return getattr(values.type, "tz", None) is not None


def _ticks(values: Any) -> tuple[Array, int]:
    """Times as integers (zero where missing), and how many make a second."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    integers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return integers.fill_null(0).to_numpy().astype(np.int64), _PER_SECOND[values.type.unit]


def extent(values: Any) -> tuple[int | None, bool]:
    """The least whole value, and whether float64 would lose digits without an origin."""
    if values.null_count == len(values):
        return None, False
    if kind_of(values) == "datetime":
        ticks, per_second = _ticks(values.drop_null())
        return int(ticks.min()) // per_second, per_second == 10**9 and bool((ticks % 1000).any())
    if pa.types.is_integer(values.type):
        low, high = pc.min_max(values).as_py().values()
        return low, max(-low, high) > 2**53
    return None, False


def to_numbers(values: Any, name: str, kind: str, origin: int, zoned: bool) -> Array:
    """Floats, with times in seconds, less the origin."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    if kind_of(values) == "category":
        values = _parse(values, name, kind, zoned)
    found = kind_of(values)
    if found != kind and {found, kind} != {"number", "boolean"}:
        if pa.types.is_floating(values.type) and not np.isfinite(np.asarray(values)).any():
            return np.full(len(values), np.nan)
        raise ValueError(f"column {name!r} held {kind}s in training but now holds {found}s")
    if is_zoned(values) != zoned:
        raise ValueError(
            f"column {name!r} had {'a' if zoned else 'no'} time zone in training: "
            f"{'give it one' if zoned else 'remove it'} here too"
        )
    if kind in ("datetime", "duration"):
        ticks, per_second = _ticks(values)
        seconds, rest = np.divmod(ticks, per_second)
        numbers = (seconds - origin) + rest / per_second
    elif origin and pa.types.is_integer(values.type):
        high, low = np.divmod(values.fill_null(0).to_numpy(), np.uint32(2**31))
        numbers = (high.astype(float) - (origin >> 31)) * 2.0**31 + (
            low.astype(float) - origin % 2**31
        )
    else:
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string())  # Arrow's direct cast is not correctly rounded
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers - origin if origin else numbers
    if values.null_count:
        numbers[np.asarray(values.is_null())] = np.nan
    return numbers


def _parse(values: Any, name: str, kind: str, zoned: bool) -> Any:
    """Text where the model expects something else: accepted only in its one plain spelling."""
    dtype = {"boolean": pa.bool_(), "datetime": pa.timestamp("us", "UTC" if zoned else None)}
    try:
        text = values.cast(pa.large_string())
        return pc.if_else(pc.equal(text, ""), None, text).cast(dtype.get(kind, pa.float64()))
    except pa.ArrowException as error:
        raise ValueError(
            f"column {name!r} held {kind}s in training but now holds text ({error}): convert it"
        ) from error


def to_levels(values: Any) -> tuple[list[str | None], Array]:
    """Each distinct value's text (None if missing), and each row's place in that list."""
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    distinct = values.dictionary
    if pa.types.is_floating(distinct.type):
        distinct = distinct.to_numpy(zero_copy_only=False)  # float32 keeps its short spelling
    else:
        distinct = distinct.to_pylist()
    places = values.indices
    if places.null_count:
        places = places.cast(pa.int32()).fill_null(len(distinct))
    return [*map(level_text, distinct), None], places.to_numpy()
