"""Choosing a node's pair of classes for AOSO-LogitBoost, and its rows' words under that pair.

The choice reads every class of every row of a node, so it works from a copy of the gradient that
has a row's classes side by side, in single precision. The shards of a node's rows are summed apart
and then in order, and their number is fixed, so that threads change no bit.
"""

from typing import Any, NamedTuple

import numpy as np

from anyboost.learners.class_pairs import pair_derivatives
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.intrinsics import advance, larger, pointer, smaller
from anyboost.runtime.kernel import Job, Task, inline, kernel, span
from anyboost.runtime.pool import share
from anyboost.runtime.random import scramble
from anyboost.runtime.singles import SINGLES, add_multiples, add_variances
from anyboost.tree.quantize import pack, set_units
from anyboost.tree.workspace import Workspace

PAIR = np.dtype([("up", "u4"), ("down", "u4"), ("pull", "f8"), ("stiffness", "f8")], align=True)

# The lines of a shard's sums. The last holds the peaks and sums that set a word's units.
_SLOPES, _BENDS, _CROSSED, _SIZES = range(4)
_BLOCK = 64  # rows that are transposed together
_RUN = 512  # rows that are added up in single precision
# What is smaller counts as zero, so that no product is a denormal number, which is slow.
_LEAST_SHARE, _LEAST_FACTOR = 1e-25, 1e-10


class Rows(NamedTuple):
    labels: Array
    weights: Array
    inverses: Array  # of the weights
    slopes: Array  # (rows, classes rounded up): the gradient over its peak
    peak: Array  # one number
    parts: Array  # (threads, 4, classes rounded up): sums in single precision, left as zeros
    classes: int


class _Nodes(NamedTuple):
    plans: Array
    leaves: Array
    pending: Array
    ranges: Array
    row_lists: Array
    sums: Array  # (pending leaves, shards, 4, classes rounded up)
    derivatives: Array  # (2, places in the row lists)


class _Stages(NamedTuple):
    find_rising: Any
    find_falling: Any
    differentiate: Any
    make_words: Any


def new_rows(labels: Array, weights: Array, classes: int, threads: int) -> Rows:
    width = -(-classes // SINGLES) * SINGLES
    slopes = aligned((len(labels), width), np.float32)
    parts = aligned((threads, 4, width), np.float32)
    return Rows(labels.astype(np.uint16), weights, 1 / weights, slopes, np.ones(1), parts, classes)


@kernel
def transpose(task: Task, gradient: Array, rows: Rows) -> None:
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
    for line in range(len(parts)):
        sums[line] += parts[line]
        parts[line] = 0


@inline
def _sum_classes(rows: Rows, members: Array, parts: Array, sums: Array) -> None:
    """Each class's gradient and Hessian."""
    width, peak = parts.shape[1], rows.peak[0]
    slopes, bends = pointer(parts, _SLOPES * width), pointer(parts, _BENDS * width)
    for line in range(width):
        sums[_SLOPES, line] = sums[_BENDS, line] = sums[_CROSSED, line] = 0.0
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            own = pointer(rows.slopes, row * width)
            factor = smaller(peak * rows.inverses[row], 1e30)
            factor *= factor > _LEAST_FACTOR
            for part in range(width // SINGLES):
                at = part * SINGLES
                add_multiples(advance(slopes, at), advance(own, at), 1.0)
                add_variances(advance(bends, at), advance(own, at), factor)
        _flush(parts[_SLOPES], sums[_SLOPES])
        _flush(parts[_BENDS], sums[_BENDS])


@inline
def _sum_products(rows: Rows, members: Array, up: int, parts: Array, sums: Array) -> None:
    """Each class's probability times that of `up`. The true class's is its slope plus one."""
    width, peak = parts.shape[1], rows.peak[0]
    crossed, precise = pointer(parts, _CROSSED * width), sums[_CROSSED]
    for first in range(0, len(members), _RUN):
        for row in members[first : first + _RUN]:
            own, label = pointer(rows.slopes, row * width), rows.labels[row]
            precise[label] += own[up]
            chance = (label == up) + own[up] * peak * rows.inverses[row]
            chance *= chance > _LEAST_FACTOR
            for part in range(width // SINGLES):
                at = part * SINGLES
                add_multiples(advance(crossed, at), advance(own, at), chance)
        _flush(parts[_CROSSED], precise)


@inline
def _total(sums: Array, kind: int, line: int) -> float:
    total = 0.0
    for shard in range(len(sums)):
        total += sums[shard, kind, line]
    return total


@inline
def _rising(sums: Array, classes: int) -> int:
    """The class that most wants to rise."""
    up, least = 0, np.inf
    for line in range(classes):
        slope = _total(sums, _SLOPES, line)
        if slope < least:
            up, least = line, slope
    return up


@inline
def _falling(sums: Array, classes: int, up: int) -> int:
    """The class against which `up` gains most."""
    down, best = int(up == 0), 0.0
    slope, bend = _total(sums, _SLOPES, up), _total(sums, _BENDS, up)
    for line in range(classes):
        lead = _total(sums, _SLOPES, line) - slope
        stiffness = bend + _total(sums, _BENDS, line) + 2 * _total(sums, _CROSSED, line)
        gain = lead * lead / larger(stiffness, lead * 1e-9)
        if gain > best:
            down, best = line, gain
    return down


@inline
def _stretch(task: Task, nodes: _Nodes, entry: int) -> tuple[Array, int]:
    """The task's rows of a pending leaf, and where they start in their list."""
    number = nodes.pending[entry]
    start, stop = nodes.ranges[task.number, number, 0], nodes.ranges[task.number, number, 1]
    return nodes.row_lists[nodes.leaves[number].buffer, start:stop], start


@kernel
def _find_rising(task: Task, rows: Rows, nodes: _Nodes) -> None:
    for entry in range(nodes.plans[0].pending):
        members, _ = _stretch(task, nodes, entry)
        _sum_classes(rows, members, rows.parts[task.worker], nodes.sums[entry, task.number])


@kernel
def _find_falling(task: Task, rows: Rows, nodes: _Nodes) -> None:
    for entry in range(nodes.plans[0].pending):
        (members, _), sums = _stretch(task, nodes, entry), nodes.sums[entry]
        up = _rising(sums, rows.classes)
        _sum_products(rows, members, up, rows.parts[task.worker], sums[task.number])


@kernel
def _differentiate(task: Task, rows: Rows, nodes: _Nodes) -> None:
    peak, width = rows.peak[0], rows.slopes.shape[1]
    for entry in range(nodes.plans[0].pending):
        (members, start), sums = _stretch(task, nodes, entry), nodes.sums[entry]
        up = _rising(sums, rows.classes)
        down = _falling(sums, rows.classes, up)
        slopes, bends = nodes.derivatives[0, start:], nodes.derivatives[1, start:]
        steepest = sharpest = absolute = curvature = squares = 0.0
        for place in range(len(members)):
            row = members[place]
            own, label = pointer(rows.slopes, row * width), rows.labels[row]
            slopes[place], bends[place] = slope, bend = pair_derivatives(
                own[up] * peak, own[down] * peak, label == up, label == down, rows.weights[row]
            )
            steepest, sharpest = larger(steepest, abs(slope)), larger(sharpest, bend)
            absolute, curvature = absolute + abs(slope), curvature + bend
            squares += slope * slope
        out = sums[task.number, _SIZES]
        out[0], out[1], out[2], out[3], out[4] = steepest, sharpest, absolute, curvature, squares


@kernel
def _make_words(task: Task, nodes: _Nodes, keys: Array, words: Array) -> None:
    plan, leaves = nodes.plans[0], nodes.leaves
    shifts = plan.hessian_shift, plan.gradient_shift
    for entry in range(plan.pending):
        (members, start), sums = _stretch(task, nodes, entry), nodes.sums[entry]
        leaf, steepest, sharpest = leaves[nodes.pending[entry]], 0.0, 0.0
        for shard in range(len(sums)):
            steepest = larger(steepest, sums[shard, _SIZES, 0])
            sharpest = larger(sharpest, sums[shard, _SIZES, 1])
        totals = _total(sums, _SIZES, 2), _total(sums, _SIZES, 3), _total(sums, _SIZES, 4)
        # Every task finds the same units; all but the first write them to a spare record.
        record = leaves[len(leaves) - task.number if task.number else nodes.pending[entry]]
        units = set_units(plan, record, leaf.rows, (steepest, sharpest), totals)
        slopes, bends = nodes.derivatives[0, start:], nodes.derivatives[1, start:]
        seed = scramble(plan.seed + leaf.depth)
        for place in range(len(members)):
            row = members[place]
            words[row] = pack(
                slopes[place] * units[0], bends[place] * units[1], keys[row] ^ seed, shifts
            )


@kernel
def _share_each(task: Task, pool: int, jobs: _Stages, shards: int) -> None:
    share(pool, jobs.find_rising, shards, 0)
    share(pool, jobs.find_falling, shards, 0)
    share(pool, jobs.differentiate, shards, 0)
    share(pool, jobs.make_words, shards, 0)


def requantize(rows: Rows, keys: Array, space: Workspace) -> Job:
    """The job that gives each pending leaf its pair, and its rows their words."""
    shards, pending = len(space.ranges), 2 * int(space.plans[0]["batch"])
    nodes = _Nodes(
        space.plans, space.leaves, space.lists.pending, space.ranges, space.row_lists,
        aligned((pending, shards, *rows.parts.shape[1:]), float), np.zeros(space.row_lists.shape),
    )  # fmt: skip
    stages = _Stages(
        _find_rising(rows, nodes),
        _find_falling(rows, nodes),
        _differentiate(rows, nodes),
        _make_words(nodes, keys, space.words[0]),
    )
    return _share_each(space.pool.sharer, stages, shards)


@kernel
def pair_leaves(
    task: Task, starts: Array, order: Array, rows: Rows, gradient: Array, sums: Array, out: Array
) -> None:
    """A finished leaf's pair, and its gradient and Hessian in full precision."""
    members = order[starts[task.number] : starts[task.number + 1]]
    parts, own = rows.parts[task.worker], sums[task.worker]
    _sum_classes(rows, members, parts, own[0])
    up = _rising(own, rows.classes)
    _sum_products(rows, members, up, parts, own[0])
    down = _falling(own, rows.classes, up)
    rising, falling, pull, stiffness = gradient[up], gradient[down], 0.0, 0.0
    for row in members:
        label = rows.labels[row]
        slope, bend = pair_derivatives(
            rising[row], falling[row], label == up, label == down, rows.weights[row]
        )
        pull, stiffness = pull + slope, stiffness + bend
    leaf = out[task.number]
    leaf.up, leaf.down, leaf.pull, leaf.stiffness = up, down, pull, stiffness


@kernel
def add_pairs(task: Task, leaf_of_row: Array, pairs: Array, values: Array, scores: Array) -> None:
    """Add a vector tree, of whose values only each leaf's pair is not zero."""
    start, stop = span(task, scores.shape[1])
    for row in range(start, stop):
        at = np.uint64(row)
        leaf = leaf_of_row[at]
        up, down = pairs[leaf].up, pairs[leaf].down
        scores[up, at] += values[leaf, up]
        scores[down, at] += values[leaf, down]
