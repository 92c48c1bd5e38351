"""The survival estimator."""

from typing import Any

from anyboost import scoring
from anyboost.estimators import allowed
from anyboost.estimators.base import delegate
from anyboost.estimators.general import AnyBoostOrGlassBox
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.losses.survival import LIFETIMES
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs


@estimator_class
class AnyBoostSurvival(AnyBoostOrGlassBox):
    """Gradient boosting for the time to an event, which some rows have not had yet.

    `y` is a table with the columns `time` and `event`, or `lower` and `upper`, or scikit-survival's
    record array. A further column `entry`, or `start`, is the time from which a row is at risk.
    `predict` gives a risk, higher for an earlier event.

    Examples
    --------
    >>> from anyboost import AnyBoostSurvival
    >>> X = {"age": [40, 60, 80] * 40}
    >>> y = {"time": [9, 5, 1, 8, 6, 2] * 20, "event": [False, True, True, True, False, True] * 20}
    >>> model = AnyBoostSurvival().fit(X, y)
    >>> model.predict_survival({"age": [40, 80]}, times=[3]).round().tolist()
    [[1.0], [0.0]]
    """

    loss: Any = parameter("auto", allowed.checked_later("'auto', 'cox', 'aft'"))
    """The loss "cox" fits proportional hazards, and "aft" an accelerated failure time. "auto" is
    "cox", unless some rows are left- or interval-censored or a `distribution` is named."""

    distribution: str = parameter("auto", allowed.one_of("auto", *LIFETIMES))
    """The distribution of a row's time under "aft". "auto" is "lognormal"."""

    task = "survival"

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Harrell's concordance index: how often, of two rows, the riskier had its event first."""
        return self.reduce_rows(scoring.score, Inputs(X, y, sample_weight, offset))

    predict_survival = delegate(Model.predict_survival)
