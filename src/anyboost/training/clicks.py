"""Ranking from clicks: the bias of each position is learned first, and then serves as an offset."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import queries, targets
from anyboost.data.schema import Schema, find_column
from anyboost.data.sources.values import level_text
from anyboost.data.table import Dataset
from anyboost.losses.position_based import PositionBased, expected_clicks
from anyboost.metrics.standard import LOSS
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Checked, Inputs
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.config import Config, Stopping
from anyboost.training.holdout import split_rows
from anyboost.training.methods import build_method
from anyboost.training.ranking import Ranking
from anyboost.training.runner import Runner
from anyboost.training.schedule import Schedule
from anyboost.training.tasks import Regression
from anyboost.utils.arrays import Array

# The model of relevance beside which the bias is learned. Only the bias is kept.
_RELEVANCE = Config(
    estimator="AnyBoostRanker",
    task="regression",
    loss=PositionBased(),
    growth="symmetric",
    max_depth=3,
    learning_rate=0.3,
    reg_lambda=3.0,
)
_STOPPING, _HELD_OUT, _SHARE_OF_TIME = Stopping(500, patience=30), 0.2, 0.3


class RankingWithPositions(Ranking):
    """Without `position` it is plain ranking. Validation rows that have none are free of bias."""

    _name: str | None = None  # of the column of positions
    _positions: Any = None  # of the rows being read
    _bias: dict[Any, float] | None = None
    _had_offset = False

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        is_first = self._is_first
        known = self._model.report.details if self._model and not self.is_resuming else {}
        data = super().read(inputs, parallel)
        if is_first and self._positions is not None:
            self._had_offset = data.offset is not None
            self._bias = known.get("position_bias_") or _learn_bias(
                data, self._positions, self.schema, self.config.time_limit
            )
            data = _with_bias(data, self._positions, self._bias)
        return data

    def read_validation(self, inputs: Inputs, training: Dataset) -> Dataset:
        if self._bias and not self._had_offset:
            training = replace(training, offset=None)
        data = super().read_validation(inputs, training)
        if self._positions is None:
            return data
        if self._bias is None:
            raise ValueError("the validation rows have a position, so give fit position= too")
        return _with_bias(data, self._positions, self._bias)

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self._positions is not None:
            if not self.loss(self.config).is_listwise:
                raise ValueError("position needs loss='lambdamart', with qid and without pairs")
            y, rows = checked.y, checked.rows
            targets.reject(y < 0, y, "y", "with position, y counts clicks, from 0 up", rows)
            self._positions = kept = self._positions if rows is None else self._positions[rows]
            advice = "every row needs the position in which it was shown"
            targets.reject(targets.missing_entries(kept), kept, "position", advice, rows)
        return super().encode_targets(checked, parallel)

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        if self._bias is None:
            return super().model(ensemble, report, data)
        report = replace(report, details=report.details | {"position_bias_": self._bias})
        return replace(super().model(ensemble, report, data), needs_offset=self._had_offset)

    def as_predicted(self, responses: Array) -> Array:
        shifts = np.zeros(len(responses))
        if self._bias is not None:
            shifts[self.is_trained_on] = _log_bias(self._positions, self._bias)
        return responses - shifts

    def _dataset(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        inputs = inputs.read()
        source, extra = inputs.X, dict(inputs.extra)
        given, names = extra.pop("position", None), list(map(str, source.names or ()))
        if given is None and self._name in names:
            given = self._name
        if isinstance(given, str):
            self._name, place = given, find_column(names, given, "position")
            if isinstance(qid := extra.get("qid"), int | np.integer):
                extra["qid"] = names[find_column(names, qid, "qid")]
            source, given = queries.split_column(source, place)
        self._positions = (
            None if given is None else targets.as_array(given, "position", source.rows)
        )
        return super()._dataset(replace(inputs, X=source, extra=extra), parallel)


def _learn_bias(
    data: Dataset, positions: Array, schema: Schema, time_limit: float | None
) -> dict[Any, float]:
    """By position, its clicks over those of the most clicked one, for rows of equal relevance."""
    names, numbers = _numbered(positions)
    y, weight = np.stack([data.y, numbers, data.structure.queries]), data.weigh(np.ones(len(data)))
    clicks = np.bincount(numbers, weight * data.y)
    if not clicks.any():
        raise ValueError("y has no click, so there is no bias to learn: drop position")
    scores = _relevance(replace(data, y=y, structure=None), schema, time_limit)
    factors = expected_clicks(y.T, scores, weight)[1]
    factors = np.maximum(factors, factors[clicks > 0].min()) / factors[clicks.argmax()]
    return dict(zip(names, factors.tolist(), strict=True))


def _relevance(rows: Dataset, schema: Schema, time_limit: float | None) -> Array:
    """Each row's score under `PositionBased`, from trees that stop on held-out queries."""
    task = Regression(_RELEVANCE)
    task.schema, split = schema, split_rows(task, _RELEVANCE, rows, _HELD_OUT, seed=0)
    if split is None:
        return rows.offsets(1)[0]
    training, held = map(rows.take, split)
    make_method = partial(build_method, _RELEVANCE, task, training)
    schedule = Schedule(time_limit and time_limit * _SHARE_OF_TIME)
    runner = Runner(0, [LOSS], (), False, Checkpoint(), schedule)
    return runner.run(make_method, training, [held], _STOPPING).ensemble.scores(rows)[0]


def _with_bias(data: Dataset, positions: Array, bias: dict[Any, float]) -> Dataset:
    return replace(data, offset=data.offsets(1) + _log_bias(positions, bias))


def _log_bias(positions: Array, bias: dict[Any, float]) -> Array:
    """For each row. A new position has the least."""
    (names, numbers), least = _numbered(positions), min(bias.values())
    return portable.log([bias.get(name, least) for name in names])[numbers]


def _numbered(positions: Array) -> tuple[list[Any], Array]:
    """The distinct positions in order, and each row's among them. 7, 7.0 and "7" are one."""
    distinct, numbers = queries.number_queries(positions, len(positions))
    texts = [str(level_text(position)) for position in distinct.tolist()]
    names = [int(text) if text.isdecimal() else text for text in texts]
    ordered = sorted(set(names), key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(ordered)}
    return ordered, np.array([places[name] for name in names])[numbers]
