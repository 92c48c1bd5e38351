"""Step rules: how much of a fitted term goes into the model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from anyboost.learners.base import Learner
from anyboost.losses.base import Objective, only
from anyboost.runtime.arrays import Array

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
        loss, has_leaves = booster.loss, booster.method.learner.grows_trees
        term.scale(self.learning_rate * loss.newton_factor)
        # Only trees under a built-in loss have bounds that are known to keep Newton's method safe.
        if (has_leaves and loss.trusted_hessian) or not _overshoots(term, booster):
            return True
        return (LeafSearch if has_leaves else LineSearch)(self.learning_rate).take(term, booster)


def _direction(term: Any, booster: "Booster") -> Array:
    direction = np.zeros_like(booster.scores)
    booster.fitter.add_latest(term, direction)
    return direction


def _overshoots(term: Any, booster: "Booster") -> bool:
    """Whether the term goes so far that the loss climbs half as steeply as it first fell."""
    data, targets, direction = booster.data, booster.targets, _direction(term, booster)
    if data.team.peaks(direction).max() > booster.loss.largest_step:
        return True
    after = np.empty_like(direction)
    try:
        booster.loss.derivatives(data, booster.scores + direction, after, None)
    except FloatingPointError:
        after[:] = np.nan
    slopes = only(targets.selected, direction) * (after + targets.gradient / 2)
    return not data.team.sum(slopes).sum() <= 0


class LineSearch(Step):
    def take(self, term: Any, booster: "Booster") -> bool:
        data, selected = booster.data, booster.targets.selected
        direction = _direction(term, booster)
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


class Stagewise(Step):
    """Forward stagewise additive modelling: a line search for every candidate; the best stays."""

    def check(self, loss: Objective, learner: Learner) -> None:
        if not learner.is_finite:
            raise ValueError(
                "step='stagewise' tries every candidate, so it needs learner='columns': with this "
                "learner, use step='line_search'"
            )

    def take(self, term: Any, booster: "Booster") -> bool:
        fitter: Any = booster.fitter
        loss, data, scores = booster.loss, booster.data, booster.scores
        selected = booster.targets.selected
        if selected is not None and not data.team.count(np.count_nonzero(selected)):
            return True  # with the fitter's term, which is zero
        sample = data if selected is None else data.take(selected)

        def value(scores: Array) -> float:
            return loss.mean(sample, scores if selected is None else scores[:, selected])

        before, found = value(scores), []
        for candidate in fitter.candidates():
            direction = _direction(candidate, booster)
            coefficient = loss.line_search(data, scores, direction, selected)
            found.append((before - value(scores + coefficient * direction), coefficient, candidate))
        fall, coefficient, best = max(found, key=lambda entry: entry[0])
        gain = max(fall, 0.0) * data.total_rows
        term.effects = [replace(effect, gain=effect.gain * gain) for effect in best.effects]
        term.scale(self.learning_rate * coefficient)
        return fall > 0 or booster.is_random


STEPS: dict[str, type[Step]] = {
    "fixed": Fixed,
    "line_search": LineSearch,
    "leaf_search": LeafSearch,
    "newton": Newton,
    "stagewise": Stagewise,
}
