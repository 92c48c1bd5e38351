"""LogitBoost's step rule, which ends the fit when the training loss has converged."""

import math
from typing import TYPE_CHECKING, Any

from anyboost.boosting.steps import Step

if TYPE_CHECKING:
    from anyboost.boosting.loop import Booster

_ROUNDS_PER_CHECK = 20  # the loss costs more than a tree
_ZERO = 1e-16  # summed over the rows
_STALLED = 1e-9


class UntilConverged(Step):
    """Shrinks the term, until the loss is next to zero or no longer moves."""

    def __init__(self, learning_rate: float, uses_hessian: bool) -> None:
        super().__init__(learning_rate)
        self.uses_hessian, self._before = uses_hessian, math.inf

    def take(self, term: Any, booster: "Booster") -> bool:
        if len(booster.rounds) % _ROUNDS_PER_CHECK == 0:
            loss = booster.loss.mean(booster.data, booster.scores) * booster.data.total_rows
            if loss <= _ZERO or abs(self._before - loss) <= _STALLED * loss:
                return False
            self._before = loss
        term.scale(self.learning_rate)
        return True
