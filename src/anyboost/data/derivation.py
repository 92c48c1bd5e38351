"""Columns derived from categories by looking them up in tables: what the trees of a model read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import bisect
from anyboost.data.table import Table
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Job, Task, inline, kernel, span
from anyboost.runtime.lazy import lazy
from anyboost.runtime.team import Team


class Lookups(NamedTuple):
    """Lookup s turns the codes of the columns `pairs[s]` into a row of `values`.

    A missing value's code is the column's `levels`. The key is the first code or, if there is a
    second column (not -1), `first * (its levels + 1) + second`. The lookup's ascending keys lie
    from `starts[s]` to `starts[s + 1]`. The key at place p has row p + s + 1 of `values`, and
    every other key has row `starts[s] + s`.
    """

    pairs: Array
    starts: Array
    keys: Array
    values: Array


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
    for lookup in range(len(lookups.pairs)):
        first, second = lookups.pairs[lookup, 0], lookups.pairs[lookup, 1]
        low, high = lookups.starts[lookup], lookups.starts[lookup + 1]
        for row in range(start, stop):
            key = _code(matrix[row, first], levels[first])
            if second >= 0:
                key = key * (levels[second] + 1) + _code(matrix[row, second], levels[second])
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
        """(derived columns, 2): the user's columns behind each; the same twice if only one."""
        pairs = np.repeat(self.lookups.pairs, self.lookups.values.shape[1], axis=0)
        pairs = np.where(pairs < 0, pairs[:, :1], pairs)
        return np.concatenate([np.column_stack([self.kept, self.kept]), pairs])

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
        """From derived columns (the last axis) to the user's; a pair's two columns share alike."""
        credited = np.zeros((len(self.source_levels), *amounts.shape[:-1]))
        for side in self.origins.T:
            np.add.at(credited, side, np.moveaxis(amounts, -1, 0) / 2)
        return np.moveaxis(credited, 0, -1)
