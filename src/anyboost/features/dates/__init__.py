"""Learning a `Calendar` from the training rows, by a plan that names each date column's parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import DAY, zone_changes
from anyboost.data.table import Dataset
from anyboost.features.base import Learned
from anyboost.features.dates.calendar import CYCLES, Calendar, DatePart
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

#: By a date column's name, what to derive from it, as docs/auto.md lists: `CYCLES`, `TRENDS`,
#: "since " and another column's name, and "value" if every round is to read the date itself.
DatePlan = Mapping[str, Sequence[str]]
TRENDS = {"trend": 12, "fine_trend": 48}  # steps, with equal numbers of rows
SINCE = "since "

_POINTS = 960  # of a column's summary
_CELLS = 16  # in the bulk of the dates; a longer stretch without rows is outside the training range
_MOST_STRETCHES = 64
_MARGIN = 1e-3  # seconds, for the digits that a double in an ONNX graph lacks

_MOST_FAR = 5  # days of placeholders, on either side of the real dates
_FEW_DATES = 12
_LEAST_GAP, _LEAST_GAP_BESIDE_FEW = 3 * 365, 40 * 365  # days
_USUAL_GAPS = 10  # so many times the usual gap between two dates is still no break


class DateSummary(NamedTuple):
    """A column's real dates in order, or quantiles, and the rows that each stands for."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, data: Dataset, position: int) -> "DateSummary":
        times = real_times(data, position)
        times = np.sort(times[np.isfinite(times)])
        values, counts, ends = data.parallel.summarise(times, np.array([0, len(times)]), _POINTS)
        return cls(values[: ends[1]], counts[: ends[1]])

    def quantiles(self, levels: Sequence[float] | Array) -> Array:
        through = self.counts.cumsum()
        places = np.searchsorted(through, np.multiply(levels, through[-1]), "right")
        return self.values.take(places, mode="clip")

    @property
    def days(self) -> float:
        """Their span, from quantiles, as a few mistyped years would stretch it."""
        return float(np.ptp(self.quantiles([0.01, 0.99]))) / 0.98 / DAY

    def steps(self, count: int) -> Array:
        """Where each of up to so many steps starts. The last has at least its share of the rows."""
        if not len(self.values):
            return np.zeros(1)
        return np.unique(self.quantiles(np.arange(count) / count))

    def just_before(self, dates: Array) -> Array:
        """Return a round time between each of these values and the value before it."""
        previous = self.values[np.searchsorted(self.values, dates) - 1]
        return _round_down(dates, (dates - previous) / 2)


def _round_down(times: Array, most: Array | float) -> Array:
    """Lower times to a multiple of a power of two, so that a model holds no row's own time."""
    grain = np.ldexp(0.5, np.frexp(most)[1])
    return (np.ceil(times / grain) - 1) * grain - _MARGIN


def learn_calendar(
    data: Dataset, gradient: Array, seed: int, schema: Schema, plan: DatePlan
) -> Learned | None:
    """Derive the planned parts. They replace each date column whose parts lack "value"."""
    positions = {name: schema.names.index(name) for name in plan}
    flags = {name: placeholder_part(data, position) for name, position in positions.items()}
    parts = [
        date_part(data, schema, flags[name], part)
        for name, own in plan.items()
        for part in own
        if part != "value"
    ]
    hidden = tuple(positions[name] for name, own in plan.items() if "value" not in own)
    replaced = hidden
    for position, flag in zip(positions.values(), flags.values(), strict=True):
        if len(flag.edges):
            parts.append(flag)
            if position not in hidden:  # a line through the year 9999 would be level
                real = DatePart("real", position, -1, *_blanked(np.empty(0), np.zeros(2), flag))
                parts.insert(0, real)  # linear leaves take a date's first column for the date
                replaced += (position,)
    if hidden and not parts:  # a constant, so that the table keeps a column
        parts = [DatePart("trend", hidden[0])]
    return Learned(Calendar(tuple(parts)), None, replaced) if parts else None


def local_calendar(data: Dataset, position: int) -> Calendar:
    """Return what local rounds read: the exact time, and then a flag for the rows outside."""
    return Calendar((DatePart("exact", position), _outside(data, position)))


def date_part(data: Dataset, schema: Schema, placeholders: DatePart, name: str) -> DatePart:
    """Return the named part of the date column that has this `placeholder_part`."""
    position = placeholders.column
    date = schema.columns[position]
    if name in CYCLES:
        edges, shifts = _blanked(*_to_local_time(date), placeholders)
        return DatePart(name, position, -1, edges, shifts, date.has_offsets)
    if name in TRENDS:
        summary = DateSummary.of(data, position)
        edges = np.unique(summary.just_before(summary.steps(TRENDS[name])[1:]))
        first = edges[0] - np.ptp(edges) / len(edges) - 1 if len(edges) else 0.0
        steps = edges, np.array([first, *edges, np.nan])
        return DatePart("trend", position, -1, *_blanked(*steps, placeholders))
    other = schema.names.index(name.removeprefix(SINCE))
    shift = float(date.origin - schema.columns[other].origin)
    return DatePart("since", position, other, values=np.full(2, shift))


def placeholder_part(data: Dataset, position: int) -> DatePart:
    """Return the part that numbers, from 1, the placeholders that several rows have."""
    times = data.table.column(position)
    days = placeholder_days(times, data.parallel)
    if len(days):
        days = days[_are_shared(data, np.sort(np.floor(times / DAY)), days)]
    starts = np.union1d(days, days + 1)
    numbers = np.isin(starts, days) * (np.searchsorted(days, starts) + 1.0)
    return DatePart("placeholder", position, -1, starts * DAY, np.array([0, *numbers, np.nan]))


def _blanked(edges: Array, values: Array, placeholders: DatePart) -> tuple[Array, Array]:
    """Return the same step function, but with NaN on the days of the placeholders."""
    starts = np.append(-np.inf, np.union1d(edges, placeholders.edges))
    is_blank = placeholders.values[np.searchsorted(placeholders.edges, starts, "right")] > 0
    kept = np.where(is_blank, np.nan, values[np.searchsorted(edges, starts, "right")])
    return starts[1:], np.append(kept, values[-1])


def _are_shared(data: Dataset, ascending: Array, values: Array) -> Array:
    """Tell for each value whether several rows of the whole data have it."""
    counts = np.searchsorted(ascending, values, "right") - np.searchsorted(ascending, values)
    return data.parallel.allreduce_sum(counts) > 1


def _outside(data: Dataset, position: int) -> DatePart:
    """1 for a date that is not among the training rows' dates, or in a short gap between them."""
    times, summary = data.table.column(position), DateSummary.of(data, position)
    times = np.sort(times[np.isfinite(times)])
    width = np.ptp(summary.quantiles([0.05, 0.95])) / _CELLS if len(summary.values) else 0.0
    width = width or DAY
    # A cell's first and last dates are enough to find every gap that is longer than a cell.
    is_edge = np.diff(np.floor(times / width), prepend=np.nan, append=np.nan) != 0
    known = np.unique(np.concatenate(data.parallel.allgather(times[is_edge[:-1] | is_edge[1:]])))
    gaps = np.diff(known)
    longest = np.argsort(-gaps, kind="stable")[: _MOST_STRETCHES - 1]
    breaks = np.sort(longest[gaps[longest] > width])
    starts, ends = np.append(known[:1], known[breaks + 1]), np.append(known[breaks], known[-1:])
    # An end that is one row's date is rounded inwards, so that the model does not hold it.
    slack = width / _CELLS
    starts_shared, ends_shared = _are_shared(data, times, np.stack([starts, ends]))
    starts = np.where(starts_shared, starts - _MARGIN, -_round_down(-starts, slack))
    ends = np.where(ends_shared, ends + _MARGIN, _round_down(ends, slack))
    edges = np.sort(np.append(starts[starts < ends], ends[starts < ends]))
    has_missing = data.parallel.count(len(times)) < data.total_rows
    flags = np.append(1.0 - np.arange(len(edges) + 1) % 2, not has_missing)
    return DatePart("outside", position, -1, edges, flags)


def _to_local_time(date: Column) -> tuple[Array, Array]:
    """A step function of the encoded date: what to add to it for seconds since 1970, locally."""
    changes, offsets = zone_changes(date.zone) if date.zone else (np.empty(0), np.zeros(1))
    return changes - date.origin, np.append(offsets, 0) + float(date.origin)


def placeholder_days(times: Array, parallel: ParallelContext) -> Array:
    """Return the placeholders among one column's times, as whole days from its origin.

    They are far dates, such as 9999-12-31 or 1900-01-01, that stand for "none" or "not yet". They
    are known by lying far from all the other dates, as every database has its own.
    """
    times = np.sort(times[np.isfinite(times)])
    days = np.unique(np.concatenate(parallel.allgather(np.unique(np.floor(times / DAY)))))
    gaps = np.diff(days)
    if not (gaps > _LEAST_GAP).any():
        return days[:0]
    # Most rows may hold a placeholder, but most of the different dates are real.
    values, _, ends = parallel.summarise(times, np.array([0, len(times)]), 1000)
    middle = np.searchsorted(days, np.floor(values[ends[1] // 2] / DAY))
    least = _LEAST_GAP if max(ends[1], len(days)) > _FEW_DATES else _LEAST_GAP_BESIDE_FEW
    if len(inner := gaps[_MOST_FAR:-_MOST_FAR]):
        least = max(least, inner.sum() / 2, _USUAL_GAPS * np.median(inner))
    breaks = np.flatnonzero(gaps > least) + 1
    first = breaks[(breaks <= middle) & (breaks <= _MOST_FAR)].max(initial=0)
    last = breaks[(breaks > middle) & (breaks >= len(days) - _MOST_FAR)].min(initial=len(days))
    return np.append(days[:first], days[last:])


def real_times(data: Dataset, position: int) -> Array:
    """Return a date column with NaN for its placeholders."""
    times = data.table.column(position)
    if len(days := placeholder_days(times, data.parallel)):
        times[np.isin(np.floor(times / DAY), days)] = np.nan
    return times
