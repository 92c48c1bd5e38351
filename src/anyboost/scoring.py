"""Scoring a fitted model on labelled rows, by some metrics, beside a constant.

An estimator's `score`, cross-validation, the command and the report all come here. The metrics are
those that training evaluates, so a name means the same wherever it is shown.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyboost.data import outcomes, queries, targets
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.distributions import SCALE
from anyboost.losses.links import LINKS
from anyboost.metrics import survival
from anyboost.metrics.base import ValidationMetric, pinball, predictions, weighted_rows
from anyboost.metrics.registry import find_metrics
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs, check_inputs, rows_numbered_by
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

_NEED_TWO_TARGET_VALUES = ("auc", "average_precision", "r2")
_BRIER_TIMES = 30


class Score(NamedTuple):
    """One metric's value for the model, and for a constant."""

    model: float
    baseline: float
    higher_is_better: bool


class _LinkOnly(Objective):
    """Tells a metric how to read raw scores, where the loss behind them is not at hand."""

    def __init__(self, link: str, gain: str = "exponential") -> None:
        self.name, self.link, self.gain = "unknown", link, gain


@dataclass(frozen=True)
class ScoredRows:
    """Labelled rows with a model's raw scores for them, which are shaped (outputs, rows)."""

    model: Model
    data: Dataset  # whose features are not used
    scores: Array
    loss: Objective  # only the metric "loss" needs more of it than its link

    def usual_metrics(self) -> list[Any]:
        """Return the metrics that people look for in this task, as `eval_metric` takes them."""
        model = self.model
        if model.task == "ranking":
            has_pairs = self.data.structure.pairs is not None
            return ["pair_accuracy"] if has_pairs else ["ndcg@10", "map", "mrr"]
        if model.task == "survival":
            return ["concordance"]
        if model.task == "classification":
            return ["log_loss", "accuracy", "auc"]
        if model.quantiles:
            return [pinball(level, model.quantiles) for level in model.quantiles]
        return [*(("nll", "crps") if model.link.distribution else ()), "rmse", "mae", "r2"]

    def value(self, metric: Any) -> float:
        """Return the model's score by one metric."""
        return self._compute(self._find([metric])[0], self.loss, self.scores, self.model.cutoff)

    def beside_constant(
        self, metrics: Any = None, constant: Array | None = None
    ) -> dict[str, Score]:
        """Return the scores by name, but for any that the rows cannot give, as one class's AUC.

        `constant` holds the baseline's raw scores, shaped like the model's. By default each metric
        is given the constant that suits these rows best, which needs them all on one machine.
        """
        constants = self._best_constants() if constant is None else [(self.loss, constant)]
        cutoff, y, scores = self.model.cutoff, self.data.y_by_target, {}
        for metric in self._find(metrics or self.usual_metrics()):
            if metric.name in _NEED_TWO_TARGET_VALUES and (y == y[:, :1]).all():
                continue
            baselines = [
                self._compute(metric, loss, raw_scores, threshold)
                for loss, raw_scores in constants
                for threshold in {cutoff, None}  # the model's may put a constant on its worse side
                if LINKS[loss.link].distribution or not metric.needs_distribution
            ]
            scores[metric.name] = Score(
                self._compute(metric, self.loss, self.scores, cutoff),
                max(baselines) if metric.higher_is_better else min(baselines),
                metric.higher_is_better,
            )
        if self.model.task == "survival" and not metrics:
            scores |= self._integrated_brier()
        return scores

    def _find(self, names: Any) -> list[ValidationMetric]:
        classes = None if self.model.link.is_multilabel else self.model.ranked_classes
        metrics = find_metrics(names, self.model.task, classes)
        for metric in metrics:
            metric.prepare(self.data, len(self.scores), decides=False)
        return metrics

    def _compute(
        self, metric: ValidationMetric, loss: Objective, scores: Array, threshold: float | None
    ) -> float:
        """Apply the threshold to a metric of labels, which is one that ignores the scores' size."""
        value = metric.compute(loss, self.data, scores)
        if threshold is None or value != metric.compute(loss, self.data, scores / 2):
            return float(value)
        leads = predictions(loss, scores)[1:] - threshold
        leads[leads == 0] = 1e-12  # the threshold itself is on the positive side
        return float(metric.compute(_LinkOnly("logit"), self.data, leads))

    def _best_constants(self) -> list[tuple[Objective, Array]]:
        """Return constant raw scores, each with its link, among which is every metric's best."""
        model, data, y = self.model, self.data, self.data.y_by_target
        weight = data.row_weights
        quantiles = partial(np.quantile, y, axis=1, weights=weight, method="inverted_cdf")
        candidates: list[tuple[Objective, Array]]
        if model.task in ("ranking", "survival"):
            candidates = [(self.loss, np.zeros(1))]
        elif model.link.is_multilabel:
            shares = data.mean(y)
            candidates = [(_LinkOnly("multi_logit"), _log(shares) - _log(1 - shares))]
        elif model.classes is not None:
            totals = np.bincount(data.y.astype(np.intp), weight, len(model.classes))
            candidates = [(_LinkOnly("softmax"), _log(totals))]
        elif model.quantiles:
            candidates = [(_LinkOnly("identity"), quantiles(model.quantiles))]
        else:
            candidates = [(_LinkOnly("identity"), one) for one in (data.mean(y), quantiles(0.5))]
            if model.link.distribution is not None:
                candidates.append((self.loss, self._constant_distribution(weight)))
        return [(loss, one.reshape(-1, 1).repeat(len(data), axis=1)) for loss, one in candidates]

    def _constant_distribution(self, weight: Array) -> Array:
        """Return the raw scores at which a fit on these rows would start, with their best scale."""
        family, y = type(self.model.require_distribution("a score"))(), self.data.y
        for reason, is_bad in family.invalid_targets(y).items():
            targets.reject(is_bad, y, "the target", reason)
        start = np.tile(family.initial_scores(y, weight), (len(y), 1))
        start[:, SCALE] += family.best_scale_shift(family.prepare_targets(y), start, self.data.mean)
        return start[0]

    def _integrated_brier(self) -> dict[str, Score]:
        """Score the curves over the middle 80% of the times, beside the Kaplan-Meier curve."""
        bounds, weight = self.data.y.T, self.data.row_weights
        first, last = np.quantile(bounds[:, 0], [0.1, 0.9])
        times = np.unique(np.linspace(first, last, _BRIER_TIMES))
        times = times[times < bounds[:, 0].max()]
        if not len(times) or outcomes.is_bracketed(bounds).any():
            return {}
        steps, shares = survival.kaplan_meier(bounds, weight)
        constant = np.tile(shares[np.searchsorted(steps, times, "right")], (len(bounds), 1))
        curves = self.model.require_baseline("a score").curves(self.scores[0], times)
        brier = partial(survival.integrated_brier, bounds, times=times, weight=weight)
        return {"integrated_brier": Score(brier(curves), brier(constant), higher_is_better=False)}


def _log(values: Array) -> Array:
    return np.log(values.clip(1e-300))


def score(model: Model, parallel: ParallelContext, inputs: Inputs) -> float:
    """Return an estimator's `score`. On a cluster it comes from sums, so no prediction travels."""
    rows = scored_rows(model, parallel, inputs)
    if model.task != "regression":
        return rows.value("accuracy" if model.task == "classification" else rows.usual_metrics()[0])
    if len(model.quantiles) > 1:
        raise ValueError(f"R² needs one prediction of y, but the model has {len(model.quantiles)}")
    return rows.value("r2") if rows.data.total_rows > 1 else np.nan


def scored_rows(model: Model, parallel: ParallelContext, inputs: Inputs) -> ScoredRows:
    """Predict the rows of X, and read their labels."""
    inputs.warn_if_shuffled()
    inputs = inputs.read()
    source, qid = inputs.X, inputs.extra.get("qid")
    if qid is None and model.query_column is not None:
        qid = model.query_column.position_in(source, model.schema)
    if queries.names_column(qid):
        source, qid = queries.split_column(source, queries.QueryColumn.find(source, qid).position)
    if model.needs_offset and inputs.offset is None:
        warn_only(
            "the model was fitted with offset=, but is scored without one: pass it to score. In "
            "cross-validation, sklearn.set_config(enable_metadata_routing=True) does so"
        )
        model = replace(model, needs_offset=False)
    with rows_numbered_by(inputs.layout):
        scores = model.raw_scores(source, inputs.offset)
        labels = Inputs(scores, inputs.y, inputs.sample_weight, extra=inputs.extra | {"qid": qid})
        return with_labels(model, parallel, labels)


def with_labels(model: Model, parallel: ParallelContext, inputs: Inputs) -> ScoredRows:
    """Read the labels of rows that are predicted already: `inputs.X` holds their raw scores."""
    scores, weight, structure = inputs.X, inputs.sample_weight, None
    rows, qid, pairs = len(scores), inputs.extra.get("qid"), inputs.extra.get("pairs")
    if model.task == "ranking":
        if qid is None and pairs is None:
            raise ValueError(
                "score needs qid or pairs. In a search or cross-validation, keep the queries in a "
                "column of X and pass its name as qid, or turn on scikit-learn's metadata routing"
            )
        structure, weight = queries.Preferences.read(inputs.y, rows, qid, pairs, weight)
        y = structure.grades
    elif model.task == "survival":
        y = outcomes.as_intervals(inputs.y, rows)
    else:
        several = model.classes is None, model.link.is_multilabel
        y = check_inputs(inputs, *several, model.target_names).y
        targets.reject(targets.missing_entries(y), y, "y", "drop those rows or fill them in")
        y = _numbers(model, y, scores) if model.classes is None else _class_ranks(model, y)
    data, scores = weighted_rows(parallel, scores, y, targets.as_weights(weight, rows), structure)
    if not data.total_weight:
        raise ValueError("there are no rows with a weight above zero to score")
    loss = _LinkOnly(model.ensemble.link, model.parameters.get("gain", "exponential"))
    return ScoredRows(model, data, scores, loss)


def _numbers(model: Model, y: Array, scores: Array) -> Array:
    """Return the columns of a regressor's y that it predicts."""
    columns = model.link.of_targets(np.atleast_2d(targets.as_numbers(y, "y").T))
    wanted = 1 if model.link.has_one_target or len(model.quantiles) > 1 else scores.shape[1]
    if len(columns) != wanted:
        raise ValueError(f"y has {len(columns)} columns, but the model predicts {wanted}")
    return columns[0] if wanted == 1 else columns.T


def _class_ranks(model: Model, y: Array) -> Array:
    """Return each label's place in the order of the scores, or many labels as 0 and 1.

    A label that training never saw gets -1, which accuracy counts as a mistake.
    """
    classes = np.asarray(model.ranked_classes).tolist()
    if y.shape[1:] != ((len(classes),) if model.link.is_multilabel else ()):
        raise ValueError("y must have the same columns as the y that the model was fitted on")
    if y.ndim == 2:
        return targets.as_indicators(y)
    is_text = {isinstance(label, str) for label in y[:1].tolist()}
    if not is_text <= {isinstance(label, str) for label in classes}:
        raise ValueError(f"y has {y[:1].tolist()[0]!r}, but the classes are {listing(classes)}")
    ranks = {label: rank for rank, label in enumerate(classes)}
    return np.array([ranks.get(label, -1) for label in y.tolist()], np.float64)
