"""Step rules: how much of a fitted term goes into the model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from anyboost.learners.base import Learner
from anyboost.losses.base import Objective

if TYPE_CHECKING:
    from anyboost.boosting.loop import Booster


class Step:
    uses_hessian = False
    divisor = 1.0  # see `Round`; raising it scales all the earlier terms down

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate

    def check(self, loss: Objective, learner: Learner) -> None:
        """Raise if the parts cannot work together."""

    def take(self, term: Any, booster: "Booster") -> bool:
        """Scale the term or set its leaves. False discards it and ends the fit."""
        raise NotImplementedError


class Fixed(Step):
    def take(self, term: Any, booster: "Booster") -> bool:
        term.scale(self.learning_rate)
        return True


class Newton(Step):
    uses_hessian = True

    def check(self, loss: Objective, learner: Learner) -> None:
        if not loss.has_hessian:
            raise ValueError(
                f"step='newton' needs a Hessian, and the {loss.name} loss has no useful one: "
                f"use step={'leaf_search' if learner.grows_trees else 'line_search'!r}"
            )

    def take(self, term: Any, booster: "Booster") -> bool:
        term.scale(self.learning_rate * booster.loss.newton_factor)
        return True


class LineSearch(Step):
    def take(self, term: Any, booster: "Booster") -> bool:
        data, selected = booster.data, booster.targets.selected
        direction = np.zeros_like(booster.scores)
        booster.fitter.add_latest(term, direction)
        coefficient = booster.loss.line_search(data, booster.scores, direction, selected)
        term.scale(self.learning_rate * max(coefficient, 0.0))
        # Without a descent direction the fit is over, unless another draw might find one.
        return coefficient > 0 or booster.is_random


class LeafSearch(Step):
    def check(self, loss: Objective, learner: Learner) -> None:
        if not learner.grows_trees:
            raise ValueError("step='leaf_search' needs the tree learner: use step='line_search'")

    def take(self, term: Any, booster: "Booster") -> bool:
        fitter: Any = booster.fitter
        loss, scores, selected = booster.loss, booster.scores, booster.targets.selected
        size = int(np.diff(term.forest.starts).max()) + 1
        values = np.empty((len(scores), size))
        for line in range(len(scores)):
            leaves = fitter.leaf_of_row[line % len(fitter.leaf_of_row)]
            values[line] = loss.leaf_values(booster.data, scores, line, leaves, size, selected)
        bound = loss.largest_step
        fitter.set_values(term, np.clip(values * self.learning_rate, -bound, bound))
        return True


STEPS: dict[str, type[Step]] = {
    "fixed": Fixed,
    "line_search": LineSearch,
    "leaf_search": LeafSearch,
    "newton": Newton,
}
