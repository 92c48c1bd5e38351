"""Classifiers of weighted rows, whose terms are votes: ±1 for two classes, otherwise one-hot."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from anyboost.data.table import Dataset
from anyboost.learners.base import Targets
from anyboost.learners.foreign import ForeignFitter, VoteTerm, plain_votes
from anyboost.learners.resampling import draw_counts
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.runtime.arrays import Array
from anyboost.tree.grower import Grower
from anyboost.tree.settings import TreeSettings


class TreeVoter(TreeFitter):
    """A stump minimises the weighted 0-1 error. Larger trees use the Gini index, as a split that
    changes no vote yet may be what later ones need."""

    def __init__(self, data: Dataset, classes: int, settings: TreeSettings, resample: bool) -> None:
        self._labels, self._votes = data.y.astype(np.intp), plain_votes(classes)
        self._true_votes = self._votes[:, self._labels]
        self.is_stump = settings.max_leaves == 2 or settings.max_depth == 1
        shape = self._true_votes.shape
        targets = Targets(
            np.zeros(shape),
            None if self.is_stump else np.zeros(shape),
            np.ones(len(data), bool) if resample else None,
        )
        super().__init__(data, targets, replace(settings, votes=self.is_stump))

    @property
    def resamples(self) -> bool:
        return self.targets.selected is not None

    def make_grower(self) -> Grower:
        targets = self.targets
        return Grower(
            self.data, self.binned, self.settings, targets.gradient, targets.curvature,
            targets.selected, channels=len(targets.gradient),
        )  # fmt: skip

    def vote(self, weights: Array, seed: int) -> tuple[TreeTerm, Array]:
        """A term with a coefficient of one, and the class that it gives each training row."""
        targets, classes = self.targets, self._votes.shape[1]
        if targets.selected is not None:
            weights = draw_counts(self.data, weights, seed)
            np.greater(weights, 0, out=targets.selected)
        np.multiply(self._true_votes, weights, out=targets.gradient)
        if targets.curvature is not None:
            targets.curvature[:] = weights
        term = TreeTerm(self.grower.grow(seed))
        leaves, size = self.leaf_of_row[0].astype(np.intp), len(term.forest.leaf_rows)
        totals = self.data.team.sum(weights, leaves * classes + self._labels, size * classes)
        winners = totals.reshape(size, classes).argmax(axis=1)
        self.set_values(term, self._votes[:, winners])
        return term, winners[leaves]


class ForeignVoter(ForeignFitter):
    def __init__(self, data: Dataset, classes: int, estimator: Any, resample: bool) -> None:
        super().__init__(estimator, data, resample=resample)
        if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
            raise ValueError(
                f"learner={type(estimator).__name__} is a regressor, but this method counts votes "
                "for classes: pass a classifier, or use AnyBoostClassifier"
            )
        self._votes = plain_votes(classes)

    def vote(self, weights: Array, seed: int) -> tuple[VoteTerm, Array]:
        term = self.fit_vote(weights, self._votes, seed)
        assert term is not None  # some row has weight
        votes = self.outputs(term)
        return term, votes[0] > 0 if len(votes) == 1 else votes.argmax(axis=0)
