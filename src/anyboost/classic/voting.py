"""What discrete AdaBoost, Arc-x4 and DOOM II share: a weighted vote of weak classifiers.

Each is gradient descent on a cost of the margin (Mason, Baxter, Bartlett and Frean 2000). In a
round the cost weights the rows, the learner fits a classifier to those weights, and the step gives
it a coefficient. Two classes have one score, to which a vote adds ±1. More classes have a score
each, which counts their votes.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from anyboost.boosting.steps import RoundState, Step
from anyboost.data.table import Dataset
from anyboost.jit.exponential import log
from anyboost.jit.kernel import Task, kernel
from anyboost.learners.base import Fitter, Targets, Term, Updater
from anyboost.learners.sklearn_adapter import AdapterFitter, Learner, VoteTerm, tags_of
from anyboost.learners.tree_term import TreeTerm
from anyboost.learners.trees import TreeFitter
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.parallel import portable
from anyboost.parallel.random import scramble, uniform
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

_LEAST_EXPONENT = -300.0  # squares of weights stay normal numbers


def relative_exp(exponents: Array) -> Array:
    """Exponentiate so that each output peaks at one, since margins grow without limit."""
    top = exponents.max(axis=-1, keepdims=True)
    return portable.exp(np.maximum(exponents - top, _LEAST_EXPONENT))


def _vote_table(classes: int) -> Array:
    """Return what a vote for each class adds to the scores, as (outputs, classes)."""
    return np.array([[-1.0, 1.0]]) if classes == 2 else np.eye(classes)


class WeakLearner(NamedTuple):
    """What each round fits: trees with these settings, or a scikit-learn estimator."""

    model: TreeSettings | Learner
    resample: bool  # it gets rows drawn by their weights, instead of the weights


def weak_learner(learner: str | Learner, trees: TreeSettings, resample: bool) -> WeakLearner:
    if isinstance(learner, Learner):
        return WeakLearner(learner, resample)
    if isinstance(learner, str) and learner == "tree":
        return WeakLearner(trees, resample)
    raise ValueError(f"learner must be 'tree' or a scikit-learn classifier; got {learner!r}")


@dataclass
class MarginCost(Objective):
    """A cost of the margin, whose gradient is minus each row's true vote times its weight."""

    classes: int
    metric = "error"
    curvature = "none"
    largest_exponent = 200.0  # so that a cost stays finite

    def prepare(self, data: Dataset) -> int:
        return 1 if self.classes == 2 else self.classes

    def start(self, data: Dataset, scores: Array) -> Array:
        """Return scores that give each class its share, as a baseline. A vote starts at zero."""
        link, votes = LINKS[self.link], data.mean(self.true_votes(data, len(scores)))
        if link.averages_votes:
            return votes
        votes = votes.clip(-1 + 1e-15, 1 - 1e-15)
        return portable.log(votes + 1e-15) if link.is_multinomial else portable.arctanh(votes)

    def row_weights(self, data: Dataset, scores: Array) -> Array:
        """Return the paper's distribution over the rows. It is then scaled to a mean of one."""
        raise NotImplementedError

    def true_votes(self, data: Dataset, outputs: int) -> Array:
        """Return the vote of a classifier that is always right, as (outputs, rows)."""
        return 2 * data.y[None] - 1 if outputs == 1 else data.y == np.arange(outputs)[:, None]

    def true_scores(self, data: Dataset, scores: Array) -> Array:
        """Return each row's score for its own class: yF with two classes."""
        if len(scores) == 1:
            return (2 * data.y - 1) * scores[0]
        return scores[data.y.astype(np.intp), np.arange(len(data))]

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        weights = data.weigh(self.row_weights(data, scores))
        scale = -data.total_rows / np.asarray(data.parallel.sum(weights))[..., None]
        np.multiply(self.true_votes(data, len(scores)), weights * scale, out=gradient)


class VotingFitter(Fitter[Term]):
    """Fits a weak classifier to the weights that a `MarginCost` has put in the gradient.

    A method with its own rule for the round's classifier overrides `choose`.
    """

    voter: "_TreeVoter | _AdapterVoter"
    wrong: Array  # (rows,): where the latest classifier errs
    error = 1.0  # its weighted error

    def __init__(self, data: Dataset, targets: Targets, classes: int, weak: WeakLearner) -> None:
        self.data, self.classes, self._gradient = data, classes, targets.gradient
        if isinstance(weak.model, TreeSettings):
            self.voter = _TreeVoter(data, classes, weak.model, weak.resample)
        else:
            self.voter = _AdapterVoter(data, targets, weak.model, weak.resample)
        self._fitter: Fitter = self.voter

    def fit(self, seed: int) -> Term | None:
        return self.choose(np.abs(self._gradient.sum(axis=0)), seed)

    def choose(self, weights: Array, seed: int) -> Term | None:
        """Return the round's classifier, with a coefficient of one; None ends the fit."""
        term, labels = self.voter.vote(weights, seed)
        self.set_error(labels, weights)
        return term

    def set_error(self, labels: Array, weights: Array) -> None:
        self.wrong = labels != self.data.y
        self.error = float(self.data.parallel.sum(weights * self.wrong)) / self.data.total_rows

    def add_latest(self, term: Term, scores: Array) -> None:
        self._fitter.add_latest(term, scores)

    def updater(self, data: Dataset) -> Updater[Term]:
        return self._fitter.updater(data)


class _TreeVoter(TreeFitter):
    """A classification tree. A stump minimises the weighted 0-1 error.

    Larger trees use the Gini index, as a split that changes no vote may be what later ones need.
    """

    def __init__(self, data: Dataset, classes: int, trees: TreeSettings, resample: bool) -> None:
        self._labels, self._votes = data.y.astype(np.intp), _vote_table(classes)
        self._true_votes, self.resamples = self._votes[:, self._labels], resample
        is_stump = trees.max_leaves == 2 or trees.max_depth == 1
        shape = self._true_votes.shape
        hessian = None if is_stump else np.zeros(shape)
        targets = Targets(np.zeros(shape), hessian, np.ones(len(data), bool) if resample else None)
        super().__init__(data, targets, replace(trees, votes=is_stump), channels=shape[0])

    def vote(self, weights: Array, seed: int) -> tuple[TreeTerm, Array]:
        """Return a term with a coefficient of one, and its class for each training row."""
        targets, classes = self.targets, self._votes.shape[1]
        if targets.selected is not None:
            weights = draw_counts(self.data, weights, seed)
            np.greater(weights, 0, out=targets.selected)
        np.multiply(self._true_votes, weights, out=targets.gradient)
        if targets.hessian is not None:
            targets.hessian[:] = weights
        term = TreeTerm(self.grower.grow(seed))
        leaves, size = self.leaf_of_row[0].astype(np.intp), len(term.forest.leaf_rows)
        totals = self.data.parallel.sum(weights, leaves * classes + self._labels, size * classes)
        winners = totals.reshape(size, classes).argmax(axis=1)
        self.set_values(term, self._votes[:, winners])
        return term, winners[leaves]


class _AdapterVoter(AdapterFitter):
    """A scikit-learn classifier, with the `vote` of `_TreeVoter`."""

    def __init__(self, data: Dataset, targets: Targets, estimator: Learner, resample: bool) -> None:
        super().__init__(data, targets, estimator, resample)
        if tags_of(estimator).estimator_type == "regressor":
            raise ValueError(
                f"learner={type(estimator).__name__} is a regressor, but this method counts votes "
                "for classes: pass a classifier, or use AnyBoostClassifier"
            )

    def vote(self, weights: Array, seed: int) -> tuple[VoteTerm, Array]:
        model = self.fit_copy(self.data.y.astype(np.int64), weights, seed)
        term = VoteTerm(self.design, [model], votes=_vote_table(max(2, len(self.targets.gradient))))
        votes = self.outputs(term)
        return term, votes[0] > 0 if len(votes) == 1 else votes.argmax(axis=0)


class VoteStep(Step):
    """Gives each classifier its coefficient, and records that and its weighted error."""

    def __init__(self, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.errors: list[float] = []
        self.coefficients: list[float] = []

    def records(self) -> dict[str, list[float]]:
        return {"errors_": self.errors, "coefficients_": self.coefficients}

    def coefficient(self, fitter: VotingFitter, earlier_rounds: int) -> float:
        raise NotImplementedError

    def take(self, term: Term, state: RoundState) -> Term | None:
        assert isinstance(state.fitter, VotingFitter)
        self.errors.append(state.fitter.error)
        self.coefficients.append(self.coefficient(state.fitter, state.earlier_rounds))
        term.scale(self.coefficients[-1])
        return term


@kernel
def _arrive(
    task: Task, keys: Array, rates: Array, seed: int, horizon: float, counts: Array, times: Array
) -> None:
    """Count each row's arrivals up to the horizon, and note as many times as there is room for.

    keys, rates: (rows,), each row's random key and share of the weight.
    counts: (rows,), filled with the numbers of arrivals. times: any length, filled with theirs.
    """
    noted = 0
    for row in range(len(keys)):
        key, count = np.int64(scramble(keys[row] ^ seed)), 0
        time = -log(uniform(key, 0)) / rates[row]
        while time <= horizon:
            if noted < len(times):
                times[noted] = time
            noted, count = noted + 1, count + 1
            time -= log(uniform(key + count * 0x9E3779B9, 0)) / rates[row]
        counts[row] = count


def draw_counts(data: Dataset, weights: Array, seed: int) -> Array:
    """Count how often each row comes up in a weighted bootstrap.

    Each row arrives again and again at random (a Poisson process), at a rate that is its weight.
    The first n arrivals among all the rows are n independent draws.
    """
    draws = len(data)
    horizon = draws + 8 * math.sqrt(draws) + 30  # too few arrive with a chance below 1e-14
    counts, times = np.zeros(draws), np.empty(int(3 * horizon))
    _arrive(data.keys, weights / data.parallel.sum(weights), seed, horizon, counts, times)()
    rows = np.arange(draws).repeat(counts.astype(np.intp))
    times = times[: len(rows)]
    return np.bincount(rows, times <= np.partition(times, draws - 1)[draws - 1], draws)
