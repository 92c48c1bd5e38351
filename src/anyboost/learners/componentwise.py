"""Component-wise least squares: fit each column alone, and keep the one that fits best.

The fits are piecewise polynomials, for which exact weighted moments within each bin suffice. The
straight lines of the "linear" and "columns" learners are here, and curves are in `spline`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector
from anyboost.jit.kernel import Task, kernel, span
from anyboost.learners.base import BaseLearner, Fitter, Targets, Updater
from anyboost.learners.effects import ColumnReader, Effect, EffectTerm, LineTerm, locate
from anyboost.losses.base import only
from anyboost.parallel.sums import cut, grids
from anyboost.utils.arrays import Array, ratio, starts_of
from anyboost.utils.rounding import widened
from anyboost.utils.text import listing

# Columns compete fairly only if each may bend about as much (Hofner and others, 2011).
FREEDOM = 4.0


class _Entries(NamedTuple):
    """The stored values of a table, column by column."""

    starts: Array  # (columns + 1,): where each column begins
    bins: Array  # (entries,): each value's bin, numbered across all the columns
    positions: Array  # (entries,): from 0 to 1 across that bin


@kernel
def _add_moments(
    task: Task,
    entries: _Entries,
    rows: Array | None,
    weights: Array,
    peak: float,
    row_bits: int,
    out: Array,
) -> None:
    """Add each row's weight times the powers of its positions to its bins.

    rows: (entries,), each entry's row; None if the table is dense. weights: (rows,), none larger
    than `peak`. out: (bins, powers, 2), the two parts of each exact sum.
    """
    starts, bins, positions = entries
    coarse, fine = grids(peak, row_bits)
    first, stop = span(task, len(starts) - 1)
    for column in range(first, stop):
        for entry in range(starts[column], starts[column + 1]):
            value = weights[entry - starts[column]] if rows is None else weights[rows[entry]]
            for power in range(out.shape[1]):
                add_vector(out, 2 * (bins[entry] * out.shape[1] + power), cut(value, coarse, fine))
                value *= positions[entry]


def column_ranges(data: Dataset) -> tuple[Array, Array, Array]:
    """Return each column's least and greatest finite value, and whether it holds infinity."""
    read, ranges = ColumnReader(data.table), np.empty((3, len(data.table.levels)))
    for column in range(ranges.shape[1]):
        values = read(column)[0]
        finite = np.append(values[np.isfinite(values)], [0.0] * (len(values) < len(data)))
        extremes = -finite.min(initial=np.inf), finite.max(initial=-np.inf)
        ranges[:, column] = *extremes, np.isinf(values).any()
    ranges = data.parallel.allreduce_max(ranges)
    ranges[np.isinf(ranges)] = 0  # a column with no finite value
    return 0.0 - ranges[0], ranges[1] + 0.0, ranges[2] > 0


class Moments:
    """Sums a weight times the powers of each value's position, for every bin of every column.

    Column c has the bins from `starts[c]` to `starts[c + 1]`; see `Effect`.
    """

    def __init__(self, data: Dataset, read: ColumnReader, edges: list[Array]) -> None:
        self._data, levels = data, data.table.levels.tolist()
        sizes = [len(part) or count + 1 for part, count in zip(edges, levels, strict=True)]
        self.starts = starts_of(sizes)
        stored = [read(column) for column in range(len(sizes))]
        starts = starts_of([len(values) for values, _ in stored])
        entries = _Entries(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
        self._entries = entries
        self._zero_bins, self._zero_positions = np.empty(len(sizes), int), np.empty(len(sizes))
        for column, (values, _) in enumerate(stored):
            bins, positions = locate(np.append(values, 0), edges[column], sizes[column], True)
            bins += self.starts[column]
            part = slice(*starts[column : column + 2])
            entries.bins[part], entries.positions[part] = bins[:-1], positions[:-1]
            self._zero_bins[column], self._zero_positions[column] = bins[-1], positions[-1]
        self._rows = None
        if read.is_sparse:
            self._rows = np.concatenate([np.asarray(rows, np.uint32) for _, rows in stored])

    def __call__(self, weights: Array, powers: int) -> Array:
        """Return the moments, (bins, powers), of `weights`, (rows,)."""
        parallel, row_bits = self._data.parallel, (self._data.total_rows + 1).bit_length()
        out, peak = np.zeros((self.starts[-1], powers, 2)), float(parallel.peaks(weights[None])[0])
        job = _add_moments(self._entries, self._rows, weights, peak, row_bits, out)
        parallel.run_long(job, 2 * len(self._entries.bins) * powers)
        sums = parallel.allreduce_sum(out).sum(axis=2)
        if self._rows is not None:
            unstored = parallel.sum(weights) - np.add.reduceat(sums[:, 0], self.starts[:-1])
            zeros = np.vander(self._zero_positions, powers, increasing=True)
            sums[self._zero_bins] += unstored[:, None] * zeros
        return sums


def penalty_for(freedom_at: Callable[[Array], Array], wanted: float, size: int) -> Array:
    """Find the penalties, from 1e-6 to 1e10, that leave the wanted degrees of freedom."""
    low, high = np.full(size, 1e-6), np.full(size, 1e10)
    for _ in range(30):
        middle = np.sqrt(low * high)
        too_free = freedom_at(middle) > wanted
        low, high = np.where(too_free, middle, low), np.where(too_free, high, middle)
    return low


class ComponentFitter(Fitter[EffectTerm]):
    """Picks the best single column. Levels and missing values get a ridge-penalised constant each.

    A subclass says how numbers are fitted.
    """

    term_class: type[EffectTerm]
    freedom = FREEDOM

    def __init__(self, data: Dataset, targets: Targets, edges: list[Array]) -> None:
        self.data, self.targets, self.read = data, targets, ColumnReader(data.table)
        is_numeric = data.table.levels == 0
        self.edges = [cuts if is_numeric[at] else cuts[:0] for at, cuts in enumerate(edges)]
        self.moments = Moments(data, self.read, self.edges)
        self.numeric, starts = np.flatnonzero(is_numeric), self.moments.starts
        self._column_of_bin = np.repeat(np.arange(len(edges)), np.diff(starts))
        self._is_level = ~is_numeric[self._column_of_bin]
        self._is_constant = self._is_level.copy()
        self._is_constant[starts[1:] - 1] = True
        self._weights: Array | None = None
        self._row_moments = self.moments(np.ones(len(data)), self.term_class.powers)

    def prepare(self, weights: Array) -> None:
        """Get ready to fit numbers under weights whose moments are (bins, 2 * powers - 1)."""
        raise NotImplementedError

    def fit_numbers(self, moments: Array, output: int) -> tuple[Array, Callable[[int], Array]]:
        """Fit every numeric column to the targets' moments, which are (bins, powers).

        Return the gains, and a function from a place among those columns to its polynomials.
        """
        raise NotImplementedError

    def fit(self, seed: int) -> EffectTerm | None:
        targets, effects = self.targets, []
        for output, gradient in enumerate(targets.gradient):
            weights = np.ones(len(gradient)) if targets.hessian is None else targets.hessian[output]
            self._weigh(only(targets.selected, weights))
            effects.append(self._best(output, only(targets.selected, -gradient)))
        helps = any(effect.polynomials.any() for effect in effects)
        return self.term_class(effects) if helps or targets.selected is not None else None

    def _weigh(self, weights: Array) -> None:
        """Prepare the fits and the penalties for these weights, unless they have not changed."""
        unchanged = self._weights is not None and np.array_equal(weights, self._weights)
        if not self.data.parallel.count(not unchanged):
            return
        self._weights = weights.copy()
        self._unit = float(self.data.parallel.sum(weights)) / self.data.total_rows or 1.0
        self._sums = self.moments(weights, 2 * self.term_class.powers - 1) / self._unit
        self.prepare(self._sums)
        bins, columns = self._sums[:, 0].clip(0), len(self.edges)
        level_weights, owners = bins[self._is_level], self._column_of_bin[self._is_level]

        def freedom_at(penalties: Array) -> Array:
            return np.bincount(owners, level_weights / (level_weights + penalties[owners]), columns)

        penalties = np.full(len(bins), 1e-9)
        if len(owners):
            penalties[self._is_level] = penalty_for(freedom_at, self.freedom, columns)[owners]
        self._shrinkage = self._is_constant / (bins + penalties)

    def _best(self, output: int, weighted_targets: Array) -> Effect:
        """Fit the best column to the centred targets, so a penalty shrinks towards their mean."""
        powers, starts = self.term_class.powers, self.moments.starts
        target_moments = self.moments(weighted_targets, powers) / self._unit
        mean = target_moments[: starts[1], 0].sum() / self.data.total_rows
        target_moments -= mean * self._sums[:, :powers]
        constants = target_moments[:, 0] * self._shrinkage
        gains = constants * (2 * target_moments[:, 0] - constants * self._sums[:, 0])
        gains = np.add.reduceat(gains, starts[:-1])
        numeric_gains, polynomials_of = self.fit_numbers(target_moments, output)
        gains[self.numeric] += numeric_gains
        column = int(gains.argmax())
        polynomials = constants[starts[column] : starts[column + 1], None]
        if len(self.edges[column]):
            of_numbers = polynomials_of(int(np.searchsorted(self.numeric, column)))
            polynomials = np.vstack([of_numbers, polynomials[-1] * np.eye(1, powers)])
        polynomials[:, 0] += mean
        gain = max(0.0, float(gains[column])) * self._unit / 2
        return self.effect(output, column, polynomials, gain)

    def effect(self, output: int, column: int, polynomials: Array, gain: float = 0.0) -> Effect:
        bins = slice(*self.moments.starts[column : column + 2])
        total = (polynomials * self._row_moments[bins, : polynomials.shape[1]]).sum()
        mean = float(total) / self.data.total_rows
        return Effect(output, column, self.edges[column], polynomials, gain, mean)

    def add_latest(self, term: EffectTerm, scores: Array) -> None:
        term.add(self.read, scores)

    def updater(self, data: Dataset) -> Updater[EffectTerm]:
        read = ColumnReader(data.table)
        return lambda term, scores: term.add(read, scores)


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
        self._inverse_total = ratio(1, total, 1e-9)
        self._centres = first * self._inverse_total
        self._inverse_spread = ratio(1, second - first * self._centres, 1e-12 * second + 1e-200)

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
        self.prepare(self.moments(data.row_weights, 3))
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
        slopes = products * ratio(1, squares, 1e-12 * second + 1e-200)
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
    fitter = LinearFitter
    default_rate, is_additive = 0.5, True

    def start(self, data: Dataset, targets: Targets) -> LinearFitter:
        return self.fitter(data, targets, self.names)


class ColumnsLearner(LinearLearner):
    """Each column as a ready-made prediction, for blending."""

    fitter = ColumnsFitter
    default_rate = 1.0
    is_finite = True
