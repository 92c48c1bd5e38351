"""A smooth model that is not a tree, as derived columns: the residuals of the nearest rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.features.neighbours.kernels import NEIGHBOURS, RIDGE, NeighbourScratch, Points, smooth
from anyboost.features.numeric_sample import REACH, SEARCHED_ROWS, NumericSample, standardised
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, within

_MOST_COLUMNS, _MOST_VALUES = 64, 400_000  # a prediction reads every value of every point
_STEPS = 256  # in a standard deviation of the most relevant column
_LEAST_RELEVANCE = 1e-3  # as a share of the greatest
_TRIED_ROWS = 1000
_RESOLUTION = 2.0**-20  # of the results, so that the last bits of a sum cannot cross a threshold
_NO_KEYS = np.empty(0, np.uint32)


@dataclass(frozen=True)
class Neighbours(Features):
    """A column for each output. A coordinate is a standard score times its `steps`, rounded."""

    sources: Array  # (columns,)
    centres: Array  # likewise
    spreads: Array  # likewise
    steps: Array  # likewise
    coordinates: Array  # (columns, points)
    residuals: Array  # (points, outputs), with a greatest size of one
    is_rough: Array  # (1,); see `Points`

    kind, is_joint = "neighbour", True

    @property
    def origins(self) -> Array:
        return np.tile(self.sources, (self.residuals.shape[1], 1))

    @property
    def shares(self) -> Array:
        return np.tile(self.steps**2, (self.residuals.shape[1], 1))

    def locate(self, values: Array) -> Array:
        """From values (columns, rows) to coordinates (columns, rows)."""
        scores = standardised(values, self.centres, self.spreads)
        return np.rint(scores * self.steps[:, None]).astype(np.int16, order="C")

    def predict(
        self, rows: Array, parallel: ParallelContext, keys: tuple[Array, Array] | None = None
    ) -> Array:
        """(outputs, rows), at coordinates. With `keys`, of the rows and the points, out of fold."""
        own_keys, point_keys = keys or (np.zeros(rows.shape[1], np.uint32), _NO_KEYS)
        points = Points(self.coordinates, self.residuals, point_keys, int(self.is_rough[0]))
        out = np.empty((self.residuals.shape[1], rows.shape[1]))
        job = smooth(points, rows.T.copy(), own_keys, NeighbourScratch.new(parallel.threads), out)
        parallel.run_long(job, rows.shape[1] * self.coordinates.size // 8)
        return np.rint(out / _RESOLUTION) * _RESOLUTION

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        out[:] = self.predict(self.locate(table.matrix.T[self.sources]), parallel)

    def describe(self, part: int, schema: Schema) -> Column:
        return Column("neighbours" + f"_{part}" * (self.residuals.shape[1] > 1))

    def pack(self) -> dict[str, Array]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        found = cls(**arrays)
        sources, points, residuals = found.sources, found.coordinates, found.residuals
        require(sources.dtype == found.is_rough.dtype == np.int64, "neighbours")
        require(sources.ndim == 1 and 0 < len(sources) <= _MOST_COLUMNS, "neighbours")
        require(within(sources, 0, len(levels)) and not levels[sources].any(), "neighbours")
        for own in found.centres, found.spreads, found.steps:
            require(own.dtype == float and own.shape == sources.shape, "neighbours")
        require(np.isfinite([found.centres, found.spreads]).all(), "neighbours")
        require((found.spreads > 0).all() and within(found.steps, 1, _STEPS + 1), "neighbours")
        require(residuals.dtype == float and residuals.ndim == 2 and residuals.size, "neighbours")
        require(within(residuals, -1, 2) and len(residuals) >= NEIGHBOURS, "neighbours")
        require(points.dtype == np.int16 and found.is_rough.shape == (1,), "neighbours")
        require(points.shape == (len(sources), len(residuals)), "neighbours")
        require(within(points, -2 * int(REACH) * _STEPS, 2 * int(REACH) * _STEPS), "neighbours")
        return found

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        add = graph.add
        values = add("Concat", *map(source, self.sources.tolist()), axis=1)
        scores = add("Div", add("Sub", values, self.centres), self.spreads)
        scores = add("Where", add("IsNaN", scores), 0.0, add("Clip", scores, -REACH, REACH))
        weights, nearest = self._weights_in_graph(
            graph, add("Round", add("Mul", scores, self.steps))
        )
        sums = add("Mul", weights, add("Gather", self.residuals, nearest))
        sums = add("ReduceSum", sums, [1], keepdims=0)
        results = add("Mul", add("Round", add("Div", sums, _RESOLUTION)), _RESOLUTION)
        return lambda part: add("Gather", results, [part], axis=1)

    def _weights_in_graph(self, graph: GraphBuilder, rows: str) -> tuple[str, str]:
        """As the kernel: the weights (rows, NEIGHBOURS, 1), and the points (rows, NEIGHBOURS)."""
        add, points = graph.add, self.coordinates.T.astype(float)
        # With a spare row, as TopK of no rows crashes onnxruntime 1.21.
        padded = add("Concat", rows, points[:1], axis=0)
        # A row's own squared length is the same for every point, and does not change their order.
        lengths = add("Add", add("MatMul", padded, -2 * points.T), (points**2).sum(axis=1))
        nearest = add("Slice", graph.smallest(lengths, NEIGHBOURS), [0], [-1])
        near = add("Gather", points, nearest)
        gaps = add("Sub", near, add("Unsqueeze", rows, [1]))
        distances = add("ReduceSum", add("Mul", gaps, gaps), [2])
        # onnxruntime 1.21 would fuse a Transpose just before MatMul, which it cannot for doubles.
        transposed = add("Sub", add("Transpose", near, perm=[0, 2, 1]), add("Unsqueeze", rows, [2]))
        products = add("MatMul", gaps, transposed)
        between = add("Add", distances, add("Transpose", distances, perm=[0, 2, 1]))
        between = add("Sub", between, add("Add", products, products))
        furthest = add("Add", add("Gather", distances, [NEIGHBOURS - 1], axis=1), 1.0)
        shares = add("Div", add("Concat", between, distances, axis=2), furthest)
        shares = add("Sqrt", shares) if self.is_rough[0] else shares
        system = add("Add", add("Reciprocal", add("Add", shares, 1.0)), 1.0)
        system = add("Add", system, RIDGE * np.eye(NEIGHBOURS, NEIGHBOURS + 1))
        for pivot, is_pivot in enumerate(np.eye(NEIGHBOURS, dtype=bool)[..., None]):
            row = add("Gather", system, [pivot], axis=1)
            row = add("Div", row, add("Gather", row, [pivot], axis=2))
            others = add("Sub", system, add("Mul", add("Gather", system, [pivot], axis=2), row))
            system = add("Where", is_pivot, row, others)
        return add("Gather", system, [NEIGHBOURS], axis=2), nearest


def seconds_to_learn(rows: int, columns: int) -> float:
    """Roughly, on one thread. No time limit can interrupt it."""
    return 1e-10 * rows * min(rows * columns, _MOST_VALUES)


def learn_neighbours(
    data: Dataset, gradient: Array, seed: int, columns: Sequence[int]
) -> Learned | None:
    """A column counts in the distance by as much as it explains alone."""
    sample = NumericSample.draw(data, gradient, columns, SEARCHED_ROWS, seed)
    sample = sample.strongest(_MOST_COLUMNS, least_distinct=2)
    relevance, sources = sample.relevance(), sample.positions
    if not relevance.any() or len(np.unique(sample.keys)) <= 2 * NEIGHBOURS:
        return None
    steps = _STEPS * np.sqrt(np.maximum(relevance / relevance.max(), _LEAST_RELEVANCE))
    moments = sample.moments()
    sample = NumericSample.draw(data, gradient, sources, _MOST_VALUES // len(sources), seed)
    residuals = sample.residuals.T.copy()
    found = Neighbours(sources, *moments, steps, np.empty(0), residuals, np.array([0]))
    found = replace(found, coordinates=found.locate(sample.values))

    def error(trial: Neighbours) -> float:
        keys = sample.keys[:_TRIED_ROWS], sample.keys
        predicted = trial.predict(trial.coordinates[:, :_TRIED_ROWS], data.parallel, keys)
        return float(((predicted - residuals[:_TRIED_ROWS].T) ** 2).sum())

    found = min(found, replace(found, is_rough=np.array([1])), key=error)
    rows = found.locate(np.array([data.table.column(source) for source in sources]))
    return Learned(found, found.predict(rows, data.parallel, (data.split_keys, sample.keys)))
