"""Choosing the combinations of categorical columns that get target statistics.

`amounts` has a row of weighted pseudo-residuals for each target, and then one of weights.
"""

import itertools

import numpy as np

from anyboost.data.table import Dataset
from anyboost.features.statistics.lookups import MOST_KEYS, key_count
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array

PRIOR_ROWS = 4.0  # a cell's mean is shrunk as if it had so many more rows of zero
_FEW_CELLS = 200  # trees find smaller combinations by themselves
_MOST_CELLS = 500_000
_CANDIDATES = 8  # the columns that explain most by themselves
_LONGEST, _MOST_EXTENDED = 6, 3
_SIGNIFICANT = 2.0  # standard errors
# The share of the variance from which a combination is worth extending, and an extension worth
# keeping. It is reached where several columns together name a thing that has several rows.
_PROMISING, _STRONG = 0.01, 0.03

Combination = tuple[int, ...]


def number_cells(data: Dataset, columns: Combination) -> tuple[Array, Array]:
    """Return the keys that occur (see `Lookups`) and each row's place in them, unless too many."""
    levels, parallel = data.table.levels, data.parallel
    keys, space = np.zeros(len(data), np.int64), key_count(levels, columns)
    for column in columns:
        codes = np.fmin(data.table.column(column), levels[column]).astype(np.int64)
        keys = keys * (levels[column] + 1) + codes
    if space <= min(max(1 << 16, data.total_rows), _MOST_CELLS):
        occurs = parallel.allreduce_sum(np.bincount(keys, minlength=space)) > 0
        return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    own, places = np.unique(keys, return_inverse=True)
    if parallel.count(len(own) > _MOST_CELLS):
        return keys[:0], keys[:0]
    if parallel.sharded:
        present = np.unique(np.concatenate(parallel.allgather(own)))
        own, places = present, np.searchsorted(present, own)[places]
    return (own, places) if len(own) <= _MOST_CELLS else (keys[:0], keys[:0])


def sum_cells(data: Dataset, amounts: Array, places: Array, size: int) -> Array:
    return data.parallel.allreduce_sum(
        np.array([np.bincount(places, own, size) for own in amounts], float)
    )


def best_combinations(data: Dataset, amounts: Array, count: int, seed: int) -> list[Combination]:
    """Return up to `count` pairs, and a few of each greater length, which add a column at a time.

    They are those whose cells differ most, beyond chance and beyond each column's own effect.
    """
    columns = np.flatnonzero(data.table.levels > 2).tolist()
    if not count or len(columns) < 2:
        return []
    # Taking out the effects of columns with many levels evens the cells out by itself. The same
    # amounts with random signs (a wild bootstrap) show by how much.
    signs = np.where(uniforms(data.split_keys, derive(seed, "signs")) < 0.5, -1.0, 1.0)
    left, explained = _without_main_effects(
        data, np.vstack([amounts[:-1], amounts[:-1] * signs, amounts[-1:]]), columns
    )
    variances = data.parallel.sum(left[:-1] ** 2).reshape(2, -1).sum(axis=1) / data.total_rows
    candidates = sorted(sorted(columns, key=explained.__getitem__)[-_CANDIDATES:])
    # The share that each must pass: a longer one has to explain more than what it extends.
    bars: dict[Combination, float] = dict.fromkeys(itertools.combinations(candidates, 2), 0.0)
    chosen: list[Combination] = []
    for _ in range(2, _LONGEST + 1 if variances.all() else 0):
        shares = {trial: _share_explained(data, left, variances, trial) for trial in bars}
        # Columns that name the same things, such as a code and its title, give equal shares.
        passed = {round(shares[trial], 9): trial for trial in bars if shares[trial] > bars[trial]}
        best = [passed[share] for share in sorted(passed, reverse=True)[:count]]
        chosen, count, bars = chosen + best, min(count, _MOST_EXTENDED), {}
        for shorter, column in itertools.product(best[:count], candidates):
            if column not in shorter and shares[shorter] >= _PROMISING:
                bars.setdefault(tuple(sorted((*shorter, column))), max(shares[shorter], _STRONG))
    return chosen


def _without_main_effects(
    data: Dataset, amounts: Array, columns: list[int]
) -> tuple[Array, dict[int, float]]:
    """Return the amounts that are left, and how much each column explained beyond the control."""
    grid = 2.0 ** (48 - data.total_rows.bit_length())
    left, explained = amounts.copy(), dict.fromkeys(columns, 0.0)
    numbered = {column: number_cells(data, (column,)) for column in columns}
    for column in columns * 2:
        keys, places = numbered[column]
        sums = sum_cells(data, left, places, len(keys))
        means = sums[:-1] / (sums[-1] + PRIOR_ROWS)
        real, control = (means * sums[:-1]).reshape(2, -1).sum(axis=1)
        explained[column] += real - control
        left[:-1] -= np.rint(means.take(places, axis=1) * left[-1] * grid) / grid
    return left, explained


def _share_explained(data: Dataset, left: Array, variances: Array, columns: Combination) -> float:
    """Return the share of the variance that the cells explain beyond the control and chance.

    `left` has the real amounts, then the control's, then the weights; `variances` is (2,).
    """
    if key_count(data.table.levels, columns) > MOST_KEYS:
        return 0.0
    keys, places = number_cells(data, columns)
    if len(keys) <= _FEW_CELLS:
        return 0.0
    sums = sum_cells(data, left, places, len(keys))
    shrunk = sums[-1] + PRIOR_ROWS
    real, control = (sums[:-1] ** 2 / shrunk).reshape(2, -1).sum(axis=1) / variances
    chance = _SIGNIFICANT * 2 * np.sqrt(((np.maximum(sums[-1] - 1, 0) / shrunk) ** 2).sum())
    return (real - control) / data.total_rows if real - control > chance else 0.0
