"""Classification: two classes or more, ordered ones, or many labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import limits, targets
from anyboost.data.sources.values import level_text
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.protocol import is_custom
from anyboost.losses.registry import classification_loss
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Task
from anyboost.tasks.inputs import Checked
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn, warn_only
from anyboost.utils.text import listing

# Pairs of labels of which the second is plainly the positive one.
_EVIDENT = ("0/1", "-1/1", "false/true", "no/yes", "n/y", "negative/positive", "neg/pos")
# As a name, a function or a scorer, unless that says itself which classes it means.
_ONE_SIDED = re.compile(
    r"\b(f1|f2|fbeta|jaccard|recall|(average_)?precision)(_score)?\b"
    r"(?!.*(pos_label=|average=(?!'?binary)))"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Classification(Task):
    """With many labels, training sees several targets and no `classes`, as in regression."""

    name = "classification"

    class_weight: Mapping[object, float] | str | None = None
    pos_label: object = None

    has_declared_order: bool = False
    is_order_in_doubt: bool = False  # see `auto.class_order`

    @property
    def takes_many_labels(self) -> bool:
        return self.method == "gradient"

    def objective(self) -> Objective:
        return classification_loss(self.loss, self.class_count)

    def further_metrics(self) -> tuple[str, ...]:
        return ("auc",)

    def without_class_weights(self) -> Self:
        return replace(self, class_weight=None)

    def model(self, ensemble: Ensemble, data: Dataset) -> Model:
        model = super().model(ensemble, data)
        if self.classes is None:
            return replace(model, classes=np.arange(len(data.y)))
        classes, ranks = targets.sort_classes(self.classes)
        if model.link.is_ordinal or (np.diff(ranks) < 0).any():
            model.class_ranks = ranks
        if (factors := data.class_factors) is not None and len(factors) == 2 and factors.all():
            model.weight_ratio = float(factors[1] / factors[0])
        return replace(model, classes=classes)

    def as_predicted(self, responses: Array) -> Array:
        if self.classes is None or responses.ndim == 1:
            return responses
        return responses[:, targets.sort_classes(self.classes)[1]]

    def check_positive(self, uses_scores: bool, threshold: object, eval_metric: object) -> None:
        """Refuse a `pos_label` that cannot hold. Without one, say which class is taken.

        `uses_scores` says whether a constraint or an offset refers to the raw scores.
        """
        label = self.pos_label
        if self.classes is None or len(self.classes) != 2:
            if label is not None and self.class_count != 1:
                raise ValueError("pos_label needs a y of one column and two classes: leave it out")
            return
        classes = self.classes.tolist()
        if label is None:
            matters = uses_scores or _speaks_of_a_class(threshold, eval_metric)
            if matters and not self.has_declared_order:
                check_positive_is_evident(self.classes)
        elif label == classes[0]:
            raise ValueError(f"warm_start needs the pos_label of the first fit, {classes[1]!r}")
        elif label != classes[1]:
            fault = f"pos_label={label!r} is not among the classes of y, {listing(classes)}"
            if self.classes.dtype.kind != "i" or classes != [0, 1]:
                raise ValueError(fault)
            fault += ". If scikit-learn has numbered them, as cross_val_predict does"
            if uses_scores or not isinstance(label, str):
                raise ValueError(f"{fault}, use anyboost.cross_validate, or give y as 0 and 1")
            warn(f"{fault}, the probabilities are right. The positive class is 1")

    def learn_targets(self, checked: Checked, parallel: ParallelContext) -> Self:
        task = super().learn_targets(checked, parallel)
        if checked.y.ndim == 2:
            return task
        classes = targets.find_classes(checked.y, parallel, checked.rows)
        if self.loss == "ordinal" or getattr(self.loss, "link", "") == "ordinal":
            classes = targets.in_order(classes, [*checked.class_order], parallel)
            is_declared = any(parallel.allgather(len(checked.class_order)))
            labels = classes.tolist()
            are_codes = labels == [*range(len(labels))] or isinstance(labels[0], str)
            is_in_doubt = are_codes and len(labels) > 2 and not is_declared
            task = replace(task, has_declared_order=is_declared, is_order_in_doubt=is_in_doubt)
        first = classes.tolist()[0]
        if len(classes) == 2 and first == self.pos_label:
            classes = classes[::-1]
        if len(classes) == 1:
            warn_only(f"y has one class, so every prediction is {first!r}")
        return replace(task, classes=classes)

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if (checked.y.ndim == 2) != (self.classes is None):
            raise ValueError("y must have the same columns as the y of the training rows")
        if self.classes is not None:
            limits.check_scores_fit(len(checked.y), len(self.classes))
            y = targets.number_labels(checked.y, self.classes, "y", checked.rows)
            checked = self._weigh_classes(replace(checked, y=y), self.classes.tolist(), parallel)
        elif self.class_weight is None:
            checked = replace(checked, y=targets.as_indicators(checked.y, checked.rows))
        else:
            raise ValueError("class_weight cannot work with many labels: use sample_weight")
        if is_custom(self.loss):
            self.objective().check(checked.y, checked.rows)
        return checked

    def _weigh_classes(self, checked: Checked, classes: list, parallel: ParallelContext) -> Checked:
        if (by_class := self.class_weight) is None:
            return checked
        labels = checked.y.astype(np.uint16)
        weight = np.ones(len(labels)) if checked.weight is None else checked.weight
        if isinstance(by_class, Mapping):
            unknown = [label for label in by_class if label not in classes]
            # A fold may lack a class; a key is a mistake only if some class then has no weight.
            if unknown and not all(label in by_class for label in classes):
                raise ValueError(
                    f"class_weight names {listing(unknown)}, but y has {listing(classes)}"
                )
            listed = [by_class.get(label, 1.0) for label in classes]
            factors = np.asarray(targets.as_weights(listed, len(classes), "class_weight"))
        else:  # "balanced"
            totals = parallel.sum(weight, labels, len(classes))
            factors = totals.max() / np.where(totals > 0, totals, np.inf)
        return replace(checked, weight=weight * factors[labels], class_factors=factors)


def check_positive_is_evident(classes: Array) -> None:
    """Say which of two classes was taken for the positive one, unless their labels say so."""
    if "/".join(str(level_text(label)).lower() for label in classes.tolist()) not in _EVIDENT:
        other, positive = classes.tolist()
        warn(
            f"{positive!r} is taken for the positive class, which thresholds, monotone "
            f"constraints, offsets and metrics speak of: set pos_label={other!r} if you mean that "
            f"one, or pos_label={positive!r} to confirm it"
        )


def _speaks_of_a_class(threshold: object, metrics: object) -> bool:
    """Return whether the threshold or a metric would differ if the two classes changed places."""
    names = [threshold, *(metrics if isinstance(metrics, list | tuple) else [metrics])]
    return isinstance(threshold, float) or any(map(_ONE_SIDED.search, map(repr, names)))
