"""Attributes that are computed, and modules that are imported, on first use."""

import importlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like `functools.cached_property`, without the lock that all instances share in Python 3.11.

    Under that lock, fits that wait for other shards can wait for each other, and a process that
    forks while another thread holds it inherits it for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class LazyModule:
    """Stands for a module that is slow to import, until one of its attributes is needed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # `inspect`, `copy` and `pickle` probe for these
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)
