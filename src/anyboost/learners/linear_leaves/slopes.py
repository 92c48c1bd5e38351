"""The linear models in a forest's leaves, and their evaluation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyboost.data.table import Table
from anyboost.jit.intrinsics import larger, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array

REGRESSORS = 6  # the most columns that the leaves of one tree are linear in


class LeafSlopes(NamedTuple):
    """A leaf adds to its value, for each regressor, a slope times the deviation from a centre.

    A regressor is a numeric column, clipped to bounds. A missing value has no deviation.
    """

    columns: Array  # (trees, `REGRESSORS`), padded with -1
    bounds: Array  # (trees, `REGRESSORS`, 2)
    centres: Array  # (leaves, `REGRESSORS`): the means of the leaf's training rows
    slopes: Array  # (leaves, `REGRESSORS`, width); zero where the columns are padded

    @classmethod
    def join(cls, parts: Sequence["LeafSlopes"]) -> "LeafSlopes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, trees: Array | slice, leaves: Array | slice) -> "LeafSlopes":
        return LeafSlopes(
            self.columns[trees], self.bounds[trees], self.centres[leaves], self.slopes[leaves]
        )


class Regressors(NamedTuple):
    """The columns that some trees' leaves read, for some rows."""

    values: Array  # (columns, rows)
    places: Array  # as `LeafSlopes.columns`, but among the columns of `values`

    @classmethod
    def of(cls, table: Table, columns: Array) -> "Regressors":
        used = np.unique(columns[columns >= 0])
        values = np.empty((len(used), len(table)))
        if table.is_sparse:  # which is read once for all the columns
            values[:] = table.matrix[:, used].toarray().T
        else:
            for line, column in zip(values, used.tolist(), strict=True):
                line[:] = table.column(column)
        return cls(values, np.where(columns < 0, -1, used.searchsorted(columns)))


class LinearForest(NamedTuple):
    """A forest's leaves with their slopes, as a kernel takes them."""

    leaf_starts: Array
    outputs: Array
    values: Array
    linear: LeafSlopes

    @classmethod
    def of(cls, forest: Forest, linear: LeafSlopes) -> "LinearForest":
        return cls(forest.leaf_starts, forest.outputs, forest.values, linear)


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
    task: Task, forest: LinearForest, read: Regressors, leaf_of_row: Array, scores: Array
) -> None:
    """Add the trees in order to `scores`, (outputs, rows). `leaf_of_row` is (trees, rows)."""
    start, stop = span(task, scores.shape[1])
    width, linear, rows = forest.values.shape[1], forest.linear, stop - start
    for tree in range(len(forest.outputs)):
        first, leaves = forest.leaf_starts[tree], pointer(leaf_of_row[tree], start)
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
