"""ABC-LogitBoost (adaptive base class; Li 2010). Each round

1. has a base class b. Every tenth round tries the worst-fitted classes, and keeps the one whose
   trees lower the loss most;
2. fits a tree for each other class k to the derivatives of the pair (k, b);
3. adds each tree to its class and takes it from b, so the scores still sum to zero.

For a step that raises class k's score and lowers class b's by the same amount, a row has

    gradient = (p_k - r_k) - (p_b - r_b)
    Hessian  = p_k(1 - p_k) + p_b(1 - p_b) + 2 p_k p_b

Both come from the softmax loss's gradient, w(p - r), which holds 1 - p of the true class without
cancellation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.base import Targets, Term
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.parallel import portable
from anyboost.tree.forest import Forest
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

_CANDIDATES = 2
_ROUNDS_PER_SEARCH = 10


@inline
def pair_derivatives(
    up: float, down: float, is_up: bool, is_down: bool, weight: float
) -> tuple[float, float]:
    """Return a row's gradient and Hessian, from two classes' gradients and which is true."""
    inverse = 1 / weight
    first, second = up * inverse, down * inverse
    spread = abs(first) * (1 - abs(first)) + abs(second) * (1 - abs(second))
    return up - down, weight * abs(spread + 2 * (is_up + first) * (is_down + second))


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
    """Grows K - 1 trees. A term holds each twice, for its class and negated for the base, which
    predicts far sooner than leaves that are vectors of mostly zeros.

    A base class is judged by its step at the learning `rate`. A run goes on with the base class of
    the `earlier` terms.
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

    def add_leaf_values(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        """Add each tree to its class's scores, and take it from the base class's."""
        for tree, leaves in enumerate(leaf_of_row):
            steps = forest.values[forest.starts[tree] + tree :, 0].take(leaves)
            scores[forest.outputs[tree]] += steps
            scores[forest.outputs[-1]] -= steps
