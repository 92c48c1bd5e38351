"""The two decorators for compiled code, and jobs: kernels bound to their arguments.

Every kernel has the same C entry point, so Python, the helper threads and other kernels can all
start it from one address. Kernels never allocate, hold the GIL or count references.
"""

import array
import ctypes
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from anyboost.runtime import cache
from anyboost.runtime.entry import HelperCompiler

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}
_Entry = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
_read_word = ctypes.c_ssize_t.from_address
# Where NumPy's C interface keeps an array's address. `array.ctypes.data` is ten times slower.
_DATA_FIELD = object.__basicsize__
_WORD, _DOUBLE = struct.Struct("q"), struct.Struct("d")


class Task(NamedTuple):
    """A kernel's first argument: which part of the work it has, and on which thread."""

    number: int
    total: int
    worker: int


def inline(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper into the kernels that call it."""
    options |= {"forceinline": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return numba.njit(pipeline_class=HelperCompiler, **options)(function)


def reduction(function: Callable[..., Any]) -> Any:
    """Like `inline`, for a sum that is exact in any order and so may be vectorised."""
    return inline(function, fastmath={"reassoc"})


@inline
def span(task: Task, size: int) -> tuple[int, int]:
    """The task's share of `size` items."""
    return size * task.number // task.total, size * (task.number + 1) // task.total


class Job:
    """A kernel's address followed by its arguments, in one block of memory."""

    def __init__(self, entry: Any, words: list[int], arguments: tuple[Any, ...]) -> None:
        self._entry = entry
        self._block = array.array("q", words)
        self._arguments = arguments  # the block holds bare pointers into these
        self.address = self._block.buffer_info()[0]

    def __call__(self, number: int = 0, total: int = 1) -> None:
        """Run one task on this thread."""
        if self._entry(self.address, number, total, 0):
            raise IndexError("a compiled kernel indexed out of bounds")


class Kernel:
    """A function of a `Task` and of arrays, numbers, jobs, None and named tuples of those."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._entries: dict[tuple[Any, ...], tuple[int, Any]] = {}

    def __call__(self, *arguments: Any) -> Job:
        """Bind arguments, compiling for their types if need be."""
        words = [0]
        kinds = tuple([_pack(argument, words) for argument in arguments])
        if kinds not in self._entries:
            address = cache.load(self.function, ((Task, int, int, int), *kinds), _OPTIONS)
            self._entries[kinds] = address, _Entry(address)
        words[0], entry = self._entries[kinds]
        return Job(entry, words, arguments)


kernel = Kernel


def _pack(value: Any, words: list[int]) -> Any:
    """Append a value's words, as `entry.py` reads them, and return its kind."""
    if isinstance(value, np.ndarray):
        words.append(_read_word(id(value) + _DATA_FIELD).value)
        words += value.shape
        words += value.strides
        return value.dtype, value.ndim, "C" if value.flags.c_contiguous else "A"
    if isinstance(value, float):
        words += _WORD.unpack(_DOUBLE.pack(value))
        return float
    if value is None:
        return None
    if isinstance(value, tuple):
        return (type(value), *[_pack(item, words) for item in value])
    words.append(value.address if isinstance(value, Job) else int(value))
    return int
