"""Warnings that point at the user's own line, some of which a fit also keeps with its model."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

_noted: ContextVar[list[str]] = ContextVar("noted")


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collect what is given to `warn`, whatever the user's filters say."""
    token = _noted.set(messages := list[str]())
    try:
        yield messages
    finally:
        _noted.reset(token)


def warn(message: str, saved: str | None = None) -> None:
    """Warn, and keep the message with the model. One that quotes cells needs a `saved` form."""
    if (saved or message) not in (noted := _noted.get([])):
        noted.append(saved or message)
    warn_only(message)


def warn_only(message: str | Exception, category: type[Warning] = UserWarning) -> None:
    """Warn without keeping the message, which may therefore quote cells."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("anyboost."):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(message), category, stacklevel=level)
