"""Labels, parameters and fitted attributes as JSON. Reading them runs no code from the file."""

import dataclasses
import datetime
import decimal
import math
import os
import re
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from anyboost.callbacks import PrintScores, TimeLimit
from anyboost.learners import Spline
from anyboost.losses import Huber, Tweedie

_LONGEST_TEXT = 1 << 16
_DTYPE = re.compile(r"[<>|][biufUSOmM]\d*(\[\w+\])?")


@dataclasses.dataclass(frozen=True)
class NotSaved:
    """Stands in a loaded model for a parameter that was code, such as a custom loss."""

    description: str


RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Huber, Tweedie, Spline, PrintScores, TimeLimit, NotSaved)
}
_FROM_TEXT: dict[str, Any] = {
    "float": float,
    "decimal": decimal.Decimal,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "microseconds": lambda text: datetime.timedelta(microseconds=int(text)),
    "bytes": bytes.fromhex,
}


def encode(value: Any, *, lenient: bool = False) -> Any:
    """Return a value as tagged JSON. With `lenient`, code becomes `NotSaved` and is no error."""

    def each(items: Any) -> list[Any]:
        return [encode(item, lenient=lenient) for item in items]

    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind == "T":
            array = array.astype(object)
        items = array.astype(np.int64) if array.dtype.kind in "mM" else array
        return {"array": [array.dtype.str, list(array.shape), each(items.ravel().tolist())]}
    if isinstance(value, float | decimal.Decimal):
        if isinstance(value, float) and math.isfinite(value):
            return value
        return {"float" if isinstance(value, float) else "decimal": str(value)}
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"tuple": each(value)}
    if isinstance(value, Set):
        return {"set": sorted(each(value), key=repr)}  # or each process has its own order
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    for name in ("datetime", "date", "time"):
        if isinstance(value, getattr(datetime, name)):
            return {name: value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"microseconds": str(value // datetime.timedelta(microseconds=1))}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if RECORDS.get(type(value).__name__) is type(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": [type(value).__name__, encode(fields, lenient=lenient)]}
    if lenient and hasattr(value, "to_numpy"):
        return encode(value.to_numpy(), lenient=True)
    if lenient:
        return encode(NotSaved(getattr(value, "__name__", type(value).__name__)))
    raise TypeError(
        f"a {type(value).__name__} cannot go in a model file: use pickle for this model"
    )


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _FROM_TEXT:
        return _FROM_TEXT[tag](content)
    if tag == "record":
        return RECORDS[content[0]](**decode(content[1]))
    if tag == "array":
        if not _DTYPE.fullmatch(content[0]) or np.dtype(content[0]).itemsize > _LONGEST_TEXT:
            raise ValueError(f"it holds an array of {content[0]}")
        dtype, items = np.dtype(content[0]), decode(content[2])
        array = np.fromiter(items, object, len(items))
        array = array.astype(np.int64) if dtype.kind in "mM" else array
        return array.astype(dtype).reshape(content[1])[()]
    kinds: dict[str, Any] = {"tuple": tuple, "set": set, "dict": dict}
    return kinds[tag](decode(content))
