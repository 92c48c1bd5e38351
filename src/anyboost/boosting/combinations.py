"""Choosing the combinations of categorical columns that get target statistics.

`amounts` has a line of weighted pseudo-residuals for each target, and then one of weights.
"""

import itertools

import numpy as np

from anyboost.data.derivation import MOST_KEYS, key_count
from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array

PRIOR_ROWS = 4.0  # a cell's mean is shrunk as if it had so many more rows of zero
_FEW_CELLS = 200  # trees find smaller combinations by themselves
_MOST_CELLS = 500_000
_CANDIDATES = 8  # the columns that explain most by themselves
_LONGEST = 6
# The share of the variance from which a combination is worth extending, and an extension worth
# keeping. It is reached where several columns together name a thing that has several rows.
_PROMISING, _STRONG = 0.01, 0.05

Combination = tuple[int, ...]


def number_cells(data: Dataset, columns: Combination) -> tuple[Array, Array]:
    """The keys that occur (see `Lookups`) and each row's place among them; none if too many."""
    matrix, levels, team = data.table.matrix, data.table.levels, data.team
    keys, space = np.zeros(len(data), np.int64), key_count(levels, columns)
    for column in columns:
        codes = np.fmin(matrix[:, column], levels[column]).astype(np.int64)
        keys = keys * (levels[column] + 1) + codes
    if space <= min(max(1 << 16, data.total_rows), _MOST_CELLS):
        occurs = team.add(np.bincount(keys, minlength=space)) > 0
        return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    own, places = np.unique(keys, return_inverse=True)
    if not team.count(len(own) > _MOST_CELLS):
        present = np.unique(np.concatenate(team.gather(own)))
        if len(present) <= _MOST_CELLS:
            return present, np.searchsorted(present, own)[places]
    return keys[:0], keys[:0]


def sum_cells(data: Dataset, amounts: Array, places: Array, size: int) -> Array:
    return data.team.add(np.array([np.bincount(places, line, size) for line in amounts], float))


def best_combinations(data: Dataset, amounts: Array, count: int) -> list[Combination]:
    """Up to `count` pairs, and as many of each greater length, found by adding a column at a time.

    They are those whose cells differ most, beyond chance and beyond each column's own effect.
    """
    columns = np.flatnonzero(data.table.levels > 2).tolist()
    if not count or len(columns) < 2:
        return []
    left, explained = _without_main_effects(data, amounts, columns)
    variance = data.team.sum(left[:-1] ** 2).sum() / data.total_rows
    candidates = sorted(sorted(columns, key=explained.__getitem__)[-_CANDIDATES:])
    # The share that each must pass: a longer one has to explain more than what it extends.
    bars: dict[Combination, float] = dict.fromkeys(itertools.combinations(candidates, 2), 0.0)
    chosen: list[Combination] = []
    for _ in range(2, _LONGEST + 1):
        shares = {trial: _share_explained(data, left, variance, trial) for trial in bars}
        passed = [trial for trial in bars if shares[trial] > bars[trial]]
        best, bars = sorted(passed, key=shares.__getitem__, reverse=True)[:count], {}
        chosen += best
        for shorter, column in itertools.product(best, candidates):
            if column not in shorter and shares[shorter] >= _PROMISING:
                bars.setdefault(tuple(sorted((*shorter, column))), max(shares[shorter], _STRONG))
    return chosen


def _without_main_effects(
    data: Dataset, amounts: Array, columns: list[int]
) -> tuple[Array, dict[int, float]]:
    """The amounts that are left, and how much each column explained."""
    grid = 2.0 ** (48 - data.total_rows.bit_length())
    left, explained = amounts.copy(), dict.fromkeys(columns, 0.0)
    numbered = {column: number_cells(data, (column,)) for column in columns}
    for column in columns * 2:
        keys, places = numbered[column]
        sums = sum_cells(data, left, places, len(keys))
        means = sums[:-1] / (sums[-1] + PRIOR_ROWS)
        explained[column] += (means * sums[:-1]).sum()
        left[:-1] -= np.round(means[:, places] * left[-1] * grid) / grid
    return left, explained


def _share_explained(data: Dataset, left: Array, variance: float, columns: Combination) -> float:
    """Of the variance, by the cells' means; zero if chance could give as much."""
    if key_count(data.table.levels, columns) > MOST_KEYS:
        return 0.0
    keys, places = number_cells(data, columns)
    if len(keys) <= _FEW_CELLS:
        return 0.0
    sums = sum_cells(data, left, places, len(keys))
    shrunk = sums[-1] + PRIOR_ROWS
    excess = (((sums[:-1] ** 2).sum(axis=0) - variance * sums[-1]) / shrunk).sum()
    chance = 3 * variance * np.sqrt(2 * ((sums[-1] / shrunk) ** 2).sum())
    return excess / (variance * data.total_rows) if excess > chance else 0.0
