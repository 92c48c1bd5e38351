"""Data drift: a small histogram of each training column, and how new rows differ from it."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.explain.dependence import sample_rows
from anyboost.explain.wording import value_text
from anyboost.utils.arrays import Array, commonest
from anyboost.utils.checks import require, require_array, within
from anyboost.utils.rounding import power_of_ten, widened
from anyboost.utils.text import quoted

SAMPLE_ROWS, _MOST_COLUMNS = 1000, 1000
_QUANTILES = np.array([1, *range(10, 100, 10), 99]) / 100
_MARKS = len(_QUANTILES)
_BETWEEN = 5  # rows, in the range that an edge is taken from
_RANGE_ROWS, _RANGE_CELLS = 20_000, 2_000_000  # at most, of the sample that gives the ranges
LARGEST = np.finfo(np.float32).max
#: The last bins of a discrete column. Every column has the last.
UNSEEN, OTHERS, MISSING = -3, -2, -1
NO_PROFILE = (
    "this model holds no profile of its training rows, as it was saved by an earlier release or "
    "came from another library: train it again to compare rows with them"
)
_MOST_ROWS = 10_000  # of a batch; the profile's own sample is smaller
_LEAST_DIFFERENCE = 0.1
_BY_CHANCE = 1e-3  # a column's values out of range are reported if they are less likely than this
_WARNING_DIFFERENCE, _WARNING_RELIANCE = 0.2, 0.005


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
        sample = _cells(data.table.take(data.sampled(SAMPLE_ROWS)), positions)
        cells = np.sort(np.hstack(data.parallel.allgather(sample)))
        present = _present(cells)
        columns, marks = [schema.columns[at] for at in positions.tolist()], _edges(cells, present)
        for line, column in enumerate(columns):
            if is_discrete(column):
                marks[line] = _level_marks(cells[line, : present[line]], column)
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

    def check(self, schema: Schema) -> None:
        """Raise unless what a file holds fits these columns."""
        lines = len(self.positions)
        require_array(self.positions, np.int64, (lines,), "profile")
        require_array(self.marks, np.float32, (lines, _MARKS), "profile")
        require_array(self.counts, np.int64, (lines, _MARKS + 2), "profile")
        require(type(self.rows) is int and self.rows > 0, "profile")
        require(within(self.positions, 0, len(schema.columns)), "profile")
        require(self.counts.min() >= 0 and self.counts.any(axis=1).all(), "profile")
        if self.ranges is not None:
            require_array(self.ranges, float, (lines, 3), "profile")
            require(self.ranges[:, 2].min() >= 0, "profile")


def reliance_of(ensemble: Ensemble) -> Array:
    """Return each column's share of the gain. The shares are equal if the learner cannot tell."""
    try:
        gains = ensemble.importances("gain")
    except AttributeError:
        gains = np.ones(len(ensemble.levels))
    return gains / (gains.sum() or 1)


def top_columns(ensemble: Ensemble, count: int) -> dict[int, float]:
    """Return the largest shares of the gain by column position, in order and without zeros."""
    shares = reliance_of(ensemble)
    return {position: float(shares[position]) for position in commonest(shares, count).tolist()}


def is_discrete(column: Column) -> bool:
    return column.has_levels or column.kind == "boolean"


def is_strict(edges: Array) -> Array:
    """Return whether each bin stops short of its edge, as a repeated edge has a bin to itself."""
    return np.diff(edges, append=np.nan) == 0


def _cells(table: Table, positions: Array) -> Array:
    """Return some columns of a few rows as finite float32 or NaN, shaped (columns, rows)."""
    cells = table.matrix if len(positions) == len(table.levels) else table.matrix[:, positions]
    cells = (cells.toarray() if table.is_sparse else cells).T
    return cells.clip(-LARGEST, LARGEST).astype(np.float32, order="C")


def _present(cells: Array) -> Array:
    return np.array([line.searchsorted(LARGEST, "right") for line in cells])


def _edges(cells: Array, present: Array) -> Array:
    """Return round numbers near sorted columns' quantiles, which give no single row away."""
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


def _level_marks(codes: Array, column: Column) -> Array:
    size = len(column.levels) if column.has_levels else 2
    counts = np.bincount(codes[(codes >= 0) & (codes < size)].astype(np.intp))
    common, marks = commonest(counts, _MARKS - 1), np.full(_MARKS, -1)
    marks[: len(common)], marks[-1] = common, size
    return marks


def _count(cells: Array, marks: Array, columns: list[Column]) -> Array:
    """Return the histograms of sorted columns, which have their missing values last."""
    limits = np.hstack([np.nextafter(marks, -LARGEST), marks])
    places = np.array(list(map(partial(np.searchsorted, side="right"), cells, limits)))
    below, through = places[:, :_MARKS], places[:, _MARKS:]
    discrete = np.array([[is_discrete(column)] for column in columns])
    ends = np.where(is_strict(marks), below, through)
    ends = np.where(discrete, ((through - below) * (marks >= 0)).cumsum(axis=1), ends)
    ends = np.column_stack([ends, _present(cells)])
    return np.diff(ends, prepend=0, append=cells.shape[1]).astype(np.int64)


class Drift(NamedTuple):
    """One column's row of `Model.check_data`, which describes the fields."""

    column: str
    impact: float
    difference: float
    reliance: float
    finding: str
    is_out_of_range: bool = False  # which the table leaves to the finding

    @property
    def matters(self) -> bool:
        """Whether the drift is worth a warning."""
        is_large = self.difference >= _WARNING_DIFFERENCE or self.is_out_of_range
        return is_large and self.reliance >= _WARNING_RELIANCE and bool(self.finding)


class DriftCheck:
    """Counts batches of rows in the profile's bins, and then compares."""

    def __init__(self, profile: Profile | None, schema: Schema, ensemble: Ensemble) -> None:
        if profile is None:
            raise ValueError(NO_PROFILE)
        self.profile, self.reliance = profile, reliance_of(ensemble)
        self._counts = np.zeros_like(profile.counts)
        self._columns = [schema.columns[position] for position in profile.positions.tolist()]
        self._codes = [Counter[float]() for _ in self._columns]  # of the discrete columns
        self._texts: list[dict[float, str]] = [{} for _ in self._columns]  # of hashed levels
        self._outside = np.zeros((len(self._columns), 2), np.int64)  # below and above the range

    def add(self, table: Table) -> None:
        kept = np.zeros(len(table), bool)
        kept[sample_rows(len(table), _MOST_ROWS)] = True
        table = table.take(kept)
        cells, ranges = np.sort(_cells(table, self.profile.positions)), self.profile.ranges
        self._counts += _count(cells, self.profile.marks, self._columns)
        for line, position in enumerate(self.profile.positions.tolist()):
            if levels := self._columns[line].levels:
                self._codes[line].update(cells[line, cells[line] < len(levels)].tolist())
            if position in table.texts:
                pairs = zip(table.column(position), table.texts[position].to_list(), strict=True)
                self._texts[line].update((code, text) for code, text in pairs if text)
        if ranges is not None:
            low, high = ranges.T[:2, :, None].clip(-LARGEST, LARGEST).astype(np.float32)
            self._outside += np.count_nonzero([cells < low, cells > high], axis=2).T

    def result(self) -> list[Drift]:
        """Return each column's drift, worst first."""
        if not np.any(self._counts):
            raise ValueError("X has no rows to compare with those of training")
        drifts = map(self._drift, range(len(self._columns)))
        return sorted(drifts, key=lambda one: (-one.impact, not one.finding, -one.difference))

    def _drift(self, line: int) -> Drift:
        profile, column = self.profile, self._columns[line]
        usual, reliance = profile.counts[line], float(self.reliance[profile.positions[line]])
        marks, counts = profile.marks[line], self._counts[line].astype(float)
        counts = _less_expected(column, marks, usual, counts, profile.rows)
        marks, usual, counts = _with_own_bin(self._codes[line], marks, usual, counts)
        before, now = usual / usual.sum(), counts / counts.sum()
        difference, findings = float(np.abs(now - before).sum() / 2), []
        if difference >= _LEAST_DIFFERENCE and _is_significant(usual, counts):
            names = (self._texts[line].get(code, level) for code, level in enumerate(column.levels))
            named = replace(column, levels=(*names,))
            has_own_bin = len(marks) > profile.marks.shape[1]
            findings.append(_finding(named, marks, before, now, has_own_bin))
        strays = self._out_of_range(line)
        finding = "; ".join(findings + strays)
        impact = difference * reliance * bool(finding)
        return Drift(column.name, impact, difference, reliance, finding, bool(strays))

    def _out_of_range(self, line: int) -> list[str]:
        """Return a finding for each end of the training range that too many values lie beyond."""
        column, counts = self._columns[line], self._counts[line]
        if self.profile.ranges is None or is_discrete(column):
            return []
        *ends, sampled = self.profile.ranges[line].tolist()
        present, findings = int(counts[:MISSING].sum()), []
        sides = ["below"] if column.kind == "datetime" else ["below", "above"]
        for side, end, strays in zip(sides, ends, self._outside[line].tolist(), strict=False):
            # This bounds the chance that so many of the most extreme of all values are new ones.
            if strays and (present / (present + sampled)) ** strays < _BY_CHANCE:
                findings.append(
                    f"{strays:,} of {counts.sum():,} values are out of range, {side} "
                    f"{value_text(column, end, 6)}"
                )
        return findings


def _less_expected(column: Column, marks: Array, usual: Array, counts: Array, rows: int) -> Array:
    """Return the counts without the changes that any new rows would show."""
    if column.kind == "category":
        # About this share of the training rows had a level that only they brought (Good-Turing).
        newcomers = len(column.levels) / rows * counts.sum()
        excess = counts[UNSEEN] - usual[UNSEEN] / usual.sum() * counts.sum()
        lacking = usual[OTHERS] / usual.sum() * counts.sum() - counts[OTHERS]
        counts[[UNSEEN, OTHERS]] += np.array([-1, 1]) * max(0, min(newcomers, excess, lacking))
    elif column.kind == "datetime" and usual[1:MISSING].any():
        # Time moves on, so only gaps, dates from before training and placeholders count.
        rises = (counts / counts.sum() - usual / usual.sum())[1:MISSING]
        if (rises[is_strict(marks)] >= _LEAST_DIFFERENCE).any():  # a date that has its own bin
            return counts
        counts[1:MISSING] = usual[1:MISSING] / usual[1:MISSING].sum() * counts[1:MISSING].sum()
    return counts


def _with_own_bin(
    codes: Counter[float], marks: Array, usual: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return the histograms with a first bin for the pooled level that has grown most, if any has.

    In training it was no commoner than the pool, or than any level outside it.
    """
    code, count = next((one for one in codes.most_common() if one[0] not in marks), (-1, 0))
    most = min(usual[OTHERS], usual[:UNSEEN].min())
    if count / counts.sum() <= most / usual.sum():
        return marks, usual, counts
    usual, counts = np.append(most, usual), np.append(count, counts)
    usual[OTHERS], counts[OTHERS] = usual[OTHERS] - most, counts[OTHERS] - count
    return np.append(code, marks), usual, counts


def _is_significant(usual: Array, counts: Array) -> bool:
    """Return whether two histograms differ, by a G-test at a level of about 1 in 10,000."""
    observed = np.array([usual, counts])
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    filled = observed > 0
    statistic = 2 * np.sum(observed[filled] * np.log(observed[filled] / expected[filled]))
    freedom = np.count_nonzero(filled.any(axis=0)) - 1
    return bool(statistic > freedom + 4 * np.sqrt(2 * freedom) + 8)


def _finding(column: Column, marks: Array, before: Array, now: Array, has_own_bin: bool) -> str:
    """Name the values whose share has changed most."""
    gap = "missing or unseen" if column.kind == "ordinal" else "missing"
    choices = [(gap, before[MISSING], now[MISSING])]
    if is_discrete(column):
        choices.append(("unseen levels", before[UNSEEN], now[UNSEEN]))
        choices.append(("rarer levels", before[OTHERS], now[OTHERS]))
        choices += [
            (quoted(value_text(column, mark)), before[at], now[at])
            for at, mark in enumerate(marks[:-1].tolist())
            if mark >= 0
        ]
    else:
        for at, (mark, strict) in enumerate(zip(marks.tolist(), is_strict(marks), strict=True), 1):
            edge = value_text(column, mark, 6)
            low, high = ("below", "at least") if strict else ("at most", "above")
            choices.append((f"{low} {edge}", before[:at].sum(), now[:at].sum()))
            choices.append((f"{high} {edge}", before[at:MISSING].sum(), now[at:MISSING].sum()))
    # Of a rise and a fall that are the same, the rise says more.
    what, was, share = max(
        choices, key=lambda one: (round(abs(one[2] - one[1]), 6), one[2] > one[1])
    )
    if has_own_bin and what == quoted(value_text(column, marks[0])):
        return f"{share:.0%} of values are {what}, against at most {max(was, 0.01):.0%} in training"
    return f"{share:.0%} of values are {what}, against {was:.0%} in training"
