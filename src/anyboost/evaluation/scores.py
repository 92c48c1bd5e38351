"""The scores of an evaluation: which metrics a model gets, and their intervals.

An interval comes from the grouped jackknife, which needs nothing of a metric but its value. Two
models are scored on the same groups, so their difference is paired.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit, stdtrit

from anyboost.data import outcomes
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.deviance import Deviance
from anyboost.losses.links import LINKS
from anyboost.losses.registry import classification_loss, regression_loss, survival_loss
from anyboost.metrics import survival
from anyboost.metrics.base import GINI, KS, ValidationMetric, area, from_the_top, predictions
from anyboost.model.model import Model
from anyboost.model.values import NotSaved
from anyboost.scoring import LinkOnly, ScoredRows
from anyboost.utils.arrays import Array
from anyboost.utils.rounding import to_leading_bits

Row = dict[str, Any]  # of a table, by column

_GROUPS, _LEAST_UNITS, _BRIER_TIMES = 40, 10, 30
_FEW_EVENTS, _MANY_EVENTS = 20, 4000
#: By link, the raw scores that give some predictions. Both are shaped (outputs, rows).
_RAW_SCORES: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(["identity", "sorted", "shares"], lambda values: values),
    **dict.fromkeys(["log", "softmax"], lambda values: np.log(values)),
    **dict.fromkeys(["sigmoid", "multi_logit"], logit),
    "logit": lambda chances: np.log(chances[1:] / chances[:1]),
    "half_logit": lambda chances: np.log(chances[1:] / chances[:1]) / 2,
}


def own_loss(model: Model) -> Objective | None:
    """Return the loss of training, unless it is a ranker's, a classic method's or was not saved."""
    loss = model.parameters.get("loss")
    if isinstance(loss, str) and loss == "auto":
        loss = model.report.chosen_params.get("loss", loss)
    if (baseline := model.baseline) is not None:
        return survival_loss("aft" if baseline.times is None else "cox", baseline.distribution)
    if loss is None or isinstance(loss, NotSaved) or model.task == "ranking":
        return None
    if model.classes is None:
        objective = regression_loss(loss, model.parameters.get("quantile"))
    else:
        objective = classification_loss(loss, len(model.classes) * (not model.link.is_multilabel))
    # `set_params` may have named another loss since the fit.
    return objective if model.quantiles or objective.link == model.ensemble.link else None


def metrics_of(rows: ScoredRows) -> list[ValidationMetric]:
    """Return the model's own loss, and then the usual metrics of its task."""
    model, data, loss = rows.model, rows.data, own_loss(rows.model)
    metrics = rows.usual_metrics()
    if loss is not None:
        loss.check(data.y.T, data.numbers())
        if model.task == "regression" and loss.metric in metrics:
            metrics.sort(key=lambda metric: metric != loss.metric)
        has_one_level = len(model.quantiles) == 1
        is_usual = loss.name in ("squared_error", "absolute_error", "log_loss", "ordinal")
        is_moving = getattr(loss, "delta", 1) is None  # Huber's, which each round sets anew
        if not (is_usual or is_moving or has_one_level or model.link.distribution):
            loss.prepare(data)
            metrics.insert(0, _as_metric(loss))
    if model.task == "classification":
        metrics += [GINI, KS]
    elif model.task == "survival":
        metrics += _integrated_brier(rows)
    elif model.task == "regression" and not model.quantiles and data.y.min() >= 0:
        metrics.append(ValidationMetric("gini", _lorenz_gini, higher_is_better=True))
    return rows.metrics(metrics)


def _as_metric(own: Objective) -> ValidationMetric:
    is_deviance = isinstance(own, Deviance)  # of which training minimises half

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        if loss.link != own.link or own.quantiles:  # which are put in order
            if own.link not in _RAW_SCORES:
                return np.nan
            scores = _RAW_SCORES[own.link](predictions(loss, scores))
        return own.mean(data, scores) * (1 + is_deviance)

    kind = own.name.split()[0]  # a custom one's name goes on
    name = "pinball" if own.quantiles else f"{kind}_{'deviance' if is_deviance else 'loss'}"
    # Other losses may be negative.
    return ValidationMetric(name, compute, is_logarithmic=not (is_deviance or own.quantiles))


def rates(values: Array, amounts: Array | None) -> Array:
    """Return quotients to sort by. They are rounded, or the division would break their ties."""
    return values if amounts is None else to_leading_bits(values / amounts, 32)


def _lorenz_gini(loss: Objective, data: Dataset, scores: Array) -> float:
    """Return twice the area between the diagonal and the Lorenz curve of the predicted rates."""
    amounts = data.row_weights if data.exposure is None else data.weigh(data.exposure)
    values = LINKS[loss.link].of_targets(predictions(loss, scores))
    areas = [
        area(*from_the_top(rates(predicted, data.exposure), amounts, data.weigh(y))[1:])
        for y, predicted in zip(data.y_by_target, values, strict=False)
    ]
    return float(2 * np.mean(areas) - 1)


def _integrated_brier(rows: ScoredRows) -> list[ValidationMetric]:
    """Return the Brier score over the middle 80% of the times, if the rows can give one."""
    lower, baseline = rows.data.y[0], rows.model.require_baseline("a score")
    first, last = np.quantile(lower, [0.1, 0.9])
    times = np.unique(np.linspace(first, last, _BRIER_TIMES))
    times = times[times < lower.max()]

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        if np.ptp(scores):
            curves = baseline.curves(scores[0], times)
        else:  # which is the baseline, whose curve is Kaplan-Meier's
            steps, shares = survival.kaplan_meier(data.y.T, data.row_weights)
            curves = np.tile(shares[np.searchsorted(steps, times, "right")], (len(data), 1))
        return survival.integrated_brier(data.y.T, curves, times, data.weight)

    is_possible = len(times) and not outcomes.is_bracketed(rows.data.y.T).any()
    return [ValidationMetric("integrated_brier", compute)] if is_possible else []


def baselines(rows: ScoredRows, metrics: list[ValidationMetric]) -> list[float]:
    """Return the scores of the constant, or the constant rate, that has the least loss here."""
    model, data, loss = rows.model, rows.data, own_loss(rows.model)
    if model.task == "ranking":
        constant = replace(rows, scores=np.zeros(rows.scores.shape))
    elif model.classes is not None:
        is_class = data.y == np.arange(len(model.classes))[:, None]
        shares = data.mean(data.y if model.link.is_multilabel else is_class)
        model = replace(model, threshold=None)  # which may put a constant on its worse side
        constant = of_chances(replace(rows, model=model), np.tile(shares, (len(data), 1)))
    else:
        loss = loss or regression_loss("poisson" if data.exposure is not None else "auto", None)
        if data.exposure is not None:
            offset = model.link.widen(np.log(data.exposure)[:, None], loss.outputs or 1)
            data = replace(data, offset=offset.T)
        scores = data.offsets(loss.prepare(data))
        scores += loss.start(data, scores)[:, None]
        constant = replace(rows, scores=scores, loss=LinkOnly(loss.link))
    return [_value(constant, metric) for metric in metrics]


def of_chances(rows: ScoredRows, chances: Array) -> ScoredRows:
    """Return the rows as scored by probabilities, (rows, classes) in the order of the scores."""
    link = {1: "softmax", 2: "logit"}.get(chances.shape[1], "shares")
    link = "multi_logit" if rows.model.link.is_multilabel else link
    scores = _RAW_SCORES[link](chances.T.clip(1e-300, 1 - 1e-16))
    return replace(rows, scores=scores, loss=LinkOnly(link))


def _value(rows: ScoredRows, metric: ValidationMetric | None) -> float:
    """Return NaN for a score that these rows cannot give, such as the AUC of one class."""
    if metric is None or (metric.needs_distribution and not LINKS[rows.loss.link].distribution):
        return np.nan
    try:
        return rows.value(metric)
    except ValueError:
        return np.nan


def shuffled_units(sides: Sequence[ScoredRows]) -> Array:
    """Number the rows, or a ranker's queries, at random. The rows' order has no part in it."""
    data, shuffle = sides[0].data, np.random.default_rng(0).permutation
    keys = [data.row_weights, *data.y_by_target, *(side.scores[0] for side in sides)]
    units = shuffle(len(data))[np.lexsort(keys).argsort()]
    if data.structure is None or (queries := data.structure.queries) is None:
        return units
    return shuffle(queries.max() + 1)[queries]


def with_intervals(
    sides: Sequence[ScoredRows], metrics: Sequence[Sequence[Any]], units: Array
) -> list[Row]:
    """Return for each metric the model's score and any other's, with the 95% intervals.

    `metrics` has a list for each of the `sides`. The rows of one of the `units` stay together.
    """

    def values(parts: Sequence[ScoredRows]) -> Array:
        pairs = zip(parts, metrics, strict=True)
        scores = np.array([[_value(part, metric) for metric in own] for part, own in pairs])
        return np.vstack([scores, scores[0] - scores[-1]])

    data = sides[0].data
    whole, numbers = values(sides), np.unique(units, return_inverse=True)[1]
    margins, count = np.full(whole.shape, np.nan), min(_GROUPS, numbers.max() + 1)
    if count >= _LEAST_UNITS:
        # Where each group is large enough to be scored alone, all of them cost only one pass.
        events, has_pairs = _events(sides[0]), getattr(data.structure, "pairs", None) is not None
        is_alone = min(numbers.max(), events.min()) >= _MANY_EVENTS and not has_pairs
        masks = ((numbers % count == group) == is_alone for group in range(count))
        spreads = np.std([values([side.take(kept) for side in sides]) for kept in masks], axis=0)
        margins = stdtrit(count - 1, 0.975) * spreads * (count - 1) ** (-0.5 if is_alone else 0.5)
        if events.max() < _FEW_EVENTS and data.structure is None:
            margins[0] = np.nan  # it would be too narrow, though that of a difference is not
    lines = []
    for metric, (*scores, gap), margin in zip(metrics[0], whole.T, margins.T, strict=True):
        lines.append(estimate("model", scores[0], *_bounds(metric, scores[0], margin[0])))
        if len(sides) > 1:
            lines[-1] |= {"against": scores[1]}
            lines[-1] |= estimate("difference", gap, gap - margin[-1], gap + margin[-1])
    return lines


def _events(rows: ScoredRows) -> Array:
    """Count for each target or class the rows that stand out, such as those with a claim."""
    y = rows.data.y_by_target
    if rows.model.classes is not None and len(y) == 1:
        counts = np.unique(y, return_counts=True)[1]
        return np.minimum(counts, y.size - counts)
    return (np.abs(y - np.median(y, axis=1, keepdims=True)) > 0).sum(axis=1)


def _bounds(metric: ValidationMetric, value: float, margin: float) -> Array:
    """Return a score's interval, which is even on a log scale of its distance from the best."""
    margins = np.array([-1, 1]) * (margin if margin > 1e-12 * abs(value) else np.nan)
    if metric.is_logarithmic:
        return value + margins
    if not metric.higher_is_better:
        return value * np.exp(margins / value)
    least = -np.inf if metric.name in ("r2", "gini") else 0
    return (1 - (1 - value) * np.exp(-margins / (1 - value))).clip(least)


def estimate(name: str, value: Any, low: Any, high: Any) -> Row:
    """Return the columns of a value and its interval."""
    return {name: value, f"{name}_low": low, f"{name}_high": high}
