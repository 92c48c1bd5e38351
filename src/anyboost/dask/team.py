"""A team whose sums cross machines, built on one act: two shards swap a message."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from anyboost.dask import summary
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.summary import Summary
from anyboost.runtime.team import Item, Team

_WORTH_HALVING = 1 << 18  # bytes; below this, one more trip costs more than the bytes it saves


class Links(Protocol):
    """One shard's connections to all the others."""

    rank: int
    size: int

    def swap(self, peer: int, label: str, payload: bytes) -> tuple[str, bytes]:
        """Send a message to a peer, and return the one that it sends."""


class ShardedTeam(Team):
    """The first 2**k shards are the corners of a cube, and add along each of its k edges in turn.

    Each further shard is a guest of one corner: it hands in its part, and gets back the result.
    """

    sharded = True

    def __init__(self, threads: int, links: Links) -> None:
        super().__init__(threads)
        self._links, self.rank, self.size = links, links.rank, links.size
        self.round_trips = self.bytes_sent = 0
        edges = self.size.bit_length() - 1
        self._neighbours = [self.rank ^ 1 << edge for edge in range(edges)]
        self._is_guest = self.rank >= 1 << edges
        self._mate = mate if (mate := self.rank ^ 1 << edges) < self.size else None

    def add(self, array: Array) -> Array:
        return self._reduce(array, np.add)

    def maximum(self, array: Array) -> Array:
        return self._reduce(array, np.maximum)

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
        """Hand each shard an item of its own, and return those that this one is handed."""
        handed = {}
        for turn in range(self.size):
            peer = (turn - self.rank) % self.size  # whose peer in this turn is this shard
            item = item_for(peer)
            handed[peer] = item if peer == self.rank else self._swap_items(peer, item)
        return [handed[rank] for rank in range(self.size)]

    def _reduce(self, array: Array, join: np.ufunc) -> Array:
        label, mate = f"{join.__name__} {array.dtype.str} {array.shape}", self._mate
        flat = array.flatten()
        if mate is not None and self._is_guest:
            self._swap_arrays(mate, label, flat)
            flat[:] = self._swap_arrays(mate, label, flat[:0])
            return flat.reshape(array.shape)
        if mate is not None:
            join(flat, self._swap_arrays(mate, label, flat[:0]), out=flat)
        self._reduce_along(self._neighbours, label, flat, join)
        if mate is not None:
            self._swap_arrays(mate, label, flat)
        return flat.reshape(array.shape)

    def _reduce_along(self, peers: Sequence[int], label: str, flat: Array, join: np.ufunc) -> None:
        if len(peers) < 2 or flat.nbytes < _WORTH_HALVING:
            for peer in peers:
                join(flat, self._swap_arrays(peer, label, flat), out=flat)
            return
        # Each of the two answers for one half, so the bytes sent do not grow with the shards.
        peer, halves = peers[0], np.array_split(flat, 2)
        ours, theirs = halves if self.rank < peer else halves[::-1]
        join(ours, self._swap_arrays(peer, label, theirs), out=ours)
        self._reduce_along(peers[1:], label, ours, join)
        theirs[:] = self._swap_arrays(peer, label, ours)

    def _swap_arrays(self, peer: int, label: str, array: Array) -> Array:
        return np.frombuffer(self._swap(peer, label, array.tobytes()), array.dtype)

    def _swap_items(self, peer: int, item: Any) -> Any:
        return pickle.loads(self._swap(peer, "item", pickle.dumps(item)))

    def _swap(self, peer: int, label: str, payload: bytes) -> bytes:
        self.round_trips += 1
        self.bytes_sent += len(payload)
        other_label, answer = self._links.swap(peer, label, payload)
        if other_label != label:
            raise RuntimeError(
                f"two workers are out of step ({label!r} met {other_label!r}): give every "
                "partition the same columns, and every worker the same version of anyboost"
            )
        return answer
