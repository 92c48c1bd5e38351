"""What is measured on validation data. Pass a name as `eval_metric=`, or a `Metric`."""

from anyboost.metrics.custom import Metric

__all__ = ["Metric"]
