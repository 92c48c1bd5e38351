"""Link functions: how raw scores become predictions or class probabilities.

Losses and model files hold a link's name. Whatever depends on the link asks `LINKS[name]`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyboost.jit.kernel import Task, kernel
from anyboost.losses.distributions import DISTRIBUTIONS, Distribution
from anyboost.utils.arrays import Array


@dataclass(frozen=True)
class Link:
    """An inverse link function, with what its callers need to know of it."""

    inverse: Callable[[Array], Array]  # of raw scores, shaped (rows, outputs)
    score_unit: str | None = None  # for a chart's axis, if the raw score has a usual name
    gives_classes: bool = False  # probabilities of classes, not a regressor's predictions
    is_identity: bool = False
    is_positive: bool = False  # a prediction is any number above zero
    is_multinomial: bool = False  # a score for each class, of which only differences count
    is_multilabel: bool = False  # a score for each label, of which a row may have any
    is_ordinal: bool = False  # one score, then the constants that cut it into classes
    averages_votes: bool = False  # a score is a mean of votes, so it takes no offset
    vote_range: float = 1.0  # how far a vote of one can move one class's score from another's
    # The outputs are parameters of one target. The first is its location, and takes the offset.
    has_one_target: bool = False
    parts: tuple[str, ...] = ()  # each output's own link, if their number is fixed
    distribution: Distribution | None = None  # whose mean is the prediction

    @property
    def follows_target_unit(self) -> bool:
        """Whether a Hessian under this link can change with the unit of the target."""
        parts = (LINKS[part].follows_target_unit for part in self.parts)
        return self.is_identity or self.is_positive or any(parts)

    @property
    def takes_exposure(self) -> bool:
        """Whether adding to the first score multiplies the prediction."""
        return self.is_positive or self.parts[:1] == ("log",) or self is LINKS["lognormal"]

    def likeliest(self, scores: Array, classes: int) -> Array:
        """Return the position of each row's class, or a 0 or 1 for each label."""
        if self.is_multilabel:
            return scores > 0
        if self.is_ordinal:
            return self.inverse(scores).argmax(axis=1)
        return scores.argmax(axis=1) if scores.shape[1] == classes else scores[:, 0] > 0

    def of_targets(self, values: Array) -> Array:
        """Return the columns of y or of predictions that can be compared, on the first axis."""
        return np.atleast_2d(values)[:1] if self.has_one_target else values

    def widen(self, offset: Array, outputs: int) -> Array:
        """Pad an offset, (rows, columns), with zeros for the outputs that it must not move."""
        is_narrow = self.has_one_target and offset.shape[1] == 1
        return np.pad(offset, [(0, 0), (0, outputs - 1)]) if is_narrow else offset


@kernel
def _apply_sigmoid(task: Task, values: Array) -> None:
    """Apply the sigmoid in place. C's `exp` gives SciPy's `expit` exactly; NumPy's may not."""
    for place in range(len(values)):
        values[place] = 1.0 / (1.0 + math.exp(-values[place]))


def _sigmoid(scores: Array) -> Array:
    values = np.array(scores, np.float64, order="C")
    _apply_sigmoid(values.ravel())()
    return values


def _two_classes(scores: Array) -> Array:
    if scores.shape == (1, 1) and abs(score := scores.item()) < 700:  # sooner than a kernel starts
        return np.array([[1.0 / (1.0 + math.exp(score)), 1.0 / (1.0 + math.exp(-score))]])
    chances = np.empty((len(scores), 2))
    chances[:, 0], chances[:, 1] = -scores[:, 0], scores[:, 0]
    _apply_sigmoid(chances.ravel())()
    return chances


def _softmax(scores: Array) -> Array:
    shares = scores - scores.max(axis=1, keepdims=True)
    np.exp(shares, out=shares)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _ordered_classes(scores: Array) -> Array:
    """Return `labels.Ordinal`'s chances as products, which keep a far class's digits."""
    widths = np.pad(np.exp(scores[:, 1:]), [(0, 0), (1, 0)])
    over = scores[:, :1] - widths.cumsum(axis=1)
    chances = np.ones((len(scores), scores.shape[1] + 1))
    chances[:, 1:] = _sigmoid(over)
    chances[:, :-1] *= _sigmoid(-over)
    chances[:, 1:-1] *= -np.expm1(-widths[:, 1:])
    return chances


def _vote_shares(scores: Array) -> Array:
    """Return each class's share of a mean of ±1 or one-hot votes. They start level."""
    if scores.shape[1] == 1:
        return ((1 + scores * (-1.0, 1.0)) / 2).clip(0, 1)
    return np.where(scores.any(axis=1, keepdims=True), scores, 1 / scores.shape[1])


def _against_rest(scores: Array) -> Array:
    """Turn half the log-odds of each class against the rest into shares that sum to one."""
    return _softmax(-np.logaddexp(0, -2 * scores))


def _link_to_mean(family: Distribution) -> Link:
    return Link(family.mean, has_one_target=True, parts=family.output_links, distribution=family)


def link_of_parameters(parts: Sequence[str]) -> str:
    """Return the name of the link that applies one of these to each output."""
    return "parameters:" + ",".join(parts)


class _LinkTable(dict[str, Link]):
    """The links by name. Those of `link_of_parameters` are made when they are asked for."""

    def __missing__(self, name: str) -> Link:
        parts = tuple(name.removeprefix("parameters:").split(","))
        if name != link_of_parameters(parts) or not {"identity", "log", "sigmoid"} >= set(parts):
            raise KeyError(name)

        def inverse(scores: Array) -> Array:
            pairs = zip(parts, scores.T, strict=True)
            return np.stack([self[part].inverse(column) for part, column in pairs], axis=1)

        link = self[parts[0]] if len(parts) == 1 else Link(inverse)
        return replace(link, has_one_target=True, parts=parts)


LINKS = _LinkTable({
    "identity": Link(lambda scores: scores, is_identity=True),
    "log": Link(np.exp, "log of the prediction", is_positive=True),
    "sigmoid": Link(_sigmoid, "log-odds"),
    "sorted": Link(lambda scores: np.sort(scores, axis=1)),  # quantiles must not cross
    "logit": Link(_two_classes, "log-odds", gives_classes=True),
    "half_logit": Link(lambda scores: _two_classes(2 * scores), gives_classes=True),
    "softmax": Link(_softmax, gives_classes=True, is_multinomial=True),
    "each_logit": Link(_sigmoid, "log-odds", gives_classes=True),  # one against the rest, unscaled
    "multi_logit": Link(_sigmoid, "log-odds", gives_classes=True, is_multilabel=True),
    "ordinal": Link(_ordered_classes, gives_classes=True, is_ordinal=True, has_one_target=True),
    "shares": Link(_vote_shares, gives_classes=True, averages_votes=True),
    "against_rest": Link(_against_rest, gives_classes=True, vote_range=2.0),
    **{name: _link_to_mean(kind()) for name, kind in DISTRIBUTIONS.items()},
})  # fmt: skip
