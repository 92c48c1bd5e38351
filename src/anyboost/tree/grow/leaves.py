"""Sums over the rows of each leaf, the leaves' Newton steps, and the update of scores."""

from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector, larger, pointer, smaller
from anyboost.jit.kernel import Job, Task, inline, kernel, span
from anyboost.parallel.context import Stage, reduced
from anyboost.parallel.sums import cut, grids
from anyboost.tree.grow.quantize import peak_stages
from anyboost.tree.grow.state import GRADIENT, HESSIAN
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, aligned

_COPIES = 4  # neighbours often share a leaf: separate sums keep them from waiting on each other
_PARTS = 4  # the high and low parts of the gradient, and then of the Hessian
_BLOCK = 256


class _LeafRows(NamedTuple):
    gradient: Array  # (outputs, rows)
    selected: Array  # (rows,): which rows count; empty if all do
    leaf_of_row: Array  # (outputs, rows), or (1, rows) if one tree serves them all
    peaks: Array  # (`GRADIENT` or `HESSIAN`, outputs): bounds on their magnitudes
    row_bits: int
    parts: Array  # (tasks, `_BLOCK` * `_PARTS`): scratch
    copies: Array  # (tasks, leaves * `_COPIES` * `_PARTS`): zeros between uses


@inline
def _cut_block(
    inputs: _LeafRows, hessian: Array | None, output: int, first: int, size: int, parts: Array
) -> None:
    """Put some rows' parts side by side. Apart from the additions to leaves, this vectorises."""
    gradient_grids = grids(inputs.peaks[GRADIENT, output], inputs.row_bits)
    hessian_grids = grids(inputs.peaks[HESSIAN, output], inputs.row_bits)
    gradient, selected = inputs.gradient[output, first:], inputs.selected[first:]
    for row in range(size):
        counted = np.float64(selected[row]) if len(selected) else 1.0
        high, low = cut(gradient[row] * counted, *gradient_grids)
        if hessian is None:
            parts[2 * row], parts[2 * row + 1] = high, low
        else:
            parts[4 * row], parts[4 * row + 1] = high, low
            high, low = cut(hessian[output, np.uint64(first + row)] * counted, *hessian_grids)
            parts[4 * row + 2], parts[4 * row + 3] = high, low


@kernel
def _sum_leaves(task: Task, inputs: _LeafRows, hessian: Array | None, out: Array) -> None:
    """Fill `out`, (tasks, outputs, leaves, `_PARTS`). `hessian` is (outputs, rows)."""
    (outputs, rows), copies = inputs.gradient.shape, inputs.copies[task.number]
    (start, stop), parts = span(task, rows), pointer(inputs.parts[task.number], 0)
    for output in range(outputs):
        for first in range(start, stop, _BLOCK):
            size = smaller(_BLOCK, stop - first)
            _cut_block(inputs, hessian, output, first, size, parts)
            leaves = inputs.leaf_of_row[output * len(inputs.leaf_of_row) // outputs, first:]
            for row in range(size):
                place, at = _PARTS * (_COPIES * np.int64(leaves[row]) + row % _COPIES), 4 * row
                if hessian is None:
                    add_vector(copies, place, (parts[2 * row], parts[2 * row + 1]))
                else:
                    addend = parts[at], parts[at + 1], parts[at + 2], parts[at + 3]
                    add_vector(copies, place, addend)
        for leaf, sums in enumerate(out[task.number, output]):
            leaf_copies = pointer(copies, leaf * _COPIES * _PARTS)
            for part in range(_PARTS):
                sums[part] = 0.0
                for index in range(part, _COPIES * _PARTS, _PARTS):
                    sums[part], leaf_copies[index] = sums[part] + leaf_copies[index], 0.0


def leaf_sum_stages(
    data: Dataset, gradient: Array, hessian: Array | None, selected: Array | None,
    leaf_of_row: Array, peaks: Array | None, out: Array,
) -> list[Stage]:  # fmt: skip
    """Return stages that put each leaf's exact sums in `out`: (outputs, leaves, 2, 2).

    Its last axes are `GRADIENT` or `HESSIAN`, and a sum's high or low part. `peaks` saves a pass,
    if something else keeps it up to date. See `_LeafRows` for the shapes.
    """
    parallel, stages = data.parallel, []
    if peaks is None:
        peaks = np.ones((2, len(gradient)))
        stages = peak_stages(parallel, gradient, hessian, peaks)
    tasks, leaves = parallel.tasks_for(gradient.size), out.shape[1]
    inputs = _LeafRows(
        gradient, np.zeros(0, bool) if selected is None else selected, leaf_of_row, peaks,
        (data.total_rows + 1).bit_length(), aligned((tasks, _BLOCK * _PARTS), float),
        aligned((tasks, leaves * _COPIES * _PARTS), float),
    )  # fmt: skip
    parts = np.zeros((tasks, len(gradient), leaves, _PARTS))
    return stages + reduced(parallel, _sum_leaves(inputs, hessian, parts), parts, out)


@kernel
def _newton_steps(
    task: Task, sums: Array, rows: Array, l1: float, l2: float, bound: float, out: Array
) -> None:
    """Fill in the steps. The arrays are those of `newton_steps`."""
    for output in range(len(out)):
        for leaf in range(out.shape[1]):
            parts = sums[output, leaf]
            gradient = parts[GRADIENT, 0] + parts[GRADIENT, 1]
            hessian = parts[HESSIAN, 0] + parts[HESSIAN, 1]
            if len(rows):
                hessian = rows[output * len(rows) // len(out), leaf]
            gradient -= smaller(larger(gradient, -l1), l1)
            out[output, leaf] = -gradient / larger(hessian + l2, abs(gradient) / bound + 1e-300)


def newton_steps(sums: Array, rows: Array | None, settings: TreeSettings, out: Array) -> Job:
    """Return a job that fills `out`, (outputs, leaves), from the sums of `leaf_sum_stages`.

    A step is -G / (H + λ), with G soft-thresholded by `reg_alpha`, and no larger than the bound.
    If `rows`, (trees, leaves), is given, those counts stand for H.
    """
    penalties = settings.reg_alpha, settings.reg_lambda, min(settings.leaf_bound, 1e200)
    rows = np.zeros((0, 0), np.int64) if rows is None else rows
    return _newton_steps(sums, rows, *map(float, penalties), out)


@kernel
def add_values(task: Task, leaf_of_row: Array, counts: Array, values: Array, scores: Array) -> None:
    """Add a round's trees to `scores`, (outputs, rows): one for each output, or one of vectors.

    `leaf_of_row` is (trees, rows), `counts`, (trees,), has their numbers of leaves, and `values`
    starts with the `Forest`'s, flattened.
    """
    (start, stop), width, first = span(task, scores.shape[1]), len(scores) // len(counts), 0
    for tree, count in enumerate(counts):
        leaves = leaf_of_row[tree, start:stop]
        for place in range(width):
            steps, out = pointer(values, first + place), scores[tree * width + place, start:stop]
            for row in range(len(out)):
                out[row] += steps[leaves[row] * width]
        first += count * width
