"""Bands: the rows of a rating table, whose edges are round numbers."""

from typing import NamedTuple, Self

import numpy as np

from anyboost.utils.arrays import Array
from anyboost.utils.rounding import power_of_ten

NONE = np.zeros(0)
_LEAST_ROWS = 2  # beyond the outer edges, so that no band is one row's
_BY_DISTANCE = 0.2  # of the edges are spread by the gaps between values, which resolves long tails


class Bands(NamedTuple):
    """A column's bands: its ranges, then each value that stands apart, and last the missing one.

    A range holds what is over one edge and at most the next. A category's levels stand apart, and
    its one range holds all the others. A value apart is matched in single precision too.
    """

    column: int
    edges: Array = NONE  # ascending
    apart: Array = NONE  # ascending

    @property
    def ranges(self) -> int:
        return len(self.edges) + 1

    @property
    def size(self) -> int:
        return self.ranges + len(self.apart) + 1

    def locate(self, values: Array) -> Array:
        """Return the number of each value's band."""
        bands = np.searchsorted(self.edges, values)
        for apart in in_single(self.apart), self.apart:
            is_apart = np.isin(values, apart)
            bands[is_apart] = self.ranges + np.searchsorted(apart, values[is_apart])
        return np.where(np.isnan(values), self.size - 1, bands)

    def probes(self) -> Array:
        """Return a value from each band, which for a range is its least if it has one."""
        first = np.nextafter(self.edges[:1], -np.inf)
        first = first if len(first) else self.apart.max(initial=-1) + 1
        return np.r_[first, np.nextafter(self.edges, np.inf), self.apart, np.nan]

    def thinned(self, most: int, claims: Array) -> Self:
        """Return at most so many ranges, with more edges kept where their `claims` are greater."""
        if self.ranges <= most:
            return self
        # No edge can use more than one place, so what it claims beyond that goes to the others.
        for _ in range(4):
            claims = np.minimum(claims * ((most - 1) / claims.sum()), 1)
        return self._replace(
            edges=self.edges[np.diff(np.floor(claims.cumsum() + 0.5), prepend=0) > 0]
        )


def in_single(values: Array) -> Array:
    """Return the values as a table of float32 would hold them."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def round_edges(values: Array, most: int) -> Array:
    """Return round edges that cut the values into at most so many ranges."""
    distinct, counts = np.unique(
        values[np.isfinite(values)].clip(-1e300, 1e300), return_counts=True
    )
    below = counts.cumsum()[:-1]
    # Gap g lies between the distinct values g and g + 1.
    gaps = np.flatnonzero((below >= _LEAST_ROWS) & (counts.sum() - below >= _LEAST_ROWS))
    first = last = gaps
    if len(gaps) >= most:
        share, lengths = 2 * counts.sum() / most, np.sqrt(np.diff(distinct)[gaps])
        mass = np.minimum(counts, share)[gaps]
        spread = (1 - _BY_DISTANCE) * mass / mass.sum() + _BY_DISTANCE * lengths / lengths.sum()
        # A value that many rows have gets a range of its own.
        is_common = counts > share
        borders = (is_common[:-1] | is_common[1:])[gaps]
        wanted = max(1, most - int(borders.sum()))
        places = np.searchsorted(spread.cumsum(), np.arange(1, wanted) / wanted)
        places = np.union1d(places.clip(0, len(gaps) - 1), np.flatnonzero(borders)[: most - 1])
        # Any other edge may move up to half of the way to its neighbour, to be rounder.
        room = (np.diff(places, prepend=0, append=len(gaps) - 1) - 1).clip(0) // 2
        is_free = ~borders[places]
        first, last = gaps[places - room[:-1] * is_free], gaps[places + room[1:] * is_free]
    return _roundest(distinct[first], distinct[last + 1])


def _roundest(low: Array, high: Array) -> Array:
    """Return the roundest numbers from `low` to below `high`, even if those became float32."""
    edges, is_found = low + 0.0, np.zeros(len(low), bool)
    start = np.maximum(low, in_single(low))
    start = np.where(start < high, start, low)
    stop = high - np.minimum(np.abs(high) / 2**22, (high - start) / 4)
    for multiple in 10, 5, 1, 0.5:
        step = multiple * power_of_ten(stop - start)
        nearest = np.ceil((start + stop) / 2 / step - 0.5) * step
        nearest = np.array([float(f"{number:.15g}") for number in nearest.tolist()]) + 0.0
        fits = ~is_found & (start <= nearest) & (nearest < stop)
        edges[fits], is_found = nearest[fits], is_found | fits
    return edges
