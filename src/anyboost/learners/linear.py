"""The learners whose terms are straight lines: "linear", and "columns" for blending."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anyboost.data.source import listing
from anyboost.data.table import Dataset
from anyboost.learners.base import Learner, Targets
from anyboost.learners.componentwise import ComponentFitter
from anyboost.learners.effects import ColumnReader, Effect, LineTerm
from anyboost.learners.moments import column_ranges
from anyboost.runtime.arrays import Array


class _Lines:
    def __init__(self, weights: Array, cells: Array) -> None:
        self._cells = cells
        total, first, second = weights[cells].T
        self._inverse_total = _inverse(total, 1e-9)
        self.centres = first * self._inverse_total
        self._inverse_spread = _inverse(second - first * self.centres, 1e-12 * second + 1e-200)

    def fit(self, pulls: Array) -> tuple[Array, Callable[[int], Array]]:
        total, first = pulls[self._cells].T
        means, covariances = total * self._inverse_total, first - total * self.centres
        slopes = covariances * self._inverse_spread
        lines = np.column_stack([means - slopes * self.centres, slopes])
        return means * total + slopes * covariances, lambda place: lines[[place]]


def _inverse(values: Array, least: Array | float) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > least)


class LinearFitter(ComponentFitter):
    term_class = LineTerm

    def __init__(self, data: Dataset, targets: Targets, names: Sequence[str]) -> None:
        read = ColumnReader(data.table)
        lows, highs, infinite = column_ranges(data, read)
        if infinite.any():
            raise ValueError(
                f"a linear model cannot take the infinity in {_named(names, infinite)}: make it "
                "finite or missing, or use learner='spline'"
            )
        super().__init__(data, targets, read, list(np.column_stack([lows, highs])))

    def smoother(self, weights: Array) -> _Lines:
        return _Lines(weights, self.moments.starts[self.numeric])


class ColumnsFitter(LinearFitter):
    """The candidates are the centred columns, with a gap as the column's mean, and a constant."""

    def __init__(self, data: Dataset, targets: Targets, names: Sequence[str]) -> None:
        if data.table.levels.any():
            raise ValueError(
                "learner='columns' takes each column as a prediction, but there are categories in "
                f"{_named(names, data.table.levels > 0)}: drop them, or use learner='linear'"
            )
        super().__init__(data, targets, names)
        self._centres = self.smoother(self.moments(data.weigh(np.ones(len(data))), 3)).centres

    def candidates(self) -> Iterator[LineTerm]:
        for line in range(len(self.targets.gradient)):
            yield from (LineTerm([self._column(line, column)]) for column in range(len(self.edges)))
            yield LineTerm([self._constant(line)])

    def _column(self, line: int, column: int, slope: float = 1.0, gain: float = 1.0) -> Effect:
        polynomials = slope * np.array([[-self._centres[column], 1], [0, 0]])
        return Effect(line, column, self.edges[column], polynomials, gain)

    def _constant(self, line: int, value: float = 1.0) -> Effect:
        return Effect(line, 0, self.edges[0], np.array([[value, 0], [value, 0]]))

    def _best(self, line: int, pull: Array) -> Effect:
        pulls, centres = self.moments(pull, 2) / self._unit, self._centres
        total, first, second = self._sums[::2].T
        products = pulls[::2, 1] - centres * pulls[::2, 0]
        squares = second - 2 * centres * first + centres**2 * total
        slopes = products * _inverse(squares, 1e-12 * second + 1e-200)
        gains, mean = slopes * products, pulls[:2, 0].sum() / self.data.total_rows
        best = int(gains.argmax())
        if mean**2 * self.data.total_rows > gains[best]:
            return self._constant(line, mean)
        return self._column(line, best, slopes[best], float(gains[best]) * self._unit / 2)


def _named(names: Sequence[str], chosen: Array) -> str:
    return listing([names[column] for column in np.flatnonzero(chosen).tolist()])


@dataclass
class Linear(Learner):
    names: Sequence[str]

    def start(self, data: Dataset, targets: Targets) -> LinearFitter:
        return LinearFitter(data, targets, self.names)


class Columns(Linear):
    is_finite = True

    def start(self, data: Dataset, targets: Targets) -> ColumnsFitter:
        return ColumnsFitter(data, targets, self.names)
