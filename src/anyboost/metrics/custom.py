"""Metrics that users give as code: functions of the predictions, and scikit-learn's scorers."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.outcomes import as_records
from anyboost.data.table import Dataset
from anyboost.data.targets import sort_classes
from anyboost.losses.base import Objective
from anyboost.metrics.base import ValidationMetric, predictions
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule
from anyboost.utils.noting import warn_only

scorers = LazyModule("anyboost.metrics.scorers")  # which loads scikit-learn
_SHRINKAGE = 0.01  # keeps good predictions inside every metric's domain: no zero for a logarithm
_ROUNDING = 1e-6  # of the largest difference between two values


@dataclass(frozen=True)
class Metric:
    """A custom `eval_metric`, with its direction or its name stated.

    Parameters
    ----------
    function : callable
        `function(y, prediction)`, which returns a number. It also gets `sample_weight=` if the
        rows have weights, and from a ranker `qid=`, with the queries numbered. From a classifier,
        `y` numbers the classes from zero, with the positive one last and ordered ones from the
        lowest. The prediction is the probability of the positive class, or of each class in that
        order if there are more than two. A function that refuses probabilities,
        such as `sklearn.metrics.f1_score`, gets the true and the predicted labels instead.
        In survival, `y` is a record array of each row's `lower` and `upper` bound, and any `entry`.
    higher_is_better : bool, optional
        By default it is found by scoring good and bad predictions of the validation targets.
    name : str, optional
        Its key in `evals_result_`. By default, the function's name.
    """

    function: Callable[..., float]
    higher_is_better: bool | None = None
    name: str | None = None


class _Form(NamedTuple):
    """One way to give a classifier's results to a function."""

    labels: Array  # what stands for each class: its label, or its position
    predicts_labels: bool = False  # rather than probabilities
    positive: int = -1  # of two classes, the one whose probability is given
    ranks: Array | None = None  # if the labels are not sorted, the order that sorts them


class CustomMetric(ValidationMetric):
    """A user's function or scorer, called in the first form that it accepts."""

    def __init__(self, metric: Metric, task: str, classes: Array | None) -> None:
        function = metric.function
        self._is_scorer, name = scorers.is_scorer(function), getattr(function, "__name__", "custom")
        higher = metric.higher_is_better
        self._stated = higher is not None or self._is_scorer
        if higher is None:
            higher = self._is_scorer or name.endswith("_score")
        name = metric.name or (scorers.name_of(function) if self._is_scorer else name)
        super().__init__(name, self._compute, higher, from_sums=False)
        self._task, self._function = task, function
        self._refused: set[str] = set()  # keywords that the function does not take
        self._forms: list[_Form | None] = [None]
        if classes is not None:
            self._forms = [*_forms(function, classes)]
        elif task == "classification":  # of many labels
            self._forms = [_Form(np.arange(2)), _Form(np.arange(2), predicts_labels=True)]
        is_binary = classes is not None and len(classes) <= 2
        if task == "classification" and not is_binary and _default(function, "average") == "binary":
            self._function = functools.partial(function, average="macro")

    def prepare(self, data: Dataset, outputs: int, *, decides: bool) -> None:
        if self._stated:
            return
        self._stated, first = True, self._forms[0]
        classes = None if first is None or data.y.ndim == 2 else len(first.labels)
        ideal = -data.y[0] if self._task == "survival" else self._targets(data)
        good, bad = _trial_predictions(ideal, outputs, classes)
        for form in self._forms:
            values = np.array([self._try(form, data, trial) for trial in (good, *bad)])
            # A function that compares labels finds all probabilities equally wrong.
            if len(np.unique(values[~np.isnan(values)])) > 1:
                self._forms = [form]
                if (is_higher := _is_higher_better(values[0], values[1:])) is not None:
                    self.higher_is_better = is_higher
                    return
                break
        if decides:
            warn_only(
                f"eval_metric {self.name!r} does not tell good predictions from bad ones, so "
                f"{'higher' if self.higher_is_better else 'lower'} is taken to be better: pass "
                "anyboost.metrics.Metric(function, higher_is_better=...) to say which is"
            )

    def _try(self, form: _Form | None, data: Dataset, predicted: Array) -> float:
        """Return the value for made-up predictions, or NaN if the function cannot score them."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return self._call(form, data, predicted.copy(), None)
            except Exception:  # a real fault shows again with the real predictions
                return np.nan

    def _compute(self, loss: Objective, data: Dataset, scores: Array) -> float:
        predicted, errors = predictions(loss, scores.copy()).T, []
        if self._task != "classification" and predicted.shape[1] == 1:
            predicted = predicted[:, 0]
        for form in self._forms:
            try:
                value = self._call(form, data, predicted, scores)
            except (ValueError, TypeError, IndexError, AttributeError) as error:
                errors.append(error)
            else:
                self._forms = [form]
                return value
        reasons = "; or, given in another form: ".join(dict.fromkeys(map(str, errors)))
        raise ValueError(
            f"eval_metric {self.name!r} must be a scikit-learn scorer or a function of "
            f"(y, prediction) that suits {self._task}, but it failed: {reasons}"
        ) from errors[0]

    def _targets(self, data: Dataset) -> Array:
        if self._task == "ranking":
            return data.structure.grades.copy()
        if self._task == "survival":
            return as_records(data.y.T)
        return data.y.T.astype(np.int64 if self._task == "classification" else np.float64)

    def _call(
        self, form: _Form | None, data: Dataset, predicted: Array, scores: Array | None
    ) -> float:
        """Score `predicted`: (rows, classes) from a classifier, else as `predict` gives it."""
        y = self._targets(data) if form is None else form.labels[self._targets(data)]
        if form is not None and form.ranks is not None:  # scikit-learn expects sorted classes
            predicted = predicted[:, form.ranks]
            form = form._replace(labels=form.labels[form.ranks])
            if scores is not None and len(scores) == 1:
                scores = -scores
        if self._is_scorer:
            labels = None if form is None else form.labels
            call = functools.partial(scorers.apply, self._function, y, predicted, scores, labels)
        else:
            if form is not None and form.predicts_labels:
                predicted = scorers.likeliest(form.labels, predicted, y.ndim == 2)
            elif form is not None and len(form.labels) <= 2 and y.ndim == 1:
                predicted = predicted[:, form.positive]
            call = functools.partial(self._function, y, predicted)
        options = {} if data.weight is None else {"sample_weight": data.weight}
        if self._task == "ranking":
            options["qid"] = data.structure.queries
        value = self._call_with_accepted(call, options)
        if scores is not None and "sample_weight" in self._refused:
            warn_only(
                f"eval_metric {self.name!r} takes no sample_weight, so it counts all rows alike: "
                "give the function that parameter"
            )
        return value

    def _call_with_accepted(self, call: Callable[..., float], options: dict[str, Array]) -> float:
        # A signature would not tell: scorers and wrappers pass any keyword on.
        options = {name: value for name, value in options.items() if name not in self._refused}
        try:
            return float(call(**options))
        except TypeError as error:
            refused = {name for name in options if f"keyword argument '{name}'" in str(error)}
            if not refused:
                raise
        self._refused |= refused
        return self._call_with_accepted(call, options)


def _forms(function: Callable[..., float], classes: Array) -> list[_Form]:
    """Return the forms to try, in order.

    Labels come before positions wherever `pos_label=` or `labels=` could name either. Otherwise
    classes that are not in sorted order go by position, which tells their order.
    """
    labels, positions = np.array(classes.tolist()), np.arange(len(classes))
    ordered, ranks = sort_classes(classes)
    by_label = _Form(labels, ranks=None if (ranks == positions).all() else ranks)
    named = _default(function, "pos_label")
    names_labels = re.search(r"\b(pos_label|labels)=", repr(function))  # as a scorer or partial
    is_sorted = by_label.ranks is None
    if scorers.is_scorer(function):
        forms = [by_label, _Form(positions)]
        return forms if is_sorted or names_labels else forms[::-1]
    positive = ordered.tolist().index(named) if named in ordered.tolist() else -1
    chances = [_Form(positions), by_label._replace(positive=positive)]
    choices = [by_label._replace(predicts_labels=True), _Form(positions, predicts_labels=True)]
    if not is_sorted:
        (chances if names_labels else choices).reverse()
    return chances + choices


def _default(function: Callable[..., float], parameter: str) -> object:
    try:
        return inspect.signature(function).parameters[parameter].default
    except (KeyError, ValueError):  # no such parameter, or compiled code without a signature
        return None


def _trial_predictions(y: Array, outputs: int, classes: int | None) -> tuple[Array, list[Array]]:
    """Return nearly perfect predictions, and bad ones: shuffled, reversed, too high, too low.

    They are shaped (rows, classes) for a classifier, and otherwise as `predict` gives them.
    """
    if classes is not None:
        exact = (y[:, None] == np.arange(classes)).astype(np.float64)
        good = exact + _SHRINKAGE * (1 / classes - exact)
        backwards = np.roll(good, 1, axis=1)
        ends = [np.where(np.arange(classes) == k, good.max(), good.min()) for k in (0, classes - 1)]
    else:
        exact = np.nan_to_num(y)  # a ranker's rows may have no grade
        if y.ndim == 2 and y.shape[1] != outputs:  # a target with further data
            exact = exact[:, 0]
        if outputs > 1 and exact.ndim == 1:  # several quantiles
            exact = exact[:, None].repeat(outputs, axis=1)
        good = exact + _SHRINKAGE * (exact.mean(axis=0) - exact)
        ends = [good.min(axis=0), good.max(axis=0)]
        backwards = np.clip(ends[0] + ends[1] - good, *ends)
    shuffled = np.random.default_rng(0).permutation(good)
    return good, [shuffled, backwards, *(0.25 * shuffled + 0.75 * end for end in ends)]


def _is_higher_better(good: float, bad: Array) -> bool | None:
    """Tell a metric's direction from its values for those predictions; None if they disagree."""
    leads = np.nan_to_num(good - bad)
    finite = np.abs(good - bad)[np.isfinite(good - bad)]
    clear = leads[np.abs(leads) > _ROUNDING * finite.max(initial=0)]
    signs = set((clear > 0).tolist())
    return signs.pop() if len(signs) == 1 else None
