"""The learner of Real and Gentle AdaBoost, whose votes are as large as it is confident.

Each score has its own fit, of one class against the rest. Gentle AdaBoost votes the weighted mean
of y = ±1. Real AdaBoost votes half the log-odds that this mean stands for.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from anyboost.data.table import Dataset
from anyboost.learners.base import Fitter, Learner, Targets
from anyboost.learners.foreign import ForeignFitter, ForeignTerm
from anyboost.learners.resampling import draw_counts
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import derive
from anyboost.tree.settings import TreeSettings

_SMOOTHING = 0.5  # added to each class's weight in a leaf, where the average row weighs one


@dataclass
class Confident(Learner):
    base: Any  # tree settings, or a scikit-learn estimator
    resample: bool
    log_odds: bool

    def start(self, data: Dataset, targets: Targets) -> Fitter:
        kind = _Trees if isinstance(self.base, TreeSettings) else _Foreign
        return kind(self, data, targets.gradient)


class _Trees(TreeFitter):
    def __init__(self, learner: Confident, data: Dataset, gradient: Array) -> None:
        self._given, self._log_odds = gradient, learner.log_odds
        self._signed, self._weights = np.zeros_like(gradient), np.zeros_like(gradient)
        selected = np.ones(len(data), bool) if learner.resample else None
        super().__init__(data, Targets(self._signed, self._weights, selected), learner.base)

    def fit(self, seed: int) -> TreeTerm:
        np.abs(self._given, out=self._weights)
        if self.targets.selected is not None:
            for line, weights in enumerate(self._weights):
                weights[:] = draw_counts(self.data, weights, derive(seed, line))
            self._weights.any(axis=0, out=self.targets.selected)
        np.copysign(self._weights, self._given, out=self._signed)
        term = TreeTerm(self.grower.grow(seed))
        pull, total = self.sums(self.grower.peaks)
        if self._log_odds:
            values = np.arctanh(-pull / (total + 2 * _SMOOTHING))
        else:
            values = (-pull / np.maximum(total, 1e-300)).clip(-1, 1)
        self.set_values(term, values)
        return term


@dataclass(kw_only=True)
class ConfidenceTerm(ForeignTerm):
    """Of estimators that were fitted to ±1."""

    shrinkage: float | None  # of the mean before it becomes log-odds; None keeps the mean

    def outputs(self, matrix: Any) -> Array:
        means = np.array([_mean(model, matrix) for model in self.models]).clip(-1, 1)
        if np.isnan(means).any():
            raise ValueError(f"the learner {type(self.models[0]).__name__} predicted NaN")
        return means if self.shrinkage is None else np.arctanh(means * self.shrinkage)


def _mean(model: Any, matrix: Any) -> Array:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(matrix) @ np.asarray(model.classes_, float)
    return np.ravel(model.predict(matrix))


class _Foreign(ForeignFitter):
    def __init__(self, learner: Confident, data: Dataset, gradient: Array) -> None:
        super().__init__(learner.base, data, resample=learner.resample)
        base, self._gradient = learner.base, gradient
        classifies = hasattr(base, "__sklearn_tags__") and is_classifier(base)
        if classifies and not hasattr(base, "predict_proba"):
            raise ValueError(
                f"learner={type(base).__name__} has no predict_proba, which this variant needs: "
                "use variant='discrete'"
            )
        # As if all the rows were in one leaf.
        self._shrinkage = len(data) / (len(data) + 2 * _SMOOTHING) if learner.log_odds else None

    def fit(self, seed: int) -> ConfidenceTerm:
        models = [
            self.fit_copy(np.where(np.signbit(line), 1, -1), np.abs(line), derive(seed, number))
            for number, line in enumerate(self._gradient)
        ]
        return ConfidenceTerm(self.design, models, shrinkage=self._shrinkage)
