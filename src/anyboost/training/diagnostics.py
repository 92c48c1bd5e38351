"""Warnings of a fit that ran to its end, but should not be trusted as it is."""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import ParamSpec

import numpy as np

from anyboost.boosting.loop import Booster
from anyboost.data.schema import Schema
from anyboost.data.schema.inference import find_levels
from anyboost.data.sources.source import Source
from anyboost.data.table import Dataset
from anyboost.data.targets import has_evident_positive
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.model.model import Model
from anyboost.model.report import ValidationScores
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing

_TOLERATED_RISE = 0.01  # of the training loss; sampling and constraints can raise it a little
_noted: ContextVar[list[str]] = ContextVar("noted")
Arguments = ParamSpec("Arguments")


def keeps_warnings(fit: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """Put what a fit gives to `warn` in its model's report, whatever the user's filters say."""

    @functools.wraps(fit)
    def noting(*given: Arguments.args, **named: Arguments.kwargs) -> Model:
        token = _noted.set([])
        try:
            model = fit(*given, **named)
            model.report = replace(model.report, warnings=_noted.get())
            return model
        finally:
            _noted.reset(token)

    return noting


def check_convergence(booster: Booster) -> None:
    loss, data, base = booster.loss, booster.data, booster.ensemble().base
    if not booster.rounds or loss.is_listwise or LINKS[loss.link].averages_votes:
        return  # the first has no value, and a mean of votes is bounded
    with np.errstate(all="ignore"):
        first = loss.mean(data, data.offsets(len(base)) + base[:, None])
        last = loss.mean(data, booster.scores)
    if not last <= first + _TOLERATED_RISE * abs(first) + 1e-12:
        warn(
            f"the fit diverged: its {loss.name} loss on the training rows rose from {first:.4g} to "
            f"{last:.4g}. Lower learning_rate, which is {booster.method.step.learning_rate:g}"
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


def check_positive_is_evident(classes: Array) -> None:
    """Say which of two classes was taken for the positive one, unless their labels say so."""
    if not has_evident_positive(classes):
        other, positive = classes.tolist()
        warn(
            f"{positive!r} is taken for the positive class, which thresholds, monotone "
            f"constraints, offsets and metrics speak of: set pos_label={other!r} if you mean that "
            f"one, or pos_label={positive!r} to confirm it"
        )


def check_no_new_levels(schema: Schema, source: Source, parallel: ParallelContext) -> None:
    """For a warm start, which keeps the levels that the model has."""
    for column, position in zip(schema.columns, schema.match(source), strict=True):
        # Where levels are hashed, new ones are to be expected, and must not be quoted.
        if column.has_levels and not (column.is_free_text or column.codes_by_hash):
            levels = map(
                column.level_of, find_levels(source.column(position), column.name, parallel)
            )
            if new := [level for level in levels if level not in column.codes]:
                start = f"column {column.name!r} has"
                end = "which a warm start cannot tell apart: to learn them, fit anew"
                saved = f"{start} new levels, {end}"
                warn(f"{start} the new levels {listing(new, 4)}, {end}", saved)


def has_logarithmic_offset(loss: Objective, data: Dataset) -> bool:
    """Return whether the loss adds an offset to the prediction that fits better as a log factor."""
    link, y = LINKS[loss.link], data.y_by_target
    family = link.distribution
    is_added = link.is_identity or loss.quantiles or (family and family.is_symmetric)
    if data.offset is None or not is_added or loss.name.startswith("custom"):
        return False
    offset = data.offset if len(data.offset) == len(y) else data.offset[:1]
    if data.parallel.count(np.count_nonzero(y < 0)):
        return False
    ratios = data.mean(offset) / np.maximum(data.mean(y), 1e-300)
    if not data.parallel.count(np.count_nonzero(offset < 0)) and (abs(ratios - 1) < 0.5).all():
        return False  # it is on the target's own scale, as an earlier forecast is
    factors = portable.exp((offset - data.mean(offset)[:, None]).clip(-100, 100))
    multiplied = factors * (data.mean(y) / data.mean(factors))[:, None]
    added = offset + data.mean(y - offset)[:, None]
    errors = [data.mean((y - predicted) ** 2).sum() for predicted in (multiplied, added)]
    return bool(errors[0] < errors[1] * (1 - 1e-9))  # a constant offset ties


def check_same_offset(had_offset: bool, data: Dataset) -> None:
    """For a warm start, whose new rounds would otherwise try to stand in for the offset."""
    if had_offset and data.offset is None:
        warn("the model was fitted with offset=, but this warm start has none: pass it again")


def warn(message: str, saved: str | None = None) -> None:
    """Warn, and keep the message with the model. One that quotes cells needs a `saved` form."""
    if (saved or message) not in (noted := _noted.get([])):
        noted.append(saved or message)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("anyboost."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)  # at the user's own line
