"""What all tasks share: turning the arguments of `fit` into datasets, and ensembles into models."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import targets
from anyboost.data.errors import in_validation_data
from anyboost.data.schema import Schema
from anyboost.data.schema.inference import find_levels, infer_schema, relearn_levels
from anyboost.data.sources.source import Source, library_of
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.model.model import Model, TaskName
from anyboost.model.offsets import lacking, total_offset
from anyboost.model.report import FitReport
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import keys_of
from anyboost.tasks.inputs import Checked, Inputs, check_inputs, rows_numbered_by
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import listing

#: Rows are read to train a new model, to train an earlier one further, or to score a model.
Purpose = Literal["learn", "continue", "score"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """How to read a table and its target, and which loss they have.

    A task never changes. `learn` returns a new one, which knows the training rows' columns and
    classes, and reads further rows to match them.
    """

    name: ClassVar[TaskName]
    several_targets: ClassVar[bool] = False  # whether `y` may have several columns of numbers

    estimator: str
    method: str = "gradient"  # or one of the classic methods; see `training.methods`
    loss: Any = "auto"
    categorical_features: object = None
    text_features: Any = False
    ranks_levels: bool = True  # whether an ordered category is read as the ranks of its levels

    # What the training rows, or a model, decide.
    schema: Schema = field(default_factory=lambda: Schema((), named=False))
    classes: Array | None = None  # in the order of the scores, so the positive one is last
    target_names: tuple[str, ...] | None = None
    has_text_names: bool = False
    frame_library: str | None = None
    offset_arguments: tuple[str, ...] = ()  # which of "offset" and "exposure" were given
    is_trained_on: Array | None = None  # for each of the user's rows: whether it has any weight
    known_model: Model | None = None

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def takes_many_labels(self) -> bool:
        return False

    def objective(self) -> Objective:
        """Return a new objective, for one run to keep its state in."""
        raise NotImplementedError

    def further_metrics(self) -> tuple[str, ...]:
        """Return the metric that people look for beside the loss, if there is one."""
        return ()

    def choices(self) -> dict[str, Any]:
        """Return the values that the training rows gave the task's parameters."""
        texts = [self.schema.names[position] for position in self.schema.text_positions]
        return {"text_features": texts or False, "loss": self.loss}

    def can_score(self, data: Dataset, rows: Array) -> bool:
        """Return whether these rows, a mask, would be enough to train or to validate on."""
        return True

    def outcomes_only(self, data: Dataset) -> Dataset:
        """Return the rows without any part of `y` that is known before the outcome."""
        return data

    def without_class_weights(self) -> Self:
        """Class weights steer a fit, but scores are those of the rows as they come."""
        return self

    def for_model(self, model: Model) -> Self:
        """Return the task that reads rows as this model does."""
        chosen = model.report.chosen_params.get("loss", "auto")
        return replace(
            self,
            loss=chosen if isinstance(self.loss, str) and self.loss == "auto" else self.loss,
            schema=model.schema,
            classes=None if model.link.is_multilabel else model.ranked_classes,
            target_names=model.target_names,
            has_text_names=model.has_text_names,
            frame_library=model.frame_library,
            offset_arguments=model.offset_arguments,
            known_model=model,
        )

    def learn(self, inputs: Inputs, parallel: ParallelContext) -> tuple[Self, Dataset]:
        """Read the training rows, and return them with the task that they settle."""
        inputs.warn_if_shuffled()
        purpose: Purpose = "continue" if self.known_model else "learn"
        with rows_numbered_by(inputs.layout):
            task, data = self.read_for(inputs, parallel, purpose)
        if name := lacking(self.offset_arguments, inputs.offset, inputs.exposure):
            warn(f"the model was fitted with {name}=, but this warm start has none: pass it again")
        given = tuple(name for name in ("offset", "exposure") if getattr(inputs, name) is not None)
        library = self.frame_library or library_of(inputs.X)
        return replace(task, frame_library=library, offset_arguments=given), data

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        """Read labelled rows to score a model on."""
        inputs.warn_if_shuffled()
        with rows_numbered_by(inputs.layout):
            return self.read_for(inputs, parallel, "score")[1]

    def read_validation(self, inputs: Inputs, training: Dataset) -> Dataset:
        with in_validation_data():
            data = self.read(inputs, training.parallel)
        if name := lacking(self.offset_arguments, inputs.offset, inputs.exposure):
            raise ValueError(
                f"{name} is given, so the validation rows need theirs: pass "
                f"eval_set=[dict(X=..., y=..., {name}=...)]"
            )
        if self.outcomes_only(data).y.shape[:-1] != self.outcomes_only(training).y.shape[:-1]:
            raise ValueError("the validation y must have the same columns as the training y")
        return data

    def model(self, ensemble: Ensemble, data: Dataset) -> Model:
        """Return the model of an ensemble that was trained on these rows, as yet with no report."""
        arguments = list(self.offset_arguments)
        return Model(
            task=self.name,
            schema=self.schema,
            ensemble=ensemble,
            report=FitReport(len(ensemble), {}),
            target_names=self.target_names,
            has_text_names=self.has_text_names,
            frame_library=self.frame_library,
            needs_offset=bool(arguments),
            notes={"offset_arguments": arguments} if "exposure" in arguments else {},
            is_centred=self.method == "logitboost",
            estimator=self.estimator,
        )

    def as_predicted(self, responses: Array) -> Array:
        """Return the responses of the user's training rows as the model itself would give them."""
        return responses

    def learn_targets(self, checked: Checked, parallel: ParallelContext) -> Self:
        """Return the task with what the first training rows' targets decide."""
        return replace(self, target_names=checked.target_names or None)

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        """Make `y` float64, and apply any class weights."""
        return checked

    def read_for(
        self, inputs: Inputs, parallel: ParallelContext, purpose: Purpose
    ) -> tuple[Self, Dataset]:
        if inputs.extra:
            raise ValueError(f"eval_set has the unknown key {next(iter(inputs.extra))!r}")
        checked = check_inputs(
            inputs, self.several_targets, self.takes_many_labels, self.target_names
        )
        rows = checked.source.rows
        if not parallel.count(rows):
            raise ValueError("X has no rows (0 samples): there is nothing to learn from")
        checked = checked.without_zero_weights(parallel)
        task = self.learn_targets(checked, parallel) if purpose == "learn" else self
        # Class weights may make more weights zero.
        checked = task.encode_targets(checked, parallel).without_zero_weights(parallel)
        source, kept = checked.source, checked.kept
        with rows_numbered_by(checked.rows):  # as the user counts them, with any of weight zero
            if purpose == "learn":
                task = task.learn_columns(source, parallel)
            elif purpose == "continue":
                task = replace(task, schema=relearn_levels(task.schema, source, parallel))
            table = task.schema.encode(source, task.estimator)
        if purpose == "continue":
            _warn_of_new_levels(task.schema, source, parallel)
        data = Dataset(
            parallel,
            table,
            np.ascontiguousarray(checked.y.T),
            targets.normalise(checked.weight, parallel),
            task.ordered_offsets(checked),
            keys_of(parallel.number_rows(kept, rows, inputs.layout)),
            checked.group_keys,
            exposure=checked.exposure,
            class_factors=checked.class_factors,
        )
        return replace(task, is_trained_on=np.ones(rows, bool) if kept is None else kept), data

    def learn_columns(self, source: Source, parallel: ParallelContext) -> Self:
        schema = infer_schema(
            source,
            self.categorical_features,
            parallel,
            ordinal=self.ranks_levels,
            text=self.text_features,
        )
        has_text_names = all(isinstance(name, str) for name in source.names or [0])
        return replace(self, schema=schema, has_text_names=has_text_names)

    def ordered_offsets(self, checked: Checked) -> Array | None:
        """Return what is added to the scores, in their order and shaped (outputs, rows)."""
        if (offset := checked.offset) is not None:
            names = self.target_names or () if self.classes is None else self.classes.tolist()
            offset = targets.match_offset(offset, checked.offset_names, [*map(str, names)])
        elif checked.exposure is None:
            return None
        if (model := self.known_model) is not None:  # whose loss may have been code, and not saved
            link, outputs = model.ensemble.link, len(model.ensemble.base)
        else:
            link, outputs = (loss := self.objective()).link, loss.outputs or 1
        return np.asarray(total_offset(link, outputs, offset, checked.exposure)).T


def _warn_of_new_levels(schema: Schema, source: Source, parallel: ParallelContext) -> None:
    """Warn of the levels that a warm start cannot learn, since it keeps those of its model."""
    for column, position in zip(schema.columns, schema.match(source), strict=True):
        # Where levels are hashed, new ones are to be expected, and must not be quoted.
        if column.has_levels and not (column.is_free_text or column.codes_by_hash):
            values = find_levels(source.column(position), column.name, parallel)
            levels = map(column.level_of, values)
            if new := [level for level in levels if level not in column.codes]:
                start = f"column {column.name!r} has"
                end = "which a warm start cannot tell apart: to learn them, fit anew"
                saved = f"{start} new levels, {end}"
                warn(f"{start} the new levels {listing(new, 4)}, {end}", saved)
