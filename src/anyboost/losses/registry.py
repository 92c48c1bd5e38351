"""From the `loss` parameter to an objective. A new built-in loss is listed here."""

import copy
from collections.abc import Callable, Collection, Sequence

from anyboost.losses.base import Objective
from anyboost.losses.classification import Exponential, Logistic, Softmax
from anyboost.losses.custom import CustomLoss
from anyboost.losses.deviance import Deviance, Tweedie
from anyboost.losses.distributions import DISTRIBUTIONS
from anyboost.losses.labels import CrossEntropy, MultiLabel, Ordinal
from anyboost.losses.protocol import Loss, is_custom
from anyboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from anyboost.losses.survival import AcceleratedFailureTime, Cox


def _through_protocol(name: str, kind: type[Loss]) -> Callable[[], Objective]:
    return lambda: CustomLoss(kind(), name=name)


REGRESSION: dict[str, Callable[[], Objective]] = {
    **{kind.name: kind for kind in (SquaredError, AbsoluteError, Huber, Quantile)},
    "poisson": lambda: Deviance("poisson", power=1.0),
    "gamma": lambda: Deviance("gamma", power=2.0),
    "tweedie": Tweedie,
    **{name: _through_protocol(name, kind) for name, kind in DISTRIBUTIONS.items()},
    "cross_entropy": _through_protocol("cross_entropy", CrossEntropy),
}
CLASSIFICATION = ("log_loss", "exponential", "ordinal")
RANKING = ("lambdamart", "qbrank")
SURVIVAL = ("cox", "aft")

_PEER_SPELLINGS = {
    "squared_error": "l2 ls mse rmse regression reg:squarederror least_squares",
    "absolute_error": "l1 lad mae regression_l1 reg:absoluteerror",
    "log_loss": "logistic logloss binary multiclass softmax deviance bernoulli cross_entropy "
    "binary:logistic multi:softprob multi:softmax",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "cross_entropy": "xentropy crossentropy reg:logistic",
    "normal": "gaussian norm rmsewithuncertainty",
    "lognormal": "log_normal lognorm",
    "student_t": "t student studentt",
    "negative_binomial": "nbinom negbin negativebinomial",
    "quantile": "pinball reg:quantileerror",
    "lambdamart": "lambdarank rank:ndcg yetirank",
    "cox": "coxph survival:cox",
    "aft": "survival:aft survivalaft",
}


def _unknown(loss: object, names: Collection[str]) -> ValueError:
    ours = [n for n in names if str(loss).lower() in [n, *_PEER_SPELLINGS.get(n, "").split()]]
    advice = f"we call it {ours[0]!r}" if ours else f"use one of {', '.join(map(repr, names))}"
    return ValueError(f"loss={loss!r} is not a loss of this estimator: {advice}")


def regression_loss(loss: object, quantile: float | Sequence[float] | None) -> Objective:
    if is_custom(loss):
        return CustomLoss(loss)
    if quantile is not None and loss in ("auto", "squared_error", "quantile"):
        if loss == "squared_error":
            raise ValueError("quantile is set but loss='squared_error': use loss='quantile'")
        return Quantile(quantile)
    if isinstance(loss, Objective) and loss.name in REGRESSION:
        return copy.copy(loss)
    if isinstance(loss, str) and loss in (*REGRESSION, "auto"):
        return REGRESSION.get(loss, SquaredError)()
    raise _unknown(loss, REGRESSION)


def classification_loss(loss: object, classes: int) -> Objective:
    """Return the objective for so many `classes`, where 0 means many labels."""
    if is_custom(loss):
        return CustomLoss(loss, classes)
    if not classes:
        if loss not in ("auto", "log_loss"):
            raise ValueError(f"loss={loss!r} is not for a y of many labels: use 'log_loss'")
        return CustomLoss(MultiLabel(), classes, "log_loss")
    if loss == "ordinal" and classes > 2:
        return CustomLoss(Ordinal(classes), classes, "ordinal")
    if loss in ("auto", "log_loss", "ordinal"):
        return Logistic() if classes == 2 else Softmax(classes)
    if loss == "exponential":
        if classes > 2:
            raise ValueError(
                f"loss='exponential' is for two classes, but y has {classes}: use 'log_loss'"
            )
        return Exponential() if classes == 2 else Softmax(classes)  # one class needs one output
    raise _unknown(loss, CLASSIFICATION)


def survival_loss(loss: object, distribution: str) -> Objective:
    if not isinstance(loss, str) or loss not in SURVIVAL:
        raise _unknown(loss, SURVIVAL)
    return CustomLoss(Cox() if loss == "cox" else AcceleratedFailureTime(distribution), name=loss)


def ranking_loss(loss: object, choices: tuple[Objective, ...]) -> Objective:
    if not isinstance(loss, str) or loss not in RANKING:
        raise _unknown(loss, RANKING)
    return next(choice for choice in choices if choice.name == loss)
