"""The regressor."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sklearn.base import RegressorMixin

from anyboost.data.targets import as_numbers
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.inputs import Checked
from anyboost.formats.model import require
from anyboost.losses.base import Objective
from anyboost.losses.links import INVERSE_LINKS
from anyboost.losses.registry import regression_loss
from anyboost.runtime.arrays import Array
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
        self._loss().check(y, checked.rows)
        return replace(checked, y=y)

    def _check_loaded(self) -> None:
        require(self._ensemble.link in ("identity", "log", "sigmoid", "sorted"), "link")

    def _predictions(self, scores: Array) -> Array:
        predictions = INVERSE_LINKS[self._ensemble.link](scores)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions
