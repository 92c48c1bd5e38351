"""Target statistics for columns with many levels, and for combinations of them.

A level's statistic is the shrunken mean of its rows' first pseudo-residuals, so it suits any loss
and any offset. A training row must not see its own target: the rows are dealt at random into
ordered stages, and each gets the statistics of the earlier stages alone. New rows get them all.
"""

from dataclasses import replace

import numpy as np

from anyboost.boosting.combinations import PRIOR_ROWS, best_combinations, number_cells, sum_cells
from anyboost.data.derivation import Derivation, Lookups
from anyboost.data.table import Dataset, Table
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.random import derive, uniforms

_FEW_LEVELS = 10  # up to here, categorical splits need no help
_MANY_LEVELS = 128  # beyond here they overfit, and the statistics replace the column
_STAGES = 24
_MOST_TARGETS = 4


def with_statistics(
    sets: list[Dataset], gradient: Array, pairs: int, seed: int, known: Derivation | None
) -> tuple[Derivation | None, list[Dataset]]:
    """The training rows (the first set) and the others with derived columns, and their derivation.

    A model that goes on training keeps the derivation that it has, which is `known`.
    """
    if known is not None:  # whatever the parameters now say, or the same rows would look new
        lengths = (known.lookups.sources >= 0).sum(axis=1)
        pairs = int(np.bincount(lengths)[2:].max(initial=0))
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
    chosen = [(column,) for column in columns] + best_combinations(data, amounts, pairs)
    kept = np.flatnonzero(levels <= _MANY_LEVELS + 1)
    draws = uniforms(data.keys if data.group_keys is None else data.group_keys, seed)
    # Early stages are small, so that few rows have little to go on.
    stages = (np.sqrt(draws) * _STAGES).astype(np.int64)
    width = len(amounts)
    matrix = np.empty((len(kept) + width * len(chosen), len(data)))
    matrix[: len(kept)] = data.table.matrix[:, kept].T
    all_keys, all_values = [], []
    for out, combination in zip(
        matrix[len(kept) :].reshape(len(chosen), width, len(data)), chosen, strict=True
    ):
        keys, places = number_cells(data, combination)
        sums = sum_cells(data, amounts, stages * len(keys) + places, _STAGES * len(keys))
        sums = sums.reshape(width, _STAGES, len(keys))
        through = sums.cumsum(axis=1)
        earlier = (through - sums)[:, stages, places]
        whole = through[:, -1]
        out[:-1], out[-1] = earlier[:-1] / (earlier[-1] + PRIOR_ROWS), whole[-1, places]
        values = np.zeros((len(keys) + 1, width))
        values[1:, :-1], values[1:, -1] = (whole[:-1] / (whole[-1] + PRIOR_ROWS)).T, whole[-1]
        all_keys.append(keys)
        all_values.append(values)
    starts = starts_of([len(keys) for keys in all_keys])
    longest = max(map(len, chosen))
    sources = np.array(
        [combination + (-1,) * (longest - len(combination)) for combination in chosen]
    )
    lookups = Lookups(sources, starts, np.concatenate(all_keys), np.concatenate(all_values))
    derivation = Derivation(levels, kept, lookups)
    return derivation, replace(data, table=Table(matrix.T, derivation.levels, derivation.origins))


def _exact_amounts(data: Dataset, gradient: Array) -> Array:
    """Weighted pseudo-residuals, then the weights, on a grid so coarse that sums are exact."""
    sizes = data.team.sum(np.abs(gradient)) / data.total_rows
    lines = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_TARGETS])
    scaled = -gradient[lines] / np.where(sizes > 0, sizes, 1)[lines, None]
    grid = 2.0 ** (50 - data.total_rows.bit_length())
    return np.round(np.vstack([scaled, data.weigh(np.ones(len(data)))]) * grid) / grid
