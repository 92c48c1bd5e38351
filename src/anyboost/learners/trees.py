"""Regression trees as the base learner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.binning import bin_table
from anyboost.data.binning.edges import bin_rows
from anyboost.data.table import Dataset
from anyboost.jit.exponential import exp, log
from anyboost.jit.kernel import Job, Task, kernel, span
from anyboost.learners.base import BaseLearner, Fitter, Targets, Updater
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import Pipeline, Stage
from anyboost.parallel.random import derive, uniform
from anyboost.tree.grow.constraints import enforce_monotone
from anyboost.tree.grow.grower import Grower, Workspace
from anyboost.tree.grow.leaves import add_values, leaf_sum_stages, newton_steps
from anyboost.tree.grow.partition import Router
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

_BLOCK = 1024


@dataclass
class TreeLearner(BaseLearner):
    """Histogram trees; see `TreeFitter`."""

    settings: TreeSettings
    has_vectors: bool = False
    grows_trees = True

    def __post_init__(self) -> None:
        settings = self.settings
        self.is_random = self.has_vectors or settings.colsample < 1 or settings.split_noise > 0

    def start(self, data: Dataset, targets: Targets) -> "TreeFitter":
        return TreeFitter(data, targets, self.settings, has_vectors=self.has_vectors)


class TreeFitter(Fitter[TreeTerm]):
    """Grows a regression tree for each output, with Newton leaf values.

    With `has_vectors` it grows one tree, with a vector in each leaf (as in SketchBoost). The splits
    are chosen on a random projection of the gradients, drawn anew each round, so that it costs no
    more than a tree for one output. `channels` and `requantize` are those of `Grower`.
    """

    def __init__(
        self,
        data: Dataset,
        targets: Targets,
        settings: TreeSettings,
        *,
        has_vectors: bool = False,
        channels: int = 1,
        requantize: Callable[[Workspace], Job] | None = None,
    ) -> None:
        self.data, self.targets, self._seed = data, targets, np.zeros(1, np.int64)
        seen, self._project = targets, None
        if has_vectors:
            seen, self._project = _projection(data, targets, self._seed)
        self.settings = settings.for_derived(data.table.origins)
        self.binned = bin_rows(data, settings.max_bins)
        self.grower = Grower(
            data, self.binned, self.settings, seen.gradient, seen.hessian, seen.selected,
            channels, requantize,
        )  # fmt: skip
        self.leaf_of_row = self.grower.leaf_of_row
        outputs, leaves = len(targets.gradient), self.grower.max_leaves
        # Each leaf's sums (see `leaf_sum_stages`) and its Newton step, in the latest trees.
        self.sums, self._steps = np.zeros((outputs, leaves, 2, 2)), np.zeros((outputs, leaves))
        stages = leaf_sum_stages(
            data, targets.gradient, targets.hessian, targets.selected, self.leaf_of_row,
            None if has_vectors else self.grower.peaks, self.sums,
        )  # fmt: skip
        rows = self.grower.trees.leaf_rows if targets.hessian is None else None
        stages.append(Stage(newton_steps(self.sums, rows, self.settings, self._steps)))
        self.sum_leaves = Pipeline(data.parallel, stages)
        self._values = np.zeros(outputs * leaves)  # in one place, so that a job can be bound once

    def fit(self, seed: int) -> TreeTerm:
        if self._project is not None:
            self._seed[0] = derive(seed, "direction")
            self._project()
        term = TreeTerm(self.grower.grow(seed))
        self.sum_leaves()
        self.set_values(term, self._steps)
        return term

    def set_values(self, term: TreeTerm, values: Array) -> None:
        """Give the latest trees their leaf values, shaped (outputs, at least the most leaves)."""
        forest = term.forest
        if len(forest) == 1:
            forest.values = values[:, : len(forest.leaf_rows)].T.copy()
        else:
            is_leaf = np.arange(values.shape[1]) <= np.diff(forest.starts)[:, None]
            forest.values = values[is_leaf][:, None]
        if self.settings.monotone is not None:
            enforce_monotone(forest, self.settings.monotone)

    def add_latest(self, term: TreeTerm, scores: Array) -> None:
        self.add_term(term, self.data, self.leaf_of_row, scores)

    def updater(self, data: Dataset) -> Updater[TreeTerm]:
        binned = bin_table(data.table, self.binned.bins, data.parallel, by_rows=False)
        router = Router(binned, self.grower.trees, data.parallel)

        def add(term: TreeTerm, scores: Array) -> None:
            router.route()
            self.add_term(term, data, router.leaf_of_row, scores)

        return add

    def add_term(self, term: TreeTerm, data: Dataset, leaf_of_row: Array, scores: Array) -> None:
        """Add the latest trees to a set's scores, given its rows' leaves, (trees, rows)."""
        values, counts = self._values, self.grower.trees.leaf_counts
        values[: term.forest.values.size] = term.forest.values.ravel()
        data.parallel.run_pass(scores.size, add_values, leaf_of_row, counts, values, scores)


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


def _projection(data: Dataset, targets: Targets, seed: Array) -> tuple[Targets, Pipeline]:
    """Return targets for one output, and what fills them with a projection of these."""
    tasks = data.parallel.tasks_for(targets.gradient.size)
    gradient, hessian = np.zeros((1, len(data))), None
    stages = [Stage(_project(targets.gradient, seed, False, gradient), tasks)]
    if targets.hessian is not None:
        hessian = np.zeros((1, len(data)))
        stages.append(Stage(_project(targets.hessian, seed, True, hessian), tasks))
    return Targets(gradient, hessian, targets.selected), Pipeline(data.parallel, stages)
