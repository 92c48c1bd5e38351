"""The interface of validation metrics, and those of regression and classification."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import keys_of
from anyboost.utils.arrays import Array


@dataclass
class ValidationMetric:
    """A metric that training evaluates after each round. Users write a `Metric` instead."""

    name: str
    compute: Callable[[Objective, Dataset, Array], float]  # of raw scores, (outputs, rows)
    higher_is_better: bool = False
    from_sums: bool = True  # so it also works on a cluster
    needs_distribution: bool = False
    is_logarithmic: bool = False  # the target's unit adds to it, so its ratios mean nothing

    def prepare(self, data: Dataset, outputs: int, *, decides: bool) -> None:
        """Settle `higher_is_better` on these validation rows. Call it before that is read.

        `decides` says whether this is the metric that picks the best round.
        """

    def size_of(self, badness: float) -> float:
        """Return what a change in the metric, turned so that lower is better, is a share of."""
        # Where higher is better, that is the distance to the best score, which is 0 or 1.
        return 1.0 if self.is_logarithmic else abs(1 + badness if badness < 0 else badness)


def predictions(loss: Objective, scores: Array) -> Array:
    """Apply the inverse link to raw scores, (outputs, rows). Rows stay on the last axis."""
    return LINKS[loss.link].inverse(scores.T).T


def weighted_rows(
    parallel: ParallelContext, scores: Array, y: Array, weight: Array | None, structure: object
) -> tuple[Dataset, Array]:
    """Return the rows of positive weight and their scores, as a metric takes them."""
    no_features, keys = Table(np.empty((len(y), 0)), np.empty(0, int)), keys_of(np.arange(len(y)))
    data = Dataset(parallel, no_features, y.T, weight, None, keys, structure=structure)
    if weight is not None:
        data, scores = data.take(weight > 0), scores[weight > 0]
    return data, np.ascontiguousarray(scores.T)


def _targets(loss: Objective, data: Dataset) -> Array:
    return np.atleast_2d(LINKS[loss.link].of_targets(data.y))


def _errors(loss: Objective, data: Dataset, scores: Array) -> Array:
    return _targets(loss, data) - LINKS[loss.link].of_targets(predictions(loss, scores))


def _mse(loss: Objective, data: Dataset, scores: Array) -> float:
    return data.mean(_errors(loss, data, scores) ** 2).mean()


def _mae(loss: Objective, data: Dataset, scores: Array) -> float:
    return data.mean(np.abs(_errors(loss, data, scores))).mean()


def _mape(loss: Objective, data: Dataset, scores: Array) -> float:
    sizes = np.maximum(np.abs(_targets(loss, data)), np.finfo(float).eps)
    return data.mean(np.abs(_errors(loss, data, scores)) / sizes).mean()


def _r2(loss: Objective, data: Dataset, scores: Array) -> float:
    """Return the mean R² of the targets. A constant one gives 1 if it is met exactly, or else 0."""
    y = _targets(loss, data)
    spread = data.mean((y - data.mean(y)[:, None]) ** 2)
    errors = data.mean(_errors(loss, data, scores) ** 2)
    return float(np.mean(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0)))


def pinball(level: float, levels: tuple[float, ...]) -> ValidationMetric:
    """Return the pinball loss at one of the levels that a quantile model predicts."""

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        errors = _errors(loss, data, scores)[levels.index(level) :: len(levels)]
        return data.mean(errors * (level - (errors < 0))).mean()

    return ValidationMetric(f"pinball_{level:g}", compute)


def _log_loss(loss: Objective, data: Dataset, scores: Array) -> float:
    if loss.name in ("log_loss", "ordinal"):  # its value is the metric, to full precision
        return loss.mean(data, scores)
    chances = predictions(loss, scores)
    if data.y.ndim == 2:
        of_truth = np.where(data.y, chances, 1 - chances)
    else:
        of_truth = chances[data.y.astype(np.intp), np.arange(len(data))]
    return data.mean(-portable.log(np.maximum(of_truth, 1e-300))).sum()


def _accuracy(loss: Objective, data: Dataset, scores: Array) -> float:
    """Return the share of right rows. With many labels, a row must have all of them right."""
    chosen = LINKS[loss.link].likeliest(scores.T, max(2, len(scores)))
    return data.mean(np.asarray(np.atleast_2d(data.y == chosen.T).all(axis=0)))


def _brier(loss: Objective, data: Dataset, scores: Array) -> float:
    probabilities = predictions(loss, scores)
    if data.y.ndim == 2:
        return data.mean((probabilities - data.y) ** 2).mean()
    errors = ((probabilities - (data.y == np.arange(len(probabilities))[:, None])) ** 2).sum(axis=0)
    return data.mean(errors) / (2 if len(probabilities) == 2 else 1)


def from_the_top(keys: Array, *amounts: Array) -> tuple[Array, ...]:
    """Return the distinct keys, highest first, and each amount's running total down them from 0.

    Rows with one key are added together, so their order does not matter.
    """
    distinct, places = np.unique(-keys, return_inverse=True)
    return -distinct, *(np.append(0, np.bincount(places, amount).cumsum()) for amount in amounts)


def area(across: Array, up: Array) -> float:
    """Return the area under the curve of two running totals, each as a share of its whole."""
    return float(np.trapezoid(up / up[-1], across / across[-1]))


def _average_precision(negatives: Array, positives: Array) -> float:
    return (np.diff(positives) * positives[1:] / (positives + negatives)[1:]).sum() / positives[-1]


def _by_class(name: str, of_totals: Callable[[Array, Array], float]) -> ValidationMetric:
    """Return a metric of the ROC curve, one-vs-rest and macro-averaged over the classes present.

    `of_totals` takes the weights of the negative and of the positive rows `from_the_top`.
    """

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        truths, ranked, weight = data.y_by_target == 1, scores, data.row_weights
        if len(scores) > len(truths):
            ranked = predictions(loss, scores)
            truths = data.y == np.arange(len(ranked))[:, None]
        values = [
            of_totals(*from_the_top(keys, weight * ~truth, weight * truth)[1:])
            for truth, keys in zip(truths, ranked, strict=True)
            if truth.any() and not truth.all()
        ]
        if not values:
            raise ValueError(f"eval_metric={name!r} needs two classes in the validation rows")
        return float(np.mean(values))

    return ValidationMetric(name, compute, higher_is_better=True, from_sums=False)


GINI = _by_class("gini", lambda *totals: 2 * area(*totals) - 1)
KS = _by_class("ks", lambda left, right: np.abs(left / left[-1] - right / right[-1]).max())
LOSS = ValidationMetric("loss", lambda loss, data, scores: loss.mean(data, scores))
REGRESSION = (
    LOSS,
    ValidationMetric("rmse", lambda *arguments: np.sqrt(_mse(*arguments))),
    ValidationMetric("mse", _mse),
    ValidationMetric("mae", _mae),
    ValidationMetric("mape", _mape),
    ValidationMetric("r2", _r2, higher_is_better=True),
)
CLASSIFICATION = (
    LOSS,
    ValidationMetric("log_loss", _log_loss),
    ValidationMetric("accuracy", _accuracy, higher_is_better=True),
    ValidationMetric("error", lambda *arguments: 1 - _accuracy(*arguments)),
    ValidationMetric("brier", _brier),
    _by_class("auc", area),
    _by_class("average_precision", _average_precision),
)
