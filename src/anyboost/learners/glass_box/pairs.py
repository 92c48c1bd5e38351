"""Finding the pairs of columns whose interaction explains most of the residuals.

Pairs are taken one at a time, and each is fitted before the next is chosen, so that columns that
are alike do not fill the list with one interaction.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from anyboost.data.binning.bands import Bands
from anyboost.jit.exponential import log
from anyboost.jit.intrinsics import larger
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.glass_box.smoothing import (
    TINY,
    Room,
    State,
    backfit,
    noise_of,
    place_knots,
    to_knots,
)
from anyboost.learners.glass_box.term import Layout
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_SPARE = 30  # candidates beyond those wanted, which are scored again after each choice
_RATE, _SIZE = 0.3, 0.7  # of the fit after each choice
_PRIOR_ROWS = 5  # that a knot is shrunk by
_HEREDITY = 2.0  # makes a pair as likely beforehand as the product of its columns' strengths
_SCALES = 5


def find_pairs(
    columns: Sequence[Bands],
    strengths: Array,
    bands: Array,
    residuals: Array,
    hessian: Array,
    count: int,
    parallel: ParallelContext,
) -> list[tuple[int, int]]:
    """Return the best pairs of the columns, given each row's `bands`, (columns, rows).

    The `residuals` are used up. They are weighted, and shaped (outputs, rows) like the `hessian`.
    Where they leave doubt, columns whose main effects have greater `strengths` are preferred.
    """
    shapes, outputs = Layout([(own,) for own in columns]).shapes[:, 1], len(residuals)
    rooms = Room.for_shapes(np.tile(shapes.max(axis=0), (1, 2, 1)), parallel.threads)
    candidates = np.array([*itertools.combinations(range(len(columns)), 2)], np.int64)
    priors = _HEREDITY * portable.log(strengths + strengths.mean() / 20 + TINY)
    chosen: list[tuple[int, int]] = []
    signs = np.zeros(1 + max(own.column for own in columns), np.int64)
    while len(candidates) and len(chosen) < count:
        gains = priors[candidates].sum(axis=1)
        job = _score(candidates, shapes[candidates], bands, residuals, hessian, rooms, gains)
        parallel.run_long(job, len(candidates) * (2 * residuals.size + 10_000))
        best, *others = np.argsort(-gains, kind="stable")[: count + _SPARE]
        chosen.append(tuple(candidates[best].tolist()))
        candidates = candidates[others]
        # The pairs so far are fitted together with their columns' main effects.
        alone = np.unique(chosen).tolist()
        pairs = [bands[first] * columns[second].size + bands[second] for first, second in chosen]
        tables = [*chosen, *((place,) for place in alone)]
        layout = Layout([tuple(columns[place] for place in table) for table in tables])
        state, rates = State.of(layout, signs, outputs), np.full(len(tables), _RATE)
        cells, changes = np.array([*pairs, *bands[alone]]), np.zeros(state.totals.shape)
        backfit(state, cells, rates, _SIZE, residuals, hessian, rooms, changes)()
    return [(columns[first].column, columns[second].column) for first, second in chosen]


@kernel
def _score(
    task: Task,
    pairs: Array,
    shapes: Array,
    bands: Array,
    residuals: Array,
    hessian: Array,
    rooms: Room,
    out: Array,
) -> None:
    """Add to `out` the evidence for each pair's interaction, at the scale that shows it best."""
    room = Room(rooms.knots[task.worker], rooms.shares[task.worker], rooms.lines[task.worker])
    for output in range(len(residuals)):
        left, curvature = residuals[output], hessian[output]
        noise, of_row = noise_of(left, curvature)
        for pair in range(*span(task, len(pairs))):
            shape, first, second = shapes[pair], bands[pairs[pair, 0]], bands[pairs[pair, 1]]
            height, width = shape[0, 1], shape[1, 1]
            sums, weights = room.lines[0, : height * width], room.lines[1, : height * width]
            sums[:], weights[:] = 0.0, 0.0
            for row in range(len(left)):
                cell = np.uint32(first[row] * width + second[row])
                sums[cell] += left[row]
                weights[cell] += curvature[row]
            _remove_means(sums, weights, height, width, width, 1)
            _remove_means(sums, weights, width, 1, height, width)
            out[pair] += _evidence(sums, weights, shape, _PRIOR_ROWS * of_row, noise, room)


@inline
def _remove_means(
    sums: Array, weights: Array, lines: int, across: int, length: int, along: int
) -> None:
    for start in range(0, lines * across, across):
        total, weight = 0.0, TINY
        for cell in range(start, start + length * along, along):
            total, weight = total + sums[cell], weight + weights[cell]
        for cell in range(start, start + length * along, along):
            sums[cell] -= weights[cell] / weight * total


@inline
def _evidence(
    sums: Array, weights: Array, shape: Array, ridge: float, noise: float, room: Room
) -> float:
    """Return the greatest chi-squared of any scale, less what its freedom would give by chance."""
    pulls, masses, best = room.lines[3], room.lines[4], 0.0
    for scale in range(_SCALES):
        rows, columns = place_knots(shape, scale, room)
        to_knots(sums, shape, rows, columns, room, pulls)
        to_knots(weights, shape, rows, columns, room, masses)
        squares, freedom = 0.0, 1.0 - rows - columns
        for knot in range(rows * columns):
            squares += pulls[knot] * pulls[knot] / (masses[knot] + ridge)
            freedom += masses[knot] / (masses[knot] + ridge)
        overlap = 1.5 if scale else 3.0  # knots that share rows understate their sum of squares
        squares *= (overlap if rows < shape[0, 1] else 1) * (
            overlap if columns < shape[1, 1] else 1
        )
        freedom = larger(freedom, 1.0)
        ratio = squares / noise / freedom
        best = larger(best, freedom * (ratio - 1 - 0.3 * log(ratio)) if ratio > 1 else 0.0)
        if rows * columns == len(sums):
            break
    return best
