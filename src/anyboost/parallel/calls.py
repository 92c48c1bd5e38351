"""Calls of Python functions that any thread of a pool may make."""

import contextvars
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from anyboost.utils.noting import holding_warnings

Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 0.1
_current: contextvars.ContextVar["Call[Any]"] = contextvars.ContextVar("call")


class Abandoned(Exception):
    """Nobody will ask for the result of the call that is being made."""


class Call(Generic[Result]):
    """A function that runs once: on the thread that takes it first, or that needs its result.

    Its warnings come with its result, so they too do not depend on the threads. While another
    thread has it, whoever needs the result calls `other_work`, until that returns False.
    """

    def __init__(
        self, function: Callable[[], Result], other_work: Callable[[], bool] = lambda: False
    ) -> None:
        self._function, self._other_work = function, other_work
        self._context = contextvars.copy_context()  # which has NumPy's handling of errors
        self._taken, self._done = threading.Lock(), threading.Event()
        self._error: Exception | None = Abandoned()
        self._warnings: list[Callable[[], None]] = []
        self.is_abandoned = False

    def make(self) -> None:
        """Make the call on this thread, unless it has been taken or abandoned."""
        if not self._taken.acquire(blocking=False):
            return
        try:
            if not self.is_abandoned:
                self._context.run(self._run)
        except Exception as error:
            self._error = error
        finally:
            del self._function, self._context  # which may hold much memory
            self._done.set()

    def _run(self) -> None:
        _current.set(self)
        with holding_warnings(self._warnings):
            self._result, self._error = self._function(), None

    def result(self) -> Result:
        """Return what the function returns, or raise what it raises."""
        self.make()
        while not self._done.is_set() and self._other_work():
            pass
        return self.wait()

    def wait(self) -> Result:
        """Return the result of a call that has been taken, without doing any other work."""
        while not self._done.wait(_SECONDS_BETWEEN_CHECKS):
            end_if_abandoned()
        while self._warnings:
            self._warnings.pop(0)()
        if self._error is not None:
            raise self._error
        return self._result


def end_if_abandoned() -> None:
    """Raise `Abandoned` if this thread is making a call that has been abandoned."""
    if (call := _current.get(None)) is not None and call.is_abandoned:
        raise Abandoned
