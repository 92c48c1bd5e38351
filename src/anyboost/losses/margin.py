"""The costs of the voting methods, whose derivatives say how much weight each row deserves.

Two classes have one score, to which a vote adds ±1. More classes have a score each: their votes.
"""

from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.runtime.arrays import Array

_LARGEST_EXPONENT = 200.0
_LEAST_EXPONENT = -300.0  # squares of weights stay normal numbers


def _relative(data: Dataset, exponents: Array) -> Array:
    """exp, scaled so that each line peaks at one: margins grow without limit."""
    top = data.team.maximum(exponents.max(axis=-1, initial=-np.inf, keepdims=True))
    return np.exp(np.maximum(exponents - top, _LEAST_EXPONENT))


@dataclass
class VotingCost(Objective):
    """The gradient is minus a vote for the true class, times weights that have a mean of one."""

    classes: int
    metric = "error"
    has_hessian = False

    def prepare(self, data: Dataset) -> int:
        return 1 if self.classes == 2 else self.classes

    def emphasis(self, data: Dataset, scores: Array) -> Array:
        """The rows' weights, on any scale."""
        raise NotImplementedError

    def true_votes(self, data: Dataset, lines: int) -> Array:
        if lines == 1:
            return 2 * data.y[None] - 1
        return data.y == np.arange(lines)[:, None]

    def support(self, data: Dataset, scores: Array) -> Array:
        """The true class's score."""
        if len(scores) == 1:
            return (2 * data.y - 1) * scores[0]
        return scores[data.y.astype(np.intp), np.arange(len(data))]

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        weights = data.weigh(self.emphasis(data, scores))
        scale = -data.total_rows / np.asarray(data.team.sum(weights))[..., None]
        np.multiply(self.true_votes(data, len(scores)), weights * scale, out=gradient)


class ExponentialCost(VotingCost):
    """Discrete AdaBoost's and SAMME's."""

    name = "exponential"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.link = "half_logit" if classes == 2 else "softmax"

    def _exponents(self, data: Dataset, scores: Array) -> Array:
        return (0 if len(scores) == 1 else scores.mean(axis=0)) - self.support(data, scores)

    def values(self, data: Dataset, scores: Array) -> Array:
        return np.exp(np.minimum(self._exponents(data, scores), _LARGEST_EXPONENT))

    def emphasis(self, data: Dataset, scores: Array) -> Array:
        return _relative(data, self._exponents(data, scores))


class ExponentialCosts(VotingCost):
    """Real and Gentle AdaBoost's: each score sets one class against the rest."""

    name = "exponential"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.link = "half_logit" if classes == 2 else "against_rest"

    def true_votes(self, data: Dataset, lines: int) -> Array:
        return 2.0 * (super().true_votes(data, lines) > 0) - 1

    def _exponents(self, data: Dataset, scores: Array) -> Array:
        return -self.true_votes(data, len(scores)) * scores

    def values(self, data: Dataset, scores: Array) -> Array:
        return np.exp(np.minimum(self._exponents(data, scores), _LARGEST_EXPONENT))

    def emphasis(self, data: Dataset, scores: Array) -> Array:
        return _relative(data, self._exponents(data, scores))


@dataclass
class ArcingCost(VotingCost):
    """Arc-x4's. Scores are means of votes, so they tell how many classifiers missed a row."""

    rounds: int = 0  # before the next one
    name = "arc_x4"
    link = "shares"

    def refresh(self, data: Dataset, scores: Array) -> None:
        self._misses = np.rint(self.rounds * self._missed_share(data, scores))
        self.rounds += 1

    def _missed_share(self, data: Dataset, scores: Array) -> Array:
        return (1 - self.support(data, scores)) / (2 if len(scores) == 1 else 1)

    def values(self, data: Dataset, scores: Array) -> Array:
        """The cost whose slope Arc-x4's weights approach (Mason, Baxter, Bartlett and Frean)."""
        return self._missed_share(data, scores) ** 5

    def emphasis(self, data: Dataset, scores: Array) -> Array:
        return 1 + np.square(np.square(self._misses))


@dataclass
class SigmoidCost(VotingCost):
    """DOOM II's: 1 - tanh(steepness * margin)."""

    steepness: float = 4.0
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
        exponents = 2 * self.steepness * self.support(data, scores)
        return 2 / (1 + np.exp(np.minimum(exponents, _LARGEST_EXPONENT)))

    def emphasis(self, data: Dataset, scores: Array) -> Array:
        # 1 - tanh² would round to zero for every row once the steepness passes 19.
        exponents = -2 * self.steepness * np.abs(scores[0])
        return _relative(data, exponents) / np.square(1 + np.exp(exponents))
