"""The innermost loop of training: adding rows' words to the cells of a few dense columns.

It is written in LLVM IR to get a fully unrolled loop for every width from one compilation. A cell
then costs two instructions: load the bin, and add the word at a constant offset from it.
"""

from typing import Any

from numba.core import cgutils, types

from anyboost.data.binning import BYTE_STRIDE
from anyboost.runtime.entry import WORD
from anyboost.runtime.intrinsics import emit_prefetch, intrinsic

SWEEP_COLUMNS = 16  # so many columns' cells stay in the first-level cache
AHEAD = 24  # rows to prefetch ahead; row lists have this much padding


@intrinsic
def sweep(
    typing: Any,
    bins: Any,
    step: Any,
    columns: Any,
    rows: Any,
    count: Any,
    words: Any,
    sums: Any,
    later: Any,
) -> Any:
    """`bins`, `rows`, `words` and `sums` are pointers. A row's bins start at `row * step`.

    `later` is None for a table that fits in the cache. Otherwise it is the bins, rows and count of
    some later work, which is fetched meanwhile at an even pace, so that memory is never idle.
    """
    stride = BYTE_STRIDE if bins.dtype == types.uint8 else 0

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bins, step, columns, rows, count, words, sums, upcoming = arguments

        def load(start: Any, index: Any) -> Any:
            return builder.zext(builder.load(builder.gep(start, [index])), WORD)

        def fetch(panel: Any, row: Any, cache_level: int) -> None:
            emit_prefetch(builder, builder.gep(panel, [builder.mul(row, step)]), cache_level)
            emit_prefetch(builder, builder.gep(words, [row]), cache_level)

        if later != types.none:
            later_bins, later_rows, later_count = cgutils.unpack_tuple(builder, upcoming)
            pace = builder.udiv(builder.shl(later_count, WORD(16)), builder.or_(count, WORD(1)))
        done = builder.append_basic_block("swept")
        switch = builder.switch(columns, done)
        for width in range(1, SWEEP_COLUMNS + 1):
            case = builder.append_basic_block(f"width{width}")
            switch.add_case(WORD(width), case)
            builder.position_at_end(case)
            with cgutils.for_range(builder, count) as loop:
                if later != types.none:
                    fetch(bins, load(rows, builder.add(loop.index, WORD(AHEAD))), 1)
                    place = builder.lshr(builder.mul(loop.index, pace), WORD(16))
                    fetch(later_bins, load(later_rows, place), 2)
                row = load(rows, loop.index)
                word = builder.load(builder.gep(words, [row]))
                own = builder.gep(bins, [builder.mul(row, step)])
                for column in range(width):
                    cell = builder.gep(sums, [WORD(column * stride)])
                    cell = builder.gep(cell, [load(own, WORD(column))])
                    builder.store(builder.add(builder.load(cell), word), cell)
            builder.branch(done)
        builder.position_at_end(done)

    whole = types.int64
    return types.void(bins, whole, whole, rows, whole, words, sums, later), generate
