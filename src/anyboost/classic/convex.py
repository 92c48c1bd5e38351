"""Arc-x4 and DOOM II, whose score F is a convex combination of votes.

Each round of Arc-x4 (Breiman 1996)

1. weights each row by 1 + m⁴, where m counts the classifiers that got it wrong (`ArcingCost`);
2. draws as many rows as there are by those weights, and fits a classifier (`VotingFitter`);
3. gives that classifier one vote, as all the others have (`ConvexStep`).

DOOM II (Mason, Baxter, Bartlett and Frean 2000) descends the cost 1 - tanh(λyF) of two classes,
whose votes are ±1. Each round

1. weights each row by 1 - tanh²(λyF), which gives up on rows far on the wrong side (`SigmoidCost`);
2. fits a classifier to those weights. The first one tends to be a local minimum, so it is barred
   until the cost is lower than after round one (`_WithoutFirst`);
3. gives it a small fixed coefficient, where the first has one (`_DoomStep`).
"""

from dataclasses import dataclass, replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.classic.voting import MarginCost, VoteStep, VotingFitter, WeakLearner, relative_exp
from anyboost.data.table import Dataset
from anyboost.learners.base import SimpleLearner, Targets, Term
from anyboost.parallel import portable
from anyboost.parallel.random import derive
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

STEEPNESSES = (4.0, 7.0, 2.0, 12.0, 20.0)  # to try on validation data; the earliest wins a tie
_LOG_LOG_PENALTIES = np.arange(-4, 5.5, 0.5)  # in base 2: the penalties go from 1.04 to 4e9
# Small nodes have many splits that are equally good. Always taking the first column's would make
# the trees alike, so this much noise breaks the ties.
_TIE_NOISE = 1e-7


class ConvexStep(VoteStep):
    """A convex combination of votes: the first counts one, and each later one the learning rate."""

    def coefficient(self, fitter: VotingFitter, earlier_rounds: int) -> float:
        self.divisor = 1.0 + self.learning_rate * earlier_rounds
        return self.learning_rate if earlier_rounds else 1.0


def arc_x4(classes: int, weak: WeakLearner, earlier_rounds: int) -> Method:
    """Return the parts of one run."""
    if isinstance(weak.model, TreeSettings):
        weak = weak._replace(model=replace(weak.model, split_noise=_TIE_NOISE))
    voting = SimpleLearner(VotingFitter, classes=classes, weak=weak)
    return Method(ArcingCost(classes, earlier_rounds), voting, ConvexStep(1.0), from_zero=True)


@dataclass
class ArcingCost(MarginCost):
    """Arc-x4's weights. Scores are means of votes, so they tell how many of them missed a row."""

    earlier_rounds: int = 0
    name = "arc_x4"
    link = "shares"

    def refresh(self, data: Dataset, scores: Array) -> None:
        self._misses = np.rint(self.earlier_rounds * self._missed_share(data, scores))
        self.earlier_rounds += 1

    def row_weights(self, data: Dataset, scores: Array) -> Array:
        return 1 + np.square(np.square(self._misses))

    def values(self, data: Dataset, scores: Array) -> Array:
        """Return the cost whose slope the weights approach (Mason, Baxter, Bartlett and Frean)."""
        missed = self._missed_share(data, scores)
        return np.square(np.square(missed)) * missed

    def _missed_share(self, data: Dataset, scores: Array) -> Array:
        return (1 - self.true_scores(data, scores)) / (2 if len(scores) == 1 else 1)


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
        return relative_exp(exponents) / np.square(1 + portable.exp(exponents))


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
        elif not self._cost.beat_first_round and np.array_equal(self.wrong, self._first_wrong):
            return self._another(weights, seed)
        return term

    def _another(self, weights: Array, seed: int) -> Term | None:
        """Raise the weights of the first classifier's mistakes until the learner gives it up."""
        penalties = portable.exp2(portable.exp2(_LOG_LOG_PENALTIES))
        for place in range(max(self._last_penalty - 1, 0), len(penalties)) if self.error else ():
            raised = np.where(self.wrong, penalties[place] * weights, weights)
            raised *= self.data.total_rows / self.data.parallel.sum(raised)
            term, labels = self.voter.vote(raised, derive(seed, place))
            self.set_error(labels, weights)
            if (self.wrong != self._first_wrong).any():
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
