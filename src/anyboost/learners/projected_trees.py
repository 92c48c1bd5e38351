"""Multi-output trees: one a round, with a vector in each leaf (as in SketchBoost).

The tree is grown on a random projection of the gradients, drawn anew each round, so it costs no
more to grow than a tree for one output.
"""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.exponential import exp, log
from anyboost.jit.kernel import Task, kernel, span
from anyboost.learners.base import Targets
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter, TreeLearner
from anyboost.parallel.pipeline import Pipeline, Stage
from anyboost.parallel.random import derive, uniform
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

_BLOCK = 1024


@kernel
def _project(task: Task, values: Array, seed: Array, is_hessian: int, out: Array) -> None:
    """Fill `out`, (1, rows), with the projection of `values`, (outputs, rows).

    The direction is a unit vector drawn from `seed`, (1,). Hessians take its squares.
    """
    (start, stop), squares = span(task, values.shape[1]), 0.0
    for output in range(len(values)):
        squares += (2 * uniform(output, seed[0]) - 1) ** 2
    unit = exp(-log(squares) / 2)
    for first in range(start, stop, _BLOCK):
        block = out[0, first:stop][:_BLOCK]
        for row in range(len(block)):
            block[row] = 0.0
        for output in range(len(values)):
            # Softmax gradients sum to zero, so only the differences between weights matter.
            part, weight = values[output, first:], unit * (2 * uniform(output, seed[0]) - 1)
            weight *= weight if is_hessian else 1.0
            for row in range(len(block)):
                block[row] += weight * part[row]


class ProjectedTreeLearner(TreeLearner):
    """Trees with vector leaves, grown on a random projection of the gradients."""

    def __post_init__(self) -> None:
        self.is_random = True

    def start(self, data: Dataset, targets: Targets) -> TreeFitter:
        return _ProjectedFitter(data, targets, self.settings)


class _ProjectedFitter(TreeFitter):
    def __init__(self, data: Dataset, targets: Targets, settings: TreeSettings) -> None:
        self._seed, tasks = np.zeros(1, np.int64), data.parallel.tasks_for(targets.gradient.size)
        gradient, hessian = np.zeros((1, len(data))), None
        stages = [Stage(_project(targets.gradient, self._seed, False, gradient), tasks)]
        if targets.hessian is not None:
            hessian = np.zeros((1, len(data)))
            stages.append(Stage(_project(targets.hessian, self._seed, True, hessian), tasks))
        self._project = Pipeline(data.parallel, stages)
        projected = Targets(gradient, hessian, targets.selected)
        super().__init__(data, targets, settings, split_on=projected)

    def fit(self, seed: int) -> TreeTerm:
        self._seed[0] = derive(seed, "direction")
        self._project()
        return super().fit(seed)
