"""Weighted quantiles of many groups at once, from sums alone.

Each pass sorts the remaining candidates into buckets by their bits, finds the bucket that holds
each group's quantile, and drops the rest. Nothing is sorted, and only bucket sums are shared.
"""

from typing import TYPE_CHECKING

import numpy as np

from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import bits_of, larger, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span

if TYPE_CHECKING:
    from anyboost.runtime.team import Team

_LARGEST = 2**63 - 1
_SLACK = 1 - 2.0**-51  # so that 0.9 * 500 is 450, not a hair more
_EVEN = 128
_MANY = 50_000  # rows, from which a shortlist pays
_FEW = 8192  # fewer candidates than this for each thread are not worth sharing out


@inline
def _key(value: float) -> int:
    """An integer that orders as the value does."""
    bits = bits_of(value + 0.0)
    return bits ^ ((bits >> 63) & _LARGEST)


@kernel
def _survey(
    task: Task,
    values: Array,
    weights: Array | None,
    groups: Array,
    rows: Array,
    counts: Array,
    window: Array,
    sums: Array,
    extremes: Array,
) -> None:
    """Keep the candidates within their group's window, and sum their weights by bucket."""
    start, stop = span(task, len(values))
    own = rows[start:stop]
    first_pass = counts[task.number] < 0
    kept = 0
    for place in range(len(own) if first_pass else counts[task.number]):
        row = np.uint32(start + place) if first_pass else own[place]
        key, group = _key(values[row]), np.uint32(groups[row])
        own[np.uint64(kept)] = row
        inside = (key >= window[group, 0]) & (key <= window[group, 1])
        kept += inside if weights is None else inside & (weights[row] > 0)
    counts[task.number] = kept
    own_sums, own_extremes = sums[task.number], extremes[task.number]
    for place in range(kept):
        row = own[place]
        key, group = _key(values[row]), np.uint32(groups[row])
        bucket = np.uint64(key - window[group, 0]) >> np.uint64(window[group, 2])
        own_sums[group, bucket] += 1 if weights is None else weights[row]
        # Both ends are kept as maxima, so that shards can merge them in one step.
        own_extremes[group, bucket, 0] = larger(own_extremes[group, bucket, 0], ~key)
        own_extremes[group, bucket, 1] = larger(own_extremes[group, bucket, 1], key)


@kernel
def _narrow(
    task: Task, sums: Array, extremes: Array, level: float, wanted: Array, window: Array
) -> None:
    """Shrink each window to the bucket in which the wanted weight is reached."""
    buckets = sums.shape[1]
    for group in range(len(sums)):
        if wanted[group] < 0:
            total = 0
            for bucket in range(buckets):
                total += sums[group, bucket]
            wanted[group] = smaller(total, larger(1, np.int64(np.ceil(level * total * _SLACK))))
        low = high = shift = 0
        for bucket in range(buckets):
            if sums[group, bucket] >= wanted[group] > 0:
                low, high = ~extremes[group, bucket, 0], extremes[group, bucket, 1]
                break
            wanted[group] -= sums[group, bucket]
        while (high - low) >> shift >= buckets:
            shift += 1
        window[group, 0], window[group, 1], window[group, 2] = low, high, shift


@inline
def _even_bucket(value: float, centre: float, scale: float) -> np.uint64:
    return np.uint64(
        np.int64(smaller(larger((value - centre) * scale + _EVEN / 2, 0.0), _EVEN - 1.0))
    )


@kernel
def _spread_evenly(
    task: Task,
    values: Array,
    weights: Array | None,
    groups: Array,
    centre: float,
    scale: float,
    sums: Array,
) -> None:
    start, stop = span(task, len(values))
    own = sums[task.number]
    for row in range(np.uint64(start), np.uint64(stop)):
        bucket = _even_bucket(values[row], centre, scale)
        own[groups[row], bucket] += 1 if weights is None else weights[row]


@kernel
def _keep_bucket(
    task: Task,
    values: Array,
    groups: Array,
    centre: float,
    scale: float,
    window: Array,
    rows: Array,
    counts: Array,
) -> None:
    start, stop = span(task, len(values))
    own, kept = rows[start:stop], 0
    for row in range(np.uint64(start), np.uint64(stop)):
        own[np.uint64(kept)] = row
        kept += np.int64(_even_bucket(values[row], centre, scale)) == window[groups[row], 0]
    counts[task.number] = kept


def _shortlist(
    team: "Team",
    values: Array,
    weights: Array | None,
    groups: Array,
    level: float,
    wanted: Array,
    rows: Array,
    counts: Array,
) -> None:
    """A first pass with buckets of equal width, which in practice leaves few candidates.

    The bits of a float space buckets by magnitude, and would need several passes to get as far.
    """
    sample = np.sort(values[:: max(1, len(values) // 256)])
    ends = sample[[len(sample) // 32, -1 - len(sample) // 32]] if len(sample) else [np.inf, -np.inf]
    below, high = team.maximum(np.array([-ends[0], ends[1]])).tolist()
    if not 1e-200 < high + below < 1e200:
        return
    centre, scale = (high - below) / 2, _EVEN / 2 / (high + below)
    sums = np.zeros((len(counts), len(wanted), _EVEN), np.int64)
    team.run(_spread_evenly(values, weights, groups, centre, scale, sums), len(counts))
    numbers, window = (
        np.empty((len(wanted), _EVEN, 2), np.int64),
        np.empty((len(wanted), 3), np.int64),
    )
    numbers[..., 0], numbers[..., 1] = ~np.arange(_EVEN), np.arange(_EVEN)
    _narrow(team.add(sums.sum(axis=0)), numbers, level, wanted, window)()
    team.run(_keep_bucket(values, groups, centre, scale, window, rows, counts), len(counts))


def quantiles(
    team: "Team", values: Array, level: float, weights: Array | None, groups: Array, size: int
) -> Array:
    """See `Team.quantiles`. The weights are integers."""
    bucket_bits = 6 if size > 8 else 10
    tasks = team.threads if len(values) > _FEW * team.threads else 1
    window = np.tile(np.array([-_LARGEST - 1, _LARGEST, 64 - bucket_bits]), (size, 1))
    wanted, counts = np.full(size, -1), np.full(tasks, -1)
    sums = np.empty((tasks, size, 1 << bucket_bits), np.int64)
    extremes = np.empty((*sums.shape, 2), np.int64)
    rows = np.empty(len(values), np.uint32)
    if team.count(len(values)) > max(_MANY, _EVEN * size):
        _shortlist(team, values, weights, groups, float(level), wanted, rows, counts)
    survey = _survey(values, weights, groups, rows, counts, window, sums, extremes)
    while (window[:, 0] < window[:, 1]).any():
        sums[:], extremes[:] = 0, -_LARGEST - 1
        team.run(survey, tasks)
        merged = team.add(sums.sum(axis=0)), team.maximum(extremes.max(axis=0))
        _narrow(*merged, float(level), wanted, window)()
    keys = window[:, 0]
    return (keys ^ ((keys >> 63) & _LARGEST)).view(np.float64)
