"""What all classifiers share, and the general one."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from anyboost.data.limits import check_scores_fit
from anyboost.data.source import listing
from anyboost.data.targets import as_weights, find_classes, number_labels
from anyboost.estimators.base import Estimator
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.inputs import Checked
from anyboost.losses.base import Objective
from anyboost.losses.links import INVERSE_LINKS
from anyboost.losses.registry import classification_loss
from anyboost.runtime.arrays import Array
from anyboost.runtime.checks import require
from anyboost.runtime.team import Team


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Estimator):
    _task: ClassVar[str] = "classification"

    def _encode_targets(self, checked: Checked, team: Team, learn: bool) -> Checked:
        if learn:
            self.classes_ = find_classes(checked.y, team, checked.rows)
            if len(self.classes_) == 1:
                only = self.classes_.tolist()[0]
                warnings.warn(f"y has one class, so every prediction is {only!r}", stacklevel=2)
        check_scores_fit(len(checked.y), len(self.classes_))
        return replace(checked, y=number_labels(checked.y, self.classes_, "y", checked.rows))

    def _check_loaded(self) -> None:
        ensemble = self._ensemble
        chances = INVERSE_LINKS[ensemble.link](np.zeros((1, len(ensemble.base))))
        require(
            chances.shape[1:] == self.classes_.shape and np.isclose(chances.sum(), 1), "classes"
        )

    def _predictions(self, scores: Array) -> Array:
        if scores.shape[1] == len(self.classes_):
            return self.classes_.take(scores.argmax(axis=1))
        return self.classes_.take(scores[:, 0] > 0)

    def _decisions(self, scores: Array) -> Array:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each class, in the order of `classes_`."""
        scores = self._scores(X, offset)
        return INVERSE_LINKS[self._ensemble.link](scores)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The raw score: one for two classes, in favour of the second; otherwise one a class."""
        return self._decisions(self._scores(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict_proba` would give after each round."""
        return map(INVERSE_LINKS[self._fitted().link], self._staged_scores(X, offset))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `decision_function` would give after each round."""
        return map(self._decisions, self._staged_scores(X, offset))


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostClassifier(Classifier, AnyBoost):
    """Gradient boosting for labels of any type.

    `loss` is "log_loss" (the default) or, for two classes, "exponential". Every parameter is
    described in docs/parameters.md.
    """

    class_weight: Any = None

    def _encode_targets(self, checked: Checked, team: Team, learn: bool) -> Checked:
        checked = super()._encode_targets(checked, team, learn)
        if self.class_weight is None:
            return checked
        labels = checked.y.astype(np.uint16)
        weight = np.ones(len(labels)) if checked.weight is None else checked.weight
        return replace(checked, weight=weight * self._class_weights(labels, weight, team)[labels])

    def _class_weights(self, labels: Array, weight: Array, team: Team) -> Array:
        classes = self.classes_.tolist()
        if self.class_weight == "balanced":
            totals = team.sum(weight, labels, len(classes))
            return totals.max() / np.where(totals > 0, totals, np.inf)
        unknown = [label for label in self.class_weight if label not in classes]
        # A fold may lack a class; a key is a mistake only if some class then has no weight.
        if unknown and not all(label in self.class_weight for label in classes):
            raise ValueError(f"class_weight names {listing(unknown)}, but y has {listing(classes)}")
        weights = [self.class_weight.get(label, 1.0) for label in classes]
        return np.asarray(as_weights(weights, len(classes), "class_weight"))

    def _loss(self) -> Objective:
        return classification_loss(self.loss, len(self.classes_))
