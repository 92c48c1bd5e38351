"""Columns derived from categories by looking them up in tables: what the trees of a model read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import bisect
from anyboost.data.table import Table
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Job, Task, inline, kernel, span
from anyboost.runtime.lazy import lazy
from anyboost.runtime.team import Team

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


def key_count(levels: Array, columns: Iterable[int]) -> int:
    """How many keys a lookup of these columns could meet."""
    return math.prod(int(levels[column]) + 1 for column in columns)


@inline
def _code(value: float, levels: int) -> int:
    return int(value) if value == value else levels


@kernel
def _derive(
    task: Task, matrix: Array, levels: Array, kept: Array, lookups: Lookups, out: Array
) -> None:
    start, stop = span(task, len(matrix))
    for place in range(len(kept)):
        given, line = matrix[start:stop, kept[place]], out[place, start:stop]
        for row in range(len(line)):
            line[row] = given[row]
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
                out[len(kept) + lookup * width + part, row] = lookups.values[found, part]


@dataclass(frozen=True)
class Derivation:
    """The derived table has the `kept` columns, and then each lookup's columns."""

    source_levels: Array
    kept: Array
    lookups: Lookups

    @lazy
    def origins(self) -> Array:
        """A row for each derived column: the user's columns behind it, padded with -1."""
        sources = np.repeat(self.lookups.sources, self.lookups.values.shape[1], axis=0)
        kept = np.full((len(self.kept), sources.shape[1]), -1)
        kept[:, 0] = self.kept
        return np.concatenate([kept, sources])

    @lazy
    def levels(self) -> Array:
        levels = np.zeros(len(self.origins), np.int64)
        levels[: len(self.kept)] = self.source_levels[self.kept]
        return levels

    def bind(self, matrix: Array) -> tuple[Job, Array]:
        """A job, and the matrix that it fills."""
        out = np.empty((len(self.levels), len(matrix)))
        return _derive(matrix, self.source_levels, self.kept, self.lookups, out), out.T

    def apply(self, table: Table, team: Team) -> Table:
        job, matrix = self.bind(table.matrix)
        team.run_long(job, 4 * matrix.size)
        return Table(matrix, self.levels, self.origins)

    def credit(self, amounts: Array) -> Array:
        """From derived columns (the last axis) to the user's; a lookup's columns share alike."""
        credited = np.zeros((len(self.source_levels), *amounts.shape[:-1]))
        shares = np.moveaxis(amounts / (self.origins >= 0).sum(axis=1), -1, 0)
        for side in self.origins.T:
            np.add.at(credited, side[side >= 0], shares[side >= 0])
        return np.moveaxis(credited, 0, -1)
