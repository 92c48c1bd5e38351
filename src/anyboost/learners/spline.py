"""The spline learner: cubic B-splines with a penalty on second differences (Eilers and Marx)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np

from anyboost.data.binning.edges import find_bins
from anyboost.data.table import Dataset
from anyboost.learners.banded import BandedSystems, quadratic_forms
from anyboost.learners.base import BaseLearner, SimpleLearner, Targets, Term
from anyboost.learners.componentwise import FREEDOM, ComponentFitter, column_ranges, penalty_for
from anyboost.learners.effects import Effect, EffectTerm, SplineTerm
from anyboost.utils.arrays import Array

_MOST_PIECES = 100
_FOUR = np.arange(4)
_SECOND_DIFFERENCE_SQUARED = (1, -2, 1, 0), (4, -2, 0, 0), (1, 0, 0, 0)  # of (1, -2, 1), banded
_LEVEL = 0.01  # of a curve's largest rise; a smaller one would only cut steps short
_STIFFNESS = 1e5  # of the penalty on a wrong difference, beside the matrix's largest entry
_MOST_PASSES = 20


@dataclass(kw_only=True)
class Spline:
    """Settings for the spline learner: pass one as `learner=`, in place of "spline".

    Each round adds a penalised cubic B-spline (P-spline) of the one column that fits best, so the
    model is additive.

    Parameters
    ----------
    degrees_of_freedom : float, default 4
        Of one round's curve; more than a straight line's 2. Later rounds add detail where the data
        asks for it.
    pieces : int, default 20
        Into how many pieces each column is cut, at its quantiles; from 2 to 100.

    Examples
    --------
    >>> model = AnyBoostRegressor(learner=Spline(degrees_of_freedom=6, pieces=40))
    """

    degrees_of_freedom: float = FREEDOM
    pieces: int = 20


@dataclass
class SplineLearner(BaseLearner):
    """Component-wise P-splines."""

    names: Sequence[str]
    settings: Spline = field(default_factory=Spline)
    default_rate, is_additive = 0.3, True

    def __post_init__(self) -> None:
        freedom, pieces = self.settings.degrees_of_freedom, self.settings.pieces
        if not isinstance(freedom, Real) or not freedom > 2:
            raise ValueError(f"{self.settings!r} needs more than a line's 2 degrees_of_freedom")
        if not isinstance(pieces, Integral) or pieces not in range(2, _MOST_PIECES + 1):
            raise ValueError(f"{self.settings!r} needs from 2 to {_MOST_PIECES} pieces")

    def monotone(self, signs: Array, earlier: Sequence[Term]) -> BaseLearner:
        return SimpleLearner(MonotoneFitter, spline=self.settings, signs=signs, earlier=earlier)

    def start(self, data: Dataset, targets: Targets) -> "SplineFitter":
        return SplineFitter(data, targets, self.settings)


class SplineFitter(ComponentFitter):
    """Penalised least squares, by banded normal equations.

    Each numeric column's B-spline basis and penalty are padded to the most pieces of any.
    """

    term_class = SplineTerm

    def __init__(self, data: Dataset, targets: Targets, settings: Spline) -> None:
        bins = find_bins(data, int(settings.pieces))
        lows, highs, _ = column_ranges(data)
        cuts = zip(lows, np.split(bins.edges, bins.starts[1:-1]), highs, strict=True)
        edges = [np.r_[low, at[(low < at) & (at < high)], high] for low, at, high in cuts]
        super().__init__(data, targets, edges)
        self.freedom = float(settings.degrees_of_freedom)
        self.pieces = np.diff(self.moments.starts)[self.numeric] - 1
        places = np.arange(self.pieces.max(initial=1))
        is_real = places < self.pieces[:, None]
        self.bins = self.moments.starts[self.numeric, None] + places * is_real
        self.bases = np.zeros((*self.bins.shape, 4, 4))
        self.roughness = np.zeros((len(self.numeric), len(places) + 3, 4))  # banded
        for place, (column, pieces) in enumerate(zip(self.numeric, self.pieces, strict=True)):
            self.bases[place, :pieces] = _basis_polynomials(self.edges[column])
            for row, bands in enumerate(_SECOND_DIFFERENCE_SQUARED):
                self.roughness[place, row : row + pieces + 1] += bands

    def prepare(self, weights: Array) -> None:
        bases, rows = self.bases, self.data.total_rows
        moments = weights[self.bins][..., _FOUR[:, None] + _FOUR]
        self._products = products = np.zeros_like(self.roughness)
        for row in range(4):
            block = _times(bases[:, :, row:], _times(moments, bases[:, :, row]))
            products[:, row : row + bases.shape[1], : 4 - row] += block

        # The ridge covers what neither matrix sees, such as the slope of a constant column.
        diagonal, least = np.eye(1, 4), 1e-13 * rows
        unpenalised = products + least * diagonal
        roughness = rows * (self.roughness + 1e-10 * diagonal)

        def matrices(penalties: Array) -> Array:
            return unpenalised + penalties[:, None, None] * roughness

        def freedom_at(penalties: Array) -> Array:
            return BandedSystems(matrices(penalties), least).traces(products)

        self._matrices = matrices(penalty_for(freedom_at, self.freedom, len(products)))
        self._systems, self._least = BandedSystems(self._matrices, least), least

    def fit_numbers(self, moments: Array, output: int) -> tuple[Array, Callable[[int], Array]]:
        parts = _times(self.bases, moments[self.bins])
        totals = np.zeros(self._products.shape[:2])
        for shift in range(4):
            totals[:, shift : shift + parts.shape[1]] += parts[:, :, shift]
        solution = self.solve(totals, output)

        def polynomials(place: int) -> Array:
            pieces = self.pieces[place]
            coefficients = solution[place, np.arange(pieces)[:, None] + _FOUR]
            return _times(self.bases[place, :pieces].swapaxes(1, 2), coefficients)

        gains = 2 * (solution * totals).sum(axis=1) - quadratic_forms(self._products, solution)
        return gains, polynomials

    def solve(self, totals: Array, output: int) -> Array:
        """Return the B-splines' coefficients, shaped (numeric columns, coefficients)."""
        return self._systems.solve(totals)


def _basis_polynomials(edges: Array) -> Array:
    """Return each piece's four non-zero B-splines, (pieces, 4, powers), by Cox-de Boor."""
    pieces = len(edges) - 1
    if pieces == 1:
        edges = np.array([0.0, 1.0])  # the width does not matter, and may be zero
    widths = np.diff(edges)
    knots = np.r_[edges[0] - widths[0] * _FOUR[:0:-1], edges, edges[-1] + widths[-1] * _FOUR[1:]]
    bases = np.tile(np.eye(1, 4), (pieces, 1, 1))
    for degree in (1, 2, 3):
        firsts = np.arange(pieces)[:, None] + np.arange(4 - degree, 4)
        spans = knots[firsts + degree] - knots[firsts]
        # Each spline is shared between two of the next degree, by a line that rises across it.
        rising = bases * ((edges[:-1, None] - knots[firsts]) / spans)[..., None]
        rising[..., 1:] += bases[..., :-1] * (widths[:, None] / spans)[..., None]
        none = np.zeros((pieces, 1, 4))
        bases = np.hstack([bases - rising, none]) + np.hstack([none, rising])
    return bases


def _times(matrices: Array, vectors: Array) -> Array:
    """Multiply 4 by 4 matrices and vectors. BLAS and `einsum` round differently on each CPU."""
    return sum((matrices[..., k] * vectors[..., None, k] for k in range(4)), np.zeros(1))


def _rises(effect: Effect) -> Array:
    """Return positive multiples of the differences between its B-spline coefficients."""
    _, linear, square, cube = effect.polynomials[:-1].T
    first, last = linear[0] - square[0], linear[-1] + 3 * square[-1] + 6 * cube[-1]
    return np.r_[first, linear + square, last]


class MonotoneFitter(SplineFitter):
    """Keeps a fit's splines monotone, by an active-set method.

    A B-spline is monotone if its coefficients are. That is asked of the sum of the rounds, not of
    each one, or no round could take back a rise that an earlier one had put in the wrong place.
    Where the sum is level, the new spline must not go the wrong way. Elsewhere it may, and its step
    is cut short where the sum becomes level.
    """

    def __init__(
        self, data: Dataset, targets: Targets, spline: Spline, signs: Array, earlier: Sequence[Term]
    ) -> None:
        super().__init__(data, targets, spline)
        self._signs = signs if data.table.origins is None else signs[data.table.origins[:, 0]]
        self._places = np.flatnonzero(self._signs[self.numeric])  # among the numeric columns
        self._rises: dict[tuple[int, int], Array] = {}  # of the sum, by output and column, signed
        self._pending: list[EffectTerm] = [term for term in earlier if isinstance(term, SplineTerm)]

    def solve(self, totals: Array, output: int) -> Array:
        """Put a heavy penalty on wrong differences, and then cut off what is left of them.

        The penalty is set anew until they no longer change (Bollaerts and others, 2006).
        """
        self._add_pending()
        solutions, places = super().solve(totals, output), self._places
        signs = np.zeros((len(places), solutions.shape[1] - 1))
        for column_signs, column in zip(signs, self.numeric[places].tolist(), strict=True):
            is_level = self._is_flat(output, column)
            column_signs[: len(self.edges[column]) + 1] = self._signs[column] * is_level
        fitted, matrices, totals = solutions[places], self._matrices[places], totals[places]
        stiffness = _STIFFNESS * matrices[:, :, 0].max(axis=1, keepdims=True)
        penalised = np.zeros(signs.shape, bool)
        for _ in range(_MOST_PASSES):
            if np.array_equal(is_wrong := signs * np.diff(fitted) < 0, penalised):
                break
            penalised, stiffened = is_wrong, matrices.copy()
            stiffened[:, :-1, :2] += (stiffness * penalised)[:, :, None] * (1, -1)
            stiffened[:, 1:, 0] += stiffness * penalised
            fitted = BandedSystems(stiffened, self._least).solve(totals)
        differences = np.diff(fitted)
        fitted[:, 1:] -= np.where(signs * differences < 0, differences, 0).cumsum(axis=1)
        solutions[places] = fitted
        return solutions

    def fit(self, seed: int) -> EffectTerm | None:
        """Limit the new term's step. It joins the sum next round, once the step has scaled it."""
        if (term := super().fit(seed)) is None:
            return None
        for effect in filter(self._is_constrained, term.effects):
            key = effect.output, effect.column
            falls = -self._signs[effect.column] * _rises(effect)
            if (blocks := (falls > 0) & ~self._is_flat(*key)).any():
                room = float((self._rises[key][blocks] / falls[blocks]).min())
                term.largest_factor = min(term.largest_factor, room)
        self._pending.append(term)
        return term

    def _add_pending(self) -> None:
        for term in self._pending:
            for effect in filter(self._is_constrained, term.effects):
                key, rises = (effect.output, effect.column), _rises(effect)
                self._rises[key] = self._rises.get(key, 0) + self._signs[effect.column] * rises
        self._pending.clear()

    def _is_constrained(self, effect: Effect) -> bool:
        """Return False also for old splines with other edges, which a warm start leaves alone."""
        edges, sign = self.edges[effect.column], self._signs[effect.column]
        return bool(sign and len(edges)) and np.array_equal(effect.edges, edges)

    def _is_flat(self, output: int, column: int) -> Array:
        rises = self._rises.get((output, column), np.zeros(1))
        return rises <= _LEVEL * max(rises.max(), 0)
