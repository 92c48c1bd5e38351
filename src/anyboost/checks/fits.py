"""Warnings of a fit that ran to its end, but should not be trusted as it is."""

import math

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.data.table import Dataset
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.model.model import Model
from anyboost.model.profile import Profile
from anyboost.model.report import ValidationScores
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import listing

_TOLERATED_RISE = 0.01  # of the training loss; sampling and constraints can raise it a little
_TOO_GOOD = 0.25  # a fall in the logarithm of the error, relative to a constant's


def check_convergence(method: Method, data: Dataset, base: Array, scores: Array) -> None:
    """Warn if the training rows' `scores` have a greater loss than their starting ones."""
    loss = method.loss
    if loss.is_listwise or LINKS[loss.link].averages_votes:
        return  # the first has no value, and a mean of votes is bounded
    with np.errstate(all="ignore"):
        first = loss.mean(data, data.offsets(len(base)) + base[:, None])
        last = loss.mean(data, scores)
    if not last <= first + _TOLERATED_RISE * abs(first) + 1e-12:
        warn(
            f"the fit diverged: its {loss.name} loss on the training rows rose from {first:.4g} to "
            f"{last:.4g}. Lower learning_rate, which is {method.step.learning_rate:g}"
        )


def check_beats_constant(scores: ValidationScores | None, metric: ValidationMetric) -> None:
    if scores is None:
        return
    own, baseline = scores["model"], scores["baseline"]
    if own < baseline if metric.higher_is_better else own > baseline:
        warn(
            f"the model did worse on the validation rows than a constant ({metric.name} {own:.5g} "
            f"against {baseline:.5g}): the columns may say nothing of the target, or those rows "
            "may be unlike the others"
        )


def check_some_vote(rounds: int) -> None:
    if not rounds:
        warn(
            "no classifier did better than chance, so the model is empty: try a larger max_depth "
            "or another learner"
        )


def check_classes_on_both_sides(trained: Array, validated: Array, classes: Array) -> None:
    for side, lacks in ("held-out", trained & ~validated), ("remaining", validated & ~trained):
        if lacks.any():
            warn(
                f"the {side} rows have none of the class {listing(classes[lacks].tolist())}, so "
                "the rounds were chosen without it: give validation rows that have every class, "
                "or set n_estimators"
            )


def has_seen(
    earlier: Model, profile: Profile, metric: ValidationMetric, score: float, baseline: float
) -> bool:
    """Return whether the model knows the rows that have this profile, and warn if it does.

    They may be the very rows of its own profile, or its score may be far better than it validated.
    """

    def log_error(score: float, baseline: float) -> float:
        if metric.is_logarithmic:
            return score - baseline
        if metric.higher_is_better:
            score, baseline = 1 - score, 1 - baseline
        return math.log(max(score / baseline, 1e-9)) if baseline > 0 else math.nan

    known, gain = earlier.report.validation_scores, 0.0
    if known is not None and known["metric"] == metric.name:
        gain = log_error(known["model"], known["baseline"]) - log_error(score, baseline)
    own = earlier.profile
    are_same = own and own.rows == profile.rows and np.array_equal(own.marks, profile.marks, True)
    if not (gain > _TOO_GOOD or (own and are_same and np.array_equal(own.counts, profile.counts))):
        return False
    warn(
        "the model seems to have been trained on these rows already, so none can be held out from "
        "it: the warm start has no validation score, and is not calibrated again. Give it only new "
        "rows, or X_val and y_val"
    )
    return True
