"""Checking the order of ordered classes, where `y` does not declare one.

scikit-learn's `cross_val_predict` and `CalibratedClassifierCV` number a target's labels
alphabetically before `fit` sees them. Only the rows can then show which class lies beside which.
"""

from dataclasses import replace

import numpy as np

from anyboost.auto.config import Config
from anyboost.data.table import Dataset
from anyboost.metrics.base import predictions
from anyboost.parallel.random import derive
from anyboost.tasks.base import Task
from anyboost.tasks.classification import Classification
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import is_clearly_positive
from anyboost.training.session import Session
from anyboost.training.settings import Settings
from anyboost.training.splitters import Splitter, classes_among
from anyboost.training.stopping import Stopping
from anyboost.training.train import Run, train
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import listing

_MOST_ROWS, _ROUNDS, _POWER_STEPS = 5000, 20, 1000
_STANDARD_ERRORS = 3  # by which another order must win


def settle_class_order(config: Config, data: Dataset) -> tuple[Task, Dataset]:
    """Return the task and the rows with their classes renumbered, if the rows refute the order."""
    task = config.task
    if not (isinstance(task, Classification) and task.is_order_in_doubt) or task.classes is None:
        return task, data
    sample = replace(data, offset=None).take(data.sampled(_MOST_ROWS))
    if (order := _better_order(task, sample, config.seed)) is None:
        return task, data
    labels = listing(task.classes[order].tolist(), 12)
    finding = f"held-out rows fit the classes far better in the order {labels}"
    advice = "give y as an ordered categorical, and use anyboost.cross_validate for its folds"
    if config.monotone_constraints is not None or data.offset is not None:
        # These need to know which end is the top, which no rows can tell.
        warn(f"{finding} than in the order of their labels: {advice}")
        return task, data
    warn(f"{finding}, so that order is taken: to choose it yourself, {advice}")
    return replace(task, classes=task.classes[order]), _renumbered(data, order)


def _better_order(task: Task, data: Dataset, seed: int) -> Array | None:
    """Return the classes' positions from one end to the other, unless they will do as they are."""
    split = Splitter(task, derive(seed, "class order")).hold_out(data, 1 / 3)
    if split is None or not classes_among(data, split.training, task.class_count).all():
        return None

    def fit(loss: str, rows: Dataset) -> Run[Settings]:
        settings = Settings(
            task=replace(task, loss=loss), stopping=Stopping(_ROUNDS), seed=seed, learning_rate=0.3,
            max_leaves=8, min_samples_leaf=5, reg_lambda=1.0,
        )  # fmt: skip
        return train(settings, Fold(rows.take(split.training)), Session([]), "search")

    def held_out_losses(order: Array) -> Array:
        rows = _renumbered(data, order)
        run, held = fit("ordinal", rows), rows.take(split.held)
        return run.loss.values(held, run.ensemble.scores(held))

    unordered, as_given = fit("log_loss", data), np.arange(task.class_count)
    order = _seriate(data, predictions(unordered.loss, unordered.ensemble.scores(data)))
    if (order == as_given).all():
        return None
    gains, held = held_out_losses(as_given) - held_out_losses(order), data.take(split.held)
    return order if is_clearly_positive(held, gains, _STANDARD_ERRORS) else None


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
