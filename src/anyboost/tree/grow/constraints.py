"""Monotone and interaction constraints. `monotone` is (columns,), of -1, 0 or 1."""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import larger, smaller
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.tree.forest import Forest, ForestArrays
from anyboost.tree.grow.gain import clipped_value
from anyboost.tree.grow.quantize import gradient_in, hessian_in
from anyboost.tree.grow.split import column_sums, left_sum
from anyboost.tree.grow.state import GrowerState
from anyboost.utils.arrays import Array, record_dtype


class Interactions(NamedTuple):
    groups: Array  # (groups, columns): the columns that may meet
    open_groups: Array  # (leaves, groups): those that hold every column on the path to a leaf
    allowed: Array  # (leaves, columns): the columns of a leaf's open groups


class _Subtree:
    """The leaves below a node: their weighted sum, and the range of their values."""

    total: float
    weight: float
    least: float
    most: float
    divider: float  # of the split that made this leaf: a value between those of its two sides


_SUBTREE = record_dtype(_Subtree)


@kernel
def constrain(
    task: Task, state: GrowerState, monotone: Array | None, interactions: Interactions | None
) -> None:
    """Constrain the root, or else the children of a split: leaf `task.number`, and the newest."""
    plan = state.plans[0]
    number, new = task.number, plan.leaves - 1
    left, right = state.leaves[number], state.leaves[new]
    if monotone is not None and new and monotone[left.column] and left.slot >= 0:
        gradients, hessians = column_sums(state, left)
        gradient, hessian = left_sum(gradients, left), left_sum(hessians, left)
        middle = clipped_value(left, gradient_in(plan, gradient), hessian_in(plan, hessian)) / 2
        gradient, hessian = gradients[-1] - gradient, hessians[-1] - hessian
        middle += clipped_value(left, gradient_in(plan, gradient), hessian_in(plan, hessian)) / 2
        if monotone[left.column] > 0:
            left.upper = right.lower = middle
        else:
            left.lower = right.upper = middle
    if interactions is not None:
        groups, open_groups, allowed = interactions
        allowed[number] = allowed[new] = False
        for group in range(len(groups)):
            is_open = (open_groups[number, group] & groups[group, left.column]) if new else True
            open_groups[number, group] = open_groups[new, group] = is_open
            for column in range(groups.shape[1] if is_open else 0):
                allowed[number, column] |= groups[group, column]
                allowed[new, column] = allowed[number, column]


def enforce_monotone(forest: Forest, monotone: Array) -> None:
    """Clip leaf values so that each tree is monotone, whichever step rule chose them.

    Growth keeps the Newton values in order; a median or a line search need not agree with them.
    Values that are already in order are left alone.
    """
    _clip_trees(forest.arrays, monotone, np.empty(len(forest.values), _SUBTREE))()


@kernel
def _clip_trees(task: Task, forest: ForestArrays, monotone: Array, subtrees: Array) -> None:
    """Clip each tree's values. `subtrees` is scratch: (leaves,) of `_Subtree`."""
    for tree in range(len(forest.starts) - 1):
        start, stop = forest.starts[tree], forest.starts[tree + 1]
        rows, values = forest.leaf_rows[start + tree :], forest.values[start + tree :]
        for output in range(values.shape[1]):
            _clip_tree(forest.splits[start:stop], rows, monotone, subtrees, values[:, output])


@inline
def _clip_tree(splits: Array, rows: Array, monotone: Array, subtrees: Array, values: Array) -> None:
    for leaf in range(len(splits) + 1):
        node = subtrees[leaf]
        node.weight = rows[leaf] + 1e-9
        node.total, node.least, node.most = values[leaf] * node.weight, values[leaf], values[leaf]
    # Upwards, each split finds its divider; downwards, that limits the leaves on its two sides.
    for place in range(len(splits) - 1, -1, -1):
        left, right = subtrees[splits[place].leaf], subtrees[place + 1]
        low, high = (left, right) if monotone[splits[place].column] > 0 else (right, left)
        left.total, left.weight = left.total + right.total, left.weight + right.weight
        below, above = smaller(low.most, high.least), larger(low.most, high.least)
        right.divider = smaller(larger(left.total / left.weight, below), above)
        left.least, left.most = smaller(left.least, right.least), larger(left.most, right.most)
    subtrees[0].least, subtrees[0].most = -np.inf, np.inf
    for place in range(len(splits)):
        left, right = subtrees[splits[place].leaf], subtrees[place + 1]
        right.least, right.most = left.least, left.most
        divider = smaller(larger(right.divider, left.least), left.most)
        if monotone[splits[place].column] > 0:
            left.most = right.least = divider
        elif monotone[splits[place].column] < 0:
            left.least = right.most = divider
    for leaf in range(len(splits) + 1):
        values[leaf] = smaller(larger(values[leaf], subtrees[leaf].least), subtrees[leaf].most)
