"""Squared error and Huber's loss. Each takes one target or several."""

from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.kernel import Task, kernel, span
from anyboost.losses.base import Leaves, Objective, only, run_kernel
from anyboost.losses.quantile import TIE_BAND, leaf_quantiles, quantile_start, residuals, tie_scales
from anyboost.utils.arrays import Array


@kernel
def _residual_gradient(
    task: Task, y: Array, weight: Array | None, scores: Array, gradient: Array
) -> None:
    """Fill in the gradient of squared error. The arrays are those of `run_kernel`."""
    start, stop = span(task, scores.shape[1])
    for output in range(len(scores)):
        targets, fitted = y[output, start:stop], scores[output, start:stop]
        out = gradient[output, start:stop]
        for row in range(len(out)):
            scale = 1.0 if weight is None else weight[np.uint64(start + row)]
            out[row] = (fitted[row] - targets[row]) * scale


def _leaf_means(data: Dataset, values: Array, leaves: Leaves) -> Array:
    total, weight = leaves.sum(data, data.weigh(np.stack([values, np.ones(len(data))])))
    return total / np.maximum(weight, 1e-300)


class SquaredError(Objective):
    """Least squares: r² / 2."""

    name = "squared_error"
    metric = "rmse"
    curvature = "unit"

    def values(self, data: Dataset, scores: Array) -> Array:
        return (data.y - scores) ** 2 / 2

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_residual_gradient, data, scores, gradient)

    def search(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        return _leaf_means(data, residuals(data, scores, output), leaves)

    def line_search(
        self, data: Dataset, scores: Array, direction: Array, selected: Array | None
    ) -> float:
        products = only(selected, direction) * np.stack([data.y - scores, direction])
        means = data.mean(products.reshape(2 * len(scores), len(data)))
        along, length = means.reshape(2, -1).sum(axis=1)
        return float(along / length) if length else 0.0


@dataclass
class Huber(Objective):
    """Huber's loss (M-regression): squared error up to `delta`, and absolute error beyond.

    Parameters
    ----------
    delta : float, optional
        The size of residual, in the target's unit, at which the loss turns linear. By default it
        is a quantile of the residuals' sizes, taken anew each round (Friedman 2001).
    quantile : float, default 0.9
        The level of that quantile. It has no effect if `delta` is given.

    Examples
    --------
    >>> model = AnyBoostRegressor(loss=Huber(delta=2.0))
    """

    delta: float | None = None
    quantile: float = 0.9
    name = "huber"
    metric = "mae"  # the loss itself changes with delta, so rounds could not be compared
    curvature = "none"

    def prepare(self, data: Dataset) -> int:
        if not (self.delta is None or self.delta > 0) or not 0 < self.quantile <= 1:
            raise ValueError(f"{self!r} needs a positive delta, and a quantile above 0 and up to 1")
        outputs = super().prepare(data)
        self._deltas = np.full((outputs, 1), self.delta or np.inf)
        self._tie_scales = tie_scales(data, outputs)
        return outputs

    def refresh(self, data: Dataset, scores: Array) -> None:
        for output in range(0 if self.delta else len(scores)):
            sizes, scale = np.abs(residuals(data, scores, output)), self._tie_scales[output]
            delta = data.parallel.quantiles(sizes, self.quantile, data.weight)[0]
            if scale or not delta:
                # Where nearly every residual is next to zero, such a delta would ignore the rest.
                typical = data.mean(np.minimum(sizes, scale or np.inf))
                delta = max(delta, TIE_BAND * typical) if delta else typical
            self._deltas[output] = delta

    def values(self, data: Dataset, scores: Array) -> Array:
        size = np.abs(data.y - scores)
        clipped = np.minimum(size, self._deltas)
        return clipped * (size - clipped / 2)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        gradient[:] = data.weigh(np.clip(scores - data.y, -self._deltas, self._deltas))

    def start(self, data: Dataset, scores: Array) -> Array:
        if self.delta:
            return super().start(data, scores)
        return quantile_start(data, scores, np.full(len(scores), 0.5))

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        residual, delta = residuals(data, scores, output), self._deltas[output]
        medians = leaf_quantiles(data, residual, 0.5, leaves)
        excess = np.clip(residual - medians[leaves.of_row], -delta, delta)
        return medians + _leaf_means(data, excess, leaves)
