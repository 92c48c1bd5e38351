"""The decision threshold that does best on held-out rows."""

from collections.abc import Callable

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.links import Link
from anyboost.training.out_of_fold import HeldOut
from anyboost.utils.arrays import Array

#: Of the weights of the true and false positives, and of the false and true negatives.
METRICS: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "f2": lambda tp, fp, fn, tn: 5 * tp / (5 * tp + fp + 4 * fn),
    "accuracy": lambda tp, fp, fn, tn: tp + tn,
    "balanced_accuracy": lambda tp, fp, fn, tn: tp / (tp + fn) + tn / (tn + fp),
    "matthews_corrcoef": lambda tp, fp, fn, tn: (
        (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    ),
}
_ENOUGH_ROWS = 2000  # held out, of the rarer class
# Thousandths, and two digits towards either end, where a rare class has its probabilities.
_LOW = np.array([float(f"{digits}e-{places}") for places in (6, 5, 4) for digits in range(10, 100)])
_CANDIDATES = np.concatenate([_LOW, np.arange(10, 991) / 1000, np.round(1 - _LOW[::-1], 6)])


def wanted_rows(data: Dataset) -> int:
    positives = data.parallel.count(np.count_nonzero(data.y))
    return _ENOUGH_ROWS * data.total_rows // max(1, min(positives, data.total_rows - positives))


def best_threshold(metric: str, held: HeldOut, link: Link) -> float | None:
    """Return the best threshold by a metric, or None if the rows lack a class."""
    weights = _histograms(held.rows, link.inverse(held.scores.T))
    if not weights.sum(axis=1).all():
        return None
    # Class weights steer the fit, but the metric is that of the rows as they come.
    if (factors := held.rows.class_factors) is not None:
        weights = weights / factors[:, None]
    tn, fn = below = np.cumsum(weights, axis=1)
    fp, tp = below[:, -1:] - below
    with np.errstate(invalid="ignore"):
        scores = METRICS[metric](tp, fp, fn, tn)[:-1]
    scores = np.nan_to_num(scores, nan=-1)
    best = np.flatnonzero(scores == scores.max())
    return float(_CANDIDATES[best[len(best) // 2]])


def _histograms(data: Dataset, probabilities: Array) -> Array:
    """Return each class's weight below the first candidate, and from each candidate on."""
    bins = _CANDIDATES.searchsorted(probabilities[:, 1], "right").astype(np.uint16)
    weights = data.weigh(np.array([1 - data.y, data.y]))
    return data.parallel.sum(weights, bins, len(_CANDIDATES) + 1)
