"""Training several small models at once, each on a thread of one pool."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anyboost.jit.intrinsics import call_job
from anyboost.jit.kernel import WRAPPER, Task, kernel
from anyboost.parallel.calls import Call, Result
from anyboost.parallel.pool import ThreadPool, atomic_add, atomic_load, atomic_store, spin_wait
from anyboost.utils.arrays import Array, aligned

_SPINS_FOR_TURN = 1200  # about 200 microseconds


@kernel
def _call_in_turn(task: Task, in_python: Array) -> None:
    """Run a task as a `WRAPPER`, then wait a little for any thread that has gone back to Python.

    A thread that sleeps for the GIL must be woken whenever it is released, as NumPy does many times
    a round. In a virtual machine, that costs much of what a second thread gains.
    """
    number, total, job = task
    atomic_store(in_python, 0, 0)
    call_job(job, number, total, 0)
    for waited in range(_SPINS_FOR_TURN):
        if not atomic_load(in_python, 0) and not atomic_add(in_python, 0, 1):
            return
        spin_wait(waited)


@contextlib.contextmanager
def side_by_side(pool: ThreadPool) -> Iterator[Callable[[Callable[[], Result]], Call[Result]]]:
    """Yield a function that begins a call on the pool. Those left at the end are abandoned."""
    calls, is_over = list[Call[Any]](), False

    def begin(function: Callable[[], Result]) -> Call[Result]:
        calls.append(call := pool.submit(function))
        call.is_abandoned |= is_over
        return call

    token = WRAPPER.set(_call_in_turn(aligned((8,), np.int64)))
    try:
        yield begin
    finally:
        is_over = True
        for call in calls:
            call.is_abandoned = True
        WRAPPER.reset(token)
