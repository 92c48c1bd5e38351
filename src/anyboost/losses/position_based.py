"""The position-based click model: expected clicks are examination times relevance."""

import numpy as np

from anyboost.parallel import portable
from anyboost.utils.arrays import Array

_SWEEPS = 4  # one is enough if every query has the same positions


class PositionBased:
    """A `Loss`: the Poisson likelihood of clicks, with a factor for each position and each query.

    The factors are always the best for the scores, so a score is left with the log of relevance.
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
