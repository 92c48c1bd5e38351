"""Exact path-dependent TreeSHAP, by quadrature, for a block of rows at a time.

On the path to a leaf, let z be the share of training rows that follow one player's splits, and o be
1 if the explained row follows them all, else 0. With f(t) = z + (o - z) t, the player's Shapley
value from that leaf is its value times the integral over [0, 1] of (o - z) / f times the product of
every player's f. That is a polynomial, so a few Gauss-Legendre points give it exactly. The products
are built on the way down a tree and summed on the way up, so a tree costs nodes times points
(as in Yu and others, "Linear TreeShap", 2022), in loops over rows that the compiler vectorises.
"""

from typing import NamedTuple

import numpy as np

from anyboost.runtime.arrays import Array, aligned, starts_of
from anyboost.runtime.intrinsics import pointer, smaller
from anyboost.runtime.kernel import Task, inline, kernel
from anyboost.runtime.team import Team
from anyboost.tree.forest import Forest

_BLOCK, _LANES = 256, 32
_SCRATCH_CELLS = 1 << 22  # for each thread; very deep trees get smaller blocks

_NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("shares", "f8", 2),  # of its training rows, on each side
        ("below", "i8", 2),
        *[(name, "i8") for name in ("table", "missing_right", "column", "player", "parent")],
        ("depth", "i8"),
        ("earlier", "i8"),  # the depth just below the player's last split on the path, or 0
        ("players", "i8"),  # how many differ on the path, with this one
    ],
    align=True,
)


class _Trees(NamedTuple):
    nodes: Array
    starts: Array
    tables: Array
    values: Array
    outputs: Array
    rules: Array  # (trees, 2): a tree's part of `points` and `weights`
    points: Array
    weights: Array


class _Scratch(NamedTuple):
    """The first axis is the thread, the second the depth, and the last the row."""

    products: Array
    sums: Array
    follows: Array  # o
    right: Array
    shares: Array  # z
    sides: Array  # the next side to visit


@kernel
def _survey(task: Task, nodes: Array, sides: Array, rows: Array, reach: Array) -> None:
    """Fill in the nodes, and each leaf's share of its tree. `sides` has each split's two leaves."""
    for split in range(len(nodes) - 1, -1, -1):
        left, right = sides[split, 0], sides[split, 1]
        total = rows[left] + rows[right]
        for side in range(2):
            nodes[split].shares[side] = rows[sides[split, side]] / total if total else 0.5
        rows[left] = total
    for split in range(len(nodes)):
        node = nodes[split]
        reach[sides[split, 1]] = reach[sides[split, 0]] * node.shares[1]
        reach[sides[split, 0]] *= node.shares[0]
        above = node.parent
        while above >= 0 and nodes[above].player != node.player:
            above = nodes[above].parent
        node.earlier = nodes[above].depth + 1 if above >= 0 else 0
        node.players += above < 0
        for side in range(2):
            if node.below[side] >= 0:
                child = nodes[node.below[side]]
                child.parent, child.depth, child.players = split, node.depth + 1, node.players


@inline
def _test(trees: _Trees, split: int, values: Array, right: Array, rows: int) -> None:
    node = trees.nodes[split]
    threshold, missing, table = node.threshold, np.float64(node.missing_right), node.table
    if table < 0:
        for row in range(rows):
            right[row] = missing if values[row] != values[row] else values[row] > threshold
        return
    for row in range(rows):
        right[row] = missing
        if values[row] == values[row]:
            code = np.int64(values[row])
            right[row] = (trees.tables[table + (code >> 3)] >> (code & 7)) & 1


@inline
def _explain_tree(
    trees: _Trees, tree: int, part: int, own: _Scratch, columns: Array, out: Array, first: int
) -> None:
    low, points = trees.rules[tree, 0], trees.rules[tree, 1]
    split, depth, block = trees.starts[tree], 0, own.right.shape[1]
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
        below, share, earlier = node.below[side], node.shares[side], own.shares[node.earlier]
        before, after = pointer(own.follows[node.earlier], 0), pointer(own.follows[depth + 1], 0)
        z = own.shares[depth + 1] = earlier * share
        if not returning:
            right = pointer(own.right[depth], 0)
            if side == 0:
                _test(trees, split, pointer(columns[node.column], first), right, rows)
            other = 1.0 - side
            for row in range(rows):
                after[row] = before[row] * abs(right[row] - other)
            own.sides[depth] = side + 1
        credit = pointer(out[node.player], first)
        value = trees.values[~below, part] if below < 0 else 0.0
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
            elif below >= 0:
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
        if below >= 0 and not returning:
            split, depth = below, depth + 1
            own.sides[depth] = 0


@kernel
def _explain(task: Task, trees: _Trees, scratch: _Scratch, columns: Array, out: Array) -> None:
    """A task is one block of rows."""
    worker = task.worker
    own = _Scratch(
        scratch.products[worker], scratch.sums[worker], scratch.follows[worker],
        scratch.right[worker], scratch.shares[worker], scratch.sides[worker],
    )  # fmt: skip
    first = task.number * own.right.shape[1]
    for tree in range(len(trees.outputs)):
        if trees.starts[tree] < trees.starts[tree + 1]:
            for part in range(trees.values.shape[1]):
                lines = out[trees.outputs[tree] + part]
                _explain_tree(trees, tree, part, own, columns, lines, first)


class TreeShap:
    """Columns with the same entry in `player_of_column` are known or unknown together."""

    def __init__(self, forest: Forest, player_of_column: Array, outputs: int) -> None:
        splits, counts = forest.splits, np.diff(forest.starts)
        nodes, tree = np.zeros(len(splits), _NODE), np.repeat(np.arange(len(forest)), counts)
        self.columns, nodes["column"] = np.unique(splits["column"], return_inverse=True)
        self.players, nodes["player"] = np.unique(
            player_of_column[splits["column"]], return_inverse=True
        )
        nodes["threshold"], nodes["table"] = splits["threshold"], splits["table"]
        nodes["below"], nodes["missing_right"] = forest.children(), splits["missing_left"] == 0
        nodes["parent"] = -1
        sides = np.column_stack(
            [splits["leaf"] + forest.leaf_starts[tree], np.arange(len(splits)) + tree + 1]
        )
        reach = np.ones(len(forest.values))
        _survey(nodes, sides, forest.leaf_rows.astype(np.float64), reach)()

        self.expected = np.zeros(outputs)
        means = np.add.reduceat(forest.values * reach[:, None], forest.leaf_starts[:-1])
        np.add.at(self.expected, forest.outputs[:, None] + np.arange(means.shape[1]), means)

        points = np.ones(len(forest), np.int64)
        np.maximum.at(points, tree, (nodes["players"] + 1) // 2)
        values = np.ascontiguousarray(forest.values)
        self._trees = _Trees(
            nodes, forest.starts, forest.tables, values, forest.outputs, *_quadrature(points)
        )
        self._depths, self._points = int(nodes["depth"].max(initial=0)) + 2, int(points.max())
        self.block = int(np.clip(_SCRATCH_CELLS // (self._depths * self._points), 1, _BLOCK))
        self.row_cost = 2 * int(counts @ points) * values.shape[1]  # roughly, in nanoseconds

    def __call__(self, columns: Array, team: Team) -> Array:
        """From the values of `self.columns`, (columns, rows), to (outputs, players, rows)."""
        rows, lines = columns.shape[1], (team.threads, self._depths)
        blocks = team.threads * -(-rows // (self.block * team.threads))
        block = min(self.block, rows, _LANES * -(-rows // (blocks * _LANES)))
        products, sums = aligned((2, *lines, self._points * block), float)
        follows, right = aligned((2, *lines, block), float)
        scratch = _Scratch(
            products, sums, follows, right, np.ones(lines), np.zeros(lines, np.int64)
        )
        scratch.products[:, 0] = scratch.follows[:, 0] = 1
        out = aligned((len(self.expected), len(self.players), rows), float)
        columns = np.ascontiguousarray(columns, np.float64)
        team.run(_explain(self._trees, scratch, columns, out), -(-rows // block))
        return out


def _quadrature(sizes: Array) -> tuple[Array, Array, Array]:
    """Gauss-Legendre rules on [0, 1]: each size's start and length, the points, the weights."""
    distinct, places = np.unique(sizes, return_inverse=True)
    points, weights = np.hstack([np.polynomial.legendre.leggauss(int(size)) for size in distinct])
    return np.column_stack([starts_of(distinct)[places], sizes]), (points + 1) / 2, weights / 2
