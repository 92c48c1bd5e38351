"""A team whose sums cross machines, built on one act: two shards swap a message."""

import functools
import pickle
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from anyboost.dask import summary
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.summary import Summary
from anyboost.runtime.team import Item, Team

_WORTH_HALVING = 1 << 18  # bytes; below this, one more trip costs more than the bytes it saves
_MOST_KEPT = 1 << 28  # bytes of buffers
_LABEL_BYTES, _ITEM = 8, 0  # a message starts with a label that says what it is for


@functools.lru_cache(maxsize=256)
def _label(join: np.ufunc, dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return zlib.crc32(f"{join.__name__} {dtype.str} {shape}".encode())


class Links(Protocol):
    """One shard's connections to all the others."""

    rank: int
    size: int

    def swap(self, peer: int, outgoing: memoryview, incoming: memoryview) -> None:
        """Send some bytes to a peer, and fill `incoming` with those that it sends."""


class ShardedTeam(Team):
    """The first 2**k shards are the corners of a cube, and add along each of its k edges in turn.

    Each further shard is a guest of one corner: it hands in its part, and gets back the result.
    """

    sharded = True

    def __init__(self, threads: int, links: Links) -> None:
        super().__init__(threads)
        self._links, self.rank, self.size = links, links.rank, links.size
        self.round_trips = self.bytes_sent = 0
        self._buffers, self._lines = np.empty((2, 0), np.uint8), np.empty(0)
        edges = self.size.bit_length() - 1
        self._neighbours = [self.rank ^ 1 << edge for edge in range(edges)]
        self._is_guest = self.rank >= 1 << edges
        self._mate = mate if (mate := self.rank ^ 1 << edges) < self.size else None

    def add(self, array: Array) -> Array:
        return self._reduce(array.copy(), np.add)

    def add_lines(self, array: Array, lines: list[int]) -> None:
        if len(lines) == 1:
            self._reduce(array[lines[0]], np.add)
            return
        if self._lines.dtype != array.dtype or len(self._lines) < len(lines) * array[0].size:
            self._lines = np.empty(len(lines) * array[0].size, array.dtype)
        chosen = self._lines[: len(lines) * array[0].size].reshape(len(lines), *array.shape[1:])
        array[lines] = self._reduce(array.take(lines, 0, chosen, "clip"), np.add)

    def maximum(self, array: Array) -> Array:
        return self._reduce(array.copy(), np.maximum)

    def gather(self, item: Item) -> list[Item]:
        items = self.merge({self.rank: item}, dict.__or__)
        return [items[rank] for rank in range(self.size)]

    def number_rows(self, kept: Array | None, rows: int, layout: Any) -> Array:
        """`layout` holds each local row's place in the whole data, in ascending order."""
        kept = np.ones(rows, bool) if kept is None else kept
        dropped = np.flatnonzero(~kept)
        # No other shard has a row inside a run of consecutive places, so a count describes it.
        _, counts = np.unique(layout[dropped] - dropped, return_counts=True)
        firsts = layout[dropped[starts_of(counts)[:-1]]]
        told = self.gather((firsts, counts))
        if not any(len(part) for part, _ in told):
            return layout
        told[self.rank] = layout[dropped], np.ones(len(dropped), np.int64)
        places, counts = map(np.concatenate, zip(*told, strict=True))
        order, numbers = places.argsort(), layout[kept]
        before = starts_of(counts[order])[np.searchsorted(places[order], numbers)]
        return (numbers - before).astype(np.uint32)

    def summarise(self, values: Array, starts: Array, points: int) -> Summary:
        return summary.summarise(self, values, starts, points)

    def merge(self, item: Item, join: Callable[[Item, Item], Item]) -> Item:
        """Every shard's item joined into one. The order of joining must not matter."""
        mate = self._mate
        if mate is not None and self._is_guest:
            self._swap_items(mate, item)
            return self._swap_items(mate, None)
        if mate is not None:
            item = join(item, self._swap_items(mate, None))
        for peer in self._neighbours:
            item = join(item, self._swap_items(peer, item))
        if mate is not None:
            self._swap_items(mate, item)
        return item

    def deal(self, item_for: Callable[[int], Item]) -> list[Item]:
        handed = {}
        for turn in range(self.size):
            peer = (turn - self.rank) % self.size  # whose peer in this turn is this shard
            item = item_for(peer)
            handed[peer] = item if peer == self.rank else self._swap_items(peer, item)
        return [handed[rank] for rank in range(self.size)]

    def _reduce(self, array: Array, join: np.ufunc) -> Array:
        """In place, so the array must be contiguous."""
        label = _label(join, array.dtype, array.shape)
        flat, mate = array.reshape(-1), self._mate
        if mate is not None and self._is_guest:
            self._swap(mate, label, flat, 0)
            flat[:] = self._swap(mate, label, flat[:0], len(flat))
            return array
        if mate is not None:
            join(flat, self._swap(mate, label, flat[:0], len(flat)), out=flat)
        self._reduce_along(self._neighbours, label, flat, join)
        if mate is not None:
            self._swap(mate, label, flat, 0)
        return array

    def _reduce_along(self, peers: Sequence[int], label: int, flat: Array, join: np.ufunc) -> None:
        if len(peers) < 2 or flat.nbytes < _WORTH_HALVING:
            for peer in peers:
                join(flat, self._swap(peer, label, flat, len(flat)), out=flat)
            return
        # Each of the two answers for one half, so the bytes sent do not grow with the shards.
        peer, halves = peers[0], np.array_split(flat, 2)
        ours, theirs = halves if self.rank < peer else halves[::-1]
        join(ours, self._swap(peer, label, theirs, len(ours)), out=ours)
        self._reduce_along(peers[1:], label, ours, join)
        theirs[:] = self._swap(peer, label, ours, len(theirs))

    def _swap_items(self, peer: int, item: Any) -> Any:
        payload = np.frombuffer(pickle.dumps(item), np.uint8)
        size = int(self._swap(peer, _ITEM, np.array([len(payload)]), 1)[0])
        return pickle.loads(self._swap(peer, _ITEM, payload, size).data)

    def _swap(self, peer: int, label: int, array: Array, expected: int) -> Array:
        """The peer's values, which last until the next swap."""
        sent, received = _LABEL_BYTES + array.nbytes, _LABEL_BYTES + expected * array.itemsize
        buffers = self._buffers
        if max(sent, received) > buffers.shape[1]:
            # Kept, because a worker's allocator hands freed pages straight back to the system.
            buffers = np.empty((2, -(-max(sent, received) // 64) * 64), np.uint8)
            self._buffers = buffers if buffers.nbytes < _MOST_KEPT else self._buffers
        outgoing, incoming = buffers[0, :sent].data, buffers[1, :received].data
        outgoing[:_LABEL_BYTES] = mark = label.to_bytes(_LABEL_BYTES)
        outgoing[_LABEL_BYTES:] = array.view(np.uint8).data
        self._links.swap(peer, outgoing, incoming)
        self.round_trips += 1
        self.bytes_sent += sent
        if incoming[:_LABEL_BYTES] != mark:
            raise RuntimeError(
                "two workers are out of step: give every partition the same columns and types, "
                "and every worker the same version of anyboost"
            )
        return np.frombuffer(incoming, array.dtype, expected, _LABEL_BYTES)
