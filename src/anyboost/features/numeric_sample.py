"""A sample of the training rows' numbers, which every shard holds alike and can search alone."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.table import Dataset
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array

_SEARCHED_ROWS = 5000
_BINS, _PRIOR_ROWS = 12, 5.0
_TYPICAL_ROWS, _MADE_UP_ROWS, _COMPARED_ROWS = 8, 200, 500
_EDGE_ROWS = 256  # the first of the sample, which is in random order
REACH = 4.0  # standard deviations, beyond which a value counts as no further out


class NumericSample(NamedTuple):
    positions: Array  # (columns,), among the user's
    values: Array  # (columns, rows); what is not finite is NaN
    residuals: Array  # (outputs, rows): unweighted pseudo-residuals, of sizes up to one

    @classmethod
    def draw(
        cls, data: Dataset, gradient: Array, positions: Sequence[int] | Array, rows: int, seed: int
    ) -> Self:
        """Draw about so many rows of these columns."""
        draws = uniforms(data.keys, derive(seed, "numeric sample"))
        kept = draws < rows / data.total_rows
        values = np.array([data.table.column(position)[kept] for position in positions])
        residuals = -gradient[:, kept] / data.row_weights[kept]
        shards = data.parallel.allgather((draws[kept], values, residuals))
        draws, *parts = (np.concatenate(part, axis=-1) for part in zip(*shards, strict=True))
        values, residuals = (part.take(draws.argsort(), axis=-1) for part in parts)
        residuals /= np.abs(residuals).max() or 1
        return cls(np.array(positions, np.int64), finite(values), residuals)

    def relevance(self) -> Array:
        """Return how much of the residuals each column explains by itself, beyond chance."""
        chance = _BINS * self.residuals.var(axis=1).sum()
        gains = np.array([explained(values, self.residuals) for values in self.values])
        return np.maximum(gains - chance, 0)

    def moments(self) -> tuple[Array, Array]:
        """Return each column's mean and standard deviation, which a few wild values do not move."""
        low, high = np.nanquantile(self.values, [0.002, 0.998], axis=1, method="nearest")[..., None]
        values = np.where(low < high, self.values.clip(low, high), self.values)
        unit = np.nanmax(np.abs(values), axis=1)  # so that squares neither overflow nor vanish
        values = values / unit[:, None]
        return np.nanmean(values, axis=1) * unit, np.nanstd(values, axis=1) * unit

    def without_main_effects(self) -> Array:
        """Return the residuals that a sum of step functions, one of each column, leaves."""
        left = self.residuals.copy()
        for bins in [_bins_of(values) for values in self.values] * 2:
            left -= _bin_means(bins, left)[0][:, bins]
        return left


def strongest_columns(
    data: Dataset, gradient: Array, seed: int, columns: Sequence[int], most: int
) -> NumericSample:
    """Sample the most relevant of the columns that have more than two values."""
    sample = NumericSample.draw(data, gradient, columns, _SEARCHED_ROWS, seed)
    varies = [len(np.unique(line[line == line])) > 2 for line in sample.values]
    order = np.argsort(-sample.relevance(), kind="stable")
    kept = np.sort(order[np.array(varies)[order]][:most])
    return sample._replace(positions=sample.positions[kept], values=sample.values[kept])


def typical_rows(data: Dataset, positions: Array) -> Array:
    """Return `made_up_rows` for these numeric columns."""
    sample = NumericSample.draw(data, np.zeros((1, len(data))), positions, _COMPARED_ROWS, 0)
    return made_up_rows(sample.values, np.zeros(len(positions), np.int64))


def made_up_rows(values: Array, levels: Array) -> Array:
    """Return a few (rows, columns) that are spread like (columns, rows), and give no row away.

    Each column is shuffled by itself, and each number lies halfway between two of the given ones.
    """
    ordered = np.sort(finite(values))
    places = (np.arange(_MADE_UP_ROWS) + 0.5) * (ordered.shape[1] - 1) // _MADE_UP_ROWS
    below = ordered[:, places.astype(np.intp)]
    above = ordered[:, np.minimum(places + 1, ordered.shape[1] - 1).astype(np.intp)]
    quantiles = np.where(levels[:, None] > 0, below, below / 2 + above / 2)
    orders = uniforms(np.arange(quantiles.size, dtype=np.uint32), 0).reshape(quantiles.shape)
    return most_typical(np.take_along_axis(quantiles, orders.argsort(), axis=1))


def most_typical(values: Array) -> Array:
    """Return a few (rows, columns) that have the quantiles and rank moments of (columns, rows).

    Rows are chosen by herding, and then each column's values move to evenly spaced quantiles.
    """
    values = values[:, :: max(1, values.shape[1] // _COMPARED_ROWS)]
    products = np.zeros((values.shape[1],) * 2)
    for line, ordered in zip(values, np.sort(values), strict=True):
        ranks = (ordered.searchsorted(line) + ordered.searchsorted(line, "right")) / len(line) - 1
        products += ranks[:, None] * ranks
    similarities = products + 3 * products**2 / len(values)
    chosen = list(range(min(_TYPICAL_ROWS, len(products))))
    costs = similarities.diagonal() / 2 - len(chosen) * similarities.mean(axis=0)
    for _ in range(3 * len(chosen)):  # each in turn gives way to the row that balances the rest
        del chosen[0]
        chosen.append(int((costs + similarities[chosen].sum(axis=0)).argmin()))
    ranks = values[:, chosen].argsort(kind="stable").argsort()
    places = (2 * ranks + 1) * values.shape[1] // (2 * len(chosen))
    return np.take_along_axis(np.sort(values), places, axis=1).T.copy()


def finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def standardised(values: Array, centres: Array, spreads: Array) -> Array:
    """Return standard scores, (columns, rows), within `REACH`. A gap is at the centre."""
    with np.errstate(over="ignore"):
        scores = (values - centres[:, None]) / spreads[:, None]
    return np.where(scores == scores, scores.clip(-REACH, REACH), 0.0)


def explained(values: Array, residuals: Array) -> float:
    """Return the fall in the residuals' sum of squares that a step function of the values gives."""
    means, sums = _bin_means(_bins_of(values), residuals)
    return float((means * sums).sum())


def _bins_of(values: Array) -> Array:
    """Return each value's bin. The bins are about equal in size, with one more for gaps."""
    first = np.sort(values[values == values][:_EDGE_ROWS])
    edges = first[np.arange(1, _BINS) * len(first) // _BINS] if len(first) else first
    return np.searchsorted(np.append(edges, np.inf), values)


def _bin_means(bins: Array, residuals: Array) -> tuple[Array, Array]:
    """Return the shrunken means and the sums, (outputs, bins)."""
    sums = np.array([np.bincount(bins, output) for output in residuals])
    return sums / (np.bincount(bins) + _PRIOR_ROWS), sums
