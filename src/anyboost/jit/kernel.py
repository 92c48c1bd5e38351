"""The decorators for compiled code, and jobs: kernels bound to their arguments.

Every kernel has the same C entry point, so Python, the pool's threads and other kernels can all
start it from one address. Kernels never allocate, hold the GIL or count references.
"""

import array
import ctypes
import functools
from collections.abc import Callable
from contextvars import ContextVar

from anyboost.jit import loader
from anyboost.jit.extending import Inline, Reduction
from anyboost.jit.signatures import Signature, Task, Type, pack

# int64 entry(job's address, task number, number of tasks, worker); non-zero is a failure.
_EntryPoint = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)

inline, reduction = Inline, Reduction


@inline
def span(task: Task, size: int) -> tuple[int, int]:
    """Return the start and stop of the task's share of `size` items."""
    return size * task.number // task.total, size * (task.number + 1) // task.total


class Job:
    """A closure for compiled code: a kernel's address and its arguments, in one block of memory."""

    __slots__ = "_arguments", "_block", "_entry", "address"

    def __init__(self, entry: Callable[..., int], block: list[int], arguments: object) -> None:
        self._entry = entry
        self._block = array.array("q", block)
        self._arguments = arguments  # the block holds bare pointers into these
        self.address = self._block.buffer_info()[0]

    def __index__(self) -> int:
        """Another kernel receives a job as its address."""
        return self.address

    def __call__(self, number: int = 0, total: int = 1) -> None:
        """Run one task on this thread."""
        if (outer := WRAPPER.get()) is None:
            status = self._entry(self.address, number, total, 0)
        else:
            status = outer._entry(outer.address, number, total, self.address)  # noqa: SLF001
        if status:
            raise IndexError("a compiled kernel indexed out of bounds")


#: While it is set, Python runs each job through this one, whose task then holds the number, the
#: total and the address of that job.
WRAPPER: ContextVar[Job | None] = ContextVar("wrapper", default=None)


class Kernel:
    """A compiled function of a `Task` and of arrays, numbers, jobs, None and named tuples of those.

    It is compiled for each combination of argument types. `None` is a type, so code under
    `if argument is not None` costs nothing when it is absent.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self._entries: dict[tuple[Type, ...], tuple[int, Callable[..., int]]] = {}

    def __call__(self, *arguments: object) -> Job:
        """Bind arguments, loading or compiling the code for their types if need be."""
        block = [0]
        types = tuple([pack(argument, block) for argument in arguments])
        if (known := self._entries.get(types)) is None:
            address = loader.load(Signature(self.function, types))
            known = self._entries[types] = address, _EntryPoint(address)
        block[0], entry = known
        return Job(entry, block, arguments)


kernel = Kernel
