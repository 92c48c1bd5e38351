"""Telling whether the model that a warm start goes on from was trained on the new rows too."""

import math

from anyboost.metrics.base import ValidationMetric
from anyboost.model.model import Model
from anyboost.utils.noting import warn

_TOO_GOOD = 0.25  # a fall in the logarithm of the error, relative to a constant's


def has_seen(earlier: Model, metric: ValidationMetric, score: float, baseline: float) -> bool:
    """Return whether the model's score on some rows is too good beside its validation score."""
    known = earlier.report.validation_scores
    if known is None or known["metric"] != metric.name:
        return False

    def log_error(score: float, baseline: float) -> float:
        if metric.is_logarithmic:
            return score - baseline
        if metric.higher_is_better:
            score, baseline = 1 - score, 1 - baseline
        return math.log(max(score / baseline, 1e-9)) if baseline > 0 else math.nan

    if not log_error(score, baseline) < log_error(known["model"], known["baseline"]) - _TOO_GOOD:
        return False
    warn(
        "the model seems to have been trained on these rows already, so none can be held out from "
        "it: the warm start has no validation score, and is not calibrated again. Give it only new "
        "rows, or X_val and y_val"
    )
    return True
