"""What `date_features` means: which parts of each date column the training rows can support."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from anyboost.auto.config import Config
from anyboost.data.schema import Schema
from anyboost.data.schema.offsets import DAY
from anyboost.data.table import Dataset
from anyboost.features.dates import (
    CYCLES,
    SINCE,
    TRENDS,
    DateSummary,
    date_part,
    placeholder_part,
    real_times,
)
from anyboost.training.methods import monotone_signs
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing

# A cycle must have come round again, or its position would only be another name for the date.
LEAST_DAYS = {"time_of_day": 1.5, "weekday": 12, "day_of_month": 120, "time_of_year": 400}
_LEAST_DATES, _LEAST_ROWS = 8, 50  # for a column to be the time axis
_MOST_PAIRED = 6  # columns, between each two of which the gap is derived
_IN_STEP = 0.8  # the correlation from which a second date tells the time too
_LONG_DAYS = 3650  # a smooth effect over a longer span, with no cycle, is that of an age
_PERIODS, _SHORT_PERIODS = 48, 480
_MOST_GROUPS = 54  # of a cycle, as a year has weeks
_SIGNIFICANT = 3.0  # standard deviations


def date_columns(config: Config, schema: Schema) -> list[int]:
    """Return the positions of the columns to derive from."""
    given = config.date_features
    if isinstance(given, Iterable):
        names = [given] if isinstance(given, str) else given
        return [_date_column(name, config, schema) for name in names]
    signs = monotone_signs(config.monotone_constraints, schema)
    dates = [at for at, column in enumerate(schema.columns) if column.kind == "datetime"]
    return [at for at in dates if given and (signs is None or not signs[at])]


def check_plan(
    plan: Mapping[str, Iterable[str]], config: Config, schema: Schema
) -> dict[str, list[str]]:
    checked = {
        schema.names[_date_column(name, config, schema)]: [own] if isinstance(own, str) else [*own]
        for name, own in plan.items()
    }
    known = [*CYCLES, *TRENDS, "value", *(SINCE + name for name in checked)]
    for name, parts in checked.items():
        if unknown := [part for part in parts if part not in known]:
            raise ValueError(
                f"date_features gives {name!r} the part {unknown[0]!r}: use {listing(known, 20)}"
            )
    return checked


def plan_dates(
    config: Config, schema: Schema, data: Dataset, residuals: Array | None
) -> tuple[dict[str, list[str]], str | None]:
    """Return a `DatePlan`, and the name of any time axis, whose trend is still open.

    Every cycle that has come round is kept, but on the axis a cycle may stand in for the trend. So
    the axis starts with those that the `residuals` (outputs, rows) of a model without dates plainly
    follow, and the latest rows judge the others.
    """
    dates = [_Date(data, schema, at, residuals) for at in date_columns(config, schema)]
    dates = [date for date in dates if len(date.summary.values) > 1]
    # When a row happened is later than the dates that merely describe it, such as a birth.
    dates.sort(key=lambda date: (date.name != config.time_ordered, -date.start))
    cycles, shown = {}, {}
    for date in dates:
        values = date.cycles()
        cycles[date.name] = list(values)
        shown[date.name] = [cycle for cycle in values if date.varies_with(cycle, values[cycle])]
    axes = (date for date in dates if date.tells_time(config, shown[date.name]))
    axis = next(axes, None) if config.has_extras else None
    dates.sort(key=lambda date: date is not axis)
    # A date that moves with the axis could stand in for the trend just as well.
    in_step = {
        date.name for date in dates if axis and (date is axis or date.correlation(axis) >= _IN_STEP)
    }
    plan = {date.name: (shown if date.name in in_step else cycles)[date.name] for date in dates}
    for later, earlier in itertools.combinations(dates[:_MOST_PAIRED], 2):
        plan[later.name].append(SINCE + earlier.name)
    for date in dates:
        if date.name not in in_step:
            plan[date.name].append("value")
    return plan, axis.name if axis else None


def untried_cycles(data: Dataset, config: Config, axis: str, repeats: int = 1) -> list[str]:
    """Return the cycles that the plan lacks, though the axis has so many times their least span."""
    schema, planned = config.task.schema, (config.date_plan or {})[axis]
    cycles = _Date(data, schema, schema.names.index(axis), None).cycles(repeats)
    return [cycle for cycle in cycles if cycle not in planned]


def _date_column(name: object, config: Config, schema: Schema) -> int:
    position = schema.position(name, "date_features")
    column, signs = schema.columns[position], monotone_signs(config.monotone_constraints, schema)
    if column.kind != "datetime":
        raise ValueError(
            f"date_features names {column.name!r}, which is read as a {column.kind}: convert it to "
            "dates, as with pd.to_datetime"
        )
    if signs is not None and signs[position]:
        raise ValueError(
            f"date_features names {column.name!r}, but a calendar cannot follow its monotone "
            "constraint: drop one of the two"
        )
    return position


class _Date:
    """One date column, and the tests of what it can tell about the residuals."""

    def __init__(
        self, data: Dataset, schema: Schema, position: int, residuals: Array | None
    ) -> None:
        self.data, self.schema, self.position = data, schema, position
        self.name, self.times = schema.names[position], real_times(data, position)
        self.summary, self.known = DateSummary.of(data, position), np.isfinite(self.times)
        self.residuals = None if residuals is None else residuals[:, self.known]

    @property
    def start(self) -> float:
        """A low quantile of the dates, which a few mistyped years do not move."""
        return self.summary.quantiles([0.1])[0] + self.schema.columns[self.position].origin

    def cycles(self, repeats: int = 1) -> dict[str, Array]:
        """Return each cycle that has come round and is not constant, with its values."""
        # The first of each month falls on any weekday, which then only names the month.
        is_monthly = np.median(np.diff(self.summary.values)) > 20 * DAY
        cycles, placeholders = {}, placeholder_part(self.data, self.position)
        for cycle, least in LEAST_DAYS.items():
            if self.summary.days >= repeats * least and not (cycle == "weekday" and is_monthly):
                part = date_part(self.data, self.schema, placeholders, cycle)
                values = part.of_rows(self.data.table)[self.known]
                ends = np.array([values.max(initial=-np.inf), -values.min(initial=np.inf)])
                if self.data.parallel.allreduce_max(ends).sum() > 0:
                    cycles[cycle] = values
        return cycles

    def varies_with(self, cycle: str, values: Array) -> bool:
        """Tell whether the residuals of all the rows together vary with a cycle.

        What a short cycle explains then leaves the residuals, so as not to drown the later tests.
        """
        if self.residuals is None:
            return True
        groups = values // (7 if cycle == "time_of_year" else 1)
        # A trend would pass for a cycle that has come round only once or twice.
        periods = self.periods(_PERIODS)
        detrended = (less(self.residuals, periods) for less in (self._less_line, self._less_means))
        matters = any(self._differ(own, groups, _MOST_GROUPS) for own in detrended)
        if matters and cycle != "time_of_year":
            self.residuals = self._less_means(self.residuals, groups)
        return matters

    def tells_time(self, config: Config, cycles: list[str]) -> bool:
        """Tell whether the column says when the rows happened, and that matters to the target."""
        rows = self.summary.counts.sum()
        # The commonest date may be one that stands for a missing one.
        others = rows - self.summary.counts.max()
        has_enough = rows >= _LEAST_ROWS and others >= self.data.total_rows / 2
        if self.residuals is None or len(self.summary.values) < _LEAST_DATES or not has_enough:
            return False
        if config.time_ordered == self.name:
            return True
        residuals, short = self.residuals, min(_SHORT_PERIODS, int(rows) // 4)
        if self._differ(residuals, self.periods(short), short, from_neighbours=True):
            return True
        sizes = (6, _PERIODS, short) if cycles or self.summary.days < _LONG_DAYS else ()
        return any(self._differ(residuals, self.periods(size), size) for size in sizes)

    def correlation(self, other: "_Date") -> float:
        """Return nearly Spearman's correlation, on the rows that have both dates."""
        both, parallel = self.known & other.known, self.data.parallel
        ranks = np.stack([date.periods(100)[both[date.known]] for date in (self, other)])
        a, b = ranks - parallel.sum(ranks)[:, None] / max(1, parallel.count(ranks.shape[1]))
        product, *squares = parallel.sum(np.stack([a * b, a * a, b * b]))
        return product / (np.sqrt(np.prod(squares)) or 1)

    def periods(self, count: int) -> Array:
        return np.searchsorted(self.summary.steps(count)[1:], self.times[self.known], "right")

    def _less_means(self, values: Array, groups: Array) -> Array:
        counts, sums, _ = self._moments(values, groups, _MOST_GROUPS)
        return values - (sums / np.maximum(counts, 1))[:, groups.astype(np.intp)]

    def _less_line(self, values: Array, periods: Array) -> Array:
        """Return the values less their least-squares line through the periods' numbers."""
        counts, sums, _ = self._moments(values, periods, _PERIODS)
        places = np.arange(_PERIODS) - np.average(np.arange(_PERIODS), weights=counts)
        slopes = (sums * places).sum(axis=1, keepdims=True) / ((counts * places**2).sum() or 1)
        return values - slopes * places[periods]

    def _moments(self, values: Array, groups: Array, size: int) -> tuple[Array, Array, Array]:
        """Return each group's count, sums (outputs, groups), and sum of squares of all outputs."""
        stacked = np.vstack([np.ones(len(groups)), values, (values**2).sum(axis=0)])
        sums = self.data.parallel.sum(stacked, groups.astype(np.uint16), size)
        return sums[0], sums[1:-1], sums[-1]

    def _differ(
        self, values: Array, groups: Array, size: int, from_neighbours: bool = False
    ) -> bool:
        """Tell whether the groups differ. Against neighbours, only rough changes count."""
        counts, sums, squares = self._moments(values, groups, size)
        counts, means = counts[counts > 0], sums[:, counts > 0] / counts[counts > 0]
        freedom, spare = len(counts) - 1, counts.sum() - len(counts)
        within = (squares.sum() - (means**2 * counts).sum()) / max(1, spare)
        if from_neighbours:
            between = (np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1])).sum()
        else:
            overall = np.average(means, axis=1, weights=counts, keepdims=True)
            between = ((means - overall) ** 2 * counts).sum()
        spread = np.sqrt((3 if from_neighbours else 2) / max(1, freedom) + 2 / max(1, spare))
        return bool(between > within * freedom * (1 + _SIGNIFICANT * spread) and freedom)
