"""What each column of a long table is to a forecaster, and how it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from anyboost.data import limits, targets
from anyboost.data.errors import DataError
from anyboost.data.schema.column import Column
from anyboost.data.schema.inference import infer_schema
from anyboost.data.sources.source import Source, read
from anyboost.forecast.index import Index, position_of
from anyboost.forecast.timeline import Timeline
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, commonest

_TIMED_ROWS = 200_000  # whose gaps show the frequency
_COMMON_LEVELS = 7
_LARGEST = 1e30  # that float32 can hold and average
_FEW_MISSING = 0.1  # of the rows of a fixed covariate; with more, being missing may be its message
_FEW_LEVELS, _SERIES_PER_LEVEL = 30, 3


@dataclass(frozen=True)
class Covariate:
    column: Column
    role: str  # "known" ahead, known only in the "past", or "fixed" for a series
    common: Sequence[int] = ()  # a category's commonest codes, in order
    had_missing: bool = False  # in training

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def is_category(self) -> bool:
        return self.column.kind == "category"

    @property
    def missing(self) -> float:
        """A missing value's code. In a category it is the unseen one, as NaN is an absent row."""
        return self.column.unseen_code if self.is_category else np.nan

    def is_missing(self, numbers: Array) -> Array:
        return numbers == self.missing if self.is_category else np.isnan(numbers)

    def encode(self, values: Any) -> Array:
        return self.from_column(self.column.encode(values))

    def from_column(self, numbers: Array) -> Array:
        bounded = numbers.clip(-_LARGEST, _LARGEST).astype(np.float32)
        return np.where(np.isfinite(numbers), bounded, self.missing)

    def by_series(self, numbers: Array, index: Index) -> Array:
        """Return a fixed covariate's value for each series, from the rows that have one."""
        found = np.full(len(index), np.nan, np.float32)
        np.fmax.at(found, index.series, np.where(self.is_missing(numbers), np.nan, numbers))
        return np.where(np.isnan(found), self.missing, found)

    def as_amounts(self, numbers: Array) -> Array:
        """Return values that can be averaged. A category is 1 where it is not its commonest."""
        return sum(self.terms(numbers), np.zeros(numbers.shape))

    def terms(self, numbers: Array) -> list[Array]:
        """Return the terms of a regression: the numbers, or indicators of a category's levels.

        The commonest level has none, and the rare ones share one.
        """
        if not self.is_category:
            return [numbers.astype(float)]
        marks = [*(numbers == code for code in self.common[1:]), ~np.isin(numbers, self.common)]
        return [np.where(numbers == numbers, mark, np.nan) for mark in marks]


@dataclass(frozen=True)
class Layout:
    target: Column
    series: Sequence[str]
    timeline: Timeline
    covariates: tuple[Covariate, ...]
    unused: Sequence[str]  # the columns that can teach nothing

    @classmethod
    def learn(
        cls,
        source: Source,
        index: Index,
        target: str,
        past_only: Sequence[str],
        categorical: Sequence[str],
    ) -> Self:
        for parameter, names in ("past_only", past_only), ("categorical_features", categorical):
            for name in names:
                position_of(source, name, parameter)
        times = replace(read({index.time: index.times}), spellings=source.spellings)
        sample = np.flatnonzero(index.series % (1 + source.rows // _TIMED_ROWS) == 0)
        with index.locating():
            timeline = Timeline.learn(
                _infer(times, 0), index.times, index.series[sample], index.places[sample]
            )
        covariates = {name: _id_as_covariate(source, name, index) for name in index.ids}
        for name in map(str, source.names or ()):
            if name not in (target, index.time, *index.ids):
                position = position_of(source, name, "a covariate")
                column = _infer(source, position, name in categorical)
                given = Covariate(column, "past" if name in past_only else "known")
                covariates[name] = _covariate(given, source.column(position), index)
        column = _infer(source, position_of(source, target, "the target"))
        if column.kind not in ("number", "boolean"):  # reading it then names the first bad cell
            column = Column(target)
        used = tuple(filter(None, covariates.values()))
        unused = (name for name, one in covariates.items() if not (one or name in index.ids))
        return cls(column, tuple(index.ids), timeline, used, tuple(unused))

    def with_role(self, *roles: str) -> list[Covariate]:
        return [covariate for covariate in self.covariates if covariate.role in roles]

    def read_target(self, source: Source) -> Array:
        name = self.target.name
        try:
            values = self.target.encode(source.column(position_of(source, name, "the target")))
        except DataError as error:
            found = "{row} holds {value}" if error.row is not None else "it holds another type"
            template = "the target, {column}, must hold numbers, but " + found + ": convert it"
            raise DataError(template, column=name, row=error.row, value=error.value) from error
        is_huge = (values > limits.TARGET) | (values < -limits.TARGET)
        targets.reject(is_huge, values, f"column {name!r}", "correct it, or make it missing")
        return values + float(self.target.origin) if self.target.origin else values


def _infer(source: Source, position: int, is_category: bool = False) -> Column:
    declared = [0] if is_category else None
    return infer_schema(source.select([position]), declared, ParallelContext(1)).columns[0]


def _id_as_covariate(source: Source, name: str, index: Index) -> Covariate | None:
    """Return a column of ids as a category, by which series that share a value teach each other."""
    twice = pa.concat_arrays([index.ids[name]] * 2)  # as a value of one row would be no level
    column = _infer(replace(read({name: twice}), spellings=source.spellings), 0, True)
    return _if_shared(Covariate(column, "fixed"), index) if len(column.levels) > 1 else None


def _covariate(covariate: Covariate, values: Any, index: Index) -> Covariate | None:
    """Return the covariate with its role, or None if it is the same in every row."""
    numbers = covariate.encode(values)
    is_missing, by_series = covariate.is_missing(numbers), covariate.by_series(numbers, index)
    stray = np.mean(is_missing & ~covariate.is_missing(by_series)[index.series])
    if ((by_series[index.series] == numbers) | is_missing).all():
        is_varied = len(np.unique(by_series[~covariate.is_missing(by_series)])) > 1
        if not stray or (is_varied and stray < _FEW_MISSING):
            is_constant = len(np.unique(by_series)) == 1
            return None if is_constant else _if_shared(replace(covariate, role="fixed"), index)
    counts = np.bincount(numbers.astype(np.int32)) if covariate.is_category else np.zeros(0)
    common = commonest(counts, _COMMON_LEVELS).tolist()
    return replace(covariate, common=common, had_missing=bool(is_missing.any()))


def _if_shared(covariate: Covariate, index: Index) -> Covariate | None:
    """Leave out a fixed category that only tells many series apart, which trees would memorise."""
    levels, most = len(covariate.column.levels), max(_FEW_LEVELS, len(index) / _SERIES_PER_LEVEL)
    return covariate if not covariate.is_category or 0 < levels <= most else None
