"""From raw scores, shaped (rows, outputs), to predictions or class probabilities."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from anyboost.runtime.arrays import Array


def _two_classes(scores: Array) -> Array:
    return expit(scores * (-1.0, 1.0))


def _softmax(scores: Array) -> Array:
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "log": np.exp,
    "sorted": lambda scores: np.sort(scores, axis=1),  # quantiles in order, so none cross
    "logit": _two_classes,
    "half_logit": lambda scores: _two_classes(2 * scores),
    "softmax": _softmax,
}
