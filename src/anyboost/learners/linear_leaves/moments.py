"""The sums over each leaf's rows from which its linear model is fitted.

Every summand is first rounded to a fixed grid, as in `parallel.sums`, so that the sums do not
depend on the order of the rows.
"""

from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector, pointer
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.linear_leaves.slopes import (
    REGRESSORS,
    Regressors,
    count_regressors,
    deviation,
)
from anyboost.parallel.sums import grids
from anyboost.utils.arrays import Array, aligned

_SIZE = REGRESSORS + 1  # with the constant


class TreeRows(NamedTuple):
    """One tree's training rows."""

    regressors: Regressors  # with `places` shaped (`REGRESSORS`,)
    bounds: Array  # (`REGRESSORS`, 2)
    scales: Array  # (`REGRESSORS`,): at most one over the distance between the bounds
    leaf_of_row: Array  # (rows,)
    selected: Array  # (rows,): the round's sample; empty for every row
    row_bits: int


@inline
def _rounded(value: float, grid: float) -> float:
    return (value + grid) - grid


@kernel
def _sum_positions(task: Task, rows: TreeRows, out: Array) -> None:
    """Add to `out`, (tasks, leaves, `REGRESSORS`, 2), each value's scaled position and a count."""
    start, stop = span(task, len(rows.leaf_of_row))
    grid, sums = grids(1.0, rows.row_bits)[0], out[task.number]
    leaves, selected = rows.leaf_of_row[start:stop], rows.selected[start:stop]
    for one in range(count_regressors(rows.regressors.places)):
        values = rows.regressors.values[rows.regressors.places[one], start:stop]
        (low, high), scale = rows.bounds[one], rows.scales[one]
        for row in range(len(values)):
            counts = np.float64(values[row] == values[row] and (not len(selected) or selected[row]))
            position = _rounded(deviation(values[row], low, high, low) * scale, grid)
            place = 2 * (np.int64(leaves[row]) * REGRESSORS + one)
            add_vector(sums, place, (position * counts, counts))


@kernel
def _sum_products(
    task: Task, rows: TreeRows, centres: Array, derivatives: Array, scratch: Array, out: Array
) -> None:
    """Add the normal equations to `out`, (tasks, leaves, outputs, `_SIZE`, `_SIZE` + 1).

    With z as a one and then the scaled deviations, an entry (i, j) up to the diagonal is the sum
    of Hessian * z[i] * z[j], and the last of row i that of gradient * z[i]. `derivatives` is
    (outputs, 2, rows), of sizes up to one, and `scratch`, (tasks, at least `_SIZE`), holds z.
    """
    start, stop = span(task, len(rows.leaf_of_row))
    values, places = rows.regressors
    grid, count, z = grids(1.0, rows.row_bits)[0], count_regressors(places), scratch[task.number]
    z[0] = 1.0
    for row in range(np.uint64(start), np.uint64(stop)):
        if len(rows.selected) and not rows.selected[row]:
            continue
        leaf = rows.leaf_of_row[row]
        for one in range(count):
            value, (low, high) = values[np.uint64(places[one]), row], rows.bounds[one]
            z[one + 1] = deviation(value, low, high, centres[leaf, one]) * rows.scales[one]
        for output in range(len(derivatives)):
            gradient, hessian = derivatives[output, 0, row], derivatives[output, 1, row]
            sums = pointer(out[task.number, leaf, output], 0)
            for i in range(_SIZE):  # a constant length, so that the loops are unrolled
                weighted, line = hessian * z[i], i * (_SIZE + 1)
                for j in range(i + 1):
                    sums[line + j] += _rounded(weighted * z[j], grid)
                sums[line + _SIZE] += _rounded(gradient * z[i], grid)


def leaf_centres(data: Dataset, rows: TreeRows, leaves: int) -> tuple[Array, Array]:
    """The mean of each regressor, (leaves, `REGRESSORS`), and whether the leaf has such a mean.

    A mean of one value would put that row in the model, so the lower bound then stands in.
    """
    parallel = data.parallel
    out = np.zeros((parallel.tasks_for(4 * len(data)), leaves, REGRESSORS, 2))
    parallel.run(_sum_positions(rows, out), len(out))
    sums = parallel.allreduce_sum(out.sum(axis=0))
    has_mean = sums[..., 1] > 1
    positions = has_mean * sums[..., 0] / np.maximum(sums[..., 1], 1)
    return rows.bounds[:, 0] + positions / rows.scales, has_mean


def normal_equations(
    data: Dataset, rows: TreeRows, centres: Array, derivatives: Array
) -> tuple[Array, Array]:
    """The matrices, (leaves, outputs, `_SIZE`, `_SIZE`), and the sums of the gradient times z."""
    parallel = data.parallel
    tasks = parallel.tasks_for(4 * derivatives.size)
    out = np.zeros((tasks, len(centres), len(derivatives), _SIZE, _SIZE + 1))
    scratch = aligned((tasks, 16), float)
    parallel.run(_sum_products(rows, centres, derivatives, scratch, out), tasks)
    sums = parallel.allreduce_sum(out.sum(axis=0))
    lower = sums[..., :_SIZE]
    return np.where(np.tri(_SIZE, dtype=bool), lower, lower.swapaxes(2, 3)), sums[..., _SIZE]
