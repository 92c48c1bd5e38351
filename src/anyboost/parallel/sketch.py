"""Quantile sketches: short summaries of sorted columns, from which bin edges are chosen."""

from typing import NamedTuple

import numpy as np

from anyboost.jit.kernel import Task, kernel
from anyboost.utils.arrays import Array


class Summary(NamedTuple):
    """For each column, a run of distinct ascending values and how many rows each stands for.

    With at most `points` distinct values it is exact. Otherwise it holds the values of rank
    `(2 * point + 1) * size // (2 * points)`, each standing for `size / points` rows.
    """

    values: Array  # (entries,)
    counts: Array  # (entries,)
    starts: Array  # (columns + 1,): where each column's entries start


@kernel
def _summarise(task: Task, values: Array, starts: Array, points: int, out: Summary) -> None:
    """Summarise the sorted columns that lie end to end in `values`, from these `starts`."""
    written = 0
    for column in range(len(starts) - 1):
        run = values[starts[column] : starts[column + 1]]
        size, changes = len(run), 0
        for place in range(size - 1):
            changes += run[place] != run[place + 1]
        taken = size if changes < points else points
        first, repeats = written, 0
        for point in range(taken):
            value = run[point if taken == size else (2 * point + 1) * size // (2 * points)]
            if written == first or value != out.values[written - 1]:
                out.values[written] = value
                written, repeats = written + 1, 0
            repeats += 1
            out.counts[written - 1] = repeats * (size / taken)
        out.starts[column + 1] = written


def summarise(values: Array, starts: Array, points: int) -> Summary:
    room = int(np.minimum(np.diff(starts), points).sum())
    out = Summary(np.empty(room), np.empty(room), np.zeros(len(starts), np.int64))
    _summarise(values, starts, points, out)()
    return Summary(out.values[: out.starts[-1]], out.counts[: out.starts[-1]], out.starts)
