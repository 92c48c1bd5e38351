"""Step rules: how much of a fitted term goes into the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.learners.base import BaseLearner, Fitter, Targets, Term, add_terms
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.losses.base import Leaves, Objective, only
from anyboost.losses.regression import PiecewiseLinear
from anyboost.utils.arrays import Array, ratio


class RoundState(NamedTuple):
    """What a step sees of the fit, before the round's term is added."""

    data: Dataset
    loss: Objective
    learner: BaseLearner
    fitter: Fitter
    targets: Targets
    scores: Array  # (outputs, rows)
    earlier_rounds: int

    @property
    def is_random(self) -> bool:
        """Whether another round might find another term at the same scores."""
        return self.targets.selected is not None or self.learner.is_random

    def direction(self, term: Term) -> Array:
        """(outputs, rows): what the fitter's latest term would add to the scores."""
        direction = np.zeros_like(self.scores)
        self.fitter.add_latest(term, direction)
        return direction


class Step:
    """A rule for the size of each term. A subclass defines `take`."""

    uses_hessian = False
    divisor = 1.0  # see `Round`; raising it scales all the earlier terms down

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate

    def check(self, loss: Objective, learner: BaseLearner) -> None:
        """Raise if the parts cannot work together."""

    def take(self, term: Term, state: RoundState) -> Term | None:
        """Return the term to add, scaled or with its leaves set. None ends the fit."""
        raise NotImplementedError

    def replay(self, terms: Sequence[Term], loss: Objective, data: Dataset, start: Array) -> None:
        """Before a fit resumes, leave the loss as taking these terms from `start` had left it."""

    def records(self) -> dict[str, list[float]]:
        """Return what the step noted of each round that it took, by the estimator's attribute."""
        return {}

    def rounds_to_keep(self, ensemble: Ensemble, data: Dataset) -> int:
        """Return how many of a finished run's rounds belong in the model."""
        return len(ensemble)


class Fixed(Step):
    """Plain gradient descent: the term as it was fitted."""

    def take(self, term: Term, state: RoundState) -> Term | None:
        term.scale(self.learning_rate)
        return term


class Newton(Step):
    """Newton boosting: the learner fits -gradient / Hessian, with the Hessian as weights."""

    uses_hessian = True

    def check(self, loss: Objective, learner: BaseLearner) -> None:
        if not loss.has_hessian:
            raise ValueError(
                f"step='newton' needs a Hessian, and the {loss.name} loss has no useful one: "
                f"use step={'leaf_search' if learner.grows_trees else 'line_search'!r}"
            )

    def take(self, term: Term, state: RoundState) -> Term | None:
        loss, has_leaves = state.loss, state.learner.grows_trees
        term.scale(self.learning_rate * loss.newton_factor)
        # Only trees under a built-in loss have bounds that are known to keep Newton's method safe.
        if (has_leaves and loss.curvature != "unsafe") or not _overshoots(term, state):
            return term
        return (LeafSearch if has_leaves else LineSearch)(self.learning_rate).take(term, state)


def _overshoots(term: Term, state: RoundState) -> bool:
    """Return whether the term goes so far that the loss climbs half as steeply as it first fell."""
    data, targets, direction = state.data, state.targets, state.direction(term)
    if data.parallel.peaks(direction).max() > state.loss.largest_step:
        return True
    units, after = state.loss.score_units, np.empty_like(direction)
    before = targets.gradient if units is None else targets.gradient / units[:, None]
    try:
        state.loss.derivatives(data, state.scores + direction, after, None)
    except FloatingPointError:
        after[:] = np.nan
    slopes = only(targets.selected, direction) * (after + before / 2)
    return not data.parallel.sum(slopes).sum() <= 0


class LineSearch(Step):
    """The multiple of the term that minimises the loss."""

    def take(self, term: Term, state: RoundState) -> Term | None:
        direction, selected = state.direction(term), state.targets.selected
        coefficient = state.loss.line_search(state.data, state.scores, direction, selected)
        term.scale(self.learning_rate * max(coefficient, 0.0))
        # Without a descent direction the fit is over, unless another draw might find one.
        return term if coefficient > 0 or state.is_random else None


class Even(Step):
    """The first round's size in every round, for a learner whose terms are changes to one model.

    Each term is the model less its last state, so equal steps leave only the latest in the sum. The
    size is what the `named` step would give a learner that fitted its targets exactly.
    """

    def __init__(self, named: Step) -> None:
        super().__init__(named.learning_rate)
        self.named, self.uses_hessian, self._size = named, named.uses_hessian, np.zeros(0)

    def check(self, loss: Objective, learner: BaseLearner) -> None:
        self.named.check(loss, learner)

    def take(self, term: Term, state: RoundState) -> Term | None:
        loss, targets = state.loss, state.targets
        units = np.ones(len(state.scores)) if loss.score_units is None else loss.score_units
        if not len(self._size):
            size = loss.newton_factor if self.uses_hessian else 1.0
            if isinstance(self.named, LineSearch):
                weights = 1 if targets.hessian is None else targets.hessian
                exact = ratio(-targets.gradient, weights * np.ones(1)) * units[:, None]
                size = loss.line_search(state.data, state.scores, exact, None)
            self._size = self.learning_rate * size * units
        term.scale(self._size / units)
        return term


class LeafSearch(Step):
    """Friedman's TreeBoost: each leaf gets the value that minimises its own rows' loss."""

    def check(self, loss: Objective, learner: BaseLearner) -> None:
        if not learner.grows_trees:
            raise ValueError("step='leaf_search' needs the tree learner: use step='line_search'")

    def take(self, term: Term, state: RoundState) -> Term | None:
        data, loss, fitter, scores = state.data, state.loss, state.fitter, state.scores
        assert isinstance(term, TreeTerm) and isinstance(fitter, TreeFitter)
        size, selected, trees = term.most_leaves, state.targets.selected, fitter.settings
        values = np.empty((len(scores), size))
        for output in range(len(scores)):
            of_row = fitter.leaf_of_row[output % len(fitter.leaf_of_row)]
            leaves = Leaves(of_row, size, selected, trees.reg_lambda, trees.hides_rows)
            values[output] = loss.leaf_values(data, scores, output, leaves)
            loss.balance_ties(data, scores, output, leaves)
        bound = loss.largest_step
        fitter.set_values(term, np.minimum(np.maximum(values * self.learning_rate, -bound), bound))
        return term

    def replay(self, terms: Sequence[Term], loss: Objective, data: Dataset, start: Array) -> None:
        if not (isinstance(loss, PiecewiseLinear) and loss.has_ties):
            return
        scores = start.copy()
        for term in terms:
            if isinstance(term, TreeTerm):
                loss.refresh(data, scores)
                leaf_of_row = term.predictor().apply(data.table, data.parallel).T
                for output in range(len(scores)):
                    of_row = leaf_of_row[output % len(leaf_of_row)].astype(np.uint16)
                    loss.balance_ties(data, scores, output, Leaves(of_row, term.most_leaves))
                add_terms([term], data, scores)


class Stagewise(Step):
    """Forward stagewise additive modelling: a line search for every candidate; the best stays."""

    def check(self, loss: Objective, learner: BaseLearner) -> None:
        if not learner.is_finite:
            raise ValueError(
                "step='stagewise' tries every candidate, so it needs learner='columns': with this "
                "learner, use step='line_search'"
            )

    def take(self, term: Term, state: RoundState) -> Term | None:
        loss, data, scores, selected = state.loss, state.data, state.scores, state.targets.selected
        if selected is not None and not data.parallel.count(np.count_nonzero(selected)):
            return term  # which is zero
        sample = data if selected is None else data.take(selected)

        def value(scores: Array) -> float:
            return loss.mean(sample, scores if selected is None else scores[:, selected])

        before, found = value(scores), list[tuple[float, float, Term]]()
        for candidate in state.fitter.candidates():
            direction = state.direction(candidate)
            coefficient = loss.line_search(data, scores, direction, selected)
            found.append((before - value(scores + coefficient * direction), coefficient, candidate))
        fall, coefficient, best = max(found, key=lambda entry: entry[0])
        best.scale_gain(max(fall, 0.0) * data.total_rows)
        best.scale(self.learning_rate * coefficient)
        return best if fall > 0 or state.is_random else None


STEPS: dict[str, type[Step]] = {
    "fixed": Fixed,
    "line_search": LineSearch,
    "leaf_search": LeafSearch,
    "newton": Newton,
    "stagewise": Stagewise,
}
