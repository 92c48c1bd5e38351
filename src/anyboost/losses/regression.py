"""The losses of residuals: squared, absolute, pinball and Huber's. Each takes several targets too.

The pinball loss of quantile regression, and absolute error, which is twice it at the median, have a
kink where the score equals the target. Where many targets share one value, as sales of zero do, the
gradient's sign alone stalls a fit, and two things are added:

- The kink is rounded over a narrow band (Moreau smoothing), so a row that has all but arrived
  stops drawing the splits to itself.
- At the kink, any slope between the two sides' is a subgradient. After each tree, the tied rows of
  a leaf take the one that brings the leaf's gradient sum nearest zero (the method of multipliers),
  so the next tree does not find the same immovable leaf again.

Their leaf values are quantiles either way.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.kernel import Task, kernel, span
from anyboost.losses.base import Leaves, Objective, only, run_kernel
from anyboost.utils.arrays import Array, ratio
from anyboost.utils.rounding import to_leading_bits

_TIE_BAND = 0.03  # of the typical residual
_TIED_SHARE = 0.05  # of the weight, held by one value of the target
_HASH_BITS, _HASH_FACTOR = 12, np.uint64(0x9E3779B97F4A7C15)
_LEAF_BITS = 6
_BELOW, _AT, _ABOVE = range(3)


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
        return _leaf_means(data, _residuals(data, scores, output), leaves)

    def line_search(
        self, data: Dataset, scores: Array, direction: Array, selected: Array | None
    ) -> float:
        products = only(selected, direction) * np.stack([data.y - scores, direction])
        means = data.mean(products.reshape(2 * len(scores), len(data)))
        along, length = means.reshape(2, -1).sum(axis=1)
        return float(along / length) if length else 0.0


@kernel
def _sign_gradient(
    task: Task, y: Array, weight: Array | None, scores: Array, slopes: Array, gradient: Array
) -> None:
    """Fill in the gradient of a loss that is linear on each side of the target.

    The arrays are those of `run_kernel`, though `y` may have one target for all the outputs.
    slopes: (outputs, 3), the gradient where the score is below, at and above the target.
    """
    start, stop = span(task, scores.shape[1])
    for output in range(len(scores)):
        targets, fitted = y[output if len(y) > 1 else 0, start:stop], scores[output, start:stop]
        out = gradient[output, start:stop]
        below, at, above = slopes[output, _BELOW], slopes[output, _AT], slopes[output, _ABOVE]
        for row in range(len(out)):
            scale = 1.0 if weight is None else weight[np.uint64(start + row)]
            slope = above if fitted[row] > targets[row] else at
            out[row] = (below if fitted[row] < targets[row] else slope) * scale


def _residuals(data: Dataset, scores: Array, output: int) -> Array:
    return (data.y if data.y.ndim == 1 else data.y[output]) - scores[output]


def _leaf_quantiles(data: Dataset, values: Array, level: float, leaves: Leaves) -> Array:
    weights = leaves.selected if data.weight is None else only(leaves.selected, data.weight)
    return data.parallel.quantiles(values, level, weights, leaves.of_row, leaves.size)


def _quantile_start(data: Dataset, scores: Array, levels: Array) -> Array:
    """Return each output's quantile. In an interval of them, choose as `np.quantile` does."""
    start = np.empty(len(scores))
    for output, level in enumerate(levels):
        residual = _residuals(data, scores, output)
        start[output] = low = data.parallel.quantiles(residual, level, data.weight)[0]
        if data.weight is None:
            high = -data.parallel.quantiles(-residual, 1 - level)[0]
            start[output] += (1 - level) * (high - low)
    return start


def _tie_scales(data: Dataset, outputs: int) -> Array:
    """Return each output's typical distance from a value that many targets share, or zero."""
    scales, offsets = np.zeros(outputs), data.offsets(outputs)
    weights = data.row_weights
    for output in range(outputs):
        targets = _residuals(data, offsets, output) + 0.0  # which makes -0.0 positive
        buckets = (targets.view(np.uint64) * _HASH_FACTOR >> (64 - _HASH_BITS)).astype(np.uint16)
        totals = data.parallel.sum(weights, buckets, 1 << _HASH_BITS)
        if totals.max() > _TIED_SHARE * data.total_weight:
            commonest = data.parallel.quantiles(targets, 0.5, buckets == totals.argmax())[0]
            distances = np.abs(targets - commonest)
            scales[output] = data.parallel.quantiles(distances, 0.5, weights * (distances > 0))[0]
    return scales


class PiecewiseLinear(Objective):
    """A loss that is linear on each side of the target, and so is least at a quantile."""

    curvature = "none"
    _levels: Array  # of each output's quantile

    def _set_slopes(self, data: Dataset, slopes: Array) -> int:
        """Keep the `slopes` of `_sign_gradient`, and return the number of outputs."""
        self._slopes, self._scales = slopes, _tie_scales(data, len(slopes))
        self._bands, tied_outputs = np.ones(len(slopes)), np.flatnonzero(self._scales).tolist()
        self._subgradients = {output: np.zeros(len(data)) for output in tied_outputs}
        self.has_ties = bool(tied_outputs)
        return len(slopes)

    def refresh(self, data: Dataset, scores: Array) -> None:
        for output in self._subgradients:
            # Capped, so that outliers do not widen the band.
            sizes = np.minimum(np.abs(_residuals(data, scores, output)), self._scales[output])
            self._bands[output] = _TIE_BAND * max(data.mean(sizes), 1e-12 * self._scales[output])

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        if len(self._subgradients) < len(scores):
            run_kernel(_sign_gradient, data, scores, self._slopes, gradient)
        for output in self._subgradients:
            gradient[output] = data.weigh(self._smoothed(data, scores, output)[0])

    def balance_ties(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> None:
        if output in self._subgradients:
            slopes, is_tied = self._smoothed(data, scores, output)
            weighted = data.weigh(np.stack([slopes, is_tied]))
            total, tied_weight = data.parallel.sum(weighted, leaves.of_row, leaves.size)
            balanced = self._clip(slopes - ratio(total, tied_weight)[leaves.of_row], output)
            self._subgradients[output] = balanced * is_tied

    def start(self, data: Dataset, scores: Array) -> Array:
        return _quantile_start(data, scores, self._levels)

    def search(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        return _leaf_quantiles(data, _residuals(data, scores, output), self._levels[output], leaves)

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        exact = self.search(data, scores, output, leaves)  # which is one row's residual
        return to_leading_bits(exact, _LEAF_BITS) if leaves.hides_rows else exact

    def _smoothed(self, data: Dataset, scores: Array, output: int) -> tuple[Array, Array]:
        """Return each row's unweighted gradient, and whether the row is within the band."""
        excess = _residuals(data, scores, output) / -self._bands[output]
        steepness = self._slopes[output, _ABOVE] - self._slopes[output, _BELOW]
        slopes = self._clip(self._subgradients[output] + steepness * excess, output)
        return slopes, np.abs(excess) < 0.5

    def _clip(self, slopes: Array, output: int) -> Array:
        return slopes.clip(self._slopes[output, _BELOW], self._slopes[output, _ABOVE])


class Quantile(PiecewiseLinear):
    """The pinball loss, at one level or at several in ascending order."""

    name = "quantile"
    link = "sorted"

    def __init__(self, level: float | Sequence[float] = 0.5) -> None:
        self.level, self.quantiles = level, tuple(np.ravel(level).astype(float).tolist())

    def prepare(self, data: Dataset) -> int:
        levels = np.atleast_1d(np.asarray(self.level, float))
        if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantile must be between 0 and 1, exclusive; got {self.level!r}")
        if (np.diff(levels) <= 0).any():
            raise ValueError(f"quantile must list its levels in ascending order; got {self.level}")
        if data.y.ndim > 1:
            if len(levels) > 1:
                raise ValueError("quantile can list several levels only for one target in y")
            levels, self.link = np.repeat(levels, len(data.y)), "identity"
        self._levels = levels
        return self._set_slopes(data, np.column_stack([-levels, -levels, 1 - levels]))

    def values(self, data: Dataset, scores: Array) -> Array:
        residual = data.y - scores
        return residual * (self._levels[:, None] - (residual < 0))


class AbsoluteError(PiecewiseLinear):
    """Least absolute deviation: |r|."""

    name = "absolute_error"
    metric = "mae"

    def prepare(self, data: Dataset) -> int:
        self._levels = np.full(super().prepare(data), 0.5)
        return self._set_slopes(data, np.tile([-1.0, 0.0, 1.0], (len(self._levels), 1)))

    def values(self, data: Dataset, scores: Array) -> Array:
        return np.abs(data.y - scores)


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
        self._tie_scales = _tie_scales(data, outputs)
        return outputs

    def refresh(self, data: Dataset, scores: Array) -> None:
        for output in range(0 if self.delta else len(scores)):
            sizes, scale = np.abs(_residuals(data, scores, output)), self._tie_scales[output]
            delta = data.parallel.quantiles(sizes, self.quantile, data.weight)[0]
            if scale or not delta:
                # Where nearly every residual is next to zero, such a delta would ignore the rest.
                typical = data.mean(np.minimum(sizes, scale or np.inf))
                delta = max(delta, _TIE_BAND * typical) if delta else typical
            self._deltas[output] = delta

    def values(self, data: Dataset, scores: Array) -> Array:
        size = np.abs(data.y - scores)
        clipped = np.minimum(size, self._deltas)
        return clipped * (size - clipped / 2)

    def output_means(self, data: Dataset, scores: Array) -> Array:
        return data.mean(np.abs(data.y - scores))  # as the `metric` is

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        gradient[:] = data.weigh(np.clip(scores - data.y, -self._deltas, self._deltas))

    def start(self, data: Dataset, scores: Array) -> Array:
        if self.delta:
            return super().start(data, scores)
        return _quantile_start(data, scores, np.full(len(scores), 0.5))

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        residual, delta = _residuals(data, scores, output), self._deltas[output]
        medians = _leaf_quantiles(data, residual, 0.5, leaves)
        excess = np.clip(residual - medians[leaves.of_row], -delta, delta)
        return medians + _leaf_means(data, excess, leaves)
