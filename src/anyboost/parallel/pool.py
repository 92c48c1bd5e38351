"""A work-stealing thread pool whose workers stay in compiled code between jobs.

Each thread has its own range of a job's tasks, which keeps its data in its cache, and then steals
from the others' ranges. Nobody waits for a thread that has not started a task, so a busy machine
slows a fit in proportion and no more. For the same reason a worker may leave for a while, to make
a `Call` by itself.
"""

import _thread
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from anyboost.jit.extending import AsGiven, Emitter, Int64, intrinsic
from anyboost.jit.intrinsics import call_job, larger, smaller, try_job
from anyboost.jit.kernel import Job, Task, inline, kernel
from anyboost.parallel.calls import Call, Result
from anyboost.utils.arrays import Array, aligned

# The task queue is one int64 array, with these entries. What different threads write is 128 bytes
# apart, to avoid false sharing. A cache line can take 200 ns to change cores, so few of them do.
_STRIDE = 16
_THREADS, _BUSY, _CLOSED, _FAILED, _CALLS = range(5)
_DONE = _STRIDE  # how many tasks the workers have ever finished
_AWAITED = 2 * _STRIDE  # what that was when the latest job ended
_RANGES = 3 * _STRIDE  # for each thread, `stop << 32 | next task`, and after it these three
_JOB, _THEN, _TOTAL = 1, 2, 3

_SPINS = 600  # some ten microseconds, after which a waiting thread offers its core to others
_SPINS_BEFORE_SLEEP = 3500  # about a millisecond


@intrinsic
def atomic_load(emit: Emitter, array: AsGiven, index: Int64) -> Int64:
    return emit.builder.load_atomic(emit.element(array, index), "acquire", 8)


@intrinsic
def atomic_store(emit: Emitter, array: AsGiven, index: Int64, value: Int64) -> None:
    emit.builder.store_atomic(value, emit.element(array, index), "release", 8)


@intrinsic
def atomic_add(emit: Emitter, array: AsGiven, index: Int64, value: Int64) -> Int64:
    """Add to an element, with acquire and release ordering, and return its old value."""
    return emit.builder.atomic_rmw("add", emit.element(array, index), value, "acq_rel")


@intrinsic
def pause(emit: Emitter) -> None:
    """Tell the core that this is a spin-wait loop."""
    emit.call("anyboost.pause", ir.VoidType())  # defined for each target by `codegen`


@intrinsic
def yield_core(emit: Emitter) -> None:
    """Let another thread have this core."""
    emit.call("anyboost.yield", ir.VoidType())


@inline
def _has_tasks(task_range: int) -> bool:
    return (task_range & 0xFFFFFFFF) < (task_range >> 32)


@inline
def spin_wait(waited: int) -> None:
    if waited < _SPINS:
        pause()
    else:
        yield_core()


@inline
def _run_task(queue: Array, job: int, then: int, task: Task) -> None:
    number, total, worker = task
    if try_job(job, number, total, worker) or (then and try_job(then, number, total, worker)):
        queue[_FAILED] = 1


@inline
def _take_tasks(queue: Array, owner: int, worker: int) -> int:
    """Run tasks from one thread's range until none is left, and return how many."""
    place, done = _RANGES + _STRIDE * owner, 0
    while _has_tasks(atomic_load(queue, place)):
        claimed = atomic_add(queue, place, 1)
        if _has_tasks(claimed):
            # Read only now: the job cannot change while one of its tasks is unfinished.
            task = Task(claimed & 0xFFFFFFFF, queue[place + _TOTAL], worker)
            _run_task(queue, queue[place + _JOB], queue[place + _THEN], task)
            done += 1
    return done


@kernel
def _schedule(task: Task, queue: Array) -> None:
    """Fork and join. In place of a task, `task` carries the last arguments of `parallel_for`."""
    job, total, then = task
    threads = smaller(queue[_THREADS], total)
    if threads <= 1:
        for number in range(total):
            call_job(job, number, total, 0)
            if then:
                call_job(then, number, total, 0)
        return
    for thread in range(threads):
        # This thread keeps the first task for itself, which saves it claiming one.
        start = larger(1, (total * thread + threads - 1) // threads)
        stop, place = (total * (thread + 1) + threads - 1) // threads, _RANGES + _STRIDE * thread
        if start < stop:
            queue[place + _JOB], queue[place + _THEN], queue[place + _TOTAL] = job, then, total
            atomic_store(queue, place, stop << 32 | start)
    _run_task(queue, job, then, Task(0, total, 0))
    queue[_AWAITED] += total - 1 - _take_tasks(queue, 0, 0)
    waited = 0
    while atomic_load(queue, _DONE) < queue[_AWAITED]:
        waited += 1
        if waited < threads:
            queue[_AWAITED] -= _take_tasks(queue, waited, 0)
        else:
            spin_wait(waited - threads)
    if queue[_FAILED]:
        queue[_FAILED] = 0
        raise IndexError


@inline
def parallel_for(scheduler: int, job: int, total: int, then: int) -> None:
    """From inside a kernel, run a job's `total` tasks on the pool with this `scheduler`.

    Unless `then` is zero, each task is followed by the same task of that job, on the same thread.
    """
    call_job(scheduler, job, total, then)


@kernel
def _poll(task: Task, queue: Array) -> None:
    """Worker `task.number` takes tasks, until a call waits, or the pool is closed or long idle."""
    waited = 0
    while not (atomic_load(queue, _CLOSED) or atomic_load(queue, _CALLS)) and (
        waited < _SPINS_BEFORE_SLEEP or atomic_load(queue, _BUSY)
    ):
        if _has_tasks(atomic_load(queue, _RANGES + _STRIDE * task.number)):
            for turn in range(queue[_THREADS]):
                done = _take_tasks(queue, (task.number + turn) % queue[_THREADS], task.number)
                if done:
                    atomic_add(queue, _DONE, done)
            waited = 0
        spin_wait(waited)
        waited += 1


class ThreadPool:
    """Threads for one caller, who is one of them. They start when needed, and end on `close`."""

    def __init__(self, threads: int) -> None:
        self.threads, self._process = threads, os.getpid()
        self._queue = aligned((_RANGES + _STRIDE * threads,), np.int64)
        self._queue[_THREADS] = threads
        self._scheduler = _schedule(self._queue)
        self._workers: list[tuple[threading.Event, threading.Lock]] = []  # to wake, and to join
        self._identities: set[int] = set()
        self._waiting: deque[Call[Any]] = deque()

    @property
    def is_worker(self) -> bool:
        """Whether this thread is a worker that is making a call, and so has no helpers."""
        return threading.get_ident() in self._identities

    @property
    def scheduler(self) -> Job:
        """The job that forks and joins for this thread; see `parallel_for`."""
        return _alone() if self.is_worker else self._scheduler

    def run(self, job: Job, tasks: int) -> None:
        """Run a job's tasks on all the threads."""
        if tasks == 1:
            job()
        else:
            self._run_with(tasks - 1, self.scheduler, job.address, tasks)

    def run_main(self, job: Job) -> None:
        """Run one task on this thread, with the workers awake for its calls of `parallel_for`."""
        self._run_with(self.threads - 1, job, 0, 1)

    def _run_with(self, helpers: int, job: Job, number: int, total: int) -> None:
        if self.threads == 1 or self.is_worker:
            job(number, total)
            return
        self._queue[_BUSY] = 1
        try:
            self._wake(helpers)
            job(number, total)
        finally:
            self._queue[_BUSY] = 0

    def submit(self, function: Callable[[], Result]) -> Call[Result]:
        """Return a call of the function, which a worker makes if one is free in time."""
        self._waiting.append(call := Call(function, self._make_waiting_call))
        self._queue[_CALLS] = 1
        self._wake(self.threads - 1)
        return call

    def close(self) -> None:
        self._queue[_CLOSED] = 1
        for wake, _ in self._workers:
            wake.set()
        for _, running in self._workers if os.getpid() == self._process else ():
            with running:
                pass
        self._waiting.clear()

    def _wake(self, helpers: int) -> None:
        while len(self._workers) < min(helpers, self.threads - 1) and not self.is_worker:
            self._start(len(self._workers) + 1)
        for wake, _ in self._workers[:helpers]:
            if not wake.is_set():
                wake.set()

    def _start(self, worker: int) -> None:
        self._workers.append(signals := (threading.Event(), threading.Lock()))
        # `threading.Thread` would wait for it to begin, which takes as long as a small prediction.
        _thread.start_new_thread(self._work, (_poll(self._queue), worker, *signals))

    def _work(self, poll: Job, worker: int, wake: threading.Event, running: threading.Lock) -> None:
        with running:
            self._identities.add(threading.get_ident())
            while not self._queue[_CLOSED]:
                wake.wait()
                poll(worker)
                if not self._make_waiting_call():
                    wake.clear()
                if self._queue[_BUSY] or self._waiting:  # work came while it was falling asleep
                    wake.set()
            self._identities.remove(threading.get_ident())

    def _make_waiting_call(self) -> bool:
        """Make the call that has waited longest, and return whether there was one."""
        try:
            call = self._waiting.popleft()
        except IndexError:
            return False
        finally:
            self._queue[_CALLS] = len(self._waiting)
        call.is_abandoned |= bool(self._queue[_CLOSED])
        call.make()
        return True


@functools.cache
def _alone() -> Job:
    """Return a scheduler that runs every task itself. It has no state, so threads may share it."""
    return ThreadPool(1).scheduler
