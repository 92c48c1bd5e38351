"""A round's trees as a term of the model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.data import limits
from anyboost.data.schema.levels import StandIn
from anyboost.learners.base import Term
from anyboost.tree.forest import Forest
from anyboost.tree.grow.state import SPLIT
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import checked, require, within

_SAVED_FIELDS = ("leaf", "column", "threshold", "missing_left", "table", "level", "gain")
_SAVED_ARRAYS = ("outputs", "tables", "values", "leaf_rows")


@dataclass
class TreeTerm(Term):
    forest: Forest
    kind = "trees"

    @classmethod
    def constant(cls, values: Array, levels: Array) -> Self:
        """Return a tree of one leaf for each output whose value is not zero."""
        outputs = np.flatnonzero(values)
        starts, rows = np.zeros(len(outputs) + 1, np.int64), np.ones(len(outputs), np.int64)
        splits, tables = np.zeros(0, SPLIT), np.zeros(0, np.uint8)
        leaves = 1.0 * values[outputs, None]
        return cls(Forest(splits, starts, tables, leaves, rows, outputs, levels))

    @property
    def most_leaves(self) -> int:
        return int(np.diff(self.forest.starts).max()) + 1

    def scale(self, factor: float | Array) -> None:
        self.forest.values *= self._by_leaf(factor)

    def scale_gain(self, factor: float) -> None:
        self.forest.splits["gain"] *= factor

    def _by_leaf(self, factor: float | Array) -> float | Array:
        """Return a factor for each output, shaped to multiply the leaves' values."""
        forest = self.forest
        if isinstance(factor, np.ndarray) and forest.values.shape[1] == 1:
            return factor[forest.outputs].repeat(np.diff(forest.starts) + 1)[:, None]
        return factor

    def can_follow(self, earlier: Term) -> bool:
        width = self.forest.values.shape[1]
        return type(earlier) is type(self) and earlier.forest.values.shape[1] == width

    def zero_where(self, column: int) -> Self:
        """Return a term that adds nothing to the rows with 1 in a column."""
        return type(self)(self.forest.zero_where(column))

    def moved(self, places: Array, levels: Array) -> Self:
        splits, values = self.forest.splits.copy(), self.forest.values.copy()
        splits["column"] = places[splits["column"]]
        forest = replace(self.forest, splits=splits, values=values, levels=levels)
        return replace(self, forest=forest)

    @classmethod
    def join(cls, terms: Sequence[Self]) -> Self:
        return cls(Forest.join([term.forest for term in terms]))

    def part(self, first: int, stop: int) -> Self:
        """Return the trees from `first` to `stop`."""
        return type(self)(self.forest.part(first, stop))

    def predictor(self) -> Any:
        return ForestPredictor(self.forest)

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        splits = cls.join(terms).forest.splits
        gains = splits["gain"] if kind == "gain" else np.ones(len(splits))
        return np.bincount(splits["column"], gains, columns).astype(float)

    def columns_read(self, columns: int) -> Array:
        return np.flatnonzero(np.bincount(self.forest.splits["column"]))

    def with_levels(self, levels: Array) -> Self:
        return replace(self, forest=replace(self.forest, levels=levels))

    @classmethod
    def with_stand_ins(cls, terms: Sequence[Self], stand_ins: Sequence[StandIn]) -> list[Self]:
        # The terms are changed together, in two joined arrays of which the new terms get views.
        forests = [term.forest for term in terms]
        counts = [len(forest.splits) for forest in forests]
        firsts, offsets = starts_of(counts), starts_of([len(forest.tables) for forest in forests])
        splits = np.frombuffer(bytearray().join([f.splits.tobytes() for f in forests]), SPLIT)
        tables = np.concatenate([forest.tables for forest in forests])
        columns, starts = splits["column"].copy(), splits["table"] + offsets[:-1].repeat(counts)
        for column, code, level in stand_ins:
            tests = np.flatnonzero(columns == column)
            goes_right = tables[starts[tests] + level // 8] >> level % 8 & 1
            places = starts[tests] + code // 8
            tables[places] = tables[places] & (255 - (1 << code % 8)) | goes_right << code % 8
            if code == forests[0].levels[column]:
                splits["missing_left"][tests] = 1 - goes_right
        changed = list(terms)
        for at in np.flatnonzero(np.diff(offsets)).tolist():
            part, bits = splits[firsts[at] : firsts[at + 1]], tables[offsets[at] : offsets[at + 1]]
            changed[at] = replace(terms[at], forest=replace(forests[at], splits=part, tables=bits))
        return changed

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        forest = Forest.join([term.forest for term in terms])
        return {
            "trees_in_round": np.array([len(term.forest) for term in terms]),
            "splits_in_tree": np.diff(forest.starts),
            **{field: forest.splits[field] for field in _SAVED_FIELDS},
            **{name: getattr(forest, name) for name in _SAVED_ARRAYS},
        }

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        joined = cls.unpack_joined(arrays, levels, outputs)
        rounds = checked(arrays, "trees_in_round", np.int64, (None,), 1, len(joined.forest) + 1)
        require(rounds.sum() == len(joined.forest), "trees_in_round")
        return [joined.part(*ends) for ends in itertools.pairwise(starts_of(rounds).tolist())]

    @classmethod
    def unpack_joined(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> Self:
        return cls(unpack_forest(arrays, levels, outputs))


def unpack_forest(arrays: dict[str, Array], levels: Array, outputs: int) -> Forest:
    counts = checked(arrays, "splits_in_tree", np.int64, (None,), 0, limits.LEAVES)
    leaves = counts.sum() + len(counts)
    values = checked(arrays, "values", float, (leaves, None))
    require(values.shape[1], "values")
    rows = checked(arrays, "leaf_rows", np.int64, (leaves,), 0, limits.ROWS + 1)
    firsts = checked(arrays, "outputs", np.int64, counts.shape, 0, outputs - values.shape[1] + 1)
    tables = checked(arrays, "tables", np.uint8, (None,))
    splits = np.zeros(counts.sum(), SPLIT)
    for field in _SAVED_FIELDS:
        require(arrays[field].dtype == SPLIT[field] and arrays[field].shape == splits.shape, field)
        splits[field] = arrays[field]
    forest = Forest(splits, starts_of(counts), tables, values, rows, firsts, levels)
    _check_splits(forest)
    return forest


def _check_splits(forest: Forest) -> None:
    """Raise unless every index that the kernels follow is within its array."""
    splits = forest.splits
    firsts = np.repeat(forest.starts[:-1], np.diff(forest.starts))
    require(within(splits["leaf"], 0, np.arange(len(splits)) - firsts + 1), "leaf")
    require(within(splits["column"], 0, len(forest.levels)), "column")
    require(within(splits["missing_left"], 0, 2), "missing_left")
    require(not np.isnan(splits["threshold"]).any(), "threshold")
    require((splits["gain"] >= 0).all(), "gain")
    levels, table = forest.levels[splits["column"]], splits["table"]
    require(((levels > 0) == (table >= 0)).all(), "table")
    require(within(table, -1, len(forest.tables) - levels // 8), "table")
    level, later = splits["level"], np.flatnonzero(firsts != np.arange(len(splits)))
    require(within(level, -1, limits.SYMMETRIC_DEPTH), "level")
    require(((level < 0) == (level[firsts] < 0)).all(), "level")
    require((level[later] >= level[later - 1]).all(), "level")
    # In a symmetric tree, a split that follows another on its level makes the same test.
    followers = later[(level[later] >= 0) & (level[later] == level[later - 1])]
    after, before = splits[followers], splits[followers - 1]
    for field in "column", "threshold", "missing_left":
        require((after[field] == before[field]).all(), field)
    sizes = np.where(after["table"] >= 0, forest.levels[after["column"]] // 8 + 1, 0)
    inside = np.arange(sizes.sum()) - np.repeat(starts_of(sizes)[:-1], sizes)
    bits = (forest.tables[np.repeat(side["table"], sizes) + inside] for side in (after, before))
    require(np.array_equal(*bits), "tables")
