"""Survival as a task: censored times as targets, and the baseline of a model's curves."""

from dataclasses import replace
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import outcomes, targets
from anyboost.data.outcomes import Outcomes
from anyboost.data.table import Dataset
from anyboost.losses.aft import AcceleratedFailureTime
from anyboost.losses.base import Objective
from anyboost.losses.cox import cumulative_hazard
from anyboost.losses.lifetimes import LIFETIMES
from anyboost.losses.registry import survival_loss
from anyboost.metrics.custom import Metric
from anyboost.metrics.survival import weight_at_risk
from anyboost.model.curves import BaselineSurvival, horizon_of, pooled_steps
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Checked, Inputs
from anyboost.training import diagnostics
from anyboost.training.config import Config
from anyboost.training.tasks import LearningTask
from anyboost.utils.arrays import Array


class Survival(LearningTask):
    """Its datasets' `y` has the bounds of `data.outcomes`. The first rows decide the loss."""

    several_targets = True
    _is_first = True

    def loss(self, config: Config) -> Objective:
        return survival_loss(self.config.loss, self.config.distribution)

    def further_metrics(self, loss: Objective) -> tuple[str, ...]:
        return ("concordance",)

    def can_score(self, data: Dataset, rows: Array) -> bool:
        bounds = data.y[:, rows].T
        ends = bounds[bounds[:, 1] < np.inf, 1]
        return bool(weight_at_risk(bounds, np.ones(len(bounds)), ends, after=True).any())

    def outcomes_only(self, data: Dataset) -> Dataset:
        return replace(data, y=data.y[:2])

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        if hasattr(inputs.X, "__dask_graph__") or hasattr(inputs.y, "__dask_graph__"):
            raise TypeError("survival needs all the rows on one machine: call compute() on X and y")
        is_first, data = self._is_first, super().read(inputs, parallel)
        if is_first and "entry" in self.schema.names and not self._names[2:]:
            diagnostics.warn(
                "X's column 'entry' is read as a feature: if it is the time from which a row is at "
                "risk, move it to y, and otherwise rename it"
            )
        return data

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        bounds = Outcomes(checked.y, self._names).intervals(checked.rows)
        upper, is_bracketed = bounds[:, 1], outcomes.is_bracketed(bounds)
        if (upper == np.inf).all():
            raise ValueError("y has no event, as every row is censored: there is nothing to learn")
        if self._is_first:
            self._is_first, self.config = False, self._settled(bool(is_bracketed.any()))
            self._notes = {"roles": {"entry": self._names[2]}} if self._names[2:] else {}
        if self.config.loss == "cox":
            advice = "loss='cox' cannot take left or interval censoring; use loss='aft'"
            targets.reject(is_bracketed, upper, "upper", advice, checked.rows)
        else:
            advice = "loss='aft' needs each event after time zero; give it a small positive time"
            name = "upper" if self._names[:2] == outcomes.BOUNDED else "time"
            targets.reject(upper == 0, upper, name, advice, checked.rows)
        return replace(checked, y=bounds)

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        bounds, scores, weight = data.y.T, ensemble.scores(data)[0], data.weigh(np.ones(len(data)))
        horizon, distribution = horizon_of(bounds), self.config.distribution
        if self.config.loss == "cox":
            steps = pooled_steps(bounds, cumulative_hazard(bounds, scores, weight)[1], horizon)
            baseline = BaselineSurvival("weibull", 1.0, horizon, *steps)
        else:
            fitted = AcceleratedFailureTime(distribution).scale(bounds, scores, weight)
            scale = self._held_out_scale(report) or fitted
            shift = LIFETIMES[distribution].mean * (scale - fitted)  # keeps the mean log time
            baseline = BaselineSurvival(distribution, scale, horizon, shift=shift)
        return replace(super().model(ensemble, report, data), baseline=baseline, notes=self._notes)

    def _dataset(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        inputs = inputs.read()
        cells, self._names = Outcomes.find(inputs.y)
        return super()._dataset(replace(inputs, y=cells), parallel)

    def _settled(self, has_brackets: bool) -> Config:
        config, earlier = self.config, self._model.baseline if self._model else None
        if earlier is not None:
            had = {"loss": "aft", "distribution": earlier.distribution}
            had = had if earlier.times is None else {"loss": "cox"}
            config = config.fill(**had)
            if any(getattr(config, name) != value for name, value in had.items()):
                raise ValueError("warm_start needs the same loss and distribution as the first fit")
        is_named = not config.is_auto("distribution")
        config = config.fill(loss="aft" if has_brackets or is_named else "cox")
        if survival_loss(config.loss, config.distribution).name == "cox":
            if is_named:
                raise ValueError("loss='cox' assumes no distribution: drop it, or use loss='aft'")
            return config
        config = config.fill(distribution="lognormal")
        own = AcceleratedFailureTime(config.distribution)

        def scale(y: Any, risks: Array, sample_weight: Array | None = None) -> float:
            weight = np.ones(len(y)) if sample_weight is None else sample_weight
            return own.scale(np.column_stack([y[name] for name in y.dtype.names]), risks, weight)

        given = config.eval_metric or "loss"
        metrics = given if isinstance(given, list | tuple) else [given]
        return replace(config, eval_metric=[*metrics, Metric(scale, False, "scale")])

    def _held_out_scale(self, report: FitReport) -> float | None:
        """On the rows that chose the round. On training rows it shrinks as the trees overfit."""
        scores, config = report.validation_scores, self.config
        if not scores or not (config.is_auto("n_estimators") or config.early_stopping_rounds):
            return None
        curves = next(reversed(report.evals_result.values()))
        nearest = np.abs(np.subtract(curves[scores["metric"]], scores["model"])).argmin()
        return curves["scale"][nearest]
