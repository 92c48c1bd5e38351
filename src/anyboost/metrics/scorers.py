"""scikit-learn's scorers as metrics. They ask an estimator for predictions, so they get a proxy."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from anyboost.utils.arrays import Array

Scorer = Callable[..., float]


class _PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Its X is already its prediction."""

    def predict(self, X: Array) -> Array:
        return X


class _PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Its X is already its probabilities, (rows, classes). `scores` is (outputs, rows)."""

    def __init__(self, labels: Array, scores: Array, is_multilabel: bool) -> None:
        self.labels, self.scores, self.is_multilabel = labels, scores, is_multilabel
        # scikit-learn would take two labels for two classes, unless they are in this form.
        self.classes_ = np.eye(len(scores), dtype=int) if is_multilabel else labels

    def predict(self, X: Array) -> Array:
        return likeliest(self.labels, X, self.is_multilabel)

    def predict_proba(self, X: Array) -> Array:
        return X

    def decision_function(self, X: Array) -> Array:
        if not self.is_multilabel and 1 < len(self.scores) < len(self.labels):
            return X  # ordered classes have no score each
        return np.array(self.scores[0] if len(self.scores) == 1 else self.scores.T)


def likeliest(labels: Array, probabilities: Array, is_multilabel: bool) -> Array:
    return labels.take(probabilities > 0.5 if is_multilabel else probabilities.argmax(axis=1))


def is_scorer(function: object) -> bool:
    return hasattr(function, "set_score_request")


def name_of(scorer: object) -> str:
    """Return the name of the scorer's function, after "neg_" if the scorer negates it."""
    match = re.match(r"make_scorer\((?:functools\.)?(?:partial\()?([\w<>]+)[,)]", repr(scorer))
    return "neg_" * ("greater_is_better=False" in repr(scorer)) + (match[1] if match else "score")


def find_scorer(name: object, averages: bool) -> Scorer | None:
    """Return the scorer of this name. With `averages`, "f1" and its kin average the classes."""
    endings = ("_macro", "_ovr", "") if averages else ("",)
    known = [f"{name}{end}" for end in endings if f"{name}{end}" in get_scorer_names()]
    return get_scorer(known[0]) if known else None


@sklearn.config_context(enable_metadata_routing=True)  # or it takes no keyword but sample_weight
def apply(
    scorer: Scorer, y: Array, predicted: Array, scores: Any, labels: Any, **options: Array
) -> float:
    """Return a scorer's value for these predictions. A classifier's come with its `labels`."""
    if labels is None or scores is None:
        return scorer(_PrecomputedRegressor(), predicted, y, **options)
    return scorer(_PrecomputedClassifier(labels, scores, y.ndim == 2), predicted, y, **options)
