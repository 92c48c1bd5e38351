"""The collectives across Dask workers, by pairwise exchange (recursive doubling and halving)."""

import functools
import pickle
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyboost.dask.links import Links
from anyboost.parallel.context import Item, ParallelContext
from anyboost.parallel.quantiles import Summary
from anyboost.utils.arrays import Array, starts_of

_MIN_HALVING_BYTES = 1 << 18  # below this, one more trip costs more than the bytes it saves
_MAX_BUFFER_BYTES = 1 << 28  # larger buffers are not kept between calls
_TAG_BYTES, _PICKLE_TAG = 8, 0  # a message starts with a tag that says what it is for
_SIGN = np.uint64(1 << 63)


class ClusterContext(ParallelContext):
    """The communicator of a cluster: hypercube allreduce, allgather and all-to-all.

    The first 2**k ranks form a hypercube and reduce along each dimension in turn, by recursive
    doubling; large arrays take a reduce-scatter and an allgather (Rabenseifner's algorithm). Each
    extra rank sends its array to a partner in the hypercube, and gets the result back.
    """

    sharded = True

    def __init__(self, threads: int, links: Links) -> None:
        super().__init__(threads)
        self._links, self.rank, self.size = links, links.rank, links.size
        self.round_trips = self.bytes_sent = 0
        self._buffers, self._staging = np.empty((2, 0), np.uint8), np.empty(0)
        dimensions = self.size.bit_length() - 1
        self._neighbours = [self.rank ^ 1 << dimension for dimension in range(dimensions)]
        self._is_extra = self.rank >= 1 << dimensions
        self._partner = partner if (partner := self.rank ^ 1 << dimensions) < self.size else None

    def allreduce_sum(self, array: Array) -> Array:
        return self._reduce(array.copy(), np.add)

    def allreduce_slices(self, array: Array, entries: list[int]) -> None:
        size = len(entries) * array[0].size
        if self._staging.dtype != array.dtype or len(self._staging) < size:
            self._staging = np.empty(size, array.dtype)
        chosen = self._staging[:size].reshape(len(entries), *array.shape[1:])
        array[entries] = self._reduce(array.take(entries, 0, chosen, "clip"), np.add)

    def allreduce_max(self, array: Array) -> Array:
        return self._reduce(array.copy(), np.maximum)

    def allgather(self, item: Item) -> list[Item]:
        items = self._merge({self.rank: item}, dict.__or__)
        return [items[rank] for rank in range(self.size)]

    def number_rows(self, kept: Array | None, rows: int, layout: Any) -> Array:
        """Number the kept rows among all shards'. `layout` has their places, ascending."""
        kept = np.ones(rows, bool) if kept is None else kept
        dropped = np.flatnonzero(~kept)
        # No other shard has a row inside a run of consecutive places, so a count describes it.
        _, counts = np.unique(layout[dropped] - dropped, return_counts=True)
        firsts = layout[dropped[starts_of(counts)[:-1]]]
        gathered = self.allgather((firsts, counts))
        gathered[self.rank] = layout[dropped], np.ones(len(dropped), np.int64)
        places, counts = map(np.concatenate, zip(*gathered, strict=True))
        order, numbers = places.argsort(), layout[kept]
        before = starts_of(counts[order])[np.searchsorted(places[order], numbers)]
        return (numbers - before).astype(np.uint32)

    def summarise(self, values: Array, starts: Array, points: int) -> Summary:
        """Return the sketches that one machine would make, from this shard's sorted values."""
        lengths = np.diff(starts)
        columns, none = np.arange(len(lengths)).repeat(lengths), np.zeros(len(lengths), bool)
        local = _condensed(_Tally(columns, values, np.ones(len(values)), none), points)
        tally = self._merge(local, functools.partial(_joined, points=points))
        shares = np.ones(len(lengths))
        if len(crowded := np.flatnonzero(tally.crowded)):
            sizes = self.allreduce_sum(lengths)[crowded]
            ranks = (2 * np.arange(points) + 1) * sizes[:, None] // (2 * points)
            runs = [values[starts[column] : starts[column + 1]] for column in crowded]
            quantiles = _select(self, runs, ranks).ravel()
            picked = _Tally(crowded.repeat(points), quantiles, np.ones(len(quantiles)), none)
            tally = _joined(tally._replace(crowded=none), picked, points)
            shares[crowded] = sizes / points
        starts = starts_of(np.bincount(tally.columns, minlength=len(lengths)))
        return Summary(tally.values, tally.counts * shares[tally.columns], starts)

    def _merge(self, item: Item, join: Callable[[Item, Item], Item]) -> Item:
        """Reduce Python objects over all shards. `join` must be commutative and associative."""
        partner = self._partner
        if partner is not None and self._is_extra:
            self._sendrecv_object(partner, item)
            return self._sendrecv_object(partner, None)
        if partner is not None:
            item = join(item, self._sendrecv_object(partner, None))
        for peer in self._neighbours:
            item = join(item, self._sendrecv_object(peer, item))
        if partner is not None:
            self._sendrecv_object(partner, item)
        return item

    def all_to_all(self, item_for: Callable[[int], Item]) -> list[Item]:
        received = {}
        for turn in range(self.size):
            peer = (turn - self.rank) % self.size  # whose peer in this turn is this shard
            item = item_for(peer)
            received[peer] = item if peer == self.rank else self._sendrecv_object(peer, item)
        return [received[rank] for rank in range(self.size)]

    def _reduce(self, array: Array, join: np.ufunc) -> Array:
        """Reduce a contiguous array over all shards, in place."""
        tag = zlib.crc32(f"{join.__name__} {array.dtype.str} {array.shape}".encode())
        flat, partner = array.reshape(-1), self._partner
        if partner is not None and self._is_extra:
            self._sendrecv(partner, tag, flat, 0)
            flat[:] = self._sendrecv(partner, tag, flat[:0], len(flat))
            return array
        if partner is not None:
            join(flat, self._sendrecv(partner, tag, flat[:0], len(flat)), out=flat)
        self._reduce_along(self._neighbours, tag, flat, join)
        if partner is not None:
            self._sendrecv(partner, tag, flat, 0)
        return array

    def _reduce_along(self, peers: Sequence[int], tag: int, flat: Array, join: np.ufunc) -> None:
        if len(peers) < 2 or flat.nbytes < _MIN_HALVING_BYTES:
            for peer in peers:
                join(flat, self._sendrecv(peer, tag, flat, len(flat)), out=flat)
            return
        # Recursive halving: each of the two reduces one half, so traffic does not grow with ranks.
        peer, halves = peers[0], np.array_split(flat, 2)
        ours, theirs = halves if self.rank < peer else halves[::-1]
        join(ours, self._sendrecv(peer, tag, theirs, len(ours)), out=ours)
        self._reduce_along(peers[1:], tag, ours, join)
        theirs[:] = self._sendrecv(peer, tag, ours, len(theirs))

    def _sendrecv_object(self, peer: int, item: Any) -> Any:
        payload = np.frombuffer(pickle.dumps(item), np.uint8)
        size = int(self._sendrecv(peer, _PICKLE_TAG, np.array([len(payload)]), 1)[0])
        return pickle.loads(self._sendrecv(peer, _PICKLE_TAG, payload, size).data)

    def _sendrecv(self, peer: int, tag: int, array: Array, expected: int) -> Array:
        """Exchange arrays with a peer. The result is valid until the next exchange."""
        sent, received = _TAG_BYTES + array.nbytes, _TAG_BYTES + expected * array.itemsize
        buffers = self._buffers
        if max(sent, received) > buffers.shape[1]:
            # Kept, because a worker's allocator hands freed pages straight back to the system.
            buffers = np.empty((2, -(-max(sent, received) // 64) * 64), np.uint8)
            self._buffers = buffers if buffers.nbytes < _MAX_BUFFER_BYTES else self._buffers
        outgoing, incoming = buffers[0, :sent].data, buffers[1, :received].data
        outgoing[:_TAG_BYTES] = header = tag.to_bytes(_TAG_BYTES)
        outgoing[_TAG_BYTES:] = array.view(np.uint8).data
        self._links.sendrecv(peer, outgoing, incoming)
        self.round_trips += 1
        self.bytes_sent += sent
        if incoming[:_TAG_BYTES] != header:
            raise RuntimeError(
                "two workers are out of step: give every partition the same columns and types, "
                "and every worker the same version of anyboost"
            )
        return np.frombuffer(incoming, array.dtype, expected, _TAG_BYTES)


class _Tally(NamedTuple):
    """How often each value occurs, by column and value, in the columns that have few values."""

    columns: Array
    values: Array
    counts: Array
    crowded: Array  # for each column, whether it has too many to list


def _condensed(tally: _Tally, points: int) -> _Tally:
    """Merge the repeats among sorted entries, and drop the columns that have too many values."""
    columns, values, counts, crowded = tally
    new = np.ones(len(values), bool)
    new[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    firsts = np.flatnonzero(new)
    columns = columns[firsts]
    crowded = crowded | (np.bincount(columns, minlength=len(crowded)) > points)
    kept = ~crowded[columns]
    counts = np.add.reduceat(counts, firsts)[kept]
    return _Tally(columns[kept], values[firsts[kept]].astype(np.float64), counts, crowded)


def _joined(first: _Tally, second: _Tally, points: int) -> _Tally:
    columns, values, counts = map(np.concatenate, zip(first[:3], second[:3], strict=True))
    order, crowded = np.lexsort((values, columns)), first.crowded | second.crowded
    return _condensed(_Tally(columns[order], values[order], counts[order], crowded), points)


def _select(parallel: ParallelContext, runs: list[Array], ranks: Array) -> Array:
    """Return the values at some ranks of each column, found over all shards a bit at a time."""
    # As integers, these keys order as the values do.
    bits = [(run.astype(np.float64) + 0.0).view(np.uint64) for run in runs]
    keys = [np.where(run < _SIGN, run | _SIGN, ~run) for run in bits]
    found = np.zeros(ranks.shape, np.uint64)
    for bit in reversed(range(64)):
        trials = found | 1 << bit
        below = np.array([*map(np.searchsorted, keys, trials)], np.uint32)
        found = np.where(parallel.allreduce_sum(below) <= ranks, trials, found)
    return np.where(found < _SIGN, ~found, found ^ _SIGN).view(np.float64)
