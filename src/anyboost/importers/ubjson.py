"""A reader of Universal Binary JSON (ubjson.org), in which XGBoost saves its models."""

from typing import Any

import numpy as np

from anyboost.utils.checks import require

_NUMBERS = {"i": "i1", "U": "u1", "I": ">i2", "l": ">i4", "L": ">i8", "d": ">f4", "D": ">f8"}
_CONSTANTS = {"Z": None, "T": True, "F": False}


def loads(content: bytes) -> Any:
    """Return the document, in which arrays of one type of number are NumPy arrays."""
    reader = _UbjsonReader(content)
    return reader.value(reader.marker())


class _UbjsonReader:
    def __init__(self, content: bytes) -> None:
        self._content, self._place = content, 0

    def marker(self) -> str:
        return chr(self._take(1)[0])

    def value(self, marker: str) -> Any:
        if marker in _NUMBERS:
            return self._numbers(marker, 1).item()
        if marker == "S":
            return self._take(self._length()).decode()
        return self._container(marker) if marker in "[{" else _CONSTANTS[marker]

    def _container(self, opening: str) -> Any:
        kind = self.marker() if self._skips("$") else None
        count = self._length() if self._skips("#") else None
        if opening == "[" and kind in _NUMBERS and count is not None:
            return self._numbers(kind, count)
        items: list[Any] = []
        while (
            not self._skips("]" if opening == "[" else "}") if count is None else len(items) < count
        ):
            key = self.value("S") if opening == "{" else None
            items.append((key, self.value(kind or self.marker())))
        return dict(items) if opening == "{" else [value for _, value in items]

    def _length(self) -> int:
        length = self._numbers(self.marker(), 1).item()
        require(0 <= length <= len(self._content), "lengths")
        return length

    def _numbers(self, marker: str, count: int) -> Any:
        dtype = np.dtype(_NUMBERS[marker])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _skips(self, marker: str) -> bool:
        is_next = self._content[self._place] == ord(marker)
        self._place += is_next
        return is_next

    def _take(self, size: int) -> bytes:
        start, self._place = self._place, self._place + size
        require(self._place <= len(self._content), "lengths")
        return self._content[start : self._place]
