"""Fitted trees, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from anyboost.data import limits
from anyboost.jit.kernel import inline
from anyboost.utils.arrays import Array, starts_of


@inline
def has_bit(bitset: Array, code: int) -> int:
    """Return 1 if a categorical split's bitset, of bytes, sends this code right; else 0."""
    return (bitset[code >> 3] >> (code & 7)) & 1


class ForestArrays(NamedTuple):
    """The arrays of a `Forest`, as a kernel takes them."""

    splits: Array
    starts: Array
    tables: Array
    values: Array
    leaf_rows: Array
    outputs: Array


@dataclass
class Forest:
    """Fitted trees, each stored as its splits in the order grown.

    Every row starts in leaf 0, and a tree's split s moves some rows of one leaf to leaf s + 1 (see
    `state.Split`). The tree's leaves are the rows of `values` and `leaf_rows` from `starts[t] + t`,
    and a leaf's values are added to the scores from `outputs[t]` on.
    """

    splits: Array  # (splits,) of `state.Split`
    starts: Array  # (trees + 1,): where each tree's splits start
    tables: Array  # (bytes,): the bitsets of categorical splits
    values: Array  # (leaves, width)
    leaf_rows: Array  # (leaves,): how many training rows each leaf had
    outputs: Array  # (trees,)
    levels: Array  # (columns,): a categorical split has that many bits, and one for missing

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def arrays(self) -> ForestArrays:
        return ForestArrays(*[getattr(self, name) for name in ForestArrays._fields])

    @property
    def leaf_starts(self) -> Array:
        return self.starts + np.arange(len(self.starts))

    @classmethod
    def join(cls, forests: Sequence[Self]) -> Self:
        if len(forests) == 1:
            return forests[0]
        # As bytes: NumPy compares the fields of every pair of record arrays that it joins.
        joined = bytearray().join([forest.splits.data for forest in forests])
        splits = np.frombuffer(joined, forests[0].splits.dtype)
        counts = [len(forest.splits) for forest in forests]
        table_starts = starts_of([len(forest.tables) for forest in forests])
        splits["table"] += np.where(splits["table"] >= 0, np.repeat(table_starts[:-1], counts), 0)
        ends = np.concatenate([forest.starts[1:] for forest in forests])
        ends += np.repeat(starts_of(counts)[:-1], [len(forest) for forest in forests])
        return cls(
            splits,
            np.concatenate([[0], ends]),
            np.concatenate([forest.tables for forest in forests]),
            np.concatenate([forest.values for forest in forests]),
            np.concatenate([forest.leaf_rows for forest in forests]),
            np.concatenate([forest.outputs for forest in forests]),
            forests[0].levels,
        )

    def part(self, first: int, stop: int) -> Self:
        """Return the trees from `first` to `stop`."""
        low, high = self.starts[first], self.starts[stop]
        splits, leaves = self.splits[low:high].copy(), slice(low + first, high + stop)
        categorical = splits["table"] >= 0
        begin = end = 0
        if categorical.any():
            places = splits["table"][categorical]
            sizes = self.levels[splits["column"][categorical]] // 8 + 1
            begin, end = places.min(), (places + sizes).max()
            splits["table"][categorical] -= begin
        return replace(
            self,
            splits=splits,
            starts=self.starts[first : stop + 1] - low,
            tables=self.tables[begin:end],
            values=self.values[leaves],
            leaf_rows=self.leaf_rows[leaves],
            outputs=self.outputs[first:stop],
        )

    def zero_where(self, column: int) -> Self:
        """Put the trees under new roots, which send rows with 1 in a column to a leaf of zero."""
        splits, firsts, counts = self.splits.copy(), self.starts[:-1], np.diff(self.starts)
        # A symmetric tree stays one if it has a level to spare.
        is_symmetric = splits["level"].max(initial=-1) in range(limits.SYMMETRIC_DEPTH - 1)
        is_symmetric = is_symmetric and splits["level"].min() >= 0
        splits["leaf"] += splits["leaf"] > 0
        splits["level"] = splits["level"] + 1 if is_symmetric else -1
        root = np.zeros(1, splits.dtype)
        root["column"], root["threshold"], root["table"] = column, 0.5, -1
        root["level"] = 0 if is_symmetric else -1
        second_leaves = self.leaf_starts[:-1] + 1
        return replace(
            self,
            splits=np.insert(splits, firsts, root),
            starts=starts_of(counts + 1),
            values=np.insert(self.values, second_leaves, 0, axis=0),
            leaf_rows=np.insert(self.leaf_rows, second_leaves, 0),
        )

    def children(self) -> Array:
        """Return (splits, 2): the split below each side, or ~ of its row in `values`."""
        tree = np.repeat(np.arange(len(self)), np.diff(self.starts))
        number = np.arange(len(self.splits))
        left, right = self.splits["leaf"] + self.starts[tree] + tree, number + tree + 1
        # A leaf's splits, in order, each hang to the left of the one before.
        order = np.argsort(left, kind="stable")
        follows = left[order[1:]] == left[order[:-1]]
        below = np.empty((len(number), 2), np.int64)
        below[:, 0] = ~left
        below[order[:-1][follows], 0] = order[1:][follows]
        first = ~np.arange(len(self.values))
        first[left[order[::-1]]] = order[::-1]
        below[:, 1] = first[right]
        return below
