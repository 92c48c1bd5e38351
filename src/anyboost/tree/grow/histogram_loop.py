"""Histogram accumulation, the innermost loop of training, for a few dense columns at a time.

It is written in LLVM IR to get a fully unrolled loop for every width from one compilation. A value
then costs two instructions: load its bin, and add the packed gradient at a constant offset from it.
"""

from collections.abc import Iterable, Iterator

from llvmlite import ir

from anyboost.data.binning.column_groups import BYTE_STRIDE, GROUP_BYTES, HALF_BITS
from anyboost.jit.extending import INT64, AsGiven, Emitter, Int64, LikeFirst, cgutils, intrinsic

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
    emit: Emitter, bins: AsGiven, step: Int64, packed: AsGiven, rows: AsGiven, count: Int64,
    bins_out: AsGiven, packed_out: AsGiven,
) -> LikeFirst:  # fmt: skip
    """Copy `count` of the `rows`, each `step` bins (a power of two) and a packed gradient.

    The rest are pointers. Returns `bins_out`, as a pointer to bins.
    """
    builder, bits = emit.builder, emit.types[0].dtype.bitwidth
    steps = [1 << power for power in range((8 * GROUP_BYTES // bits).bit_length())]
    for width in _cases(builder, step, steps):
        row_pointer = ir.VectorType(ir.IntType(bits), width).as_pointer()
        table, table_out = (builder.bitcast(start, row_pointer) for start in (bins, bins_out))
        with cgutils.for_range(builder, count) as loop:
            row = _load(builder, rows, loop.index)
            for source, target in (table, table_out), (packed, packed_out):
                value = builder.load(builder.gep(source, [row]), align=1)
                builder.store(value, builder.gep(target, [loop.index]), align=1)
    return builder.bitcast(bins_out, bins.type)


@intrinsic
def accumulate(
    emit: Emitter, bins: AsGiven, step: Int64, columns: Int64, count: Int64, packed: AsGiven,
    sums: AsGiven, later: AsGiven,
) -> None:  # fmt: skip
    """Add the `packed` gradients of `count` consecutive rows to `sums`, for some `columns`.

    `bins`, `packed` and `sums` are pointers. A row's bins start at `row * step`.

    `later` is None for a table that fits in the cache. Otherwise it is the bins, packed gradients,
    rows and count of later work, which is fetched meanwhile at an even pace, so that memory is
    never idle.
    """
    builder, prefetches = emit.builder, str(emit.types[-1]) != "none"
    stride = BYTE_STRIDE if emit.types[0].dtype.bitwidth == 8 else 0
    if prefetches:
        later_bins, later_packed, rows, wanted = cgutils.unpack_tuple(builder, later)
        pace = builder.udiv(builder.shl(wanted, INT64(16)), builder.or_(count, INT64(1)))
    for width in _cases(builder, columns, range(1, LOOP_COLUMNS + 1)):
        with cgutils.for_range(builder, count) as loop:
            if prefetches:
                row = _load(builder, rows, builder.lshr(builder.mul(loop.index, pace), INT64(16)))
                emit.prefetch(builder.gep(later_bins, [builder.mul(row, step)]), cache_level=2)
                emit.prefetch(builder.gep(later_packed, [row]), cache_level=2)
            gradient = builder.load(builder.gep(packed, [loop.index]))
            row_bins = builder.gep(bins, [builder.mul(loop.index, step)])
            for column in range(width):
                target = builder.gep(sums, [INT64(column * stride)])
                target = builder.gep(target, [_load(builder, row_bins, INT64(column))])
                builder.store(builder.add(builder.load(target), gradient), target)


@intrinsic
def take_marginals(emit: Emitter, joint: AsGiven, out: AsGiven) -> None:
    """Clear 16 lines of 16 sums, and put in `out` each place's total, and then each line's."""
    builder, size = emit.builder, 1 << HALF_BITS
    places = zeros = ir.VectorType(INT64, size)(None)
    for line in range(size):
        address = builder.gep(joint, [INT64(line * size)])
        sums = emit.load(address, zeros.type, align=8)
        emit.store(zeros, address, align=8)
        places = builder.add(places, sums)
        total = emit.call(f"llvm.vector.reduce.add.v{size}i64", INT64, sums)
        builder.store(total, builder.gep(out, [INT64(size + line)]))
    emit.store(places, out, align=8)
