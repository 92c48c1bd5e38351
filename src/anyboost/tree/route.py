"""Sending binned rows that a tree was not grown on to its leaves."""

import numpy as np

from anyboost.data.binning import Binned, Dense, Sparse
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.kernel import Task, kernel
from anyboost.runtime.team import Team
from anyboost.tree.forest import Forest
from anyboost.tree.partition import apply_split, mark_rows, new_row_lists, spread_for, start_rows


@kernel
def _route(
    task: Task,
    splits: Array,
    tree_starts: Array,
    tables: Array,
    starts: Array,
    dense: Dense | None,
    sparse: Sparse | None,
    spread: Array,
    buffers: Array,
    ranges: Array,
    row_lists: Array,
    out: Array,
) -> None:
    buffer = buffers[task.number]
    for tree in range(len(tree_starts) - 1):
        start_rows(task, out.shape[1], sparse is None, buffer[:0], ranges, row_lists)
        buffer[0] = False
        own = splits[tree_starts[tree] : tree_starts[tree + 1]]
        for place in range(len(own)):
            split = own[place]
            old = np.int64(buffer[split.leaf])
            apply_split(
                task,
                split,
                place + 1,
                old,
                tables,
                starts,
                dense,
                sparse,
                spread,
                ranges,
                row_lists,
            )
            buffer[split.leaf] = buffer[place + 1] = not old
        for leaf in range(len(own) + 1):
            mark_rows(ranges[task.number, leaf], row_lists[np.int64(buffer[leaf])], leaf, out[tree])


class Router:
    def __init__(self, binned: Binned, trees: int, max_leaves: int, team: Team) -> None:
        self._team, self._tasks = team, team.tasks_for(binned.rows * trees)
        self.leaf_of_row = np.zeros((trees, binned.rows), np.uint16)
        self._arguments = (
            binned.bins.starts,
            binned.dense,
            binned.sparse,
            spread_for(binned),
            np.zeros((self._tasks, max_leaves + 64), bool),
            aligned((self._tasks, max_leaves + 2, 4), np.int64),
            new_row_lists(binned.rows, self._tasks),
            self.leaf_of_row,
        )

    def route(self, forest: Forest) -> None:
        job = _route(forest.splits, forest.starts, forest.tables, *self._arguments)
        self._team.run(job, self._tasks)
