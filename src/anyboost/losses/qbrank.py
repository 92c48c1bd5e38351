"""QBRank: a squared hinge on pairs, mixed with squared error on labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyboost.data.queries import Lists
from anyboost.data.table import Dataset
from anyboost.losses.base import NewtonLeaves
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import larger
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.runtime.sums import add_freely

# What is summed for each row over its pairs. A pair's cost is counted at its winner.
_SLOPE, _APPEARANCES, _COST = range(3)


@kernel
def _derived_pairs(
    task: Task, lists: Lists, weights: Array, scores: Array, margin: float, sums: Array
) -> None:
    """Visit every pair of different grades in a query, storing none. Arrays are in list order."""
    start, stop = span(task, len(lists.starts) - 1)
    for query in range(start, stop):
        first, end = lists.starts[query], lists.starts[query + 1]
        worse = first
        for winner in range(first, end):
            while worse < end and lists.grades[worse] >= lists.grades[winner]:
                worse += 1
            losers, loser_weights = scores[worse:end], weights[worse:end]
            slopes, appearances = sums[_SLOPE][worse:end], sums[_APPEARANCES][worse:end]
            needed, own_weight = margin - scores[winner], weights[winner]
            slope = count = cost = 0.0
            for at in range(len(losers)):
                weight = (own_weight + loser_weights[at]) / 2
                violation = larger(losers[at] + needed, 0.0)
                slopes[at] += weight * violation
                appearances[at] += weight
                slope, count = add_freely(slope, weight * violation), add_freely(count, weight)
                cost = add_freely(cost, weight * violation * violation)
            sums[_SLOPE, winner] -= slope
            sums[_APPEARANCES, winner] += count
            sums[_COST, winner] = cost


@kernel
def _given_pairs(
    task: Task, pairs: Array, weights: Array, scores: Array, margins: Array, sums: Array
) -> None:
    for pair in range(len(pairs)):
        winner, loser = pairs[pair, 0], pairs[pair, 1]
        weight = (weights[winner] + weights[loser]) / 2
        violation = larger(scores[loser] - scores[winner] + margins[pair], 0.0)
        sums[_SLOPE, winner] -= weight * violation
        sums[_SLOPE, loser] += weight * violation
        sums[_APPEARANCES, winner] += weight
        sums[_APPEARANCES, loser] += weight
        sums[_COST, winner] += weight * violation * violation


@dataclass
class QBRank(NewtonLeaves):
    """Its "Hessian" is the weight that the quadratic upper bound gives each row."""

    pair_weight: float = 0.5
    margin: float | None = None  # None is the difference in grade, or one for a given pair
    gain: str = "exponential"  # for NDCG as a metric
    name = "qbrank"

    def start(self, data: Dataset, scores: Array) -> Array:
        labelled = data.structure.labelled
        total, weight = data.mean(np.stack([(data.y - scores[0]) * labelled, labelled]))
        return np.array([total / weight if weight and self.pair_weight < 1 else 0.0])

    def mean(self, data: Dataset, scores: Array) -> float:
        errors = data.weigh((scores[0] - data.y) ** 2 * data.structure.labelled)
        costs = self._mix(self._pair_sums(data, scores[0])[_COST], errors)
        return float(data.team.sum(costs)) / (2 * data.total_weight)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        sums, weights = self._pair_sums(data, scores[0]), data.weigh(data.structure.labelled)
        gradient[0] = self._mix(sums[_SLOPE], (scores[0] - data.y) * weights)
        if hessian is not None:
            hessian[0] = self._mix(sums[_APPEARANCES], weights)

    def line_search(self, data: Dataset, scores: Array, direction: Array, selected: Any) -> float:
        # On every row: a pair can have one row inside a sample and one outside.
        return super().line_search(data, scores, direction, None)

    def _mix(self, of_pairs: Array, of_labels: Array) -> Array:
        return self.pair_weight * of_pairs + (1 - self.pair_weight) * of_labels

    def _pair_sums(self, data: Dataset, scores: Array) -> Array:
        given, sums = data.structure, np.zeros((_COST + 1, len(data)))
        weights = data.weigh(np.ones(len(data)))
        if self.pair_weight and given.pairs is not None:
            margins = given.margins
            if margins is None:
                margins = np.full(len(given.pairs), 1.0 if self.margin is None else self.margin)
            _given_pairs(given.pairs, weights, scores, margins, sums)()
        elif self.pair_weight:
            _, rows, grades = given.lists
            # A margin of the difference in grade is no margin between the residuals.
            compared = scores[rows] - grades if self.margin is None else scores[rows]
            listed = np.zeros((_COST + 1, len(rows)))
            margin = float(self.margin or 0)
            job = _derived_pairs(given.lists, weights[rows], compared, margin, listed)
            data.team.run_long(job, int(given.sizes @ given.sizes) // 4)
            sums[:, rows] = listed
        return sums
