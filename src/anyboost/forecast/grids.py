"""Regular grids of times, whose points are numbered as periods, and finding the one that fits.

A time here is a whole number: milliseconds since 1970, or the user's own count.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from anyboost.utils.arrays import Array
from anyboost.utils.text import counted

HOUR = 3_600_000
DAY = 24 * HOUR
WEEK = 7 * DAY
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60_000, "second": 1000}
_SHORTEST_MONTH, _MEAN_MONTH = 26 * DAY, 30.44 * DAY  # the first is between two business days
_MOST_DAILY_PERIODS = 1440  # beyond it, the hour is the season
# The spans over which a weekday, or a time of day, must never occur to count as closed.
_CLOSED_DAYS_SPAN, _CLOSED_HOURS_SPAN = 3 * WEEK, 5 * DAY
_COMMON = 12
_FULL = 0.8  # the share of the open times that must have rows, or the others are only absent


@dataclass(frozen=True)
class Ticks:
    """Equal steps. Of each `cycle` of them, only the `slots` are periods, such as business days."""

    step: int
    anchor: int
    cycle: int = 1
    slots: tuple[int, ...] = (0,)

    def periods(self, times: Array) -> Array:
        turns, rest = np.divmod((times - self.anchor) // self.step, self.cycle)
        return turns * len(self.slots) + np.searchsorted(self.slots, rest)

    def times(self, periods: Array) -> Array:
        turns, slot = np.divmod(periods, len(self.slots))
        return self.anchor + self.step * (turns * self.cycle + np.take(self.slots, slot))

    def seasons(self) -> list[int]:
        """Return the periods in a day, a week or a year of 52 weeks, where they are whole."""
        spans = [DAY, WEEK] if self.step < DAY else [WEEK, 52 * WEEK]
        if self.step * _MOST_DAILY_PERIODS < DAY:
            spans = [HOUR, DAY] if self.step > 1000 else [60_000, HOUR]
        start = self.times(np.zeros(1, np.int64)) // DAY * DAY + self.anchor  # of an open day
        counts = (self.periods(start + span) - self.periods(start) for span in spans)
        return [n.item() for n, span in zip(counts, spans, strict=True) if span % self.step == 0]

    def __str__(self) -> str:
        unit = next((name for name, size in _UNITS.items() if self.step % size == 0), None)
        words = counted(self.step // _UNITS.get(unit or "", 1), unit or "millisecond")
        return words + " in business time" * (self.cycle > 1)


@dataclass(frozen=True)
class Months:
    """Steps of months, each on the same `day`, or on the last of a month that is too short."""

    step: int
    anchor: int  # a month of the grid, counted from January 1970
    day: int
    clock: int  # the time of day
    roll: str = ""  # from a weekend to a business day, in the words of `np.busday_offset`

    def periods(self, times: Array) -> Array:
        return (_months(times) - self.anchor) // self.step

    def times(self, periods: Array) -> Array:
        months = (self.anchor + periods * self.step).astype("M8[M]")
        days = np.minimum(months.astype("M8[D]") + (self.day - 1), (months + 1).astype("M8[D]") - 1)
        if self.roll:
            days = np.busday_offset(days, 0, self.roll)  # type: ignore[call-overload]
        return days.astype(np.int64) * DAY + self.clock

    def seasons(self) -> list[int]:
        return [12 // self.step] if 12 % self.step == 0 else []

    def __str__(self) -> str:
        years, rest = divmod(self.step, 12)
        return counted(self.step, "month") if rest else counted(years, "year")


Grid = Ticks | Months


def find_grid(times: Array, gaps: Array, are_dates: bool) -> Grid:
    """Return the grid that the most of these distinct times lie on.

    The `gaps` are those between the consecutive times of a series.
    """
    step = _usual_step(gaps)
    ticks = Ticks(step, _commonest(times % step))
    if not are_dates:
        return ticks
    grids: list[Grid] = [*_monthly(times, gaps)] if step >= _SHORTEST_MONTH else []
    grids.append(_in_business_time(ticks, times))
    return min(grids, key=lambda one: strays(one, times).sum())


def strays(grid: Grid, times: Array) -> Array:
    """Return whether each time is off the grid."""
    return grid.times(grid.periods(times)) != times


def days_of_month(times: Array) -> Array:
    return times // DAY - _months(times).astype("M8[M]").astype("M8[D]").astype(np.int64) + 1


def days_of_year(times: Array) -> Array:
    return times // DAY - times.astype("M8[ms]").astype("M8[Y]").astype("M8[D]").astype(np.int64)


def _months(times: Array) -> Array:
    return times.astype("M8[ms]").astype("M8[M]").astype(np.int64)


def _commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _usual_step(gaps: Array) -> int:
    """Return the commonest gap, or a divisor of all that is too common to be a slip."""
    usual, divisor = _commonest(gaps), int(np.gcd.reduce(gaps))
    return divisor if (gaps == divisor).sum() >= max(3, (gaps == usual).sum() / 4) else usual


def _monthly(times: Array, gaps: Array) -> Iterator[Months]:
    step = _usual_step(np.rint(gaps / _MEAN_MONTH).clip(1).astype(np.int64))
    anchor, clock = _commonest(_months(times) % step), _commonest(times % DAY)
    for roll in "", "modifiedfollowing", "modifiedpreceding":
        for day in 31, 1, _commonest(days_of_month(times)):
            yield Months(step, anchor, day, clock, roll)


def _in_business_time(ticks: Ticks, times: Array) -> Ticks:
    """Return the grid without the weekdays and the times of day that occur only by a slip."""
    if DAY % ticks.step or ticks.step * _MOST_DAILY_PERIODS < DAY:
        return ticks
    times, daily = np.sort(times[~strays(ticks, times)]), DAY // ticks.step
    days, clocks = np.divmod(ticks.periods(times) % (7 * daily), daily)
    days = _usual(days) if np.ptp(times) >= _CLOSED_DAYS_SPAN else np.arange(7)
    clocks = _usual(clocks) if np.ptp(times) >= _CLOSED_HOURS_SPAN else np.arange(daily)
    slots = (days[:, None] * daily + clocks).ravel()
    if len(slots) == 7 * daily:
        return ticks
    grid = replace(ticks, cycle=7 * daily, slots=tuple(slots.tolist()))
    return grid if np.mean(np.diff(grid.periods(times)) == 1) >= _FULL else ticks


def _usual(values: Array) -> Array:
    """Return the distinct values, less those that occur once where the others are common."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[(counts > 1) | (counts.max() < _COMMON)]
