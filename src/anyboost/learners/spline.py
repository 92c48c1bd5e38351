"""The spline learner: cubic B-splines with a penalty on second differences (Eilers and Marx)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from scipy.interpolate import BSpline

from anyboost.data.edges import find_bins
from anyboost.data.table import Dataset
from anyboost.learners.base import Learner, Targets
from anyboost.learners.componentwise import FREEDOM, ComponentFitter, penalty_for
from anyboost.learners.effects import ColumnReader, SplineTerm
from anyboost.learners.moments import column_ranges
from anyboost.runtime.arrays import Array

_MOST_PIECES = 100
_FOUR = np.arange(4)


@dataclass(kw_only=True)
class Spline:
    """`learner="spline"` with other settings.

    Each column is cut at its quantiles into `pieces`. One round's curve has `degrees_of_freedom`;
    later rounds add detail where the data asks for it.
    """

    degrees_of_freedom: float = FREEDOM
    pieces: int = 20


@dataclass
class Splines(Learner):
    settings: Spline

    def __post_init__(self) -> None:
        freedom, pieces = self.settings.degrees_of_freedom, self.settings.pieces
        if not isinstance(freedom, Real) or not freedom > 2:
            raise ValueError(f"{self.settings!r} needs more than a line's 2 degrees_of_freedom")
        if not isinstance(pieces, Integral) or pieces not in range(2, _MOST_PIECES + 1):
            raise ValueError(f"{self.settings!r} needs from 2 to {_MOST_PIECES} pieces")

    def start(self, data: Dataset, targets: Targets) -> "SplineFitter":
        return SplineFitter(data, targets, self.settings)


class SplineFitter(ComponentFitter):
    """Arrays have a line for each numeric column, padded to the most pieces that any has."""

    term_class = SplineTerm

    def __init__(self, data: Dataset, targets: Targets, settings: Spline) -> None:
        read, bins = ColumnReader(data.table), find_bins(data, int(settings.pieces))
        lows, highs, _ = column_ranges(data, read)
        cuts = zip(lows, np.split(bins.edges, bins.starts[1:-1]), highs, strict=True)
        edges = [np.r_[low, own[(low < own) & (own < high)], high] for low, own, high in cuts]
        super().__init__(data, targets, read, edges)
        self.freedom = float(settings.degrees_of_freedom)
        self.pieces = np.diff(self.moments.starts)[self.numeric] - 1
        places = np.arange(self.pieces.max(initial=1))
        self.cells = self.moments.starts[self.numeric, None] + places * (
            places < self.pieces[:, None]
        )
        self.bases = np.zeros((*self.cells.shape, 4, 4))
        self.roughness = np.tile(np.eye(len(places) + 3), (len(self.numeric), 1, 1))
        for line, (column, pieces) in enumerate(zip(self.numeric, self.pieces, strict=True)):
            self.bases[line, :pieces] = _basis_polynomials(self.edges[column])
            second = np.diff(np.eye(pieces + 3), 2, axis=0)
            self.roughness[line, : pieces + 3, : pieces + 3] = second.T @ second

    def smoother(self, weights: Array) -> "_Smoother":
        return _Smoother(self, weights)


def _basis_polynomials(edges: Array) -> Array:
    """(pieces, 4, powers): the four B-splines that are not zero on each piece."""
    pieces = len(edges) - 1
    if pieces == 1:
        edges = np.array([0.0, 1.0])  # the width does not matter, and may be zero
    widths = np.diff(edges)
    knots = np.r_[edges[0] - widths[0] * _FOUR[:0:-1], edges, edges[-1] + widths[-1] * _FOUR[1:]]
    places, bases = np.arange(pieces)[:, None], np.empty((pieces, 4, 4))
    splines = BSpline((knots - edges[0]) / widths.sum(), np.eye(pieces + 3), 3)
    for power, factorial in enumerate((1, 1, 2, 6)):
        slopes = splines(splines.t[3 : 3 + pieces], power)[places, places + _FOUR]
        bases[:, :, power] = slopes * (widths[:, None] / widths.sum()) ** power / factorial
    return bases


class _Smoother:
    """Works in the basis where the weights and the penalty are both diagonal (Demmler-Reinsch)."""

    def __init__(self, fitter: SplineFitter, weights: Array) -> None:
        self._fitter, bases = fitter, fitter.bases
        blocks = bases @ weights[fitter.cells][..., _FOUR[:, None] + _FOUR] @ bases.swapaxes(2, 3)
        products = np.zeros_like(fitter.roughness)
        for piece in range(blocks.shape[1]):
            products[:, piece : piece + 4, piece : piece + 4] += blocks[:, piece]
        # The ridge covers what neither sees, such as the slope of a constant column.
        rows = fitter.data.total_rows
        both = products + rows * (fitter.roughness + 1e-10 * np.eye(products.shape[1]))
        whiten = np.linalg.inv(np.linalg.cholesky(both))
        shares, rotation = np.linalg.eigh(whiten @ products @ whiten.swapaxes(1, 2))
        self._basis = whiten.swapaxes(1, 2) @ rotation
        self._shares = shares = shares.clip(0, 1)

        def inverse(penalties: Array) -> Array:
            return 1 / (shares + penalties[:, None] * (1 - shares))

        def freedom_at(penalties: Array) -> Array:
            return (shares * inverse(penalties)).sum(axis=1)

        self._inverse = inverse(penalty_for(freedom_at, fitter.freedom, len(shares)))

    def fit(self, pulls: Array) -> tuple[Array, Callable[[int], Array]]:
        fitter = self._fitter
        parts = np.einsum("cpbk,cpk->cpb", fitter.bases, pulls[fitter.cells])
        totals = np.zeros(self._shares.shape)
        for place in range(4):
            totals[:, place : place + parts.shape[1]] += parts[:, :, place]
        rotated = np.einsum("cb,cbk->ck", totals, self._basis)
        solution = rotated * self._inverse

        def polynomials(line: int) -> Array:
            pieces, coefficients = fitter.pieces[line], self._basis[line] @ solution[line]
            own = coefficients[np.arange(pieces)[:, None] + _FOUR]
            return np.einsum("pb,pbk->pk", own, fitter.bases[line, :pieces])

        return (solution * (2 * rotated - solution * self._shares)).sum(axis=1), polynomials
