"""Reading one column of any type through Arrow: its kind, its numbers, or its levels."""

import contextlib
import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.errors import DataError, DataTypeError
from anyboost.data.sources import values as scalars
from anyboost.data.sources.values import level_text
from anyboost.utils.arrays import Array

_CODES = 20  # more distinct numbers or dates than this beside text are measurements


def to_arrow(values: Any, name: str, *, as_levels: bool = False) -> Any:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _convert(values, name, as_levels)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else _combine_chunks(values)
    if pa.types.is_run_end_encoded(values.type):
        values = pc.run_end_decode(values)
    # A tensor is an extension type that is refused, but pandas' intervals are levels.
    is_extension = isinstance(values, pa.ExtensionArray)
    is_wrapped = is_extension and "pandas" not in values.type.extension_name
    if pa.types.is_nested(values.type.storage_type if is_wrapped else values.type):
        template = "{column} holds {type}: drop it or split it into columns"
        raise DataTypeError(template, column=name, type=str(values.type))
    if is_extension:
        values = _spelt_out(values)
    elif isinstance(getattr(values, "dictionary", None), pa.ExtensionArray):
        levels, ordered = _spelt_out(values.dictionary), values.type.ordered
        values = pa.DictionaryArray.from_arrays(values.indices, levels, ordered=ordered)
    elif pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        is_text = pa.types.is_string_view(values.type)  # views lack most of Arrow's functions
        values = values.cast(pa.large_string() if is_text else pa.large_binary())
    elif pa.types.is_decimal(values.type) and values.type.bit_width < 128:
        values = values.cast(pa.decimal128(38, values.type.scale))
    return values


def _combine_chunks(values: pa.ChunkedArray) -> pa.Array:
    """Join the chunks. Arrow alone would list an ordinal column's levels as it meets them."""
    if not values.num_chunks or not getattr(values.type, "ordered", False):
        return values.combine_chunks()
    orders = [level_order(chunk) for chunk in values.chunks]
    if (order := common_order(orders)) is None:
        unordered = pa.dictionary(values.type.index_type, values.type.value_type)
        return values.cast(unordered).combine_chunks()
    return pa.concat_arrays([values.chunk(orders.index(order))[:0], *values.chunks])


def _convert(values: Any, name: str, as_levels: bool) -> Any:
    dtype = getattr(values, "dtype", np.dtype(object))
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        values = values.astype(dtype.newbyteorder())
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        values = scalars.in_arrow_units(values)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if getattr(dtype, "ordered", False):  # an ordered categorical with levels of mixed types
            codes, levels = values.cat.codes.to_numpy(), values.cat.categories
            indices = pa.array(codes, mask=codes < 0)
            levels = _from_objects(levels, name, as_levels=True)
            return pa.DictionaryArray.from_arrays(indices, levels, ordered=True)
        return _from_objects(values, name, as_levels or dtype.name == "category")
    # Arrow forces times into the type of the first: it drops hours, zones and nanoseconds.
    guessed = dtype.name == "object" and pa.types.is_temporal(array.type)
    if guessed and not set(map(type, values)) <= {datetime.date, type(None)}:
        return _from_objects(values, name, as_levels)
    return array


def _spelt_out(values: Any) -> Any:
    is_pandas = "pandas" in values.type.extension_name
    cells = values.to_pandas() if is_pandas else values.to_pylist()
    return pa.array(map(level_text, cells), pa.large_string())


def take_rows(values: Any, positions: Array) -> Any:
    """Return some rows of an Arrow table, an array or a sparse matrix. None stays None."""
    if isinstance(values, pa.Table):
        return values.take(positions)
    return None if values is None else values[positions]


def is_empty(values: Any) -> bool:
    parts = values[:16], values  # the first rows usually settle it
    return all(pc.all(part.is_null(nan_is_null=True), min_count=0).as_py() for part in parts)


def kind_of(values: Any) -> str | None:
    """Return a column's kind, or None where every value is missing and the type says nothing."""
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


def level_order(values: pa.Array) -> tuple[str, ...]:
    """Return an ordinal column's levels, used or not, lowest first. Other columns have none."""
    if not getattr(values.type, "ordered", False):
        return ()
    return tuple(dict.fromkeys(filter(None, to_levels(values)[0])))


def common_order(orders: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    """Return the longest of several lists of levels, if the others are subsequences of it."""
    longest = max(orders, key=len)
    for order in set(orders):
        rest = iter(longest)
        if not all(level in rest for level in order):
            return None
    return longest


def is_zoned(values: Any) -> bool:
    return getattr(values.type, "tz", None) is not None


def _ticks(values: Any) -> tuple[Array, int]:
    """Return times as integers (zero where missing), and how many of those make a second."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    integers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    ticks = integers.fill_null(0).to_numpy().astype(np.int64)
    return ticks, scalars.TICKS_PER_SECOND[values.type.unit]


def extent(values: Any) -> tuple[int | None, bool]:
    """Return an origin for a column, and whether float64 would lose digits without one.

    The origin is the whole value nearest to zero, but for zero itself, so that neither a huge nor a
    zero stand-in for "unknown" drags it away from the real values.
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


def to_numbers(values: pa.Array, origin: int) -> Array:
    """Return a column as floats less the origin, with times in seconds."""
    if kind_of(values) in ("datetime", "duration"):
        ticks, per_second = _ticks(values)
        seconds, rest = np.divmod(ticks, per_second)
        numbers = (seconds - origin) + rest / per_second
    elif origin and pa.types.is_decimal(values.type):
        numbers = np.array([float((cell or 0) - origin) for cell in values.to_pylist()])
    elif origin and pa.types.is_integer(values.type):
        high, low = np.divmod(values.fill_null(0).to_numpy(), np.uint32(2**31))
        high, low = high.astype(float) - (origin >> 31), low.astype(float) - origin % 2**31
        numbers = high * 2.0**31 + low
    else:
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string())  # Arrow's direct cast is not correctly rounded
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers - float(origin) if origin else numbers
    if values.null_count:
        numbers[np.asarray(values.is_null())] = np.nan
    return numbers


def spelt_dates(texts: list[str]) -> Any:
    """Return the dates if every text is one as ISO 8601 spells it, and otherwise None."""
    for zone in None, "UTC":
        with contextlib.suppress(pa.ArrowException):
            return pa.array(texts).cast(pa.timestamp("us", zone))
    return None


def is_string(values: Any) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def to_levels(values: Any) -> tuple[list[str | None], Array]:
    """Return each distinct value's text (None if missing), and each row's place in that list."""
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    distinct = values.dictionary
    if is_string(distinct):
        texts = [text or None for text in distinct.to_numpy(zero_copy_only=False).tolist()]
    elif pa.types.is_floating(distinct.type):  # as NumPy's, float32 keeps its short spelling
        texts = list(map(level_text, distinct.to_numpy(zero_copy_only=False)))
    else:
        texts = list(map(level_text, distinct.to_pylist()))
    places = values.indices
    if places.null_count:
        places = places.cast(pa.int32()).fill_null(len(texts))
    return [*texts, None], places.to_numpy()


def _from_objects(cells: Any, name: str, as_levels: bool) -> pa.Array:
    """Convert Python objects, for which Arrow finds no type or would guess a wrong one."""
    cells = [None if scalars.is_missing(cell) else cell for cell in cells]
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict | set | np.ndarray | complex | np.complexfloating):
            problem = "each argument must be a string, a date or a real number"
            template = "{column}, {row} holds a {type}: " + problem
            raise DataTypeError(template, column=name, row=row, type=type(cell).__name__)
        if cell is not None:
            rows.setdefault(scalars.kind_of(cell), []).append(row)
    for kind in () if as_levels else sorted(rows.keys() - {"category"}):
        if len(rows) == 1:
            return _numbers(cells) if kind == "number" else _times(cells, name, kind)
        if len({cells[row] for row in rows[kind]}) > _CODES:
            row = min(places[0] for other, places in rows.items() if other != kind)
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
    zones = [getattr(cell, "tzinfo", None) for cell in cells if cell is not None]
    zoned = {zone is not None for zone in zones}
    if len(zoned) > 1:
        raise DataError("{column} has a time zone in only some rows: give one to all", column=name)
    if not (zoned.pop() and kind == "datetime"):
        return pa.array(scalars.to_times(cells, kind))
    # The zones of `zoneinfo` and of `pytz` have names. A fixed offset has none.
    names = {getattr(zone, "key", None) or getattr(zone, "zone", None) for zone in zones}
    if len(names) == 1 and (zone := names.pop()):
        times = pa.array(scalars.to_times(cells, kind))
        return times.cast(pa.timestamp(times.type.unit, zone))
    # An Arrow column has one zone, so only text can keep each row's own offset.
    texts = [cell and cell.isoformat(timespec="microseconds") for cell in cells]
    return pa.array(texts, pa.large_string())
