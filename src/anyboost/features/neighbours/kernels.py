"""Local kernel ridge regression: a Gaussian process on each row's nearest neighbours alone.

Coordinates are whole numbers, so distances are exact, and ties go to the earlier point.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import square_root
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.utils.arrays import Array

NEIGHBOURS = 16
RIDGE = 0.03
BLOCK = 512  # points whose distances are summed together
FAR = 1 << 30  # more than any squared distance


class Points(NamedTuple):
    coordinates: Array  # (columns, points) of int16
    residuals: Array  # (points, outputs)
    keys: Array  # (points,); empty if no row is to be kept from any point
    is_rough: int  # similarity falls with the distance, and not with its square


class NeighbourScratch(NamedTuple):
    distances: Array  # (workers, BLOCK) of int32
    nearest: Array  # (workers, 2, NEIGHBOURS): their squared distances, ascending, and numbers
    system: Array  # (workers, NEIGHBOURS, NEIGHBOURS + 1)

    @classmethod
    def new(cls, workers: int) -> "NeighbourScratch":
        return cls(
            np.empty((workers, BLOCK), np.int32),
            np.empty((workers, 2, NEIGHBOURS), np.int64),
            np.empty((workers, NEIGHBOURS, NEIGHBOURS + 1)),
        )


@inline
def _find_nearest(points: Points, row: Array, key: int, block: Array, nearest: Array) -> None:
    """row: (columns,). block: (BLOCK,), to work in. nearest: (2, NEIGHBOURS), to fill."""
    count, last = points.coordinates.shape[1], NEIGHBOURS - 1
    for place in range(NEIGHBOURS):
        nearest[0, place], nearest[1, place] = FAR, place
    for first in range(0, count, BLOCK):
        distances = block[: count - first]
        for point in range(len(distances)):
            distances[point] = 0
        for column in range(len(row)):
            own, value = points.coordinates[column, first:], row[column]
            for point in range(len(distances)):
                gap = np.int16(own[point] - value)
                distances[point] += np.int32(gap * gap)
        worst = nearest[0, last]
        for point in range(len(distances)):
            distance = distances[point]
            if distance < worst and not (len(points.keys) and points.keys[first + point] == key):
                place = last
                while place and nearest[0, place - 1] > distance:
                    nearest[0, place] = nearest[0, place - 1]
                    nearest[1, place] = nearest[1, place - 1]
                    place -= 1
                nearest[0, place], nearest[1, place] = distance, first + point
                worst = nearest[0, last]


@inline
def _similarity(share: float, is_rough: int) -> float:
    """Of a squared distance, as a share of the furthest neighbour's. The 1 fits a constant."""
    return 1.0 + 1.0 / (1.0 + (square_root(share) if is_rough else share))


@inline
def _solve_weights(points: Points, nearest: Array, system: Array) -> None:
    """Leave each neighbour's weight in the last column of `system`, by Gauss-Jordan elimination."""
    furthest = nearest[0, NEIGHBOURS - 1] + 1.0
    for i in range(NEIGHBOURS):
        for j in range(i + 1):
            distance = 0
            for column in range(len(points.coordinates)):
                own = points.coordinates[column]
                gap = own[nearest[1, i]] - own[nearest[1, j]]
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
def smooth(
    task: Task, points: Points, rows: Array, keys: Array, scratch: NeighbourScratch, out: Array
) -> None:
    """Predict the residuals, `out` (outputs, rows), at `rows` (rows, columns) of int16.

    keys: (rows,). A row passes over the points that have its key.
    """
    start, stop = span(task, len(rows))
    nearest, system = scratch.nearest[task.worker], scratch.system[task.worker]
    for row in range(start, stop):
        _find_nearest(points, rows[row], keys[row], scratch.distances[task.worker], nearest)
        _solve_weights(points, nearest, system)
        for output in range(len(out)):
            total = 0.0
            for place in range(NEIGHBOURS):
                total += system[place, NEIGHBOURS] * points.residuals[nearest[1, place], output]
            out[output, row] = total
