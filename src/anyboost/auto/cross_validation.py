"""Cutting the user's rows into the folds of cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np

from anyboost.auto import defaults
from anyboost.auto.combinations import check_combinations
from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting
from anyboost.auto.time_search import settle_dates
from anyboost.checks.copies import with_copies
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive
from anyboost.tasks.inputs import Inputs
from anyboost.training.session import Session
from anyboost.training.splitters import Split, Splitter
from anyboost.utils.arrays import Array


class FoldCutter:
    """A fold leaves rows out by giving them no weight, which suits any form of y, or pairs."""

    def __init__(
        self, config: Config, inputs: Inputs, weight: Array, metrics: Any, parallel: ParallelContext
    ) -> None:
        task, data = config.task.without_class_weights().learn(inputs, parallel)
        self._config = replace(config, task=task, seed=config.draw_seed(), eval_metric=metrics)
        check_combinations(self._config, data)
        self._config.metrics(parallel)  # which refuses them before any training
        self._data, self._weight = data, weight

    def cut(self, count: int) -> tuple[list[Split], str]:
        """Return the folds, and say how they were cut, which is as `fit` would hold rows out."""
        config, data = self._config, with_copies(self._data)
        fitting = Fitting(config, data, [], Session([]))
        order = (
            config.time_ordered or settle_dates(fitting, defaults.resolve(config, data, False))[1]
        )
        splits = Splitter(config.task, derive(config.seed, "folds"), order or False).k_fold(
            data, count
        )
        unit = "rows" if data.group_keys is None else "groups, or queries"
        if len(splits) < count:
            raise ValueError(
                f"cv={count} is too many folds for these {'dates' if order else unit}, which fill "
                f"only {len(splits)}: lower it"
            )
        folds = [Split(self._spread(split.training), self._spread(split.held)) for split in splits]
        if order:
            by = f" by {order!r}" if isinstance(order, str) else ""
            return folds, f"in time{by}, each trained on the rows before it"
        if data.group_keys is not None:
            return folds, f"of whole {'groups' if data.structure is None else 'queries'}"
        return folds, "at random" + ", with copies of a row together" * (data.copies is not None)

    def _spread(self, values: Array) -> Array:
        """Return a mask of the rows that have a weight as one of all the user's rows."""
        spread = np.zeros(len(self._weight), values.dtype)
        spread[self._weight > 0] = values
        return spread
