"""Noticing that a regressor's rows are many series in time, which a forecaster serves better."""

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn
from anyboost.utils.text import listing

_LEAST_SERIES, _LEAST_TIMES = 5, 12
_COMPARED = 0.3, 0.5, 0.7  # places in the range of the times, each compared with the next time
_SHARED = 0.9  # of the ids at one time, which must be there at the next
_LEAST_TRIED, _MOST_CELLS = 4, 200_000  # columns that are tried as ids, and their cells
_CLOCKS = 24, 48, 96  # a lone column of so many numbers is the time of day of one series


def warn_of_series(schema: Schema, data: Dataset) -> None:
    """Warn if the same ids come back at each date, with one row apiece."""
    if data.parallel.sharded:
        return
    for position, column in enumerate(schema.columns):
        if column.kind == "datetime" and (ids := _series_ids(data, position)):
            names = [schema.names[one] for one in ids]
            return warn(
                f"the rows look like series in time, with one row for each {listing(names)} and "
                f"{column.name!r}. A regressor does not read a series' own past, and often loses "
                "to repeating last season: to predict later periods, use AnyBoostForecaster("
                f"horizon=..., time={column.name!r}, series={names!r})"
            )


def _series_ids(data: Dataset, position: int) -> list[int]:
    """Return the columns that tell apart the rows of one time, and are the same at the next."""
    column = data.table.column(position)
    times, counts = np.unique(column[column == column], return_counts=True)
    if len(times) < _LEAST_TIMES or np.median(counts) < _LEAST_SERIES:
        return []
    places = [int(share * len(times)) + later for share in _COMPARED for later in (0, 1)]
    rows = [data.table.take(column == times[place]).matrix for place in places]
    matrix, groups = np.concatenate(rows), np.repeat(np.arange(len(rows)), counts[places])
    whole = np.flatnonzero((matrix == np.floor(matrix)).all(axis=0))
    # Ids are likelier to be categories, and to come early.
    whole = whole[np.argsort(data.table.levels[whole] == 0, kind="stable")]
    whole = whole[: max(_LEAST_TRIED, _MOST_CELLS // len(matrix))]
    codes = {one: np.unique(matrix[:, one], return_inverse=True)[1] for one in whole.tolist()}
    ids, keys = list[int](), np.zeros(len(matrix), np.int64)
    for one in sorted(codes, key=lambda one: (not data.table.levels[one], -codes[one].max())):
        joined = np.unique(keys * len(keys) + codes[one], return_inverse=True)[1]
        if joined.max() > keys.max() and _come_back(joined, groups):
            ids, keys = [*ids, one], joined
            if len(np.unique(keys * len(rows) + groups)) == len(keys):
                is_clock = (
                    len(ids) == 1 and not data.table.levels[one] and keys.max() + 1 in _CLOCKS
                )
                return [] if is_clock else sorted(ids)
    return []


def _come_back(keys: Array, groups: Array) -> bool:
    pairs = ((keys[groups == at], keys[groups == at + 1]) for at in range(0, 2 * len(_COMPARED), 2))
    return all(np.isin(first, second).mean() >= _SHARED for first, second in pairs)
