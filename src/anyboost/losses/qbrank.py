"""QBRank: a squared hinge on pairs, mixed with squared error on labels."""

from dataclasses import dataclass

import numpy as np

from anyboost.data.queries import Lists
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import larger
from anyboost.jit.kernel import Task, kernel, span
from anyboost.losses.base import NewtonLeaves
from anyboost.parallel.sums import sum_in_order
from anyboost.utils.arrays import Array

# What is summed for each row over its pairs. A pair's cost is counted at its loser.
_GRADIENT, _APPEARANCES, _COST, _SCRATCH = range(4)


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
    """QBRank (Zheng and others 2008). Its "Hessian" is a row's weight in the quadratic bound."""

    pair_weight: float = 0.5
    margin: float | None = None  # None is the difference in grade, or one for a given pair
    gain: str = "exponential"  # for NDCG as a metric
    name = "qbrank"
    curvature = "weights"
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
        weights = data.weigh(np.ones(len(data)))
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
