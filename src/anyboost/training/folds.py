"""The steps of cross-validation: cutting the user's rows into folds, and scoring one fold."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.metrics.base import ValidationMetric, predictions
from anyboost.metrics.registry import find_metrics
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive
from anyboost.tasks.inputs import Inputs
from anyboost.training import defaults, diagnostics
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.config import Config
from anyboost.training.copies import with_copies
from anyboost.training.fit import TASKS, seed_of, usable_metrics
from anyboost.training.holdout import cut_folds
from anyboost.training.methods import build_method
from anyboost.training.runner import Runner
from anyboost.training.schedule import Schedule
from anyboost.training.selection import ModelSelection
from anyboost.training.tasks import LearningTask
from anyboost.training.time_search import settle_dates
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing


class Fold(NamedTuple):
    """Masks of the user's rows."""

    training: Array
    held: Array


class Folds:
    """A fold leaves rows out by giving them no weight, which suits any form of y, or pairs."""

    def __init__(
        self, config: Config, inputs: Inputs, weight: Array, metrics: Any, parallel: ParallelContext
    ) -> None:
        self._inputs, self._weight, self._parallel = inputs, weight, parallel
        self._metrics = config.eval_metric if metrics is None else metrics
        # Class weights steer a fit, but scores are those of the rows as they come.
        self._config = replace(
            config, class_weight=None, eval_metric=self._metrics, callbacks=None, verbose=0
        )
        self._task = TASKS[config.task](self._config)
        self._data = self._task.read(inputs, parallel)
        self.classes = self._task.classes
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

    def score(self, model: Model, fold: Fold) -> dict[str, list[float]]:
        """By metric, the score on the held-out rows, and that of the training rows' constant."""
        task, training = self._read(model, fold.training)
        held = self._read(model, fold.held & self._has_known_class(model))[1]
        config = defaults.resolve(task, training, searching=False)[0]
        loss = build_method(config, task, training, None).loss
        loss.scale_factor = 1.0  # the model has its own, which the held-out rows must not tune
        outputs = loss.prepare(training)
        start = loss.start(training, training.offsets(outputs))
        loss.refresh(training, np.ascontiguousarray(model.ensemble.scores(training)))
        own = np.ascontiguousarray(model.ensemble.scores(held))
        both = own, held.offsets(outputs) + start[:, None]
        names = self._metrics or [*dict.fromkeys([loss.metric, *task.further_metrics(loss)])]
        found = {}
        for metric in find_metrics(names, config.task, task.classes):
            metric.prepare(held, outputs, decides=False)
            if metric.name in ("auc", "average_precision") and len(np.unique(held.y)) < 2:
                continue
            score, baseline = (_score(metric, loss, held, one, model.cutoff) for one in both)
            # The model's threshold may put the constant on its worse side.
            better = max if metric.higher_is_better else min
            found[metric.name] = [
                score,
                better(baseline, _score(metric, loss, held, both[1], None)),
            ]
        return found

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

    def _read(self, model: Model, rows: Array) -> tuple[LearningTask, Dataset]:
        task, weight = TASKS[self._config.task](self._config, model), self._weight * rows
        return task, task.read(replace(self._inputs, sample_weight=weight), self._parallel)

    def _has_known_class(self, model: Model) -> Array | bool:
        if self.classes is None or model.classes is None or len(model.classes) == len(self.classes):
            return True
        is_known = np.isin(self.classes, model.classes)
        diagnostics.warn(
            f"a fold had no row of the class {listing(self.classes[~is_known].tolist())} to train "
            "on, so its scores leave that class out: use fewer folds, or merge rare classes"
        )
        return self._spread(is_known[self._data.y.astype(np.intp)])


def _score(
    metric: ValidationMetric, loss: Objective, data: Dataset, scores: Array, threshold: float | None
) -> float:
    """A metric of labels, which does not mind the scores' size, gets those of the threshold."""
    value = metric.compute(loss, data, scores)
    if threshold is None or value != metric.compute(loss, data, scores / 2):
        return float(value)
    leads = predictions(loss, scores)[1:] - threshold
    return float(metric.compute(loss, data, np.where(leads == 0, 1e-12, leads)))
