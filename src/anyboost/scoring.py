"""Scoring a fitted model on labelled rows, by some metrics, beside a constant.

An estimator's `score`, cross-validation and `evaluate` all come here. The metrics are those that
training evaluates, so a name means the same wherever it is shown.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data import outcomes, queries, targets
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.metrics.base import ValidationMetric, pinball, predictions, weighted_rows
from anyboost.metrics.registry import find_metrics
from anyboost.model.model import Model
from anyboost.model.offsets import lacking
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs, check_inputs, rows_numbered_by
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

_NEED_TWO_TARGET_VALUES = ("auc", "average_precision", "gini", "ks", "r2")


class Score(NamedTuple):
    """One metric's value for the model, and for a constant."""

    model: float
    baseline: float
    higher_is_better: bool


class LinkOnly(Objective):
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

    def metrics(self, names: Any) -> list[ValidationMetric]:
        """Return these metrics, less any that the rows cannot give, such as one class's AUC."""
        y = self.data.y_by_target
        undefined = _NEED_TWO_TARGET_VALUES if (y == y[:, :1]).all() else ()
        return [metric for metric in self._find(names) if metric.name not in undefined]

    def value(self, metric: Any) -> float:
        """Return the model's score by one metric."""
        return self._compute(self._find([metric])[0], self.scores, self.model.cutoff)

    def beside_constant(self, metrics: Any, constant: Array) -> dict[str, Score]:
        """Return the scores by name, each with that of a constant's raw scores."""
        scores, cutoffs = {}, {self.model.cutoff, None}  # the model's may not suit a constant
        for metric in self.metrics(metrics):
            baselines = [self._compute(metric, constant, cutoff) for cutoff in cutoffs]
            best = max(baselines) if metric.higher_is_better else min(baselines)
            scores[metric.name] = Score(self.value(metric), best, metric.higher_is_better)
        return scores

    def take(self, kept: Array) -> Self:
        """Return the rows where a mask is true."""
        return replace(self, data=self.data.take(kept), scores=self.scores.compress(kept, axis=1))

    def _find(self, names: Any) -> list[ValidationMetric]:
        classes = None if self.model.link.is_multilabel else self.model.ranked_classes
        metrics = find_metrics(names, self.model.task, classes)
        for metric in metrics:
            metric.prepare(self.data, len(self.scores), decides=False)
        return metrics

    def _compute(self, metric: ValidationMetric, scores: Array, threshold: float | None) -> float:
        """Apply the threshold to a metric of labels, which is one that ignores the scores' size."""
        value = metric.compute(self.loss, self.data, scores)
        if threshold is None or value != metric.compute(self.loss, self.data, scores / 2):
            return float(value)
        leads = predictions(self.loss, scores)[1:] - threshold
        leads[leads == 0] = 1e-12  # the threshold itself is on the positive side
        return float(metric.compute(LinkOnly("logit"), self.data, leads))


def score(model: Model, parallel: ParallelContext, inputs: Inputs) -> float:
    """Return an estimator's `score`. On a cluster it comes from sums, so no prediction travels."""
    with rows_numbered_by(inputs.layout):
        rows = with_labels(model, parallel, predicted(model, inputs))
    if model.task != "regression":
        return rows.value("accuracy" if model.task == "classification" else rows.usual_metrics()[0])
    if len(model.quantiles) > 1:
        raise ValueError(f"R² needs one prediction of y, but the model has {len(model.quantiles)}")
    return rows.value("r2") if rows.data.total_rows > 1 else np.nan


def predicted(model: Model, inputs: Inputs) -> Inputs:
    """Return the inputs with raw scores in place of X, and values in place of columns' names."""
    inputs.warn_if_shuffled()
    inputs = inputs.read()
    source, qid = inputs.X, inputs.extra.get("qid")
    if qid is None and model.query_column is not None:
        qid = model.query_column.position_in(source, model.schema)
    if queries.names_column(qid):
        source, qid = queries.split_column(source, queries.QueryColumn.find(source, qid).position)
    if name := lacking(model.offset_arguments, inputs.offset, inputs.exposure):
        warn_only(
            f"the model was fitted with {name}=, but is scored without one: pass it too. In "
            "cross-validation, sklearn.set_config(enable_metadata_routing=True) does so"
        )
        model = replace(model, needs_offset=False)
    scores = model.raw_scores(source, inputs.offset, inputs.exposure)
    return replace(inputs, X=scores, extra=inputs.extra | {"qid": qid})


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
    loss = LinkOnly(model.ensemble.link, model.parameters.get("gain", "exponential"))
    return ScoredRows(model, data, scores, loss)


def _numbers(model: Model, y: Array, scores: Array) -> Array:
    """Return a regressor's y, which has a column for each target."""
    columns = np.atleast_2d(targets.as_numbers(y, "y").T)
    wanted = 1 if model.link.has_one_target or len(model.quantiles) > 1 else scores.shape[1]
    if len(model.link.of_targets(columns)) != wanted:
        raise ValueError(f"y has {len(columns)} columns, but the model predicts {wanted}")
    return columns[0] if len(columns) == 1 else columns.T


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
