"""Statistics along an axis that skip missing values, and give NaN where there is no value."""

import numpy as np

from anyboost.utils.arrays import Array


def divide(top: Array | float, bottom: Array) -> Array:
    """Return the quotients, with NaN wherever `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def filled(values: Array, fallback: Array | float = 0.0) -> Array:
    return np.where(values == values, values, fallback)


def mean(values: Array, axis: int = -1) -> Array:
    is_known = values == values
    return divide(np.where(is_known, values, 0.0).sum(axis), is_known.sum(axis))


def weighted_mean(values: Array, weights: Array) -> Array:
    weights = np.where(values == values, weights, 0.0)
    return divide((filled(values) * weights).sum(-1), weights.sum(-1))


def median(values: Array) -> Array:
    """Return the median of each row of a matrix."""
    ordered, counts = np.sort(values), (values == values).sum(axis=1)
    rows = np.arange(len(values))
    return (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2


def centred(values: Array) -> Array:
    return values - mean(values)[..., None]


def changes(windows: Array, lag: int = 1) -> Array:
    """Return each value less the one that is `lag` periods older."""
    return windows[:, :-lag] - windows[:, lag:]


def trailing_means(windows: Array, widths: list[int], count: int) -> list[Array]:
    """Return for each width the means of so many periods, ending at the `count` latest ones."""
    span = count + max(widths) - 1
    sums, known = np.zeros((2, len(windows), span + 1))
    part = windows[:, :span]
    for totals, values in (sums, filled(part)), (known, part == part):
        np.cumsum(values, axis=1, out=totals[:, 1 : part.shape[1] + 1])
        totals[:, part.shape[1] + 1 :] = totals[:, part.shape[1], None]
    return [
        divide(*(totals[:, width : width + count] - totals[:, :count] for totals in (sums, known)))
        for width in widths
    ]
