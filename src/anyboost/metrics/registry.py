"""Turns the `eval_metric` parameter into metrics that training can evaluate."""

import copy
from typing import Any

from anyboost.metrics import distributions, ranking, survival
from anyboost.metrics.base import CLASSIFICATION, LOSS, REGRESSION, ValidationMetric
from anyboost.metrics.custom import CustomMetric, Metric, scorers
from anyboost.utils.arrays import Array

_BY_TASK = {
    "regression": REGRESSION + distributions.METRICS,
    "classification": CLASSIFICATION,
    "ranking": (LOSS,),
    "survival": (LOSS, survival.CONCORDANCE),
}
_RANKING_CHOICES = (
    "'ndcg', 'map' or 'mrr' (each also with a cut-off, as in 'ndcg@10'), 'pair_accuracy' or 'loss'"
)
_PEER_SPELLINGS = {
    **dict.fromkeys(["logloss", "mlogloss", "binary_logloss", "multi_logloss"], "log_loss"),
    **dict.fromkeys(["binary_error", "multi_error", "merror"], "error"),
    "aucpr": "average_precision",
    "c_index": "concordance",
    "l1": "mae",
    "l2": "mse",
}


def find_metrics(
    eval_metric: Any, task: str, classes: Array | None = None
) -> list[ValidationMetric]:
    """Return a metric for each item, with unique names. The first decides when to stop."""
    items = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    by_name: dict[str, ValidationMetric] = {}
    for place, item in enumerate(items):
        metric = _find(item, task, classes)
        while metric.name in by_name:
            metric.name += f"_{place}"
        by_name[metric.name] = metric
    return list(by_name.values())


def _find(metric: Any, task: str, classes: Array | None) -> ValidationMetric:
    if isinstance(metric, ValidationMetric):
        return metric
    if isinstance(metric, Metric) or callable(metric):
        return CustomMetric(metric if isinstance(metric, Metric) else Metric(metric), task, classes)
    known = {one.name: one for one in _BY_TASK[task]}
    if isinstance(metric, str) and metric in known:
        return copy.copy(known[metric])
    if task == "ranking" and (of_ranking := ranking.ranking_metric(metric)):
        return of_ranking
    is_binary = classes is not None and len(classes) <= 2
    if scorer := scorers.find_scorer(metric, task == "classification" and not is_binary):
        return CustomMetric(Metric(scorer, name=metric), task, classes)
    ours = _PEER_SPELLINGS.get(str(metric).lower(), str(metric).lower())
    choices = _RANKING_CHOICES if task == "ranking" else f"one of {', '.join(map(repr, known))}"
    advice = f"we call it {ours!r}" if ours in known else f"use {choices}, or a scorer's name"
    raise ValueError(f"eval_metric={metric!r} is not a metric for {task}: {advice}")
