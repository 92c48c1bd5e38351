"""Cross-validation in one call."""

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from anyboost.auto.cross_validation import FoldCutter
from anyboost.data import queries, targets
from anyboost.data.sources.source import library_of, to_frame
from anyboost.estimators.base import Estimator
from anyboost.explain.wording import number_text
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.scoring import Score, ScoredRows
from anyboost.tasks.inputs import BY_ROW, Inputs
from anyboost.training.methods import objective_of
from anyboost.training.splitters import Split
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import aligned, listing


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """What `cross_validate` found. Print it for a summary.

    Attributes
    ----------
    scores : frame
        For each `metric`, its `mean` over the folds, its standard deviation `std`, and the mean
        score of a constant, the `baseline`.
    fold_scores : frame
        For each `fold`, its held-out `rows` and a column for each metric.
    predictions : ndarray of shape (rows,) or (rows, outputs)
        For each row, from the model that did not train on it: what `predict` gives, or for a
        classifier `predict_proba`. NaN for rows that were never held out.
    folds : ndarray of shape (rows,)
        The fold that held each row out, or -1.
    classes : ndarray or None
        A classifier's labels, in the order of the columns of `predictions`.
    models : list of estimators
        Each fold's.
    description : str
        How the folds were cut.
    """

    scores: Any
    fold_scores: Any
    predictions: Array
    folds: Array
    classes: Array | None
    models: list[Any]
    description: str

    def __repr__(self) -> str:
        names = "metric", "mean", "std", "baseline"
        lines = zip(*(np.asarray(self.scores[name]) for name in names), strict=True)
        rows = [[name, *map(number_text, figures, (5, 2, 5))] for name, *figures in lines]
        return "\n".join([f"Cross-validation on {self.description}:", *aligned([names, *rows])])


def cross_validate(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    metrics: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    groups: Any = None,
    **others: Any,
) -> CrossValidation:
    """Fit a copy of the model for each fold of the rows, and score it on the rows held out.

    Parameters
    ----------
    model : estimator
        One of anyboost's. It is not changed. Its `random_state` decides the folds.
    X, y, sample_weight, offset, exposure, groups
        As in `fit`.
    cv : int, scikit-learn splitter, or list of (training, held-out) positions
        A number of folds keeps groups, queries and copies of a row together, and otherwise each
        class in proportion. Under `time_ordered`, or if X has a time axis, each fold is trained on
        earlier rows only.
    metrics : as `eval_metric`, optional
        By default the model's `eval_metric`, or else the usual ones for its task.
    **others
        Further arguments of the model's `fit` that describe these rows, such as `qid`.

    Returns
    -------
    CrossValidation
        With `scores`, `fold_scores`, out-of-fold `predictions`, `folds` and `models`.

    Examples
    --------
    >>> import anyboost
    >>> X, y = {"rooms": [1, 2, 3, 4] * 25}, [1, 1, 5, 5] * 25
    >>> result = anyboost.cross_validate(anyboost.AnyBoostRegressor(n_estimators=80), X, y, cv=3)
    >>> result.predictions[:4].round().tolist()
    [1.0, 1.0, 5.0, 5.0]
    """
    _check_arguments(model, X, others)
    inputs = Inputs(X, y, sample_weight, offset, groups, others, exposure=exposure)
    inputs.warn_if_shuffled()
    inputs, library = inputs.read(), library_of(X)
    weight, metrics = _row_weights(inputs), model.eval_metric if metrics is None else metrics
    with ParallelContext(thread_count(model.n_jobs)) as parallel:
        cutter = FoldCutter(model.make_config(), inputs, weight, metrics, parallel)
        folds, how = _cut(cutter, cv, inputs)
        folds = [Split(fold.training, fold.held & (weight > 0)) for fold in folds]
        inputs = replace(inputs, sample_weight=weight)
        models = [_fitted(model, inputs, fold) for fold in folds]
        scores = list(map(partial(_score, inputs, metrics, parallel), models, folds))
        labels = _labels(models[0].model_, inputs)
        classes = None if labels is None else targets.find_classes(labels[weight > 0], parallel)
    parts = list(map(partial(_predictions, inputs, classes), models, folds))
    numbers = np.full(len(weight), -1)
    predictions = np.full((len(weight), *parts[0].shape[1:]), np.nan)
    for number, fold in enumerate(folds):
        numbers[fold.held], predictions[fold.held] = number, parts[number]
        models[number].model_.frame_library = library
    overall, by_fold = (to_frame(table, library) for table in _tables(scores, folds))
    description = f"{len(folds)} folds {how}"
    return CrossValidation(overall, by_fold, predictions, numbers, classes, models, description)


def _check_arguments(model: Any, X: Any, others: dict[str, Any]) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(
            f"model must be one of anyboost's estimators, not a {type(model).__name__}: for a "
            "pipeline, use sklearn.model_selection.cross_validate"
        )
    if hasattr(model, "to_local") or hasattr(X, "dask"):
        raise TypeError("cross_validate runs on one machine: give it to_local() and a plain table")
    model.check_parameters()
    taken = inspect.signature(model.fit).parameters
    for name in others:
        if name not in taken or name.endswith("_val") or name.startswith("eval_"):
            advice = "use metrics=" if name == "scoring" else "leave it out"
            raise TypeError(f"cross_validate takes no {name!r} for this model: {advice}")


def _row_weights(inputs: Inputs) -> Array:
    """Return each row's weight. A ranker's weights may be given by query."""
    X, weight, qid = inputs.X, inputs.sample_weight, inputs.extra.get("qid")
    if queries.names_column(qid):
        qid = X.values(queries.QueryColumn.find(X, qid).position)
    if qid is not None:
        weight = queries.as_query_weights(weight, *queries.number_queries(qid, X.rows))
    weight = targets.as_weights(weight, X.rows)
    return np.ones(X.rows) if weight is None else weight


def _cut(cutter: FoldCutter, cv: Any, inputs: Inputs) -> tuple[list[Split], str]:
    if isinstance(cv, Integral) and int(cv) >= 2:
        return cutter.cut(int(cv))
    rows, folds = inputs.X.rows, []
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(f"cv must be a number of folds from 2 up, or a splitter; got {cv!r}")
    for sides in cv.split(np.arange(rows), inputs.y, inputs.groups) if hasattr(cv, "split") else cv:
        folds.append(fold := Split(np.zeros(rows, bool), np.zeros(rows, bool)))
        fold.training[sides[0]] = fold.held[sides[1]] = True
        if (fold.training & fold.held).any() or not all(map(np.any, fold.sides)):
            raise ValueError("each fold of cv must train on some rows, and hold out others")
    if not folds:
        raise ValueError("cv gave no folds: give a number, or a splitter that is not used up")
    return folds, "as given"


def _fitted(model: Estimator, inputs: Inputs, fold: Split) -> Any:
    copy, weight = clone(model), inputs.sample_weight * fold.training
    copy.set_params(**dict.fromkeys({"checkpoint"} & copy.get_params().keys()))
    by_row = {name: getattr(inputs, name) for name in BY_ROW if name != "y"}
    by_row["sample_weight"] = weight
    by_row = {name: values for name, values in by_row.items() if values is not None}
    return copy.fit(inputs.X, inputs.y, **by_row, **inputs.extra)


def _labels(model: Model, inputs: Inputs) -> Array | None:
    """Return each row's class, if the model predicts one."""
    if model.classes is None or model.link.is_multilabel:
        return None
    return targets.as_array(inputs.y, "y", inputs.X.rows)


def _score(
    inputs: Inputs, metrics: Any, parallel: ParallelContext, fitted: Estimator, fold: Split
) -> dict[str, Score]:
    """Score a fold's model on its held-out rows, beside the constant of its training rows."""
    model, weight, is_scored = fitted.model_, inputs.sample_weight, fold.held.copy()
    if (labels := _labels(model, inputs)) is not None:
        is_scored[fold.held] = np.isin(labels[fold.held], model.require_classes("a score"))
        if unseen := dict.fromkeys(labels[fold.held & ~is_scored].tolist()):
            warn_only(
                f"a fold had no row of the class {listing(unseen)} to train on, so its scores "
                "leave that class out: use fewer folds, or merge rare classes"
            )
    sides = [replace(inputs, sample_weight=weight * rows) for rows in (fold.training, is_scored)]
    config = fitted.make_config()
    task = config.task.without_class_weights().for_model(model)
    training, held = (task.read(side, parallel) for side in sides)
    loss = objective_of(replace(config, task=task))
    outputs = loss.prepare(training)
    constant = held.offsets(outputs) + loss.start(training, training.offsets(outputs))[:, None]
    loss.refresh(training, np.ascontiguousarray(model.ensemble.scores(training)))
    rows = ScoredRows(model, held, np.ascontiguousarray(model.ensemble.scores(held)), loss)
    others = [metric for metric in rows.usual_metrics() if metric != loss.metric]
    return rows.beside_constant(metrics or [loss.metric, *others], constant)


def _predictions(inputs: Inputs, classes: Array | None, fitted: Estimator, fold: Split) -> Array:
    model, held = fitted.model_, fold.held
    offset = model.check_offset(inputs.offset, len(held), inputs.exposure)
    X, offset = model.encode(inputs.X.take(held)), None if offset is None else offset[held]
    if model.classes is None:
        return model.predict(X, offset=offset)
    if classes is None:  # there are many labels
        return model.predict_proba(X, offset=offset)
    probabilities = np.zeros((len(X), len(classes)))
    probabilities[:, np.isin(classes, model.classes)] = model.predict_proba(X, offset=offset)
    return probabilities


def _tables(scores: list[dict[str, Score]], folds: list[Split]) -> tuple[dict[str, Any], ...]:
    """Return the summary and the folds' scores. A metric that a fold cannot give is NaN there."""
    names = list(dict.fromkeys(name for of_fold in scores for name in of_fold))
    undefined = Score(np.nan, np.nan, False)
    values = np.array([[of_fold.get(name, undefined) for of_fold in scores] for name in names])
    with warnings.catch_warnings(action="ignore"):  # one fold has no spread
        means, spreads = np.nanmean(values, axis=1), np.nanstd(values[..., 0], axis=1, ddof=1)
    sizes = [np.count_nonzero(fold.held) for fold in folds]
    return (
        {"metric": names, "mean": means[:, 0], "std": spreads, "baseline": means[:, 1]},
        {"fold": range(len(folds)), "rows": sizes} | dict(zip(names, values[..., 0], strict=True)),
    )
