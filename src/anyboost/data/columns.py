"""Reading one column of any type through Arrow: its kind, its numbers, or its levels."""

import contextlib
import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.objects import from_objects, in_arrow_units
from anyboost.data.values import level_text
from anyboost.runtime.arrays import Array

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_arrow(values: Any, name: str, *, as_levels: bool = False) -> Any:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _convert(values, name, as_levels)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_run_end_encoded(values.type):
        values = pc.run_end_decode(values)
    if isinstance(values, pa.ExtensionArray):
        values = _spelt_out(values)
    elif isinstance(getattr(values, "dictionary", None), pa.ExtensionArray):
        values = pa.DictionaryArray.from_arrays(values.indices, _spelt_out(values.dictionary))
    elif pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        is_text = pa.types.is_string_view(values.type)  # views lack most of Arrow's functions
        values = values.cast(pa.large_string() if is_text else pa.large_binary())
    elif pa.types.is_decimal(values.type) and values.type.bit_width < 128:
        values = values.cast(pa.decimal128(38, values.type.scale))
    if pa.types.is_nested(values.type):
        raise TypeError(f"column {name!r} holds {values.type}: drop it or split it into columns")
    return values


def _convert(values: Any, name: str, as_levels: bool) -> Any:
    dtype = getattr(values, "dtype", np.dtype(object))
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        values = values.astype(dtype.newbyteorder())
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        values = in_arrow_units(values)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return from_objects(values, name, as_levels or dtype.name == "category")
    # Arrow forces times into the type of the first: it drops hours, zones and nanoseconds.
    guessed = dtype.name == "object" and pa.types.is_temporal(array.type)
    if guessed and not set(map(type, values)) <= {datetime.date, type(None)}:
        return from_objects(values, name, as_levels)
    return array


def _spelt_out(values: Any) -> Any:
    is_pandas = "pandas" in values.type.extension_name
    cells = values.to_pandas() if is_pandas else values.to_pylist()
    return pa.array(map(level_text, cells), pa.large_string())


def is_empty(values: Any) -> bool:
    def all_missing(part: Any) -> bool:
        return pc.all(part.is_null(nan_is_null=True), min_count=0).as_py()

    return all_missing(values[:16]) and all_missing(values)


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
    """An origin, and whether float64 would lose digits without one.

    It is the whole value nearest to zero, but for zero itself, so that neither a huge nor a zero
    stand-in for "unknown" drags it away from the real values.
    """
    values = values.drop_null()
    if kind_of(values) == "datetime":
        ticks, per_second = _ticks(values)
        wholes, needed = ticks // per_second, per_second == 10**9 and bool((ticks % 1000).any())
    elif len(values) and (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
        low, high = map(int, pc.min_max(values).as_py().values())
        needed = max(-low, high) > 2**53
        if low > 0 or high < 0:
            return min(low, high, key=abs), needed
        wholes = values.to_numpy(zero_copy_only=False)
    else:
        return None, False
    above, below = wholes[wholes >= 1], wholes[wholes <= -1]
    nearest = [int(pick(side)) for pick, side in ((np.max, below), (np.min, above)) if len(side)]
    return min(nearest, key=abs, default=None), needed


def to_numbers(values: Any, name: str, kind: str, origin: int, zoned: bool) -> Array:
    """Floats, with times in seconds, less the origin."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_empty(values):
        return np.full(len(values), np.nan)
    if kind_of(values) == "category":
        values = _parse(values, name, kind, zoned)
    found = kind_of(values)
    if found != kind and {found, kind} != {"number", "boolean"}:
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
    elif origin and pa.types.is_decimal(values.type):
        numbers = np.array([float((cell or 0) - origin) for cell in values.to_pylist()])
    elif origin and pa.types.is_integer(values.type):
        high, low = np.divmod(values.fill_null(0).to_numpy(), np.uint32(2**31))
        numbers = (high.astype(float) - (origin >> 31)) * 2.0**31 + (
            low.astype(float) - origin % 2**31
        )
    else:
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string())  # Arrow's direct cast is not correctly rounded
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers - float(origin) if origin else numbers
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


def spelt_dates(texts: list[str]) -> Any:
    """The dates, if every text is one as ISO 8601 spells it; otherwise None."""
    for zone in None, "UTC":
        with contextlib.suppress(pa.ArrowException):
            return pa.array(texts).cast(pa.timestamp("us", zone))
    return None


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
