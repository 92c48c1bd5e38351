"""LambdaMART: the logistic cost of each pair, weighted by what swapping it does to NDCG.

Where scores tie, a pair's weight is its mean over every order of the tied rows, so the order of
the input counts for nothing. Rows with the same score and grade are handled once, as a group.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.queries import Lists, Preferences
from anyboost.data.table import Dataset
from anyboost.jit.exponential import exp, log1p
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.losses import ordering
from anyboost.losses.base import NewtonLeaves
from anyboost.parallel.sums import sum_in_order
from anyboost.utils.arrays import Array

# What is kept for each group. `_POWER` is the exponential of its score, less a reference.
_SCORE, _GAIN, _COUNT, _DISCOUNT, _TIE_GAP, _POWER, _LAMBDA, _HESSIAN = range(8)
_PAIR_LAMBDA, _PAIR_HESSIAN = 8, 9  # of its pair with the one group that is being worked on
_NEAR = 0.01
_RANGE = 200.0  # how far a score may fall below the one that the powers are taken from


class _Queries(NamedTuple):
    lists: Lists
    gains: Array  # (listed rows,): NDCG's gain, in the order of `lists`
    weights: Array  # (queries,)
    discount: Array  # (longest query,): NDCG's discount for each position
    normalize: int


class _Space(NamedTuple):
    sorting: ordering.SortSpace
    groups: Array  # (threads, 10, longest query and padding): from `_SCORE` to `_PAIR_HESSIAN`


@inline
def _make_groups(
    ordered: Array, places: Array, gains: Array, discount: Array, groups: Array
) -> int:
    """Fill a thread's `groups` from the result of `sort_query`, and return their number."""
    count = first = 0
    while first < len(ordered):
        end = ordering.end_of_tie(ordered, first)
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
            if at > first and gain == groups[_GAIN, count - 1]:
                groups[_COUNT, count - 1] += 1
                continue
            groups[_SCORE, count], groups[_GAIN, count] = ordered[at], gain
            groups[_COUNT, count] = 1.0
            groups[_DISCOUNT, count], groups[_TIE_GAP, count] = mean, gap
            groups[_LAMBDA, count] = groups[_HESSIAN, count] = 0.0
            count += 1
        first = end
    return count


@inline
def _add_pairs(groups: Array, upper: int, count: int, normalize: int) -> float:
    """Pair one group with all those below it, and return their lambdas' size if it is needed."""
    score, gain, rows = groups[_SCORE, upper], groups[_GAIN, upper], groups[_COUNT, upper]
    discount, tie_gap = groups[_DISCOUNT, upper], groups[_TIE_GAP, upper]
    power, rest = groups[_POWER, upper], slice(upper + 1, count)
    scores, gains, counts = groups[_SCORE][rest], groups[_GAIN][rest], groups[_COUNT][rest]
    lower, powers = groups[_DISCOUNT][rest], groups[_POWER][rest]
    lambdas, hessians = groups[_LAMBDA][rest], groups[_HESSIAN][rest]
    own_lambdas, own_hessians = groups[_PAIR_LAMBDA][rest], groups[_PAIR_HESSIAN][rest]
    for at in range(len(scores)):
        gap = discount - lower[at]
        change = (gain - gains[at]) * (tie_gap if scores[at] == score else gap)
        # q = 1 / (1 + exp(o)) is the loser's power over the sum of both, so a pair needs no exp.
        other = powers[at]
        both = power + other
        distance = _NEAR + (score - scores[at]) if normalize else 1.0
        share = change / (both * both * distance)
        pair_lambda = share * both * (other if change > 0 else power)
        pair_hessian = abs(share) * power * other
        lambdas[at] -= pair_lambda * rows
        hessians[at] += pair_hessian * rows
        own_lambdas[at], own_hessians[at] = pair_lambda * counts[at], pair_hessian * counts[at]
    groups[_LAMBDA, upper] += sum_in_order(own_lambdas)
    groups[_HESSIAN, upper] += sum_in_order(own_hessians)
    if not normalize:
        return 0.0
    for at in range(len(own_lambdas)):
        own_lambdas[at] = abs(own_lambdas[at])
    return sum_in_order(own_lambdas) * rows


@kernel
def _lambdas(
    task: Task, queries: _Queries, scores: Array, space: _Space, gradient: Array, hessian: Array
) -> None:
    """Fill `gradient` and `hessian` from `scores`, all (rows,), query by query."""
    lists, gains, weights, discount, normalize = queries
    groups = space.groups[task.worker]
    start, stop = span(task, len(weights))
    for query in range(start, stop):
        ordered, places = ordering.sort_query(lists, query, scores, space.sorting, task.worker)
        count = _make_groups(ordered, places, gains, discount, groups)
        best, reference, total = ordering.best_dcg(lists, query, gains, discount), np.inf, 0.0
        for upper in range(count if best > 0 else 0):
            if groups[_DISCOUNT, upper] == 0:
                break
            if reference - groups[_SCORE, upper] > _RANGE:
                reference = groups[_SCORE, upper]
                lower, powers = groups[_SCORE][upper:count], groups[_POWER][upper:count]
                for at in range(len(lower)):
                    powers[at] = exp(lower[at] - reference)
            total += _add_pairs(groups, upper, count, normalize)
        scale = weights[query] / best if best > 0 else 0.0
        if normalize and total > 0:
            scale *= log1p(2 * total / best) / (2 * total / best)
        at = 0
        for group in range(count):
            for _ in range(int(groups[_COUNT, group])):
                row = lists.rows[places[at]]
                gradient[row] = -scale * groups[_LAMBDA, group]
                hessian[row] = scale * groups[_HESSIAN, group]
                at += 1


@dataclass
class LambdaMART(NewtonLeaves):
    """LambdaMART (Wu, Burges, Svore and Gao 2008), for NDCG down to the `truncation`."""

    truncation: int | None = None
    gain: str = "exponential"
    normalize: bool = False  # damp pairs that are far apart, and queries with large lambdas
    name = "lambdamart"
    metric = "ndcg@10"
    is_listwise = True
    largest_step = 4.0  # a leaf of pairs that are all wrong has almost no curvature

    def prepare(self, data: Dataset) -> int:
        threads, longest = data.parallel.threads, data.structure.longest
        groups = np.zeros((threads, _PAIR_HESSIAN + 1, longest + 8))
        self._space = _Space(ordering.sort_space(threads, longest), groups)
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
        graded: Preferences = data.structure
        hessian = np.empty_like(gradient) if hessian is None else hessian
        discount = ordering.discounts(graded.longest, self.truncation)
        gains = graded.gains(self.gain)
        queries = _Queries(graded.lists, gains, self._weights, discount, int(self.normalize))
        job = _lambdas(queries, scores[0], self._space, gradient[0], hessian[0])
        partners = min(graded.longest, self.truncation or 1 << 30)
        data.parallel.run_long(job, len(data) * (30 + partners))
