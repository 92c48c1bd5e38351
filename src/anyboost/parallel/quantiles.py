"""Weighted quantiles of many groups at once, and the sketches from which bin edges are chosen.

Two ways of selection find the same quantiles. Radix selection needs only sums, and so serves any
threads and shards. Each pass sorts the remaining candidates into buckets by their bits, finds the
bucket that holds each group's quantile, and drops the rest. For a few rows on one machine,
quickselect is sooner done, as it takes one call.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anyboost.jit.intrinsics import bits_of, larger, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.random import scramble
from anyboost.utils.arrays import Array, record_dtype

if TYPE_CHECKING:
    from anyboost.parallel.context import ParallelContext

_LARGEST = 2**63 - 1
_SLACK = 1 - 2.0**-51  # so that 0.9 * 500 is 450, not a hair more
_EVEN_BUCKETS = 128
_FEW = 8192  # fewer candidates than this for each thread are not worth sharing out
# A bucket's least key is kept as its complement, so that one maximum merges both ends.
_NOT_LEAST, _GREATEST = range(2)


class _Window:
    """The keys between which a group's quantile lies."""

    low: int
    high: int
    shift: int  # a key's bucket is `(key - low) >> shift`
    wanted: int  # the weight from `low` up to the quantile; negative until it is known


_WINDOW = record_dtype(_Window)


class _Selection(NamedTuple):
    values: Array  # (rows,)
    weights: Array | None  # (rows,) of integers
    groups: Array  # (rows,)
    windows: Array  # (groups,) of `_Window`
    candidates: Array  # (rows,): at the start of each task's span, its rows still in a window
    counts: Array  # (tasks,): how many those are; negative while all the rows are


@inline
def key_of(value: float) -> int:
    """Return an integer that orders as the value does."""
    bits = bits_of(value + 0.0)
    return bits ^ ((bits >> 63) & _LARGEST)


def value_of(keys: Array) -> Array:
    """Return the values whose `key_of` these are."""
    return (keys ^ ((keys >> 63) & _LARGEST)).view(np.float64)


@inline
def wanted_weight(total: int, level: float) -> int:
    """Return the weight at or below a quantile, which is zero only if the total is."""
    return smaller(total, larger(1, np.int64(np.ceil(level * total * _SLACK))))


@inline
def _weight(weights: Array | None, row: int) -> int:
    return 1 if weights is None else weights[row]


@kernel
def _sum_buckets(task: Task, selection: _Selection, sums: Array, extremes: Array) -> None:
    """Keep the candidates within their group's window, and sum their weights by bucket.

    `sums` is (tasks, groups, buckets), and `extremes` has each bucket's two ends as well.
    """
    values, weights, groups, windows, candidates, counts = selection
    start, stop = span(task, len(values))
    rows, is_first, kept = candidates[start:stop], counts[task.number] < 0, 0
    for place in range(len(rows) if is_first else counts[task.number]):
        row = np.uint32(start + place) if is_first else rows[place]
        key, window = key_of(values[row]), windows[np.uint32(groups[row])]
        rows[np.uint64(kept)] = row
        kept += (key >= window.low) & (key <= window.high) & (_weight(weights, row) > 0)
    counts[task.number] = kept
    own_sums, ends = sums[task.number], extremes[task.number]
    for row in rows[:kept]:
        key, group = key_of(values[row]), np.uint32(groups[row])
        bucket = np.uint64(key - windows[group].low) >> np.uint64(windows[group].shift)
        own_sums[group, bucket] += _weight(weights, row)
        ends[group, bucket, _NOT_LEAST] = larger(ends[group, bucket, _NOT_LEAST], ~key)
        ends[group, bucket, _GREATEST] = larger(ends[group, bucket, _GREATEST], key)


@kernel
def _narrow(task: Task, sums: Array, extremes: Array, level: float, windows: Array) -> None:
    """Shrink each window to the bucket that holds the quantile. `sums` is (groups, buckets)."""
    for group in range(len(sums)):
        window, total = windows[group], 0
        if window.wanted < 0:
            for weight in sums[group]:
                total += weight
            window.wanted = wanted_weight(total, level)
        window.low = window.high = window.shift = 0
        for bucket in range(sums.shape[1]):
            if sums[group, bucket] >= window.wanted > 0:
                ends = extremes[group, bucket]
                window.low, window.high = ~ends[_NOT_LEAST], ends[_GREATEST]
                break
            window.wanted -= sums[group, bucket]
        while (window.high - window.low) >> window.shift >= sums.shape[1]:
            window.shift += 1


@inline
def _even_bucket(value: float, centre: float, scale: float) -> int:
    place = (value - centre) * scale + _EVEN_BUCKETS / 2
    return np.int64(smaller(larger(place, 0.0), _EVEN_BUCKETS - 1.0))  # type: ignore[return-value]


@kernel
def _sum_even(task: Task, selection: _Selection, centre: float, scale: float, sums: Array) -> None:
    """Sum the weights into `sums`, (tasks, groups, `_EVEN_BUCKETS`)."""
    (start, stop), totals = span(task, len(selection.values)), sums[task.number]
    for row in range(np.uint64(start), np.uint64(stop)):
        bucket = np.uint64(_even_bucket(selection.values[row], centre, scale))
        totals[selection.groups[row], bucket] += _weight(selection.weights, row)


@kernel
def _keep_even(task: Task, selection: _Selection, centre: float, scale: float, kept: Array) -> None:
    """Keep as candidates the rows in the even bucket that `kept`, (groups,), names."""
    start, stop = span(task, len(selection.values))
    rows, count = selection.candidates[start:stop], 0
    for row in range(np.uint64(start), np.uint64(stop)):
        rows[np.uint64(count)] = row
        count += _even_bucket(selection.values[row], centre, scale) == kept[selection.groups[row]]
    selection.counts[task.number] = count


def _shortlist(parallel: "ParallelContext", selection: _Selection, level: float) -> None:
    """Make a first pass with buckets of equal width, which in practice leaves few candidates.

    The bits of a float space buckets by magnitude, and would need several passes to get as far.
    """
    values, windows, tasks = selection.values, selection.windows.copy(), len(selection.counts)
    sample = np.sort(values[:: max(1, len(values) // 256)])
    ends = sample[[len(sample) // 32, -1 - len(sample) // 32]] if len(sample) else [np.inf, -np.inf]
    below, high = parallel.allreduce_max(np.array([-ends[0], ends[1]])).tolist()
    if not 1e-200 < high + below < 1e200:
        return
    centre, scale = (high - below) / 2, _EVEN_BUCKETS / 2 / (high + below)
    sums = np.zeros((tasks, len(windows), _EVEN_BUCKETS), np.int64)
    parallel.run(_sum_even(selection, centre, scale, sums), tasks)
    # With each bucket's number as both its ends, a window closes on the number.
    numbers, buckets = np.empty((*sums.shape[1:], 2), np.int64), np.arange(_EVEN_BUCKETS)
    numbers[..., _NOT_LEAST], numbers[..., _GREATEST] = ~buckets, buckets
    _narrow(parallel.allreduce_sum(sums.sum(axis=0)), numbers, level, windows)()
    selection.windows["wanted"] = windows["wanted"]
    parallel.run(_keep_even(selection, centre, scale, windows["low"].copy()), tasks)


def by_radix(
    parallel: "ParallelContext",
    values: Array,
    level: float,
    weights: Array | None,
    groups: Array,
    size: int,
) -> Array:
    """Return each group's quantile: see `ParallelContext.quantiles`. The weights are integers."""
    bucket_bits = 6 if size > 8 else 10
    tasks = parallel.threads if len(values) > _FEW * parallel.threads else 1
    windows, candidates = np.empty(size, _WINDOW), np.empty(len(values), np.uint32)
    windows[:] = -_LARGEST - 1, _LARGEST, 64 - bucket_bits, -1
    selection = _Selection(values, weights, groups, windows, candidates, np.full(tasks, -1))
    if parallel.count(len(values)) > _EVEN_BUCKETS * size:
        _shortlist(parallel, selection, float(level))
    sums = np.empty((tasks, size, 1 << bucket_bits), np.int64)
    extremes = np.empty((*sums.shape, 2), np.int64)
    job, low, high = _sum_buckets(selection, sums, extremes), windows["low"], windows["high"]
    while (low < high).any():
        sums[:], extremes[:] = 0, -_LARGEST - 1
        parallel.run(job, tasks)
        totals = parallel.allreduce_sum(sums.sum(axis=0))
        _narrow(totals, parallel.allreduce_max(extremes.max(axis=0)), float(level), windows)()
    return value_of(low)


@inline
def _keep_between(keys: Array, size: int, low: int, high: int, values: Array) -> int:
    """Move to the front of `values` those of the first `size` whose keys are within limits."""
    key, out, kept = pointer(keys, 0), pointer(values, 0), 0
    for place in range(size):
        is_kept = np.uint64(key[place]) - np.uint64(low) <= np.uint64(high) - np.uint64(low)
        out[kept] = out[place]
        kept += is_kept  # type: ignore[assignment]
    return kept


@inline
def _select(keys: Array, weights: Array, level: float) -> int:
    """Return the key at a quantile, overwriting both arrays. Empty `weights` are all one."""
    size, total = len(keys), 0 if len(weights) else len(keys)
    for weight in weights:
        total += weight
    wanted = wanted_weight(total, level)
    while wanted:
        first, second = keys[scramble(size) % size], keys[scramble(size + wanted) % size]
        pivot = larger(smaller(first, second), smaller(larger(first, second), keys[size // 2]))
        below = through = 0
        for place in range(size):
            weight = weights[place] if len(weights) else 1
            below += weight * (keys[place] < pivot)
            through += weight * (keys[place] <= pivot)
        if below < wanted <= through:
            return pivot
        low, high = (-(2**63), pivot - 1) if wanted <= below else (pivot + 1, 2**63 - 1)
        wanted -= 0 if wanted <= below else through
        _keep_between(keys, size if len(weights) else 0, low, high, weights)
        size = _keep_between(keys, size, low, high, keys)
    return 0


@kernel
def _select_each(
    task: Task, values: Array, weights: Array, groups: Array, level: float, scratch: Array,
    out: Array,
) -> None:  # fmt: skip
    """Put each group's key in `out`. `scratch` is (3, room), and the other arrays (rows,)."""
    keys, own_weights, ends, start = scratch[0], scratch[1], scratch[2], 0
    for group in range(len(out)):
        ends[group] = 0
    for member in groups:
        ends[member] += 1
    for group in range(len(out)):
        ends[group], start = start, start + ends[group]
    for row, member in enumerate(groups):
        place = np.uint64(ends[member])
        keys[place], ends[member] = key_of(values[np.uint64(row)]), ends[member] + 1
        if len(weights):
            own_weights[place] = weights[np.uint64(row)]
    start = 0
    for group, stop in enumerate(ends[: len(out)]):
        group_weights = own_weights[start : stop * (len(weights) > 0)]
        out[group] = _select(keys[start:stop], group_weights, level)
        start = stop


def by_quickselect(
    values: Array, level: float, weights: Array | None, groups: Array, size: int
) -> Array:
    """Return each group's quantile: see `ParallelContext.quantiles`. The weights are integers."""
    scratch, keys = np.empty((3, max(len(values), size)), np.int64), np.empty(size, np.int64)
    weights = keys[:0] if weights is None else weights
    _select_each(values, weights, groups, float(level), scratch, keys)()
    return value_of(keys)


class Summary(NamedTuple):
    """A sketch: for each column, distinct ascending values and how many rows each stands for.

    With at most `points` distinct values it is exact. Otherwise it holds the values of rank
    `(2 * point + 1) * size // (2 * points)`, each standing for `size / points` rows.
    """

    values: Array  # (entries,)
    counts: Array  # (entries,)
    starts: Array  # (columns + 1,): where each column's entries start


@kernel
def summarise(task: Task, values: Array, starts: Array, points: int, out: Summary) -> None:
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
