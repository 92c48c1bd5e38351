"""Data drift: how new rows differ from a model's profile of its training rows."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.explain.dependence import sample_rows
from anyboost.explain.wording import value_text
from anyboost.model.profile import (
    LARGEST,
    MISSING,
    OTHERS,
    UNSEEN,
    Profile,
    is_discrete,
    is_strict,
    reliance_of,
)
from anyboost.utils.arrays import Array
from anyboost.utils.text import quoted

NO_PROFILE = (
    "this model holds no profile of its training rows, as it was saved by an earlier release or "
    "came from another library: train it again to compare rows with them"
)
_MOST_ROWS = 10_000  # of a batch; the profile's own sample is smaller
_LEAST_DIFFERENCE = 0.1
_BY_CHANCE = 1e-3  # a column's values out of range are reported if they are less likely than this
_WARNING_DIFFERENCE, _WARNING_RELIANCE = 0.2, 0.005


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
        """Whether it is worth a warning."""
        is_large = self.difference >= _WARNING_DIFFERENCE or self.is_out_of_range
        return is_large and self.reliance >= _WARNING_RELIANCE and bool(self.finding)


class DriftCheck:
    """Counts batches of rows in the profile's bins, and then compares."""

    def __init__(self, profile: Profile | None, schema: Schema, ensemble: Ensemble) -> None:
        if profile is None:
            raise ValueError(NO_PROFILE)
        self.profile, self.schema, self.reliance = profile, schema, reliance_of(ensemble)
        self._counts = np.zeros_like(profile.counts)
        self._columns = [schema.columns[position] for position in profile.positions.tolist()]
        self._codes = [Counter[float]() for _ in self._columns]  # of the discrete columns
        self._texts: list[dict[float, str]] = [{} for _ in self._columns]  # of hashed levels
        self._outside = np.zeros((len(self._columns), 2), np.int64)  # below and above the range

    def add(self, table: Table) -> None:
        kept = np.zeros(len(table), bool)
        kept[sample_rows(len(table), _MOST_ROWS)] = True
        table = table.take(kept)
        for texts, position in zip(self._texts, self.profile.positions.tolist(), strict=True):
            if position in table.texts:
                pairs = zip(table.column(position), table.texts[position].to_list(), strict=True)
                texts.update((code, text) for code, text in pairs if text)
        cells, ranges = self.profile.cells_of(table), self.profile.ranges
        self._counts += self.profile.counts_of(cells, self.schema)
        for column, codes, line in zip(self._columns, self._codes, cells, strict=True):
            if column.has_levels:
                codes.update(line[line < len(column.levels)].tolist())
        if ranges is not None:
            low, high = ranges.T[:2, :, None].clip(-LARGEST, LARGEST).astype(np.float32)
            self._outside += np.count_nonzero([cells < low, cells > high], axis=2).T

    def result(self) -> list[Drift]:
        """Worst first."""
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


def as_columns(drifts: list[Drift]) -> dict[str, Any]:
    return {name: [getattr(one, name) for one in drifts] for name in Drift._fields[:-1]}


def _less_expected(column: Column, marks: Array, usual: Array, counts: Array, rows: int) -> Array:
    """The counts, with the changes undone that any new rows would show."""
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
    """The G-test of two histograms, at a level of about one in ten thousand."""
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
