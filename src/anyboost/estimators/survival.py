"""The survival estimator."""

from dataclasses import dataclass
from typing import Any

from anyboost.estimators.base import delegate
from anyboost.estimators.docstrings import inherit_docstring
from anyboost.estimators.general import AnyBoost
from anyboost.metrics.survival import concordance_score
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs


@inherit_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostSurvival(AnyBoost):
    """Gradient boosting for the time to an event, which some rows have not had yet.

    `y` is a table with the columns `time` and `event`, or `lower` and `upper`, or scikit-survival's
    record array. A further column `entry`, or `start`, is the time from which a row is at risk.
    `predict` gives a risk, higher for an earlier event. See docs/survival.md.

    Parameters
    ----------
    loss : {"auto", "cox", "aft"}
        Proportional hazards, or accelerated failure time. "auto" is "cox", unless some rows are
        left- or interval-censored or a `distribution` is named.
    distribution : {"auto", "lognormal", "loglogistic", "weibull"}
        That of a row's time under "aft". "auto" is "lognormal".

    Examples
    --------
    >>> from anyboost import AnyBoostSurvival
    >>> X = {"age": [40, 60, 80] * 40}
    >>> y = {"time": [9, 5, 1, 8, 6, 2] * 20, "event": [False, True, True, True, False, True] * 20}
    >>> model = AnyBoostSurvival().fit(X, y)
    >>> model.predict_survival({"age": [40, 80]}, times=[3]).round().tolist()
    [[1.0], [0.0]]
    """

    distribution: str = "auto"

    task = "survival"

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Harrell's concordance index: how often, of two rows, the riskier had its event first."""
        given = Inputs(X, y, sample_weight, offset)
        given.warn_if_shuffled()
        given = given.read()
        risks = self.predict(given.X, offset=given.offset)
        return concordance_score(given.y, risks, sample_weight=given.sample_weight)

    predict_survival = delegate(Model.predict_survival)
