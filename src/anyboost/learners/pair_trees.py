"""The learner of AOSO-LogitBoost: one tree a round, with a pair of classes for every node."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners import node_pairs
from anyboost.learners.base import Learner, Targets
from anyboost.learners.class_pairs import row_weights
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.runtime.arrays import Array, aligned
from anyboost.tree.forest import Forest
from anyboost.tree.grower import Grower
from anyboost.tree.settings import TreeSettings


@dataclass
class PairTrees(Learner):
    settings: TreeSettings
    grows_trees = True

    def start(self, data: Dataset, targets: Targets) -> "_Fitter":
        if data.team.sharded:
            raise ValueError("variant='aoso' needs all the rows on one machine: use variant='abc'")
        return _Fitter(data, targets, self.settings)


class _Fitter(TreeFitter):
    def __init__(self, data: Dataset, targets: Targets, settings: TreeSettings) -> None:
        self._gradient = gradient = targets.gradient
        threads = data.team.threads
        self._rows = rows = node_pairs.new_rows(data.y, row_weights(data), len(gradient), threads)
        self._true_cells = rows.labels * np.intp(len(data)) + np.arange(len(data))
        self._transpose = node_pairs.transpose(gradient, rows)
        unused = np.zeros((1, len(data)))  # the grower gets its words from `requantize`
        super().__init__(data, Targets(unused, unused, targets.selected), settings)
        self._starts = np.zeros(self.grower.max_leaves + 1, np.int64)
        self._order = np.zeros(len(data), np.uint32)
        self._pairs = np.zeros(self.grower.max_leaves, node_pairs.PAIR)
        sums = aligned((threads, 1, *rows.parts.shape[1:]), float)
        self._pair_leaves = node_pairs.pair_leaves(
            self._starts, self._order, rows, gradient, sums, self._pairs
        )

    def make_grower(self) -> Grower:
        targets = self.targets
        return Grower(
            self.data, self.binned, self.settings, targets.gradient, targets.curvature,
            targets.selected, requantize=partial(node_pairs.requantize, self._rows, self.data.keys),
        )  # fmt: skip

    def fit(self, seed: int) -> TreeTerm:
        team, gradient, settings = self.data.team, self._gradient, self.settings
        # A row's gradient is largest at its true class.
        self._rows.peak[0] = max(-gradient.take(self._true_cells).min(), 1e-100)
        team.run(self._transpose, team.tasks_for(gradient.size))
        term = TreeTerm(self.grower.grow(seed))
        leaves = self._sum_leaves(term.forest)
        least = np.abs(leaves["pull"]) / settings.leaf_bound + 1e-300
        steps = -leaves["pull"] / np.maximum(leaves["stiffness"] + settings.reg_lambda, least)
        values = np.zeros((len(gradient), len(leaves)))
        values[(leaves["up"], leaves["down"]), np.arange(len(leaves))] = steps, -steps
        self.set_values(term, values)
        return term

    def _sum_leaves(self, forest: Forest) -> Array:
        order, size = np.argsort(self.leaf_of_row[0], kind="stable"), len(forest.leaf_rows)
        if self.targets.selected is not None:
            order = order[self.targets.selected[order]]
        self._order[: len(order)], self._starts[1 : size + 1] = order, forest.leaf_rows.cumsum()
        self.data.team.run(self._pair_leaves, size)
        return self._pairs[:size]

    def _add(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        job = node_pairs.add_pairs(leaf_of_row[0], self._pairs, forest.values, scores)
        self.data.team.run(job, self.data.team.tasks_for(scores.shape[1]))
