"""Cutting the user's rows into the folds of cross-validation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.metrics.registry import find_metrics
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive
from anyboost.tasks.inputs import Inputs
from anyboost.training import defaults
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.config import Config
from anyboost.training.copies import with_copies
from anyboost.training.fit import TASKS, seed_of, usable_metrics
from anyboost.training.holdout import cut_folds
from anyboost.training.methods import build_method
from anyboost.training.runner import Runner
from anyboost.training.schedule import Schedule
from anyboost.training.selection import ModelSelection
from anyboost.training.time_search import settle_dates
from anyboost.utils.arrays import Array


class Fold(NamedTuple):
    """Masks of the user's rows."""

    training: Array
    held: Array


class Folds:
    """A fold leaves rows out by giving them no weight, which suits any form of y, or pairs."""

    def __init__(
        self, config: Config, inputs: Inputs, weight: Array, metrics: Any, parallel: ParallelContext
    ) -> None:
        self._weight = weight
        self._metrics = config.eval_metric if metrics is None else metrics
        # Class weights steer a fit, but scores are those of the rows as they come.
        self._config = replace(
            config, class_weight=None, eval_metric=self._metrics, callbacks=None, verbose=0
        )
        self._task = TASKS[config.task](self._config)
        self._data = self._task.read(inputs, parallel)
        loss = self._task.loss(self._task.config)
        usable_metrics(self._metrics, self._task, loss, parallel)  # fails before any training

    def cut(self, count: int) -> tuple[list[Fold], str]:
        """The folds, and in words how they were cut: as `fit` would hold rows out."""
        task, data, seed = self._task, with_copies(self._data), seed_of(self._config)
        config = replace(task.config, time_ordered=task.config.time_ordered or self._axis(data))
        splits = cut_folds(task, config, data, count, derive(seed, "folds"))
        unit = "rows" if data.group_keys is None else "groups, or queries"
        if len(splits) < count:
            raise ValueError(
                f"cv={count} is too many folds for these {'dates' if config.time_ordered else unit}"
                f", which fill only {len(splits)}: lower it"
            )
        folds = [Fold(*map(self._spread, sides)) for sides in splits]
        if config.time_ordered:
            by = f" by {config.time_ordered!r}" if isinstance(config.time_ordered, str) else ""
            return folds, f"in time{by}, each trained on the rows before it"
        if data.group_keys is not None:
            return folds, f"of whole {'groups' if data.structure is None else 'queries'}"
        return folds, "at random" + ", with copies of a row together" * (data.copies is not None)

    def _axis(self, data: Dataset) -> str | bool:
        """The date column whose latest rows a fit would hold out unasked, if there is one."""
        task = self._task
        candidates = defaults.resolve(task, data, searching=True)
        loss = build_method(candidates[0], task, data, None).loss
        metrics = find_metrics(loss.metric, task.config.task, task.classes)
        runner = Runner(seed_of(task.config), metrics, (), False, Checkpoint(), Schedule(None))
        return settle_dates(ModelSelection(task, runner, data, []), candidates)[1] or False

    def _spread(self, values: Array) -> Array:
        """From the rows that have a weight, to all the user's."""
        spread = np.zeros(len(self._weight), values.dtype)
        spread[self._weight > 0] = values
        return spread
