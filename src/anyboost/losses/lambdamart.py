"""LambdaMART: the logistic cost of each pair, weighted by what swapping it does to NDCG.

Where scores tie, a pair's weight is its mean over every order of the tied rows, so the order of
the input counts for nothing. Rows with the same score and grade are handled once, as a cell.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyboost.data.queries import Lists
from anyboost.data.table import Dataset
from anyboost.losses.base import NewtonLeaves
from anyboost.losses.ordering import (
    SortSpace,
    best_dcg,
    discounts,
    end_of_tie,
    sort_query,
    sort_space,
)
from anyboost.runtime.arrays import Array
from anyboost.runtime.exponential import exp
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.sums import add_freely

# The lines of a thread's cells.
_SCORE, _GAIN, _COUNT, _DISCOUNT, _TIE_GAP, _POWER, _PULL, _STIFFNESS = range(8)
_NEAR = 0.01
_RANGE = 200.0  # how far a score may fall below the one that the powers are taken from


@inline
def _make_cells(ordered: Array, places: Array, gains: Array, discount: Array, cells: Array) -> int:
    count = first = 0
    while first < len(ordered):
        end = end_of_tie(ordered, first)
        size = end - first
        # The mean discount of the tie's positions, and the mean gap between two of them.
        mean, gap = discount[first], 0.0
        if size > 1:
            mean = 0.0
            for at in range(size):
                mean += discount[first + at]
                gap += discount[first + at] * (size - 1 - 2 * at)
            mean, gap = mean / size, gap / (size * (size - 1) / 2)
        for at in range(first, end):
            gain = gains[places[at]]
            if at > first and gain == cells[_GAIN, count - 1]:
                cells[_COUNT, count - 1] += 1
                continue
            cells[_SCORE, count], cells[_GAIN, count], cells[_COUNT, count] = ordered[at], gain, 1.0
            cells[_DISCOUNT, count], cells[_TIE_GAP, count] = mean, gap
            cells[_PULL, count] = cells[_STIFFNESS, count] = 0.0
            count += 1
        first = end
    return count


@inline
def _add_pairs(cells: Array, upper: int, count: int, normalize: int) -> float:
    """Pair one cell with all those below it, and return the size of their pulls."""
    score, gain, rows = cells[_SCORE, upper], cells[_GAIN, upper], cells[_COUNT, upper]
    discount, tie_gap = cells[_DISCOUNT, upper], cells[_TIE_GAP, upper]
    power, rest = cells[_POWER, upper], slice(upper + 1, count)
    scores, gains, counts = cells[_SCORE][rest], cells[_GAIN][rest], cells[_COUNT][rest]
    lower, powers = cells[_DISCOUNT][rest], cells[_POWER][rest]
    pulls, stiffnesses = cells[_PULL][rest], cells[_STIFFNESS][rest]
    own_pull = own_stiffness = total = 0.0
    for at in range(len(scores)):
        gap = discount - lower[at]
        change = (gain - gains[at]) * (tie_gap if scores[at] == score else gap)
        # q = 1 / (1 + exp(o)) is the loser's power over the sum of both, so a pair needs no exp.
        other = powers[at]
        both = power + other
        distance = _NEAR + (score - scores[at]) if normalize else 1.0
        share = change / (both * both * distance)
        pull, stiffness = (
            share * both * (other if change > 0 else power),
            abs(share) * power * other,
        )
        pulls[at] -= pull * rows
        stiffnesses[at] += stiffness * rows
        own_pull = add_freely(own_pull, pull * counts[at])
        own_stiffness = add_freely(own_stiffness, stiffness * counts[at])
        total = add_freely(total, abs(pull) * counts[at])
    cells[_PULL, upper] += own_pull
    cells[_STIFFNESS, upper] += own_stiffness
    return total * rows


@kernel
def _lambdas(
    task: Task,
    lists: Lists,
    gains: Array,
    weights: Array,
    discount: Array,
    normalize: int,
    scores: Array,
    space: SortSpace,
    all_cells: Array,
    gradient: Array,
    hessian: Array,
) -> None:
    cells = all_cells[task.worker]
    start, stop = span(task, len(weights))
    for query in range(start, stop):
        ordered, places = sort_query(lists, query, scores, space, task.worker)
        count = _make_cells(ordered, places, gains, discount, cells)
        best, reference, total = best_dcg(lists, query, gains, discount), np.inf, 0.0
        for upper in range(count if best > 0 else 0):
            if cells[_DISCOUNT, upper] == 0:
                break
            if reference - cells[_SCORE, upper] > _RANGE:
                reference = cells[_SCORE, upper]
                own, powers = cells[_SCORE][upper:count], cells[_POWER][upper:count]
                for at in range(len(own)):
                    powers[at] = exp(own[at] - reference)
            total += _add_pairs(cells, upper, count, normalize)
        scale = weights[query] / best if best > 0 else 0.0
        if normalize and total > 0:
            scale *= math.log1p(2 * total / best) / (2 * total / best)
        at = 0
        for cell in range(count):
            for _ in range(int(cells[_COUNT, cell])):
                row = lists.rows[places[at]]
                gradient[row] = -scale * cells[_PULL, cell]
                hessian[row] = scale * cells[_STIFFNESS, cell]
                at += 1


@dataclass
class LambdaMART(NewtonLeaves):
    truncation: int | None = None
    gain: str = "exponential"
    normalize: bool = False  # damp pairs that are far apart, and queries that pull hard
    name = "lambdamart"
    metric = "ndcg@10"
    largest_step = 4.0  # a leaf of pairs that are all wrong has almost no curvature

    def prepare(self, data: Dataset) -> int:
        threads, longest = data.team.threads, data.structure.longest
        self._space = sort_space(threads, longest)
        self._cells = np.zeros((threads, _STIFFNESS + 1, longest + 8))
        self._weights = data.structure.query_weights(data.weight)
        return 1

    def start(self, data: Dataset, scores: Array) -> Array:
        return np.zeros(1)

    def mean(self, data: Dataset, scores: Array) -> float:
        raise ValueError(
            "lambdamart has no value to measure, as its weights change with the order: use "
            "neither eval_metric='loss' nor step='stagewise' with it"
        )

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        given: Any = data.structure
        hessian = np.empty_like(gradient) if hessian is None else hessian
        job = _lambdas(
            given.lists, given.gains(self.gain), self._weights,
            discounts(given.longest, self.truncation), self.normalize, scores[0],
            self._space, self._cells, gradient[0], hessian[0],
        )  # fmt: skip
        data.team.run_long(job, len(data) * (30 + min(given.longest, self.truncation or 1 << 30)))
