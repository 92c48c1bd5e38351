"""Warnings of times that a fit cannot take for dates: those in an index, and Unix times."""

import re
from typing import Any

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.sources.source import library_of
from anyboost.data.sources.values import TICKS_PER_SECOND
from anyboost.data.spelling import times
from anyboost.data.table import Dataset
from anyboost.utils.noting import warn

_TIME_NAME = re.compile(
    r"(?i:time|date|epoch|stamp|unix|(^|[\W_])(at|on|ts|dt|t|when|created|day)$)|[a-z](At|On|Ts)$"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|number|code)$|phone|account)|[a-z](Id|ID)$")
_YEAR = 365.25 * 86_400
# These are in years since 1970. Without a telling name, the numbers must be recent and close.
_NAMED_RANGE, _UNNAMED_RANGE, _UNNAMED_SPAN = (10, 80), (30, 65), 12
_LEAST_VALUES = 8
_GLANCED_ROWS = 256


def warn_of_unread_dates(X: Any, schema: Schema, data: Dataset) -> None:
    """Warn of dates in the index of `X`, and of columns of numbers that look like Unix times."""
    if data.parallel.count(_has_dates_only_in_index(X, schema)):
        warn(
            "X has dates in its index, which is not read: pass X.reset_index() to learn from their "
            "calendar and to validate on the latest rows, or X.reset_index(drop=True) if they do "
            "not matter"
        )
    for position in _large_columns(data, schema):
        column = schema.columns[position]
        if column.kind == "number" and (unit := _unix_unit(data, schema, position)):
            warn(
                f"column {column.name!r} looks like Unix times, but is read as plain numbers, "
                "which can spoil predictions for later rows: convert it to dates, as with "
                f"pd.to_datetime(..., unit={unit!r}), or name it in time_ordered. If it holds no "
                "times, ignore this"
            )


def _has_dates_only_in_index(X: Any, schema: Schema) -> bool:
    if library_of(X) != "pandas" or not hasattr(X, "columns"):
        return False
    levels = map(X.index.get_level_values, range(X.index.nlevels))
    return any(
        not any(level.equals(type(level)(own)) for _, own in X.items() if own.dtype == level.dtype)
        for level in levels
        if _are_dates(level, schema)
    )


def _are_dates(index: Any, schema: Schema) -> bool:
    # Text is hard to compare with a column of dates, which is likely to be its copy.
    if index.inferred_type == "string" and all(one.kind != "datetime" for one in schema.columns):
        return bool(times.best_formats(index[:_GLANCED_ROWS].dropna()))
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def _large_columns(data: Dataset, schema: Schema) -> list[int]:
    """Return the columns worth a closer look, from a glance at a few rows."""
    if data.table.is_sparse:
        return []
    largest = np.zeros(len(schema.columns))
    for _, batch in data.table.take(data.sampled(_GLANCED_ROWS)).batches():
        largest = np.fmax(largest, np.fmax.reduce(batch.matrix, axis=0, initial=0))
    largest = data.parallel.allreduce_max(largest)
    largest += [float(column.origin) for column in schema.columns]
    return np.flatnonzero(largest > _NAMED_RANGE[0] * _YEAR).tolist()


def _unix_unit(data: Dataset, schema: Schema, position: int) -> str | None:
    """Return the unit in which a column's numbers would be plausible times since 1970."""
    column, numbers = schema.columns[position], data.table.column(position)
    numbers = np.sort(numbers[np.isfinite(numbers)])
    values, _, ends = data.parallel.summarise(numbers, np.array([0, len(numbers)]), 100)
    # Of the different values, a stand-in such as 0 is only one.
    values = values[: ends[1]] + float(column.origin)
    if len(values) < _LEAST_VALUES or _ID_NAME.search(column.name):
        return None
    is_named = bool(_TIME_NAME.search(column.name))
    least, most = _NAMED_RANGE if is_named else _UNNAMED_RANGE
    for unit, per_second in TICKS_PER_SECOND.items():
        first, last = values[[1, -2]] / per_second / _YEAR
        if least < first and last < most and (is_named or last - first < _UNNAMED_SPAN):
            return unit
    return None
