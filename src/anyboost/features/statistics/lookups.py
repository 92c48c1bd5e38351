"""Tables that turn the codes of some categorical columns into numbers."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.binning import bisect
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.utils.arrays import Array, starts_of

MOST_KEYS = 2**62


class Lookups(NamedTuple):
    """Lookup s turns the codes of the columns `sources[s]`, padded with -1, into a row of `values`.

    A missing value's code is the column's `levels`. The key starts at zero, and each column makes
    it `key * (its levels + 1) + its code`. The lookup's ascending keys lie from `starts[s]` to
    `starts[s + 1]`. The key at place p has row p + s + 1 of `values`, and every other key has row
    `starts[s] + s`.
    """

    sources: Array
    starts: Array
    keys: Array
    values: Array

    def columns(self, lookup: int) -> list[int]:
        return [column for column in self.sources[lookup].tolist() if column >= 0]

    @classmethod
    def join(cls, sources: Array, tables: Sequence[tuple[Array, Array]]) -> Self:
        """Return lookups with these ascending keys and values. Other keys get zeros."""
        keys, values = zip(*tables, strict=True)
        padded = [np.pad(rows, ((1, 0), (0, 0))) for rows in values]
        return cls(
            sources, starts_of(list(map(len, keys))), np.concatenate(keys), np.vstack(padded)
        )

    def tables(self) -> list[tuple[Array, Array]]:
        """Return each lookup's keys and their values."""
        spans = enumerate(zip(self.starts[:-1], self.starts[1:], strict=True), 1)
        return [
            (self.keys[low:high], self.values[low + at : high + at]) for at, (low, high) in spans
        ]


def key_count(levels: Array, columns: Iterable[int]) -> int:
    """How many keys a lookup of these columns could meet."""
    return math.prod(int(levels[column]) + 1 for column in columns)


@inline
def _code(value: float, levels: int) -> int:
    return int(value) if value == value else levels


@kernel
def look_up(task: Task, matrix: Array, levels: Array, lookups: Lookups, out: Array) -> None:
    """From `matrix` (rows, user's columns) and its `levels`, fill `out` (derived columns, rows)."""
    start, stop = span(task, len(matrix))
    width = lookups.values.shape[1]
    for lookup in range(len(lookups.sources)):
        low, high = lookups.starts[lookup], lookups.starts[lookup + 1]
        for row in range(start, stop):
            key = 0
            for turn in range(lookups.sources.shape[1]):
                column = lookups.sources[lookup, turn]
                if column >= 0:
                    key = key * (levels[column] + 1) + _code(matrix[row, column], levels[column])
            place = low + key  # right at once wherever no smaller key is absent
            if place >= high or lookups.keys[place] != key:
                place = bisect(lookups.keys, low, high, key)
            found = lookup + (place + 1 if place < high and lookups.keys[place] == key else low)
            for part in range(width):
                out[lookup * width + part, row] = lookups.values[found, part]
