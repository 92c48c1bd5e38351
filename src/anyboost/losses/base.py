"""What the loop asks of a loss."""

from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.search import find_minima
from anyboost.runtime.arrays import Array


class Objective:
    """A loss over whole arrays. Scores and derivatives are shaped (outputs, rows).

    A fit works on its own copy, so an objective may keep state from `prepare` and `refresh`.
    """

    name: str
    link = "identity"  # a key of `links.INVERSE_LINKS`
    metric = "loss"  # what is watched on validation data by default
    is_log_loss = False  # so its own value is that metric, to full precision
    has_hessian = True
    unit_hessian = False  # the Hessian is the row's weight, and is never asked for
    largest_step = np.inf  # no leaf moves a score further than this
    newton_factor = 1.0
    reg_lambda = 0.0  # set by the fit, for leaves that take a Newton step of their own
    trusted_hessian = True  # if not, each Newton step is checked for overshooting
    reach = np.inf  # no search goes further than this

    def check(self, y: Array, rows: Array | None) -> None:
        """Raise if the targets are outside the loss's domain; see `targets.reject` for `rows`."""

    def prepare(self, data: Dataset) -> int:
        """Get ready to train on these rows, and return the number of outputs."""
        return len(np.atleast_2d(data.y))

    def refresh(self, data: Dataset, scores: Array) -> None:
        """Called before each round."""

    def values(self, data: Dataset, scores: Array) -> Array:
        """Each row's loss, unweighted, with rows on the last axis."""
        raise NotImplementedError

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        """Fill in the weighted gradient and, if asked, the weighted Hessian, never negative."""
        raise NotImplementedError

    def mean(self, data: Dataset, scores: Array) -> float:
        return float(np.mean(data.mean(self.values(data, scores))))

    def start(self, data: Dataset, scores: Array) -> Array:
        """The constants that minimise the loss when added to the scores (offsets, or zeros)."""
        everyone = np.zeros(len(data), np.uint16)
        lines = range(len(scores))
        return np.array([self.search(data, scores, k, everyone, 1, None)[0] for k in lines])

    def leaf_values(
        self, data: Dataset, scores: Array, line: int, leaves: Array, size: int, selected: Any
    ) -> Array:
        """For `leaf_search`: each leaf's value for one output, from the selected rows."""
        return self.search(data, scores, line, leaves, size, selected)

    def search(
        self, data: Dataset, scores: Array, line: int, groups: Array, size: int, selected: Any
    ) -> Array:
        """Each group's best addition to one line of the scores."""
        moved, gradient = scores.copy(), np.empty_like(scores)

        def slope(steps: Array) -> Array:
            np.add(scores[line], steps[groups], out=moved[line])
            self.derivatives(data, moved, gradient, None)
            return data.team.sum(only(selected, gradient[line]), groups, size)

        return find_minima(slope, size, self.reach)

    def line_search(self, data: Dataset, scores: Array, direction: Array, selected: Any) -> float:
        """The multiple of a direction that minimises the loss on the selected rows."""
        gradient = np.empty_like(scores)

        def slope(step: Array) -> Array:
            self.derivatives(data, scores + step * direction, gradient, None)
            return data.team.sum(only(selected, gradient * direction)).sum(keepdims=True)

        return float(find_minima(slope, 1, self.reach)[0])


class NewtonLeaves(Objective):
    """A pure leaf has no finite minimiser, so `leaf_search` takes one Newton step (Friedman)."""

    def leaf_values(
        self, data: Dataset, scores: Array, line: int, leaves: Array, size: int, selected: Any
    ) -> Array:
        if line == 0:
            self._derivatives = np.empty((2, *scores.shape))
            self.derivatives(data, scores, *self._derivatives)
        pull, stiffness = data.team.sum(only(selected, self._derivatives[:, line]), leaves, size)
        return -self.newton_factor * pull / np.maximum(stiffness + self.reg_lambda, 1e-150)


def only(selected: Array | None, values: Array) -> Array:
    return values if selected is None else values * selected


def run_kernel(kernel: Any, data: Dataset, scores: Array, *arguments: Any) -> None:
    """Run a kernel of `(task, y, weight, scores, ...)` over the rows, with y as lines."""
    job = kernel(np.atleast_2d(data.y), data.weight, scores, *arguments)
    data.team.run(job, data.team.tasks_for(scores.size // 2))
