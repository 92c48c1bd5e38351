"""Sums over the rows of each leaf, and the update of scores from leaf membership."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.intrinsics import add_lanes, pointer
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.runtime.sums import cut, grids

_COPIES = 4


@kernel
def _sum_leaves(
    task: Task,
    gradient: Array,
    hessian: Array | None,
    selected: Array | None,
    leaf_of_row: Array,
    peaks: Array,
    row_bits: int,
    out: Array,
) -> None:
    start, stop = span(task, gradient.shape[1])
    for line in range(len(gradient)):
        first, second = grids(peaks[0, line], row_bits), grids(peaks[1, line], row_bits)
        leaves = leaf_of_row[line * len(leaf_of_row) // len(gradient), start:stop]
        sums, own_gradient = out[task.number, line], gradient[line, start:stop]
        cells = pointer(sums, 0)
        for cell in range(sums.size):
            cells[cell] = 0.0
        for row in range(len(leaves)):
            at = np.uint64(start + row)
            counted = 1.0 if selected is None else np.float64(selected[at])
            parts = cut(own_gradient[row] * counted, *first)
            # Neighbours often share a leaf: separate sums keep them from waiting on each other.
            place = 4 * (_COPIES * np.int64(leaves[row]) + (row & (_COPIES - 1)))
            if hessian is None:
                add_lanes(sums, place, parts)
            else:
                more = cut(hessian[line, at] * counted, *second)
                add_lanes(sums, place, (parts[0], parts[1], more[0], more[1]))
        for leaf in range(len(sums)):
            for copy in range(1, _COPIES):
                for part in range(4):
                    sums[leaf, 0, part] += sums[leaf, copy, part]


class LeafSums:
    """Exact sums of each line of derivatives by leaf: of its own tree, or of one tree for all."""

    def __init__(
        self,
        data: Dataset,
        gradient: Array,
        hessian: Array | None,
        selected: Array | None,
        leaf_of_row: Array,
        max_leaves: int,
    ) -> None:
        self._team, self._derivatives = data.team, (gradient, hessian)
        tasks, row_bits = data.team.tasks_for(gradient.size), (data.total_rows + 1).bit_length()
        self._peaks = np.ones((2, len(gradient)))
        self._out = aligned((tasks, len(gradient), max_leaves, _COPIES, 4), float)
        self._job = _sum_leaves(
            gradient, hessian, selected, leaf_of_row, self._peaks, row_bits, self._out
        )

    def __call__(self, peaks: Array | None = None) -> tuple[Array, Array]:
        """Gradient and Hessian sums, each (lines, leaves); the latter zero if there is none.

        `peaks` saves a pass: it bounds the size of each line of gradients, and of Hessians.
        """
        for kind, values in enumerate(self._derivatives):
            if values is not None:
                self._peaks[kind] = self._team.peaks(values) if peaks is None else peaks[kind]
        self._team.run(self._job, len(self._out))
        sums = self._team.add(self._out[:, :, :, 0].sum(axis=0))
        return sums[..., 0] + sums[..., 1], sums[..., 2] + sums[..., 3]


@kernel
def add_values(task: Task, leaf_of_row: Array, starts: Array, values: Array, scores: Array) -> None:
    """Add a round's forest: a tree for each line of scores, or one tree of vectors."""
    start, stop = span(task, scores.shape[1])
    width = values.shape[1]
    for line in range(len(scores)):
        tree = line // width
        leaves, out = leaf_of_row[tree, start:stop], scores[line, start:stop]
        own = pointer(values, (starts[tree] + tree) * width + line % width)
        for row in range(len(out)):
            out[row] += own[leaves[row] * width]
