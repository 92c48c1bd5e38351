"""Exact sums of a weight times the powers of each value's position, for every cell of a table."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.effects import ColumnReader, locate
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.intrinsics import add_lanes
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.runtime.sums import cut, grids


@kernel
def _add_moments(
    task: Task,
    starts: Array,
    rows: Array | None,
    cells: Array,
    positions: Array,
    weights: Array,
    peak: float,
    row_bits: int,
    out: Array,
) -> None:
    coarse, fine = grids(peak, row_bits)
    first, stop = span(task, len(starts) - 1)
    for column in range(first, stop):
        for entry in range(starts[column], starts[column + 1]):
            value = weights[entry - starts[column]] if rows is None else weights[rows[entry]]
            for power in range(out.shape[1]):
                add_lanes(out, 2 * (cells[entry] * out.shape[1] + power), cut(value, coarse, fine))
                value *= positions[entry]


def column_ranges(data: Dataset, read: ColumnReader) -> tuple[Array, Array, Array]:
    """Each column's least and greatest finite value, and whether it holds infinity."""
    found = np.empty((3, len(data.table.levels)))
    for column in range(found.shape[1]):
        values = read(column)[0]
        finite = np.append(values[np.isfinite(values)], [0.0] * (len(values) < len(data)))
        extremes = -finite.min(initial=np.inf), finite.max(initial=-np.inf)
        found[:, column] = *extremes, np.isinf(values).any()
    found = data.team.maximum(found)
    found[np.isinf(found)] = 0  # a column with no finite value
    return 0.0 - found[0], found[1] + 0.0, found[2] > 0


class Moments:
    """Column c has the cells from `starts[c]` to `starts[c + 1]`; see `Effect`."""

    def __init__(self, data: Dataset, read: ColumnReader, edges: list[Array]) -> None:
        self._data, levels = data, data.table.levels.tolist()
        sizes = [len(own) or count + 1 for own, count in zip(edges, levels, strict=True)]
        self.starts = starts_of(sizes)
        stored = [read(column) for column in range(len(sizes))]
        self._entries = starts_of([len(values) for values, _ in stored])
        self._cells = np.empty(self._entries[-1], np.int32)
        self._positions = np.empty(self._entries[-1])
        self._zero_cells, self._zero_positions = np.empty(len(sizes), int), np.empty(len(sizes))
        for column, (values, _) in enumerate(stored):
            cells, positions = locate(np.append(values, 0), edges[column], sizes[column], True)
            cells += self.starts[column]
            own = slice(*self._entries[column : column + 2])
            self._cells[own], self._positions[own] = cells[:-1], positions[:-1]
            self._zero_cells[column], self._zero_positions[column] = cells[-1], positions[-1]
        self._rows = None
        if read.is_sparse:
            self._rows = np.concatenate([np.asarray(rows, np.uint32) for _, rows in stored])

    def __call__(self, weights: Array, powers: int) -> Array:
        """Shaped (cells, powers)."""
        team, row_bits = self._data.team, (self._data.total_rows + 1).bit_length()
        out, peak = np.zeros((self.starts[-1], powers, 2)), float(team.peaks(weights[None])[0])
        job = _add_moments(
            self._entries, self._rows, self._cells, self._positions, weights, peak, row_bits, out
        )
        team.run_long(job, 2 * len(self._cells) * powers)
        sums = team.add(out).sum(axis=2)
        if self._rows is not None:
            unstored = team.sum(weights) - np.add.reduceat(sums[:, 0], self.starts[:-1])
            zeros = self._zero_positions[:, None] ** np.arange(powers)
            sums[self._zero_cells] += unstored[:, None] * zeros
        return sums
