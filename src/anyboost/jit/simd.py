"""SIMD operations that LLVM would not find by itself. It splits the vectors to suit any CPU.

A `Vector` is taken as 512 bits, as 64 bytes or as 8 floats.
"""

from llvmlite import ir

from anyboost.jit.extending import (
    BYTES,
    INT32,
    INT64,
    VECTOR_BYTES,
    AsGiven,
    Byte,
    Emitter,
    Float32,
    Int64,
    Vector,
    intrinsic,
)

VECTOR_WORDS = 8  # of 64 bits
FLOAT32_WIDTH = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), VECTOR_WORDS)
_SINGLES = ir.VectorType(ir.FloatType(), FLOAT32_WIDTH)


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
def bitwise_and(emit: Emitter, first: Vector, second: Vector) -> Vector:
    return emit.builder.and_(first, second)


@intrinsic
def bitwise_or(emit: Emitter, first: Vector, second: Vector) -> Vector:
    return emit.builder.or_(first, second)


@intrinsic
def bitwise_xor(emit: Emitter, first: Vector, second: Vector) -> Vector:
    return emit.builder.xor(first, second)


@intrinsic
def add_floats(emit: Emitter, first: Vector, second: Vector) -> Vector:
    cast = emit.builder.bitcast
    return cast(emit.builder.fadd(cast(first, _DOUBLES), cast(second, _DOUBLES)), BYTES)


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
    spread = builder.shuffle_vector(copies, copies, ir.VectorType(INT32, len(places))(places))
    bits = BYTES([1 << byte % 8 for byte in range(VECTOR_BYTES)])
    is_set = builder.icmp_unsigned("==", builder.and_(spread, bits), bits)
    return builder.sub(builder.add(vector, vector), builder.sext(is_set, BYTES))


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
