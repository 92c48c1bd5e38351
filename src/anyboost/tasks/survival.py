"""Survival: censored times as targets, and the baseline of a model's curves."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import outcomes, targets
from anyboost.data.outcomes import Outcomes
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.registry import survival_loss
from anyboost.losses.survival import AcceleratedFailureTime, cumulative_hazard
from anyboost.metrics.survival import weight_at_risk
from anyboost.model.curves import BaselineSurvival, horizon_of, pooled_steps
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Purpose, Task
from anyboost.tasks.inputs import Checked, Inputs
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn


@dataclass(frozen=True, kw_only=True, eq=False)
class Survival(Task):
    """A dataset's `y` has the bounds of `data.outcomes`. The training rows decide the loss."""

    name = "survival"
    several_targets = True

    distribution: str = "auto"

    outcome_names: tuple[str, ...] = ()  # of the columns of `y`; a third is that of late entry

    def objective(self) -> Objective:
        return survival_loss(self.loss, self.distribution)

    def further_metrics(self) -> tuple[str, ...]:
        return ("concordance",)

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"distribution": self.distribution}

    def can_score(self, data: Dataset, rows: Array) -> bool:
        bounds = data.y[:, rows].T
        ends = bounds[bounds[:, 1] < np.inf, 1]
        return bool(weight_at_risk(bounds, np.ones(len(bounds)), ends, after=True).any())

    def outcomes_only(self, data: Dataset) -> Dataset:
        return replace(data, y=data.y[:2])

    def for_model(self, model: Model) -> Self:
        baseline = model.require_baseline("warm_start")
        is_cox = baseline.times is not None
        loss, distribution = ("cox", "auto") if is_cox else ("aft", baseline.distribution)
        if self.loss not in ("auto", loss) or self.distribution not in ("auto", distribution):
            raise ValueError("warm_start needs the same loss and distribution as the first fit")
        return replace(super().for_model(model), loss=loss, distribution=distribution)

    def model(self, ensemble: Ensemble, data: Dataset) -> Model:
        bounds, scores, weight = data.y.T, ensemble.scores(data)[0], data.row_weights
        horizon = horizon_of(bounds)
        if self.loss == "cox":
            steps = pooled_steps(bounds, cumulative_hazard(bounds, scores, weight)[1], horizon)
            baseline = BaselineSurvival("weibull", 1.0, horizon, *steps)
        else:
            baseline = BaselineSurvival(self.distribution, self.scale_of(data, scores), horizon)
        notes = {"roles": {"entry": self.outcome_names[2]}} if self.outcome_names[2:] else {}
        return replace(super().model(ensemble, data), baseline=baseline, notes=notes)

    def scale_of(self, data: Dataset, risks: Array) -> float:
        """Return the likeliest scale of the log times around these scores, under the AFT loss."""
        return AcceleratedFailureTime(self.distribution).scale(data.y.T, risks, data.row_weights)

    def read_for(
        self, inputs: Inputs, parallel: ParallelContext, purpose: Purpose
    ) -> tuple[Self, Dataset]:
        if hasattr(inputs.X, "__dask_graph__") or hasattr(inputs.y, "__dask_graph__"):
            raise TypeError("survival needs all the rows on one machine: call compute() on X and y")
        inputs = inputs.read()
        cells, names = Outcomes.find(inputs.y)
        named = replace(self, outcome_names=names)
        task, data = Task.read_for(named, replace(inputs, y=cells), parallel, purpose)
        if purpose != "score" and "entry" in task.schema.names and not names[2:]:
            warn(
                "X's column 'entry' is read as a feature: if it is the time from which a row is at "
                "risk, move it to y, and otherwise rename it"
            )
        return task, data

    def learn_targets(self, checked: Checked, parallel: ParallelContext) -> Self:
        bounds = Outcomes(checked.y, self.outcome_names).intervals(checked.rows)
        is_named = self.distribution != "auto"
        likely = "aft" if is_named or outcomes.is_bracketed(bounds).any() else "cox"
        loss = likely if self.loss == "auto" else self.loss
        if loss == "cox" and is_named:
            raise ValueError("loss='cox' assumes no distribution: drop it, or use loss='aft'")
        distribution = self.distribution if is_named or loss == "cox" else "lognormal"
        task = super().learn_targets(checked, parallel)
        return replace(task, loss=loss, distribution=distribution)

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        bounds = Outcomes(checked.y, self.outcome_names).intervals(checked.rows)
        upper = bounds[:, 1]
        if (upper == np.inf).all():
            raise ValueError("y has no event, as every row is censored: there is nothing to learn")
        if self.objective().name == "cox":
            advice = "loss='cox' cannot take left or interval censoring; use loss='aft'"
            targets.reject(outcomes.is_bracketed(bounds), upper, "upper", advice, checked.rows)
        else:
            advice = "loss='aft' needs each event after time zero; give it a small positive time"
            name = "upper" if self.outcome_names[:2] == outcomes.BOUNDED else "time"
            targets.reject(upper == 0, upper, name, advice, checked.rows)
        return replace(checked, y=bounds)
