"""What is measured on validation data. Pass a name as `eval_metric=`, or a `Metric`."""

from anyboost.metrics.custom import Metric
from anyboost.metrics.ranking import map_score, mrr_score, ndcg_score, pair_accuracy_score

__all__ = ["Metric", "map_score", "mrr_score", "ndcg_score", "pair_accuracy_score"]
