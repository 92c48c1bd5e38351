"""Regression: one target or several, as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import targets
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.losses.registry import regression_loss
from anyboost.model.intervals import find_limits
from anyboost.model.model import Model
from anyboost.model.values import NotSaved
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Task
from anyboost.tasks.inputs import Checked, Inputs
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn


@dataclass(frozen=True, kw_only=True, eq=False)
class Regression(Task):
    name = "regression"
    several_targets = True

    quantile: float | Sequence[float] | None = None

    def objective(self) -> Objective:
        return regression_loss(self.loss, self.quantile)

    def further_metrics(self) -> tuple[str, ...]:
        return () if self.objective().quantiles else ("r2",)

    def learn(self, inputs: Inputs, parallel: ParallelContext) -> tuple[Self, Dataset]:
        task, data = super().learn(inputs, parallel)
        if self.known_model or not _has_logarithmic_offset(task.objective(), data):
            return task, data
        # No forecast of a count is negative, so only then is the offset's meaning beyond doubt.
        is_sure = data.offset is not None and parallel.count(np.count_nonzero(data.offset < 0))
        if (
            _are_counts(data.y, parallel)
            and is_sure
            and self.loss == "auto"
            and self.quantile is None
        ):
            task = replace(task, loss="poisson")
            advice = 'y holds counts, so they get loss="poisson". Name a loss to choose yourself'
        else:
            advice = (
                'this loss adds it to the prediction: use a log link, such as loss="poisson", '
                '"gamma" or "tweedie"'
            )
        warn(f"the offset looks like a logarithm, such as that of an exposure, and {advice}")
        return task, data

    def model(self, ensemble: Ensemble, data: Dataset) -> Model:
        model = super().model(ensemble, data)
        earlier_limits = self.known_model.target_limits if self.known_model else None
        limits = find_limits(data, model.link, earlier_limits)
        return replace(model, quantiles=self.objective().quantiles, target_limits=limits)

    def learn_targets(self, checked: Checked, parallel: ParallelContext) -> Self:
        task = super().learn_targets(checked, parallel)
        if checked.exposure is None or self.loss != "auto" or self.quantile is not None:
            return task
        y = targets.as_numbers(checked.y, "y", checked.rows)
        return replace(task, loss="poisson") if _are_counts(y, parallel) else task

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        y = targets.as_numbers(checked.y, "y", checked.rows)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if not isinstance(self.loss, NotSaved):  # calibrating needs no loss
            self.objective().check(y, checked.rows)
        return replace(checked, y=y)


def _are_counts(y: Array, parallel: ParallelContext) -> bool:
    return not parallel.count(np.count_nonzero((y % 1 != 0) | (y < 0)))


def _has_logarithmic_offset(loss: Objective, data: Dataset) -> bool:
    """Return whether the loss adds an offset to the prediction that fits better as a log factor."""
    link, y = LINKS[loss.link], data.y_by_target
    family = link.distribution
    is_added = link.is_identity or loss.quantiles or (family and family.is_symmetric)
    if data.offset is None or not is_added or loss.name.startswith("custom"):
        return False
    offset = data.offset if len(data.offset) == len(y) else data.offset[:1]
    if data.parallel.count(np.count_nonzero(y < 0)):
        return False
    ratios = data.mean(offset) / np.maximum(data.mean(y), 1e-300)
    if not data.parallel.count(np.count_nonzero(offset < 0)) and (abs(ratios - 1) < 0.5).all():
        return False  # it is on the target's own scale, as an earlier forecast is
    factors = portable.exp((offset - data.mean(offset)[:, None]).clip(-100, 100))
    multiplied = factors * (data.mean(y) / data.mean(factors))[:, None]
    added = offset + data.mean(y - offset)[:, None]
    errors = [data.mean((y - predicted) ** 2).sum() for predicted in (multiplied, added)]
    return bool(errors[0] < errors[1] * (1 - 1e-9))  # a constant offset ties
