"""Single values: what counts as missing, and the text by which a category is matched."""

import datetime
import decimal
from typing import Any

import numpy as np


def is_missing(value: Any) -> bool:
    if value is None or isinstance(value, str):
        return not value
    if type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | decimal.Decimal | np.generic) and bool(value != value)


def level_text(value: Any) -> str | None:
    """The same text for the same value in any type: 7, 7.0 and "7" are one level."""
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
