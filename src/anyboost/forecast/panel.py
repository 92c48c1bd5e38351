"""The history of every series, laid end to end with one cell for each period."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.data.sources.source import Source
from anyboost.forecast.index import Index, Key, keys_of, position_of
from anyboost.forecast.layout import Layout
from anyboost.forecast.timeline import Times
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.lazy import lazy
from anyboost.utils.noting import warn

NEVER = np.iinfo(np.int64).max
_CELLS_PER_ROW, _SPARE_CELLS = 20, 50_000  # the most, beyond which the times are not regular
_MANY_ABSENT = 0.1  # of the periods


@dataclass(frozen=True)
class Panel:
    """Series from their first row to their last. A cell that has no row or no value holds NaN."""

    layout: Layout
    ids: dict[str, Any]  # as in `Index`
    starts: Array  # each series' first cell, and then the number of cells
    first_periods: Array
    signed_from: Array  # the period in which each series was first negative, or `NEVER`
    values: Array
    covariates: dict[str, Array]  # by cell, or if fixed by series

    @classmethod
    def read(cls, source: Source, index: Index, layout: Layout) -> Self:
        times = index.read_times(layout.timeline)
        starts, first_periods, cells = _place_rows(index, times, layout.timeline.periods(times))
        size = int(cells.max()) + 1

        def on_grid(by_row: Array) -> Array:
            by_cell = np.full(max(size, starts[-1]), np.nan, by_row.dtype)
            by_cell[cells] = by_row
            return by_cell[: starts[-1]]

        values, covariates = on_grid(layout.read_target(source)), {}
        for covariate in layout.covariates:
            name = covariate.name
            if name in index.ids:
                covariates[name] = covariate.encode(index.ids[name])
                continue
            column = source.column(position_of(source, name, "a covariate in training"))
            numbers, is_fixed = covariate.encode(column), covariate.role == "fixed"
            covariates[name] = covariate.by_series(numbers, index) if is_fixed else on_grid(numbers)
        # Only the first cell of each run of negative values is listed, to save memory.
        negative = np.append(np.flatnonzero(np.diff(values < 0, prepend=False))[::2], starts[-1])
        firsts = starts[:-1]
        found = np.where(values[firsts] < 0, firsts, negative[np.searchsorted(negative, firsts)])
        signed_from = np.where(found < starts[1:], first_periods + found - firsts, NEVER)
        return cls(layout, index.ids, starts, first_periods, signed_from, values, covariates)

    def __len__(self) -> int:
        return len(self.first_periods)

    @lazy
    def numbers(self) -> dict[Key, int]:
        return {key: number for number, key in enumerate(keys_of(self.ids))}

    @lazy
    def last_periods(self) -> Array:
        return self.first_periods + np.diff(self.starts) - 1

    @lazy
    def counts(self) -> Array:
        """The number of each series' values."""
        is_known = self.values == self.values
        return np.add.reduceat(is_known, self.starts[:-1], dtype=np.int32).astype(np.int64)

    @lazy
    def lengths(self) -> Array:
        """The number of each series' periods up to its last value, which is 0 if it has none."""
        return self.lengths_of(np.arange(len(self)), self.counts)

    @lazy
    def present(self) -> int:
        """The last period in which any series has a value."""
        ends = (self.first_periods + self.lengths - 1)[self.lengths > 0]
        return int(ends.max() if len(ends) else self.last_periods.max())

    def lengths_of(self, series: Array, counts: Array) -> Array:
        """Return the number of periods from each series' start that hold so many of its values."""
        cells, earlier = self._runs
        ranks = starts_of(self.counts)[series] + counts  # among the values of all the series
        run = np.searchsorted(earlier, ranks) - 1
        return np.where(counts > 0, cells[run] + ranks - earlier[run] - self.starts[series], 0)

    @lazy
    def _runs(self) -> tuple[Array, Array]:
        """The first cell of each run of values, and the number of values before it."""
        edges = np.flatnonzero(np.diff(self.values == self.values, prepend=False, append=False))
        return np.append(edges[::2], 0), starts_of(edges[1::2] - edges[::2])

    @staticmethod
    def of_series(values: Array, series: Array, new: Any) -> Array:
        """Return each series' value, or `new` for one that is not in the panel."""
        return np.where(series < 0, new, values[np.maximum(series, 0)])

    def tail(self, width: int) -> Self:
        """Return the panel without what lies more than `width` periods before each last value."""
        sizes, dropped = np.diff(self.starts), np.maximum(self.lengths - width, 0)
        runs = np.column_stack([dropped, sizes - dropped]).ravel()
        is_kept = np.repeat(np.tile([False, True], len(self)), runs)
        varying = (one.name for one in self.layout.with_role("known", "past"))
        return replace(
            self,
            starts=starts_of(sizes - dropped),
            first_periods=self.first_periods + dropped,
            values=self.values[is_kept],
            covariates=self.covariates | {name: self.covariates[name][is_kept] for name in varying},
        )


def check_absent_zeros(panel: Panel, rows: int) -> None:
    """Warn of counts that start at one, and have many absent periods, as lists of sales do."""
    absent, target = 1 - rows / len(panel.values), panel.layout.target.name
    if absent > _MANY_ABSENT and np.fmin.reduce(panel.values) == 1:
        warn(
            f"{absent:.0%} of the periods have no row, and {target!r} is never below 1. An absent "
            "period counts as unknown: if it means zero, add its row, or forecasts will be too high"
        )


def _place_rows(index: Index, times: Times, periods: Array) -> tuple[Array, Array, Array]:
    """Return the series' first cells and first periods, and each row's cell.

    Rows in an hour that the clocks repeat get spare cells after all the others.
    """
    cells = periods[index.places]
    first, last = np.full(len(index), periods.max()), np.full(len(index), periods.min())
    np.minimum.at(first, index.series, cells)
    np.maximum.at(last, index.series, cells)
    if (last - first).sum(dtype=float) > _CELLS_PER_ROW * len(cells) + _SPARE_CELLS:
        _refuse_longest_gap(index, cells, int((last - first).argmax()))
    starts = starts_of(last - first + 1)
    cells += (starts[:-1] - first)[index.series]

    order = np.argsort(times.moments, kind="stable")
    distinct, earliest = np.unique(periods[order], return_index=True)
    is_second = times.moments > times.moments[order[earliest]][np.searchsorted(distinct, periods)]
    again = np.flatnonzero(is_second[index.places])
    cells[again] = starts[-1] + np.unique(cells[again], return_inverse=True)[1]

    is_taken = np.zeros(starts[-1] + len(again), bool)
    is_taken[cells] = True
    if np.count_nonzero(is_taken) < len(cells):
        order = np.argsort(cells, kind="stable")
        index.refuse(
            int(order[1:][np.diff(cells[order]) == 0].min()),
            "is repeated: name in series every column that tells such rows apart, or else add them "
            "up or drop the copies. If the clocks went back, give the times their time zone",
        )
    return starts, first, cells


def _refuse_longest_gap(index: Index, periods: Array, series: int) -> None:
    rows = np.flatnonzero(index.series == series)
    rows = rows[np.argsort(periods[rows], kind="stable")]
    gaps = np.diff(periods[rows])
    index.refuse(
        int(rows[gaps.argmax() + 1]),
        f"follows a gap of {gaps.max():,} periods, and hardly any period has a row: correct any "
        "wrong times, or add up the rows into longer periods",
    )
