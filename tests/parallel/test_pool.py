"""Every task runs once, and a kernel's failure reaches Python by every route."""

import numpy as np
import pytest

from anyboost.jit.intrinsics import call_job
from anyboost.jit.kernel import kernel
from anyboost.parallel.pool import ThreadPool, atomic_add, parallel_for

TASKS, NEVER = 7, -1


@kernel
def count(task, counts, failing):
    if task.number == failing:
        raise IndexError
    atomic_add(counts, task.number, 1)


@kernel
def fork_then_count(task, pool, job, then, counts):
    parallel_for(pool, job, TASKS, then)
    counts[0] += 1


@kernel
def call(task, job):
    call_job(job, 0, 1, 0)


def counts():
    return np.zeros(TASKS, np.int64)


def test_each_task_runs_once(parallel):
    done = counts()
    for _ in range(200):
        parallel.run(count(done, NEVER), TASKS)
    assert list(done) == [200] * TASKS


@pytest.mark.parametrize(("tasks", "failing"), [(1, 0), (TASKS, 0), (TASKS, TASKS - 1)])
def test_a_failure_is_raised_once_and_leaves_the_pool_usable(parallel, tasks, failing):
    with pytest.raises(IndexError):
        parallel.run(count(counts(), failing), tasks)
    done = counts()
    parallel.run(count(done, NEVER), TASKS)
    assert done.all()


@pytest.mark.parametrize("cost", [1, 10**6, 10**9])
def test_a_long_job_fails(parallel, cost):
    with pytest.raises(IndexError):
        parallel.run_long(count(np.zeros(1000, np.int64), 0), cost)


@pytest.mark.parametrize("failing", [(3, NEVER), (NEVER, 3)], ids=["job", "follower"])
def test_a_nested_failure_stops_the_kernel_that_shared_it(parallel, failing):
    after = counts()
    jobs = [count(counts(), number) for number in failing]
    with pytest.raises(IndexError):
        parallel.run_main(fork_then_count(parallel.scheduler, *jobs, after))
    assert not after.any()


def test_a_failure_in_a_threads_own_pool_is_raised(parallel):
    """As when each thread grows its own trees."""
    nested = fork_then_count(ThreadPool(1).scheduler, count(counts(), 3), 0, counts())
    with pytest.raises(IndexError):
        parallel.run(call(nested), 3)
