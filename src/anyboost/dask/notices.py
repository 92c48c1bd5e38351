"""Collecting one thread's warnings, which `warnings.catch_warnings` alone cannot do."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

Notice = tuple[str, type[Warning]]

_lock = threading.Lock()
_catching = contextlib.ExitStack()
_by_thread: dict[int, list[Notice]] = {}


@contextlib.contextmanager
def collected() -> Iterator[list[Notice]]:
    thread = threading.get_ident()
    with _lock:
        if not _by_thread:
            _start_catching()
        notices = _by_thread[thread] = []
    try:
        yield notices
    finally:
        with _lock:
            del _by_thread[thread]
            if not _by_thread:
                _catching.close()


def _start_catching() -> None:
    _catching.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("always", module="anyboost")
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        notices = _by_thread.get(threading.get_ident())
        if notices is None:
            show(message, category, *more, **named)
        else:
            notices.append((str(message), category))

    warnings.showwarning = keep
