"""Regression trees as the base learner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.binning import bin_table
from anyboost.data.binning.edges import bin_rows
from anyboost.data.table import Dataset
from anyboost.jit.kernel import Job
from anyboost.learners.base import BaseLearner, Fitter, Targets, Updater
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.pipeline import Pipeline, Stage
from anyboost.tree.forest import Forest
from anyboost.tree.grow.constraints import enforce_monotone
from anyboost.tree.grow.grower import Grower
from anyboost.tree.grow.leaves import add_values, leaf_sum_stages, newton_steps
from anyboost.tree.grow.route import Router
from anyboost.tree.grow.workspace import Workspace
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array


@dataclass
class TreeLearner(BaseLearner):
    """Histogram trees: one a round for each output."""

    settings: TreeSettings
    grows_trees = True

    def __post_init__(self) -> None:
        self.is_random = self.settings.colsample < 1 or self.settings.split_noise > 0

    def start(self, data: Dataset, targets: Targets) -> "TreeFitter":
        return TreeFitter(data, targets, self.settings)


class TreeFitter(Fitter[TreeTerm]):
    """Grows a regression tree for each output, with Newton leaf values.

    The splits are chosen on `split_on`, if that is given, and the leaves still come from `targets`.
    `channels` and `requantize` are those of `Grower`.
    """

    def __init__(
        self,
        data: Dataset,
        targets: Targets,
        settings: TreeSettings,
        *,
        split_on: Targets | None = None,
        channels: int = 1,
        requantize: Callable[[Workspace], Job] | None = None,
    ) -> None:
        self.data, self.targets, own = data, targets, split_on or targets
        self.settings = settings.for_derived(data.table.origins)
        self.binned = bin_rows(data, settings.max_bins)
        self.grower = Grower(
            data, self.binned, self.settings, own.gradient, own.hessian, own.selected, channels,
            requantize,
        )  # fmt: skip
        self.leaf_of_row = self.grower.leaf_of_row
        outputs, leaves = len(targets.gradient), self.grower.max_leaves
        # Each leaf's sums (see `leaf_sum_stages`) and its Newton step, in the latest trees.
        self.sums, self._steps = np.zeros((outputs, leaves, 2, 2)), np.zeros((outputs, leaves))
        stages = leaf_sum_stages(
            data, targets.gradient, targets.hessian, targets.selected, self.leaf_of_row,
            None if split_on else self.grower.peaks, self.sums,
        )  # fmt: skip
        rows = self.grower.trees.leaf_rows if targets.hessian is None else None
        stages.append(Stage(newton_steps(self.sums, rows, self.settings, self._steps)))
        self.sum_leaves = Pipeline(data.parallel, stages)
        self._values = np.zeros(outputs * leaves)  # in one place, so that a job can be bound once

    def fit(self, seed: int) -> TreeTerm:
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
            forest.values = values[_filled(forest, values.shape[1])][:, None]
        if self.settings.monotone is not None:
            enforce_monotone(forest, self.settings.monotone)

    def add_latest(self, term: TreeTerm, scores: Array) -> None:
        self.add_leaf_values(term.forest, self.leaf_of_row, scores)

    def updater(self, data: Dataset) -> Updater[TreeTerm]:
        binned = bin_table(data.table, self.binned.bins, data.parallel, by_rows=False)
        router = Router(binned, self.grower.trees, data.parallel)

        def add(term: TreeTerm, scores: Array) -> None:
            router.route()
            self.add_leaf_values(term.forest, router.leaf_of_row, scores)

        return add

    def add_leaf_values(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        values, counts = self._values, self.grower.trees.leaf_counts
        values[: forest.values.size] = forest.values.ravel()
        self.data.parallel.run_pass(scores.size, add_values, leaf_of_row, counts, values, scores)


def _filled(forest: Forest, leaves: int) -> Array:
    """(trees, leaves): which of so many leaves each tree has."""
    return np.arange(leaves) <= np.diff(forest.starts)[:, None]
