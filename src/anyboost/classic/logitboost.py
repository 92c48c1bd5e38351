"""LogitBoost: Newton steps on the log loss, from F = 0 until the training loss has converged.

With p = softmax(F), and r = 1 for the true class and 0 for the others, a round of

- "classic" (Friedman, Hastie and Tibshirani 2000) fits a tree for each class to the working
  response (r - p) / (p(1 - p)), clipped to ±4 (`_ClippedResponse`), with the weights p(1 - p);
- "robust" (Li 2010) does the same from the sums of r - p and p(1 - p), and so clips nothing;
- "abc" (Li 2010) fits a tree for each class against a base class (`AbcFitter`);
- "aoso" (Sun, Reid and Zhou 2012) fits one tree, with a pair of classes for each node (`aoso.py`).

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
from anyboost.classic.aoso import AosoFitter, pair_derivatives
from anyboost.data.table import Dataset
from anyboost.jit.kernel import Task, kernel, span
from anyboost.learners.base import BaseLearner, SimpleLearner, Targets, Term
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter, TreeLearner
from anyboost.losses.registry import classification_loss
from anyboost.parallel import portable
from anyboost.tree.forest import Forest
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

VARIANTS = ("classic", "robust", "abc", "aoso")

_LARGEST_RESPONSE = 4.0
_CANDIDATES, _ROUNDS_PER_SEARCH = 2, 10  # for the base class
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


@kernel
def _against_base(
    task: Task, y: Array, weight: Array, gradient: Array, base: int, out: Array, hessian: Array
) -> None:
    """Fill in the derivatives of each class but the base, against the base.

    y, weight: (rows,), each row's class and weight. gradient: (classes, rows), of the softmax loss.
    out, hessian: (classes - 1, rows), filled with the pairs' gradients and Hessians.
    """
    start, stop = span(task, len(y))
    labels, weights, down = y[start:stop], weight[start:stop], gradient[base, start:stop]
    for pair in range(len(out)):
        rising = pair + (pair >= base)
        up = gradient[rising, start:stop]
        gradients, hessians = out[pair, start:stop], hessian[pair, start:stop]
        for row in range(len(labels)):
            gradients[row], hessians[row] = pair_derivatives(
                up[row], down[row], labels[row] == rising, labels[row] == base, weights[row]
            )


class AbcFitter(TreeFitter):
    """ABC-LogitBoost (adaptive base class). Each round

    1. has a base class b. Every tenth round tries the worst-fitted classes, and keeps the one whose
       trees lower the loss most at the learning `rate`;
    2. fits a tree for each other class k to the derivatives of the pair (k, b);
    3. adds each tree to its class and takes it from b, so the scores still sum to zero.

    A term holds each tree twice, for its class and negated for the base, which predicts far sooner
    than vector leaves of mostly zeros. A run goes on with the base class of the `earlier` terms.
    """

    def __init__(
        self,
        data: Dataset,
        targets: Targets,
        trees: TreeSettings,
        rate: float,
        earlier: Sequence[Term],
    ) -> None:
        self._gradient, self._rate = targets.gradient, rate
        self._labels, self._weights = data.y.astype(np.intp), data.row_weights
        self._rounds = len(earlier)
        last = earlier[-1] if earlier else None
        self._base = int(last.forest.outputs[-1]) if isinstance(last, TreeTerm) else 0
        self._pairs = np.zeros((2, len(self._gradient) - 1, len(data)))
        pair_targets = Targets(self._pairs[0], self._pairs[1], targets.selected)
        super().__init__(data, pair_targets, trees)

    def fit(self, seed: int) -> TreeTerm:
        if self._rounds % _ROUNDS_PER_SEARCH == 0:
            self._base = min(self._worst_fitted(), key=lambda base: self._loss_change(base, seed))
        self._rounds += 1
        return self._grow(self._base, seed)

    def _grow(self, base: int, seed: int) -> TreeTerm:
        data = self.data
        job = _against_base(self._labels, self._weights, self._gradient, base, *self._pairs)
        data.parallel.run(job, data.parallel.tasks_for(self._gradient.size))
        forest = super().fit(seed).forest
        forest.outputs = forest.outputs + (forest.outputs >= base)
        forest.splits["gain"] /= 2
        mirror = replace(forest, values=-forest.values, outputs=np.full(len(forest), base))
        return TreeTerm(Forest.join([forest, mirror]))

    def _worst_fitted(self) -> list[int]:
        misfit = -self._gradient[self._labels, np.arange(len(self.data))] / self._weights
        losses = -portable.log1p(-np.minimum(misfit, 1 - 1e-16)) * self._weights
        totals = self.data.parallel.sum(losses, self._labels, len(self._gradient))
        return np.argsort(-totals, kind="stable")[:_CANDIDATES].tolist()

    def _loss_change(self, base: int, seed: int) -> float:
        """Return the change in the training loss if this round had that base class."""
        moves = np.zeros_like(self._gradient)
        self.add_latest(self._grow(base, seed), moves)
        moves -= moves[self._labels, np.arange(len(self.data))]
        growth = portable.expm1(np.minimum(self._rate * moves, 200))
        ratios = (self._gradient * growth).sum(axis=0) / self._weights
        return self.data.mean(portable.log1p(np.maximum(ratios, 1e-16 - 1)))

    def add_term(self, term: TreeTerm, data: Dataset, leaf_of_row: Array, scores: Array) -> None:
        """Add each tree to its class's scores, and take it from the base class's."""
        forest = term.forest
        for tree, leaves in enumerate(leaf_of_row):
            steps = forest.values[forest.starts[tree] + tree :, 0].take(leaves)
            scores[forest.outputs[tree]] += steps
            scores[forest.outputs[-1]] -= steps
