"""From the `eval_metric` parameter to measures."""

from dataclasses import replace
from typing import Any

from anyboost.metrics import ranking, standard
from anyboost.metrics.base import Measure
from anyboost.metrics.custom import Metric, measure_of

_BY_TASK = {"regression": standard.REGRESSION, "classification": standard.CLASSIFICATION}
_PEER_SPELLINGS = {
    "logloss": "log_loss",
    "mlogloss": "log_loss",
    "binary_logloss": "log_loss",
    "multi_logloss": "log_loss",
    "binary_error": "error",
    "multi_error": "error",
    "merror": "error",
    "roc_auc": "auc",
    "aucpr": "average_precision",
    "l1": "mae",
    "l2": "mse",
}


def find_measures(eval_metric: Any, task: str) -> list[Measure]:
    """The first decides when to stop. Curves are kept by name, so no two may share one."""
    items = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    found: dict[str, Measure] = {}
    for place, item in enumerate(items):
        measure = _find(item, task)
        while measure.name in found:
            measure = replace(measure, name=f"{measure.name}_{place}")
        found[measure.name] = measure
    return list(found.values())


def _find(metric: Any, task: str) -> Measure:
    if isinstance(metric, Metric):
        return measure_of(metric, task)
    if callable(metric):
        # scikit-learn's convention, so that its own functions point the right way.
        is_score = getattr(metric, "__name__", "").endswith("_score")
        return measure_of(Metric(metric, is_score), task)
    if task == "ranking":
        return _find_ranking(metric)
    known = {measure.name: measure for measure in _BY_TASK[task]}
    if isinstance(metric, str) and metric in known:
        return known[metric]
    ours = _PEER_SPELLINGS.get(str(metric).lower(), str(metric).lower())
    advice = (
        f"we call it {ours!r}" if ours in known else f"use one of {', '.join(map(repr, known))}"
    )
    raise ValueError(f"eval_metric={metric!r} is not a metric for {task}: {advice}")


def _find_ranking(metric: Any) -> Measure:
    found = standard.LOSS if metric == "loss" else ranking.ranking_measure(metric)
    if found is None:
        raise ValueError(
            f"eval_metric={metric!r} is not a metric for ranking: use 'ndcg', 'map' or 'mrr' "
            "(each also with a cut-off, as in 'ndcg@10'), 'pair_accuracy' or 'loss'"
        )
    return found
