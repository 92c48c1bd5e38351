"""One tree a round for all the outputs, with a vector in each leaf.

The tree is grown on a random projection of the gradients, drawn anew each round, so it costs no
more to grow than a tree for one output.
"""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import Targets
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter, Trees
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.runtime.random import derive, uniforms
from anyboost.tree.grower import Grower

_BLOCK = 1024


@kernel
def _project(task: Task, values: Array, weights: Array, out: Array) -> None:
    start, stop = span(task, values.shape[1])
    for first in range(start, stop, _BLOCK):
        own = out[0, first:stop][:_BLOCK]
        for row in range(len(own)):
            own[row] = 0.0
        for line in range(len(values)):
            part, weight = values[line, first:], weights[line]
            for row in range(len(own)):
                own[row] += weight * part[row]


class ProjectedTrees(Trees):
    def __post_init__(self) -> None:
        self.is_random = True

    def start(self, data: Dataset, targets: Targets) -> TreeFitter:
        return _Fitter(data, targets, self.settings)


class _Fitter(TreeFitter):
    def make_grower(self) -> Grower:
        data, targets = self.data, self.targets
        self._direction, self._squares = np.zeros((2, len(targets.gradient)))
        gradient, curvature = np.zeros((1, len(data))), None
        self._jobs = [_project(targets.gradient, self._direction, gradient)]
        if targets.curvature is not None:
            curvature = np.zeros((1, len(data)))
            self._jobs.append(_project(targets.curvature, self._squares, curvature))
        return Grower(data, self.binned, self.settings, gradient, curvature, targets.selected)

    def fit(self, seed: int) -> TreeTerm:
        team, outputs = self.data.team, len(self._direction)
        draws = uniforms(np.arange(outputs, dtype=np.uint32), derive(seed, "direction"))
        # Softmax gradients sum to zero, so only the differences between weights matter.
        self._direction[:] = 2 * draws - 1
        self._direction /= np.sqrt((self._direction**2).sum())
        self._squares[:] = self._direction**2
        for job in self._jobs:
            team.run(job, team.tasks_for(self.targets.gradient.size // 4))
        term = TreeTerm(self.grower.grow(seed))
        self.set_values(term, self.newton_values(term.forest))
        return term
