"""Labels, parameters and fitted attributes as JSON. Reading them runs no code from the file."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import methodcaller
from typing import Any

import numpy as np

from anyboost.callbacks import PrintScores, TimeLimit
from anyboost.learners import Spline
from anyboost.losses import Huber, Tweedie

_LONGEST_TEXT = 1 << 16
_TICK = timedelta(microseconds=1)
_DTYPE = re.compile(r"[<>|][biufUSOmM]\d*(\[\w+\])?")


@dataclasses.dataclass(frozen=True)
class NotSaved:
    """Stands in a loaded model for a parameter that was code, such as a custom loss."""

    description: str


RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Huber, Tweedie, Spline, PrintScores, TimeLimit, NotSaved)
}
#: By its tag, each type that is saved as text, with the functions to and from that text.
_AS_TEXT: dict[str, Any] = {
    "float": (float, str, float),
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime, methodcaller("isoformat"), datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "microseconds": (timedelta, lambda span: str(span // _TICK), lambda text: int(text) * _TICK),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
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
    is_number = isinstance(value, float) and math.isfinite(value)
    if is_number or value is None or type(value) in (bool, int, str):
        return value
    for tag, (kind, to_text, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: to_text(value)}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"tuple": each(value)}
    if isinstance(value, Set):
        return {"set": sorted(each(value), key=repr)}  # or each process has its own order
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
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
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][-1](content)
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
