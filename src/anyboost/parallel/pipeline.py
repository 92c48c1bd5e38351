"""Jobs that run one after another on a single call from Python, with the reductions between them.

On a small table a round's kernels take microseconds, about as long as calling them does.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import float_of, larger
from anyboost.jit.kernel import Job, Task, kernel
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.pool import parallel_for
from anyboost.parallel.sums import magnitude
from anyboost.utils.arrays import Array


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
            peak = float_of(larger(magnitude(out[index]), magnitude(part[index])))
            out[index] = peak if is_peak else out[index] + part[index]


def reduced(
    parallel: ParallelContext, job: Job, parts: Array, out: Array, *, is_peak: bool = False
) -> list[Stage]:
    """Return a job whose tasks fill `parts`, (tasks, ...), and then their sum or peak, in `out`."""
    reduce = _reduce(parts.reshape(len(parts), -1), is_peak, out.reshape(-1))
    allreduce = parallel.allreduce_max if is_peak else parallel.allreduce_sum
    return [Stage(job, len(parts)), Stage(reduce, collective=(out, allreduce))]


class Pipeline:
    """Calling it runs the stages in order, each on all the threads that it has tasks for."""

    def __init__(self, parallel: ParallelContext, stages: Sequence[Stage]) -> None:
        self._parallel, self._stages = parallel, stages
        self._is_shared = any(stage.tasks > 1 for stage in stages)
        table = np.array([(stage.job.address, stage.tasks) for stage in stages], np.int64)
        self._job = _run_stages(parallel.scheduler, table)

    def __call__(self) -> None:
        if self._parallel.sharded:
            self._run_apart()
        elif self._is_shared:
            self._parallel.run_main(self._job)
        else:
            self._job()

    def _run_apart(self) -> None:
        for job, tasks, collective in self._stages:
            self._parallel.run(job, tasks)
            if collective:
                out, allreduce = collective
                out[...] = allreduce(out)
