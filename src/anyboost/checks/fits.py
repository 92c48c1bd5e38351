"""Warnings of a fit that ran to its end, but should not be trusted as it is."""

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.data.table import Dataset
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.model.report import ValidationScores
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import listing

_TOLERATED_RISE = 0.01  # of the training loss; sampling and constraints can raise it a little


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
