"""The scikit-learn adapter: any estimator as a base learner.

scikit-learn is imported only once such an estimator is met, as models are served without it.
"""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.learners.base import BaseLearner, Fitter, Targets, Term, Updater
from anyboost.learners.effects import ColumnReader
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive
from anyboost.utils.arrays import Array, commonest
from anyboost.utils.lazy import LazyModule, lazy

if TYPE_CHECKING:
    from sklearn.utils import Tags

sklearn, sparse = LazyModule("sklearn"), LazyModule("scipy.sparse")
routing = LazyModule("sklearn.utils.metadata_routing")
validation = LazyModule("sklearn.utils.validation")

_MOST_LEVELS = 100

Matrix: TypeAlias = Any  # a NumPy array, or a SciPy sparse matrix, which has no type stubs


@dataclass(frozen=True, eq=False)
class Design:
    """The design matrix: a table as the plain numbers that a scikit-learn estimator expects.

    It has the numeric columns in order, imputed, then 0/1 columns for missing values and for the
    commonest levels. A table of finite numbers passes through unchanged.
    """

    numeric: Array  # positions in the table
    fills: Array  # for each numeric column, what replaces NaN, -inf and inf
    gaps: Array  # positions of the columns that get a 0/1 column for "missing"
    levels: tuple[tuple[int, Array], ...]  # a categorical column's position, and its chosen codes
    is_sparse: bool

    @classmethod
    def learn(cls, data: Dataset, *, keep_gaps: bool) -> Self:
        """Learn the encoding. A missing number becomes its column's mean, unless `keep_gaps`."""
        table = data.table
        numeric = np.flatnonzero(table.levels == 0)
        fills, has_gaps = np.zeros((len(table.levels), 3)), np.zeros(len(table.levels), bool)
        read, levels = ColumnReader(table), []
        for position, count in enumerate(table.levels.tolist()):
            values, _ = read(position)
            zeros = len(table) - len(values)  # which a sparse table does not store
            has_gaps[position] = np.isnan(values).any() and bool(count or not keep_gaps)
            values = values[np.isfinite(values)]
            if count:
                rows = np.bincount(values.astype(np.intp), minlength=count)
                levels.append((position, np.sort(commonest(rows, _MOST_LEVELS))))
            elif len(values):
                mean = values.sum(dtype=np.float64) / (len(values) + zeros)
                ends = np.append(values, [0.0] * (zeros > 0))
                fills[position] = mean, ends.min(), ends.max()
        if keep_gaps:
            fills[:, 0] = np.nan
        gaps = np.flatnonzero(has_gaps)
        return cls(numeric, fills[numeric], gaps, tuple(levels), table.is_sparse)

    @lazy
    def sources(self) -> Array:
        """The table's column behind each column of the matrix."""
        levels = [np.full(len(codes), position) for position, codes in self.levels]
        return np.concatenate([self.numeric, self.gaps, *levels])

    def matrix(self, table: Table) -> Matrix:
        if table.is_sparse and self.is_sparse:
            return self._sparse_matrix(table.matrix)
        source = table.matrix.toarray() if table.is_sparse else table.matrix
        numbers = source[:, self.numeric] if self.levels else source
        if not np.isfinite(numbers).all():
            numbers = _filled(numbers, self.fills)
        if len(self.sources) == len(self.numeric):
            return numbers
        marks = [source[:, [position]] == codes for position, codes in self.levels]
        return np.hstack([numbers, np.isnan(source[:, self.gaps]), *marks])

    def _sparse_matrix(self, source: Matrix) -> Matrix:
        values = source.data
        if not np.isfinite(values).all():
            values = _filled(values, self.fills[source.indices])
        # Unlike csr_array, this narrows the indices to the 32 bits that scikit-learn wants.
        numbers = sparse.csr_matrix((values, source.indices, source.indptr), source.shape)
        if not len(self.gaps):
            return numbers
        marks = sparse.csr_matrix(source[:, self.gaps])
        marks.data = np.isnan(marks.data).astype(values.dtype)
        return sparse.hstack([numbers, marks], format="csr")


def _filled(values: Array, fills: Array) -> Array:
    cases = [np.isnan(values), values == -np.inf, values == np.inf]
    return np.select(cases, list(fills.T), values)


@runtime_checkable
class Learner(Protocol):
    """The interface of a custom base learner, which every scikit-learn regressor has.

    Pass an instance as `learner=`; it need not inherit from this class. Each round fits a fresh
    copy. If `fit` has no `sample_weight` parameter, weights reach it as a resampling of the rows.

    Examples
    --------
    >>> class Mean:
    ...     def fit(self, X, y, sample_weight=None):
    ...         self.value = np.average(y, weights=sample_weight)
    ...     def predict(self, X):
    ...         return np.full(len(X), self.value)
    >>> model = AnyBoostRegressor(learner=Mean())
    """

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> object:
        """Approximate `y` by weighted least squares.

        Parameters
        ----------
        X : ndarray of shape (rows, columns)
            Numbers only: categories are one-hot, and missing values are filled and flagged.
        y : ndarray of shape (rows,)
            The round's pseudo-residuals.
        sample_weight : ndarray of shape (rows,), optional
            Passed if there are sample weights, or under Newton steps.
        """

    def predict(self, X: Array) -> Array:
        """Return one number for each row of `X`."""


@dataclass
class AdapterTerm(Term):
    """A coefficient times the predictions of fitted regressors, one for each output."""

    design: Design
    models: list[Any]
    coefficient: float | Array = 1.0  # or (outputs, 1)
    kind = "estimators"

    def outputs(self, matrix: Matrix) -> Array:
        """Return the predictions before the coefficient, shaped (outputs, rows)."""
        return np.array([_predictions(model, matrix) for model in self.models])

    def scale(self, factor: float | Array) -> None:
        self.coefficient = self.coefficient * (np.c_[factor] if np.ndim(factor) else factor)

    @classmethod
    def join(cls, terms: Sequence[Self]) -> "AdapterSum":
        return AdapterSum(terms)

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        total = np.zeros(columns)
        for term in terms:
            sizes = np.resize(np.abs(term.coefficient), len(term.models))
            for model, size in zip(term.models, sizes, strict=True):
                # A learner that has none raises AttributeError, as scikit-learn's tools expect.
                shares = np.bincount(term.design.sources, model.feature_importances_, columns)
                total += shares * size if kind == "gain" else shares > 0
        return total

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        """Return one array of Python objects, which a pickle can hold and a model file cannot."""
        designs = {id(term.design): asdict(term.design) for term in terms}
        plain = (vars(term) | {"design": designs[id(term.design)]} for term in terms)
        return {"estimators": np.fromiter(plain, object, len(terms))}

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        terms = arrays["estimators"]
        designs = {id(term["design"]): Design(**term["design"]) for term in terms}
        return [cls(**term | {"design": designs[id(term["design"])]}) for term in terms]


@dataclass(kw_only=True)
class VoteTerm(AdapterTerm):
    """A coefficient times the vote of one classifier, which was fitted to class numbers."""

    votes: Array  # (outputs, classes): what a vote for each class adds
    kind = "estimator_votes"

    def outputs(self, matrix: Matrix) -> Array:
        return self.votes[:, _predictions(self.models[0], matrix).astype(np.intp)]


@dataclass
class AdapterSum(Term):
    """Adapter terms joined into one, which is its own predictor."""

    terms: Sequence[AdapterTerm]
    places: Array | None = None  # where the table has their columns, if it has others

    def scale(self, factor: float | Array) -> None:
        for term in self.terms:
            term.scale(factor)

    def can_follow(self, earlier: Term) -> bool:
        return False

    def moved(self, places: Array, levels: Array) -> "AdapterSum":
        return AdapterSum([copy.copy(term) for term in self.terms], places)

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        if self.places is not None:
            table = Table(table.matrix[:, self.places], table.levels[self.places])
        design = matrix = None
        for term in self.terms if len(table) else ():
            if term.design is not design:  # a warm start brings another
                design, matrix = term.design, term.design.matrix(table)
            scores += (term.coefficient * term.outputs(matrix)).T


def _predictions(model: Learner, matrix: Matrix) -> Array:
    name, predicted = type(model).__name__, np.asarray(model.predict(matrix), np.float64)
    if predicted.shape not in ((matrix.shape[0],), (matrix.shape[0], 1)):
        raise ValueError(
            f"the learner {name} must predict one number a row; for {matrix.shape[0]:,} rows it "
            f"gave the shape {predicted.shape}"
        )
    if not np.isfinite(predicted).all():
        raise ValueError(f"the learner {name} predicted NaN or infinity")
    return predicted.ravel()


def _weight_parameter(estimator: Learner) -> str | None:
    if isinstance(estimator, sklearn.pipeline.Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_parameter(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if validation.has_fit_parameter(estimator, "sample_weight") else None


def _routes_weights(estimator: Learner) -> bool:
    """Return whether metadata routing is on, and the estimator's parts say which take weights."""
    if not sklearn.get_config()["enable_metadata_routing"]:
        return False
    try:
        router = routing.get_routing_for_object(estimator)
        if not isinstance(router, routing.MetadataRouter):
            return False
        router.route_params(caller="fit", params={"sample_weight": np.ones(1)})
    except (sklearn.exceptions.UnsetMetadataPassedError, NotImplementedError):
        return False  # the latter is raised by an estimator that cannot route
    return bool(router.consumes("fit", ["sample_weight"]))


def tags_of(estimator: Learner) -> "Tags":
    """Return its scikit-learn tags, or the default ones if it has none."""
    has_tags = hasattr(estimator, "__sklearn_tags__")
    return sklearn.utils.get_tags(estimator if has_tags else sklearn.base.BaseEstimator())


class AdapterFitter(Fitter[AdapterTerm]):
    """Fits a copy of an estimator for each output, by default to the round's least squares."""

    def __init__(
        self, data: Dataset, targets: Targets, estimator: Learner, resample: bool = False
    ) -> None:
        self.data, self.targets, self.estimator = data, targets, estimator
        name = type(estimator).__name__
        if isinstance(estimator, type):
            raise ValueError(f"learner is a class: pass {estimator.__name__}() instead")
        if data.parallel.sharded:
            raise ValueError(
                f"learner={name} needs all the rows on one machine: use a built-in learner"
            )
        accepts = tags_of(estimator).input_tags
        if data.table.is_sparse and not accepts.sparse:
            raise ValueError(f"learner={name} does not take a sparse X: pass X.toarray()")
        self.design = Design.learn(data, keep_gaps=accepts.allow_nan and not data.table.is_sparse)
        self.matrix = self.design.matrix(data.table)
        self._routed = _routes_weights(estimator)
        parameter = "sample_weight" if self._routed else _weight_parameter(estimator)
        self._weight_parameter = None if resample else parameter
        self.resamples = self._weight_parameter is None  # weights reach it as a draw of rows
        names = estimator.get_params() if hasattr(estimator, "get_params") else ()
        self.seed_parameters = [name for name in names if name.split("__")[-1] == "random_state"]
        self._latest: tuple[AdapterTerm, Array] | None = None

    def fit(self, seed: int) -> AdapterTerm | None:
        targets, models = self.targets, []
        for output, gradient in enumerate(targets.gradient):
            y, weights = -gradient, None
            if targets.hessian is not None:
                # A row with a slope but next to no Hessian would have a boundless target.
                weights = np.maximum(targets.hessian[output], 1e-12 * targets.hessian[output].max())
                y = y / np.maximum(weights, 1e-300)
            models.append(self.fit_copy(y, weights, derive(seed, output)))
        return None if any(model is None for model in models) else AdapterTerm(self.design, models)

    def fit_copy(self, y: Array, weights: Array | None, seed: int) -> Learner | None:
        """Return a copy fitted to the round's sample, or None if that has no weight."""
        selected, options = self.targets.selected, {}
        rows = np.arange(len(y)) if selected is None else np.flatnonzero(selected)
        if not len(rows) or (weights is not None and not weights[rows].any()):
            return None
        if weights is not None and self._weight_parameter:
            options[self._weight_parameter] = weights[rows]
        elif weights is not None:
            random = np.random.default_rng(derive(seed, "resample"))
            rows = random.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())
        if hasattr(self.estimator, "get_params"):
            seeds = {name: derive(seed, name) >> 1 for name in self.seed_parameters}
            model = sklearn.clone(self.estimator).set_params(**seeds)
        else:
            model = copy.deepcopy(self.estimator)
        # Routing refuses weights that no step has asked for, and names such as "ridge__...".
        with sklearn.config_context(enable_metadata_routing=self._routed if options else None):
            model.fit(self.matrix[rows], y[rows], **options)  # copies, which it may overwrite
        return model

    def outputs(self, term: AdapterTerm) -> Array:
        """Return the term's outputs on the training rows, which are computed only once."""
        if self._latest is None or self._latest[0] is not term:
            self._latest = term, term.outputs(self.matrix)
        return self._latest[1]

    def add_latest(self, term: AdapterTerm, scores: Array) -> None:
        scores += term.coefficient * self.outputs(term)

    def updater(self, data: Dataset) -> Updater[AdapterTerm]:
        matrix = self.design.matrix(data.table)

        def add(term: AdapterTerm, scores: Array) -> None:
            scores += term.coefficient * term.outputs(matrix)

        return add


@dataclass
class RegressorAdapter(BaseLearner):
    """Any regressor, fitted to the loop's targets."""

    estimator: Learner
    holds_code = True

    def start(self, data: Dataset, targets: Targets) -> AdapterFitter:
        fitter = AdapterFitter(data, targets, self.estimator)
        if tags_of(self.estimator).estimator_type == "classifier":
            raise ValueError(
                f"learner={type(self.estimator).__name__} is a classifier, but gradient boosting "
                "fits numbers, whatever y holds: pass a regressor, or use AdaBoostClassifier"
            )
        draws_rows = fitter.resamples and targets.hessian is not None
        self.is_random = draws_rows or bool(fitter.seed_parameters)
        return fitter
