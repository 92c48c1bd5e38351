"""SIMD row partition: eight rows at a time, by a table of shuffles (as in vectorised quicksort)."""

from llvmlite import ir

from anyboost.jit.extending import (
    INT64,
    Definition,
    NumbaSignature,
    NumbaType,
    TargetContext,
    TypingContext,
    Values,
    broadcast,
    cgutils,
    intrinsic,
    types,
)

SIMD_ROWS = 8


def _order(goes_right: int) -> list[int]:
    """The left rows, then the right ones in reverse: the order that a scalar loop would give."""
    stay, go = (
        [row for row in range(SIMD_ROWS) if goes_right >> row & 1 == side] for side in (0, 1)
    )
    return stay + go[::-1]


@intrinsic
def in_range(
    typing: TypingContext,
    rows: NumbaType,
    bins: NumbaType,
    step: NumbaType,
    flip: NumbaType,
    low: NumbaType,
    width: NumbaType,
) -> Definition:
    """A bit for each of eight `rows`: whether `bins[row * step] ^ flip` is in the range."""

    def generate(
        context: TargetContext, builder: ir.IRBuilder, signature: NumbaSignature, arguments: Values
    ) -> ir.Value:
        rows, bins, step, *numbers = arguments
        kind = context.get_data_type(signature.args[1].dtype)
        found = ir.VectorType(kind, SIMD_ROWS)(ir.Undefined)
        for index in map(INT64, range(SIMD_ROWS)):
            row = builder.zext(builder.load(builder.gep(rows, [index])), INT64)
            value = builder.load(builder.gep(bins, [builder.mul(row, step)]))
            found = builder.insert_element(found, value, index)
        flip, low, width = (broadcast(builder, builder.trunc(n, kind), SIMD_ROWS) for n in numbers)
        inside = builder.icmp_unsigned("<", builder.sub(builder.xor(found, flip), low), width)
        return builder.zext(builder.bitcast(inside, ir.IntType(SIMD_ROWS)), INT64)

    return types.int64(rows, bins, *[types.int64] * 4), generate


@intrinsic
def store_partitioned(
    typing: TypingContext, rows: NumbaType, goes_right: NumbaType, front: NumbaType, back: NumbaType
) -> Definition:
    """Write eight `rows`, shuffled, at both pointers, and return how many of them go right.

    `goes_right` has a bit for each row. Later calls overwrite the half that each end has no use
    for, so the room between the ends must be a multiple of eight.
    """

    def generate(
        context: TargetContext, builder: ir.IRBuilder, signature: NumbaSignature, arguments: Values
    ) -> ir.Value:
        rows, goes_right, *ends = arguments
        place = ir.IntType(32)
        vector, small = ir.VectorType(place, SIMD_ROWS), ir.VectorType(ir.IntType(8), SIMD_ROWS)
        orders = bytearray(row for bits in range(1 << SIMD_ROWS) for row in _order(bits))
        table = context.insert_unique_const(
            builder.module, "orders", cgutils.make_bytearray(orders)
        )
        order = builder.gep(builder.bitcast(table, small.as_pointer()), [goes_right])
        order = builder.zext(builder.load(order, align=1), vector)
        given = builder.load(builder.bitcast(rows, vector.as_pointer()), align=4)
        sorted_rows = vector(ir.Undefined)
        for index in map(place, range(SIMD_ROWS)):
            row = builder.extract_element(given, builder.extract_element(order, index))
            sorted_rows = builder.insert_element(sorted_rows, row, index)
        for end in ends:
            builder.store(sorted_rows, builder.bitcast(end, vector.as_pointer()), align=4)
        return builder.ctpop(goes_right)

    return types.int64(rows, types.int64, front, back), generate
