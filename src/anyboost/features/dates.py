"""Columns derived from dates: parts of the calendar, steps in time, and gaps between two dates.

Each is arithmetic on seconds and at most one step function, so that one definition serves a
batch, a single row and an ONNX graph. They are learned by a plan that names each date's parts.
"""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import DAY, Floor, Number, offset_in, zone_changes
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require, within

#: By a date column's name, what to derive from it, as docs/auto.md lists: `CYCLES`, `TRENDS`,
#: "since " and another column's name, and "value" if every round is to read the date itself.
DatePlan = Mapping[str, Sequence[str]]
TRENDS = {"trend": 12, "fine_trend": 48}  # steps, with equal numbers of rows
SINCE = "since "

_YEAR = 365.2425  # days
_POINTS = 960  # of a column's summary
_CELLS = 16  # in the bulk of the dates; a longer stretch without rows is outside the training range
_MOST_STRETCHES = 64
_MARGIN = 1e-3  # seconds, for the digits that a double in an ONNX graph lacks

_MOST_FAR = 5  # days of placeholders, on either side of the real dates
_FEW_DATES = 12
_LEAST_GAP, _LEAST_GAP_BESIDE_FEW = 3 * 365, 40 * 365  # days
_USUAL_GAPS = 10  # so many times the usual gap between two dates is still no break


def _time_of_day(days: Number, seconds: Number, floor: Floor) -> Number:
    """Return the hours since midnight."""
    return seconds / 3600


def _weekday(days: Number, seconds: Number, floor: Floor) -> Number:
    """Return the day of the week. Monday is 1."""
    return days + 4 - floor((days + 3) / 7) * 7


def _days_since_march(days: Number, floor: Floor) -> Number:
    """Years that start on 1 March have their leap day last (Hinnant's `civil_from_days`)."""
    days = days + 719_468
    days = days - floor(days / 146_097) * 146_097  # the calendar repeats every 400 years
    years = floor((days - floor(days / 1460) + floor(days / 36_524) - floor(days / 146_096)) / 365)
    return days - years * 365 - floor(years / 4) + floor(years / 100)


def _day_of_month(days: Number, seconds: Number, floor: Floor) -> Number:
    days = _days_since_march(days, floor)
    months = floor((days * 5 + 2) / 153)
    return days - floor((months * 153 + 2) / 5) + 1


def _time_of_year(days: Number, seconds: Number, floor: Floor) -> Number:
    """Return the day's number in a leap year, so that a date has the same one in every year."""
    days = _days_since_march(days, floor) + 60
    return days - floor(days / 366) * 366 + 1


def _season(days: Number, seconds: Number, floor: Floor) -> Number:
    """Return the days from the nearest 20 January, when the weather turns: spring is as autumn."""
    days = days - 19
    days = days - floor(days / _YEAR + 0.5) * _YEAR
    return floor(days * (floor(days / _YEAR) * 2 + 1))


#: Functions of local time: of whole days since 1970, and of the seconds since midnight.
CYCLES = {
    "time_of_day": _time_of_day,
    "weekday": _weekday,
    "day_of_month": _day_of_month,
    "time_of_year": _time_of_year,
    "season": _season,
}
#: A model file holds a part's position here.
PARTS = (*CYCLES, "trend", "since", "exact", "outside", "placeholder", "real")


class DatePart(NamedTuple):
    """One derived column. With t the date, and s(t) the step function, it is

    - for one of `CYCLES`, that function of t + s(t), the local time;
    - for "trend", s(t), the start of the step; for "outside", s(t), which is 0 or 1;
    - for "placeholder", s(t), which is 0 for a real date;
    - for "real", t + s(t), which is t or else NaN;
    - for "since", the days from the `other` date to t + s(t); for "exact", t.
    """

    name: str
    column: int
    other: int = -1
    edges: Array = np.empty(0)  # ascending
    values: Array = np.zeros(2)  # before the first edge, from each edge on, and for a missing date
    has_offsets: bool = False  # t holds its own offset, which a cycle adds to the local time too

    def compute(self, source: Callable[[int], Number], step: Floor, floor: Floor) -> Number:
        time = source(self.column)
        if self.name == "exact":
            return time
        if self.name == "real":
            return time + step(time)
        if self.name == "since":
            return (time + step(time) - source(self.other)) / DAY
        if self.name not in CYCLES:
            return step(time)
        local = floor(time + step(time))
        if self.has_offsets:
            local = local + offset_in(time, floor)
        days = floor(local / DAY)
        return CYCLES[self.name](days, local - days * DAY, floor)

    def of_rows(self, table: Table) -> Array:
        def step(times: Array) -> Array:
            places = np.searchsorted(self.edges, times, "right")
            return self.values[np.where(times == times, places, -1)]

        return self.compute(table.column, step, np.floor)


@dataclass(frozen=True)
class Calendar(Features):
    """All the columns that a model derives from its dates."""

    parts: tuple[DatePart, ...]

    kind = "calendar"

    @property
    def origins(self) -> Array:
        return np.array([[part.column, part.other] for part in self.parts])

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        for part, column in zip(self.parts, out, strict=True):
            column[:] = part.of_rows(table)

    def bind_row(self, row: Table, out: Array) -> Callable[[], None]:
        steps = [_scalar_step(part.edges.tolist(), part.values.tolist()) for part in self.parts]

        def fill() -> None:
            for at, (part, step) in enumerate(zip(self.parts, steps, strict=True)):
                out[at, 0] = part.compute(row.matrix.item, step, lambda number: number // 1)

        return fill

    def describe(self, part: int, schema: Schema) -> Column:
        name, position, other, *_ = self.parts[part]
        date = schema.columns[position]
        if name == "since":
            return Column(f"days({date.name} - {schema.names[other]})")
        if name in ("trend", "exact", "real"):
            shown = f"period({date.name})" if name == "trend" else date.name
            return Column(shown, "datetime", origin=date.origin, zoned=date.zoned)
        if name == "outside":
            return Column(f"outside_training({date.name})", "boolean")
        return Column(f"{name}({date.name})")

    def by_range(self, part: int) -> tuple[Array, Array] | None:
        own = self.parts[part]
        return (own.edges, own.values) if own.name in ("trend", "outside", "placeholder") else None

    def pack(self) -> dict[str, Array]:
        parts = [[PARTS.index(p.name), p.column, p.other, len(p.edges)] for p in self.parts]
        return {
            "parts": np.array(parts, np.int64),
            "edges": np.concatenate([part.edges for part in self.parts]),
            "values": np.concatenate([part.values for part in self.parts]),
            "offsets": np.array([part.has_offsets for part in self.parts], np.int64),
        }

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        listed, values = checked(arrays, "parts", np.int64, (None, 4)), arrays["values"]
        edges = checked(arrays, "edges", float, (listed[:, 3].sum(),))
        names, columns, others, sizes = listed.T
        require(within(names, 0, len(PARTS)) and within(columns, 0, len(levels)), "calendar parts")
        has_other = names == PARTS.index("since")
        require(within(others, has_other - 1, has_other * len(levels)), "calendar parts")
        require(len(sizes) and within(sizes, 0, len(edges) + 1), "calendar steps")
        require(values.dtype == float and values.shape == (sum(sizes + 2),), "calendar steps")
        offsets = arrays.get("offsets", np.zeros(len(listed)))
        require(offsets.shape == (len(listed),), "calendar offsets")
        parts = []
        steps = np.split(edges, sizes.cumsum()[:-1]), np.split(values, (sizes + 2).cumsum()[:-1])
        for row, cuts, heights, offset in zip(listed.tolist(), *steps, offsets, strict=True):
            require((np.diff(cuts) > 0).all(), "calendar steps")
            parts.append(DatePart(PARTS[row[0]], row[1], row[2], cuts, heights, bool(offset)))
        return cls(tuple(parts))

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        def column(at: int) -> str:
            part = self.parts[at]

            def step(time: Symbol) -> Symbol:
                passed = graph.add("GreaterOrEqual", time.name, np.append(part.edges, np.inf))
                place = graph.add("ReduceSum", graph.add("Where", passed, 1, 0), [1])
                place = graph.add("Where", graph.add("IsNaN", time.name), -1, place)
                return Symbol(graph, graph.add("Gather", part.values, place))

            return part.compute(lambda own: Symbol(graph, source(own)), step, Symbol.floor).name

        return column


def _scalar_step(edges: list[float], values: list[float]) -> Callable[[float], float]:
    return lambda time: values[bisect.bisect_right(edges, time) if time == time else -1]


@dataclass(frozen=True)
class Symbol:
    """A column of doubles in an ONNX graph. Arithmetic on it adds nodes."""

    graph: GraphBuilder
    name: str

    def _apply(self, operator: str, *others: "Symbol | float") -> "Symbol":
        inputs = [one.name if isinstance(one, Symbol) else float(one) for one in others]
        return Symbol(self.graph, self.graph.add(operator, self.name, *inputs))

    __add__ = partialmethod(_apply, "Add")
    __sub__ = partialmethod(_apply, "Sub")
    __mul__ = partialmethod(_apply, "Mul")
    __truediv__ = partialmethod(_apply, "Div")

    def floor(self) -> "Symbol":
        return self._apply("Floor")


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
        """Return where up to so many steps start. The last has at least its share of the rows."""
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
    """Return the part that is 0 among the training dates, short gaps included, and else 1."""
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
    """Return the step function to add to an encoded date for its local seconds since 1970."""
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
