"""Finding the far dates, such as 9999-12-31 or 1900-01-01, that stand for "none" or "not yet".

They are known by lying far from all the other dates, as every database has its own.
"""

import numpy as np

from anyboost.data.schema.offsets import DAY
from anyboost.data.table import Dataset
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_MOST = 5  # days, on either side of the real dates
_FEW_DATES = 12
_LEAST_GAP, _LEAST_GAP_BESIDE_FEW = 3 * 365, 40 * 365  # days
_USUAL_GAPS = 10  # so many times the usual gap between two dates is still no break


def placeholder_days(times: Array, parallel: ParallelContext) -> Array:
    """Return the placeholders among one column's times, as whole days from its origin."""
    times = np.sort(times[np.isfinite(times)])
    days = np.unique(np.concatenate(parallel.allgather(np.unique(np.floor(times / DAY)))))
    gaps = np.diff(days)
    if not (gaps > _LEAST_GAP).any():
        return days[:0]
    # Most rows may hold a placeholder, but most of the different dates are real.
    values, _, ends = parallel.summarise(times, np.array([0, len(times)]), 1000)
    middle = np.searchsorted(days, np.floor(values[ends[1] // 2] / DAY))
    least = _LEAST_GAP if max(ends[1], len(days)) > _FEW_DATES else _LEAST_GAP_BESIDE_FEW
    if len(inner := gaps[_MOST:-_MOST]):
        least = max(least, inner.sum() / 2, _USUAL_GAPS * np.median(inner))
    breaks = np.flatnonzero(gaps > least) + 1
    first = breaks[(breaks <= middle) & (breaks <= _MOST)].max(initial=0)
    last = breaks[(breaks > middle) & (breaks >= len(days) - _MOST)].min(initial=len(days))
    return np.append(days[:first], days[last:])


def real_times(data: Dataset, position: int) -> Array:
    """Return a date column with NaN for its placeholders."""
    times = data.table.column(position)
    if len(days := placeholder_days(times, data.parallel)):
        times[np.isin(np.floor(times / DAY), days)] = np.nan
    return times
