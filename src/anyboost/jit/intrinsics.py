"""Machine operations that Numba lacks, in portable LLVM IR: pointers, prefetch, jobs and SIMD."""

from llvmlite import ir

from anyboost.jit.extending import (
    BYTES,
    ENTRY_POINT,
    INT32,
    INT64,
    VECTOR_BYTES,
    AsGiven,
    Byte,
    Common,
    Emitter,
    Float32,
    Float64,
    Int64,
    LikeFirst,
    Pointer,
    Vector,
    cgutils,
    intrinsic,
)

VECTOR_WORDS = 8  # of 64 bits
SINGLES = 16  # float32 numbers in a `Vector`
TILE_ROWS = 4  # with more, the sums of `multiply_tile` would not fit the registers of AVX2
WORDS = ir.VectorType(INT32, SINGLES)
_VECTOR_OF_SINGLES = ir.VectorType(ir.FloatType(), SINGLES)
FLOAT32_WIDTH = 8
_SINGLES = ir.VectorType(ir.FloatType(), FLOAT32_WIDTH)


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
def bits_of(emit: Emitter, value: Float64) -> Int64:
    return emit.builder.bitcast(value, INT64)


@intrinsic
def float_of(emit: Emitter, bits: Int64) -> Float64:
    return emit.builder.bitcast(bits, ir.DoubleType())


@intrinsic
def count_bits(emit: Emitter, word: Int64) -> Int64:
    return emit.builder.ctpop(word)


@intrinsic
def lowest_bit(emit: Emitter, word: Int64) -> Int64:
    """Return the place of the lowest bit that is set."""
    return emit.builder.cttz(word, ir.IntType(1)(0))


@intrinsic
def square_root(emit: Emitter, value: Common) -> Common:
    """Take a root in one instruction, where `math.sqrt` would call the C library."""
    return emit.call(f"llvm.sqrt.{value.type.intrinsic_name}", value.type, value)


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


# SIMD operations that LLVM would not find by itself. It splits the vectors to suit any CPU.


@intrinsic
def add_vector(emit: Emitter, array: AsGiven, index: Int64, values: AsGiven) -> None:
    """Add a tuple of floats to consecutive elements with one vector instruction."""
    addend = emit.vector(cgutils.unpack_tuple(emit.builder, values))
    address = emit.element(array, index)
    emit.store(emit.builder.fadd(emit.load(address, addend.type, 8), addend), address, 8)


@intrinsic
def count_less(emit: Emitter, array: AsGiven, index: Int64, value: Float64) -> Int64:
    """Count how many of the 16 floats from `index` are less than the value."""
    builder, values = emit.builder, emit.broadcast(value, 16)
    less = builder.fcmp_ordered("<", emit.load(emit.element(array, index), values.type, 8), values)
    return builder.zext(builder.ctpop(builder.bitcast(less, ir.IntType(16))), INT64)


@intrinsic
def can_permute(emit: Emitter) -> Int64:
    """Return whether the CPU can choose among 32 words in one instruction, as AVX-512 can."""
    return emit.call("anyboost.can_permute", INT64)  # defined for each target by `codegen`


def pick(emit: Emitter, table: list[ir.Value], places: ir.Value) -> ir.Value:
    """Emit a look-up of 16 places in a table of 1, 2, 4 or more vectors. It needs `can_permute`."""
    builder, half = emit.builder, len(table) // 2
    if len(table) <= 2:
        low, high = (builder.bitcast(vector, WORDS) for vector in (table[0], table[-1]))
        return builder.bitcast(
            emit.call("anyboost.permute", WORDS, low, places, high), table[0].type
        )
    is_upper = builder.icmp_unsigned("!=", builder.and_(places, WORDS(16 * half)), WORDS(0))
    return builder.select(
        is_upper, pick(emit, table[half:], places), pick(emit, table[:half], places)
    )


@intrinsic
def broadcast_byte(emit: Emitter, byte: Byte) -> Vector:
    return emit.broadcast(byte, VECTOR_BYTES)


@intrinsic
def load_vector(emit: Emitter, array: AsGiven, index: Int64) -> Vector:
    """Read the elements of a contiguous array from a flat index, unchecked."""
    return emit.load(emit.element(array, index), BYTES, align=1)


@intrinsic
def store_vector(emit: Emitter, array: AsGiven, index: Int64, vector: Vector) -> None:
    emit.store(vector, emit.element(array, index), align=1)


@intrinsic
def where_set(emit: Emitter, vector: Vector, bits: Byte) -> Int64:
    """Return an integer whose bit b says whether byte b has all of these `bits` set."""
    builder, wanted = emit.builder, emit.broadcast(bits, VECTOR_BYTES)
    return builder.bitcast(builder.icmp_unsigned("==", builder.and_(vector, wanted), wanted), INT64)


@intrinsic
def shift_in(emit: Emitter, vector: Vector, word: Int64) -> Vector:
    """Double each byte, and add bit b of the word to byte b."""
    # Spelt out, as LLVM turns an integer into 64 flags one at a time on some CPUs. Each byte
    # comes from the nearest copy of the word, since x86 shuffles within 16 bytes quickest.
    builder = emit.builder
    copies = builder.bitcast(emit.broadcast(word, VECTOR_WORDS), BYTES)
    places = [byte // 16 * 16 + byte // 8 for byte in range(VECTOR_BYTES)]
    spread = emit.shuffle(copies, copies, places)
    bits = BYTES([1 << byte % 8 for byte in range(VECTOR_BYTES)])
    is_set = builder.icmp_unsigned("==", builder.and_(spread, bits), bits)
    return builder.sub(builder.add(vector, vector), builder.sext(is_set, BYTES))


@intrinsic
def broadcast_single(emit: Emitter, value: Float32) -> Vector:
    return emit.builder.bitcast(emit.broadcast(value, SINGLES), BYTES)


def _as_singles(emit: Emitter, *vectors: ir.Value) -> list[ir.Value]:
    return [emit.builder.bitcast(vector, _VECTOR_OF_SINGLES) for vector in vectors]


@intrinsic
def least(emit: Emitter, first: Vector, second: Vector) -> Vector:
    """Return the smaller float32 number of each pair."""
    first, second = _as_singles(emit, first, second)
    return emit.builder.bitcast(_first_if(emit.builder, first, "<", second), BYTES)


@intrinsic
def greatest(emit: Emitter, first: Vector, second: Vector) -> Vector:
    """Return the larger float32 number of each pair."""
    first, second = _as_singles(emit, first, second)
    return emit.builder.bitcast(_first_if(emit.builder, first, ">", second), BYTES)


@intrinsic
def add_where_at_most(
    emit: Emitter, totals: Vector, addends: Vector, values: Vector, limits: Vector
) -> Vector:
    """Add to those float32 totals whose values are at most their limits."""
    totals, addends, values, limits = _as_singles(emit, totals, addends, values, limits)
    is_within = emit.builder.fcmp_ordered("<=", values, limits)
    addends = emit.builder.select(is_within, addends, _VECTOR_OF_SINGLES(None))
    return emit.builder.bitcast(emit.builder.fadd(totals, addends), BYTES)


@intrinsic
def multiply_tile(
    emit: Emitter, out: AsGiven, left: AsGiven, row_step: Int64, depth_step: Int64, right: AsGiven,
    width: Int64, depth: Int64,
) -> None:  # fmt: skip
    """Store `TILE_ROWS` by `SINGLES` columns of a matrix product, whose sums stay in registers.

    The three pointers are to floats of one type. `out` and `right` have rows of `width` numbers.
    """
    builder, scalar = emit.builder, emit.context.get_value_type(emit.types[0].dtype)
    kind, rows = ir.VectorType(scalar, SINGLES), [INT64(row) for row in range(TILE_ROWS)]
    totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        values = emit.load(builder.gep(right, [builder.mul(loop.index, width)]), kind, align=4)
        column = builder.gep(left, [builder.mul(loop.index, depth_step)])
        for row, total in zip(rows, totals, strict=True):
            factor = builder.load(builder.gep(column, [builder.mul(row, row_step)]))
            product = builder.fmul(emit.broadcast(factor, SINGLES), values)
            builder.store(builder.fadd(builder.load(total), product), total)
    for row, total in zip(rows, totals, strict=True):
        emit.store(builder.load(total), builder.gep(out, [builder.mul(row, width)]), align=4)


def _add_singles(emit: Emitter, target: ir.Value, addend: ir.Value) -> None:
    emit.store(emit.builder.fadd(emit.load(target, _SINGLES, align=4), addend), target, align=4)


@intrinsic
def add_multiples(emit: Emitter, target: AsGiven, source: AsGiven, factor: Float32) -> None:
    """Add `source * factor` to `target`. Both are pointers to eight float32 numbers."""
    values, factors = emit.load(source, _SINGLES, align=4), emit.broadcast(factor, FLOAT32_WIDTH)
    _add_singles(emit, target, emit.builder.fmul(values, factors))


@intrinsic
def add_variances(emit: Emitter, target: AsGiven, source: AsGiven, factor: Float32) -> None:
    """Add `|source| * (1 - |source| * factor)` to `target`, as `add_multiples` does."""
    values, factors = emit.load(source, _SINGLES, align=4), emit.broadcast(factor, FLOAT32_WIDTH)
    sizes = emit.call(f"llvm.fabs.v{FLOAT32_WIDTH}f32", _SINGLES, values)
    rests = emit.builder.fsub(_SINGLES([1.0] * FLOAT32_WIDTH), emit.builder.fmul(sizes, factors))
    _add_singles(emit, target, emit.builder.fmul(sizes, rests))
