"""Machine operations that Numba lacks, in portable LLVM IR: pointers, prefetch, SIMD, atomics."""

from llvmlite import ir

from anyboost.jit.extending import (
    ENTRY_POINT,
    INT64,
    AsGiven,
    Common,
    Emitter,
    Float64,
    Int64,
    LikeFirst,
    Pointer,
    cgutils,
    intrinsic,
)


@intrinsic
def pointer(emit: Emitter, array: AsGiven, index: Int64) -> Pointer:
    """Return a pointer for the hottest loops. It has no negative indices, and is never checked."""
    return emit.element(array, index)


@intrinsic
def advance(emit: Emitter, start: AsGiven, count: Int64) -> LikeFirst:
    """Return the pointer `count` elements after `start`."""
    return emit.builder.gep(start, [count])


@intrinsic
def prefetch(emit: Emitter, array: AsGiven, index: Int64) -> None:
    """Start to fetch the element at a flat index into the first-level cache."""
    emit.prefetch(emit.element(array, index), cache_level=1)


@intrinsic
def interleave(emit: Emitter) -> None:
    """As a loop's last statement, make the loop work on two vectors at once.

    That hides a long chain of dependent steps, where LLVM would rather save registers.
    """
    emit.builder.block.interleave_count = 2  # which `numba_backend` turns into a hint


@intrinsic
def add_vector(emit: Emitter, array: AsGiven, index: Int64, values: AsGiven) -> None:
    """Add a tuple of floats to consecutive elements with one vector instruction."""
    addend = emit.vector(cgutils.unpack_tuple(emit.builder, values))
    address = emit.element(array, index)
    emit.store(emit.builder.fadd(emit.load(address, addend.type, 8), addend), address, 8)


@intrinsic
def bits_of(emit: Emitter, value: Float64) -> Int64:
    return emit.builder.bitcast(value, INT64)


@intrinsic
def float_of(emit: Emitter, bits: Int64) -> Float64:
    return emit.builder.bitcast(bits, ir.DoubleType())


@intrinsic
def square_root(emit: Emitter, value: Float64) -> Float64:
    """Take a root in one instruction, where `math.sqrt` would call the C library."""
    return emit.call("llvm.sqrt.f64", ir.DoubleType(), value)


def _first_if(builder: ir.IRBuilder, first: ir.Value, relation: str, second: ir.Value) -> ir.Value:
    compare = builder.icmp_signed if isinstance(first.type, ir.IntType) else builder.fcmp_ordered
    return builder.select(compare(relation, first, second), first, second)


@intrinsic
def larger(emit: Emitter, first: Common, second: Common) -> Common:
    """Return `first if first > second else second`, in one instruction that compiles quickly."""
    return _first_if(emit.builder, first, ">", second)


@intrinsic
def smaller(emit: Emitter, first: Common, second: Common) -> Common:
    """Return `first if first < second else second`."""
    return _first_if(emit.builder, first, "<", second)


@intrinsic
def count_less(emit: Emitter, array: AsGiven, index: Int64, value: Float64) -> Int64:
    """Count how many of the 16 floats from `index` are less than the value."""
    builder, values = emit.builder, emit.broadcast(value, 16)
    less = builder.fcmp_ordered("<", emit.load(emit.element(array, index), values.type, 8), values)
    return builder.zext(builder.ctpop(builder.bitcast(less, ir.IntType(16))), INT64)


@intrinsic
def atomic_load(emit: Emitter, array: AsGiven, index: Int64) -> Int64:
    return emit.builder.load_atomic(emit.element(array, index), "acquire", 8)


@intrinsic
def atomic_store(emit: Emitter, array: AsGiven, index: Int64, value: Int64) -> None:
    emit.builder.store_atomic(value, emit.element(array, index), "release", 8)


@intrinsic
def atomic_add(emit: Emitter, array: AsGiven, index: Int64, value: Int64) -> Int64:
    """Add to an element, with acquire and release ordering, and return its old value."""
    return emit.builder.atomic_rmw("add", emit.element(array, index), value, "acq_rel")


@intrinsic
def try_job(emit: Emitter, job: Int64, number: Int64, total: Int64, worker: Int64) -> Int64:
    """Run one task of the job at an address. Return non-zero if it failed."""
    builder = emit.builder
    entry = builder.load(builder.inttoptr(job, INT64.as_pointer()))
    function = builder.inttoptr(entry, ENTRY_POINT.as_pointer())
    return builder.call(function, [job, number, total, worker])


@intrinsic
def call_job(emit: Emitter, job: Int64, number: Int64, total: Int64, worker: Int64) -> None:
    """Run one task of the job at an address. If it fails, so does the caller, at once."""
    status = try_job.function(emit, job, number, total, worker)
    with emit.builder.if_then(emit.builder.icmp_unsigned("!=", status, INT64(0)), likely=False):
        emit.context.call_conv.return_user_exc(emit.builder, IndexError)  # as a bounds check does


@intrinsic
def pause(emit: Emitter) -> None:
    """Tell the core that this is a spin-wait loop."""
    emit.call("anyboost.pause", ir.VoidType())  # defined for each target by `codegen`


@intrinsic
def yield_core(emit: Emitter) -> None:
    """Let another thread have this core."""
    emit.call("anyboost.yield", ir.VoidType())
