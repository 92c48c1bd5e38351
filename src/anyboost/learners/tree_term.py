"""A round's trees, with constant or with linear leaves, as a term of the model."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data import limits
from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Table
from anyboost.jit.intrinsics import larger, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.base import Term
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest, ForestArrays
from anyboost.tree.grow.state import SPLIT
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import checked, require, within
from anyboost.utils.lazy import lazy

_SAVED_FIELDS = ("leaf", "column", "threshold", "missing_left", "table", "level", "gain")
_SAVED_ARRAYS = ("outputs", "tables", "values", "leaf_rows")

REGRESSORS = 6  # the most columns that the leaves of one tree are linear in
_TREES_AT_ONCE, _ROWS_AT_ONCE = 60, 4096  # so that the leaves' numbers stay within the cache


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
        counts = checked(arrays, "splits_in_tree", np.int64, (None,), 0, limits.LEAVES)
        values = checked(arrays, "values", float, (counts.sum() + len(counts), None))
        leaves, width = values.shape
        require(width, "values")
        rows = checked(arrays, "leaf_rows", np.int64, (leaves,), 0, limits.ROWS + 1)
        firsts = checked(arrays, "outputs", np.int64, counts.shape, 0, outputs - width + 1)
        tables = checked(arrays, "tables", np.uint8, (None,))
        splits = np.zeros(counts.sum(), SPLIT)
        for name in _SAVED_FIELDS:
            require(arrays[name].dtype == SPLIT[name] and arrays[name].shape == splits.shape, name)
            splits[name] = arrays[name]
        forest = Forest(splits, starts_of(counts), tables, values, rows, firsts, levels)
        _check_splits(forest)
        return cls(forest)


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


class LeafSlopes(NamedTuple):
    """A leaf adds to its value, for each regressor, a slope times the deviation from a centre.

    A regressor is a numeric column, clipped to bounds. A missing value has no deviation.
    """

    columns: Array  # (trees, `REGRESSORS`), padded with -1
    bounds: Array  # (trees, `REGRESSORS`, 2)
    centres: Array  # (leaves, `REGRESSORS`): the means of the leaf's training rows
    slopes: Array  # (leaves, `REGRESSORS`, width); zero where the columns are padded


class Regressors(NamedTuple):
    """The columns that some trees' leaves read, for some rows."""

    values: Array  # (columns, rows)
    places: Array  # as `LeafSlopes.columns`, but among the columns of `values`

    @classmethod
    def of(cls, table: Table, columns: Array) -> "Regressors":
        cells = table.cells
        if isinstance(cells, np.ndarray) and cells.dtype == float and cells.flags.f_contiguous:
            return cls(cells.T, columns)  # as a frame's columns are, once encoded
        used = np.unique(columns[columns >= 0])
        values = np.empty((len(used), len(table)))
        if table.is_sparse:  # which is read once for all the columns
            values[:] = table.matrix[:, used].toarray().T
        else:
            for line, column in zip(values, used.tolist(), strict=True):
                line[:] = table.column(column)
        return cls(values, np.where(columns < 0, -1, used.searchsorted(columns)))


def numbered(forest: Forest) -> Forest:
    """Return the same trees, each with an output of its own, to which it adds its leaf's number."""
    firsts = forest.leaf_starts[:-1].repeat(np.diff(forest.leaf_starts))
    numbers = np.arange(len(forest.values)) - firsts
    return replace(forest, values=numbers[:, None].astype(float), outputs=np.arange(len(forest)))


@inline
def count_regressors(places: Array) -> int:
    count = 0
    while count < REGRESSORS and places[count] >= 0:
        count += 1
    return count


@inline
def deviation(value: float, low: float, high: float, centre: float) -> float:
    return smaller(larger(value, low), high) - centre if value == value else 0.0


@kernel
def add_linear_leaves(
    task: Task,
    forest: ForestArrays,
    linear: LeafSlopes,
    read: Regressors,
    leaf_of_row: Array,
    scores: Array,
) -> None:
    """Add the trees in order to `scores`, (outputs, rows). `leaf_of_row` is (trees, rows)."""
    start, stop = span(task, scores.shape[1])
    width, rows = forest.values.shape[1], stop - start
    for tree in range(len(forest.outputs)):
        first, leaves = forest.starts[tree] + tree, pointer(leaf_of_row[tree], start)
        for part in range(width):
            values = pointer(forest.values[first], part)
            out = scores[forest.outputs[tree] + part, start:stop]
            for row in range(rows):
                out[row] += values[leaves[row] * width]
            for one in range(count_regressors(read.places[tree])):
                cells = pointer(read.values[read.places[tree, one]], start)
                low, high = linear.bounds[tree, one, 0], linear.bounds[tree, one, 1]
                centres = pointer(linear.centres[first], one)
                slopes = pointer(linear.slopes[first, one], part)
                for row in range(rows):
                    at = np.int64(leaves[row]) * REGRESSORS
                    out[row] += slopes[at * width] * deviation(cells[row], low, high, centres[at])


@dataclass
class LinearTreeTerm(TreeTerm):
    linear: LeafSlopes
    kind = "linear_trees"

    def scale(self, factor: float | Array) -> None:
        super().scale(factor)
        self.linear.slopes.swapaxes(0, 1)[:] *= self._by_leaf(factor)

    def zero_where(self, column: int) -> Self:
        new_leaves, linear = self.forest.leaf_starts[:-1] + 1, self.linear
        centres, slopes = (np.insert(one, new_leaves, 0, axis=0) for one in linear[2:])
        linear = linear._replace(centres=centres, slopes=slopes)
        return type(self)(self.forest.zero_where(column), linear)

    def moved(self, places: Array, levels: Array) -> Self:
        columns = np.where(self.linear.columns < 0, -1, places[self.linear.columns])
        linear = self.linear._replace(columns=columns, slopes=self.linear.slopes.copy())
        return type(self)(super().moved(places, levels).forest, linear)

    def part(self, first: int, stop: int) -> Self:
        starts, (columns, bounds, centres, slopes) = self.forest.starts, self.linear
        trees, leaves = slice(first, stop), slice(starts[first] + first, starts[stop] + stop)
        linear = LeafSlopes(columns[trees], bounds[trees], centres[leaves], slopes[leaves])
        return type(self)(self.forest.part(first, stop), linear)

    def parts(self, trees: int) -> list[Self]:
        """Return the term's trees, so many at a time."""
        count = len(self.forest)
        return [self.part(first, min(first + trees, count)) for first in range(0, count, trees)]

    @classmethod
    def join(cls, terms: Sequence[Any]) -> Self:
        linear = map(np.concatenate, zip(*(term.linear for term in terms), strict=True))
        return cls(Forest.join([term.forest for term in terms]), LeafSlopes(*linear))

    def predictor(self) -> "LinearTreePredictor":
        return LinearTreePredictor(self)

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        linear = cls.join(terms).linear._asdict()
        return super().pack(terms) | {f"linear_{name}": array for name, array in linear.items()}

    @classmethod
    def unpack_joined(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> Self:
        forest = TreeTerm.unpack_joined(arrays, levels, outputs).forest
        trees, (leaves, width) = len(forest), forest.values.shape
        columns = checked(arrays, "linear_columns", np.int64, (trees, REGRESSORS), -1, len(levels))
        bounds = checked(arrays, "linear_bounds", float, (trees, REGRESSORS, 2))
        centres = checked(arrays, "linear_centres", float, (leaves, REGRESSORS))
        slopes = checked(arrays, "linear_slopes", float, (leaves, REGRESSORS, width))
        is_used = columns >= 0
        require((is_used[:, 1:] <= is_used[:, :-1]).all(), "linear_columns")
        require(not levels[columns[is_used]].any(), "linear_columns")
        require((bounds[..., 0] <= bounds[..., 1]).all(), "linear_bounds")
        return cls(forest, LeafSlopes(columns, bounds, centres, slopes))


class LinearTreePredictor:
    """Finds the rows' leaves with the ordinary predictor, and then evaluates their models."""

    def __init__(self, term: LinearTreeTerm) -> None:
        self.term, self.numbers = term, ForestPredictor(numbered(term.forest))

    @lazy
    def _parts(self) -> list["LinearTreePredictor"]:
        return [part.predictor() for part in self.term.parts(_TREES_AT_ONCE)]

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        step = _ROWS_AT_ONCE * parallel.threads
        for start in range(0, len(table), step):
            rows = table.take(slice(start, start + step))
            out = scores[start : start + step].T.copy()
            for part in self._parts:
                forest, linear = part.term.forest, part.term.linear
                numbers = np.zeros((len(rows), len(forest)))
                part.numbers.add_to(rows, numbers, parallel)
                leaves = numbers.T.astype(np.uint16, order="C")
                regressors = Regressors.of(rows, linear.columns)
                job = add_linear_leaves(forest.arrays, linear, regressors, leaves, out)
                parallel.run(job, parallel.tasks_for(leaves.size))
            scores[start : start + step] = out.T

    def apply(self, table: Table, parallel: ParallelContext) -> Array:
        return self.numbers.apply(table, parallel)

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        forest, linear = self.term.forest, self.term.linear
        numbers, leaves = np.zeros((1, len(forest))), np.zeros((len(forest), 1), np.uint16)
        find, regressors = self.numbers.bind_row(row, numbers), Regressors(row.T, linear.columns)
        add = add_linear_leaves(forest.arrays, linear, regressors, leaves, scores.T)

        def predict() -> None:
            numbers.fill(0)
            find()
            leaves[:] = numbers.T
            add()

        return predict
