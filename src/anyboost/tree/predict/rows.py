"""Prediction by tree traversal, a row at a time: for few rows, and for very large trees."""

from typing import Annotated, NamedTuple

import numpy as np

from anyboost.data.binning import Csr
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.tree.forest import Forest, ForestArrays, has_bit
from anyboost.utils.arrays import Array, record_dtype

_INTERLEAVED = 64  # trees traversed in step, so that the waits for their nodes overlap


class _PackedNode:
    threshold: float
    table: int
    children: Annotated[Array, ("i4", 2)]  # see `Forest.children`
    column: Annotated[int, "i4"]
    missing_right: Annotated[int, "i4"]


_NODE = record_dtype(_PackedNode)


class NodeForest(NamedTuple):
    """A forest whose nodes point to their children."""

    nodes: Array  # (splits,) of `_PackedNode`
    roots: Array  # (trees,): a node, or the complement (~) of the tree's only leaf
    arrays: ForestArrays


class RowScratch(NamedTuple):
    values: Array  # (threads, columns): the current row; zeros between the rows of a sparse table
    cursors: Array  # (threads, 2 * `_INTERLEAVED`): each tree's node, and the trees not yet done


def to_nodes(forest: Forest) -> NodeForest:
    splits, nodes = forest.splits, np.empty(len(forest.splits), _NODE)
    for field in ("threshold", "table", "column"):
        nodes[field] = splits[field]
    nodes["children"], nodes["missing_right"] = forest.children(), splits["missing_left"] == 0
    roots = np.where(np.diff(forest.starts) > 0, forest.starts[:-1], ~forest.leaf_starts[:-1])
    return NodeForest(nodes, roots, forest.arrays)


def new_row_scratch(threads: int, columns: int) -> RowScratch:
    cursors = np.zeros((threads, 2 * _INTERLEAVED + 8), np.int64)  # padded against false sharing
    return RowScratch(np.zeros((threads, columns + 8)), cursors)


@inline
def _descend(forest: NodeForest, first: int, count: int, values: Array, cursors: Array) -> None:
    """Leave in `cursors` the complement of the leaf that a row reaches in each of some trees."""
    at, moving, row = pointer(cursors, 0), pointer(cursors, _INTERLEAVED), pointer(values, 0)
    active = 0
    for tree in range(count):
        at[tree], moving[active] = forest.roots[first + tree], tree
        active += at[tree] >= 0
    while active:
        before, active = active, 0
        for place in range(before):
            tree = moving[place]
            node = forest.nodes[np.uint64(at[tree])]
            value = row[node.column]
            right = np.int64(value > node.threshold) | ((value != value) & node.missing_right)
            if node.table >= 0 and value == value:
                right = has_bit(forest.arrays.tables[node.table :], np.int64(value))
            child = node.children[np.uint64(right)]
            at[tree], moving[active] = child, tree
            active += child >= 0


@inline
def _predict_row(
    forest: NodeForest, row: int, values: Array, cursors: Array, scores: Array | None,
    leaves: Array | None,
) -> None:  # fmt: skip
    outputs, leaf_values = forest.arrays.outputs, forest.arrays.values
    for first in range(0, len(forest.roots), _INTERLEAVED):
        count = smaller(_INTERLEAVED, len(forest.roots) - first)
        _descend(forest, first, count, values, cursors)
        for tree in range(count):
            if leaves is not None:
                leaves[row, first + tree] = ~cursors[tree]
            if scores is not None:
                out, leaf = scores[row, outputs[first + tree] :], leaf_values[~cursors[tree]]
                for output in range(len(leaf)):
                    out[output] += leaf[output]


@kernel
def predict_rows(
    task: Task,
    forest: NodeForest,
    dense: Array | None,
    sparse: Csr | None,
    scratch: RowScratch,
    scores: Array | None,
    leaves: Array | None,
) -> None:
    """Add to `scores`, (rows, outputs), or put in `leaves`, (rows, trees), rows of `values`.

    The table is either `dense`, (rows, columns), or `sparse`.
    """
    values, cursors = scratch.values[task.worker], scratch.cursors[task.worker]
    if dense is not None:
        for row in range(*span(task, len(dense))):
            for column in range(dense.shape[1]):
                values[column] = dense[row, column]
            _predict_row(forest, row, values, cursors, scores, leaves)
    if sparse is not None:
        for row in range(*span(task, len(sparse.starts) - 1)):
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                values[sparse.columns[entry]] = sparse.values[entry]
            _predict_row(forest, row, values, cursors, scores, leaves)
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                values[sparse.columns[entry]] = 0.0
