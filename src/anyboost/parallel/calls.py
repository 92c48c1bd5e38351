"""Calls that any thread of a pool may make, so that several small models train side by side."""

import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")

_current: contextvars.ContextVar["Call[object] | None"] = contextvars.ContextVar(
    "call", default=None
)


class Abandoned(Exception):
    """Nobody will ask for the result of the call that is being made."""


class Call(Generic[Result]):
    """A function that runs once: on the thread that takes it first, or that needs its result.

    While another thread has it, whoever needs the result calls `meanwhile`, until that returns
    False for want of work.
    """

    def __init__(
        self, function: Callable[[], Result], meanwhile: Callable[[], bool] = lambda: False
    ) -> None:
        self._function, self._meanwhile = function, meanwhile
        self._context = contextvars.copy_context()  # which has NumPy's state and the fit's notes
        self._taken, self._done = threading.Lock(), threading.Event()
        self._error: Exception | None = Abandoned()
        self.is_abandoned = False

    def make(self) -> None:
        """Make the call on this thread, unless it has been taken or abandoned."""
        if not self._taken.acquire(blocking=False):
            return
        try:
            if not self.is_abandoned:
                self._context.run(_current.set, self)  # type: ignore[arg-type]
                self._result, self._error = self._context.run(self._function), None
        except Exception as error:
            self._error = error
        finally:
            del self._function, self._context  # which may hold much memory
            self._done.set()

    def result(self) -> Result:
        """Return what the function returned, or raise what it raised."""
        self.make()
        while not self._done.is_set() and self._meanwhile():
            pass
        return self.wait()

    def wait(self) -> Result:
        """Do as `result` does for a call that has been taken, but nothing else meanwhile."""
        self._done.wait()
        if self._error is not None:
            raise self._error
        return self._result


def is_abandoned() -> bool:
    """Return whether this thread is making a call that has been abandoned."""
    call = _current.get()
    return call is not None and call.is_abandoned
