"""The spline learner: cubic B-splines with a penalty on second differences (Eilers and Marx)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Self

import numpy as np

from anyboost.data.binning.edges import find_bins
from anyboost.data.table import Dataset
from anyboost.learners.banded import BandedSystems, quadratic_forms
from anyboost.learners.base import BaseLearner, Targets, Term
from anyboost.learners.componentwise import FREEDOM, ComponentFitter, penalty_for
from anyboost.learners.effects import ColumnReader, EffectTerm, SplineTerm
from anyboost.learners.moments import column_ranges
from anyboost.learners.monotone import MonotoneSplines
from anyboost.utils.arrays import Array

_MOST_PIECES = 100
_FOUR = np.arange(4)
_SECOND_DIFFERENCE_SQUARED = (1, -2, 1, 0), (4, -2, 0, 0), (1, 0, 0, 0)  # of (1, -2, 1), banded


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
    signs: Array | None = None  # of the monotone constraints
    earlier: Sequence[Term] = ()
    default_rate = 0.3

    def __post_init__(self) -> None:
        freedom, pieces = self.settings.degrees_of_freedom, self.settings.pieces
        if not isinstance(freedom, Real) or not freedom > 2:
            raise ValueError(f"{self.settings!r} needs more than a line's 2 degrees_of_freedom")
        if not isinstance(pieces, Integral) or pieces not in range(2, _MOST_PIECES + 1):
            raise ValueError(f"{self.settings!r} needs from 2 to {_MOST_PIECES} pieces")

    def monotone(self, signs: Array, earlier: Sequence[Term]) -> Self:
        return replace(self, signs=signs, earlier=earlier)

    def start(self, data: Dataset, targets: Targets) -> "SplineFitter":
        return SplineFitter(data, targets, self)


class SplineFitter(ComponentFitter):
    """Holds each numeric column's B-spline basis and penalty, padded to the most pieces of any."""

    term_class = SplineTerm

    def __init__(self, data: Dataset, targets: Targets, learner: SplineLearner) -> None:
        settings, signs, origins = learner.settings, learner.signs, data.table.origins
        read, bins = ColumnReader(data.table), find_bins(data, int(settings.pieces))
        lows, highs, _ = column_ranges(data, read)
        cuts = zip(lows, np.split(bins.edges, bins.starts[1:-1]), highs, strict=True)
        edges = [np.r_[low, own[(low < own) & (own < high)], high] for low, own, high in cuts]
        super().__init__(data, targets, read, edges)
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
        self.monotone = None
        if signs is not None:
            signs = signs if origins is None else signs[origins[:, 0]]
            self.monotone = MonotoneSplines(signs, self.edges, learner.earlier)

    def fit(self, seed: int) -> EffectTerm | None:
        term = super().fit(seed)
        if term is not None and self.monotone is not None:
            self.monotone.follow(term)
        return term

    def smoother(self, weights: Array) -> "_SplineSmoother":
        return _SplineSmoother(self, weights)


def _basis_polynomials(edges: Array) -> Array:
    """(pieces, 4, powers): the four B-splines that are not zero on each piece (Cox-de Boor)."""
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
    """Products of 4 by 4 matrices and vectors. BLAS and `einsum` round differently on each CPU."""
    return sum((matrices[..., k] * vectors[..., None, k] for k in range(4)), np.zeros(1))


class _SplineSmoother:
    """Penalised least squares, by banded normal equations."""

    def __init__(self, fitter: SplineFitter, weights: Array) -> None:
        self._fitter, bases, rows = fitter, fitter.bases, fitter.data.total_rows
        moments = weights[fitter.bins][..., _FOUR[:, None] + _FOUR]
        self._products = products = np.zeros_like(fitter.roughness)
        for row in range(4):
            block = _times(bases[:, :, row:], _times(moments, bases[:, :, row]))
            products[:, row : row + bases.shape[1], : 4 - row] += block

        # The ridge covers what neither matrix sees, such as the slope of a constant column.
        diagonal, least = np.eye(1, 4), 1e-13 * rows
        unpenalised = products + least * diagonal
        roughness = rows * (fitter.roughness + 1e-10 * diagonal)

        def matrices(penalties: Array) -> Array:
            return unpenalised + penalties[:, None, None] * roughness

        def freedom_at(penalties: Array) -> Array:
            return BandedSystems(matrices(penalties), least).traces(products)

        self._matrices = matrices(penalty_for(freedom_at, fitter.freedom, len(products)))
        self._systems, self._least = BandedSystems(self._matrices, least), least

    def fit(self, target_moments: Array, output: int) -> tuple[Array, Callable[[int], Array]]:
        fitter = self._fitter
        parts = _times(fitter.bases, target_moments[fitter.bins])
        totals = np.zeros(self._products.shape[:2])
        for shift in range(4):
            totals[:, shift : shift + parts.shape[1]] += parts[:, :, shift]
        solution = self._systems.solve(totals)
        if fitter.monotone is not None:
            fitter.monotone.constrain(solution, self._matrices, totals, self._least, output)

        def polynomials(place: int) -> Array:
            pieces = fitter.pieces[place]
            own = solution[place, np.arange(pieces)[:, None] + _FOUR]
            return _times(fitter.bases[place, :pieces].swapaxes(1, 2), own)

        gains = 2 * (solution * totals).sum(axis=1) - quadratic_forms(self._products, solution)
        return gains, polynomials
