"""A round's trees with linear leaves, as a term of the model."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from anyboost.data.table import Table
from anyboost.learners.linear_leaves.slopes import (
    REGRESSORS,
    LeafSlopes,
    LinearForest,
    Regressors,
    add_linear_leaves,
    numbered,
)
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import require, require_array, within
from anyboost.utils.lazy import lazy

_TREES_AT_ONCE, _ROWS_AT_ONCE = 60, 4096  # so that the leaves' numbers stay within the cache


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

    def parts(self, trees: int) -> Iterator[Self]:
        """Yield the term's trees, so many at a time."""
        starts = self.forest.leaf_starts
        for first in range(0, len(self.forest), trees):
            stop = min(first + trees, len(self.forest))
            linear = self.linear.take(slice(first, stop), slice(starts[first], starts[stop]))
            yield type(self)(self.forest.part(first, stop), linear)

    @classmethod
    def join(cls, terms: Sequence[Any]) -> Self:
        forest = Forest.join([term.forest for term in terms])
        return cls(forest, LeafSlopes.join([term.linear for term in terms]))

    @classmethod
    def predictor(cls, terms: Sequence[Self]) -> "LinearTreePredictor":  # type: ignore[override]
        return LinearTreePredictor(cls.join(terms))

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        linear = LeafSlopes.join([term.linear for term in terms])._asdict()
        return super().pack(terms) | {f"linear_{name}": array for name, array in linear.items()}

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        forests = [term.forest for term in TreeTerm.unpack(arrays, levels, outputs)]
        linear = LeafSlopes(*[arrays[f"linear_{name}"] for name in LeafSlopes._fields])
        _check(linear, len(arrays["outputs"]), *arrays["values"].shape, levels=levels)
        trees = itertools.pairwise(starts_of([len(forest) for forest in forests]))
        leaves = itertools.pairwise(starts_of([len(forest.values) for forest in forests]))
        return [
            cls(forest, linear.take(slice(*tree_ends), slice(*leaf_ends)))
            for forest, tree_ends, leaf_ends in zip(forests, trees, leaves, strict=True)
        ]


def _check(linear: LeafSlopes, trees: int, leaves: int, width: int, *, levels: Array) -> None:
    shapes = (trees, REGRESSORS, 2), (leaves, REGRESSORS), (leaves, REGRESSORS, width)
    for name, array, shape in zip(LeafSlopes._fields[1:], linear[1:], shapes, strict=True):
        require_array(array, float, shape, f"linear_{name}")
    require_array(linear.columns, np.int64, (trees, REGRESSORS), "linear_columns")
    require(within(linear.columns, -1, len(levels)), "linear_columns")
    is_used = linear.columns >= 0
    require((is_used[:, 1:] <= is_used[:, :-1]).all(), "linear_columns")
    require(not levels[linear.columns[is_used]].any(), "linear_columns")
    require((linear.bounds[..., 0] <= linear.bounds[..., 1]).all(), "linear_bounds")


class LinearTreePredictor:
    """Finds the rows' leaves with the ordinary predictor, and then evaluates their models."""

    def __init__(self, term: LinearTreeTerm) -> None:
        self.term, self._numbers = term, ForestPredictor(numbered(term.forest))

    @lazy
    def _parts(self) -> list[tuple[ForestPredictor, LinearForest]]:
        return [
            (ForestPredictor(numbered(part.forest)), LinearForest.of(part.forest, part.linear))
            for part in self.term.parts(_TREES_AT_ONCE)
        ]

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        step = _ROWS_AT_ONCE * parallel.threads
        for start in range(0, len(table), step):
            rows = Table(table.matrix[start : start + step], table.levels)
            out = scores[start : start + step].T.copy()
            for numbers, forest in self._parts:
                leaves = np.zeros((len(rows), len(forest.outputs)))
                numbers.add_to(rows, leaves, parallel)
                regressors = Regressors.of(rows, forest.linear.columns)
                job = add_linear_leaves(
                    forest, regressors, leaves.T.astype(np.uint16, order="C"), out
                )
                parallel.run(job, parallel.tasks_for(leaves.size))
            scores[start : start + step] = out.T

    def apply(self, table: Table, parallel: ParallelContext) -> Array:
        return self._numbers.apply(table, parallel)

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        forest, linear = self.term.forest, self.term.linear
        numbers, leaves = np.zeros((1, len(forest))), np.zeros((len(forest), 1), np.uint16)
        find, regressors = self._numbers.bind_row(row, numbers), Regressors(row.T, linear.columns)
        add = add_linear_leaves(LinearForest.of(forest, linear), regressors, leaves, scores.T)

        def predict() -> None:
            numbers.fill(0)
            find()
            leaves[:] = numbers.T
            add()

        return predict
