"""A model's scores on labelled rows, each beside that of the best constant for those rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from anyboost.cli.layout import quantile_levels
from anyboost.cli.rows import Rows
from anyboost.metrics import ranking

Scores = dict[str, tuple[float, float]]


def predicted(model: Any, batches: Iterable[Rows]) -> Rows:
    """The rows with predictions for `X`, so that the features need not fit in memory."""
    predict = model.predict_proba if model._task == "classification" else model.predict
    rows = Rows.joined(
        [replace(one, X=predict(one.X, **one.offset_argument()), kept=None) for one in batches]
    )
    if rows.weight is not None and not rows.weight.any():
        raise ValueError("every weight is zero; give some rows a positive weight")
    return rows


def score(model: Any, rows: Rows) -> Scores:
    by_task = {"classification": _classification, "regression": _regression, "ranking": _ranking}
    scores = by_task[model._task](model, rows.X, rows)
    return {name: (float(own), float(other)) for name, (own, other) in scores.items()}


def pair_scores(rows: Rows, pairs: np.ndarray) -> Scores:
    own = ranking.pair_accuracy_score(None, rows.X, pairs=pairs, sample_weight=rows.weight)
    return {"pair_accuracy": (own, 0.5)}


def _classification(model: Any, chances: np.ndarray, rows: Rows) -> Scores:
    positions = {label: position for position, label in enumerate(model.classes_.tolist())}
    y, weight = np.array([positions[label] for label in rows.target.tolist()]), rows.weight
    shares = np.bincount(y, weight, len(positions))
    shares = shares / shares.sum()

    def log_loss(of_truth: np.ndarray) -> float:
        return float(np.average(-np.log(np.maximum(of_truth, 1e-300)), weights=weight)) + 0.0

    scores = {
        "log_loss": (log_loss(chances[np.arange(len(y)), y]), log_loss(shares[y])),
        "accuracy": (np.average(chances.argmax(axis=1) == y, weights=weight), shares.max()),
    }
    if len(present := np.flatnonzero(shares)) > 1:
        areas = [
            metrics.roc_auc_score(y == k, chances[:, k], sample_weight=weight) for k in present
        ]
        scores["auc"] = (np.mean(areas), 0.5)
    return scores


def _regression(model: Any, predicted: np.ndarray, rows: Rows) -> Scores:
    y, weight, levels = rows.target, rows.weight, quantile_levels(model)
    predicted = predicted.reshape(len(y), -1)
    if predicted.shape[1] != max(len(levels), 1):
        raise ValueError("the model predicts several targets; score it in Python")

    def beside(metric: Any, own: np.ndarray, constant: float, **options: Any) -> Any:
        guesses = own, np.full(len(y), constant)
        return tuple(metric(y, guess, sample_weight=weight, **options) for guess in guesses)

    def quantile(level: float) -> float:
        return float(np.quantile(y, level, weights=weight, method="inverted_cdf"))

    scores = {}
    if len(levels):
        for level, own in zip(levels, predicted.T, strict=True):
            pinball = beside(metrics.mean_pinball_loss, own, quantile(level), alpha=level)
            scores[f"pinball_{level:g}"] = pinball
        return scores
    own, mean = predicted[:, 0], np.average(y, weights=weight)
    scores["rmse"] = beside(metrics.root_mean_squared_error, own, mean)
    scores["mae"] = beside(metrics.mean_absolute_error, own, quantile(0.5))
    if scores["rmse"][1] > 0:
        scores["r2"] = (1 - (scores["rmse"][0] / scores["rmse"][1]) ** 2, 0.0)
    return scores


def _ranking(model: Any, predicted: np.ndarray, rows: Rows) -> Scores:
    measures: dict[str, Any] = {
        "ndcg@10": partial(ranking.ndcg_score, gain=model.gain),
        "map": ranking.map_score,
        "mrr": ranking.mrr_score,
    }
    given = {"qid": rows.qid, "sample_weight": rows.weight}
    tied = np.zeros(len(rows))
    return {
        name: (measure(rows.target, predicted, **given), measure(rows.target, tied, **given))
        for name, measure in measures.items()
    }
