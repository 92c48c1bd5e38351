"""scikit-learn estimators as learners: regressors of the targets, and classifiers that vote."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from anyboost.data.table import Dataset, Table
from anyboost.learners.base import Fitter, Learner, Targets, Term
from anyboost.learners.design import Design
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import derive
from anyboost.runtime.team import Team


@dataclass
class ForeignTerm(Term):
    """A coefficient times the predictions of fitted regressors, one for each output."""

    design: Design
    models: list[Any]
    coefficient: float = 1.0
    packs = False

    def outputs(self, matrix: Any) -> Array:
        """Before the coefficient, shaped (outputs, rows)."""
        return np.array([_predictions(model, matrix) for model in self.models])

    def scale(self, factor: float) -> None:
        self.coefficient *= factor

    @classmethod
    def predictor(cls, terms: Sequence[Self]) -> "_Sum":
        return _Sum(terms)

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        total = np.zeros(columns)
        for term in terms:
            for model in term.models:
                # A learner that has none raises AttributeError, as scikit-learn's tools expect.
                shares = np.bincount(term.design.sources, model.feature_importances_, columns)
                total += shares * abs(term.coefficient) if kind == "gain" else shares > 0
        return total

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        raise TypeError(
            f"a model whose learner is a {type(terms[0].models[0]).__name__} cannot go in a model "
            "file, which holds no code: use pickle for this model"
        )


@dataclass(kw_only=True)
class VoteTerm(ForeignTerm):
    """A coefficient times the vote of one classifier, which was fitted to class numbers."""

    votes: Array  # (outputs, classes): what a vote for each class adds

    def labels(self, matrix: Any) -> Array:
        return _predictions(self.models[0], matrix).astype(np.intp)

    def outputs(self, matrix: Any) -> Array:
        return self.votes[:, self.labels(matrix)]


def plain_votes(classes: int) -> Array:
    """One output of ±1 for two classes; otherwise one-hot."""
    return np.array([[-1.0, 1.0]]) if classes == 2 else np.eye(classes)


@dataclass
class _Sum:
    terms: Sequence[ForeignTerm]

    def add_to(self, table: Table, scores: Array, team: Team) -> None:
        design = matrix = None
        for term in self.terms if len(table) else ():
            if term.design is not design:  # a warm start brings another
                design, matrix = term.design, term.design.matrix(table)
            scores += term.coefficient * term.outputs(matrix).T


def _predictions(model: Any, matrix: Any) -> Array:
    name, found = type(model).__name__, np.asarray(model.predict(matrix), np.float64)
    if found.shape not in ((matrix.shape[0],), (matrix.shape[0], 1)):
        raise ValueError(
            f"the learner {name} must predict one number a row; for {matrix.shape[0]:,} rows it "
            f"gave the shape {found.shape}"
        )
    if not np.isfinite(found).all():
        raise ValueError(f"the learner {name} predicted NaN or infinity")
    return found.ravel()


def _weight_parameter(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_parameter(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _input_tags(estimator: Any) -> Any:
    return get_tags(estimator).input_tags if hasattr(estimator, "__sklearn_tags__") else None


def _seed_parameters(estimator: Any) -> list[str]:
    names = estimator.get_params() if hasattr(estimator, "get_params") else ()
    return sorted(name for name in names if name.rpartition("__")[2] == "random_state")


class ForeignFitter(Fitter):
    """Fits copies of an estimator to the training rows. A subclass says to what, in `fit`."""

    def __init__(self, estimator: Any, data: Dataset, *, resample: bool = False) -> None:
        self.estimator, self.data, name = estimator, data, type(estimator).__name__
        if isinstance(estimator, type):
            raise ValueError(f"learner is a class: pass {estimator.__name__}() instead")
        if data.team.sharded:
            raise ValueError(
                f"learner={name} needs all the rows on one machine: use a built-in learner"
            )
        tags = _input_tags(estimator)
        if data.table.is_sparse and not (tags and tags.sparse):
            raise ValueError(f"learner={name} does not take a sparse X: pass X.toarray()")
        takes_gaps = bool(tags and tags.allow_nan) and not data.table.is_sparse
        self.design = Design.learn(data, keep_gaps=takes_gaps)
        self.matrix = self.design.matrix(data.table)
        self._weight_parameter = None if resample else _weight_parameter(estimator)
        self._seed_parameters = _seed_parameters(estimator)
        self._latest: tuple[ForeignTerm, Array] | None = None

    @property
    def resamples(self) -> bool:
        """Whether weights reach the estimator as a draw of rows."""
        return self._weight_parameter is None

    def fit_copy(
        self, y: Array, weights: Array | None, seed: int, selected: Array | None = None
    ) -> Any:
        """A copy fitted to the selected rows; None if they have no weight."""
        rows = np.arange(len(y)) if selected is None else np.flatnonzero(selected)
        options: dict[str, Array] = {}
        if not len(rows) or (weights is not None and not weights[rows].any()):
            return None
        if weights is not None and self._weight_parameter is None:
            random = np.random.default_rng(derive(seed, "resample"))
            rows = random.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())
        elif weights is not None and self._weight_parameter is not None:
            options[self._weight_parameter] = weights[rows]
        if hasattr(self.estimator, "get_params"):
            seeds = {name: derive(seed, name) >> 1 for name in self._seed_parameters}
            model = clone(self.estimator).set_params(**seeds)
        else:
            model = copy.deepcopy(self.estimator)
        model.fit(self.matrix[rows], y[rows], **options)  # copies, which it is free to overwrite
        return model

    def fit_vote(
        self, weights: Array | None, votes: Array, seed: int, selected: Array | None = None
    ) -> VoteTerm | None:
        """A classifier of the rows' labels, with a coefficient of one."""
        model = self.fit_copy(self.data.y.astype(np.int64), weights, seed, selected)
        return None if model is None else VoteTerm(self.design, [model], votes=votes)

    def outputs(self, term: ForeignTerm) -> Array:
        """The term's outputs on the training rows, before its coefficient; computed once."""
        if self._latest is None or self._latest[0] is not term:
            self._latest = term, term.outputs(self.matrix)
        return self._latest[1]

    def add_latest(self, term: ForeignTerm, scores: Array) -> None:
        scores += term.coefficient * self.outputs(term)

    def follow(self, data: Dataset) -> Callable[[ForeignTerm, Array], None]:
        matrix = self.design.matrix(data.table)

        def add(term: ForeignTerm, scores: Array) -> None:
            scores += term.coefficient * term.outputs(matrix)

        return add


@dataclass
class Regressors(Learner):
    """Any regressor, fitted to the loop's targets."""

    estimator: Any
    resample: bool = False

    def start(self, data: Dataset, targets: Targets) -> "RegressorFitter":
        fitter = RegressorFitter(self.estimator, data, targets, resample=self.resample)
        if hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator):
            raise ValueError(
                f"learner={type(self.estimator).__name__} is a classifier, but gradient boosting "
                "fits numbers, whatever y holds: pass a regressor, or use AdaBoostClassifier"
            )
        draws_rows = fitter.resamples and targets.curvature is not None
        self.is_random = draws_rows or bool(_seed_parameters(self.estimator))
        return fitter


class RegressorFitter(ForeignFitter):
    def __init__(self, estimator: Any, data: Dataset, targets: Targets, *, resample: bool) -> None:
        super().__init__(estimator, data, resample=resample)
        self.targets = targets

    def fit(self, seed: int) -> ForeignTerm | None:
        targets, models = self.targets, []
        for line, gradient in enumerate(targets.gradient):
            y, weights = -gradient, None
            if targets.curvature is not None:
                # A row with a slope but next to no curvature would have a boundless target.
                weights = np.maximum(targets.curvature[line], 1e-12 * targets.curvature[line].max())
                y = y / np.maximum(weights, 1e-300)
            models.append(self.fit_copy(y, weights, derive(seed, line), targets.selected))
        if any(model is None for model in models):
            return None
        return ForeignTerm(self.design, models)
