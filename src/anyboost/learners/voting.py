"""The learners of discrete AdaBoost, Arc-x4 and DOOM II: how each picks a round's classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import Fitter, Learner, Targets
from anyboost.learners.voters import ForeignVoter, TreeVoter
from anyboost.losses.margin import SigmoidCost
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import derive
from anyboost.tree.settings import TreeSettings

_DRAWS = 25  # an unlucky resample is not the end of a fit
_ROUNDING = 1e-12  # AdaBoost leaves its latest classifier at chance, give or take this
_TILTS = 2.0 ** (2.0 ** np.arange(-4, 5.5, 0.5))  # from 1.04 to 4e9


@dataclass
class Voting(Learner):
    """Fits a classifier with the weights that a `VotingCost` has put in the gradient."""

    classes: int
    base: Any  # tree settings, or a scikit-learn classifier
    resample: bool

    def start(self, data: Dataset, targets: Targets) -> "VotingFitter":
        return VotingFitter(self, data, targets)


class VotingFitter(Fitter):
    error: float  # the latest classifier's, under the weights of its round

    def __init__(self, learner: Voting, data: Dataset, targets: Targets) -> None:
        kind = TreeVoter if isinstance(learner.base, TreeSettings) else ForeignVoter
        self.voter = kind(data, learner.classes, learner.base, learner.resample)
        self.data, self.classes, self._gradient = data, learner.classes, targets.gradient

    def fit(self, seed: int) -> Any:
        weights = np.abs(self._gradient.sum(axis=0))
        return self.choose(weights, seed)

    def choose(self, weights: Array, seed: int) -> Any:
        term, labels = self.voter.vote(weights, seed)
        self.judge(labels, weights)
        return term

    def judge(self, labels: Array, weights: Array) -> None:
        self.wrong = labels != self.data.y
        self.error = float(self.data.team.sum(weights * self.wrong)) / self.data.total_rows

    def add_latest(self, term: Any, scores: Array) -> None:
        self.voter.add_latest(term, scores)

    def follow(self, data: Dataset) -> Callable[[Any, Array], None]:
        return self.voter.follow(data)


class BetterThanChance(Voting):
    """Ends the fit after a perfect classifier, or at one that is no better than chance."""

    def start(self, data: Dataset, targets: Targets) -> VotingFitter:
        return _BetterThanChance(self, data, targets)


class _BetterThanChance(VotingFitter):
    error = 1.0

    def choose(self, weights: Array, seed: int) -> Any:
        if self.error == 0:
            return None
        for draw in range(_DRAWS if self.voter.resamples else 1):
            term = super().choose(weights, derive(seed, draw))
            if self.error < 1 - 1 / self.classes - _ROUNDING:
                return term
        return None


@dataclass
class WithoutFirst(Voting):
    """Keeps the first classifier, a local minimum, out of the choice until the cost is lower."""

    cost: SigmoidCost

    def start(self, data: Dataset, targets: Targets) -> VotingFitter:
        return _WithoutFirst(self, data, targets)


class _WithoutFirst(VotingFitter):
    def __init__(self, learner: WithoutFirst, data: Dataset, targets: Targets) -> None:
        super().__init__(learner, data, targets)
        self._cost = learner.cost
        self._first_wrong: Array | None = None
        self._last_tilt = 0

    def choose(self, weights: Array, seed: int) -> Any:
        term = super().choose(weights, seed)
        if self._first_wrong is None:
            self._first_wrong = self.wrong
        elif not self._cost.beat_first_round and self._is_first():
            return self._another(weights, seed)
        return term

    def _is_first(self) -> bool:
        return not self.data.team.count(np.count_nonzero(self.wrong != self._first_wrong))

    def _another(self, weights: Array, seed: int) -> Any:
        """Make the first classifier's mistakes ever dearer, until the learner gives it up."""
        for place in range(max(self._last_tilt - 1, 0), len(_TILTS)) if self.error else ():
            tilted = np.where(self.wrong, _TILTS[place] * weights, weights)
            tilted *= self.data.total_rows / self.data.team.sum(tilted)
            term, labels = self.voter.vote(tilted, derive(seed, place))
            self.judge(labels, weights)
            if not self._is_first():
                self._last_tilt = place
                return term
        return None
