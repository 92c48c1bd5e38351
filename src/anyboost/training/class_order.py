"""Checking the order of ordered classes, where `y` does not declare one.

scikit-learn's `cross_val_predict` and `CalibratedClassifierCV` number a target's labels
alphabetically before `fit` sees them. Only the rows can then show which class lies beside which.
"""

from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.metrics.base import predictions
from anyboost.metrics.registry import find_metrics
from anyboost.parallel.random import derive
from anyboost.training import diagnostics
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.config import Config, Stopping
from anyboost.training.holdout import classes_among, split_rows
from anyboost.training.runner import Runner
from anyboost.training.schedule import Schedule
from anyboost.training.selection import ModelSelection
from anyboost.training.tasks import LearningTask
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing

_MOST_ROWS, _ROUNDS, _POWER_STEPS = 5000, 20, 1000
_STANDARD_ERRORS = 3  # by which another order must win


def settle_class_order(task: LearningTask, data: Dataset, seed: int) -> Dataset:
    """Return the rows with their classes renumbered, if held-out rows refute the order in use."""
    if task.classes is None or not task.is_order_in_doubt:
        return data
    order = _better_order(task, replace(data, offset=None).take(data.sampled(_MOST_ROWS)), seed)
    if order is None:
        return data
    labels = listing(task.classes[order].tolist(), 12)
    finding = f"held-out rows fit the classes far better in the order {labels}"
    advice = "give y as an ordered categorical, and use anyboost.cross_validate for its folds"
    if task.config.monotone_constraints is not None or data.offset is not None:
        # These need to know which end is the top, which no rows can tell.
        diagnostics.warn(f"{finding} than in the order of their labels: {advice}")
        return data
    diagnostics.warn(f"{finding}, so that order is taken: to choose it yourself, {advice}")
    task.classes = task.classes[order]
    return _renumbered(data, order)


def _better_order(task: LearningTask, data: Dataset, seed: int) -> Array | None:
    """Return the classes' positions from one end to the other, unless they will do as they are."""
    config = Config(
        estimator=task.config.estimator, task="classification", loss="log_loss", learning_rate=0.3,
        max_leaves=8, min_samples_leaf=5, reg_lambda=1.0,
    )  # fmt: skip
    split = split_rows(task, config, data, 1 / 3, derive(seed, "class order"))
    if split is None or not classes_among(data, split[0], task.class_count).all():
        return None
    metrics = find_metrics("loss", "classification")
    runner = Runner(seed, metrics, (), False, Checkpoint(), Schedule(None))
    selection, as_given = ModelSelection(task, runner, data, []), np.arange(task.class_count)
    ensemble = selection.run(config, data.take(split[0]), [], Stopping(_ROUNDS)).ensemble
    order = _seriate(data, predictions(task.loss(config), ensemble.scores(data)))
    if (order == as_given).all():
        return None

    def held_out_losses(order: Array) -> Array:
        training, held = map(_renumbered(data, order).take, split)
        ordinal = replace(config, loss="ordinal")
        ensemble = selection.run(ordinal, training, [], Stopping(_ROUNDS)).ensemble
        loss = task.loss(ordinal)
        loss.prepare(training)
        return loss.values(held, ensemble.scores(held))

    gains, held = held_out_losses(as_given) - held_out_losses(order), data.take(split[1])
    mean = held.mean(gains)
    error = np.sqrt(held.mean((gains - mean) ** 2) / held.total_rows)
    return order if mean > _STANDARD_ERRORS * error else None


def _seriate(data: Dataset, probabilities: Array) -> Array:
    """Return an order in which classes that get confused are neighbours.

    It is the first axis of a correspondence analysis, found by reciprocal averaging (Hill 1973).
    """
    classes = len(probabilities)
    confusion = data.parallel.sum(data.weigh(probabilities), data.y.astype(np.uint16), classes)
    confusion = confusion + confusion.T
    totals, places = confusion.sum(axis=1), np.arange(classes, dtype=float)
    for _ in range(_POWER_STEPS):
        places += (confusion * places).sum(axis=1) / totals
        places -= np.average(places, weights=totals)
        places /= np.abs(places).max()
    return np.argsort(places, kind="stable")


def _renumbered(data: Dataset, order: Array) -> Dataset:
    return replace(data, y=order.argsort()[data.y.astype(np.intp)].astype(np.float64))
