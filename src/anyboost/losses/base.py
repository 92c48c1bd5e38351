"""The interface between the boosting loop and a loss function, and its default line search."""

import copy
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.kernel import Kernel
from anyboost.utils.arrays import Array

# What a loss's second derivative is good for.
Curvature = Literal[
    "none",  # it has no useful one
    "unit",  # it is the row's weight, and is never asked for
    "safe",  # a tree's Newton step is safe within `largest_step`
    "unsafe",  # each Newton step must be checked for overshooting
    "weights",  # it is safe, and also weights the learner's rows under every other step
]
_TOLERANCE = 1e-13
_MOST_STEPS = 300


class Leaves(NamedTuple):
    """A partition of the training rows, such as a tree makes."""

    of_row: Array  # (rows,): each row's leaf
    size: int  # more than any leaf's number
    selected: Array | None = None  # (rows,): the round's sample; None is every row
    reg_lambda: float = 0.0  # for leaves that take a Newton step of their own
    hides_rows: bool = False  # whether to round a value that would give one row's target away

    @classmethod
    def root(cls, data: Dataset) -> Self:
        return cls(np.zeros(len(data), np.uint16), 1)

    def sum(self, data: Dataset, values: Array) -> Array:
        """Return each leaf's sum of the selected rows' values, which have rows on the last axis."""
        return data.parallel.sum(only(self.selected, values), self.of_row, self.size)


class Objective:
    """A loss function over whole arrays, with what the loop needs to minimise it.

    A subclass sets `name` and defines `values` and `derivatives`; the rest has defaults. Scores
    and derivatives are shaped (outputs, rows). A fit works on its own copy, so an objective may
    keep state from `prepare` and `refresh`.
    """

    name: str
    link = "identity"  # a key of `links.LINKS`
    metric = "loss"  # the default on validation data
    curvature: Curvature = "safe"
    default_step: str | None = None  # for trees, if the method's paper has one
    couples_rows = False  # a row's loss depends on others, so folds cannot be scored together
    is_listwise = False  # it weighs whole queries by NDCG, and needs a grade for every row
    largest_step = np.inf  # no leaf moves a score further than this
    newton_factor = 1.0  # multiplies each Newton step, such as (K - 1) / K for K classes
    quantiles: tuple[float, ...] = ()  # the levels that it estimates, if it is a quantile loss

    # A loss works these out, and does not declare them.
    reach: Array | float = np.inf  # how far a search may go along each output
    outputs: int | None = None  # if the loss chooses, and not the shape of y
    score_units: Array | None = None  # (outputs,), if the latest derivatives are by scores / units

    @property
    def has_hessian(self) -> bool:
        return self.curvature != "none"

    def check(self, y: Array, rows: Array | None) -> None:
        """Raise if the targets are outside the loss's domain; see `targets.reject` for `rows`."""

    def prepare(self, data: Dataset) -> int:
        """Get ready to train on these rows, and return the number of outputs."""
        return len(np.atleast_2d(data.y))

    def refresh(self, data: Dataset, scores: Array) -> None:
        """Update any state before a round."""

    def values(self, data: Dataset, scores: Array) -> Array:
        """Return each row's loss, unweighted, with rows on the last axis."""
        raise NotImplementedError

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        """Fill in the weighted gradient and, if asked, the weighted Hessian, never negative."""
        raise NotImplementedError

    def gradient_at(self, data: Dataset, scores: Array) -> Array:
        """Return the gradient outside any round, from a copy, so that no state of a fit changes."""
        probe, gradient = copy.copy(self), np.zeros(scores.shape)
        probe.prepare(data)
        probe.refresh(data, scores)
        # With the information, no output's unit is left in the gradient.
        information = None if probe.score_units is None else np.empty(scores.shape)
        probe.derivatives(data, scores, gradient, information)
        return gradient

    def mean(self, data: Dataset, scores: Array) -> float:
        """Return the weighted mean of the loss."""
        return float(np.mean(data.mean(self.values(data, scores))))

    def output_means(self, data: Dataset, scores: Array) -> Array:
        """Return what decides each output's best round, for a loss that has a term for each."""
        return data.mean(self.values(data, scores))

    def start(self, data: Dataset, scores: Array) -> Array:
        """Return the constants that minimise the loss when added to the offsets, or to zeros."""
        root = Leaves.root(data)
        return np.array([self.search(data, scores, k, root)[0] for k in range(len(scores))])

    def balance_ties(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> None:
        """Choose new subgradients for the rows that sit on a kink; see `losses.regression`."""

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        """Return each leaf's value for one output under `leaf_search`, from selected rows."""
        return self.search(data, scores, output, leaves)

    def search(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        """Find from its slope the addition to one output that minimises each leaf's loss."""
        moved, gradient = scores.copy(), np.empty_like(scores)

        def slope(steps: Array) -> Array:
            np.add(scores[output], steps[leaves.of_row], out=moved[output])
            self.derivatives(data, moved, gradient, None)
            return leaves.sum(data, gradient[output])

        return find_minima(slope, leaves.size, np.resize(self.reach, len(scores))[output])

    def line_search(
        self, data: Dataset, scores: Array, direction: Array, selected: Array | None
    ) -> float:
        """Return the multiple of a direction that minimises the loss on the selected rows."""
        gradient = np.empty_like(scores)

        def slope(step: Array) -> Array:
            self.derivatives(data, scores + step * direction, gradient, None)
            return data.parallel.sum(only(selected, gradient * direction)).sum(keepdims=True)

        return float(find_minima(slope, 1, np.max(self.reach))[0])


class NewtonLeaves(Objective):
    """A loss whose `leaf_search` is one Newton step (Friedman), as a pure leaf has no minimum."""

    _both = np.zeros((2, 0, 0))  # the gradient and the Hessian, in memory that each round reuses

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        if self._both.shape[1:] != scores.shape:
            self._gradient, self._hessian = self._both = np.empty((2, *scores.shape))
        if output == 0:
            self.derivatives(data, scores, self._gradient, self._hessian)
        sums = leaves.sum(data, self._both[:, output])
        return -self.newton_factor * sums[0] / np.maximum(sums[1] + leaves.reg_lambda, 1e-150)


def only(selected: Array | None, values: Array) -> Array:
    """Return the values, with zeros for the rows outside the round's sample."""
    return values if selected is None else values * selected


def run_kernel(kernel: Kernel, data: Dataset, scores: Array, *arguments: object) -> None:
    """Run a kernel of `(task, y, weight, scores, ...)` over the rows.

    y: (targets, rows). weight: (rows,), or None if all are one. scores: (outputs, rows).
    Such a kernel fills a `gradient`, and a `hessian` unless it is None, both like `scores`.
    """
    data.parallel.run_pass(scores.size, kernel, data.y_by_target, data.weight, scores, *arguments)


def find_minima(slope: Callable[[Array], Array], size: int, bound: float = np.inf) -> Array:
    """Bracket each of `size` minima by going downhill from zero, then use the Illinois method.

    `slope` maps a step for each problem to its slope there. No step goes beyond `bound`.
    """
    first = slope(np.zeros(size))
    sign = -np.sign(first)
    low, low_slope = np.zeros(size), -np.abs(first)
    high, high_slope = np.full(size, np.inf), np.full(size, np.inf)
    best, active, last = np.zeros(size), first != 0, np.zeros(size, bool)
    for count in range(_MOST_STEPS):
        if not active.any():
            break
        with np.errstate(all="ignore"):
            secant = low - low_slope * (high - low) / (high_slope - low_slope)
            inside = (low < secant) & (secant < high) & (count % 4 != 3)
            trial = np.where(inside, secant, (low + high) / 2)
            trial = np.where(np.isinf(high), np.clip(3 * low, min(1, bound), bound), trial)
            best = np.where(active, trial, best)
            slopes = slope(sign * best) * sign
        downhill = slopes < 0
        # Halving the slope at an end that stays put keeps the secant from creeping.
        low_slope = np.where(downhill, slopes, np.where(last, low_slope, low_slope / 2))
        high_slope = np.where(downhill, np.where(last, high_slope / 2, high_slope), slopes)
        low, high, last = np.where(downhill, best, low), np.where(downhill, high, best), downhill
        active &= ~(np.abs(slopes) <= _TOLERANCE * np.abs(first))
        active &= (high - low > _TOLERANCE * low) & (low < bound)
    return sign * best
