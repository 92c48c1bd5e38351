"""DOOM II (Mason, Baxter, Bartlett and Frean 2000), for two classes.

It descends the cost 1 - tanh(λyF), where F is a convex combination of ±1 classifiers. Each round

1. weights each row by 1 - tanh²(λyF), which gives up on rows far on the wrong side (`SigmoidCost`);
2. fits a classifier to those weights. The first one tends to be a local minimum, so it is barred
   until the cost is lower than after round one (`_WithoutFirst`);
3. gives it a small fixed coefficient, where the first has one (`_DoomStep`).
"""

from dataclasses import dataclass

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.classic.voting import ConvexStep, MarginCost, VotingFitter, WeakLearner, relative_exp
from anyboost.data.table import Dataset
from anyboost.learners.base import SimpleLearner, Targets, Term
from anyboost.parallel import portable
from anyboost.parallel.random import derive
from anyboost.utils.arrays import Array

STEEPNESSES = (4.0, 7.0, 2.0, 12.0, 20.0)  # to try on validation data; the earliest wins a tie

_LOG_LOG_PENALTIES = np.arange(-4, 5.5, 0.5)  # in base 2: the penalties go from 1.04 to 4e9


def doom2(classes: int, steepness: float, weak: WeakLearner, learning_rate: float) -> Method:
    """Return the parts of one run."""
    if classes > 2:
        raise ValueError(
            f"Only binary classification is supported by DOOM II, but y has {classes} classes: "
            "wrap it in scikit-learn's OneVsRestClassifier, or use another method"
        )
    cost = SigmoidCost(2, steepness)
    voting = SimpleLearner(_WithoutFirst, weak=weak, cost=cost)
    return Method(cost, voting, _DoomStep(learning_rate, cost), from_zero=True)


@dataclass
class SigmoidCost(MarginCost):
    """1 - tanh(λyF), where λ is the steepness."""

    steepness: float = STEEPNESSES[0]
    name = "sigmoid"
    link = "shares"

    def prepare(self, data: Dataset) -> int:
        self._costs: list[float] = []  # before the first round, and after it
        self.beat_first_round = False
        return 1

    def refresh(self, data: Dataset, scores: Array) -> None:
        if len(self._costs) < 2:
            self._costs.append(self.mean(data, scores))
        elif not self.beat_first_round:
            self.beat_first_round = self.mean(data, scores) < self._costs[1]

    def values(self, data: Dataset, scores: Array) -> Array:
        exponents = 2 * self.steepness * self.true_scores(data, scores)
        return 2 / (1 + portable.exp(np.minimum(exponents, self.largest_exponent)))

    def row_weights(self, data: Dataset, scores: Array) -> Array:
        # 1 - tanh² would round to zero for every row once the steepness passes 19.
        exponents = -2 * self.steepness * np.abs(scores[0])
        return relative_exp(data, exponents) / np.square(1 + portable.exp(exponents))


class _WithoutFirst(VotingFitter):
    """Keeps the first classifier out of the choice until the cost is lower than after it."""

    def __init__(
        self, data: Dataset, targets: Targets, weak: WeakLearner, cost: SigmoidCost
    ) -> None:
        super().__init__(data, targets, 2, weak)
        self._cost, self._last_penalty = cost, 0
        self._first_wrong: Array | None = None

    def choose(self, weights: Array, seed: int) -> Term | None:
        term = super().choose(weights, seed)
        if self._first_wrong is None:
            self._first_wrong = self.wrong
        elif not self._cost.beat_first_round and self._is_first():
            return self._another(weights, seed)
        return term

    def _is_first(self) -> bool:
        return not self.data.parallel.count(np.count_nonzero(self.wrong != self._first_wrong))

    def _another(self, weights: Array, seed: int) -> Term | None:
        """Raise the weights of the first classifier's mistakes until the learner gives it up."""
        penalties = portable.exp2(portable.exp2(_LOG_LOG_PENALTIES))
        for place in range(max(self._last_penalty - 1, 0), len(penalties)) if self.error else ():
            raised = np.where(self.wrong, penalties[place] * weights, weights)
            raised *= self.data.total_rows / self.data.parallel.sum(raised)
            term, labels = self.voter.vote(raised, derive(seed, place))
            self.set_error(labels, weights)
            if not self._is_first():
                self._last_penalty = place
                return term
        return None


class _DoomStep(ConvexStep):
    def __init__(self, learning_rate: float, cost: SigmoidCost) -> None:
        super().__init__(learning_rate)
        self._cost = cost

    def rounds_to_keep(self, ensemble: Ensemble, data: Dataset) -> int:
        """Keep only the first classifier if it was the true minimum, and was merely outvoted."""

        def error(model: Ensemble) -> float:
            return data.mean((model.predict(data.table, None, data.parallel)[:, 0] > 0) != data.y)

        is_better = self._cost.beat_first_round or error(ensemble) <= error(ensemble.first(1))
        return len(ensemble) if is_better else 1
