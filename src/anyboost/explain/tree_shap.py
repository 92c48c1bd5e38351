"""Exact path-dependent TreeSHAP, by quadrature, for a block of rows at a time.

On the path to a leaf, let z be the share of training rows that follow one player's splits, and o be
1 if the explained row follows them all, else 0. With f(t) = z + (o - z) t, the player's Shapley
value from that leaf is its value times the integral over [0, 1] of (o - z) / f times the product of
every player's f. That is a polynomial, so a few Gauss-Legendre points give it exactly. The products
are built on the way down a tree and summed on the way up, so a tree costs nodes times points
(as in Yu and others, "Linear TreeShap", 2022), in loops over rows that the compiler vectorises.

Two players' interaction value is half the same integral with both their (o - z) / f in it. So what
a branch adds to its own player's value is also credited, times that ratio, to each player above it.
"""

from typing import Annotated, NamedTuple

import numpy as np

from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest, ForestArrays, has_bit
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

_BLOCK, _SIMD_ROWS = 256, 32
_SCRATCH_FLOATS = 1 << 22  # for each thread; very deep trees get smaller blocks


class _ShapNode:
    threshold: float
    shares: Annotated[Array, ("f8", 2)]  # of its training rows, on each side
    children: Annotated[Array, ("i8", 2)]  # see `Forest.children`
    table: int
    missing_right: int
    column: int
    player: int
    parent: int
    depth: int
    earlier: int  # the depth just below the player's last split on the path, or 0
    players: int  # how many differ on the path, with this one


_SHAP_NODE = record_dtype(_ShapNode)


class _ShapForest(NamedTuple):
    nodes: Array  # (splits,) of `_ShapNode`
    forest: ForestArrays
    first_points: Array  # (trees,): where a tree's part of `points` and `weights` starts
    point_counts: Array  # (trees,)
    points: Array  # of the Gauss-Legendre rules on [0, 1], end to end
    weights: Array


class _PathStack(NamedTuple):
    """The state at each depth of the current path. Each array's first axis is the thread."""

    products: Array  # (depths, points * rows): of every player's f so far
    sums: Array  # likewise: over the leaves below, and then what that adds to a Shapley value
    follows: Array  # (depths, rows): o
    right: Array  # (depths, rows): whether the row goes right
    shares: Array  # (depths,): z
    sides: Array  # (depths,): the next side to visit
    replaced: Array  # (depths,): whether the same player splits again further down


@kernel
def _link_nodes(task: Task, nodes: Array, sides: Array, rows: Array, reach: Array) -> None:
    """Fill in the `nodes`, and put each leaf's share of its tree in `reach`, (leaves,).

    `sides`, (splits, 2), has each split's two leaves, and `rows`, (leaves,), is used up.
    """
    for split in range(len(nodes) - 1, -1, -1):
        left, right = sides[split]
        total = rows[left] + rows[right]
        for side in range(2):
            nodes[split].shares[side] = rows[sides[split, side]] / total if total else 0.5
        rows[left] = total
    for split in range(len(nodes)):
        node, (left, right) = nodes[split], sides[split]
        reach[left], reach[right] = reach[left] * node.shares[0], reach[left] * node.shares[1]
        above = node.parent
        while above >= 0 and nodes[above].player != node.player:
            above = nodes[above].parent
        node.earlier = nodes[above].depth + 1 if above >= 0 else 0
        node.players += above < 0
        for side in range(2):
            if node.children[side] >= 0:
                child = nodes[node.children[side]]
                child.parent, child.depth, child.players = split, node.depth + 1, node.players


@inline
def _test(node: _ShapNode, tables: Array, values: Array, right: Array, rows: int) -> None:
    threshold, missing, table = node.threshold, np.float64(node.missing_right), node.table
    if table < 0:
        for row in range(rows):
            right[row] = missing if values[row] != values[row] else values[row] > threshold
        return
    for row in range(rows):
        right[row] = missing
        if values[row] == values[row]:
            right[row] = has_bit(pointer(tables, table), np.int64(values[row]))


@inline
def _add_pairs(
    trees: _ShapForest, tree: int, split: int, own: _PathStack, out: Array, first: int
) -> None:
    """For a finished branch of this split, add to `out`, (players, rows), for each player above."""
    node, block = trees.nodes[split], own.right.shape[1]
    rows, above = smaller(block, out.shape[1] - first), node.parent
    own.replaced[node.earlier] = 1
    while above >= 0:
        other = trees.nodes[above]
        depth = other.depth + 1
        z, follows = own.shares[depth], pointer(own.follows[depth], 0)
        credit = pointer(out[other.player], first)
        for point in range(0 if own.replaced[depth] else trees.point_counts[tree]):
            t = trees.points[trees.first_points[tree] + point]
            for_staying, for_leaving = (1 - z) / (z + (1 - z) * t), 1 / (t - 1)
            added = pointer(own.sums[node.depth + 1], point * block)
            for row in range(rows):
                credit[row] += added[row] * (for_staying if follows[row] > 0 else for_leaving)
        own.replaced[depth], own.replaced[other.earlier] = 0, 1
        above = other.parent


@inline
def _explain_tree(
    trees: _ShapForest,
    tree: int,
    part: int,
    own: _PathStack,
    columns: Array,
    out: Array,
    first: int,
) -> None:
    """Add to `out` for one output of one tree, by a depth-first traversal."""
    low, points = trees.first_points[tree], trees.point_counts[tree]
    split, depth, block = trees.forest.starts[tree], 0, own.right.shape[1]
    rows = smaller(block, columns.shape[1] - first)
    own.sides[0] = 0
    while True:
        side, returning = own.sides[depth], False
        if side == 2:
            if depth == 0:
                return
            split, depth, returning = trees.nodes[split].parent, depth - 1, True
            side = own.sides[depth] - 1
        node = trees.nodes[split]
        child, share, earlier = node.children[side], node.shares[side], own.shares[node.earlier]
        before, after = pointer(own.follows[node.earlier], 0), pointer(own.follows[depth + 1], 0)
        z = own.shares[depth + 1] = earlier * share
        if not returning:
            right = pointer(own.right[depth], 0)
            if side == 0:
                _test(node, trees.forest.tables, pointer(columns[node.column], first), right, rows)
            other = 1.0 - side
            for row in range(rows):
                after[row] = before[row] * abs(right[row] - other)
            own.sides[depth] = side + 1
        credits = out[trees.forest.outputs[tree] + part, node.player]
        credit = pointer(credits[0], first)
        value = trees.forest.values[~child, part] if child < 0 else 0.0
        has_pairs = len(credits) > 1 and (returning or value != 0)
        for point in range(points):
            t, weight, at = trees.points[low + point], trees.weights[low + point], point * block
            product, total = pointer(own.products[depth], at), pointer(own.sums[depth], at)
            deeper, subtree = pointer(own.products[depth + 1], at), pointer(own.sums[depth + 1], at)
            # This split's f replaces the player's earlier one. The row stays on the path, leaves it
            # here, or left it at one of the player's earlier splits.
            f, inverse = z + (1 - z) * t, 1 / (earlier + (1 - earlier) * t)
            stays, leaves = f * inverse, z * (1 - t) * inverse
            for_staying = weight * ((1 - z) / f - (1 - earlier) * inverse)
            for_leaving = weight * (1 / (t - 1) - (1 - earlier) * inverse)
            if returning:
                for row in range(rows):
                    amount = subtree[row]
                    rate = for_staying if after[row] > 0 else for_leaving * before[row]
                    total[row] += amount
                    credit[row] += amount * rate
            elif child >= 0:
                for row in range(rows):
                    ratio = leaves if before[row] > 0 else share
                    deeper[row] = product[row] * (stays if after[row] > 0 else ratio)
                    subtree[row] = 0.0
            elif value != 0:
                for row in range(rows):
                    was_on, is_on = before[row], after[row] > 0
                    ratio = leaves if was_on > 0 else share
                    amount = product[row] * (stays if is_on else ratio) * value
                    total[row] += amount
                    credit[row] += amount * (for_staying if is_on else for_leaving * was_on)
            # Apart from the loops above, which one more store would slow by half.
            for row in range(rows if has_pairs else 0):
                was_on, is_on = before[row], after[row] > 0
                of_leaf = product[row] * (stays if is_on else leaves if was_on > 0 else share)
                amount = subtree[row] if returning else of_leaf * value
                subtree[row] = amount * (for_staying if is_on else for_leaving * was_on)
        if has_pairs:
            _add_pairs(trees, tree, split, own, credits[1:], first)
        if child >= 0 and not returning:
            split, depth = child, depth + 1
            own.sides[depth] = 0


@kernel
def _explain(
    task: Task, trees: _ShapForest, scratch: _PathStack, columns: Array, out: Array
) -> None:
    """A task is one block of rows. For `columns` and `out`, see `TreeShap.__call__`."""
    worker = task.worker
    own = _PathStack(
        scratch.products[worker], scratch.sums[worker], scratch.follows[worker],
        scratch.right[worker], scratch.shares[worker], scratch.sides[worker],
        scratch.replaced[worker],
    )  # fmt: skip
    first = task.number * own.right.shape[1]
    for tree in range(len(trees.forest.outputs)):
        if trees.forest.starts[tree] < trees.forest.starts[tree + 1]:
            for part in range(trees.forest.values.shape[1]):
                _explain_tree(trees, tree, part, own, columns, out, first)


class TreeShap:
    """TreeSHAP for one forest. Columns with the same `player_of_column` count as one feature."""

    def __init__(self, forest: Forest, player_of_column: Array, outputs: int) -> None:
        splits, counts = forest.splits, np.diff(forest.starts)
        nodes, tree = np.zeros(len(splits), _SHAP_NODE), np.repeat(np.arange(len(forest)), counts)
        self.columns, nodes["column"] = np.unique(splits["column"], return_inverse=True)
        players = player_of_column[splits["column"]]
        self.players, nodes["player"] = np.unique(players, return_inverse=True)
        nodes["threshold"], nodes["table"] = splits["threshold"], splits["table"]
        nodes["children"], nodes["missing_right"] = forest.children(), splits["missing_left"] == 0
        nodes["parent"] = -1
        left, right = splits["leaf"] + forest.leaf_starts[tree], np.arange(len(splits)) + tree + 1
        sides, reach = np.column_stack([left, right]), np.ones(len(forest.values))
        _link_nodes(nodes, sides, forest.leaf_rows.astype(np.float64), reach)()

        self.expected = np.zeros(outputs)
        means = np.add.reduceat(forest.values * reach[:, None], forest.leaf_starts[:-1])
        np.add.at(self.expected, forest.outputs[:, None] + np.arange(means.shape[1]), means)

        points = np.ones(len(forest), np.int64)
        np.maximum.at(points, tree, (nodes["players"] + 1) // 2)
        arrays = forest.arrays._replace(values=np.ascontiguousarray(forest.values))
        sizes, rules = np.unique(points, return_inverse=True)
        t, weights = np.hstack([np.polynomial.legendre.leggauss(int(size)) for size in sizes])
        firsts = starts_of(sizes)[rules]
        self._trees = _ShapForest(nodes, arrays, firsts, points, (t + 1) / 2, weights / 2)
        self._depths, self._points = int(nodes["depth"].max(initial=0)) + 2, int(points.max())
        self.block = int(np.clip(_SCRATCH_FLOATS // (self._depths * self._points), 1, _BLOCK))
        self.row_cost = 2 * int(counts @ points) * forest.values.shape[1]  # in nanoseconds

    def __call__(self, columns: Array, parallel: ParallelContext, pairs: bool) -> Array:
        """Return credits, (outputs, players, parts, rows), for `self.columns`, (columns, rows).

        The first part is the Shapley value. With `pairs`, one for each player follows: that for
        (i, j) and that for (j, i) add up to twice the interaction value.
        """
        rows, shape = columns.shape[1], (parallel.threads, self._depths)
        blocks = parallel.threads * -(-rows // (self.block * parallel.threads))
        block = min(self.block, rows, _SIMD_ROWS * -(-rows // (blocks * _SIMD_ROWS)))
        products, sums = aligned((2, *shape, self._points * block), float)
        follows, right = aligned((2, *shape, block), float)
        scratch = _PathStack(
            products, sums, follows, right, np.ones(shape), *np.zeros((2, *shape), np.int64)
        )
        scratch.products[:, 0] = scratch.follows[:, 0] = 1
        players = len(self.players)
        out = aligned((len(self.expected), players, 1 + players * pairs, rows), float)
        columns = np.ascontiguousarray(columns, np.float64)
        parallel.run(_explain(self._trees, scratch, columns, out), -(-rows // block))
        return out
