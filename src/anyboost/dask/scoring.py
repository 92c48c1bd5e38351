"""Scores and calibration from sums, so that no prediction leaves its worker."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anyboost.dask import driver
from anyboost.dask.shard import Work, rows_numbered_by
from anyboost.dask.team import ShardedTeam
from anyboost.data import targets
from anyboost.estimators.inputs import Inputs, check_inputs
from anyboost.metrics.ranking import evaluate


class _Once(driver.Job):
    def __init__(self, function: Callable[..., Any], model: Any) -> None:
        self._work, self.n_jobs = functools.partial(_on_shard, function, model), model.n_jobs

    def work(self) -> Work:
        return self._work


def _on_shard(
    function: Callable[..., Any], model: Any, team: ShardedTeam, sets: list[Inputs], _: Any
) -> Any:
    model.n_jobs = team.threads
    return function(model, team, sets[0])


def over_shards(function: Callable[..., Any], model: Any, inputs: Inputs) -> Any:
    """`function(model, team, inputs)`, which must give every shard the same."""
    return driver.run(_Once(function, model._portable()), [inputs])


def _compared(model: Any, team: ShardedTeam, inputs: Inputs) -> tuple[Any, Any, Callable[..., Any]]:
    """The targets, the predictions, and the weighted mean over rows on the last axis."""
    with rows_numbered_by(inputs.layout):
        checked = check_inputs(inputs, model._several_targets)
        y = checked.y
        targets.reject(targets.missing_entries(y), y, "y", "drop those rows or fill them in")
    weight = np.ones(len(y)) if checked.weight is None else checked.weight
    total = team.sum(weight)
    if not total:
        raise ValueError("every sample weight is zero: give some rows a positive weight")
    predictions = model.predict(checked.source, offset=inputs.offset)
    return y, predictions, lambda values: team.sum(values * weight) / total


def accuracy(model: Any, team: ShardedTeam, inputs: Inputs) -> float:
    y, predictions, mean = _compared(model, team, inputs)
    return float(mean(y == predictions))


def r2(model: Any, team: ShardedTeam, inputs: Inputs) -> float:
    y, predictions, mean = _compared(model, team, inputs)
    y, predictions = np.atleast_2d(targets.as_numbers(y, "y").T, predictions.T)
    if len(y) != len(predictions):
        raise ValueError(f"y has {len(y)} columns, but the model predicts {len(predictions)}")
    errors, spread = mean((y - predictions) ** 2), mean((y - mean(y)[:, None]) ** 2)
    return float(np.mean(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0)))


def calibration(model: Any, team: ShardedTeam, inputs: Inputs) -> dict[str, Any]:
    model._calibrate_with(team, inputs)
    return model._calibration


def ndcg(model: Any, team: ShardedTeam, inputs: Inputs) -> float:
    data = model._dataset(inputs, team, learn=False)
    offset = None if data.offset is None else data.offset.T
    scores = model._fitted().predict(data.table, offset, team)[:, 0]
    return evaluate("ndcg", 10, model.gain, data.structure, scores, data.weight, team)
