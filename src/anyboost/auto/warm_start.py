"""What a warm start does otherwise than a first fit: it changes its model only on good evidence.

A model that is updated every month would otherwise gather the rounds that luck favoured.
"""

import math

import numpy as np

from anyboost.auto.config import Config
from anyboost.metrics.base import ValidationMetric
from anyboost.model.model import Model
from anyboost.model.profile import Profile
from anyboost.training.out_of_fold import HeldOut, is_clearly_positive
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn

_LEAST_HELD_ROWS = 50
_STANDARD_ERRORS = 2.5  # by which new rounds must lower the held-out loss
_TOO_GOOD = 0.2  # a fall in the logarithm of the error, relative to a constant's and beyond chance


def earlier_dates(earlier: Model) -> tuple[dict[str, list[str]], str | None]:
    """Return the model's plan for its dates, and its time axis, which a plan lists first."""
    plan = earlier.report.chosen_params.get("date_features") or {}
    return plan, next((name for name in list(plan)[:1] if "value" not in plan[name]), None)


def trusted(held: HeldOut | None, config: Config, metric: ValidationMetric) -> HeldOut | None:
    """Return the held-out predictions, unless they cannot judge a change to the earlier model."""
    earlier = config.task.known_model
    if held is None or held.is_held is None or earlier is None:
        return held
    if held.rows.total_rows < _LEAST_HELD_ROWS:
        fault = "there are too few new rows to judge the model by"
    elif _has_seen(earlier, held, config, metric):
        fault = "the model seems to have been trained on these rows already"
    else:
        return held
    warn(
        f"{fault}, so this warm start does not calibrate it again, and adds rounds only if "
        "n_estimators is a number: give it more rows, all of them new, or X_val and y_val"
    )
    return None


def confirmed(search: HeldOut | None, config: Config, metric: ValidationMetric) -> HeldOut | None:
    """Return a warm start's search, without its rounds unless they clearly lower the loss."""
    search = trusted(search, config, metric)
    if search is None or search.loss.is_listwise:  # which has no value for a row
        return search
    rows, loss = search.rows, search.loss
    gains = loss.values(rows, _earlier_scores(search, config)) - loss.values(rows, search.scores)
    is_clear = is_clearly_positive(rows, np.atleast_2d(gains).sum(axis=0), _STANDARD_ERRORS)
    return search if is_clear else search.with_rounds(0)


def _has_seen(earlier: Model, held: HeldOut, config: Config, metric: ValidationMetric) -> bool:
    """Return whether these are the model's very rows, or it does far better on them than it did."""
    known, own = earlier.profile, Profile.measure(held.data, config.task.schema, earlier.ensemble)
    is_alike = known and known.rows == own.rows and np.array_equal(known.marks, own.marks, True)
    if known and is_alike and np.array_equal(known.counts, own.counts):
        return True
    before = earlier.report.validation_scores
    # The errors on later rows differ too much from one period to the next.
    if before is None or before["metric"] != metric.name or "rows" in before:
        return False

    def log_error(score: float, baseline: float) -> float:
        if metric.is_logarithmic:
            return score - baseline
        if metric.higher_is_better:
            score, baseline = 1 - score, 1 - baseline
        return math.log(max(score / baseline, 1e-9)) if baseline > 0 else math.nan

    held.prepare(metric)
    score = metric.compute(held.loss, held.rows, _earlier_scores(held, config))
    fall = log_error(before["model"], before["baseline"]) - log_error(score, held.baseline(metric))
    return fall > _TOO_GOOD + 2 / math.sqrt(held.rows.total_rows)


def _earlier_scores(held: HeldOut, config: Config) -> Array:
    assert config.earlier is not None
    return np.ascontiguousarray(config.earlier.scores(held.rows))
