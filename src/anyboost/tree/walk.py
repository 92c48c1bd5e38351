"""Prediction by walking down from each root: for single rows, and for very large trees."""

from typing import NamedTuple

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import pointer, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.tree.forest import Forest

TOGETHER = 64  # trees walked in step, so that the wait for one node hides the wait for the next

_NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("table", "i8"),
        ("below", "i4", 2),
        ("column", "i4"),
        ("missing_right", "i4"),
    ],
    align=True,
)


class Paths(NamedTuple):
    nodes: Array
    roots: Array
    tables: Array
    values: Array
    outputs: Array


class Rows(NamedTuple):
    """A CSR matrix."""

    starts: Array
    columns: Array
    values: Array


def paths_of(forest: Forest) -> Paths:
    splits, nodes = forest.splits, np.empty(len(forest.splits), _NODE)
    for field in ("threshold", "table", "column"):
        nodes[field] = splits[field]
    nodes["below"], nodes["missing_right"] = forest.children(), splits["missing_left"] == 0
    roots = np.where(np.diff(forest.starts) > 0, forest.starts[:-1], ~forest.leaf_starts[:-1])
    return Paths(nodes, roots, forest.tables, forest.values, forest.outputs)


@inline
def _descend(paths: Paths, first: int, count: int, values: Array, cursors: Array) -> None:
    """Leave in `cursors` the complement of the leaf that a row reaches in each of some trees."""
    at, moving, row = pointer(cursors, 0), pointer(cursors, TOGETHER), pointer(values, 0)
    active = 0
    for lane in range(count):
        at[lane], moving[active] = paths.roots[first + lane], lane
        active += at[lane] >= 0
    while active:
        before, active = active, 0
        for place in range(before):
            lane = moving[place]
            node = paths.nodes[np.uint64(at[lane])]
            value = row[node.column]
            right = np.int64(value > node.threshold) | ((value != value) & node.missing_right)
            if node.table >= 0 and value == value:
                right = (
                    paths.tables[node.table + (np.int64(value) >> 3)] >> (np.int64(value) & 7)
                ) & 1
            below = node.below[np.uint64(right)]
            at[lane], moving[active] = below, lane
            active += below >= 0


@kernel
def walk(
    task: Task,
    paths: Paths,
    dense: Array | None,
    sparse: Rows | None,
    spread: Array,
    cursors: Array,
    scores: Array | None,
    leaves: Array | None,
) -> None:
    """Add to `scores`, or put in `leaves` the row of `values` that each tree gives."""
    row_values, own = spread[task.worker], cursors[task.worker]
    if dense is not None:
        start, stop = span(task, len(dense))
    if sparse is not None:
        start, stop = span(task, len(sparse.starts) - 1)
    for row in range(start, stop):
        if dense is not None:
            for column in range(dense.shape[1]):
                row_values[column] = dense[row, column]
        if sparse is not None:
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                row_values[sparse.columns[entry]] = sparse.values[entry]
        for first in range(0, len(paths.roots), TOGETHER):
            count = smaller(TOGETHER, len(paths.roots) - first)
            _descend(paths, first, count, row_values, own)
            for lane in range(count):
                if leaves is not None:
                    leaves[row, first + lane] = ~own[lane]
                if scores is not None:
                    out, leaf = scores[row, paths.outputs[first + lane] :], paths.values[~own[lane]]
                    for output in range(len(leaf)):
                        out[output] += leaf[output]
        if sparse is not None:
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                row_values[sparse.columns[entry]] = 0.0
