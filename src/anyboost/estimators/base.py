"""What every estimator shares: the course of a fit, raw scores, and saving."""

import copy
import dataclasses
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import targets
from anyboost.data.inference import infer_schema
from anyboost.data.schema import Schema
from anyboost.data.source import read
from anyboost.data.table import Dataset, Table
from anyboost.estimators import parameters, persistence
from anyboost.estimators.checkpoint import Checkpoint, FileCheckpoint
from anyboost.estimators.explaining import Explaining
from anyboost.estimators.inputs import Checked, Inputs, check_inputs, validation_inputs
from anyboost.estimators.session import Outcome, Session
from anyboost.formats.container import FilePath
from anyboost.losses.base import Objective
from anyboost.metrics.registry import find_measures
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import keys_of
from anyboost.runtime.team import Team, thread_count


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Estimator(Explaining, BaseEstimator):
    """A dataclass, so that a parameter is declared once and inherited."""

    categorical_features: Any = None
    eval_metric: Any = None
    callbacks: Any = None
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: int = 0

    _task: ClassVar[str]
    _several_targets: ClassVar[bool] = False

    def __new__(cls, *_: Any, **params: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        # A user's subclass with an __init__ of its own may take other names.
        if "__dataclass_fields__" in vars(cls) and (
            message := parameters.unknown_name(params, known, cls.__name__)
        ):
            raise TypeError(message)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        known = self.get_params(deep=False)
        if message := parameters.unknown_name(params, known, type(self).__name__):
            raise ValueError(message)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_ensemble" in vars(self)

    # Fitting.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        eval_set: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train on a table, as it comes.

        `offset` is added to the raw scores. `X_val` and `y_val`, or the pairs in `eval_set`, are
        scored after each round. Rows with the same value in `groups` are held out together.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        inputs = Inputs(X, y, sample_weight, offset, groups)
        return self._fit(inputs, validation_inputs(X_val, y_val, eval_set))

    def _fit(self, inputs: Inputs, validation: Sequence[Inputs]) -> Self:
        parameters.check_values(params := self.get_params(deep=False))
        draft = copy.copy(self)  # a fit that fails leaves this model as it was
        draft.__dict__.update(parameters.plain_numbers(params))
        with self._team() as team:
            draft._fit_on(team, inputs, validation)
        self.__dict__ = draft.__dict__ | params
        return self

    def _fit_on(
        self,
        team: Team,
        inputs: Inputs,
        validation: Sequence[Inputs],
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """The whole fit, as each shard of a team runs it."""
        params = self.get_params(deep=False)
        resuming = bool(params.get("warm_start")) and self.__sklearn_is_fitted__()
        if not resuming:
            for name in persistence.fitted_names(self):
                delattr(self, name)
        data = self._dataset(inputs, team, learn=not resuming)
        watched = [self._validation_dataset(given, data) for given in validation]
        measures = find_measures(self.eval_metric or self._loss().metric, self._task)
        for measure in measures:
            if team.sharded and not measure.from_sums:
                raise ValueError(f"eval_metric {measure.name!r} needs all the rows on one machine")
        if checkpoint is None and params.get("checkpoint") is not None:
            checkpoint = FileCheckpoint(params["checkpoint"], params, [data, *watched])
        seed = team.gather(_seed(self.random_state))[0]
        session = Session(
            seed, measures, self.callbacks or (), self.verbose > 0, checkpoint or Checkpoint()
        )
        outcome = self._train(session, data, watched)
        self._ensemble: Ensemble = outcome.ensemble
        self._used_offset = data.offset is not None
        self._notes: dict[str, Any] = {}
        self.n_estimators_, self.best_iteration_ = len(outcome.ensemble), outcome.best_round
        self.evals_result_ = outcome.history
        session.checkpoint.clear()

    def _dataset(self, inputs: Inputs, team: Team, *, learn: bool) -> Dataset:
        """With `learn`, these rows decide the schema and the classes."""
        if inputs.extra:
            raise ValueError(f"eval_set has the unknown key {next(iter(inputs.extra))!r}")
        checked = check_inputs(inputs, self._several_targets)
        rows = checked.source.rows
        if not team.count(rows):
            raise ValueError("X has no rows (0 samples): there is nothing to learn from")
        for encode in (self._encode_targets, None):  # class weights may make more weights zero
            checked = checked.without_zero_weights()
            if not team.count(checked.source.rows):
                raise ValueError("every sample weight is zero: give some rows a positive weight")
            checked = encode(checked, team, learn) if encode else checked
        if learn:
            self._schema: Schema = infer_schema(checked.source, self.categorical_features, team)
            self.n_features_in_ = len(self._schema.columns)
            if all(isinstance(name, str) for name in checked.source.names or [0]):
                self.feature_names_in_ = np.array(self._schema.names, dtype=object)
        return Dataset(
            team,
            self._schema.encode(checked.source, type(self).__name__),
            np.ascontiguousarray(checked.y.T),
            targets.normalise(checked.weight, team),
            None if checked.offset is None else checked.offset.T,
            keys_of(team.number_rows(checked.kept, rows, inputs.layout)),
            checked.group_keys,
        )

    def _validation_dataset(self, inputs: Inputs, training: Dataset) -> Dataset:
        try:
            data = self._dataset(inputs, training.team, learn=False)
        except ValueError as error:
            raise ValueError(f"in the validation data, {error}") from error
        if training.offset is not None and data.offset is None:
            raise ValueError(
                "offset is given, so the validation rows need theirs: pass "
                "eval_set=[dict(X=..., y=..., offset=...)]"
            )
        if data.y.shape[:-1] != training.y.shape[:-1]:
            raise ValueError("the validation y must have the same columns as the training y")
        return data

    def _encode_targets(self, checked: Checked, team: Team, learn: bool) -> Checked:
        """Make `y` float64, and apply any class weights."""
        raise NotImplementedError

    def _loss(self) -> Objective:
        """A new objective."""
        raise NotImplementedError

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        raise NotImplementedError

    def _check_loaded(self) -> None:
        """Raise if the attributes read from a file do not fit the ensemble."""

    # After fitting.

    def _team(self) -> Team:
        return Team(thread_count(self.n_jobs))

    def _fitted(self) -> Ensemble:
        try:
            return self._ensemble
        except AttributeError:
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted: call fit first"
            ) from None

    def _table(self, X: Any) -> Table:
        self._fitted()
        return self._schema.encode(read(X), type(self).__name__)

    def _offset(self, offset: Any, rows: int) -> Array | None:
        if offset is None and self._used_offset:
            warnings.warn("the model was fitted with offset=, but none is given here", stacklevel=4)
        checked = targets.as_offset(offset, rows)
        if checked is not None:
            targets.check_offset_width(checked.shape[1], len(self._ensemble.base))
        return checked

    def _scores(self, X: Any, offset: Any = None) -> Array:
        """Raw scores, shaped (rows, outputs)."""
        ensemble = self._fitted()
        is_row = type(X) is np.ndarray and X.shape == (1, self.n_features_in_)
        plain = offset is None and not self._used_offset and self._schema.is_plain
        if is_row and plain and X.dtype.kind == "f":
            return ensemble.predict_row(X)
        table = self._table(X)
        with self._team() as team:
            return ensemble.predict(table, self._offset(offset, len(table)), team)

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[Array]:
        table = self._table(X)
        checked = self._offset(offset, len(table))
        return self._ensemble.stages(table, checked, thread_count(self.n_jobs))

    def _predictions(self, scores: Array) -> Array:
        raise NotImplementedError

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """One prediction for each row. Columns are matched by name, and categories by value."""
        return self._predictions(self._scores(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` would give after each round."""
        return map(self._predictions, self._staged_scores(X, offset))

    def predict_row(self, row: Mapping[Any, Any], *, offset: Any = None) -> Any:
        """What `predict` gives for one row, given as a dict by column name, but sooner."""
        ensemble = self._fitted()
        scores = ensemble.predict_row(self._schema.encode_row(row))
        if offset is not None or self._used_offset:
            checked = self._offset(None if offset is None else [offset], 1)
            scores = scores if checked is None else scores + checked
        return self._predictions(scores)[0]

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, shaped (rows, trees)."""
        table = self._table(X)
        with self._team() as team:
            return self._ensemble.apply(table, team)

    def importances(self, kind: str = "gain") -> Array:
        """For each column, the total "gain" of its splits, or their number ("split")."""
        if kind not in ("gain", "split"):
            raise ValueError(f"kind must be 'gain' or 'split'; got {kind!r}")
        return self._fitted().importances(kind)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain."""
        gains = self.importances()
        return gains / (gains.sum() or 1)

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `anyboost.load` reads."""
        self._fitted()
        persistence.save(self, path)


def _seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(32)
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(4), "little")
    return int(random_state)
