"""Target statistics for columns with many levels, and for pairs of them.

A level's statistic is the shrunken mean of its rows' first pseudo-residuals, so it suits any loss
and any offset. A training row must not see its own target: the rows are dealt at random into
ordered stages, and each gets the statistics of the earlier stages alone. New rows get them all.
"""

import itertools
from dataclasses import replace

import numpy as np

from anyboost.data.derivation import Derivation, Lookups
from anyboost.data.table import Dataset, Table
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.random import derive, uniforms

_FEW_LEVELS = 10  # up to here, categorical splits need no help
_MANY_LEVELS = 128  # beyond here they overfit, and the statistics replace the column
_FEW_CELLS = 200  # likewise for pairs: trees find small combinations by themselves
_PRIOR_ROWS = 4.0
_STAGES = 24
_MOST_TARGETS = 4
_MOST_PAIRED = 8


def with_statistics(
    sets: list[Dataset], gradient: Array, pairs: int, seed: int, known: Derivation | None
) -> tuple[Derivation | None, list[Dataset]]:
    """The training rows (the first set) and the others with derived columns, and their derivation.

    A model that goes on training keeps the derivation that it has, which is `known`.
    """
    if known is not None:  # whatever the parameters now say, or the same rows would look new
        pairs = int(np.count_nonzero(known.lookups.pairs[:, 1] >= 0))
    derivation, training = _derive(sets[0], gradient, pairs, derive(seed, "stages"))
    if known is not None and not (
        derivation is not None and all(map(np.array_equal, known.lookups, derivation.lookups))
    ):
        derivation, training = known, _apply(known, sets[0])  # these are other rows
    if derivation is None:
        return None, sets
    return derivation, [training, *(_apply(derivation, data) for data in sets[1:])]


def _apply(derivation: Derivation, data: Dataset) -> Dataset:
    return replace(data, table=derivation.apply(data.table, data.team))


def _derive(
    data: Dataset, gradient: Array, pairs: int, seed: int
) -> tuple[Derivation | None, Dataset]:
    """The derivation for new rows, and the training rows with their own derived columns."""
    levels = data.table.levels
    columns = np.flatnonzero(levels > _FEW_LEVELS + 1).tolist()
    if not columns:
        return None, data
    amounts = _exact_amounts(data, gradient)
    chosen = [(column, -1) for column in columns] + _best_pairs(data, amounts, pairs)
    kept = np.flatnonzero(levels <= _MANY_LEVELS + 1)
    draws = uniforms(data.keys if data.group_keys is None else data.group_keys, seed)
    # Early stages are small, so that few rows have little to go on.
    stages = (np.sqrt(draws) * _STAGES).astype(np.int64)
    width = len(amounts)
    matrix = np.empty((len(kept) + width * len(chosen), len(data)))
    matrix[: len(kept)] = data.table.matrix[:, kept].T
    all_keys, all_values = [], []
    for out, pair in zip(
        matrix[len(kept) :].reshape(len(chosen), width, len(data)), chosen, strict=True
    ):
        keys, places = _number(data, pair)
        sums = _sum(data, amounts, stages * len(keys) + places, _STAGES * len(keys))
        sums = sums.reshape(width, _STAGES, len(keys))
        through = sums.cumsum(axis=1)
        earlier = (through - sums)[:, stages, places]
        whole = through[:, -1]
        out[:-1], out[-1] = earlier[:-1] / (earlier[-1] + _PRIOR_ROWS), whole[-1, places]
        values = np.zeros((len(keys) + 1, width))
        values[1:, :-1], values[1:, -1] = (whole[:-1] / (whole[-1] + _PRIOR_ROWS)).T, whole[-1]
        all_keys.append(keys)
        all_values.append(values)
    starts = starts_of([len(keys) for keys in all_keys])
    lookups = Lookups(
        np.array(chosen), starts, np.concatenate(all_keys), np.concatenate(all_values)
    )
    derivation = Derivation(levels, kept, lookups)
    return derivation, replace(data, table=Table(matrix.T, derivation.levels, derivation.origins))


def _exact_amounts(data: Dataset, gradient: Array) -> Array:
    """Weighted pseudo-residuals, then the weights, on a grid so coarse that sums are exact."""
    sizes = data.team.sum(np.abs(gradient)) / data.total_rows
    lines = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_TARGETS])
    scaled = -gradient[lines] / np.where(sizes > 0, sizes, 1)[lines, None]
    grid = 2.0 ** (50 - data.total_rows.bit_length())
    return np.round(np.vstack([scaled, data.weigh(np.ones(len(data)))]) * grid) / grid


def _number(data: Dataset, pair: tuple[int, int]) -> tuple[Array, Array]:
    """The keys that occur (see `Lookups`), and each row's place among them."""
    matrix, levels = data.table.matrix, data.table.levels
    keys, space = np.zeros(len(data), np.int64), 1
    for column in pair[: 1 + (pair[1] >= 0)]:
        codes = np.fmin(matrix[:, column], levels[column]).astype(np.int64)
        keys, space = keys * (levels[column] + 1) + codes, space * (levels[column] + 1)
    if space > max(1 << 16, data.total_rows):
        present = np.unique(np.concatenate(data.team.gather(np.unique(keys))))
        return present, np.searchsorted(present, keys)
    occurs = data.team.add(np.bincount(keys, minlength=space)) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]


def _sum(data: Dataset, amounts: Array, places: Array, size: int) -> Array:
    return data.team.add(np.array([np.bincount(places, line, size) for line in amounts], float))


def _best_pairs(data: Dataset, amounts: Array, count: int) -> list[tuple[int, int]]:
    """The pairs whose cells differ most, beyond chance and beyond each column's own effect."""
    levels = data.table.levels
    columns = np.flatnonzero(levels > 2).tolist()
    if not count or len(columns) < 2:
        return []
    grid = 2.0 ** (48 - data.total_rows.bit_length())
    left, explained = amounts.copy(), dict.fromkeys(columns, 0.0)
    numbered = {column: _number(data, (column, -1)) for column in columns}
    for column in columns * 2:
        keys, places = numbered[column]
        sums = _sum(data, left, places, len(keys))
        means = sums[:-1] / (sums[-1] + _PRIOR_ROWS)
        explained[column] += (means * sums[:-1]).sum()
        left[:-1] -= np.round(means[:, places] * left[-1] * grid) / grid
    variance = data.team.sum(left[:-1] ** 2).sum() / data.total_rows
    scores = {}
    best = sorted(sorted(columns, key=explained.__getitem__)[-_MOST_PAIRED:])
    for pair in itertools.combinations(best, 2):
        keys, places = _number(data, pair)
        if len(keys) <= _FEW_CELLS:
            continue
        sums = _sum(data, left, places, len(keys))
        shrunk = sums[-1] + _PRIOR_ROWS
        excess = ((sums[:-1] ** 2).sum(axis=0) - variance * sums[-1]) / shrunk
        if excess.sum() > 3 * variance * np.sqrt(2 * ((sums[-1] / shrunk) ** 2).sum()):
            scores[pair] = excess.sum()
    return sorted(scores, key=scores.__getitem__, reverse=True)[:count]
