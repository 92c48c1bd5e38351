"""From the `loss` parameter to an objective."""

import copy
from typing import Any, cast

from anyboost.losses.base import Objective
from anyboost.losses.classification import Exponential, Logistic, Softmax
from anyboost.losses.custom import CustomLoss
from anyboost.losses.deviance import Gamma, Poisson, Tweedie
from anyboost.losses.protocol import is_custom
from anyboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError

REGRESSION: dict[str, Any] = {
    kind.name: kind
    for kind in (SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie)
}
CLASSIFICATION = ("log_loss", "exponential")
RANKING = ("lambdamart", "qbrank")

_PEER_SPELLINGS = {
    "squared_error": "l2 ls mse rmse regression reg:squarederror least_squares",
    "absolute_error": "l1 lad mae regression_l1 reg:absoluteerror",
    "log_loss": "logistic logloss binary multiclass softmax deviance bernoulli cross_entropy "
    "binary:logistic multi:softprob multi:softmax",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "quantile": "pinball reg:quantileerror",
    "lambdamart": "lambdarank rank:ndcg yetirank",
}


def _unknown(loss: Any, names: Any) -> ValueError:
    ours = [n for n in names if str(loss).lower() in [n, *_PEER_SPELLINGS.get(n, "").split()]]
    advice = f"we call it {ours[0]!r}" if ours else f"use one of {', '.join(map(repr, names))}"
    return ValueError(f"loss={loss!r} is not a loss of this estimator: {advice}")


def regression_loss(loss: Any, quantile: Any) -> Objective:
    if is_custom(loss):
        return CustomLoss(loss)
    if quantile is not None and loss in ("auto", "squared_error", "quantile"):
        if loss == "squared_error":
            raise ValueError("quantile is set but loss='squared_error': use loss='quantile'")
        return Quantile(quantile)
    if isinstance(loss, tuple(REGRESSION.values())):
        return cast(Objective, copy.copy(loss))
    if isinstance(loss, str) and loss in (*REGRESSION, "auto"):
        return REGRESSION.get(loss, SquaredError)()
    raise _unknown(loss, REGRESSION)


def classification_loss(loss: Any, classes: int) -> Objective:
    if is_custom(loss):
        return CustomLoss(loss, classes)
    if loss in ("auto", "log_loss"):
        return Logistic() if classes == 2 else Softmax(classes)
    if loss == "exponential":
        if classes > 2:
            raise ValueError(
                f"loss='exponential' is for two classes, but y has {classes}: use 'log_loss'"
            )
        return Exponential()
    raise _unknown(loss, CLASSIFICATION)


def ranking_loss(loss: Any, choices: tuple[Objective, ...]) -> Objective:
    by_name = {choice.name: choice for choice in choices}
    if isinstance(loss, str) and loss in by_name:
        return by_name[loss]
    raise _unknown(loss, by_name)
