"""Helper threads that take tasks from a shared board, without returning to Python in between.

Each thread has its own run of tasks, which keeps its data in its cache, and then takes from the
others' runs. Nobody waits for a thread that has not started a task, so a busy machine slows a fit
in proportion and no more.
"""

import threading

import numpy as np

from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_store,
    call_job,
    pause,
    yield_core,
)
from anyboost.runtime.kernel import Job, Task, inline, kernel

# Places on the board; what different threads write is on different cache lines.
_LINE = 16
THREADS, _BUSY, _CLOSED, _FAILED = 0, 1, 2, 3
_JOB, _THEN, _TOTAL = _LINE, _LINE + 1, _LINE + 2
_DONE = 2 * _LINE
_RUNS = 3 * _LINE  # a word for each thread: the end of its run above the next task in it

_SPINS = 100  # a few microseconds, after which a waiting thread offers its core to others
_PATIENCE = 3000  # about a millisecond, after which an idle helper sleeps


@inline
def _is_open(run: int) -> bool:
    return (run & 0xFFFFFFFF) < (run >> 32)


@inline
def _wait(waited: int) -> None:
    if waited < _SPINS:
        pause()
    else:
        yield_core()


@inline
def _take_tasks(board: Array, worker: int) -> None:
    threads = board[THREADS]
    done = 0
    for turn in range(worker, worker + threads):
        place = _RUNS + _LINE * (turn if turn < threads else turn - threads)
        while _is_open(atomic_load(board, place)):
            run = atomic_add(board, place, 1)
            if _is_open(run):
                # Read only now: the job cannot change while one of its tasks is unfinished.
                failed = call_job(board[_JOB], run & 0xFFFFFFFF, board[_TOTAL], worker)
                if board[_THEN]:
                    failed |= call_job(board[_THEN], run & 0xFFFFFFFF, board[_TOTAL], worker)
                if failed:
                    board[_FAILED] = 1
                done += 1
    if done:
        atomic_add(board, _DONE, done)


@kernel
def _share(task: Task, board: Array) -> None:
    """Its `Task` carries the job, the number of tasks, and a job to follow each task or zero."""
    job, total, then = task
    threads = board[THREADS] if total > 1 else 1
    if threads == 1:
        for number in range(total):
            if call_job(job, number, total, 0) or (then and call_job(then, number, total, 0)):
                board[_FAILED] = 1
        return
    board[_JOB], board[_THEN], board[_TOTAL], board[_DONE] = job, then, total, 0
    for thread in range(threads):
        start = (total * thread + threads - 1) // threads
        stop = (total * (thread + 1) + threads - 1) // threads
        atomic_store(board, _RUNS + _LINE * thread, stop << 32 | start)
    _take_tasks(board, 0)
    waited = 0
    while atomic_load(board, _DONE) < total:
        _wait(waited)
        waited += 1


@inline
def share(pool: int, job: int, total: int, then: int) -> None:
    """From inside a kernel, run a job's tasks on the pool whose `sharer` is given."""
    call_job(pool, job, total, then)


@kernel
def _serve(task: Task, board: Array) -> None:
    waited = 0
    while not atomic_load(board, _CLOSED) and (waited < _PATIENCE or atomic_load(board, _BUSY)):
        if _is_open(atomic_load(board, _RUNS + _LINE * task.number)):
            _take_tasks(board, task.number)
            waited = 0
        _wait(waited)
        waited += 1


class Pool:
    """Threads for one caller. They start when first needed, and end on `close`."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._board = aligned((_RUNS + _LINE * threads,), np.int64)
        self._board[THREADS] = threads
        self.sharer = _share(self._board)
        self._helpers: list[tuple[threading.Thread, threading.Event]] = []

    def run(self, job: Job, tasks: int) -> None:
        """Run a job's tasks on all the threads."""
        if tasks == 1:
            job()
        else:
            self.lead(self.sharer, job.address, tasks)

    def lead(self, job: Job, number: int = 0, total: int = 1) -> None:
        """Run one task here, with the helpers ready for any work that it shares."""
        self._board[_BUSY] = 1
        try:
            if len(self._helpers) < self.threads - 1:
                self._start()
            for _, alarm in self._helpers:
                if not alarm.is_set():
                    alarm.set()
            job(number, total)
        finally:
            self._board[_BUSY] = 0
        if self._board[_FAILED]:
            raise IndexError("a compiled kernel indexed out of bounds")

    def close(self) -> None:
        self._board[_CLOSED] = 1
        for _, alarm in self._helpers:
            alarm.set()
        for thread, _ in self._helpers:
            if thread.is_alive():
                thread.join()

    def _start(self) -> None:
        serve = _serve(self._board)
        for worker in range(len(self._helpers) + 1, self.threads):
            alarm = threading.Event()
            thread = threading.Thread(target=self._help, args=(serve, worker, alarm), daemon=True)
            self._helpers.append((thread, alarm))  # first, in case Ctrl-C interrupts the start
            thread.start()

    def _help(self, serve: Job, worker: int, alarm: threading.Event) -> None:
        while not self._board[_CLOSED]:
            alarm.wait()
            serve(worker)
            alarm.clear()
            if self._board[_BUSY]:  # work came while this thread was on its way to sleep
                alarm.set()
