"""Columns derived from dates: parts of the calendar, steps in time, and gaps between two dates.

Each is arithmetic on seconds and at most one step function, so that one definition serves a
batch, a single row and an ONNX graph.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import DAY, Floor, Number, offset_in
from anyboost.data.table import Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require, within

_YEAR = 365.2425  # days


def _time_of_day(days: Number, seconds: Number, floor: Floor) -> Number:
    """In hours."""
    return seconds / 3600


def _weekday(days: Number, seconds: Number, floor: Floor) -> Number:
    """Monday is 1."""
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
    """The day's number in a leap year, so that a date has the same one in every year."""
    days = _days_since_march(days, floor) + 60
    return days - floor(days / 366) * 366 + 1


def _season(days: Number, seconds: Number, floor: Floor) -> Number:
    """Days from the nearest 20 January, when the weather turns: spring and autumn are alike."""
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
