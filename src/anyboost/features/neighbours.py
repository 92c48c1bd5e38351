"""The residuals of the nearest stored rows, as derived columns. Only saved models have them.

They come from local kernel ridge regression: a Gaussian process on each row's nearest neighbours
alone. Coordinates are whole numbers, so distances are exact, and ties go to the earlier point.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder
from anyboost.features.numeric_sample import REACH, standardised
from anyboost.jit.intrinsics import square_root
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require

NEIGHBOURS = 16
RIDGE = 0.03
BLOCK = 512  # points whose distances are summed together
FAR = 1 << 30  # more than any squared distance
_MOST_COLUMNS = 64
_STEPS = 256  # in a standard deviation of the most relevant column
_RESOLUTION = 2.0**-20  # of the results, so that the last bits of a sum cannot cross a threshold


class Points(NamedTuple):
    coordinates: Array  # (columns, points) of int16
    residuals: Array  # (points, outputs)
    is_rough: int  # similarity falls with the distance, and not with its square


class NeighbourScratch(NamedTuple):
    distances: Array  # (workers, BLOCK) of int32
    nearest: Array  # (workers, 2, NEIGHBOURS): their squared distances, ascending, and numbers
    system: Array  # (workers, NEIGHBOURS, NEIGHBOURS + 1)


@inline
def _find_nearest(points: Points, row: Array, block: Array, nearest: Array) -> None:
    """Fill `nearest`, (2, NEIGHBOURS), for a `row`, (columns,). `block` is scratch."""
    count, last = points.coordinates.shape[1], NEIGHBOURS - 1
    for place in range(NEIGHBOURS):
        nearest[0, place], nearest[1, place] = FAR, place
    for first in range(0, count, BLOCK):
        distances = block[: count - first]
        for point in range(len(distances)):
            distances[point] = 0
        for column in range(len(row)):
            axis, value = points.coordinates[column, first:], row[column]
            for point in range(len(distances)):
                gap = np.int16(axis[point] - value)
                distances[point] += np.int32(gap * gap)
        worst = nearest[0, last]
        for point in range(len(distances)):
            distance = distances[point]
            if distance < worst:
                place = last
                while place and nearest[0, place - 1] > distance:
                    nearest[0, place] = nearest[0, place - 1]
                    nearest[1, place] = nearest[1, place - 1]
                    place -= 1
                nearest[0, place], nearest[1, place] = distance, first + point
                worst = nearest[0, last]


@inline
def _similarity(share: float, is_rough: int) -> float:
    """Weigh a squared distance, as a share of the furthest one. The 1 fits a constant."""
    return 1.0 + 1.0 / (1.0 + (square_root(share) if is_rough else share))


@inline
def _solve_weights(points: Points, nearest: Array, system: Array) -> None:
    """Leave each neighbour's weight in the last column of `system`, by Gauss-Jordan elimination."""
    furthest = nearest[0, NEIGHBOURS - 1] + 1.0
    for i in range(NEIGHBOURS):
        for j in range(i + 1):
            distance = 0
            for column in range(len(points.coordinates)):
                axis = points.coordinates[column]
                gap = axis[nearest[1, i]] - axis[nearest[1, j]]
                distance += gap * gap
            system[i, j] = system[j, i] = _similarity(distance / furthest, points.is_rough)
        system[i, i] += RIDGE
        system[i, NEIGHBOURS] = _similarity(nearest[0, i] / furthest, points.is_rough)
    for pivot in range(NEIGHBOURS):
        size = system[pivot, pivot]
        for j in range(pivot, NEIGHBOURS + 1):
            system[pivot, j] /= size
        for i in range(NEIGHBOURS):
            factor = 0.0 if i == pivot else system[i, pivot]
            for j in range(pivot, NEIGHBOURS + 1):
                system[i, j] -= factor * system[pivot, j]


@kernel
def smooth(task: Task, points: Points, rows: Array, scratch: NeighbourScratch, out: Array) -> None:
    """Predict the residuals, `out` (outputs, rows), at `rows` (rows, columns) of int16."""
    start, stop = span(task, len(rows))
    nearest, system = scratch.nearest[task.worker], scratch.system[task.worker]
    for row in range(start, stop):
        _find_nearest(points, rows[row], scratch.distances[task.worker], nearest)
        _solve_weights(points, nearest, system)
        for output in range(len(out)):
            total = 0.0
            for place in range(NEIGHBOURS):
                total += system[place, NEIGHBOURS] * points.residuals[nearest[1, place], output]
            out[output, row] = total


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
        """Turn values into coordinates. Both are (columns, rows)."""
        scores = standardised(values, self.centres, self.spreads)
        return np.rint(scores * self.steps[:, None]).astype(np.int16, order="C")

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        rows = self.locate(table.matrix.T[self.sources]).T.copy()
        points = Points(self.coordinates, self.residuals, int(self.is_rough[0]))
        scratch = NeighbourScratch(
            np.empty((parallel.threads, BLOCK), np.int32),
            np.empty((parallel.threads, 2, NEIGHBOURS), np.int64),
            np.empty((parallel.threads, NEIGHBOURS, NEIGHBOURS + 1)),
        )
        work = len(rows) * self.coordinates.size // 8
        parallel.run_long(smooth(points, rows, scratch, out), work)
        out[:] = np.rint(out / _RESOLUTION) * _RESOLUTION

    def describe(self, part: int, schema: Schema) -> Column:
        return Column("neighbours" + f"_{part}" * (self.residuals.shape[1] > 1))

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        sources = checked(arrays, "sources", np.int64, (None,), 0, len(levels))
        centres = checked(arrays, "centres", float, sources.shape)
        spreads = checked(arrays, "spreads", float, sources.shape)
        steps = checked(arrays, "steps", float, sources.shape, 1, _STEPS + 1)
        residuals = checked(arrays, "residuals", float, (None, None), -1, 2)
        shape, furthest = (len(sources), len(residuals)), 2 * REACH * _STEPS
        points = checked(arrays, "coordinates", np.int16, shape, -furthest, furthest)
        is_rough = checked(arrays, "is_rough", np.int64, (1,))
        require(0 < len(sources) <= _MOST_COLUMNS and not levels[sources].any(), "neighbours")
        require((spreads > 0).all() and residuals.size and shape[1] >= NEIGHBOURS, "neighbours")
        return cls(sources, centres, spreads, steps, points, residuals, is_rough)

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        add = graph.add
        values = add("Concat", *map(source, self.sources.tolist()), axis=1)
        scores = add("Div", add("Sub", values, self.centres), self.spreads)
        scores = add("Where", add("IsNaN", scores), 0.0, add("Clip", scores, -REACH, REACH))
        rows = add("Round", add("Mul", scores, self.steps))
        weights, nearest = self._weights_in_graph(graph, rows)
        sums = add("Mul", weights, add("Gather", self.residuals, nearest))
        sums = add("ReduceSum", sums, [1], keepdims=0)
        results = add("Mul", add("Round", add("Div", sums, _RESOLUTION)), _RESOLUTION)
        return lambda part: add("Gather", results, [part], axis=1)

    def _weights_in_graph(self, graph: GraphBuilder, rows: str) -> tuple[str, str]:
        """Find the weights, (rows, NEIGHBOURS, 1), and their points, as the kernel does."""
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
