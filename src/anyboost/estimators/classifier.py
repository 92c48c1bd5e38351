"""What all classifiers share, and the general one."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from anyboost import scoring
from anyboost.auto.threshold import METRICS
from anyboost.data.schema import Absent
from anyboost.estimators import allowed
from anyboost.estimators.base import Estimator, delegate
from anyboost.estimators.general import AnyBoostOrGlassBox
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.model.content import check_threshold
from anyboost.model.model import Model
from anyboost.tasks.classification import check_positive_is_evident
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only


@estimator_class
class Classifier(ClassifierMixin, Estimator):
    """The base of all classifiers.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted, in the order of the columns of `predict_proba`.
    threshold_ : float or None
        The threshold that `predict` applies to what `predict_proba` gives, if there is one.
    """

    threshold: float | str | None = parameter(None, allowed.one_of(*METRICS) | allowed.FRACTION)
    """With two classes, the probability from which `predict` gives the positive one. It is meant
    apart from any `class_weight`. A metric's name chooses the threshold that is best for that
    metric on the validation data, or else on held-out folds, which take up to five more runs. None
    predicts the likelier class."""

    pos_label: Any = parameter(None, allowed.checked_later("None or a label"))
    """With two classes, the positive one, of which the threshold, monotone constraints, offsets,
    raw scores, SHAP values and reasons speak. None is the second of `classes_`."""

    task = "classification"
    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"offset": True}

    @property
    def threshold_(self) -> float | None:
        """The threshold that `predict` applies to what `predict_proba` gives."""
        return self.model_.cutoff

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A `threshold` that is a number or None needs no new fit."""
        threshold = params.get("threshold", "")
        if not self.__sklearn_is_fitted__() or isinstance(threshold, str):
            return super().set_params(**params)
        model, label = self._model, params.get("pos_label", self.pos_label)
        check_threshold(threshold, model.classes, model.link)
        if threshold is not None and (classes := model.ranked_classes) is not None:
            if label is None:
                check_positive_is_evident(classes)
            elif label != (positive := classes.tolist()[1]):
                warn_only(f"pos_label={label!r} needs a new fit: until then it is {positive!r}")
        super().set_params(**params)
        model.threshold = threshold
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy."""
        return self.reduce_rows(scoring.score, Inputs(X, y, sample_weight, offset))

    def decision_function(self, X: Any, *, offset: Any = None, absent: Absent = "error") -> Array:
        """The scores as scikit-learn reads them: one for each class, or of two, for the second.

        They are the model's own, except that ordered classes, which share one score, get the
        logarithms of their probabilities.
        """
        if self._shares_a_score():
            return _logarithms(self.predict_proba(X, offset=offset, absent=absent))
        return self.call_model(Model.decision_function, X, offset=offset, absent=absent)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `decision_function` would give after each round."""
        if self._shares_a_score():
            return map(_logarithms, self.staged_predict_proba(X, offset=offset))
        return self.call_model(Model.staged_decision_function, X, offset=offset)

    scorecard = delegate(Model.scorecard)
    predict_proba = delegate(Model.predict_proba)
    predict_proba_row = delegate(Model.predict_proba_row)
    raw_scores = delegate(Model.raw_scores)
    staged_predict_proba = delegate(Model.staged_predict_proba)

    def _shares_a_score(self) -> bool:
        """Return whether the classes are ordered. A file without ranks gives what it always did."""
        return self.model_.link.is_ordinal and self.model_.class_ranks is not None


def _logarithms(probabilities: Array) -> Array:
    return np.log(probabilities.clip(1e-300))


@estimator_class
class AnyBoostClassifier(Classifier, AnyBoostOrGlassBox):
    """Gradient boosting for labels of any type, or for many at once as a 2-D `y` of 0 and 1.

    It takes a table as it is, with categories, text, dates and missing values, and finds its own
    number of rounds. Naming a `growth` gives the plain textbook booster instead, in which each
    "auto" takes the plain value that is given below.

    Examples
    --------
    >>> from anyboost import AnyBoostClassifier
    >>> X = {"calls": [0, 1, 6, 9] * 25, "plan": ["basic", "plus"] * 50}
    >>> model = AnyBoostClassifier().fit(X, ["stays", "stays", "leaves", "leaves"] * 25)
    >>> model.predict({"calls": [8], "plan": ["plus"]}).tolist()
    ['leaves']
    """

    loss: Any = parameter("auto", allowed.checked_later("a name, Loss or function"))
    """The loss to minimise: "log_loss", which "auto" means, "exponential" for two classes,
    "ordinal" for ordered classes, or your own."""

    class_weight: Any = parameter(
        None, allowed.one_of(None, "balanced") | allowed.instance("a dict by class", Mapping)
    )
    """Each class's weight, which multiplies `sample_weight`. "balanced" gives every class the same
    total."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
