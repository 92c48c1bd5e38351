"""Ranking from clicks: the bias of each position is learned first, and then serves as an offset."""

from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.ranking import PositionBased, expected_clicks
from anyboost.metrics.base import LOSS
from anyboost.tasks.base import Task
from anyboost.tasks.ranking import Ranking, number_positions
from anyboost.tasks.regression import Regression
from anyboost.training.fold import Fold
from anyboost.training.session import Clock, Session
from anyboost.training.settings import Settings
from anyboost.training.splitters import Splitter
from anyboost.training.stopping import Stopping
from anyboost.training.train import train
from anyboost.utils.arrays import Array

_HELD_OUT, _SHARE_OF_TIME = 0.2, 0.3


def learn_position_bias(
    task: Task, data: Dataset, time_limit: float | None
) -> tuple[Task, Dataset]:
    """Return the task and the rows with the bias of their positions, if they have any.

    A position's bias is its clicks over those of the most clicked one, for rows of equal relevance.
    """
    if not isinstance(task, Ranking) or task.positions is None:
        return task, data
    names, numbers = number_positions(task.positions)
    y, weight = np.stack([data.y, numbers, data.structure.queries]), data.row_weights
    clicks = np.bincount(numbers, weight * data.y)
    if not clicks.any():
        raise ValueError("y has no click, so there is no bias to learn: drop position")
    scores = _relevance(task, replace(data, y=y, structure=None), time_limit)
    factors = expected_clicks(y.T, scores, weight)[1]
    factors = np.maximum(factors, factors[clicks > 0].min()) / factors[clicks.argmax()]
    task = replace(task, position_bias=dict(zip(names, factors.tolist(), strict=True)))
    return task, task.with_bias(data)


def _relevance(ranking: Ranking, rows: Dataset, time_limit: float | None) -> Array:
    """Return each row's score under `PositionBased`, from trees that stop on held-out queries."""
    task = Regression(estimator=ranking.estimator, loss=PositionBased(), schema=ranking.schema)
    if (split := Splitter(task, seed=0).hold_out(rows, _HELD_OUT)) is None:
        return rows.offsets(1)[0]
    settings = Settings(
        task=task, stopping=Stopping(500, patience=30), growth="symmetric", max_depth=3,
        learning_rate=0.3, reg_lambda=3.0,
    )  # fmt: skip
    session = Session([LOSS], Clock(time_limit and time_limit * _SHARE_OF_TIME), ends_the_fit=False)
    return train(settings, Fold.of(rows, split), session).ensemble.scores(rows)[0]
