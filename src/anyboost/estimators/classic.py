"""The estimators of the classic methods, whose algorithms are in `anyboost.classic`."""

from typing import Any

import numpy as np

from anyboost.classic import adaboost, logitboost
from anyboost.estimators import allowed
from anyboost.estimators.base import delegate
from anyboost.estimators.classifier import Classifier
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.parameters import estimator_class, like, parameter
from anyboost.model.model import Model
from anyboost.utils.arrays import Array


@estimator_class
class ClassicClassifier(Classifier):
    """The base of the classic methods.

    There is no `class_weight`: a method that fits every training row soon undoes it.
    """

    n_estimators: int | str = parameter(100, allowed.AUTO | allowed.ROUNDS)
    """The most rounds. "auto" finds the best number on held-out rows, and then fits all the
    rows."""

    max_leaves: int | str | None = like(AnyBoost, "max_leaves", default="auto")
    """The most leaves in a tree. None is no limit. "auto" is the paper's number: 2 for AdaBoost and
    DOOM II, 20 for LogitBoost, and no limit for Arc-x4 or if `max_depth` is given."""

    max_depth: int | str | None = like(AnyBoost, "max_depth", default="auto")
    """The greatest depth of a tree. "auto" and None are no limit."""

    min_samples_leaf: int | str = like(AnyBoost, "min_samples_leaf", default=1)
    """The fewest rows in a leaf, whatever their weights."""

    max_bins: int = like(AnyBoost, "max_bins", default=255)
    early_stopping_rounds: int | None = like(AnyBoost, "early_stopping_rounds", default=None)
    validation_fraction: float | str = like(AnyBoost, "validation_fraction", default="auto")
    """The share of the rows to hold out, when validation rows are needed and none are given. "auto"
    is 0.2."""


@estimator_class
class VotingClassifier(ClassicClassifier):
    """The base of the methods whose model is a vote of classifiers.

    Attributes
    ----------
    errors_ : ndarray of shape (rounds,)
        Each round's weighted error on the training rows.
    coefficients_ : ndarray of shape (rounds,)
        Each round's weight in the vote. For Real and Gentle AdaBoost, this is its largest vote.
    """

    learner: Any = parameter("tree", allowed.checked_later("'tree' or a scikit-learn classifier"))
    """What each round fits. A scikit-learn classifier ignores the trees' parameters, and makes a
    model to pickle rather than `save`. Real and Gentle AdaBoost need its `predict_proba`, or a
    regressor."""

    resample: bool = parameter(False, allowed.FLAG)
    """Whether to draw rows by their weights, instead of passing the weights to the learner. A
    learner that takes no weights always gets drawn rows."""

    margins = delegate(Model.margins)
    staged_margins = delegate(Model.staged_margins)

    def margin_distribution(self, X: Any, y: Any) -> tuple[Array, Array]:
        """The distinct margins in ascending order, and the share of rows at or below each."""
        margins, counts = np.unique(self.margins(X, y), return_counts=True)
        return margins, counts.cumsum() / counts.sum()


@estimator_class
class AdaBoostClassifier(VotingClassifier):
    """AdaBoost: each round's classifier concentrates on the rows that the vote so far gets wrong.

    The learner is a stump unless `max_leaves`, `max_depth` or `learner` says otherwise.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from anyboost import AdaBoostClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = AdaBoostClassifier(n_estimators=20).fit(X, y)
    >>> model.errors_.shape
    (20,)
    """

    variant: str = parameter("discrete", allowed.one_of(*adaboost.VARIANTS))
    """What a classifier casts: a vote for one class under "discrete", half the log-odds under
    "real", and a difference of probabilities under "gentle". With more than two classes, "discrete"
    is SAMME, and the others take each class against the rest."""

    learning_rate: float | str = like(AnyBoost, "learning_rate", default=1.0)
    """Each round's vote is multiplied by this."""

    warm_start: bool = like(AnyBoost, "warm_start", default=False)

    method = "adaboost"


@estimator_class
class ArcX4Classifier(VotingClassifier):
    """Breiman's Arc-x4: an unweighted vote of classifiers, fitted to resampled rows.

    A row is drawn more often the more of the earlier classifiers missed it. The learner is a
    fully grown tree unless `max_leaves`, `max_depth` or `learner` says otherwise.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from anyboost import ArcX4Classifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ArcX4Classifier(n_estimators=10).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    """

    n_estimators: int | str = like(ClassicClassifier, "n_estimators", default=50)
    resample: bool = like(VotingClassifier, "resample", default=True)
    warm_start: bool = like(AnyBoost, "warm_start", default=False)

    method = "arc_x4"


@estimator_class
class DoomIIClassifier(VotingClassifier):
    """DOOM II, for two classes: a vote that stands up to wrong labels.

    It gives up on rows that are far on the wrong side. The learner is a stump unless
    `max_leaves`, `max_depth` or `learner` says otherwise.

    Attributes
    ----------
    steepness_ : float
        The steepness that was used.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from anyboost import DoomIIClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = DoomIIClassifier(n_estimators=50, steepness=4).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    """

    n_estimators: int | str = like(ClassicClassifier, "n_estimators", default=500)
    steepness: float | str = parameter("auto", allowed.POSITIVE)
    """The λ of the cost, 1 - tanh(λ * margin). "auto" tries 2, 4, 7, 12 and 20 on the validation
    data or on held-out rows, and keeps the best."""

    learning_rate: float | str = like(AnyBoost, "learning_rate", default=0.05)
    """Each later classifier's weight in the vote, where the first has 1."""

    method = "doom2"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@estimator_class
class LogitBoostClassifier(ClassicClassifier):
    """LogitBoost: Newton steps on the log loss, until the training loss has converged.

    Trees have 20 leaves by default. On noisy data, stop early with `n_estimators="auto"`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from anyboost import LogitBoostClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LogitBoostClassifier(n_estimators=20).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    """

    variant: str = parameter("classic", allowed.one_of(*logitboost.VARIANTS))
    """The variant "classic" fits a tree for each class to a clipped response, and "robust" does so
    with no clipping. "abc" pairs each class with a base class, and "aoso" fits one tree in which
    each node has a pair of classes of its own. The last three differ only for more than two
    classes."""

    n_estimators: int | str = like(ClassicClassifier, "n_estimators", default=10_000)
    learning_rate: float | str = like(AnyBoost, "learning_rate", default=0.1)
    """The shrinkage, by which each term is multiplied."""

    reg_lambda: float | str = like(AnyBoost, "reg_lambda", default=0.0)
    """The L2 penalty, which is added to a leaf's Hessian sum."""

    subsample: float | str = like(AnyBoost, "subsample", default=1.0)
    """Each row's chance of being in a round's sample."""

    colsample: float | str = like(AnyBoost, "colsample", default=1.0)
    """The share of the columns that each tree may use."""

    warm_start: bool = like(AnyBoost, "warm_start", default=False)
    checkpoint: Any = like(AnyBoost, "checkpoint", default=None)

    method = "logitboost"
