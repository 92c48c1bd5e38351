"""Prediction with a forest, by whichever kernel suits the number of rows and the trees' size."""

import itertools
from collections.abc import Callable

import numpy as np

from anyboost.data.binning import forms_of
from anyboost.data.table import Table
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest
from anyboost.tree.predict.blocks import (
    MaskForest,
    cut_trees,
    new_block_scratch,
    predict_blocks,
    to_masks,
)
from anyboost.tree.predict.conditions import MOST_LEAVES
from anyboost.tree.predict.rows import NodeForest, new_row_scratch, predict_rows, to_nodes
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy

_FEW_ROWS = 16
_CATEGORICAL_SPLITS = 1 << 14  # a forest is taken in parts whose masks stay within the cache


class ForestPredictor:
    """Predicts with a forest. Both kernels add the trees in order, so they give the same bits."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    @lazy
    def _nodes(self) -> NodeForest:
        return to_nodes(self.forest)

    @lazy
    def _parts(self) -> list[MaskForest]:
        if (forest := cut_trees(self.forest, MOST_LEAVES)) is None:
            return []
        parts = 1 + np.count_nonzero(forest.splits["table"] >= 0) // _CATEGORICAL_SPLITS
        if parts == 1:
            return [to_masks(forest)]
        cuts = np.unique(np.linspace(0, len(forest), parts + 1).astype(int))
        return [to_masks(forest.part(*ends)) for ends in itertools.pairwise(cuts)]

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add the predictions to `scores`, which is (rows, outputs) and contiguous."""
        if len(table) < _FEW_ROWS or not self._parts:
            self._traverse(table, scores, None, parallel)
            return
        for part in self._parts:
            scratch = new_block_scratch(part, parallel.threads)
            job = predict_blocks(part, *forms_of(table), scratch, scores)
            cost = 1 + len(part.columns.sources) + len(part.groups) * (1 + len(part.values))
            parallel.run_long(job, len(table) * cost)

    def apply(self, table: Table, parallel: ParallelContext) -> Array:
        """Return the number of the leaf that each row reaches in each tree, as (rows, trees)."""
        leaves = np.empty((len(table), len(self.forest)), np.int64)
        self._traverse(table, None, leaves, parallel)
        leaves -= self.forest.leaf_starts[:-1]
        return leaves

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        """Return a quick call that adds the prediction for what the one-row arrays then hold."""
        scratch = new_row_scratch(1, len(self.forest.levels))
        return predict_rows(self._nodes, row, None, scratch, scores, None)

    def _traverse(
        self, table: Table, scores: Array | None, leaves: Array | None, parallel: ParallelContext
    ) -> None:
        scratch = new_row_scratch(parallel.threads, len(self.forest.levels))
        job = predict_rows(self._nodes, *forms_of(table), scratch, scores, leaves)
        parallel.run_long(job, len(table) * len(self.forest) * 16)
