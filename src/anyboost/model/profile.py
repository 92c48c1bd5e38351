"""A small histogram of each training column, which new rows can be compared with."""

from typing import NamedTuple, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, within
from anyboost.utils.rounding import power_of_ten, widened

SAMPLE_ROWS, _MOST_COLUMNS = 1000, 1000
_QUANTILES = np.array([1, *range(10, 100, 10), 99]) / 100
_MARKS = len(_QUANTILES)
_BETWEEN = 5  # rows, in the range that an edge is taken from
_RANGE_ROWS, _RANGE_CELLS = 20_000, 2_000_000  # at most, of the sample that gives the ranges
LARGEST = np.finfo(np.float32).max
#: The last bins of a discrete column. Every column has the last.
UNSEEN, OTHERS, MISSING = -3, -2, -1


class Profile(NamedTuple):
    """How a sample of the training rows fell into each column's bins.

    A discrete column's marks are the codes of its commonest levels, then that of unseen values,
    with -1 for none. Each has a bin, and the other levels share one. Any other column's marks are
    ascending edges; see `is_strict`. Values are compared as float32, which they may come in.
    """

    rows: int  # that the model was trained on
    positions: Array  # (columns,): all, or of a very wide table those with the most gain
    marks: Array  # (columns, marks)
    counts: Array  # (columns, marks + 2)
    # (columns, 3): round or shared bounds on a larger sample's numbers, and how many those were.
    ranges: Array | None = None

    @classmethod
    def measure(cls, data: Dataset, schema: Schema, ensemble: Ensemble) -> Self:
        positions = np.arange(len(schema.columns), dtype=np.int64)
        if len(positions) > _MOST_COLUMNS:
            positions = np.sort(np.argsort(-reliance_of(ensemble), kind="stable")[:_MOST_COLUMNS])
        own = _cells(data.table.take(data.sampled(SAMPLE_ROWS)), positions)
        cells = np.sort(np.hstack(data.parallel.allgather(own)))
        present = _present(cells)
        columns, marks = [schema.columns[at] for at in positions.tolist()], _edges(cells, present)
        for line, column in enumerate(columns):
            if is_discrete(column):
                marks[line] = _commonest(cells[line, : present[line]], column)
        counts, ranges = _count(cells, marks, columns), _ranges(data, positions)
        return cls(data.total_rows, positions, marks, counts, ranges)

    def for_schema(self, schema: Schema) -> Self:
        """Return the profile for a schema whose unused columns have forgotten their levels."""
        marks, counts = self.marks.copy(), self.counts.copy()
        for position, column in enumerate(schema.columns):
            for line in np.flatnonzero(self.positions == position) if column.is_unused else ():
                present = counts[line, :MISSING].sum()
                marks[line], counts[line, :MISSING] = [-1] * (_MARKS - 1) + [0], 0
                counts[line, UNSEEN if column.kind == "category" else MISSING] += present
        return self._replace(marks=marks, counts=counts)

    def cells_of(self, table: Table) -> Array:
        """Return the profile's columns of other rows, each sorted, shaped (columns, rows)."""
        return np.sort(_cells(table, self.positions))

    def counts_of(self, cells: Array, schema: Schema) -> Array:
        """Return `counts` for the result of `cells_of`."""
        return _count(cells, self.marks, [schema.columns[at] for at in self.positions.tolist()])

    def check(self, schema: Schema) -> None:
        """Raise unless what a file holds fits these columns."""
        positions, marks, counts = self.positions, self.marks, self.counts
        require(type(self.rows) is int and self.rows > 0, "profile")
        require(positions.dtype == counts.dtype == np.int64 and marks.dtype == "f4", "profile")
        require(positions.ndim == 1 and within(positions, 0, len(schema.columns)), "profile")
        require(marks.shape == (len(positions), _MARKS) and np.isfinite(marks).all(), "profile")
        require(counts.shape == (len(positions), _MARKS + 2) and counts.min() >= 0, "profile")
        require(counts.any(axis=1).all(), "profile")
        if (ranges := self.ranges) is not None:
            require(ranges.dtype == float and ranges.shape == (len(positions), 3), "profile")
            require(np.isfinite(ranges).all() and ranges[:, 2].min() >= 0, "profile")


def reliance_of(ensemble: Ensemble) -> Array:
    """Each column's share of the gain. They are level if the learner cannot tell."""
    try:
        gains = ensemble.importances("gain")
    except AttributeError:
        gains = np.ones(len(ensemble.levels))
    return gains / (gains.sum() or 1)


def top_columns(ensemble: Ensemble, count: int) -> dict[int, float]:
    """By position, the largest of the shares of the gain that are above zero, in order."""
    shares = reliance_of(ensemble)
    top = np.argsort(-shares, kind="stable")[: min(count, np.count_nonzero(shares))]
    return {position: float(shares[position]) for position in top.tolist()}


def is_discrete(column: Column) -> bool:
    return column.has_levels or column.kind == "boolean"


def is_strict(edges: Array) -> Array:
    """Whether a bin ends below its edge, not at it: a value that is several edges has its own."""
    return np.diff(edges, append=np.nan) == 0


def _cells(table: Table, positions: Array) -> Array:
    """Some columns of a few rows, as finite float32 or NaN, shaped (columns, rows)."""
    cells = table.matrix if len(positions) == len(table.levels) else table.matrix[:, positions]
    cells = (cells.toarray() if table.is_sparse else cells).T
    return cells.clip(-LARGEST, LARGEST).astype(np.float32, order="C")


def _present(cells: Array) -> Array:
    return np.array([line.searchsorted(LARGEST, "right") for line in cells])


def _edges(cells: Array, present: Array) -> Array:
    """Round numbers near the quantiles of sorted columns, which give away no single row's value."""
    room = present[:, None] - _BETWEEN - 1
    starts = (_QUANTILES * room).astype(np.intp)
    lines = np.arange(len(cells))[:, None]
    low, high = (
        np.where(room < 0, 0.0, cells[lines, places.clip(0, cells.shape[1] - 1)].astype(float))
        for places in (starts, starts + _BETWEEN)
    )
    step = power_of_ten(np.where(low < high, high - low, 1))
    return np.sort(np.where(low < high, np.ceil(low / step) * step, low) + 0).astype(np.float32)


def _ranges(data: Dataset, positions: Array) -> Array:
    rows = min(_RANGE_ROWS, _RANGE_CELLS // len(positions))
    cells = _cells(data.table.take(data.sampled(rows)), positions)
    ends = [np.fmax.reduce(side, axis=1, initial=-LARGEST) for side in (-cells, cells)]
    low, high = data.parallel.allreduce_max(np.array(ends, float)) * [[-1], [1]]
    present = data.parallel.allreduce_sum(np.count_nonzero(cells == cells, axis=1))
    ties = np.array([np.count_nonzero(cells == end[:, None], axis=1) for end in (low, high)])
    bounds = np.where(data.parallel.allreduce_sum(ties) > 1, [low, high], widened(low, high))
    return np.where((present > _BETWEEN)[:, None], np.column_stack([*bounds, present]), 0.0)


def _commonest(codes: Array, column: Column) -> Array:
    size = len(column.levels) if column.has_levels else 2
    counts = np.bincount(codes[(codes >= 0) & (codes < size)].astype(np.intp))
    common = np.flatnonzero(counts)
    common = common[np.argsort(-counts[common], kind="stable")[: _MARKS - 1]]
    marks = np.full(_MARKS, -1)
    marks[: len(common)], marks[-1] = common, size
    return marks


def _count(cells: Array, marks: Array, columns: list[Column]) -> Array:
    """Of sorted columns, which have their gaps last."""
    limits = np.hstack([np.nextafter(marks, -LARGEST), marks])
    places = np.array(
        [line.searchsorted(own, "right") for line, own in zip(cells, limits, strict=True)]
    )
    below, through = places[:, :_MARKS], places[:, _MARKS:]
    discrete = np.array([[is_discrete(column)] for column in columns])
    ends = np.where(is_strict(marks), below, through)
    ends = np.where(discrete, ((through - below) * (marks >= 0)).cumsum(axis=1), ends)
    ends = np.column_stack([ends, _present(cells)])
    return np.diff(ends, prepend=0, append=cells.shape[1]).astype(np.int64)
