"""AOSO-LogitBoost (adaptive one-vs-one; Sun, Reid and Zhou 2012). Each round grows one tree:

1. every node picks a pair of classes: a, with the largest Σ(r - p), and then the b that makes
   g² / h largest, where g and h are the sums of the pair's derivatives (`pairs.py`);
2. the node's split is the one that raises g² / 2h most, under that pair;
3. every leaf picks a pair of its own, adds the Newton step -g / h to a, and takes it from b.

Steps 1 and 3 run in `aoso_kernels.py`; step 2 is the ordinary split search.
"""

from functools import partial

import numpy as np

from anyboost.classic.logitboost import aoso_kernels as kernels
from anyboost.classic.logitboost.pairs import row_weights
from anyboost.data.table import Dataset
from anyboost.learners.base import Targets
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.tree.forest import Forest
from anyboost.tree.grow.leaves import newton_steps
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, aligned


class AosoFitter(TreeFitter):
    """Grows one vector tree a round, in which each leaf moves two classes."""

    def __init__(self, data: Dataset, targets: Targets, trees: TreeSettings) -> None:
        if data.parallel.sharded:
            raise ValueError("variant='aoso' needs all the rows on one machine: use variant='abc'")
        self._gradient = gradient = targets.gradient
        threads, weights = data.parallel.threads, row_weights(data)
        self._rows = rows = kernels.class_gradients(data.y, weights, len(gradient), threads)
        self._true_entries = rows.labels * np.intp(len(data)) + np.arange(len(data))
        self._transpose = kernels.transpose(gradient, rows)
        unused = np.zeros((1, len(data)))  # the grower gets its packed gradients from `requantize`
        requantize = partial(kernels.requantize, rows, data.keys)
        own = Targets(unused, unused, targets.selected)
        super().__init__(data, own, trees, requantize=requantize)
        self._starts = np.zeros(self.grower.max_leaves + 1, np.int64)
        self._order = np.zeros(len(data), np.uint32)
        self._pairs = np.zeros(self.grower.max_leaves, kernels.PAIR)
        sums = aligned((threads, 1, *rows.parts.shape[1:]), float)
        leaves = kernels.RowsByLeaf(self._starts, self._order)
        self._pair_leaves = kernels.pair_leaves(leaves, rows, gradient, sums, self._pairs)

    def fit(self, seed: int) -> TreeTerm:
        parallel, gradient = self.data.parallel, self._gradient
        # A row's gradient is largest at its true class.
        self._rows.peak[0] = max(-gradient.take(self._true_entries).min(), 1e-100)
        parallel.run(self._transpose, parallel.tasks_for(gradient.size))
        term = TreeTerm(self.grower.grow(seed))
        leaves = self._sum_leaves(term.forest)
        sums, steps = np.zeros((1, len(leaves), 2, 2)), np.empty(len(leaves))
        sums[0, :, :, 0] = np.column_stack([leaves["gradient"], leaves["hessian"]])
        newton_steps(sums, None, self.settings, steps[None])()
        values = np.zeros((len(gradient), len(leaves)))
        values[(leaves["up"], leaves["down"]), np.arange(len(leaves))] = steps, -steps
        self.set_values(term, values)
        return term

    def _sum_leaves(self, forest: Forest) -> Array:
        order, size = np.argsort(self.leaf_of_row[0], kind="stable"), len(forest.leaf_rows)
        if self.targets.selected is not None:
            order = order[self.targets.selected[order]]
        self._order[: len(order)], self._starts[1 : size + 1] = order, forest.leaf_rows.cumsum()
        self.data.parallel.run(self._pair_leaves, size)
        return self._pairs[:size]

    def add_leaf_values(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        job = kernels.add_pairs(leaf_of_row[0], self._pairs, forest.values, scores)
        self.data.parallel.run(job, self.data.parallel.tasks_for(scores.shape[1]))
