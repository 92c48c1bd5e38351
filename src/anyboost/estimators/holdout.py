"""Choosing rows to hold out, in a way that does not depend on how the rows are sharded."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import uniforms


def choose_holdout(
    data: Dataset,
    fraction: float,
    seed: int,
    *,
    classes: int = 0,
    time_ordered: bool = False,
    fold: int = 0,
) -> Array | None:
    """A mask of the last rows, of whole groups, or of a share of each class. None if too few.

    The folds of one seed do not overlap.
    """
    team, groups, size = data.team, np.zeros(len(data), np.uint16), 1
    if time_ordered:
        draws = data.numbers().astype(float)
        if data.group_keys is not None:
            draws = _first_of_group(data, draws)
    else:
        draws = uniforms(data.keys if data.group_keys is None else data.group_keys, seed)
        if classes and data.group_keys is None:
            groups, size = data.y.astype(np.uint16), classes

    def cut(folds: int) -> Array:
        return team.quantiles(draws, 1 - folds * fraction, None, groups, size)[groups]

    # The quantile itself stays, so every class keeps a row to train on.
    low = cut(fold + 1)
    held = draws > low
    if fold:
        held &= draws <= cut(fold)
    elif not team.count(np.count_nonzero(held)) and data.group_keys is not None:
        held = draws >= low  # one large group covers the end
    return held if 0 < team.count(np.count_nonzero(held)) < data.total_rows else None


def _first_of_group(data: Dataset, numbers: Array) -> Array:
    keys, first, places = np.unique(data.group_keys, return_index=True, return_inverse=True)  # type: ignore[call-overload]
    earliest = numbers[first]
    for other_keys, other_numbers in data.team.gather((keys, earliest.copy())):
        _, here, there = np.intersect1d(keys, other_keys, assume_unique=True, return_indices=True)
        earliest[here] = np.minimum(earliest[here], other_numbers[there])
    return earliest[places]
