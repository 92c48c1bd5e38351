"""The learners whose terms are straight lines: "linear", and "columns" for blending."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import BaseLearner, Targets
from anyboost.learners.componentwise import ComponentFitter, column_ranges
from anyboost.learners.effects import Effect, LineTerm
from anyboost.utils.arrays import Array
from anyboost.utils.rounding import widened
from anyboost.utils.text import listing


def _inverse(values: Array, least: Array | float) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > least)


class LinearFitter(ComponentFitter):
    """Simple linear regression on each numeric column, all of whose numbers are in one bin."""

    term_class = LineTerm

    def __init__(self, data: Dataset, targets: Targets, names: Sequence[str]) -> None:
        lows, highs, infinite = column_ranges(data)
        if infinite.any():
            raise ValueError(
                f"a linear model cannot take the infinity in {_named(names, infinite)}: make it "
                "finite or missing, or use learner='spline'"
            )
        super().__init__(data, targets, list(np.column_stack(widened(lows, highs))))
        self._bins = self.moments.starts[self.numeric]

    def prepare(self, weights: Array) -> None:
        total, first, second = weights[self._bins].T
        self._inverse_total = _inverse(total, 1e-9)
        self._centres = first * self._inverse_total
        self._inverse_spread = _inverse(second - first * self._centres, 1e-12 * second + 1e-200)

    def fit_numbers(self, moments: Array, output: int) -> tuple[Array, Callable[[int], Array]]:
        total, first = moments[self._bins].T
        means, covariances = total * self._inverse_total, first - total * self._centres
        slopes = covariances * self._inverse_spread
        lines = np.column_stack([means - slopes * self._centres, slopes])
        return means * total + slopes * covariances, lambda place: lines[[place]]


class ColumnsFitter(LinearFitter):
    """Chooses among the centred columns, with the mean for a missing value, and a constant."""

    def __init__(self, data: Dataset, targets: Targets, names: Sequence[str]) -> None:
        if data.table.levels.any():
            raise ValueError(
                "learner='columns' takes each column as a prediction, but there are categories in "
                f"{_named(names, data.table.levels > 0)}: drop them, or use learner='linear'"
            )
        super().__init__(data, targets, names)
        self.prepare(self.moments(data.weigh(np.ones(len(data))), 3))
        self._means = self._centres  # under the sample weights, whatever later rounds' are

    def candidates(self) -> Iterator[LineTerm]:
        for output in range(len(self.targets.gradient)):
            for column in range(len(self.edges)):
                yield LineTerm([self._column(output, column)])
            yield LineTerm([self._constant(output)])

    def _column(self, output: int, column: int, slope: float = 1.0, gain: float = 1.0) -> Effect:
        polynomials = slope * np.array([[-self._means[column], 1], [0, 0]])
        return self.effect(output, column, polynomials, gain)

    def _constant(self, output: int, value: float = 1.0) -> Effect:
        return self.effect(output, 0, np.array([[value, 0], [value, 0]]))

    def _best(self, output: int, weighted_targets: Array) -> Effect:
        target_moments, centres = self.moments(weighted_targets, 2) / self._unit, self._means
        total, first, second = self._sums[::2].T
        products = target_moments[::2, 1] - centres * target_moments[::2, 0]
        squares = second - 2 * centres * first + centres**2 * total
        slopes = products * _inverse(squares, 1e-12 * second + 1e-200)
        gains, mean = slopes * products, target_moments[:2, 0].sum() / self.data.total_rows
        best = int(gains.argmax())
        if mean * mean * self.data.total_rows > gains[best]:
            return self._constant(output, mean)
        return self._column(output, best, slopes[best], float(gains[best]) * self._unit / 2)


def _named(names: Sequence[str], chosen: Array) -> str:
    return listing([names[column] for column in np.flatnonzero(chosen).tolist()])


@dataclass
class LinearLearner(BaseLearner):
    """Component-wise linear least squares (Bühlmann 2006)."""

    names: Sequence[str]
    default_rate = 0.5

    def start(self, data: Dataset, targets: Targets) -> LinearFitter:
        return LinearFitter(data, targets, self.names)


class ColumnsLearner(LinearLearner):
    """Each column as a ready-made prediction, for blending."""

    default_rate = 1.0
    is_finite = True

    def start(self, data: Dataset, targets: Targets) -> ColumnsFitter:
        return ColumnsFitter(data, targets, self.names)
