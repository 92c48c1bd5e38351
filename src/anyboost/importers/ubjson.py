"""A reader of Universal Binary JSON (ubjson.org), in which XGBoost saves its models."""

from io import SEEK_CUR, BytesIO
from typing import Any

import numpy as np

from anyboost.utils.checks import require

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_CLOSINGS = {b"[": b"]", b"{": b"}"}


def read(file: BytesIO, marker: bytes = b"") -> Any:
    """Return the next value, in which arrays of one type of number are NumPy arrays."""
    marker = marker or _take(file, 1)
    if marker in _NUMBERS:
        return _numbers(file, marker, 1).item()
    if marker == b"S":
        return _take(file, read(file)).decode()
    if marker not in _CLOSINGS:
        return _CONSTANTS[marker]
    kind = _take(file, 1) if _skips(file, b"$") else b""
    count = read(file) if _skips(file, b"#") else None
    require(count is None or 0 <= count <= len(file.getvalue()), "lengths")
    if marker == b"[" and kind in _NUMBERS and count is not None:
        return _numbers(file, kind, count)
    items: list[Any] = []
    while not _skips(file, _CLOSINGS[marker]) if count is None else len(items) < count:
        items.append((read(file, b"S"), read(file, kind)) if marker == b"{" else read(file, kind))
    return dict(items) if marker == b"{" else items


def _numbers(file: BytesIO, marker: bytes, count: int) -> Any:
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(_take(file, count * dtype.itemsize), dtype)


def _skips(file: BytesIO, marker: bytes) -> bool:
    if not (is_next := _take(file, 1) == marker):
        file.seek(-1, SEEK_CUR)
    return is_next


def _take(file: BytesIO, size: int) -> bytes:
    require(len(content := file.read(size)) == size, "lengths")
    return content
