"""From raw scores, shaped (rows, outputs), to predictions or class probabilities."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_expit

from anyboost.runtime.arrays import Array


def _two_classes(scores: Array) -> Array:
    return expit(scores * (-1.0, 1.0))


def _softmax(scores: Array) -> Array:
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _shares(scores: Array) -> Array:
    """Of a mean of votes, which are ±1 or one-hot. Before any vote, the classes are level."""
    if scores.shape[1] == 1:
        return ((1 + scores * (-1.0, 1.0)) / 2).clip(0, 1)
    return np.where(scores.any(axis=1, keepdims=True), scores, 1 / scores.shape[1])


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "log": np.exp,
    "sigmoid": expit,
    "sorted": lambda scores: np.sort(scores, axis=1),  # quantiles in order, so none cross
    "logit": _two_classes,
    "half_logit": lambda scores: _two_classes(2 * scores),
    "softmax": _softmax,
    "shares": _shares,
    # Half the log-odds of each class against the rest: their probabilities, scaled to sum to one.
    "against_rest": lambda scores: _softmax(log_expit(2 * scores)),
}
