"""The regressor."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.data.targets import as_numbers, check_offset_width
from anyboost.estimators import intervals
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.inputs import Checked, Inputs
from anyboost.estimators.session import Outcome, Session
from anyboost.formats.values import NotSaved
from anyboost.losses.base import Objective
from anyboost.losses.links import INVERSE_LINKS
from anyboost.losses.registry import regression_loss
from anyboost.runtime.arrays import Array
from anyboost.runtime.checks import require
from anyboost.runtime.random import derive
from anyboost.runtime.team import Team


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostRegressor(RegressorMixin, AnyBoost):
    """Gradient boosting for one numeric target or several.

    `loss` is "squared_error" (the default), "absolute_error", "huber", "quantile", "poisson",
    "gamma", "tweedie" or your own (docs/custom.md). docs/parameters.md describes every parameter.
    """

    quantile: Any = None

    _task: ClassVar[str] = "regression"
    _several_targets: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self) -> Objective:
        return regression_loss(self.loss, self.quantile)

    def _encode_targets(self, checked: Checked, team: Team, learn: bool) -> Checked:
        y = as_numbers(checked.y, "y", checked.rows)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if not isinstance(self.loss, NotSaved):  # a loaded model can be calibrated without its loss
            self._loss().check(y, checked.rows)
        return replace(checked, y=y)

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        self._calibration: dict[str, Any] | None = None  # of the model before a warm start
        reserved = None
        if self._quantile_levels() and is_auto(self.n_estimators):
            share = intervals.reserved_share(data.total_rows)
            reserved = self._holdout(data, share, derive(session.seed, "calibration"))
        if reserved is None:
            return super()._train(session, data, watched)
        outcome = super()._train(session, data.take(~reserved), watched)
        self._calibrate_on(data.take(reserved), outcome.ensemble)
        return outcome

    def _quantile_levels(self) -> list[float]:
        levels = np.ravel(self.quantile)
        return levels.tolist() if len(levels) > 1 and self._loss().link == "sorted" else []

    def _calibrate_on(self, data: Dataset, ensemble: Ensemble) -> None:
        if data.offset is not None:
            check_offset_width(len(data.offset), len(ensemble.base))
        scores = ensemble.predict(
            data.table, None if data.offset is None else data.offset.T, data.team
        )
        levels = self._quantile_levels() if ensemble.link == "sorted" else []
        if len(np.atleast_2d(data.y)) != (1 if levels else len(ensemble.base)):
            raise ValueError("y must have the same columns as the y that the model was fitted on")
        self._calibration = intervals.measure_misses(
            data, INVERSE_LINKS[ensemble.link](scores), levels
        )

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Measure the errors on rows that the model did not train on, for `predict_interval`."""
        with self._team() as team:
            self._calibrate_with(team, Inputs(X, y, offset=offset))
        return self

    def _calibrate_with(self, team: Team, inputs: Inputs) -> None:
        ensemble = self._fitted()
        if self._used_offset and inputs.offset is None:
            raise ValueError("the model was fitted with offset=, so calibrate needs one too")
        self._calibrate_on(self._dataset(inputs, team, learn=False), ensemble)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Array:
        """Bounds, shaped (rows, 2), that hold this share of new targets.

        With several targets the shape is (rows, targets, 2).
        """
        link = self._fitted().link
        if self._calibration is None:
            raise ValueError(
                "predict_interval needs rows that the model never saw: call calibrate(X, y) with "
                "some, or fit with quantile=[0.05, 0.5, 0.95] and n_estimators='auto'"
            )
        predictions = INVERSE_LINKS[link](self._scores(X, offset))
        bounds = intervals.intervals(self._calibration, predictions, coverage)
        bounds = bounds.clip(min=0) if link == "log" else bounds
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def _check_loaded(self) -> None:
        if self._calibration is not None:
            intervals.check_calibration(self._calibration, len(self._ensemble.base))
        require(self._ensemble.link in ("identity", "log", "sigmoid", "sorted"), "link")

    def _predictions(self, scores: Array) -> Array:
        predictions = INVERSE_LINKS[self._ensemble.link](scores)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions
