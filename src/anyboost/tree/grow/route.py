"""Routing binned validation rows to the leaves of a round's trees, by partitioning."""

import numpy as np

from anyboost.data.binning import Binned
from anyboost.jit.kernel import Task, kernel
from anyboost.parallel.context import ParallelContext
from anyboost.tree.grow.partition import (
    RowPartition,
    apply_split,
    label_rows,
    new_partition,
    start_root,
)
from anyboost.tree.grow.state import GrownTrees
from anyboost.utils.arrays import Array


@kernel
def _route(task: Task, trees: GrownTrees, binned: Binned, rows: RowPartition, out: Array) -> None:
    """Put each row's leaf in `out`, (trees, rows)."""
    for tree, leaves in enumerate(trees.leaf_counts):
        start_root(task, binned, rows)
        for place, split in enumerate(trees.splits[tree, : leaves - 1]):
            apply_split(task, split, place + 1, trees.tables[tree], binned, rows)
        for leaf in range(leaves):
            label_rows(task, rows, leaf, leaf, out[tree])


class Router:
    """Finds `leaf_of_row`, (trees, rows), in a grower's latest trees, for other rows."""

    def __init__(self, binned: Binned, trees: GrownTrees, parallel: ParallelContext) -> None:
        count, max_leaves = trees.splits.shape
        self._parallel, self._tasks = parallel, parallel.tasks_for(binned.rows * count)
        self.leaf_of_row = np.zeros((count, binned.rows), np.uint16)
        rows = new_partition(binned, self._tasks, max_leaves, np.zeros(0, bool))
        self._job = _route(trees, binned, rows, self.leaf_of_row)

    def route(self) -> None:
        self._parallel.run(self._job, self._tasks)
