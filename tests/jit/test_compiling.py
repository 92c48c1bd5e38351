"""What `numba_backend` relies on in Numba: run these first when Numba's version changes."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from llvmlite import ir

from anyboost.jit import codegen, numba_backend
from anyboost.jit.extending import Emitter, Int64, intrinsic
from anyboost.jit.intrinsics import interleave
from anyboost.jit.kernel import inline, kernel, reduction
from anyboost.jit.signatures import Signature
from anyboost.parallel.pool import pause, yield_core

RECORD = np.dtype([("small", "i2"), ("large", "f8")], align=True)
VECTOR = (np.dtype(float), 1, True)


class Nested(NamedTuple):
    matrix: np.ndarray
    absent: None
    scale: float


@inline
def weighted(nested, row, column):
    return nested.matrix[row, column] * nested.scale


@kernel
def gather(task, nested, records, count, out):
    out[0], out[1], out[2] = task.number, task.total, count
    out[3], out[4] = weighted(nested, 2, 1), records[1].small + records[1].large


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, lambda matrix: matrix[::-1, ::2]])
def test_every_type_of_argument_arrives(arrange):
    matrix, out = arrange(np.arange(12, dtype=np.float32).reshape(3, 4)), np.zeros(5)
    records = np.array([(0, 0), (-3, 0.25)], RECORD)
    gather(Nested(matrix, None, -0.5), records, -(2**40), out)(4, 9)
    assert list(out) == [4, 9, -(2**40), matrix[2, 1] * -0.5, -2.75]


def test_a_helper_says_that_python_cannot_call_it():
    with pytest.raises(TypeError, match="weighted can be called only from a kernel"):
        weighted(None, 0, 0)


def optimized(function, checked=False):
    module = numba_backend.lower(Signature(function, (VECTOR,)), "entry", checked)
    return codegen.simplify(module, "entry")


def test_a_loop_carries_its_hint():
    def double(task, values):
        for place in range(len(values)):
            values[place] *= 2
            interleave()

    assert '"llvm.loop.interleave.count", i32 2' in str(optimized(double))


def test_only_a_reduction_may_reorder_sums():
    def add(values):
        values[0] += values[1]

    def caller(helper):
        return lambda task, values: helper(values)

    assert "fadd reassoc" in str(optimized(caller(reduction(add))))
    assert "reassoc" not in str(optimized(caller(inline(add))))


def test_bounds_are_checked_inside_helpers_only_on_request(monkeypatch):
    def peek(task, nested, out):
        out[0] = weighted(nested, 1, 0)

    arguments = Nested(np.ones((2, 1))[:1], None, 1.0), np.zeros(1)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    kernel(peek)(*arguments)()
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    with pytest.raises(IndexError):
        kernel(peek)(*arguments)()


def test_a_call_that_could_not_be_linked_is_refused():
    @intrinsic
    def missing(emit: Emitter) -> Int64:
        return emit.call("absent", ir.IntType(64))

    @kernel
    def use(task, out):
        out[0] = missing()

    with pytest.raises(TypeError, match="may not use absent"):
        use(np.zeros(1))


@pytest.mark.parametrize(
    ("triple", "magic", "reschedule"),
    [
        ("x86_64-unknown-linux-gnu", b"\x7fELF", b"sched_yield"),
        ("aarch64-unknown-linux-gnu", b"\x7fELF", b"sched_yield"),
        ("arm64-apple-darwin", b"\xcf\xfa\xed\xfe", b"sched_yield"),
        ("x86_64-pc-windows-msvc", b"\x7fELF", b"SwitchToThread"),
    ],
)
def test_one_lowering_serves_every_platform(triple, magic, reschedule):
    def wait(task, values):
        pause()
        yield_core()
        values[0] = math.log1p(values[0])

    module = optimized(wait)
    for level in codegen.levels(triple):
        code = codegen.emit(module, level)
        assert code.startswith(magic)
        assert reschedule in code
