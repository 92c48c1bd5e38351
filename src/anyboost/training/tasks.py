"""Regression and classification: how each reads its targets, and which loss it has."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import frames, limits, targets
from anyboost.data.errors import in_validation_data
from anyboost.data.schema import Schema
from anyboost.data.schema.inference import infer_schema, relearn_levels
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
from anyboost.tasks.inputs import Checked, Inputs, check_inputs, rows_numbered_by
from anyboost.training import diagnostics
from anyboost.training.config import Config
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing

# As a name, a function or a scorer, unless that says itself which classes it means.
_ONE_SIDED = re.compile(
    r"\b(f1|f2|fbeta|jaccard|recall|(average_)?precision)(_score)?\b"
    r"(?!.*(pos_label=|average=(?!'?binary)))"
)


class LearningTask:
    """Turns the arguments of `fit` into datasets.

    The first rows that it reads decide the schema and the classes, unless a model gives them.
    """

    several_targets = many_labels = False  # what a y of several columns may be
    schema: Schema
    is_trained_on: Array  # for each of the first rows: whether its weight is above zero
    is_order_in_doubt = False  # see `training.class_order`
    class_factors = np.ones(1)  # the class weights of the rows that it read last

    def __init__(self, config: Config, model: Model | None = None) -> None:
        self.config, self._model, self._is_learning = config, model, model is None
        self.is_resuming = False  # if set, the next rows that it reads are to be trained on
        #: In the order of the scores: the positive one last, or ordered ones from the lowest.
        self.classes = None if model is None else model.ranked_classes
        self._target_names = None if model is None else model.target_names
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
            target_names=self._target_names,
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
        checked = check_inputs(inputs, self.several_targets, self.many_labels, self._target_names)
        rows, config = checked.source.rows, self.config
        if self._is_learning:
            self._target_names = checked.target_names or None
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
            None if checked.offset is None else self._widen(checked.offset, checked.offset_names).T,
            keys_of(parallel.number_rows(checked.kept, rows, inputs.layout)),
            checked.group_keys,
        )

    def _widen(self, offset: Array, names: tuple[str, ...]) -> Array:
        outputs = self._target_names or () if self.classes is None else self.classes.tolist()
        offset = targets.match_offset(offset, names, [*map(str, outputs)])
        if self._model is not None:
            return LINKS[self._model.ensemble.link].widen(offset, len(self._model.ensemble.base))
        loss = self.loss(self.config)
        return LINKS[loss.link].widen(offset, loss.outputs or 1)


class Regression(LearningTask):
    several_targets = True

    def __init__(self, config: Config, model: Model | None = None) -> None:
        super().__init__(config, model)
        if model is not None and "loss" in model.report.chosen_params:
            self.config = config.fill(loss=model.report.chosen_params["loss"])

    def loss(self, config: Config) -> Objective:
        loss = self.config.loss if config.is_auto("loss") else config.loss
        return regression_loss(loss, config.quantile)

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        is_first, data = self._is_learning, super().read(inputs, parallel)
        if not is_first or not diagnostics.has_logarithmic_offset(self.loss(self.config), data):
            return data
        finding = "the offset looks like a logarithm, such as that of an exposure"
        are_counts = not parallel.count(np.count_nonzero(data.y % 1))
        # No forecast of a count is negative, so only then is the offset's meaning beyond doubt.
        is_sure = data.offset is not None and parallel.count(np.count_nonzero(data.offset < 0))
        if are_counts and is_sure and self.config.is_auto("loss") and self.config.quantile is None:
            self.config = self.config.fill(loss="poisson")
            advice = 'y holds counts, so they get loss="poisson". Name a loss to choose yourself'
        else:
            advice = (
                'this loss adds it to the prediction: use a log link, such as loss="poisson", '
                '"gamma" or "tweedie"'
            )
        diagnostics.warn(f"{finding}, and {advice}")
        return data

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

    weight_ratio: float | None = None  # see `Model`
    has_declared_order = False

    def __init__(self, config: Config, model: Model | None = None) -> None:
        super().__init__(config, model)
        self.many_labels = config.method == "gradient"
        if model is not None and model.link.is_multilabel:
            self.classes = None

    def loss(self, config: Config) -> Objective:
        return classification_loss(config.loss, self.class_count)

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        model = super().model(ensemble, report, data)
        if self.classes is None:
            return replace(model, classes=np.arange(len(data.y)))
        classes, ranks = targets.sort_classes(self.classes)
        has_ranks = model.link.is_ordinal or (np.diff(ranks) < 0).any()
        ranks_or_none, ratio = ranks if has_ranks else None, self.weight_ratio
        return replace(model, classes=classes, class_ranks=ranks_or_none, weight_ratio=ratio)

    def read(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        is_training, data = self._is_learning or self.is_resuming, super().read(inputs, parallel)
        if is_training:
            self._check_positive(data)
            factors = self.class_factors
            if len(factors) == 2 and factors.all():
                self.weight_ratio = float(factors[1] / factors[0])
        return data

    def as_predicted(self, responses: Array) -> Array:
        if self.classes is None or responses.ndim == 1:
            return responses
        return responses[:, targets.sort_classes(self.classes)[1]]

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

    def _check_positive(self, data: Dataset) -> None:
        """Refuse a `pos_label` that cannot hold; without one, say which class is taken."""
        config, label = self.config, self.config.pos_label
        uses_scores = config.monotone_constraints is not None or data.offset is not None
        if self.classes is None or len(self.classes) != 2:
            if label is not None and self.class_count != 1:
                raise ValueError("pos_label needs a y of one column and two classes: leave it out")
            return
        classes = self.classes.tolist()
        if label is None:
            if (uses_scores or _speaks_of_a_class(config)) and not self.has_declared_order:
                diagnostics.check_positive_is_evident(self.classes)
        elif label == classes[0]:
            raise ValueError(f"warm_start needs the pos_label of the first fit, {classes[1]!r}")
        elif label != classes[1]:
            fault = f"pos_label={label!r} is not among the classes of y, {listing(classes)}"
            if self.classes.dtype.kind != "i" or classes != [0, 1]:
                raise ValueError(fault)
            fault += ". If scikit-learn has numbered them, as cross_val_predict does"
            if uses_scores or not isinstance(label, str):
                raise ValueError(f"{fault}, use anyboost.cross_validate, or give y as 0 and 1")
            diagnostics.warn(f"{fault}, the probabilities are right. The positive class is 1")

    def _encode_labels(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self.config.class_weight is not None:
            raise ValueError("class_weight cannot work with many labels: use sample_weight")
        return replace(checked, y=targets.as_indicators(checked.y, checked.rows))

    def _encode_classes(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self.classes is None:
            self.classes = targets.find_classes(checked.y, parallel, checked.rows)
            if self.config.loss == "ordinal" or getattr(self.config.loss, "link", "") == "ordinal":
                self.classes = targets.in_order(self.classes, [*checked.class_order], parallel)
                self.has_declared_order = any(parallel.allgather(len(checked.class_order)))
                labels = self.classes.tolist()
                are_codes = labels == [*range(len(labels))] or isinstance(labels[0], str)
                self.is_order_in_doubt = (
                    are_codes and len(labels) > 2 and not self.has_declared_order
                )
            if len(self.classes) == 2 and self.classes.tolist()[0] == self.config.pos_label:
                self.classes = self.classes[::-1]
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


def _speaks_of_a_class(config: Config) -> bool:
    """Return whether the threshold or a metric would differ if the two classes changed places."""
    metrics = config.eval_metric
    names = [config.threshold, *(metrics if isinstance(metrics, list | tuple) else [metrics])]
    return isinstance(config.threshold, float) or any(map(_ONE_SIDED.search, map(repr, names)))
