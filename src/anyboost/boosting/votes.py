"""The step rules of the voting methods: how much say each round's classifier has."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from anyboost.boosting.steps import Step

if TYPE_CHECKING:
    from anyboost.boosting.loop import Booster

_LEAST_ERROR = 1e-16


class VoteStep(Step):
    """Keeps each round's weighted error and coefficient."""

    def __init__(self, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.errors: list[float] = []
        self.coefficients: list[float] = []

    def coefficient(self, fitter: Any, earlier_rounds: int) -> float:
        raise NotImplementedError

    def take(self, term: Any, booster: "Booster") -> bool:
        fitter: Any = booster.fitter
        self.errors.append(fitter.error)
        self.coefficients.append(self.coefficient(fitter, len(booster.rounds)))
        term.scale(self.coefficients[-1])
        return True


class LogOdds(VoteStep):
    """AdaBoost and SAMME: the line search of the exponential loss, in closed form."""

    def coefficient(self, fitter: Any, earlier_rounds: int) -> float:
        error = max(fitter.error, _LEAST_ERROR)
        full = math.log((1 - error) / error * (fitter.classes - 1))
        return self.learning_rate * (full / 2 if fitter.classes == 2 else full)


class Convex(VoteStep):
    """A weighted mean of votes: the first counts one, and each later one the learning rate."""

    def coefficient(self, fitter: Any, earlier_rounds: int) -> float:
        self.divisor = 1.0 + self.learning_rate * earlier_rounds
        return self.learning_rate if earlier_rounds else 1.0


class Confidence(VoteStep):
    """Real and Gentle AdaBoost. A round's coefficient is the size of its largest vote."""

    def take(self, term: Any, booster: "Booster") -> bool:
        data, gradient = booster.data, booster.targets.gradient
        term.scale(self.learning_rate)
        votes = np.zeros_like(gradient)
        booster.fitter.add_latest(term, votes)
        wrong = np.abs(gradient) * ((votes > 0) != np.signbit(gradient))
        self.errors.append(float(data.team.sum(wrong).mean()) / data.total_rows)
        self.coefficients.append(float(data.team.peaks(votes).max()))
        return self.coefficients[-1] > 0
