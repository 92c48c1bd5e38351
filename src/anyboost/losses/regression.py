"""Losses of a residual. Each takes one target or several."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective, only, run_kernel
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Task, kernel, span


@kernel
def _residuals(task: Task, y: Array, weight: Array | None, scores: Array, gradient: Array) -> None:
    start, stop = span(task, scores.shape[1])
    for line in range(len(scores)):
        targets, own, out = (
            y[line, start:stop],
            scores[line, start:stop],
            gradient[line, start:stop],
        )
        for row in range(len(out)):
            scale = 1.0 if weight is None else weight[np.uint64(start + row)]
            out[row] = (own[row] - targets[row]) * scale


@kernel
def _signs(
    task: Task, y: Array, weight: Array | None, scores: Array, slopes: Array, gradient: Array
) -> None:
    """`slopes[line]` is the gradient where the score is below, at and above the target."""
    start, stop = span(task, scores.shape[1])
    for line in range(len(scores)):
        targets, own = y[line if len(y) > 1 else 0, start:stop], scores[line, start:stop]
        out = gradient[line, start:stop]
        below, level, above = slopes[line, 0], slopes[line, 1], slopes[line, 2]
        for row in range(len(out)):
            scale = 1.0 if weight is None else weight[np.uint64(start + row)]
            slope = above if own[row] > targets[row] else level
            out[row] = (below if own[row] < targets[row] else slope) * scale


def _residual(data: Dataset, scores: Array, line: int) -> Array:
    return (data.y if data.y.ndim == 1 else data.y[line]) - scores[line]


def _weights(data: Dataset, selected: Array | None) -> Array | None:
    return selected if data.weight is None else only(selected, data.weight)


def _means(data: Dataset, values: Array, groups: Array, size: int, selected: Any) -> Array:
    lines = only(selected, data.weigh(np.stack([values, np.ones(len(data))])))
    total, weight = data.team.sum(lines, groups, size)
    return total / np.maximum(weight, 1e-300)


def _start_at(data: Dataset, scores: Array, levels: Array) -> Array:
    """Where a whole interval minimises the loss, the point in it that `np.quantile` gives."""
    start = np.empty(len(scores))
    for line, level in enumerate(levels):
        residual = _residual(data, scores, line)
        start[line] = low = data.team.quantiles(residual, level, data.weight)[0]
        if data.weight is None:
            start[line] += (1 - level) * (-data.team.quantiles(-residual, 1 - level)[0] - low)
    return start


@dataclass
class SquaredError(Objective):
    """r² / 2."""

    name = "squared_error"
    metric = "rmse"
    unit_hessian = True

    def values(self, data: Dataset, scores: Array) -> Array:
        return (data.y - scores) ** 2 / 2

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_residuals, data, scores, gradient)

    def search(
        self, data: Dataset, scores: Array, line: int, groups: Array, size: int, selected: Any
    ) -> Array:
        return _means(data, _residual(data, scores, line), groups, size, selected)

    def line_search(self, data: Dataset, scores: Array, direction: Array, selected: Any) -> float:
        products = only(selected, direction) * np.stack([data.y - scores, direction])
        along, length = (
            data.mean(products.reshape(2 * len(scores), len(data))).reshape(2, -1).sum(axis=1)
        )
        return float(along / length) if length else 0.0


@dataclass
class Quantile(Objective):
    """The pinball loss, at one level or at several in ascending order."""

    level: Any = 0.5
    name = "quantile"
    link = "sorted"
    has_hessian = False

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
        self._slopes = np.column_stack([-levels, -levels, 1 - levels])
        return len(levels)

    def values(self, data: Dataset, scores: Array) -> Array:
        residual = data.y - scores
        return residual * (self._levels[:, None] - (residual < 0))

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_signs, data, scores, self._slopes, gradient)

    def start(self, data: Dataset, scores: Array) -> Array:
        return _start_at(data, scores, self._levels)

    def search(
        self, data: Dataset, scores: Array, line: int, groups: Array, size: int, selected: Any
    ) -> Array:
        residual, weights = _residual(data, scores, line), _weights(data, selected)
        return data.team.quantiles(residual, self._levels[line], weights, groups, size)


@dataclass
class AbsoluteError(Objective):
    """|r|."""

    name = "absolute_error"
    metric = "mae"
    has_hessian = False

    def values(self, data: Dataset, scores: Array) -> Array:
        return np.abs(data.y - scores)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_signs, data, scores, np.tile([-1.0, 0.0, 1.0], (len(scores), 1)), gradient)

    def start(self, data: Dataset, scores: Array) -> Array:
        return _start_at(data, scores, np.full(len(scores), 0.5))

    def search(
        self, data: Dataset, scores: Array, line: int, groups: Array, size: int, selected: Any
    ) -> Array:
        residual, weights = _residual(data, scores, line), _weights(data, selected)
        return data.team.quantiles(residual, 0.5, weights, groups, size)


@dataclass
class Huber(Objective):
    """Squared up to `delta` and absolute beyond. Without one, `delta` is a quantile of |r|."""

    delta: float | None = None
    quantile: float = 0.9
    name = "huber"
    metric = "mae"  # the loss itself changes with delta, so rounds could not be compared
    has_hessian = False

    def prepare(self, data: Dataset) -> int:
        if not (self.delta is None or self.delta > 0) or not 0 < self.quantile <= 1:
            raise ValueError(f"{self!r} needs a positive delta, and a quantile above 0 and up to 1")
        self._deltas = np.full((super().prepare(data), 1), self.delta or np.inf)
        return len(self._deltas)

    def refresh(self, data: Dataset, scores: Array) -> None:
        for line in range(0 if self.delta else len(scores)):
            sizes = np.abs(_residual(data, scores, line))
            delta = data.team.quantiles(sizes, self.quantile, data.weight)[0]
            # Where nearly every residual is zero, a delta of zero would ignore the others.
            self._deltas[line] = delta or data.mean(sizes)

    def values(self, data: Dataset, scores: Array) -> Array:
        size = np.abs(data.y - scores)
        clipped = np.minimum(size, self._deltas)
        return clipped * (size - clipped / 2)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        gradient[:] = data.weigh(np.clip(scores - data.y, -self._deltas, self._deltas))

    def start(self, data: Dataset, scores: Array) -> Array:
        return super().start(data, scores) if self.delta else AbsoluteError().start(data, scores)

    def leaf_values(
        self, data: Dataset, scores: Array, line: int, leaves: Array, size: int, selected: Any
    ) -> Array:
        medians = AbsoluteError().search(data, scores, line, leaves, size, selected)
        delta = self._deltas[line]
        excess = np.clip(_residual(data, scores, line) - medians[leaves], -delta, delta)
        return medians + _means(data, excess, leaves, size, selected)
