"""Warnings that point at the user's own line, some of which a fit also keeps with its model."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial

_noted: ContextVar[list[str]] = ContextVar("noted")
_held: ContextVar[list[Callable[[], None]]] = ContextVar("held")


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collect what is given to `warn`, whatever the user's filters say."""
    token = _noted.set(messages := list[str]())
    try:
        yield messages
    finally:
        _noted.reset(token)


@contextlib.contextmanager
def holding_warnings(held: list[Callable[[], None]]) -> Iterator[None]:
    """Make `warn` only add to a list of functions, which warn when they are called."""
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)


def warn(message: str, saved: str | None = None) -> None:
    """Warn, and keep the message with the model. One that quotes cells needs a `saved` form."""
    if (held := _held.get(None)) is not None:
        return held.append(partial(warn, message, saved))
    if (saved or message) not in (noted := _noted.get([])):
        noted.append(saved or message)
    warn_only(message)


def warn_only(message: str | Exception, category: type[Warning] = UserWarning) -> None:
    """Warn without keeping the message, which may therefore quote cells."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("anyboost."):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(message), category, stacklevel=level)
