"""The time column: its values as numbered periods, and periods as values of its own type."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from anyboost.data.errors import DataError
from anyboost.data.schema import offsets
from anyboost.data.schema.column import Column
from anyboost.forecast.grids import HOUR, WEEK, Grid, Ticks, find_grid, strays
from anyboost.utils.arrays import Array

_DATE_NUMBERS = (190_001, 210_053), (19_000_101, 21_001_231)  # such as 202403 and 20240331


class Times(NamedTuple):
    """Times as the grids count them. The two differ only where the column has a time zone."""

    moments: Array
    local: Array  # by the clock on the wall


@dataclass(frozen=True)
class Timeline:
    """A table's regular times.

    Demand follows the clock on the wall, so periods are counted by it wherever that is regular.
    When the clocks change, an hour is then absent, or two moments share a period.
    """

    column: Column
    grid: Grid
    unit: str  # of the times that it writes: an Arrow timestamp's, "date" or "number"
    zone: str = ""
    is_local: bool = True

    @classmethod
    def learn(cls, column: Column, values: Any, series: Array, places: Array) -> Self:
        """Find the grid of these distinct values, from some rows' series and places among them."""
        if column.kind not in ("datetime", "number"):
            raise ValueError(
                f"the time column {column.name!r} must hold dates or whole numbers, but has "
                f"{values[0].as_py()!r}: convert it, as with pd.to_datetime and a format"
            )
        unit = "date" if pa.types.is_date(values.type) else getattr(values.type, "unit", "us")
        draft = cls(column, Ticks(1, 0), unit if column.kind == "datetime" else "number")
        draft = replace(draft, zone=column.zone or "UTC" * column.zoned)
        times = draft.read(values)
        if column.has_offsets:  # text names no zone, so the latest offset has to serve
            minutes = int((times.local - times.moments)[times.moments.argmax()]) // 60_000
            hours, rest = divmod(abs(minutes), 60)
            draft = replace(draft, zone=f"{'+-'[minutes < 0]}{hours:02}:{rest:02}")
        if not draft.has_dates:
            _refuse_dates_as_numbers(times.moments, column.name)
        order = np.lexsort((times.moments[places], series))
        found = []
        for is_local, counted in (True, times.local), (False, times.moments):
            gaps = np.diff(counted[places[order]])[np.diff(series[order]) == 0]
            if not (gaps > 0).any():
                raise ValueError(
                    f"no series has two different times in the column {column.name!r}, so there "
                    "is no history to learn from: check the columns that time and series name"
                )
            grid = find_grid(np.unique(counted), gaps[gaps > 0], draft.has_dates)
            found.append(replace(draft, grid=grid, is_local=is_local))
        return min(found, key=lambda timeline: timeline.strays(times).sum())

    @property
    def has_dates(self) -> bool:
        return self.unit != "number"

    @property
    def skipped(self) -> int:
        """The number of periods that the clocks may skip."""
        is_changing = self.zone and self.is_local and isinstance(self.grid, Ticks)
        return HOUR // self.grid.step if is_changing else 0

    def __str__(self) -> str:
        return str(self.grid if self.has_dates else self.grid.step)

    def seasons(self) -> list[int]:
        """Return the number of periods in each of the calendar's cycles, shortest first."""
        return [season for season in self.grid.seasons() if season > 1] if self.has_dates else []

    def read(self, values: Any) -> Times:
        numbers = self.column.encode(values)
        is_whole = numbers == np.trunc(numbers.clip(-1e15, 1e15))
        is_bad = ~(np.isfinite(numbers) if self.has_dates else is_whole)
        if is_bad.any():
            template = "{column} has {value} in {row}: give dates, or whole numbers below 1e15"
            row = int(is_bad.argmax())
            raise DataError(template, column=self.column.name, row=row, value=values[row].as_py())
        ticks = 1000 if self.has_dates else 1
        moments = np.rint(numbers * ticks).astype(np.int64) + self.column.origin * ticks
        if self.column.has_offsets:
            ahead = np.rint(offsets.offset_in(numbers) * ticks).astype(np.int64)
            moments = np.rint(numbers).astype(np.int64) * ticks  # its last bits hold the offset
            return Times(moments, moments + ahead)
        return Times(moments, moments + self._offsets(moments))

    def periods(self, times: Times) -> Array:
        return self.grid.periods(times.local if self.is_local else times.moments)

    def strays(self, times: Times) -> Array:
        """Return whether each time is irregular."""
        if not self.is_local:
            return strays(self.grid, times.moments)
        is_moved = self._moments(self.periods(times))[0] == times.moments  # out of a skipped hour
        return strays(self.grid, times.local) & ~is_moved

    def following(self, periods: Array, count: int) -> Times:
        """Return the times that come after each of these periods, shaped (periods, count)."""
        wanted = np.unique(np.unique(periods)[:, None] + np.arange(1, count + self.skipped + 1))
        moments = np.unique(self._moments(wanted)[: 1 + bool(self.skipped)])
        times = Times(moments, moments + self._offsets(moments))
        places = np.searchsorted(self.periods(times), periods, "right")[:, None] + np.arange(count)
        return Times(times.moments[places], times.local[places])

    def values(self, moments: Array) -> Any:
        """Return moments as an Arrow array of the column's type."""
        if not self.has_dates:
            return pa.array(moments)
        times = pa.array(moments, pa.timestamp("ms", self.zone or None))
        kind = pa.date32() if self.unit == "date" else pa.timestamp(self.unit, times.type.tz)
        return times.cast(kind)

    def _moments(self, periods: Array) -> Array:
        """Return the first and the last moment of each period, shaped (2, periods)."""
        times = self.grid.times(periods)
        if not self.is_local:
            return np.stack([times, times])
        ahead = np.stack([self._offsets(times - WEEK), self._offsets(times + WEEK)])
        (early, late), (is_early, is_late) = times - ahead, self._offsets(times - ahead) == ahead
        first = np.where(is_late & ~is_early, late, early)
        return np.stack([first, np.where(is_late, late, first)])

    def _offsets(self, moments: Array) -> Array:
        if not self.zone:
            return np.zeros_like(moments)
        changes, ahead = offsets.zone_changes(self.zone)
        return (ahead * 1000).astype(np.int64)[np.searchsorted(changes * 1000, moments, "right")]


def _refuse_dates_as_numbers(numbers: Array, name: str) -> None:
    """Refuse numbers such as 202412, which would be followed by 202413 and 88 absent periods."""
    is_dated = any(low <= numbers.min() and numbers.max() <= high for low, high in _DATE_NUMBERS)
    if is_dated and (numbers % 100 >= 1).all() and (numbers % 100 <= 53).all():
        raise ValueError(
            f"the time column {name!r} has dates written as numbers, such as {numbers[0]}: convert "
            "it to dates, as with pd.to_datetime and a format, or the command's --date-format %Y%m"
        )
