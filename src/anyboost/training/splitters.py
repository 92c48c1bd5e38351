"""Choosing rows to hold out, in a way that does not depend on how the rows are sharded."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.features.dates import real_times
from anyboost.parallel.random import derive, uniforms
from anyboost.tasks.base import Task
from anyboost.utils.arrays import Array


class Split(NamedTuple):
    """Masks of the rows to train on, and of those to hold out."""

    training: Array
    held: Array
    is_in_time: bool = False

    @property
    def sides(self) -> tuple[Array, Array]:
        return self.training, self.held


@dataclass(frozen=True)
class Splitter:
    """A splitter holds out the latest rows, or whole groups, or a share of each class."""

    task: Task
    seed: int
    time_ordered: bool | str = False  # by the rows' own order, or by the column of this name

    def hold_out(self, data: Dataset, fraction: float, fold: int = 0) -> Split | None:
        """Hold out a fraction of the rows, or return None if they are too few.

        The folds do not overlap, and in time each is trained only on the rows before it.
        """
        parallel, is_grouped = data.parallel, data.group_keys is not None
        draws, strata, classes = self._draws(data)
        size = classes or 1

        def cut(values: Array, level: float) -> Array:
            return parallel.quantiles(values, level, None, strata, size)[strata]

        def lacks_rows(held: Array) -> Array:
            return parallel.allreduce_sum(np.bincount(strata[held], minlength=size))[strata] == 0

        # The quantile itself stays, so every class keeps a row to train on.
        low = cut(draws, 1 - (fold + 1) * fraction)
        held = draws > low
        if fold:
            held &= draws <= cut(draws, 1 - fold * fraction)
        if classes:  # a class too rare for its share still gives one row, if it has another
            again = uniforms(data.split_keys, derive(self.seed, fold))
            held |= lacks_rows(held) & (again == cut(again, 1)) & (again > cut(again, 0))
        elif not fold and not parallel.count(np.count_nonzero(held)):
            # One group, or one date, covers the whole end.
            held = (draws >= low) & (is_grouped or isinstance(self.time_ordered, str))
        is_in_time = bool(self.time_ordered)
        split = Split(~held & (draws <= low) if is_in_time else ~held, held, is_in_time)
        return split if self._is_usable(data, split) else None

    def k_fold(self, data: Dataset, folds: int) -> list[Split]:
        """Hold each row out once. Folds with too few rows are left out.

        In time there is one more block, the earliest, which is never held out, and each fold trains
        on the blocks before it.
        """
        parallel, blocks = data.parallel, folds + bool(self.time_ordered)
        draws, strata, classes = self._draws(data)
        if data.group_keys is not None and not self.time_ordered:
            # By their count and not by their rows, or a large group could leave a fold empty.
            groups = np.unique(np.concatenate(parallel.allgather(np.unique(draws))))
            places = np.searchsorted(groups, draws) * blocks // len(groups)
        else:
            places = np.zeros(len(data), np.int64)
            for level in np.arange(1, blocks) / blocks:
                places += (
                    draws > parallel.quantiles(draws, level, None, strata, classes or 1)[strata]
                )
        is_in_time = bool(self.time_ordered)
        splits = [
            Split(places < block if is_in_time else places != block, places == block, is_in_time)
            for block in range(blocks)
        ]
        return [split for split in splits if self._is_usable(data, split)]

    def _draws(self, data: Dataset) -> tuple[Array, Array, int]:
        """Return the numbers by which rows are cut, their strata, and the number of classes."""
        strata = np.zeros(len(data), np.uint16)
        if self.time_ordered:
            return _times(self.task.schema, self.time_ordered, data), strata, 0
        classes = self.task.class_count if data.group_keys is None else 0
        draws = uniforms(data.split_keys, self.seed)
        return draws, data.y.astype(np.uint16) if classes else strata, classes

    def _is_usable(self, data: Dataset, split: Split) -> bool:
        count = data.parallel.count
        return all(count(np.count_nonzero(s)) and self.task.can_score(data, s) for s in split.sides)


def classes_among(data: Dataset, rows: Array, classes: int) -> Array:
    """Return for each class whether any of these rows, a mask, has it."""
    counts = np.bincount(data.y[rows].astype(np.intp), minlength=classes)
    return data.parallel.allreduce_sum(counts) > 0


def _times(schema: Schema, order: bool | str, data: Dataset) -> Array:
    """Return each row's place in time, or that of the first of its group or of its copies."""
    if not isinstance(order, str):
        is_single = data.group_keys is None and data.copies is None
        numbers = data.numbers().astype(float)
        return numbers if is_single else _first_of_group(data, numbers)
    position = time_column(schema, order)
    is_date = schema.columns[position].kind == "datetime"
    times = real_times(data, position) if is_date else data.table.column(position)
    times = np.nan_to_num(times, nan=-np.inf)
    if data.group_keys is None:
        return times
    # Groups that all run from the start, as shops do, can only be cut across.
    firsts, middle = _first_of_group(data, times), data.parallel.quantiles(times, 0.5)[0]
    starts_late = data.parallel.count(np.count_nonzero(firsts > middle)) > data.total_rows / 10
    return firsts if starts_late or data.structure is not None else times


def time_column(schema: Schema, name: str) -> int:
    position = schema.position(name, "time_ordered")
    if schema.levels[position]:
        raise ValueError(
            f"time_ordered names {name!r}, whose categories have no order: give it as dates or "
            "numbers"
        )
    return position


def _first_of_group(data: Dataset, numbers: Array) -> Array:
    keys, places = np.unique(data.split_keys, return_inverse=True)
    earliest = np.full(len(keys), np.inf)
    np.minimum.at(earliest, places, numbers)
    for other_keys, other_numbers in data.parallel.allgather((keys, earliest.copy())):
        _, here, there = np.intersect1d(keys, other_keys, assume_unique=True, return_indices=True)
        earliest[here] = np.minimum(earliest[here], other_numbers[there])
    return earliest[places]
