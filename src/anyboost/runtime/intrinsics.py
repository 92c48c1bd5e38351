"""Machine operations that Numba lacks, in portable LLVM IR."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from anyboost.runtime.entry import ENTRY, WORD

intrinsic: Any = extending.intrinsic  # callers leave out the typing context, which mypy cannot know

_INT32 = ir.IntType(32)


def element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer into a contiguous array (the first argument) at a flat index (the second)."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(
        array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)]
    )


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with the value in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, lanes)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def pointer(typing: Any, array: Any, index: Any) -> Any:
    """For the hottest loops: indexed with no test for negative indices, and never checked."""
    return types.CPointer(array.dtype)(array, index), element


@intrinsic
def advance(typing: Any, start: Any, count: Any) -> Any:
    return start(start, types.int64), lambda _, builder, __, values: builder.gep(
        values[0], [values[1]]
    )


def emit_prefetch(builder: Any, address: Any, cache_level: int = 1) -> None:
    address = builder.bitcast(address, cgutils.voidptr_t)
    _call(
        builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 4 - cache_level, 1))
    )


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, element(context, builder, signature, arguments))

    return types.void(array, index), generate


@intrinsic
def interleave(typing: Any) -> Any:
    """As a loop's last statement: work on two vectors at once.

    That hides a long chain of dependent steps, where LLVM would rather save registers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.block.interleave_count = 2

    return types.void(), generate


@intrinsic
def add_lanes(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Add a tuple of floats to consecutive elements with one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), len(values))
        lanes = vector(ir.Undefined)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            lanes = builder.insert_element(lanes, value, _INT32(lane))
        address = element(context, builder, signature, arguments)
        address = builder.bitcast(address, vector.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8), lanes), address, align=8)

    return types.void(array, index, values), generate


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda _, builder, __, values: builder.bitcast(
        values[0], WORD
    )


@intrinsic
def float_of(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.DoubleType()
    )


@intrinsic
def larger(typing: Any, first: Any, second: Any) -> Any:
    """`first if first > second else second`: one instruction, and quick to compile."""
    kind = typing.unify_types(first, second)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(kind, types.Float) else builder.icmp_signed
        return builder.select(compare(">", *values), *values)

    return kind(kind, kind), generate


@intrinsic
def smaller(typing: Any, first: Any, second: Any) -> Any:
    kind = typing.unify_types(first, second)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(kind, types.Float) else builder.icmp_signed
        return builder.select(compare("<", *values), *values)

    return kind(kind, kind), generate


@intrinsic
def count_less(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """How many of the 16 floats from `index` are less than the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, flags = ir.VectorType(ir.DoubleType(), 16), ir.IntType(16)
        address = element(context, builder, signature, arguments)
        floats = builder.load(builder.bitcast(address, vector.as_pointer()), align=8)
        less = builder.fcmp_ordered("<", floats, spread(builder, arguments[2], 16))
        return builder.zext(builder.ctpop(builder.bitcast(less, flags)), WORD)

    return types.int64(array, index, types.float64), generate


@intrinsic
def atomic_load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(element(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, index), generate


@intrinsic
def atomic_store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = element(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], address, "release", 8)

    return types.void(array, index, types.int64), generate


@intrinsic
def atomic_add(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Add, and return what was there before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, arguments[2], "acq_rel")

    return types.int64(array, index, types.int64), generate


@intrinsic
def call_job(typing: Any, job: Any, number: Any, total: Any, worker: Any) -> Any:
    """Run one task of the job at an address. Non-zero means that a bounds check failed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry = builder.load(builder.inttoptr(arguments[0], WORD.as_pointer()))
        return builder.call(builder.inttoptr(entry, ENTRY.as_pointer()), arguments)

    return types.int64(*[types.int64] * 4), generate


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the core that this is a wait loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@intrinsic
def yield_core(typing: Any) -> Any:
    """Let another thread have this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _INT32)

    return types.void(), generate
