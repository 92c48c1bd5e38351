"""Knots: a few points on each column, between which a learner draws straight lines."""

from typing import NamedTuple, Self

import numpy as np

from anyboost.jit.intrinsics import larger, smaller
from anyboost.jit.kernel import Task, kernel
from anyboost.utils.arrays import Array, starts_of

_TAIL = 0.005  # of a column's values lie beyond each outer knot, where the lines are level
LARGEST = 1e150  # no knot is further out, so that their differences have finite squares


class Located(NamedTuple):
    """Each cell as the slot at or below it, and its position from that slot to the next."""

    slots: Array  # (columns, rows)
    positions: Array  # likewise, from 0 to 1


class Knots(NamedTuple):
    """A column has a *slot* for each of its knots or levels, and then one for missing values."""

    values: Array  # (slots,): ascending within a numeric column, which has at least two knots
    starts: Array  # (columns + 1,): where each column's slots start
    levels: Array  # (columns,): see `Table`

    @classmethod
    def find(cls, columns: Array, levels: Array, pieces: int) -> Self:
        """Cut (columns, rows) at quantiles. A knot is the mean of two rows' values."""
        lines = [
            np.zeros(count + 1) if count else np.append(_quantiles(column, pieces), 0.0)
            for column, count in zip(columns, levels.tolist(), strict=True)
        ]
        return cls(np.concatenate(lines), starts_of([len(line) for line in lines]), levels)

    @property
    def is_knot(self) -> Array:
        """Which slots are knots, and not levels or missing values."""
        is_knot = np.repeat(self.levels == 0, np.diff(self.starts))
        is_knot[self.starts[1:] - 1] = False
        return is_knot

    def of(self, column: int) -> Array:
        """Return a column's knots, of which a category has none."""
        first, stop = self.starts[column : column + 2].tolist()
        return self.values[first : first if self.levels[column] else stop - 1]

    def locate(self, columns: Array) -> Located:
        """Locate cells that are shaped (columns, rows)."""
        out = Located(np.zeros(columns.shape, np.uint32), np.zeros(columns.shape, np.float64))
        _locate(self, columns, out)()
        return out

    def rows_at(self, located: Located) -> Array:
        """Return how many rows each slot has, where a row between two is shared by nearness."""
        slots, size = located.slots.ravel(), len(self.values)
        upper = np.bincount(slots, located.positions.ravel(), size)
        return np.bincount(slots, minlength=size) - upper + np.roll(upper, 1)

    def is_private(self, rows: Array) -> Array:
        """Return which slots have under two `rows` to themselves, and so must not be fitted."""
        return ~self.is_knot & (rows < 2)

    def scores(self, rows: Array) -> Array:
        """Return each knot's standard score among the `rows`, and zero for the other slots."""
        sizes, firsts, is_knot = np.diff(self.starts), self.starts[:-1], self.is_knot
        widths = self.values[self.starts[1:] - 2] - self.values[firsts]
        shares = self.values - self.values[firsts].repeat(sizes)
        shares, rows = shares / np.where(widths > 0, widths, 1).repeat(sizes), rows * is_knot

        def means(values: Array) -> Array:
            totals = np.add.reduceat(rows, firsts).clip(1)
            return (np.add.reduceat(values * rows, firsts) / totals).repeat(sizes)

        shares -= means(shares)
        # A rare flag would have a huge score, and so escape any penalty.
        least = np.where(sizes == 3, 1 / 3, 0.1).repeat(sizes)
        return is_knot * shares / np.maximum(np.sqrt(means(shares * shares)), least)


def _quantiles(column: Array, pieces: int) -> Array:
    ordered = np.sort(column[np.isfinite(column)]).clip(-LARGEST, LARGEST)
    if len(ordered) < 4:
        return np.zeros(2)
    for tail in _TAIL, 0:  # a rare flag is all in the tail
        places = np.rint(np.linspace(tail, 1 - tail, pieces + 1) * (len(ordered) - 2)).astype(int)
        places = places.clip(1, len(ordered) - 3)  # so that no end belongs to one row
        knots = np.unique((ordered[places] + ordered[places + 1]) / 2) + 0.0
        if len(knots) > 1:
            return knots
    return knots.repeat(2)


@kernel
def _locate(task: Task, knots: Knots, columns: Array, out: Located) -> None:
    """Fill in `out`, which starts as zeros."""
    for column in range(len(columns)):
        first, missing = knots.starts[column], knots.starts[column + 1] - 1
        cells, slots, positions = columns[column], out.slots[column], out.positions[column]
        if knots.levels[column]:
            for row in range(len(cells)):
                slots[row] = first + int(cells[row]) if cells[row] == cells[row] else missing
            continue
        for knot in knots.values[first + 1 : missing - 1]:
            for row in range(len(cells)):
                slots[row] += cells[row] > knot
        for row in range(len(cells)):
            slot = np.uint64(first + slots[row])
            low, width = knots.values[slot], knots.values[slot + np.uint64(1)] - knots.values[slot]
            position = smaller(larger((cells[row] - low) / width, 0.0), 1.0)  # NaN gives zero
            slots[row] = slot if cells[row] == cells[row] else np.uint64(missing)
            positions[row] = position if width > 0 else 0.0
