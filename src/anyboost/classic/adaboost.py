"""AdaBoost: discrete (Freund and Schapire 1997), SAMME (Zhu, Zou, Rosset and Hastie 2009), and
Real and Gentle (Friedman, Hastie and Tibshirani 2000).

With y = ±1 and F = 0 at first, each round of the discrete form

1. weights each row by exp(-yF) (`ExponentialCost`);
2. fits a classifier h to those weights, and stops unless its error e beats chance
   (`_BetterThanChance`);
3. adds ½ log((1 - e) / e) · h to F (`_LogOddsStep`). For K classes, SAMME instead adds
   log((1 - e) / e) + log(K - 1) to the class that h names.

Real and Gentle AdaBoost weight the rows in the same way, for each class against the rest
(`AgainstRestCost`), and fit y by weighted least squares (`_ConfidenceTrees`). Gentle adds that
fit to F, and Real half the log-odds that it stands for.
"""

from dataclasses import dataclass

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.boosting.steps import RoundState
from anyboost.classic.voting import (
    MarginCost,
    VoteStep,
    VotingFitter,
    WeakLearner,
    draw_counts,
    relative_exp,
)
from anyboost.data.table import Dataset
from anyboost.learners.base import SimpleLearner, Targets, Term
from anyboost.learners.sklearn_adapter import AdapterFitter, AdapterTerm, Learner, Matrix, tags_of
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.parallel import portable
from anyboost.parallel.random import derive
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

VARIANTS = ("discrete", "real", "gentle")

_DRAWS = 25  # an unlucky resample is not the end of a fit
_ROUNDING = 1e-12  # the new weights leave the latest classifier at chance, give or take this
_LEAST_ERROR = 1e-16  # so that a perfect classifier's coefficient is finite
_SMOOTHING = 0.5  # added to each class's weight in a leaf, where the average row weighs one


def adaboost(classes: int, variant: str, weak: WeakLearner, learning_rate: float) -> Method:
    """Return the parts of one run."""
    if variant == "discrete":
        voting = SimpleLearner(_BetterThanChance, classes=classes, weak=weak)
        return Method(ExponentialCost(classes), voting, _LogOddsStep(learning_rate), from_zero=True)
    fitter = _ConfidenceTrees if isinstance(weak.model, TreeSettings) else _ConfidenceAdapter
    log_odds = variant == "real"
    rated = SimpleLearner(fitter, weak=weak.model, resample=weak.resample, log_odds=log_odds)
    return Method(AgainstRestCost(classes), rated, _ConfidenceStep(learning_rate), from_zero=True)


class ExponentialCost(MarginCost):
    """exp(-yF), and SAMME's form of it for more classes."""

    name = "exponential"
    _multiclass_link = "softmax"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.link = "half_logit" if classes == 2 else self._multiclass_link

    def exponents(self, data: Dataset, scores: Array) -> Array:
        return (0 if len(scores) == 1 else scores.mean(axis=0)) - self.true_scores(data, scores)

    def values(self, data: Dataset, scores: Array) -> Array:
        return portable.exp(np.minimum(self.exponents(data, scores), self.largest_exponent))

    def row_weights(self, data: Dataset, scores: Array) -> Array:
        return relative_exp(self.exponents(data, scores))


class _BetterThanChance(VotingFitter):
    """Ends the fit after a perfect classifier, or at one that is no better than chance."""

    def choose(self, weights: Array, seed: int) -> Term | None:
        if self.error == 0:
            return None
        for draw in range(_DRAWS if self.voter.resamples else 1):
            term = super().choose(weights, derive(seed, draw))
            if self.error < 1 - 1 / self.classes - _ROUNDING:
                return term
        return None


class _LogOddsStep(VoteStep):
    """The line search of the exponential cost, in closed form."""

    def coefficient(self, fitter: VotingFitter, earlier_rounds: int) -> float:
        error = max(fitter.error, _LEAST_ERROR)
        full = portable.log((1 - error) / error * (fitter.classes - 1))
        return self.learning_rate * (full / 2 if fitter.classes == 2 else full)


class AgainstRestCost(ExponentialCost):
    """The cost of Real and Gentle AdaBoost: exp(-yF) for each class against the rest."""

    _multiclass_link = "against_rest"

    def true_votes(self, data: Dataset, outputs: int) -> Array:
        return 2.0 * (super().true_votes(data, outputs) > 0) - 1

    def exponents(self, data: Dataset, scores: Array) -> Array:
        return -self.true_votes(data, len(scores)) * scores


class _ConfidenceTrees(TreeFitter):
    """Confidence-rated votes (Schapire and Singer 1999) from a tree for each output.

    They are half the log-odds (Real AdaBoost) with `log_odds`, and otherwise means of y (Gentle).
    """

    def __init__(
        self, data: Dataset, targets: Targets, weak: TreeSettings, resample: bool, log_odds: bool
    ) -> None:
        self._gradient, self._log_odds = targets.gradient, log_odds
        self._signed, self._weights = np.zeros((2, *targets.gradient.shape))
        selected = np.ones(len(data), bool) if resample else None
        super().__init__(data, Targets(self._signed, self._weights, selected), weak)

    def fit(self, seed: int) -> TreeTerm:
        np.abs(self._gradient, out=self._weights)
        if self.targets.selected is not None:
            for output, weights in enumerate(self._weights):
                weights[:] = draw_counts(self.data, weights, derive(seed, output))
            self._weights.any(axis=0, out=self.targets.selected)
        np.copysign(self._weights, self._gradient, out=self._signed)
        term = TreeTerm(self.grower.grow(seed))
        self.sum_leaves()
        deficit, total = self.sums.sum(axis=3).transpose(2, 0, 1)  # W₋ - W₊, and W₋ + W₊
        if self._log_odds:
            # This is ½ log((W₊ + s) / (W₋ + s)).
            values = portable.arctanh(-deficit / (total + 2 * _SMOOTHING))
        else:
            values = (-deficit / np.maximum(total, 1e-300)).clip(-1, 1)
        self.set_values(term, values)
        return term


class _ConfidenceAdapter(AdapterFitter):
    """The same, from a scikit-learn estimator for each output."""

    def __init__(
        self, data: Dataset, targets: Targets, weak: Learner, resample: bool, log_odds: bool
    ) -> None:
        super().__init__(data, targets, weak, resample)
        if tags_of(weak).estimator_type == "classifier" and not hasattr(weak, "predict_proba"):
            raise ValueError(
                f"learner={type(weak).__name__} has no predict_proba, which this variant "
                "needs: use variant='discrete'"
            )
        # As if all the rows were in one leaf.
        self._shrinkage = len(data) / (len(data) + 2 * _SMOOTHING) if log_odds else None

    def fit(self, seed: int) -> "ConfidenceTerm":
        models = [
            self.fit_copy(np.where(np.signbit(slope), 1, -1), np.abs(slope), derive(seed, output))
            for output, slope in enumerate(self.targets.gradient)
        ]
        return ConfidenceTerm(self.design, models, shrinkage=self._shrinkage)


@dataclass(kw_only=True)
class ConfidenceTerm(AdapterTerm):
    """The confidence-rated votes of scikit-learn estimators that were fitted to ±1."""

    shrinkage: float | None  # of the mean before it becomes log-odds; None keeps the mean
    kind = "estimator_confidences"

    def outputs(self, matrix: Matrix) -> Array:
        means = np.array([
            model.predict_proba(matrix) @ np.asarray(model.classes_, float)
            if hasattr(model, "predict_proba")
            else np.ravel(model.predict(matrix))
            for model in self.models
        ]).clip(-1, 1)  # fmt: skip
        if np.isnan(means).any():
            raise ValueError(f"the learner {type(self.models[0]).__name__} predicted NaN")
        return means if self.shrinkage is None else portable.arctanh(means * self.shrinkage)


class _ConfidenceStep(VoteStep):
    """Shrinks the votes. A round's recorded coefficient is the size of its largest vote."""

    def take(self, term: Term, state: RoundState) -> Term | None:
        data, gradient = state.data, state.targets.gradient
        term.scale(self.learning_rate)
        votes = state.direction(term)
        wrong = np.abs(gradient) * ((votes > 0) != np.signbit(gradient))
        self.errors.append(float(data.parallel.sum(wrong).mean()) / data.total_rows)
        self.coefficients.append(float(data.parallel.peaks(votes).max()))
        return term if self.coefficients[-1] > 0 else None
