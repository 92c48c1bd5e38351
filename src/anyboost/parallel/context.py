"""The parallel context: a fit's thread pool, and its collectives (allreduce, allgather, as in MPI).

This class is for one machine. On a cluster, where each worker holds a shard of the rows, a subclass
makes the collectives cross machines. Every shard must make the same calls in the same order.
"""

import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from anyboost.jit.intrinsics import call_job, float_of, larger
from anyboost.jit.kernel import Job, Kernel, Task, kernel
from anyboost.parallel import sums
from anyboost.parallel.pool import ThreadPool, parallel_for
from anyboost.parallel.quantiles import Summary, by_quickselect, by_radix, summarise
from anyboost.utils.arrays import Array

Item = TypeVar("Item")

_ROWS_PER_TASK = 10_000  # fewer are done sooner than another core can fetch them
_FEW_VALUES = 100_000  # a pass over fewer takes about as long as the Python that starts it
_KEPT_JOBS = 12
_NO_PEAKS = np.zeros(0)
_WORTH_SHARING, _WORTH_STARTING, _BATCH_COST = 200_000, 500_000, 100_000_000  # nanoseconds


@kernel
def _run_batch(task: Task, job: Job, first: int, total: int) -> None:
    """Run task `first + task.number` of a job that has `total` tasks."""
    call_job(job, first + task.number, total, task.worker)


def thread_count(n_jobs: int | None) -> int:
    """Count the threads. None or -1 is every core that the process may use; -2 is one fewer."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


def _usable_cores() -> int:
    # Affinity can change at any time and is quick to read; the quota takes several files.
    affinity = getattr(os, "sched_getaffinity", lambda _: ())(0)
    cores = _cores_within_quota(len(affinity))
    # joblib's workers, like users of the peers, state each process's share in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0 and not _limit_is_for_dask_workers():
        return min(cores, int(share))
    return cores


def _limit_is_for_dask_workers() -> bool:
    """Return whether `OMP_NUM_THREADS=1` was left in this process by starting a local Dask cluster.

    Dask adds `MALLOC_TRIM_THRESHOLD_` and then that variable, each unless it is set already.
    `os.environ` keeps the order of insertion, so a limit that was there before comes first.
    """
    if "distributed.nanny" not in sys.modules or multiprocessing.parent_process() is not None:
        return False
    added = [("MALLOC_TRIM_THRESHOLD_", "65536"), ("OMP_NUM_THREADS", "1")]
    return [item for item in os.environ.items() if item in added] == added


@functools.cache
def _cores_within_quota(affinity: int) -> int:
    import joblib  # slow to import, and predicting a row does without it

    return joblib.cpu_count()


class ParallelContext(ThreadPool):
    """Threads, with sums and quantiles over all the rows that do not depend on their order."""

    sharded = False
    size, rank = 1, 0  # how many shards there are, and which one this is

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._jobs = threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def tasks_for(self, rows: int) -> int:
        """Return into how many tasks to divide a quick pass over so many rows."""
        return 1 if self.is_worker else max(1, min(self.threads, rows // _ROWS_PER_TASK))

    def run_pass(self, size: int, kernel: Kernel, *arguments: object) -> None:
        """Bind and run a quick pass over `size` values, for a caller that does so every round.

        A small pass's job is kept, and serves again if it is given the very same objects.
        """
        key = kernel, *map(id, arguments)  # which stay unique, as a job keeps its arguments alive
        kept: dict[Any, Job] = vars(self._jobs)
        if (job := kept.get(key)) is None:
            job = kernel(*arguments)
            if len(kept) >= _KEPT_JOBS:
                kept.clear()
            if size < _FEW_VALUES:
                kept[key] = job
        self.run(job, self.tasks_for(size))

    def run_long(self, job: Job, cost: int) -> None:
        """Run a job of about `cost` nanoseconds, returning to Python in time to notice Ctrl-C."""
        if cost < (_WORTH_SHARING if self._workers else _WORTH_STARTING):
            job()
            return
        tasks = min(4 * self.threads, cost // (_WORTH_SHARING // 2))
        batches = 1 + cost // (_BATCH_COST * self.threads)
        for batch in range(batches):
            self.run(_run_batch(job, batch * tasks, batches * tasks), tasks)

    def map(self, function: Callable[[Any], Item], items: Iterable[Any]) -> list[Item]:
        """Map a function on threads, for long NumPy and Arrow calls that release the GIL."""
        items = list(items)
        if self.threads == 1 or len(items) < 2:
            return [function(item) for item in items]
        calls = [self.submit(functools.partial(function, item)) for item in items]
        for call in calls:
            call.make()
        return [call.wait() for call in calls]

    def count(self, rows: int | np.integer) -> int:
        """Return the sum of every shard's count."""
        return int(self.allreduce_sum(np.array([rows]))[0] if self.sharded else rows)

    def peaks(self, values: Array) -> Array:
        """Return each output's largest magnitude, of values shaped (outputs, rows). NaN wins."""
        out = np.zeros((self.tasks_for(values.size), len(values)))
        self.run(sums.find_peaks(values, out), len(out))
        return self.allreduce_max(out.max(axis=0))

    def sum(self, values: Array, groups: Array | None = None, size: int = 1) -> Any:
        """Sum over the last axis, by any groups, independently of the rows' order."""
        values = np.ascontiguousarray(values, np.float64)
        outputs = values[None] if values.ndim == 1 else values
        row_bits = (self.count(outputs.shape[1]) + 1).bit_length()
        is_alone = not self.sharded and values.size < _FEW_VALUES
        out = np.zeros((1 if is_alone else self.tasks_for(values.size), len(outputs), size, 2))
        peaks = _NO_PEAKS if is_alone else self.peaks(outputs)
        self.run(sums.add_up(outputs, groups, peaks, row_bits, out), len(out))
        parts = out[0] if is_alone else self.allreduce_sum(out.sum(axis=0))
        totals = parts[..., 0] + parts[..., 1]
        return totals.reshape(values.shape[:-1] + (() if groups is None else (size,)))[()]

    def quantiles(
        self,
        values: Array,
        level: float,
        weights: Array | None = None,
        groups: Array | None = None,
        size: int = 1,
    ) -> Array:
        """Return each group's least value with `level` of the weight at or below it, or 0."""
        if weights is not None and weights.dtype == bool:
            weights = weights.astype(np.int64)
        elif weights is not None:
            scale = np.ldexp(1.0, 52 - np.frexp(self.sum(weights))[1])
            weights = np.ceil(weights * scale).astype(np.int64)
        if groups is None:
            groups = np.zeros(len(values), np.uint16)
        values = np.ascontiguousarray(values, np.float64)
        if not self.sharded and len(values) < _FEW_VALUES // 2:
            return by_quickselect(values, level, weights, groups, size)
        return by_radix(self, values, level, weights, groups, size)

    # Collectives, which cross machines on a cluster.

    def allreduce_sum(self, array: Array) -> Array:
        """Return the sum of every shard's array, whose values must add exactly."""
        return array

    def allreduce_slices(self, array: Array, indices: list[int]) -> None:
        """Do `allreduce_sum` in place, on some entries of a contiguous array's first axis."""

    def allreduce_max(self, array: Array) -> Array:
        """Return the element-wise maximum of every shard's array, with NaN winning."""
        return array

    def allgather(self, item: Item) -> list[Item]:
        """Return every shard's small summary."""
        return [item]

    def all_to_all(self, item_for: Callable[[int], Item]) -> list[Item]:
        """Send each shard an item of its own, and return those that this one receives."""
        return [item_for(0)]

    def number_rows(self, kept: Array | None, rows: int, layout: object) -> Array:
        """Return each local row's place in the whole data, once only `kept` rows remain."""
        return np.arange(rows if kept is None else np.count_nonzero(kept), dtype=np.uint32)

    def summarise(self, values: Array, starts: Array, points: int) -> Summary:
        """Return summaries of sorted runs of values, one run a column, over all the shards."""
        room = int(np.minimum(np.diff(starts), points).sum())
        out = Summary(np.empty(room), np.empty(room), np.zeros(len(starts), np.int64))
        summarise(values, starts, points, out)()
        return Summary(out.values[: out.starts[-1]], out.counts[: out.starts[-1]], out.starts)


class Stage(NamedTuple):
    job: Job
    tasks: int = 1
    # On a cluster, an array that the job has filled, and the allreduce that completes it.
    collective: tuple[Array, Callable[[Array], Array]] | None = None


@kernel
def _run_stages(task: Task, scheduler: Job, stages: Array) -> None:
    """Run `stages`, (stages, 2), each of which is a job's address and its number of tasks."""
    for stage in stages:
        parallel_for(scheduler, stage[0], stage[1], 0)


@kernel
def _reduce(task: Task, parts: Array, is_peak: int, out: Array) -> None:
    """Put in `out`, (size,), the sums or the largest magnitudes of `parts`, (tasks, size)."""
    for index in range(len(out)):
        out[index] = parts[0, index]
    for part in parts[1:]:
        for index in range(len(out)):
            peak = float_of(larger(sums.magnitude(out[index]), sums.magnitude(part[index])))
            out[index] = peak if is_peak else out[index] + part[index]


def reduced(
    parallel: ParallelContext, job: Job, parts: Array, out: Array, *, is_peak: bool = False
) -> list[Stage]:
    """Return a job whose tasks fill `parts`, (tasks, ...), and then their sum or peak, in `out`."""
    reduce = _reduce(parts.reshape(len(parts), -1), is_peak, out.reshape(-1))
    allreduce = parallel.allreduce_max if is_peak else parallel.allreduce_sum
    return [Stage(job, len(parts)), Stage(reduce, collective=(out, allreduce))]


class Pipeline:
    """Runs stages in order on a single call, each on all the threads that it has tasks for.

    On a small table a round's kernels take microseconds, about as long as calling them does.
    """

    def __init__(self, parallel: ParallelContext, stages: Sequence[Stage]) -> None:
        self._parallel, self._stages = parallel, stages
        self._is_shared = any(stage.tasks > 1 for stage in stages)
        table = np.array([(stage.job.address, stage.tasks) for stage in stages], np.int64)
        self._job = _run_stages(parallel.scheduler, table)

    def __call__(self) -> None:
        if self._parallel.sharded:
            for job, tasks, collective in self._stages:
                self._parallel.run(job, tasks)
                if collective:
                    out, allreduce = collective
                    out[...] = allreduce(out)
        elif self._is_shared:
            self._parallel.run_main(self._job)
        else:
            self._job()
