"""The learner of ABC-LogitBoost: a tree for each class against an adaptively chosen base class."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import Learner, Targets
from anyboost.learners.class_pairs import against_base, row_weights
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.tree.forest import Forest
from anyboost.tree.settings import TreeSettings

_CANDIDATES = 2
_ROUNDS_PER_SEARCH = 10


@dataclass
class BaseClassTrees(Learner):
    settings: TreeSettings
    learning_rate: float  # a base class is judged by the step that would really be taken
    earlier: list[TreeTerm]
    grows_trees = True

    def start(self, data: Dataset, targets: Targets) -> "_Fitter":
        return _Fitter(self, data, targets)


class _Fitter(TreeFitter):
    """A term holds each tree twice: for its class, and negated for the base. That predicts far
    sooner than leaves that are vectors of mostly zeros."""

    def __init__(self, learner: BaseClassTrees, data: Dataset, targets: Targets) -> None:
        self._gradient, self._rate = targets.gradient, learner.learning_rate
        self._labels, self._weights = data.y.astype(np.intp), row_weights(data)
        self._rounds = len(learner.earlier)
        self._base = int(learner.earlier[-1].forest.outputs[-1]) if learner.earlier else 0
        self._pairs = np.zeros((2, len(self._gradient) - 1, len(data)))
        own = Targets(self._pairs[0], self._pairs[1], targets.selected)
        super().__init__(data, own, learner.settings)

    def fit(self, seed: int) -> TreeTerm:
        if self._rounds % _ROUNDS_PER_SEARCH == 0:
            self._base = min(self._worst_fitted(), key=lambda base: self._change(base, seed))
        self._rounds += 1
        return self._grow(self._base, seed)

    def _grow(self, base: int, seed: int) -> TreeTerm:
        data = self.data
        job = against_base(self._labels, self._weights, self._gradient, base, *self._pairs)
        data.team.run(job, data.team.tasks_for(self._gradient.size))
        forest = super().fit(seed).forest
        forest.outputs = forest.outputs + (forest.outputs >= base)
        forest.splits["gain"] /= 2
        mirror = replace(forest, values=-forest.values, outputs=np.full(len(forest), base))
        return TreeTerm(Forest.join([forest, mirror]))

    def _worst_fitted(self) -> list[int]:
        misfit = -self._gradient[self._labels, np.arange(len(self.data))] / self._weights
        losses = -np.log1p(-np.minimum(misfit, 1 - 1e-16)) * self._weights
        totals = self.data.team.sum(losses, self._labels, len(self._gradient))
        return np.argsort(-totals, kind="stable")[:_CANDIDATES].tolist()

    def _change(self, base: int, seed: int) -> float:
        """In the training loss, if this round had that base."""
        moves = np.zeros_like(self._gradient)
        self.add_latest(self._grow(base, seed), moves)
        moves -= moves[self._labels, np.arange(len(self.data))]
        growth = np.expm1(np.minimum(self._rate * moves, 200))
        ratios = (self._gradient * growth).sum(axis=0) / self._weights
        return self.data.mean(np.log1p(np.maximum(ratios, 1e-16 - 1)))

    def _add(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        job = _add_pairs(leaf_of_row, forest.starts, forest.outputs, forest.values, scores)
        self.data.team.run(job, self.data.team.tasks_for(scores.size))

    def follow(self, data: Dataset) -> Callable[[TreeTerm, Array], None]:
        add = super().follow(data)

        def add_half(term: TreeTerm, scores: Array) -> None:
            forest = term.forest
            half = replace(forest.part(0, len(forest) // 2), outputs=forest.outputs)
            add(TreeTerm(half), scores)

        return add_half


@kernel
def _add_pairs(
    task: Task, leaf_of_row: Array, starts: Array, outputs: Array, values: Array, scores: Array
) -> None:
    start, stop = span(task, scores.shape[1])
    down = scores[outputs[-1], start:stop]
    for tree in range(len(leaf_of_row)):
        leaves, up = leaf_of_row[tree, start:stop], scores[outputs[tree], start:stop]
        own = values[starts[tree] + tree :, 0]
        for row in range(len(leaves)):
            up[row] += own[leaves[row]]
            down[row] -= own[leaves[row]]
