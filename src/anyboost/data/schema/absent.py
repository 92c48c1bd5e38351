"""Taking the keys that a row lacks, or the columns that a table lacks, as missing values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.sources.source import read

Absent = Literal["error", "missing"]


def completed_row(row: Any, schema: Schema, absent: Absent) -> Any:
    """The row, with None for each column that it lacks if `absent` is "missing"."""
    if not _is_missing(absent) or not hasattr(row, "keys"):
        return row
    spell = schema.conventions.spell
    return dict.fromkeys(schema.names) | {spell(name): row[name] for name in row.keys()}  # noqa: SIM118


def completed(X: Any, schema: Schema, absent: Absent) -> Any:
    """As `completed_row`, for a list of rows or a table."""
    if not _is_missing(absent):
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return [completed_row(row, schema, absent) for row in X]
    source = read(X)
    if source.names is None or not schema.named:
        return source
    present = set(map(schema.conventions.spell, source.names))
    names = [*source.names, *(name for name in schema.names if name not in present)]
    gaps = np.full(source.rows, np.nan)

    def column(position: int) -> Any:
        return source.column(position) if position < source.width else gaps

    return replace(source, width=len(names), names=names, matrix=None, column=column)


def _is_missing(absent: Absent) -> bool:
    if absent not in ("error", "missing"):
        raise ValueError(f"absent must be 'error' or 'missing'; got {absent!r}")
    return absent == "missing"
