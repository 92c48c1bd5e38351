"""Fitted trees, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.runtime.arrays import Array, starts_of


@dataclass
class Forest:
    """Tree t has the splits from `starts[t]` to `starts[t + 1]`, in the order grown.

    Every row starts in leaf 0, and a tree's split s moves some rows of one leaf to leaf s + 1 (see
    `state.SPLIT`). The tree's leaves are the rows of `values` and `leaf_rows` from `starts[t] + t`,
    and a leaf's values are added to the scores from `outputs[t]` on.
    """

    splits: Array
    starts: Array
    tables: Array
    values: Array  # (leaves, width)
    leaf_rows: Array  # how many training rows each leaf had
    outputs: Array
    levels: Array  # of the table; a categorical split has that many bits, and one for missing

    @classmethod
    def unvalued(
        cls, splits: Array, starts: Array, tables: Array, leaf_rows: Array, levels: Array
    ) -> Self:
        values, outputs = np.zeros((len(leaf_rows), 1)), np.arange(len(starts) - 1)
        return cls(splits, starts, tables, values, leaf_rows, outputs, levels)

    def __len__(self) -> int:
        return len(self.outputs)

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
        """The trees from `first` to `stop`."""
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

    def children(self) -> Array:
        """(splits, 2): the split below each side, or the complement (~) of its row in `values`."""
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
