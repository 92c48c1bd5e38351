"""Losses for proportions, for many labels and for ordered classes, through the public protocol."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anyboost.losses.protocol import Loss
from anyboost.parallel.portable import exp, expm1, log, log1p
from anyboost.utils.arrays import Array


class CrossEntropy(Loss):
    """The log loss of targets from 0 to 1, one or several (fractional logistic regression)."""

    link = "logit"
    largest_step = 4.0

    def invalid_targets(self, y: Array) -> Mapping[str, Array]:
        return {"the cross_entropy loss needs targets from 0 to 1": (y < 0) | (y > 1)}

    def initial_scores(self, y: Array, weight: Array) -> Any:
        half_a_row = 0.5 / (len(y) + 1)  # for a label that no row has, or that all have
        shares = np.average(y, axis=0, weights=weight)
        shares = np.where(shares % 1, shares, np.abs(shares - half_a_row))
        return log(shares) - log1p(-shares)

    def value(self, y: Array, score: Array) -> Array:
        return softplus(score) - y * score

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        chance, variance = _logistic(score)
        return chance - y, variance


class MultiLabel(CrossEntropy):
    """The sum of each label's log loss (binary relevance)."""

    link = "multi_logit"
    default_metric = "log_loss"


class Ordinal(Loss):
    """The proportional odds model (McCullagh 1980): cut points divide one score among the classes.

    The first output is the score: the log-odds of a class above the lowest. Each of the others is
    the logarithm of an inner class's width, which is the same for all rows.
    """

    link = "ordinal"
    default_metric = "log_loss"

    def __init__(self, classes: int) -> None:
        self.n_outputs, self.constant_outputs = classes - 1, range(1, classes - 1)
        self._classes = classes

    def initial_scores(self, y: Array, weight: Array) -> Any:
        totals = np.bincount(y, weight, self._classes)
        totals = np.where(totals > 0, totals, weight.min() / 2)
        cuts = log(totals.cumsum()[:-1] / totals[::-1].cumsum()[-2::-1])
        return np.r_[-cuts[0], log(np.maximum(np.diff(cuts), 1e-12))]

    def value(self, y: Array, score: Array) -> Array:
        over_lower, over_upper, width = self._bounds(y, score)
        return softplus(-over_lower) + softplus(over_upper) - log(-expm1(-width))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        """Use Gauss-Newton's Hessian for a width, because it is never negative."""
        over_lower, over_upper, width = self._bounds(y, score)
        (below, lower_variance), (above, variance) = _logistic(-over_lower), _logistic(over_upper)
        slope, curvature, odds = above - below, lower_variance + variance, 1 / expm1(width)
        # A class's width moves the upper bound of its own rows, and both of any higher class's.
        widths, inner = exp(score.T[1:]), np.arange(1, self._classes - 1)[:, None]
        is_own, is_higher = y == inner, y > inner
        by_width = widths * (is_own * (-above - odds) - is_higher * slope)
        twice = widths**2 * (is_own * (variance + odds * (1 + odds)) + is_higher * curvature)
        return np.vstack([slope, by_width]).T, np.vstack([curvature, twice]).T

    def _bounds(self, y: Array, score: Array) -> tuple[Array, Array, Array]:
        """Return how far each score is over its class's two cut points, and their gap."""
        cuts, rows = np.zeros((self._classes + 1, len(y))), np.arange(len(y))
        cuts[0], cuts[2:-1], cuts[-1] = -np.inf, exp(score.T[1:]).cumsum(axis=0), np.inf
        lower, upper = cuts[y, rows], cuts[y + 1, rows]
        return score[:, 0] - lower, score[:, 0] - upper, upper - lower


def softplus(score: Array) -> Array:
    return log1p(exp(-np.abs(score))) + np.maximum(score, 0)


def _logistic(score: Array) -> tuple[Array, Array]:
    """Return the logistic function, and its derivative."""
    odds = exp(-np.abs(score))
    larger = 1 / (1 + odds)
    return np.where(score < 0, odds * larger, larger), odds * larger * larger
