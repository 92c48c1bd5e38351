"""AOSO-LogitBoost (adaptive one-vs-one; Sun, Reid and Zhou 2012). Each round grows one tree:

1. every node picks a pair of classes: a, with the largest Σ(r - p), and then the b that makes
   g² / h largest, where g and h are the sums of the `pair_derivatives`;
2. the node's split is the one that raises g² / 2h most, under that pair;
3. every leaf picks a pair of its own, adds the Newton step -g / h to a, and takes it from b.

Step 2 is the ordinary split search. Choosing a pair reads every class of every row of a node, so it
works from a float32 copy of the gradient with a row's classes side by side, for SIMD. A node's rows
are summed in a fixed number of row groups, and those in order, so that threads change no bit.

Below, `width` is the number of classes rounded up to whole vectors, `members` lists a node's rows,
`parts` is one thread's `ClassGradients.parts`, and `sums` is (groups, 4, width) for one node, or
(4, width) for one of its groups.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit import intrinsics
from anyboost.jit.intrinsics import FLOAT32_WIDTH, advance, larger, pointer, smaller
from anyboost.jit.kernel import Job, Task, inline, kernel, span
from anyboost.learners.base import Targets
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.parallel.pool import parallel_for
from anyboost.parallel.random import scramble
from anyboost.tree.grow.grower import Workspace
from anyboost.tree.grow.leaves import newton_steps
from anyboost.tree.grow.partition import IN_BAG, RowPartition
from anyboost.tree.grow.quantize import pack, set_units
from anyboost.tree.grow.state import GrowerState
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, aligned, starts_of

# What a row group sums for each class k: gradients, Hessians, and p_k times the rising class's p.
# `_SIZES` instead holds the five numbers below, which set the units of the packed gradients.
_GRADIENT, _HESSIAN, _PRODUCT, _SIZES = range(4)
_MAX_GRADIENT, _MAX_HESSIAN, _SUM_ABSOLUTE, _SUM_HESSIAN, _SUM_SQUARES = range(5)
_BLOCK = 64  # rows that are transposed together
_RUN = 512  # rows that are added up in single precision
# What is smaller counts as zero, so that no product is a denormal number, which is slow.
_LEAST_SHARE, _LEAST_FACTOR = 1e-25, 1e-10


class ClassGradients(NamedTuple):
    """The softmax gradient by rows, and what else choosing a pair reads of each row."""

    labels: Array  # (rows,): the true class
    weights: Array  # (rows,)
    inverses: Array  # (rows,): of the weights
    gradients: Array  # (rows, width): the gradient over its peak
    peak: Array  # (1,): the largest size of a gradient
    parts: Array  # (threads, 4, width): sums in single precision, left as zeros
    classes: int


class _Leaves(NamedTuple):
    """The sampled rows of a finished tree, leaf by leaf, and what `_pair_leaves` finds of them."""

    starts: Array  # (leaves + 1,): where each leaf begins in `order`
    order: Array  # (rows,)
    pairs: Array  # (2, leaves): the rising class and the falling one
    sums: Array  # (1, leaves, 2, 2): the pair's gradient and Hessian, as `newton_steps` takes them


class _PendingNodes(NamedTuple):
    """The nodes that await a split search."""

    state: GrowerState
    partition: RowPartition
    sums: Array  # (pending leaves, groups, 4, width)
    derivatives: Array  # (2, rows): the pair's gradient and Hessian at each place of `partition`


@inline
def pair_derivatives(
    up: float, down: float, is_up: bool, is_down: bool, weight: float
) -> tuple[float, float]:
    """Return a row's gradient and Hessian, from two classes' gradients and which is true.

    For a step that raises class a's score and lowers class b's by the same amount,

        gradient = (p_a - r_a) - (p_b - r_b)
        Hessian  = p_a(1 - p_a) + p_b(1 - p_b) + 2 p_a p_b

    Both come from the softmax loss's gradient, w(p - r), which holds 1 - p of the true class
    without cancellation.
    """
    inverse = 1 / weight
    first, second = up * inverse, down * inverse
    spread = abs(first) * (1 - abs(first)) + abs(second) * (1 - abs(second))
    return up - down, weight * abs(spread + 2 * (is_up + first) * (is_down + second))


@kernel
def transpose(task: Task, gradient: Array, rows: ClassGradients) -> None:
    """Fill `rows.gradients` from `gradient`, which is (classes, rows)."""
    start, stop = span(task, gradient.shape[1])
    scale = 1 / rows.peak[0]
    for first in range(start, stop, _BLOCK):
        last = smaller(first + _BLOCK, stop)
        for k in range(len(gradient)):
            source, out = gradient[k, first:last], rows.gradients[first:last, k]
            for row in range(len(source)):
                scaled = source[row] * scale
                out[row] = scaled if abs(scaled) > _LEAST_SHARE else 0.0


@inline
def _flush(parts: Array, sums: Array) -> None:
    for k in range(len(parts)):
        sums[k] += parts[k]
        parts[k] = 0


@inline
def _sum_classes(rows: ClassGradients, members: Array, parts: Array, sums: Array) -> None:
    """Sum each class's gradient and Hessian."""
    width, peak = parts.shape[1], rows.peak[0]
    gradients, hessians = pointer(parts, _GRADIENT * width), pointer(parts, _HESSIAN * width)
    for k in range(width):
        sums[_GRADIENT, k] = sums[_HESSIAN, k] = sums[_PRODUCT, k] = 0.0
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            slopes = pointer(rows.gradients, row * width)
            factor = smaller(peak * rows.inverses[row], 1e30)
            factor *= factor > _LEAST_FACTOR
            for part in range(width // FLOAT32_WIDTH):
                at = part * FLOAT32_WIDTH
                intrinsics.add_multiples(advance(gradients, at), advance(slopes, at), 1.0)
                intrinsics.add_variances(advance(hessians, at), advance(slopes, at), factor)
        _flush(parts[_GRADIENT], sums[_GRADIENT])
        _flush(parts[_HESSIAN], sums[_HESSIAN])


@inline
def _sum_products(rows: ClassGradients, members: Array, up: int, parts: Array, sums: Array) -> None:
    """Sum each class's probability times that of `up`. The true class's is its gradient plus 1."""
    width, peak = parts.shape[1], rows.peak[0]
    products, precise = pointer(parts, _PRODUCT * width), sums[_PRODUCT]
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            slopes, label = pointer(rows.gradients, row * width), rows.labels[row]
            precise[label] += slopes[up]
            probability = (label == up) + slopes[up] * peak * rows.inverses[row]
            probability *= probability > _LEAST_FACTOR
            for part in range(width // FLOAT32_WIDTH):
                at = part * FLOAT32_WIDTH
                intrinsics.add_multiples(advance(products, at), advance(slopes, at), probability)
        _flush(parts[_PRODUCT], precise)


@inline
def _total(sums: Array, kind: int, k: int) -> float:
    total = 0.0
    for group in range(len(sums)):
        total += sums[group, kind, k]
    return total


@inline
def _rising(sums: Array, classes: int) -> int:
    """Return the pair's first class: the one with the most negative gradient sum."""
    up, least = 0, np.inf
    for k in range(classes):
        gradient = _total(sums, _GRADIENT, k)
        if gradient < least:
            up, least = k, gradient
    return up


@inline
def _falling(sums: Array, classes: int, up: int) -> int:
    """Return the pair's second class: the one against which `up` has the largest g² / h."""
    down, best = int(up == 0), 0.0
    gradient, hessian = _total(sums, _GRADIENT, up), _total(sums, _HESSIAN, up)
    for k in range(classes):
        lead = _total(sums, _GRADIENT, k) - gradient
        both = hessian + _total(sums, _HESSIAN, k) + 2 * _total(sums, _PRODUCT, k)
        gain = lead * lead / larger(both, lead * 1e-9)
        if gain > best:
            down, best = k, gain
    return down


@inline
def _node_rows(task: Task, nodes: _PendingNodes, entry: int) -> tuple[Array, int]:
    """Return the task's rows of a pending leaf, and where they start in `derivatives`."""
    places = nodes.partition.ranges[task.number, nodes.state.pending[entry], IN_BAG]
    members = nodes.partition.indices[places.start : places.stop]
    return members, places.start % nodes.derivatives.shape[1]


@kernel
def _find_rising(task: Task, rows: ClassGradients, nodes: _PendingNodes) -> None:
    for entry in range(nodes.state.plans[0].pending):
        members, _ = _node_rows(task, nodes, entry)
        _sum_classes(rows, members, rows.parts[task.worker], nodes.sums[entry, task.number])


@kernel
def _find_falling(task: Task, rows: ClassGradients, nodes: _PendingNodes) -> None:
    for entry in range(nodes.state.plans[0].pending):
        (members, _), sums = _node_rows(task, nodes, entry), nodes.sums[entry]
        up = _rising(sums, rows.classes)
        _sum_products(rows, members, up, rows.parts[task.worker], sums[task.number])


@kernel
def _differentiate(task: Task, rows: ClassGradients, nodes: _PendingNodes) -> None:
    peak, width = rows.peak[0], rows.gradients.shape[1]
    for entry in range(nodes.state.plans[0].pending):
        (members, start), sums = _node_rows(task, nodes, entry), nodes.sums[entry]
        up = _rising(sums, rows.classes)
        down = _falling(sums, rows.classes, up)
        gradients, hessians = nodes.derivatives[0, start:], nodes.derivatives[1, start:]
        largest_gradient = largest_hessian = absolute = hessian_sum = squares = 0.0
        for place in range(len(members)):
            row = members[place]
            slopes, label = pointer(rows.gradients, row * width), rows.labels[row]
            rising, falling = slopes[up] * peak, slopes[down] * peak
            pair = pair_derivatives(rising, falling, label == up, label == down, rows.weights[row])
            gradients[place], hessians[place] = gradient, hessian = pair
            largest_gradient = larger(largest_gradient, abs(gradient))
            largest_hessian = larger(largest_hessian, hessian)
            absolute, hessian_sum = absolute + abs(gradient), hessian_sum + hessian
            squares += gradient * gradient
        out = sums[task.number, _SIZES]
        out[_MAX_GRADIENT], out[_MAX_HESSIAN] = largest_gradient, largest_hessian
        out[_SUM_ABSOLUTE], out[_SUM_HESSIAN], out[_SUM_SQUARES] = absolute, hessian_sum, squares


@kernel
def _pack_gradients(task: Task, nodes: _PendingNodes, keys: Array, packed: Array) -> None:
    """Quantise the pairs' derivatives into `packed`, (rows,), rounding by `keys`, (rows,)."""
    plan, leaves = nodes.state.plans[0], nodes.state.leaves
    shifts = plan.hessian_shift, plan.gradient_shift
    for entry in range(plan.pending):
        (members, start), sums = _node_rows(task, nodes, entry), nodes.sums[entry]
        leaf, largest_gradient, largest_hessian = leaves[nodes.state.pending[entry]], 0.0, 0.0
        for group in range(len(sums)):
            largest_gradient = larger(largest_gradient, sums[group, _SIZES, _MAX_GRADIENT])
            largest_hessian = larger(largest_hessian, sums[group, _SIZES, _MAX_HESSIAN])
        totals = (
            _total(sums, _SIZES, _SUM_ABSOLUTE),
            _total(sums, _SIZES, _SUM_HESSIAN),
            _total(sums, _SIZES, _SUM_SQUARES),
        )
        # Every task finds the same units; all but the first write them to a spare record.
        record = leaves[len(leaves) - task.number if task.number else nodes.state.pending[entry]]
        units = set_units(plan, record, leaf.rows, (largest_gradient, largest_hessian), totals)
        gradients, hessians = nodes.derivatives[0, start:], nodes.derivatives[1, start:]
        seed = scramble(plan.seed + leaf.depth)
        for place in range(len(members)):
            row = members[place]
            packed[row] = pack(
                gradients[place] * units[0], hessians[place] * units[1], keys[row] ^ seed, shifts
            )


@kernel
def _share_each(
    task: Task, pool: int, groups: int, rising: Job, falling: Job, derive: Job, quantize: Job
) -> None:
    for job in (rising, falling, derive, quantize):
        parallel_for(pool, job, groups, 0)


def requantize(rows: ClassGradients, keys: Array, space: Workspace) -> Job:
    """Return the job that gives each pending leaf its pair, and its rows their packed gradients."""
    groups, pending = len(space.rows.ranges), 2 * int(space.plan["batch"])
    sums = aligned((pending, groups, *rows.parts.shape[1:]), float)
    derivatives = np.zeros((2, len(space.rows.indices) // 2))
    nodes = _PendingNodes(space.state, space.rows, sums, derivatives)
    jobs = [stage(rows, nodes) for stage in (_find_rising, _find_falling, _differentiate)]
    quantize = _pack_gradients(nodes, keys, space.packed[0])
    return _share_each(space.pool.scheduler, groups, *jobs, quantize)


@kernel
def _pair_leaves(
    task: Task, leaves: _Leaves, rows: ClassGradients, gradient: Array, sums: Array
) -> None:
    """Find the pair of the task's leaf, and its gradient and Hessian sums in full precision.

    gradient: (classes, rows), of the softmax loss. sums: (threads, 1, 4, width), scratch.
    """
    members = leaves.order[leaves.starts[task.number] : leaves.starts[task.number + 1]]
    parts, scratch = rows.parts[task.worker], sums[task.worker]
    _sum_classes(rows, members, parts, scratch[0])
    up = _rising(scratch, rows.classes)
    _sum_products(rows, members, up, parts, scratch[0])
    down = _falling(scratch, rows.classes, up)
    rising, falling, gradient_sum, hessian_sum = gradient[up], gradient[down], 0.0, 0.0
    for row in members:
        label = rows.labels[row]
        first, second = pair_derivatives(
            rising[row], falling[row], label == up, label == down, rows.weights[row]
        )
        gradient_sum, hessian_sum = gradient_sum + first, hessian_sum + second
    leaves.pairs[0, task.number], leaves.pairs[1, task.number] = up, down
    out = leaves.sums[0, task.number]
    out[0, 0], out[1, 0] = gradient_sum, hessian_sum


class AosoFitter(TreeFitter):
    """Grows one vector tree a round, in which each leaf moves two classes."""

    def __init__(self, data: Dataset, targets: Targets, trees: TreeSettings) -> None:
        self._gradient = gradient = targets.gradient
        threads, weights = data.parallel.threads, data.row_weights
        width = -(-len(gradient) // FLOAT32_WIDTH) * FLOAT32_WIDTH
        by_rows, labels = aligned((len(data), width), np.float32), data.y.astype(np.uint16)
        parts = aligned((threads, 4, width), np.float32)
        self._rows = rows = ClassGradients(
            labels, weights, 1 / weights, by_rows, np.ones(1), parts, len(gradient)
        )
        self._true_entries = rows.labels * np.intp(len(data)) + np.arange(len(data))
        self._transpose = transpose(gradient, rows)
        unused = np.zeros((1, len(data)))  # the grower gets its packed gradients from `requantize`
        placeholders = Targets(unused, unused, targets.selected)
        super().__init__(data, placeholders, trees, requantize=partial(requantize, rows, data.keys))
        self._sums = aligned((threads, 1, 4, width), float)
        self._values = np.zeros(len(gradient) * self.grower.max_leaves)

    def fit(self, seed: int) -> TreeTerm:
        parallel, gradient = self.data.parallel, self._gradient
        # A row's gradient is largest at its true class.
        self._rows.peak[0] = max(-gradient.take(self._true_entries).min(), 1e-100)
        parallel.run(self._transpose, parallel.tasks_for(gradient.size))
        term = TreeTerm(self.grower.grow(seed))
        order, sizes = np.argsort(self.leaf_of_row[0], kind="stable"), term.forest.leaf_rows
        if self.targets.selected is not None:
            order = order[self.targets.selected[order]]
        pairs, sums = np.zeros((2, len(sizes)), np.int64), np.zeros((1, len(sizes), 2, 2))
        leaves = _Leaves(starts_of(sizes), order.astype(np.uint32), pairs, sums)
        parallel.run(_pair_leaves(leaves, self._rows, gradient, self._sums), len(sizes))
        steps, values = np.empty(len(sizes)), np.zeros((len(gradient), len(sizes)))
        newton_steps(sums, None, self.settings, steps[None])()
        values[pairs, np.arange(len(sizes))] = steps, -steps
        self.set_values(term, values)
        return term
