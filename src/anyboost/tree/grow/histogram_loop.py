"""Histogram accumulation, the innermost loop of training, for a few dense columns at a time.

It is written in LLVM IR to get a fully unrolled loop for every width from one compilation. A value
then costs two instructions: load its bin, and add the packed gradient at a constant offset from it.
"""

from collections.abc import Iterable, Iterator

from llvmlite import ir

from anyboost.data.binning.column_groups import BYTE_STRIDE, GROUP_BYTES, HALF_BITS
from anyboost.jit.extending import (
    INT64,
    Definition,
    NumbaSignature,
    NumbaType,
    TargetContext,
    TypingContext,
    Values,
    call,
    cgutils,
    emit_prefetch,
    intrinsic,
    types,
)

LOOP_COLUMNS = 16  # so many columns' sums stay in the first-level cache


def _load(builder: ir.IRBuilder, start: ir.Value, index: ir.Value) -> ir.Value:
    return builder.zext(builder.load(builder.gep(start, [index])), INT64)


def _cases(builder: ir.IRBuilder, value: ir.Value, choices: Iterable[int]) -> Iterator[int]:
    """Emit a switch: what the caller emits for each choice runs if the value is that."""
    done = builder.append_basic_block("done")
    switch = builder.switch(value, done)
    for choice in choices:
        case = builder.append_basic_block(f"case{choice}")
        switch.add_case(INT64(choice), case)
        builder.position_at_end(case)
        yield choice
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def gather_rows(
    typing: TypingContext, bins: NumbaType, step: NumbaType, packed: NumbaType, rows: NumbaType,
    count: NumbaType, bins_out: NumbaType, packed_out: NumbaType,
) -> Definition:  # fmt: skip
    """Copy `count` of the `rows`, each `step` bins (a power of two) and a packed gradient.

    The rest are pointers. Returns `bins_out`, as a pointer to bins.
    """
    steps = [1 << power for power in range((8 * GROUP_BYTES // bins.dtype.bitwidth).bit_length())]

    def generate(
        context: TargetContext, builder: ir.IRBuilder, signature: NumbaSignature, arguments: Values
    ) -> ir.Value:
        table, step, packed, rows, count, bins_out, packed_out = arguments
        for width in _cases(builder, step, steps):
            row_pointer = ir.VectorType(ir.IntType(bins.dtype.bitwidth), width).as_pointer()
            source, target = (builder.bitcast(start, row_pointer) for start in (table, bins_out))
            with cgutils.for_range(builder, count) as loop:
                row = _load(builder, rows, loop.index)
                for given, out in (source, target), (packed, packed_out):
                    value = builder.load(builder.gep(given, [row]), align=1)
                    builder.store(value, builder.gep(out, [loop.index]), align=1)
        return builder.bitcast(bins_out, table.type)

    return bins(bins, types.int64, packed, rows, types.int64, bins_out, packed_out), generate


@intrinsic
def accumulate(
    typing: TypingContext, bins: NumbaType, step: NumbaType, columns: NumbaType, count: NumbaType,
    packed: NumbaType, sums: NumbaType, later: NumbaType,
) -> Definition:  # fmt: skip
    """Add the `packed` gradients of `count` consecutive rows to `sums`, for some `columns`.

    `bins`, `packed` and `sums` are pointers. A row's bins start at `row * step`.

    `later` is None for a table that fits in the cache. Otherwise it is the bins, packed gradients,
    rows and count of later work, which is fetched meanwhile at an even pace, so that memory is
    never idle.
    """
    stride = BYTE_STRIDE if bins.dtype == types.uint8 else 0

    def generate(
        context: TargetContext, builder: ir.IRBuilder, signature: NumbaSignature, arguments: Values
    ) -> None:
        bins, step, columns, count, packed, sums, upcoming = arguments
        if later != types.none:
            later_bins, later_packed, rows, wanted = cgutils.unpack_tuple(builder, upcoming)
            pace = builder.udiv(builder.shl(wanted, INT64(16)), builder.or_(count, INT64(1)))
        for width in _cases(builder, columns, range(1, LOOP_COLUMNS + 1)):
            with cgutils.for_range(builder, count) as loop:
                if later != types.none:
                    row = _load(
                        builder, rows, builder.lshr(builder.mul(loop.index, pace), INT64(16))
                    )
                    emit_prefetch(builder, builder.gep(later_bins, [builder.mul(row, step)]), 2)
                    emit_prefetch(builder, builder.gep(later_packed, [row]), 2)
                gradient = builder.load(builder.gep(packed, [loop.index]))
                own = builder.gep(bins, [builder.mul(loop.index, step)])
                for column in range(width):
                    target = builder.gep(sums, [INT64(column * stride)])
                    target = builder.gep(target, [_load(builder, own, INT64(column))])
                    builder.store(builder.add(builder.load(target), gradient), target)

    whole = types.int64
    return types.void(bins, whole, whole, whole, packed, sums, later), generate


@intrinsic
def take_marginals(typing: TypingContext, joint: NumbaType, out: NumbaType) -> Definition:
    """Clear 16 lines of 16 sums, and put in `out` each place's total, and then each line's."""
    size = 1 << HALF_BITS
    vector = ir.VectorType(INT64, size)

    def generate(
        context: TargetContext, builder: ir.IRBuilder, signature: NumbaSignature, arguments: Values
    ) -> None:
        (joint, out), places = arguments, vector(None)
        for line in range(size):
            address = builder.gep(builder.bitcast(joint, vector.as_pointer()), [INT64(line)])
            sums = builder.load(address, align=8)
            builder.store(vector(None), address, align=8)
            places = builder.add(places, sums)
            total = call(builder, f"llvm.vector.reduce.add.v{size}i64", INT64, sums)
            builder.store(total, builder.gep(out, [INT64(size + line)]))
        builder.store(places, builder.bitcast(out, vector.as_pointer()), align=8)

    return types.void(joint, out), generate
