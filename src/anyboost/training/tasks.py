"""Regression and classification: how each reads its targets, and which loss it has."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import frames, limits, targets
from anyboost.data.errors import in_validation_data
from anyboost.data.inference import infer_schema, relearn_levels
from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.losses.protocol import is_custom
from anyboost.losses.registry import classification_loss, regression_loss
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.model.values import NotSaved
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import keys_of
from anyboost.training import diagnostics
from anyboost.training.config import Config
from anyboost.training.inputs import Checked, Inputs, check_inputs, rows_numbered_by
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing


class LearningTask:
    """Turns the arguments of `fit` into datasets.

    The first rows that it reads decide the schema and the classes, unless a model gives them.
    """

    several_targets = many_labels = False  # what a y of several columns may be
    schema: Schema
    is_trained_on: Array  # for each of the first rows: whether its weight is above zero
    class_factors = np.ones(1)  # the class weights of the rows that it read last

    def __init__(self, config: Config, model: Model | None = None) -> None:
        self.config, self._model, self._is_learning = config, model, model is None
        self.is_resuming = False  # if set, the next rows that it reads are to be trained on
        self.classes = None if model is None else model.classes
        self._frame_library = None if model is None else model.frame_library
        if model is not None:
            self.schema, self._has_text_names = model.schema, model.has_text_names

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def loss(self, config: Config) -> Objective:
        """A new objective."""
        raise NotImplementedError

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        """Make `y` float64, and apply any class weights."""
        return checked

    def further_metrics(self, loss: Objective) -> tuple[str, ...]:
        """Those that people look for beside the loss's own, the most familiar first."""
        return ()

    def can_score(self, data: Dataset, rows: Array) -> bool:
        """Whether these rows, a mask, would be enough to train or to validate on."""
        return True

    def outcomes_only(self, data: Dataset) -> Dataset:
        """Return the rows without any part of `y` that is known before the outcome."""
        return data

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        inputs.warn_if_shuffled()
        self._frame_library = self._frame_library or frames.library_of(inputs.X)
        with rows_numbered_by(inputs.layout):
            data = self._dataset(inputs, parallel)
        self._is_learning = self.is_resuming = False
        return data

    def read_validation(self, inputs: Inputs, training: Dataset) -> Dataset:
        with in_validation_data():
            data = self.read(inputs, training.parallel)
        if training.offset is not None and data.offset is None:
            raise ValueError(
                "offset is given, so the validation rows need theirs: pass "
                "eval_set=[dict(X=..., y=..., offset=...)]"
            )
        if self.outcomes_only(data).y.shape[:-1] != self.outcomes_only(training).y.shape[:-1]:
            raise ValueError("the validation y must have the same columns as the training y")
        return data

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        return Model(
            task=self.config.task,
            schema=self.schema,
            ensemble=ensemble,
            report=report,
            classes=self.classes,
            has_text_names=self._has_text_names,
            frame_library=self._frame_library,
            needs_offset=data.offset is not None,
            is_centred=self.config.method == "logitboost",
            estimator=self.config.estimator,
        )

    def as_predicted(self, responses: Array) -> Array:
        """Those of the user's training rows, less anything that only training adds to a score."""
        return responses

    def _dataset(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        if inputs.extra:
            raise ValueError(f"eval_set has the unknown key {next(iter(inputs.extra))!r}")
        checked, config = check_inputs(inputs, self.several_targets, self.many_labels), self.config
        rows = checked.source.rows
        if not parallel.count(rows):
            raise ValueError("X has no rows (0 samples): there is nothing to learn from")
        checked = self.encode_targets(checked.without_zero_weights(parallel), parallel)
        checked = checked.without_zero_weights(parallel)  # class weights may have made more
        with rows_numbered_by(checked.rows):  # as the user counts them, with any of weight zero
            if self._is_learning:
                self.is_trained_on = np.ones(rows, bool) if checked.kept is None else checked.kept
                finds_text = config.has_extras or config.method != "gradient"
                text = config.fill(text_features=finds_text).text_features
                # A line through ranks would space the levels evenly, but a constraint needs them.
                self.schema = infer_schema(
                    checked.source,
                    config.categorical_features,
                    parallel,
                    ordinal=config.has_trees or config.monotone_constraints is not None,
                    text=text,
                )
                self._has_text_names = all(isinstance(n, str) for n in checked.source.names or [0])
            if self.is_resuming:
                self.schema = relearn_levels(self.schema, checked.source, parallel)
            table = self.schema.encode(checked.source, config.estimator)
        if self.is_resuming:
            diagnostics.check_no_new_levels(self.schema, checked.source, parallel)
        return Dataset(
            parallel,
            table,
            np.ascontiguousarray(checked.y.T),
            targets.normalise(checked.weight, parallel),
            None if checked.offset is None else self._widen(checked.offset).T,
            keys_of(parallel.number_rows(checked.kept, rows, inputs.layout)),
            checked.group_keys,
        )

    def _widen(self, offset: Array) -> Array:
        if self._model is not None:
            return LINKS[self._model.ensemble.link].widen(offset, len(self._model.ensemble.base))
        loss = self.loss(self.config)
        return LINKS[loss.link].widen(offset, loss.outputs or 1)


class Regression(LearningTask):
    several_targets = True

    def loss(self, config: Config) -> Objective:
        return regression_loss(config.loss, config.quantile)

    def further_metrics(self, loss: Objective) -> tuple[str, ...]:
        return () if loss.quantiles else ("r2", "rmse", "mae")

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        y = targets.as_numbers(checked.y, "y", checked.rows)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if not isinstance(self.config.loss, NotSaved):  # calibrating needs no loss
            self.loss(self.config).check(y, checked.rows)
        return replace(checked, y=y)


class Classification(LearningTask):
    """With many labels, training sees several targets and no `classes`, as in regression."""

    def __init__(self, config: Config, model: Model | None = None) -> None:
        super().__init__(config, model)
        self.many_labels = config.method == "gradient"
        if model is not None and model.link.is_multilabel:
            self.classes = None

    def loss(self, config: Config) -> Objective:
        return classification_loss(config.loss, self.class_count)

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        model = super().model(ensemble, report, data)
        return model if data.y.ndim == 1 else replace(model, classes=np.arange(len(data.y)))

    def further_metrics(self, loss: Objective) -> tuple[str, ...]:
        return "auc", "accuracy", "log_loss"

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if not self._is_learning and (checked.y.ndim == 2) != (self.classes is None):
            raise ValueError("y must have the same columns as the y of the training rows")
        encode = self._encode_labels if checked.y.ndim == 2 else self._encode_classes
        checked = encode(checked, parallel)
        if is_custom(self.config.loss):
            self.loss(self.config).check(checked.y, checked.rows)
        return checked

    def _encode_labels(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self.config.class_weight is not None:
            raise ValueError("class_weight cannot work with many labels: use sample_weight")
        return replace(checked, y=targets.as_indicators(checked.y, checked.rows))

    def _encode_classes(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self.classes is None:
            self.classes = targets.find_classes(checked.y, parallel, checked.rows)
            if self.config.loss == "ordinal" or getattr(self.config.loss, "link", "") == "ordinal":
                self.classes = targets.in_order(self.classes, [*checked.class_order], parallel)
            if len(self.classes) == 1:
                only = self.classes.tolist()[0]
                warnings.warn(f"y has one class, so every prediction is {only!r}", stacklevel=2)
        limits.check_scores_fit(len(checked.y), len(self.classes))
        y = targets.number_labels(checked.y, self.classes, "y", checked.rows)
        weight = checked.weight
        if self.config.class_weight is not None:
            labels, weight = y.astype(np.uint16), np.ones(len(y)) if weight is None else weight
            self.class_factors = self._class_weights(labels, weight, parallel)
            weight = weight * self.class_factors[labels]
        return replace(checked, y=y, weight=weight)

    def _class_weights(self, labels: Array, weight: Array, parallel: ParallelContext) -> Array:
        assert self.classes is not None
        classes, given = self.classes.tolist(), self.config.class_weight
        if not isinstance(given, Mapping):  # "balanced"
            totals = parallel.sum(weight, labels, len(classes))
            return totals.max() / np.where(totals > 0, totals, np.inf)
        unknown = [label for label in given if label not in classes]
        # A fold may lack a class; a key is a mistake only if some class then has no weight.
        if unknown and not all(label in given for label in classes):
            raise ValueError(f"class_weight names {listing(unknown)}, but y has {listing(classes)}")
        weights = [given.get(label, 1.0) for label in classes]
        return np.asarray(targets.as_weights(weights, len(classes), "class_weight"))
