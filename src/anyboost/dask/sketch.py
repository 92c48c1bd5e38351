"""Distributed quantile sketches, equal to those that one machine would make of all the rows."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyboost.parallel.context import ParallelContext
from anyboost.parallel.quantiles import Summary
from anyboost.utils.arrays import Array, starts_of

_LARGEST = 2**63 - 1
_Merge = Callable[..., "_Tally"]  # the allreduce of Python objects


class _Tally(NamedTuple):
    """How often each value occurs, by column and value, in the columns that have few values."""

    columns: Array
    values: Array
    counts: Array
    crowded: Array  # for each column, whether it has too many to list


def summarise(
    parallel: ParallelContext, merge: _Merge, values: Array, starts: Array, points: int
) -> Summary:
    """Return the sketch of every column over all shards, from this shard's sorted values."""
    lengths = np.diff(starts)
    crowded = np.zeros(len(lengths), bool)
    for column in np.flatnonzero(lengths > points):
        run = values[starts[column] : starts[column + 1]]
        crowded[column] = np.count_nonzero(run[1:] != run[:-1]) >= points
    listed = values[~crowded.repeat(lengths)]
    columns = np.arange(len(lengths)).repeat(lengths * ~crowded)
    local = _condensed(_Tally(columns, listed, np.ones(len(listed)), crowded), points)
    tally = merge(local, functools.partial(_joined, points=points))
    crowded = np.flatnonzero(tally.crowded)
    if len(crowded):
        sizes = parallel.allreduce_sum(lengths)
        ranks = (2 * np.arange(points) + 1) * sizes[crowded, None] // (2 * points)
        runs = [_keys(values[starts[column] : starts[column + 1]]) for column in crowded]
        keys = _select(parallel, runs, sizes[crowded], ranks)
        quantiles = _flipped(keys).view(np.float64).ravel()
        none = np.zeros(len(lengths), bool)
        picked = _Tally(crowded.repeat(points), quantiles, np.ones(len(quantiles)), none)
        tally = _joined(tally._replace(crowded=none), picked, points)
        shares = np.ones(len(lengths))
        shares[crowded] = sizes[crowded] / points
        tally = tally._replace(counts=tally.counts * shares[tally.columns])
    starts = starts_of(np.bincount(tally.columns, minlength=len(lengths)))
    return Summary(tally.values, tally.counts, starts)


def _condensed(tally: _Tally, points: int) -> _Tally:
    """Merge the repeats among sorted entries, and drop the columns that have too many values."""
    columns, values, counts, crowded = tally
    new = np.ones(len(values), bool)
    new[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    firsts = np.flatnonzero(new)
    columns = columns[firsts]
    crowded = crowded | (np.bincount(columns, minlength=len(crowded)) > points)
    kept = ~crowded[columns]
    counts = np.add.reduceat(counts, firsts)[kept] if kept.any() else counts[:0]
    return _Tally(columns[kept], values[firsts[kept]].astype(np.float64), counts, crowded)


def _joined(first: _Tally, second: _Tally, points: int) -> _Tally:
    columns, values, counts = map(np.concatenate, zip(first[:3], second[:3], strict=True))
    order, crowded = np.lexsort((values, columns)), first.crowded | second.crowded
    return _condensed(_Tally(columns[order], values[order], counts[order], crowded), points)


def _flipped(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & _LARGEST)


def _keys(run: Array) -> Array:
    """Return integers that order as the values do, between two that stand for no value."""
    keys = _flipped((run.astype(np.float64) + 0.0).view(np.int64))
    return np.concatenate([[-_LARGEST], keys, [_LARGEST]])


def _select(parallel: ParallelContext, runs: list[Array], sizes: Array, ranks: Array) -> Array:
    """Return the keys at some ranks of each column, by bisection over all shards.

    Lower ends are kept as their complements, so that one maximum merges both ends.
    """
    ends = np.full((2, *ranks.shape), -_LARGEST)
    for column, (run, size, wanted) in enumerate(zip(runs, sizes, ranks, strict=True)):
        # A quantile of the whole lies between the least and the greatest of the shards' own.
        if rows := len(run) - 2:
            ends[:, column] = ~run[1 + wanted * rows // size], run[-(-(wanted + 1) * rows // size)]
    low, high = parallel.allreduce_max(ends).reshape(2, -1)
    low = ~low
    while len(active := np.flatnonzero(low < high)):
        middles = (low[active] & high[active]) + ((low[active] ^ high[active]) >> 1)
        counts, nearest = np.empty(len(active), np.int32), np.empty((2, len(active)), np.int64)
        bounds = np.searchsorted(active, np.arange(len(runs) + 1) * ranks.shape[1])
        for run, (start, stop) in zip(runs, itertools.pairwise(bounds), strict=True):
            places = np.searchsorted(run, middles[start:stop], "right")
            counts[start:stop] = places - 1
            nearest[:, start:stop] = run[places - 1], ~run[places]
        enough = parallel.allreduce_sum(counts) > ranks.ravel()[active]
        end = parallel.allreduce_max(np.where(enough, nearest[0], nearest[1]))
        high[active[enough]], low[active[~enough]] = end[enough], ~end[~enough]
    return low
