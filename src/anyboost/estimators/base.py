"""What every estimator shares: parameters, `fit`, and its fitted `Model`'s methods."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from numpy.random import Generator, RandomState
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import anyboost
from anyboost.auto.config import Config
from anyboost.auto.fit import fit
from anyboost.estimators import allowed
from anyboost.estimators.parameters import declarations, estimator_class, parameter
from anyboost.estimators.spellings import check_names
from anyboost.model import content
from anyboost.model.container import FilePath
from anyboost.model.model import Model, TaskName
from anyboost.model.report import to_html
from anyboost.model.values import NotSaved
from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.tasks.inputs import Inputs, validation_inputs
from anyboost.training.checkpoint import discarded_if_refused
from anyboost.utils.arrays import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_COLUMNS = allowed.AUTO | allowed.FLAG | allowed.instance("a list of columns", Iterable)
_GENERATOR = allowed.instance("a NumPy generator", RandomState | Generator)
_OFFSETS = {"offset": True, "exposure": True}


def delegate(
    method: Callable[Concatenate[Model, Arguments], Result],
) -> Callable[Concatenate["Estimator", Arguments], Result]:
    """A method of `Model` as a method of an estimator, with its signature and docstring."""

    @functools.wraps(method)
    def delegated(
        self: "Estimator", /, *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        return self.call_model(method, *given, **named)

    return delegated


@estimator_class
class Estimator(BaseEstimator):
    """The base of all estimators.

    Attributes
    ----------
    model_ : anyboost.Model
        The fitted model, which needs no scikit-learn.
    n_estimators_ : int
        The number of rounds in the model.
    best_iteration_ : int
        The best round of `evals_result_`, counted from one and after any rounds of a warm start.
        After a search it may be far from `n_estimators_`, which it equals if there are no curves.
    evals_result_ : dict
        Each round's score as it was measured, by validation set ("validation", or of several
        "validation_0" and so on) and then by metric. If the fit searched on rows that it held out,
        these are the search's rounds, often fewer and larger than the model's, averaged over its
        hold-outs. In a blend they are the standard member's.
    validation_scores_ : dict or None
        The name of the "metric", the score of the "model", and that of the best constant, its
        "baseline". They are of the validation data, or else of rows that were held out from models
        like the final one; "rows" is "latest" if those were the latest. It is None if the fit
        scored no rows that were new to the model.
    chosen_params_ : dict
        The value that each "auto" became. With the parameters that were named, these give the same
        model, except after a blend, a stop or a warm start, or if `early_stopping_rounds` holds
        rows out.
    warnings_ : list of str
        A message for each thing that the fit found suspect, such as a column that gives the target
        away.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the gain.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (columns,)
        The columns' names, if all were strings.
    """

    categorical_features: Any = parameter(None, allowed.checked_later("None or a list of columns"))
    """The names or positions of further columns to read as categories, beside those of text and
    categorical types."""

    text_features: Any = parameter("auto", _COLUMNS)
    """The columns of free text, whose words are learned from. True recognises them by their values,
    and False reads none as free text. The plain value is False."""

    date_features: Any = parameter("auto", _COLUMNS)
    """The date columns from which to derive calendar columns. A dict names the parts to derive from
    each column, and False reads dates as plain numbers. The plain value is False."""

    eval_metric: Any = parameter(
        None, allowed.checked_later("None or a name, function, scorer or Metric, or a list of them")
    )
    """The metric that scores validation rows. The first of a list decides when to stop. A regressor
    knows "loss", "rmse", "mse", "mae", "mape" and "r2", and for a distribution "nll" and "crps". A
    classifier knows "loss", "log_loss", "accuracy", "error", "brier", "auc" and
    "average_precision". A ranker knows "ndcg", "map" and "mrr", each with a cut-off such as "@10"
    or without, and "pair_accuracy". Survival knows "loss" and "concordance". On one machine, a
    scikit-learn scorer, its name, or a function of `(y, prediction)` serves too. None is "rmse" for
    squared error, "mae" for absolute error and Huber, "nll" for a distribution, "error" for the
    voting methods, NDCG for graded queries, and otherwise the loss."""

    callbacks: Any = parameter(None, allowed.list_of("a list of functions", callable))
    """Each function gets an `anyboost.callbacks.Progress` after every round, of searches too, and
    may return True to end the fit with the best model so far."""

    n_jobs: int | None = parameter(None, allowed.THREADS)
    """The number of threads, which never changes the model. None or -1 is every core that affinity,
    container quotas and `OMP_NUM_THREADS` allow, and -2 is all but one. On a small table, folds and
    the members of a blend train side by side, unless there is a progress bar, a callback, a
    checkpoint, a time limit, or a loss or metric of your own."""

    random_state: Any = parameter(0, allowed.NONE | allowed.whole(0) | _GENERATOR)
    """The seed of every random choice. None draws one."""

    verbose: int = parameter(0, allowed.FLAG | allowed.whole(-1))
    """1 shows a progress bar, with the time left, on standard error."""

    task: ClassVar[TaskName]
    method: ClassVar[str] = "gradient"
    summary = ""  # see `Config.summary`; the command sets it on its estimator

    # With scikit-learn's metadata routing on, searches pass these along unasked.
    __metadata_request__fit: ClassVar[dict[str, bool]] = _OFFSETS | {"groups": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = _OFFSETS

    def __new__(cls, *_: Any, **params: Any) -> Self:
        # A user's subclass with an __init__ of its own may take other names.
        if "__dataclass_fields__" in vars(cls):
            check_names(params, [field.name for field in dataclasses.fields(cls)], cls, TypeError)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        check_names(params, self.get_params(deep=False), type(self), ValueError)
        if any("__" in name for name in params):
            # scikit-learn sets names in turn, so a nested one that fails is found on copies first.
            BaseEstimator.set_params(clone(self), **clone(params, safe=False))
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        eval_set: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train on a table, as it comes. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (rows, columns)
            Or a Parquet path, an Arrow dataset or a Polars lazy frame: see
            docs/how-to/large-data.md.
        y : array of shape (rows,), or (rows, targets) for a regressor
            This, like `sample_weight`, `offset`, `exposure` and `groups`, may be the name of a
            column of X, which is then not a feature.
        sample_weight : array of shape (rows,), optional
        offset : number, or array of shape (rows,) or (rows, scores), optional
            Added to the raw scores. Give it to `predict` and `score` too.
        exposure : number, or array of shape (rows,), optional
            How long each row was observed, or how large it is, above zero. It multiplies the
            prediction under a loss with a log link. Give it to `predict` and `score` too.
        X_val, y_val : optional
            A validation set, which is scored after each round. If `offset` or `exposure` names a
            column, it is read from `X_val` too.
        eval_set : list, optional
            Several, each (X, y), (X, y, weights), or a dict of the arguments above.
        groups : array of shape (rows,), optional
            Rows with the same value are held out, and sampled, together.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        inputs = Inputs(X, y, sample_weight, offset, groups, exposure=exposure)
        return self._fit(inputs, validation_inputs(X_val, y_val, eval_set))

    @property
    def model_(self) -> Model:
        """The fitted model, which needs no scikit-learn."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit first")
        self._model.n_jobs = self.n_jobs
        return self._model

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain."""
        gains = self.importances()
        return gains / (gains.sum() or 1)

    predict = delegate(Model.predict)
    predict_row = delegate(Model.predict_row)
    staged_predict = delegate(Model.staged_predict)
    check_data = delegate(Model.check_data)
    apply = delegate(Model.apply)
    importances = delegate(Model.importances)
    shap_values = delegate(Model.shap_values)
    shap_interaction_values = delegate(Model.shap_interaction_values)
    explain = delegate(Model.explain)
    reasons = delegate(Model.reasons)
    rating_table = delegate(Model.rating_table)
    partial_dependence = delegate(Model.partial_dependence)
    tree_table = delegate(Model.tree_table)
    tree_text = delegate(Model.tree_text)
    to_onnx = delegate(Model.to_onnx)

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `anyboost.load` and `Model.load` read."""
        dataclasses.replace(self.model_, parameters=self._own_parameters()).save(path)

    def _html_repr(self) -> str:
        """What scikit-learn gives a notebook to show."""
        if not self.__sklearn_is_fitted__():
            return str(super()._html_repr())
        model, title = self._model, " ".join(repr(self).split())
        return to_html(title, model.feature_names, model.ensemble, model.report)

    def __getstate__(self) -> dict[str, Any]:
        state, implied = super().__getstate__(), self._fitted_attributes()
        return {name: value for name, value in state.items() if name not in implied}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_ensemble" in state:  # as the first release pickled it
            old = {key: self.__dict__.pop(key) for key in content.FIRST_ATTRIBUTES if key in state}
            name = self._own_class().__name__
            self._model = Model(**content.from_first_pickle(name, self._own_parameters(), old))
        self.__dict__.update(self._fitted_attributes())

    # For anyboost's other packages, and for `anyboost.dask` to override. They are not public.

    def check_parameters(self) -> None:
        """Raise a ValueError if a parameter has a value that its declaration does not allow."""
        for name, declared in declarations(self._own_class()).items():
            value = getattr(self, name)
            items = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, NotSaved) for item in items):
                raise ValueError(
                    f"{name} was code or another library's, and the model does not hold it: set it "
                    "again before fitting"
                )
            declared.allowed.check(name, value)

    def make_config(self) -> Config:
        own, given = self._own_class(), self._own_parameters()
        return Config.from_parameters(given, own.__name__, own.task, own.method, self.summary)

    def fit_model(
        self, inputs: Inputs, validation: Sequence[Inputs], earlier: Model | None
    ) -> Model:
        config, threads = self.make_config(), thread_count(self.n_jobs)
        with discarded_if_refused(config.checkpoint), ParallelContext(threads) as parallel:
            return fit(config, inputs, validation, parallel, earlier)

    def call_model(self, method: Callable[..., Result], *given: Any, **named: Any) -> Result:
        return method(self.model_, *given, **named)

    def reduce_rows(
        self, function: Callable[[Model, ParallelContext, Inputs], Result], inputs: Inputs
    ) -> Result:
        """A result, such as a score, that is made of sums over labelled rows."""
        with self.model_.threads() as parallel:
            return function(self.model_, parallel, inputs)

    def adopt_model(self, model: Model) -> Self:
        """Become the fitted estimator of this model."""
        for name in self._fitted_attributes():
            self.__dict__.pop(name, None)
        self._model = dataclasses.replace(model, parameters=self._own_parameters())
        self.__dict__.update(self._fitted_attributes())
        return self

    def _fit(self, inputs: Inputs, validation: Sequence[Inputs]) -> Self:
        self.check_parameters()
        resumes = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        earlier = self._model if resumes else None
        validation = [rows.with_columns_of(inputs) for rows in validation]
        model = self.fit_model(inputs, validation, earlier)
        if getattr(self, "verbose", 0) and (words := model.report.blend_in_words):
            print(words, file=sys.stderr)
        return self.adopt_model(model)

    def _fitted_attributes(self) -> dict[str, Any]:
        """The fitted attributes that scikit-learn's conventions call for."""
        if (model := vars(self).get("_model")) is None:
            return {}
        sizes = {"n_features_in_": len(model.feature_names), "n_estimators_": len(model.ensemble)}
        found: dict[str, Any] = sizes | model.report.attributes()
        if model.has_text_names:
            found["feature_names_in_"] = np.array(model.feature_names, dtype=object)
        if model.classes is not None:
            found["classes_"] = model.classes
        if model.task == "ranking":
            found["qid_column_"] = model.query_column and model.query_column.name
            found.setdefault("position_bias_", None)
        return found

    def _own_class(self) -> type["Estimator"]:
        """This class, or that of anyboost's from which a user has derived it."""
        own = (kind for kind in type(self).__mro__ if kind.__module__.startswith("anyboost."))
        return next(kind for kind in own if kind.__name__ in anyboost.__all__)

    def _own_parameters(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self._own_class())}
