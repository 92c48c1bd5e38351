"""Sorting one query's rows by score inside a kernel, and the parts of NDCG that follow."""

import functools
from typing import NamedTuple

import numpy as np

from anyboost.data.queries import Lists
from anyboost.jit.intrinsics import smaller
from anyboost.jit.kernel import inline
from anyboost.parallel import portable
from anyboost.utils.arrays import Array


class SortSpace(NamedTuple):
    """Each thread's two buffers for a merge sort."""

    scores: Array  # (threads, 2, longest query and padding)
    places: Array  # the same: places in `Lists`


def sort_space(threads: int, longest: int) -> SortSpace:
    shape = threads, 2, longest + 8  # the padding keeps threads off each other's cache lines
    return SortSpace(np.zeros(shape), np.zeros(shape, np.int64))


@functools.lru_cache(16)
def discounts(longest: int, top: int | None) -> Array:
    """Return NDCG's discount for each position, which is zero beyond the first `top`."""
    discount = portable.LN2 / portable.log(np.arange(longest) + 2.0)
    discount[longest if top is None else top :] = 0
    return discount


@inline
def sort_query(
    lists: Lists, query: int, scores: Array, space: SortSpace, worker: int
) -> tuple[Array, Array]:
    """Return the query's scores from the highest down, and their places in `lists`.

    `scores` is (rows,). This merge sort is stable, so tied rows stay in the order of their grades.
    """
    first, size = lists.starts[query], lists.starts[query + 1] - lists.starts[query]
    keys, places = space.scores[worker], space.places[worker]
    for at in range(size):
        keys[0, at], places[0, at] = scores[lists.rows[first + at]], first + at
    side, width = 0, 1
    while width < size:
        old_keys, old_places = keys[side], places[side]
        new_keys, new_places = keys[1 - side], places[1 - side]
        for low in range(0, size, 2 * width):
            middle, high = smaller(low + width, size), smaller(low + 2 * width, size)
            left, right = low, middle
            for at in range(low, high):
                ahead = old_keys[np.uint64(right)] > old_keys[np.uint64(left)]
                from_right = (right < high) & ((left >= middle) | ahead)
                source = np.uint64(left + from_right * (right - left))
                new_keys[np.uint64(at)] = old_keys[source]
                new_places[np.uint64(at)] = old_places[source]
                left, right = left + 1 - from_right, right + from_right
        side, width = 1 - side, 2 * width
    return keys[side, :size], places[side, :size]


@inline
def end_of_tie(ordered: Array, first: int) -> int:
    """Return where a run of equal scores that starts at `first` ends in the sorted scores."""
    end = first + 1
    while end < len(ordered) and ordered[end] == ordered[first]:
        end += 1
    return end


@inline
def best_dcg(lists: Lists, query: int, gains: Array, discount: Array) -> float:
    """Return the ideal DCG, from `gains` in the order of `lists` and each position's discount."""
    ranked, total = gains[lists.starts[query] : lists.starts[query + 1]], 0.0
    for at in range(len(ranked)):
        if discount[at] == 0 or ranked[at] == 0:
            break
        total += ranked[at] * discount[at]
    return total
