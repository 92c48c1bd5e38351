"""The metrics of regression and classification."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.metrics.base import Measure, predictions
from anyboost.runtime.arrays import Array


def _mse(loss: Objective, data: Dataset, scores: Array) -> float:
    return data.mean((data.y - predictions(loss, scores)) ** 2).mean()


def _mae(loss: Objective, data: Dataset, scores: Array) -> float:
    return data.mean(np.abs(data.y - predictions(loss, scores))).mean()


def _mape(loss: Objective, data: Dataset, scores: Array) -> float:
    sizes = np.maximum(np.abs(data.y), np.finfo(float).eps)
    return data.mean(np.abs(data.y - predictions(loss, scores)) / sizes).mean()


def _r2(loss: Objective, data: Dataset, scores: Array) -> float:
    y = np.atleast_2d(data.y)
    spread = data.mean((y - data.mean(y)[:, None]) ** 2)
    errors = data.mean((y - predictions(loss, scores)) ** 2)
    return float(np.mean(1 - errors / np.where(spread > 0, spread, np.inf)))


def _log_loss(loss: Objective, data: Dataset, scores: Array) -> float:
    if loss.is_log_loss:
        return loss.mean(data, scores)
    chances = predictions(loss, scores)[data.y.astype(np.intp), np.arange(len(data))]
    return data.mean(-np.log(np.maximum(chances, 1e-300)))


def _accuracy(loss: Objective, data: Dataset, scores: Array) -> float:
    return data.mean((scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0)) == data.y)


def _brier(loss: Objective, data: Dataset, scores: Array) -> float:
    chances = predictions(loss, scores)
    errors = ((chances - (data.y == np.arange(len(chances))[:, None])) ** 2).sum(axis=0)
    return data.mean(errors) / (2 if len(chances) == 2 else 1)


def _by_class(name: str) -> Measure:
    """A scikit-learn ranking score, averaged over the classes present, each against the rest."""

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        from sklearn import metrics

        score = {"auc": metrics.roc_auc_score}.get(name, metrics.average_precision_score)
        present = np.unique(data.y).astype(int)
        if len(present) < 2:
            raise ValueError(f"eval_metric={name!r} needs two classes in the validation rows")
        ranked = {1: scores[0]}
        if len(scores) > 1:
            ranked = dict(zip(present, predictions(loss, scores)[present], strict=True))
        found = [score(data.y == k, by, sample_weight=data.weight) for k, by in ranked.items()]
        return float(np.mean(found))

    return Measure(name, compute, higher_is_better=True, from_sums=False)


LOSS = Measure("loss", lambda loss, data, scores: loss.mean(data, scores))
REGRESSION = (
    LOSS,
    Measure("rmse", lambda *given: _mse(*given) ** 0.5),
    Measure("mse", _mse),
    Measure("mae", _mae),
    Measure("mape", _mape),
    Measure("r2", _r2, higher_is_better=True),
)
CLASSIFICATION = (
    LOSS,
    Measure("log_loss", _log_loss),
    Measure("accuracy", _accuracy, higher_is_better=True),
    Measure("error", lambda *given: 1 - _accuracy(*given)),
    Measure("brier", _brier),
    _by_class("auc"),
    _by_class("average_precision"),
)
