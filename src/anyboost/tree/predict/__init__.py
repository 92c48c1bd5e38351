"""Prediction with a forest: by traversal for few rows or very large trees, and else by `blocks`."""

import itertools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from anyboost.data.binning.reading import Csr, Matrix, forms_of, value_at
from anyboost.data.table import Table
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest, ForestArrays, has_bit
from anyboost.tree.predict import blocks
from anyboost.tree.predict.conditions import MOST_LEAVES
from anyboost.utils.arrays import Array, record_dtype
from anyboost.utils.lazy import lazy

_FEW_ROWS = 16
_SET_UP = 8  # preparing a split for `blocks` takes as long as so many traversals of a tree
_CATEGORICAL_SPLITS = 1 << 14  # a forest is taken in parts whose masks stay within the cache
_INTERLEAVED = 64  # trees traversed in step, so that the waits for their nodes overlap
_CURSORS = 2 * _INTERLEAVED  # each of those trees' node, and the trees not yet done
_NO_SCORES, _NO_LEAVES = np.zeros((0, 0)), np.zeros((0, 0), np.int64)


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


class ForestPredictor:
    """Predicts with a forest. Both kernels add the trees in order, so they give the same bits."""

    def __init__(self, forest: Forest) -> None:
        self.forest, self._rows_predicted = forest, 0

    @lazy
    def _nodes(self) -> NodeForest:
        forest = self.forest
        splits, nodes = forest.splits, np.empty(len(forest.splits), _NODE)
        for field in ("threshold", "table", "column"):
            nodes[field] = splits[field]
        nodes["children"], nodes["missing_right"] = forest.children(), splits["missing_left"] == 0
        roots = np.where(np.diff(forest.starts) > 0, forest.starts[:-1], ~forest.leaf_starts[:-1])
        return NodeForest(nodes, roots, forest.arrays)

    @lazy
    def _parts(self) -> list[blocks.MaskForest]:
        if (forest := blocks.cut_trees(self.forest, MOST_LEAVES)) is None:
            return []
        parts = 1 + int(np.count_nonzero(forest.splits["table"] >= 0)) // _CATEGORICAL_SPLITS
        cuts = sorted({len(forest) * part // parts for part in range(parts + 1)})
        return [blocks.to_masks(forest.part(*ends)) for ends in itertools.pairwise(cuts)]

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add the predictions to `scores`, which is (rows, outputs) and contiguous."""
        self._rows_predicted += len(table)
        has_paid = self._rows_predicted * len(self.forest) >= _SET_UP * len(self.forest.splits)
        if len(table) < _FEW_ROWS or not has_paid or not self._parts:
            self._traverse(table, scores, _NO_LEAVES, parallel)
            return
        for part in self._parts:
            scratch = blocks.new_block_scratch(part, parallel.threads)
            job = blocks.predict_blocks(part, *forms_of(table), scratch, scores)
            cost = 1 + len(part.columns.sources) + len(part.groups) * (1 + len(part.values))
            parallel.run_long(job, len(table) * cost)

    def apply(self, table: Table, parallel: ParallelContext) -> Array:
        """Return the number of the leaf that each row reaches in each tree, as (rows, trees)."""
        leaves = np.empty((len(table), len(self.forest)), np.int64)
        self._traverse(table, _NO_SCORES, leaves, parallel)
        leaves -= self.forest.leaf_starts[:-1]
        return leaves

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        """Return a quick call that adds the prediction for what the one-row arrays then hold."""
        return _predict_rows(
            self._nodes, Matrix.of(row), None, self._scratch(1), scores, _NO_LEAVES
        )

    def _traverse(
        self, table: Table, scores: Array, leaves: Array, parallel: ParallelContext
    ) -> None:
        scratch = self._scratch(parallel.threads)
        job = _predict_rows(self._nodes, *forms_of(table), scratch, scores, leaves)
        parallel.run_long(job, len(table) * len(self.forest) * 16)

    def _scratch(self, threads: int) -> Array:
        """Return zeros for each thread's cursors and row, padded against false sharing."""
        return np.zeros((threads, _CURSORS + len(self.forest.levels) + 8))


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
    forest: NodeForest, row: int, values: Array, cursors: Array, scores: Array, leaves: Array
) -> None:
    outputs, leaf_values = forest.arrays.outputs, forest.arrays.values
    for first in range(0, len(forest.roots), _INTERLEAVED):
        count = smaller(_INTERLEAVED, len(forest.roots) - first)
        _descend(forest, first, count, values, cursors)
        for tree in range(count):
            if len(leaves):
                leaves[row, first + tree] = ~cursors[tree]
            else:
                out, leaf = scores[row, outputs[first + tree] :], leaf_values[~cursors[tree]]
                for output in range(len(leaf)):
                    out[output] += leaf[output]


@kernel
def _predict_rows(
    task: Task,
    forest: NodeForest,
    dense: Matrix | None,
    sparse: Csr | None,
    scratch: Array,
    scores: Array,
    leaves: Array,
) -> None:
    """Add to `scores`, (rows, outputs), or put in `leaves`, (rows, trees), rows of `Forest.values`.

    The other of those is empty. The table is either `dense` or `sparse`.
    """
    own = scratch[task.worker]
    cursors, values = own[:_CURSORS].view(np.int64), own[_CURSORS:]  # zeros between sparse rows
    if dense is not None:
        for row in range(*span(task, dense.rows)):
            for column in range(dense.singles.shape[1]):
                values[column] = dense.singles[row, column]
            for column in range(dense.doubles.shape[1]):
                values[column] = dense.doubles[row, column]
            _predict_row(forest, row, values, cursors, scores, leaves)
    if sparse is not None:
        for row in range(*span(task, len(sparse.starts) - 1)):
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                values[sparse.columns[entry]] = value_at(sparse, entry)
            _predict_row(forest, row, values, cursors, scores, leaves)
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                values[sparse.columns[entry]] = 0.0
