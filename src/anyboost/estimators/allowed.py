"""The values that a parameter may have."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from anyboost.data import limits


class Allowed(NamedTuple):
    """A set of values, in words and as a test. `a | b` allows the values of either."""

    words: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "Allowed") -> "Allowed":
        words = f"{self.words} or {other.words}"
        return Allowed(words, lambda value: self.holds(value) or other.holds(value))

    def check(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise ValueError(f"{name} must be {self.words}; got {value!r}")


def one_of(*choices: str | None) -> Allowed:
    words = ", ".join(map(repr, choices))
    return Allowed(words, lambda value: isinstance(value, str | None) and value in choices)


def number(words: str, holds: Callable[[Any], bool], kind: type = Real) -> Allowed:
    return Allowed(words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and holds(v))


def whole(low: int, high: float = math.inf) -> Allowed:
    words = f"a whole number from {low:,}" + (f" to {high:,}" if high < math.inf else " up")
    return number(words, lambda value: low <= value <= high, Integral)


def instance(words: str, kind: Any) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, kind))


def list_of(words: str, holds: Callable[[Any], bool]) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, list | tuple) and all(map(holds, value)))


def checked_later(words: str) -> Allowed:
    """Describe values that only the code that reads them can judge, with a better message."""
    return Allowed(words, lambda value: True)


AUTO, NONE = one_of("auto"), one_of(None)
FLAG = instance("True or False", bool | np.bool_)
POSITIVE = number("a positive number", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = number("a number from 0 up", lambda value: 0 <= value < math.inf)
SHARE = number("a number above 0 and up to 1", lambda value: 0 < value <= 1)
ZERO_TO_ONE = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
FRACTION = number("a number between 0 and 1", lambda value: 0 < value < 1)
LEVELS = Allowed("a level or a list of levels", lambda value: np.asarray(value).dtype.kind in "fiu")
ROUNDS = whole(1, limits.ROUNDS)
THREADS = whole(1, limits.THREADS) | number("negative", lambda value: value < 0 and value % 1 == 0)
