"""The losses of ranking: LambdaMART for grades, QBRank for pairs, and a model of clicks.

The metrics share LambdaMART's sorting of a query, and its parts of NDCG.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.queries import Lists, Preferences
from anyboost.data.table import Dataset
from anyboost.jit.exponential import exp, log1p
from anyboost.jit.intrinsics import (
    VECTOR_WORDS,
    count_less,
    larger,
    load_vector,
    smaller,
    store_vector,
)
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.losses.base import NewtonLeaves
from anyboost.parallel import portable
from anyboost.parallel.sums import sum_in_order
from anyboost.utils.arrays import Array, aligned

# What LambdaMART keeps for each group. `_POWER` is the exponential of its score, less a reference.
_SCORE, _GAIN, _COUNT, _DISCOUNT, _TIE_GAP, _POWER, _LAMBDA, _HESSIAN = range(8)
_PAIR_LAMBDA, _PAIR_HESSIAN = 8, 9  # of its pair with the one group that is being worked on
_RUN = 128  # rows
_NEAR = 0.01
_RANGE = 200.0  # how far a score may fall below the one that the powers are taken from
# What QBRank sums for each row over its pairs. A pair's cost is counted at its loser.
_GRADIENT, _APPEARANCES, _COST, _SCRATCH = range(4)
_SWEEPS = 4  # of the click model; one is enough if every query has the same positions


class SortSpace(NamedTuple):
    """Each thread's two buffers for a merge sort."""

    scores: Array  # (threads, 2, longest query and padding)
    places: Array  # the same: places in `Lists`


def sort_space(threads: int, longest: int) -> SortSpace:
    shape = threads, 2, longest + 24  # for a vector, and to keep threads off each other's lines
    return SortSpace(np.zeros(shape), np.zeros(shape, np.int64))


@functools.lru_cache(16)
def discounts(longest: int, top: int | None) -> Array:
    """Return NDCG's discount for each position, which is zero beyond the first `top`."""
    discount = portable.LN2 / portable.log(np.arange(longest) + 2.0)
    discount[longest if top is None else top :] = 0
    return discount


@inline
def _sort_run(
    scores: Array, rows: Array, first: int, keys: tuple[Array, Array], places: tuple[Array, Array]
) -> None:
    """Sort some rows, whose places start at `first`, into the first of each pair of buffers.

    Comparing every pair in SIMD is quicker than any sort that must branch.
    """
    (ordered, negated), (found, ties) = keys, places
    for at in range(len(rows) + 16):
        # NaN goes last, so that every row has a rank of its own.
        negated[at], ties[at] = smaller(-scores[rows[at]], np.inf) if at < len(rows) else np.inf, 0
    for at in range(len(rows)):
        higher = 0
        for other in range(0, len(rows), 16):
            higher += count_less(negated, other, negated[at])
        rank = np.uint64(higher + ties[np.uint64(higher)])
        ties[np.uint64(higher)] += 1
        ordered[rank], found[rank] = scores[rows[at]], first + at


@inline
def sort_query(
    lists: Lists, query: int, scores: Array, space: SortSpace, worker: int
) -> tuple[Array, Array]:
    """Return the query's scores from the highest down, and their places in `lists`.

    `scores` is (rows,). Runs are sorted by counting, and then merged. The sort is stable, so tied
    rows stay in the order of their grades.
    """
    first, size = lists.starts[query], lists.starts[query + 1] - lists.starts[query]
    keys, places = space.scores[worker], space.places[worker]
    for low in range(0, size, _RUN):
        rows = lists.rows[first + low : first + smaller(low + _RUN, size)]
        buffers = (keys[0, low:], keys[1, low:]), (places[0, low:], places[1, low:])
        _sort_run(scores, rows, first + low, *buffers)
    side, width = 0, _RUN
    while width < size:
        old_keys, old_places = keys[side], places[side]
        new_keys, new_places = keys[1 - side], places[1 - side]
        for low in range(0, size, 2 * width):
            middle, high = smaller(low + width, size), smaller(low + 2 * width, size)
            left, right = low, middle
            for at in range(low, high):
                ahead = old_keys[np.uint64(right)] > old_keys[np.uint64(left)]
                from_right = (right < high) & ((left >= middle) | ahead)
                source = np.uint64(left + from_right * (right - left))
                new_keys[np.uint64(at)] = old_keys[source]
                new_places[np.uint64(at)] = old_places[source]
                left, right = left + 1 - from_right, right + from_right
        side, width = 1 - side, 2 * width
    return keys[side, :size], places[side, :size]


@inline
def end_of_tie(ordered: Array, first: int) -> int:
    """Return where a run of equal scores that starts at `first` ends in the sorted scores."""
    end = first + 1
    while end < len(ordered) and ordered[end] == ordered[first]:
        end += 1
    return end


@inline
def best_dcg(lists: Lists, query: int, gains: Array, discount: Array) -> float:
    """Return the ideal DCG, from `gains` in the order of `lists` and each position's discount."""
    ranked, total = gains[lists.starts[query] : lists.starts[query + 1]], 0.0
    for at in range(len(ranked)):
        if discount[at] == 0 or ranked[at] == 0:
            break
        total += ranked[at] * discount[at]
    return total


class _Queries(NamedTuple):
    lists: Lists
    gains: Array  # (listed rows,): NDCG's gain, in the order of `lists`
    weights: Array  # (queries,)
    discount: Array  # (longest query,): NDCG's discount for each position
    normalize: int
    sorting: SortSpace
    groups: Array  # (threads, 10, longest query and padding): from `_SCORE` to `_PAIR_HESSIAN`


@inline
def _make_groups(
    ordered: Array, places: Array, gains: Array, discount: Array, groups: Array
) -> int:
    """Fill a thread's `groups` from the result of `sort_query`, and return their number."""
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
            if at > first and gain == groups[_GAIN, count - 1]:
                groups[_COUNT, count - 1] += 1
                continue
            groups[_SCORE, count], groups[_GAIN, count] = ordered[at], gain
            groups[_COUNT, count] = 1.0
            groups[_DISCOUNT, count], groups[_TIE_GAP, count] = mean, gap
            groups[_LAMBDA, count] = groups[_HESSIAN, count] = 0.0
            count += 1
        first = end
    for at in range(count, count + VECTOR_WORDS if count else 0):  # empty ones fill up a vector
        groups[_SCORE, at], groups[_COUNT, at], groups[_POWER, at] = ordered[-1], 0.0, 1.0
        groups[_LAMBDA, at] = groups[_HESSIAN, at] = 0.0
    return count


@inline
def _sum_vectors(values: Array) -> float:
    """Sum whole vectors of values, in an order that is the same on any CPU. They are spoilt."""
    totals = load_vector(values, 0)
    for at in range(VECTOR_WORDS, len(values), VECTOR_WORDS):
        totals = totals + load_vector(values, at)
    store_vector(values, 0, totals)
    return sum_in_order(values[:VECTOR_WORDS])


@inline
def _add_pairs(groups: Array, upper: int, count: int, normalize: int) -> float:
    """Pair one group with all those below it, and return their lambdas' size if it is needed."""
    score, gain, rows = groups[_SCORE, upper], groups[_GAIN, upper], groups[_COUNT, upper]
    discount, tie_gap = groups[_DISCOUNT, upper], groups[_TIE_GAP, upper]
    # Whole vectors leave no remainder to a scalar loop, so the first may start above this group.
    power, first = groups[_POWER, upper], upper & -VECTOR_WORDS
    rest = slice(first, (count + VECTOR_WORDS - 1) & -VECTOR_WORDS)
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
        share = change / (both * both * distance) if first + at > upper else 0.0
        pair_lambda = share * both * (other if change > 0 else power)
        pair_hessian = abs(share) * power * other
        lambdas[at] -= pair_lambda * rows
        hessians[at] += pair_hessian * rows
        own_lambdas[at], own_hessians[at] = pair_lambda * counts[at], pair_hessian * counts[at]
    groups[_HESSIAN, upper] += _sum_vectors(own_hessians)
    sizes = own_hessians
    for at in range(len(sizes) if normalize else 0):
        sizes[at] = abs(own_lambdas[at])
    groups[_LAMBDA, upper] += _sum_vectors(own_lambdas)
    return _sum_vectors(sizes) * rows if normalize else 0.0


@kernel
def _lambdas(task: Task, queries: _Queries, scores: Array, gradient: Array, hessian: Array) -> None:
    """Fill `gradient` and `hessian` from `scores`, all (rows,), query by query."""
    lists, gains, weights, discount, normalize, sorting, _ = queries
    groups = queries.groups[task.worker]
    start, stop = span(task, len(weights))
    for query in range(start, stop):
        ordered, places = sort_query(lists, query, scores, sorting, task.worker)
        count = _make_groups(ordered, places, gains, discount, groups)
        best, reference, total = best_dcg(lists, query, gains, discount), np.inf, 0.0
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
    """LambdaMART (Wu, Burges, Svore and Gao 2008), for NDCG down to the `truncation`.

    It is the logistic cost of each pair, weighted by what swapping the pair does to NDCG. Where
    scores tie, that weight is its mean over every order of the tied rows, so the order of the input
    counts for nothing. Rows with the same score and grade are handled once, as a group.
    """

    truncation: int | None = None
    gain: str = "exponential"
    normalize: bool = False  # damp pairs that are far apart, and queries with large lambdas
    name = "lambdamart"
    metric = "ndcg@10"
    is_listwise = True
    largest_step = 4.0  # a leaf of pairs that are all wrong has almost no curvature

    def prepare(self, data: Dataset) -> int:
        threads, longest = data.parallel.threads, data.structure.longest
        groups = aligned((threads, _PAIR_HESSIAN + 1, (longest + 16) & -VECTOR_WORDS), float)
        self._space = sort_space(threads, longest), groups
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
        discount = discounts(graded.longest, self.truncation)
        gains, normalize = graded.gains(self.gain), int(self.normalize)
        queries = _Queries(graded.lists, gains, self._weights, discount, normalize, *self._space)
        job = _lambdas(queries, scores[0], gradient[0], hessian[0])
        partners = min(graded.longest, self.truncation or 1 << 30)
        data.parallel.run_long(job, len(data) * (30 + partners))


@kernel
def _derived_pairs(
    task: Task, lists: Lists, weights: Array, scores: Array, margin: float, sums: Array
) -> None:
    """Sum over every pair of different grades in a query, storing none.

    weights, scores: (listed rows,), in the order of `lists`. sums: (4, listed rows), added to.
    """
    start, stop = span(task, len(lists.starts) - 1)
    for query in range(start, stop):
        first, end = lists.starts[query], lists.starts[query + 1]
        worse, others, weight_of_others = first, 0, 0.0
        for winner in range(first, end):
            if winner == worse:  # the first of its grade
                while worse < end and lists.grades[worse] >= lists.grades[winner]:
                    worse += 1
                others = (winner - first) + (end - worse)
                weight_of_others = sum_in_order(weights[first:winner])
                weight_of_others += sum_in_order(weights[worse:end])
            losers, loser_weights = scores[worse:end], weights[worse:end]
            slopes, costs = sums[_GRADIENT][worse:end], sums[_COST][worse:end]
            own_slopes = sums[_SCRATCH][worse:end]
            needed, own_weight = margin - scores[winner], weights[winner]
            for at in range(len(losers)):
                weight = (own_weight + loser_weights[at]) / 2
                violation = larger(losers[at] + needed, 0.0)
                slopes[at] += weight * violation
                costs[at] += weight * violation * violation
                own_slopes[at] = weight * violation
            sums[_GRADIENT, winner] -= sum_in_order(own_slopes)
            sums[_APPEARANCES, winner] += (own_weight * others + weight_of_others) / 2


@kernel
def _given_pairs(
    task: Task, pairs: Array, weights: Array, scores: Array, margins: Array, sums: Array
) -> None:
    """Sum over the user's pairs.

    pairs: (pairs, 2), the winner's row and the loser's. margins: (pairs,).
    weights, scores: (rows,). sums: (3, rows), added to.
    """
    for pair in range(len(pairs)):
        winner, loser = pairs[pair, 0], pairs[pair, 1]
        weight = (weights[winner] + weights[loser]) / 2
        violation = larger(scores[loser] - scores[winner] + margins[pair], 0.0)
        sums[_GRADIENT, winner] -= weight * violation
        sums[_GRADIENT, loser] += weight * violation
        sums[_APPEARANCES, winner] += weight
        sums[_APPEARANCES, loser] += weight
        sums[_COST, loser] += weight * violation * violation


@dataclass
class QBRank(NewtonLeaves):
    """QBRank (Zheng and others 2008): a squared hinge on pairs, with squared error on labels."""

    pair_weight: float = 0.5
    margin: float | None = None  # None is the difference in grade, or one for a given pair
    gain: str = "exponential"  # for NDCG as a metric
    name = "qbrank"
    couples_rows = True
    curvature = "weights"  # its "Hessian" is a row's weight in the quadratic bound
    default_step = "line_search"

    def start(self, data: Dataset, scores: Array) -> Array:
        labelled = data.structure.labelled
        total, weight = data.mean(np.stack([(data.y - scores[0]) * labelled, labelled]))
        return np.array([total / weight if weight and self.pair_weight < 1 else 0.0])

    def mean(self, data: Dataset, scores: Array) -> float:
        errors = data.weigh((scores[0] - data.y) ** 2 * data.structure.labelled)
        costs = self._mix(self._pair_sums(data, scores[0])[_COST], errors)
        return float(data.parallel.sum(costs)) / (2 * data.total_weight)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        sums, weights = self._pair_sums(data, scores[0]), data.weigh(data.structure.labelled)
        gradient[0] = self._mix(sums[_GRADIENT], (scores[0] - data.y) * weights)
        if hessian is not None:
            hessian[0] = self._mix(sums[_APPEARANCES], weights)

    def line_search(
        self, data: Dataset, scores: Array, direction: Array, selected: Array | None
    ) -> float:
        # On every row: a pair can have one row inside a sample and one outside.
        return super().line_search(data, scores, direction, None)

    def _mix(self, of_pairs: Array, of_labels: Array) -> Array:
        return self.pair_weight * of_pairs + (1 - self.pair_weight) * of_labels

    def _pair_sums(self, data: Dataset, scores: Array) -> Array:
        ranking, sums = data.structure, np.zeros((_COST + 1, len(data)))
        weights = data.row_weights
        if self.pair_weight and ranking.pairs is not None:
            margins = ranking.margins
            if margins is None:
                margins = np.full(len(ranking.pairs), 1.0 if self.margin is None else self.margin)
            _given_pairs(ranking.pairs, weights, scores, margins, sums)()
        elif self.pair_weight:
            _, rows, grades = ranking.lists
            # A margin of the difference in grade is no margin between the residuals.
            compared = scores[rows] - grades if self.margin is None else scores[rows]
            listed = np.zeros((_SCRATCH + 1, len(rows)))
            margin = float(self.margin or 0)
            job = _derived_pairs(ranking.lists, weights[rows], compared, margin, listed)
            data.parallel.run_long(job, int(ranking.sizes @ ranking.sizes) // 4)
            sums[:, rows] = listed[:_SCRATCH]
        return sums


class PositionBased:
    """A `Loss`: the position-based model, where expected clicks are examination times relevance.

    It is the Poisson likelihood of clicks, with a factor for each position and each query. The
    factors are always the best for the scores, so a score is left with the log of relevance.
    `y` has a row's clicks, the number of its position and that of its query.
    """

    y_columns = 3
    couples_rows = True
    largest_step = 2.0

    def initial_scores(self, y: Array, weight: Array) -> float:
        return 0.0  # a constant changes nothing

    def value(self, y: Array, score: Array, weight: Array) -> float:
        clicked = y[:, 0] > 0  # the expected clicks have a constant sum
        expected = expected_clicks(y, score, weight)[0][clicked] / weight[clicked]
        return -float(((weight * y[:, 0])[clicked] * portable.log(expected)).sum())

    def derivatives(self, y: Array, score: Array, weight: Array) -> tuple[Array, Array]:
        expected = expected_clicks(y, score, weight)[0]
        return expected - weight * y[:, 0], expected


def expected_clicks(y: Array, score: Array, weight: Array) -> tuple[Array, Array]:
    """Fit rows' weighted clicks and positions' factors, by iterative proportional fitting."""
    clicks, (positions, queries) = weight * y[:, 0], y[:, 1:].T.astype(np.intp)
    expected, factors = weight * portable.exp(score), np.ones(positions.max() + 1)
    totals = [(groups, np.bincount(groups, clicks)) for groups in (queries, positions)]
    for _ in range(_SWEEPS):
        for groups, observed in totals:
            ratios = observed / np.maximum(np.bincount(groups, expected), 1e-300)
            expected *= ratios[groups]
        factors *= ratios
    return expected, factors
