"""LogitBoost: Newton steps on the log loss, from F = 0 until the training loss has converged.

With p = softmax(F), and r = 1 for the true class and 0 for the others, a round of

- "classic" (Friedman, Hastie and Tibshirani 2000) fits a tree for each class to the working
  response (r - p) / (p(1 - p)), clipped to ±4 (`_ClippedResponse`), with the weights p(1 - p);
- "robust" (Li 2010) does the same from the sums of r - p and p(1 - p), and so clips nothing;
- "abc" (Li 2010) fits a tree for each class against a base class (`abc_trees.py`);
- "aoso" (Sun, Reid and Zhou 2012) fits one tree, with a pair of classes for each node
  (`aoso_trees.py`).

The first two scale their trees by (K - 1) / K. The papers then take the mean of the K trees from
each. That changes no probability, so it is left to prediction, and a tree keeps one output.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.steps import RoundState, Step
from anyboost.classic.logitboost.abc_trees import AbcFitter
from anyboost.classic.logitboost.aoso_trees import AosoFitter
from anyboost.learners.base import BaseLearner, SimpleLearner, Term
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter, TreeLearner
from anyboost.losses.registry import classification_loss
from anyboost.tree.settings import TreeSettings

VARIANTS = ("classic", "robust", "abc", "aoso")

_LARGEST_RESPONSE = 4.0
_ROUNDS_PER_CHECK = 20  # the loss costs more than a tree
_CONVERGED = 1e-16  # summed over the rows
_STALLED = 1e-9  # a relative change between two checks


def logitboost(
    classes: int,
    variant: str,
    trees: TreeSettings,
    learning_rate: float,
    sampler: Sampler,
    earlier: Sequence[Term],
) -> Method:
    """Return the parts of one run, which goes on from the `earlier` terms."""
    loss, rate = classification_loss("log_loss", classes), learning_rate
    in_pairs = classes > 2 and variant in ("abc", "aoso")  # two classes are one pair already
    if classes > 2 and not in_pairs:
        rate *= (classes - 1) / classes
    bounded = replace(trees, leaf_bound=loss.largest_step / rate)
    learner: BaseLearner
    if variant == "classic":
        learner = SimpleLearner(_ClippedResponse, settings=trees)
    elif not in_pairs:
        learner = TreeLearner(bounded)
    elif variant == "abc":
        learner = SimpleLearner(AbcFitter, trees=bounded, rate=rate, earlier=earlier)
    else:
        learner = SimpleLearner(AosoFitter, trees=bounded)
    step = _UntilConverged(rate, uses_hessian=not in_pairs)
    return Method(loss, learner, step, sampler, from_zero=True)


class _ClippedResponse(TreeFitter):
    """Fits trees to working responses, -gradient / Hessian, that it clips first."""

    def fit(self, seed: int) -> TreeTerm:
        gradient, hessian = self.targets.gradient, self.targets.hessian
        assert hessian is not None
        bound = _LARGEST_RESPONSE * hessian
        np.minimum(gradient, bound, out=gradient)
        np.maximum(gradient, np.negative(bound, out=bound), out=gradient)
        return super().fit(seed)


class _UntilConverged(Step):
    """Shrinks the term, and ends the fit when the loss is next to zero or no longer moves."""

    def __init__(self, learning_rate: float, uses_hessian: bool) -> None:
        super().__init__(learning_rate)
        self.uses_hessian, self._before = uses_hessian, math.inf

    def take(self, term: Term, state: RoundState) -> Term | None:
        if state.earlier_rounds % _ROUNDS_PER_CHECK == 0:
            loss = state.loss.mean(state.data, state.scores) * state.data.total_rows
            if loss <= _CONVERGED or abs(self._before - loss) <= _STALLED * loss:
                return None
            self._before = loss
        term.scale(self.learning_rate)
        return term
