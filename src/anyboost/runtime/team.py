"""The team: the threads of one fit, and every sum across rows.

This class is a team of one machine. On a cluster the methods in its last section cross machines,
and nothing else changes. Every shard must therefore make the same calls in the same order.
"""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import joblib
import numpy as np

from anyboost.runtime import selection, sums
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import call_job
from anyboost.runtime.kernel import Job, Task, kernel
from anyboost.runtime.pool import Pool
from anyboost.runtime.summary import Summary, summarise

Item = TypeVar("Item")

_ROWS_PER_TASK = 16384  # fewer are done sooner than another core can fetch them
_WORTH_SHARING, _WAVE = 200_000, 100_000_000  # nanoseconds


@kernel
def _part(task: Task, job: Job, first: int, total: int) -> None:
    if call_job(job, first + task.number, total, task.worker):
        raise IndexError


def thread_count(n_jobs: int | None) -> int:
    """None or -1 is every core that affinity and container quotas allow; -2 is all but one."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


def _usable_cores() -> int:
    # Affinity can change at any time and is quick to read; the quota takes several files.
    affinity = getattr(os, "sched_getaffinity", lambda _: ())(0)
    cores = _cores_within_quota(len(affinity))
    # joblib's workers, like users of the peers, state each process's share in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share)) if share.isdigit() and int(share) > 0 else cores


@functools.cache
def _cores_within_quota(affinity: int) -> int:
    return joblib.cpu_count()


class Team(Pool):
    sharded = False
    size = 1  # how many shards

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def tasks_for(self, rows: int) -> int:
        return max(1, min(self.threads, rows // _ROWS_PER_TASK))

    def run_long(self, job: Job, cost: int) -> None:
        """Run a job of about `cost` nanoseconds, returning to Python in time to notice Ctrl-C."""
        if cost < _WORTH_SHARING:
            job()
            return
        tasks = min(4 * self.threads, cost // (_WORTH_SHARING // 2))
        waves = 1 + cost // (_WAVE * self.threads)
        for wave in range(waves):
            self.run(_part(job, wave * tasks, waves * tasks), tasks)

    def map(self, function: Callable[[Any], Item], items: Iterable[Any]) -> list[Item]:
        """For NumPy and Arrow calls that are long and release the GIL."""
        items = list(items)
        if self.threads == 1 or len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self.threads) as executor:
            return list(executor.map(function, items))

    def count(self, rows: int | np.integer) -> int:
        return int(self.add(np.array([rows]))[0])

    def peaks(self, values: Array) -> Array:
        """The largest magnitude in each line of a 2-D array; NaN if there is one."""
        out = np.zeros((self.tasks_for(values.size), len(values)))
        self.run(sums.find_peaks(values, out), len(out))
        return self.maximum(out.max(axis=0))

    def sum(self, values: Array, groups: Array | None = None, size: int = 1) -> Any:
        """Sums over the last axis, by group if groups are given, independent of the rows' order."""
        values = np.ascontiguousarray(values, np.float64)
        lines = np.atleast_2d(values)
        peaks = self.peaks(lines)
        row_bits = (self.count(lines.shape[1]) + 1).bit_length()
        out = np.zeros((self.tasks_for(lines.size), len(lines), size, 2))
        self.run(sums.add_up(lines, groups, peaks, row_bits, out), len(out))
        totals = self.add(out.sum(axis=0)).sum(axis=2)
        return totals.reshape(values.shape[:-1] + (() if groups is None else (size,)))[()]

    def quantiles(
        self,
        values: Array,
        level: float,
        weights: Array | None = None,
        groups: Array | None = None,
        size: int = 1,
    ) -> Array:
        """Each group's least value with at least `level` of the weight at or below it; else 0."""
        if weights is not None and weights.dtype == bool:
            weights = weights.astype(np.int64)
        elif weights is not None:
            scale = np.ldexp(1.0, 52 - np.frexp(self.sum(weights))[1])
            weights = np.ceil(weights * scale).astype(np.int64)
        if groups is None:
            groups = np.zeros(len(values), np.uint16)
        values = np.ascontiguousarray(values, np.float64)
        return selection.quantiles(self, values, level, weights, groups, size)

    # What crosses machines.

    def add(self, array: Array) -> Array:
        """The sum of every shard's array, whose values must add exactly."""
        return array

    def add_lines(self, array: Array, lines: list[int]) -> None:
        """As `add`, in place, for some entries along the first axis of a contiguous array."""

    def maximum(self, array: Array) -> Array:
        """The element-wise maximum of every shard's array, with NaN winning."""
        return array

    def gather(self, item: Item) -> list[Item]:
        """Every shard's small summary."""
        return [item]

    def deal(self, item_for: Callable[[int], Item]) -> list[Item]:
        """Hand each shard an item of its own, and return those that this one is handed."""
        return [item_for(0)]

    def number_rows(self, kept: Array | None, rows: int, layout: object) -> Array:
        """Each local row's place in the whole data, once only the `kept` rows of it remain."""
        return np.arange(rows if kept is None else np.count_nonzero(kept), dtype=np.uint32)

    def summarise(self, values: Array, starts: Array, points: int) -> Summary:
        """Summaries of sorted runs of values, one run a column, over all the shards."""
        return summarise(values, starts, points)
