"""Choosing rows to hold out, in a way that does not depend on how the rows are sharded."""

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.features.dates.placeholders import real_times
from anyboost.parallel.random import derive, uniforms
from anyboost.training.config import Config
from anyboost.training.tasks import LearningTask
from anyboost.utils.arrays import Array


def split_rows(
    task: LearningTask, config: Config, data: Dataset, fraction: float, seed: int, fold: int = 0
) -> tuple[Array, Array] | None:
    """Masks of the rows to train on and to hold out; None if there are too few.

    Those held out are the latest, or whole groups, or a share of each class. The folds of one seed
    do not overlap, and in time each is trained only on the rows before it.
    """
    parallel, is_grouped = data.parallel, data.group_keys is not None
    draws, strata, classes = _draws(task, config, data, seed)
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
        again = uniforms(data.split_keys, derive(seed, fold))
        held |= lacks_rows(held) & (again == cut(again, 1)) & (again > cut(again, 0))
    elif not fold and not parallel.count(np.count_nonzero(held)):
        # One group, or one date, covers the whole end.
        held = (draws >= low) & (is_grouped or isinstance(config.time_ordered, str))
    training = ~held & (draws <= low) if config.time_ordered else ~held
    sides = training, held
    return sides if _are_usable(task, data, sides) else None


def cut_folds(
    task: LearningTask, config: Config, data: Dataset, folds: int, seed: int
) -> list[tuple[Array, Array]]:
    """For K-fold cross-validation: each fold's masks of the rows to train on and to hold out.

    Each row is held out once, with its group, or in proportion by class. In time there is one more
    block, the earliest, which is never held out, and each fold trains on the blocks before it.
    Folds with too few rows are left out.
    """
    parallel, blocks = data.parallel, folds + bool(config.time_ordered)
    draws, strata, classes = _draws(task, config, data, seed)
    if data.group_keys is not None and not config.time_ordered:
        # By their count and not by their rows, or a large group could leave a fold empty.
        groups = np.unique(np.concatenate(parallel.allgather(np.unique(draws))))
        places = np.searchsorted(groups, draws) * blocks // len(groups)
    else:
        places = np.zeros(len(data), np.int64)
        for level in np.arange(1, blocks) / blocks:
            places += draws > parallel.quantiles(draws, level, None, strata, classes or 1)[strata]
    splits = [
        (places < block if config.time_ordered else places != block, places == block)
        for block in range(blocks)
    ]
    return [sides for sides in splits if _are_usable(task, data, sides)]


def _draws(
    task: LearningTask, config: Config, data: Dataset, seed: int
) -> tuple[Array, Array, int]:
    """The numbers by which rows are cut, their strata, and how many classes those are, if any."""
    by_class = task.class_count > 0 and data.group_keys is None and not config.time_ordered
    strata = data.y.astype(np.uint16) if by_class else np.zeros(len(data), np.uint16)
    draws = _times(task, config, data) if config.time_ordered else uniforms(data.split_keys, seed)
    return draws, strata, task.class_count if by_class else 0


def _are_usable(task: LearningTask, data: Dataset, sides: tuple[Array, Array]) -> bool:
    return all(data.parallel.count(np.count_nonzero(s)) and task.can_score(data, s) for s in sides)


def classes_among(data: Dataset, rows: Array, classes: int) -> Array:
    """For each class, whether any of these rows, a mask, has it."""
    counts = np.bincount(data.y[rows].astype(np.intp), minlength=classes)
    return data.parallel.allreduce_sum(counts) > 0


def _times(task: LearningTask, config: Config, data: Dataset) -> Array:
    """Each row's place in time, or that of the first of its group or of its copies."""
    if not isinstance(config.time_ordered, str):
        is_single = data.group_keys is None and data.copies is None
        numbers = data.numbers().astype(float)
        return numbers if is_single else _first_of_group(data, numbers)
    position = time_column(task.schema, config.time_ordered)
    is_date = task.schema.columns[position].kind == "datetime"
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
