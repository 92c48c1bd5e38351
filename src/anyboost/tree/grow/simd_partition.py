"""SIMD row partition: eight rows at a time, by a table of shuffles (as in vectorised quicksort)."""

from llvmlite import ir

from anyboost.jit.extending import INT32, INT64, AsGiven, Emitter, Int64, cgutils, intrinsic

SIMD_ROWS = 8  # are partitioned at once, by a table of shuffles (as in vectorised quicksort)


def _order(goes_right: int) -> list[int]:
    """Return the left rows, then the right ones in reverse, as a scalar loop would order them."""
    right = [row for row in range(SIMD_ROWS) if goes_right >> row & 1]
    return [row for row in range(SIMD_ROWS) if row not in right] + right[::-1]


@intrinsic
def in_range(
    emit: Emitter, rows: AsGiven, bins: AsGiven, step: Int64, flip: Int64, low: Int64, width: Int64
) -> Int64:
    """Return a bit for each of eight `rows`: whether `bins[row * step] ^ flip` is in the range."""
    builder, values = emit.builder, []
    for index in map(INT64, range(SIMD_ROWS)):
        row = builder.zext(builder.load(builder.gep(rows, [index])), INT64)
        values.append(builder.load(builder.gep(bins, [builder.mul(row, step)])))
    narrowed = (builder.trunc(number, values[0].type) for number in (flip, low, width))
    flips, lows, widths = (emit.broadcast(number, SIMD_ROWS) for number in narrowed)
    above_low = builder.sub(builder.xor(emit.vector(values), flips), lows)
    inside = builder.icmp_unsigned("<", above_low, widths)
    return builder.zext(builder.bitcast(inside, ir.IntType(SIMD_ROWS)), INT64)


@intrinsic
def store_partitioned(
    emit: Emitter, rows: AsGiven, goes_right: Int64, front: AsGiven, back: AsGiven
) -> Int64:
    """Write eight `rows`, shuffled, at both pointers, and return how many of them go right.

    `goes_right` has a bit for each row. Later calls overwrite the half that each end has no use
    for, so the room between the ends must be a multiple of eight.
    """
    builder = emit.builder
    wide, narrow = ir.VectorType(INT32, SIMD_ROWS), ir.VectorType(ir.IntType(8), SIMD_ROWS)
    orders = bytearray(row for bits in range(1 << SIMD_ROWS) for row in _order(bits))
    table = emit.context.insert_unique_const(builder.module, "rows", cgutils.make_bytearray(orders))
    address = builder.gep(builder.bitcast(table, narrow.as_pointer()), [goes_right])
    order, unsorted = builder.zext(builder.load(address, align=1), wide), emit.load(rows, wide, 4)
    places = (builder.extract_element(order, INT32(index)) for index in range(SIMD_ROWS))
    shuffled = emit.vector([builder.extract_element(unsorted, place) for place in places])
    for end in front, back:
        emit.store(shuffled, end, align=4)
    return builder.ctpop(goes_right)
