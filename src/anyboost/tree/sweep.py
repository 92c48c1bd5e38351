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
AHEAD = 40  # rows to prefetch ahead; row lists have this much padding


@intrinsic
def sweep(
    typing: Any, bins: Any, step: Any, columns: Any, rows: Any, count: Any, words: Any, sums: Any
) -> Any:
    """`bins`, `rows`, `words` and `sums` are pointers. A row's bins start at `row * step`."""
    stride = BYTE_STRIDE if bins.dtype == types.uint8 else 0

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bins, step, columns, rows, count, words, sums = arguments

        def load(start: Any, index: Any) -> Any:
            return builder.zext(builder.load(builder.gep(start, [index])), WORD)

        done = builder.append_basic_block("swept")
        switch = builder.switch(columns, done)
        for width in range(1, SWEEP_COLUMNS + 1):
            case = builder.append_basic_block(f"width{width}")
            switch.add_case(WORD(width), case)
            builder.position_at_end(case)
            with cgutils.for_range(builder, count) as loop:
                ahead = load(rows, builder.add(loop.index, WORD(AHEAD)))
                emit_prefetch(builder, builder.gep(bins, [builder.mul(ahead, step)]))
                emit_prefetch(builder, builder.gep(words, [ahead]))
                row = load(rows, loop.index)
                word = builder.load(builder.gep(words, [row]))
                own = builder.gep(bins, [builder.mul(row, step)])
                for column in range(width):
                    cell = builder.gep(sums, [WORD(column * stride)])
                    cell = builder.gep(cell, [load(own, WORD(column))])
                    builder.store(builder.add(builder.load(cell), word), cell)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(bins, types.int64, types.int64, rows, types.int64, words, sums), generate
