"""The learner of AOSO-LogitBoost: one tree a round, with a pair of classes for every node.

Choosing a pair reads every class of every row of a node, so nodes work from a copy of the gradient
that has a row's classes side by side, in single precision. Leaf values come from the original.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import Learner, Targets
from anyboost.learners.class_pairs import pair_derivatives, row_weights
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.runtime.arrays import Array, aligned, starts_of
from anyboost.runtime.intrinsics import advance, larger, pointer, smaller
from anyboost.runtime.kernel import Job, Task, inline, kernel, span
from anyboost.runtime.random import scramble
from anyboost.runtime.singles import SINGLES, add_multiples, add_variances
from anyboost.tree.grower import Grower
from anyboost.tree.quantize import pack, set_units
from anyboost.tree.settings import TreeSettings
from anyboost.tree.workspace import Workspace

_BLOCK = 64  # rows that are transposed together
_RUN = 256  # rows that are added up in single precision
# What is smaller counts as zero, so that no product is a denormal number, which is slow.
_LEAST_SHARE, _LEAST_FACTOR = 1e-25, 1e-10


class _Rows(NamedTuple):
    labels: Array
    weights: Array
    inverses: Array  # of the weights
    slopes: Array  # (rows, classes rounded up): the gradient over its peak
    peak: Array  # one number
    classes: int


@kernel
def _transpose(task: Task, gradient: Array, rows: _Rows) -> None:
    start, stop = span(task, gradient.shape[1])
    scale = 1 / rows.peak[0]
    for first in range(start, stop, _BLOCK):
        last = smaller(first + _BLOCK, stop)
        for line in range(len(gradient)):
            own, out = gradient[line, first:last], rows.slopes[first:last, line]
            for row in range(len(own)):
                slope = own[row] * scale
                out[row] = slope if abs(slope) > _LEAST_SHARE else 0.0


@inline
def _flush(parts: Array, sums: Array) -> None:
    for kind in range(len(parts)):
        for line in range(parts.shape[1]):
            sums[kind, line] += parts[kind, line]
            parts[kind, line] = 0


@inline
def _choose_pair(rows: _Rows, members: Array, parts: Array, sums: Array) -> tuple[int, int]:
    """The class that most wants to rise, and the one against which that gains most."""
    width, peak = parts.shape[1], rows.peak[0]
    slopes, bends, crossed = pointer(parts, 0), pointer(parts, width), pointer(parts, 2 * width)
    table, labels, inverses = rows.slopes, pointer(rows.labels, 0), pointer(rows.inverses, 0)
    for line in range(width):
        sums[0, line] = sums[1, line] = sums[2, line] = 0.0
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            own, factor = pointer(table, row * width), smaller(peak * inverses[row], 1e30)
            factor *= factor > _LEAST_FACTOR
            for part in range(width // SINGLES):
                at = part * SINGLES
                add_multiples(advance(slopes, at), advance(own, at), 1.0)
                add_variances(advance(bends, at), advance(own, at), factor)
        _flush(parts, sums)
    up = 0
    for line in range(rows.classes):
        up = line if sums[0, line] < sums[0, up] else up
    # A class's probability is its slope plus one where it is the true class.
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            own, label = pointer(table, row * width), labels[row]
            sums[2, label] += own[up]
            chance = (label == up) + own[up] * peak * inverses[row]
            chance *= chance > _LEAST_FACTOR
            for part in range(width // SINGLES):
                at = part * SINGLES
                add_multiples(advance(crossed, at), advance(own, at), chance)
        _flush(parts, sums)
    down, best = int(up == 0), 0.0
    for line in range(rows.classes):
        lead = sums[0, line] - sums[0, up]
        gain = lead * lead / larger(sums[1, up] + sums[1, line] + 2 * sums[2, line], lead * 1e-9)
        if gain > best:
            down, best = line, gain
    return up, down


@kernel
def _make_words(
    task: Task,
    plans: Array,
    leaves: Array,
    pending: Array,
    ranges: Array,
    row_lists: Array,
    rows: _Rows,
    keys: Array,
    parts: Array,
    sums: Array,
    derivatives: Array,
    words: Array,
) -> None:
    plan, number = plans[0], pending[task.number]
    leaf, start, stop = leaves[number], ranges[0, number, 0], ranges[0, number, 1]
    members = row_lists[leaf.buffer, start:stop]
    up, down = _choose_pair(rows, members, parts[task.worker], sums[task.worker])
    slopes, bends, peak = derivatives[0, start:stop], derivatives[1, start:stop], rows.peak[0]
    steepest = sharpest = absolute = curvature = squares = 0.0
    for place in range(len(members)):
        row = members[place]
        own, label = rows.slopes[row], rows.labels[row]
        slopes[place], bends[place] = slope, bend = pair_derivatives(
            own[up] * peak, own[down] * peak, label == up, label == down, rows.weights[row]
        )
        steepest, sharpest = larger(steepest, abs(slope)), larger(sharpest, bend)
        absolute, curvature = absolute + abs(slope), curvature + bend
        squares += slope * slope
    units = set_units(
        plan, leaf, len(members), (steepest, sharpest), (absolute, curvature, squares)
    )
    seed, shifts = scramble(plan.seed + leaf.depth), (plan.hessian_shift, plan.gradient_shift)
    for place in range(len(members)):
        row = members[place]
        words[0, row] = pack(
            slopes[place] * units[0], bends[place] * units[1], keys[row] ^ seed, shifts
        )


@kernel
def _pair_leaves(
    task: Task,
    starts: Array,
    order: Array,
    rows: _Rows,
    gradient: Array,
    parts: Array,
    sums: Array,
    pairs: Array,
    totals: Array,
) -> None:
    """One leaf's pair, and the sums of its gradients and Hessians."""
    members = order[starts[task.number] : starts[task.number + 1]]
    up, down = _choose_pair(rows, members, parts[task.worker], sums[task.worker])
    pull = stiffness = 0.0
    for row in members:
        label = rows.labels[row]
        slope, bend = pair_derivatives(
            gradient[up, row], gradient[down, row], label == up, label == down, rows.weights[row]
        )
        pull, stiffness = pull + slope, stiffness + bend
    pairs[0, task.number], pairs[1, task.number] = up, down
    totals[0, task.number], totals[1, task.number] = pull, stiffness


@dataclass
class VectorTrees(Learner):
    settings: TreeSettings
    grows_trees = True

    def start(self, data: Dataset, targets: Targets) -> "_Fitter":
        if data.team.sharded:
            raise ValueError("variant='aoso' needs all the rows on one machine: use variant='abc'")
        return _Fitter(data, targets, self.settings)


class _Fitter(TreeFitter):
    """One thread sums a node's rows, always in the same order, so threads change no bit."""

    def __init__(self, data: Dataset, targets: Targets, settings: TreeSettings) -> None:
        self._gradient, classes = targets.gradient, len(targets.gradient)
        width = -(-classes // SINGLES) * SINGLES
        slopes = aligned((len(data), width), np.float32)
        labels, weights = data.y.astype(np.uint16), row_weights(data)
        self._rows = _Rows(labels, weights, 1 / weights, slopes, np.ones(1), classes)
        shape = data.team.threads, 4, width  # a spare line keeps the threads' cache lines apart
        self._scratch = aligned(shape, np.float32), aligned(shape, np.float64)
        self._transpose = _transpose(self._gradient, self._rows)
        # The grower learns the derivatives only through `_words`.
        unused = np.zeros((1, len(data)))
        super().__init__(data, Targets(unused, unused, targets.selected), settings)

    def make_grower(self) -> Grower:
        targets = self.targets
        return Grower(
            self.data, self.binned, self.settings, targets.gradient, targets.curvature,
            targets.selected, requantize=self._words,
        )  # fmt: skip

    def _words(self, space: Workspace) -> Job:
        return _make_words(
            space.plans, space.leaves, space.lists.pending, space.ranges, space.row_lists,
            self._rows, self.data.keys, *self._scratch, np.zeros((2, len(self.data))), space.words,
        )  # fmt: skip

    def fit(self, seed: int) -> TreeTerm:
        team, gradient, settings = self.data.team, self._gradient, self.settings
        peak = team.peaks(gradient).max()
        if not np.isfinite(peak):
            raise FloatingPointError("its derivatives are not finite; lower learning_rate")
        self._rows.peak[0] = max(peak, 1e-100)
        team.run(self._transpose, team.tasks_for(gradient.size))
        term = TreeTerm(self.grower.grow(seed))

        order = np.argsort(self.leaf_of_row[0], kind="stable").astype(np.uint32)
        if self.targets.selected is not None:
            order = order[self.targets.selected[order]]
        starts, size = starts_of(term.forest.leaf_rows), len(term.forest.leaf_rows)
        pairs, totals = np.zeros((2, size), np.int64), np.zeros((2, size))
        job = _pair_leaves(starts, order, self._rows, gradient, *self._scratch, pairs, totals)
        team.run(job, size)
        least = np.abs(totals[0]) / settings.leaf_bound + 1e-300
        steps = -totals[0] / np.maximum(totals[1] + settings.reg_lambda, least)
        values = np.zeros((len(gradient), size))
        values[pairs, np.arange(size)] = steps, -steps
        self.set_values(term, values)
        return term
