"""Dealing eight rows to the two ends of a list with one shuffle, in portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from anyboost.runtime.entry import WORD
from anyboost.runtime.intrinsics import intrinsic, spread

HAND = 8


def _order(goes_right: int) -> list[int]:
    """The rows that stay, then those that go in reverse: as if dealt one at a time."""
    stay, go = ([row for row in range(HAND) if goes_right >> row & 1 == side] for side in (0, 1))
    return stay + go[::-1]


@intrinsic
def in_range(typing: Any, rows: Any, bins: Any, step: Any, flip: Any, low: Any, width: Any) -> Any:
    """A bit for each row of a hand: whether `bins[row * step] ^ flip` is in the range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, bins, step, *numbers = arguments
        kind = context.get_data_type(signature.args[1].dtype)
        found = ir.VectorType(kind, HAND)(ir.Undefined)
        for lane in map(WORD, range(HAND)):
            row = builder.zext(builder.load(builder.gep(rows, [lane])), WORD)
            value = builder.load(builder.gep(bins, [builder.mul(row, step)]))
            found = builder.insert_element(found, value, lane)
        flip, low, width = (spread(builder, builder.trunc(n, kind), HAND) for n in numbers)
        inside = builder.icmp_unsigned("<", builder.sub(builder.xor(found, flip), low), width)
        return builder.zext(builder.bitcast(inside, ir.IntType(HAND)), WORD)

    return types.int64(rows, bins, *[types.int64] * 4), generate


@intrinsic
def deal(typing: Any, rows: Any, goes_right: Any, front: Any, back: Any) -> Any:
    """Write the sorted hand at both pointers, and return how many of its rows go right.

    `goes_right` has a bit for each row. Later hands overwrite the half that each end has no use
    for, so the room between the ends must be a whole number of hands.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, goes_right, *ends = arguments
        place = ir.IntType(32)
        hand, small = ir.VectorType(place, HAND), ir.VectorType(ir.IntType(8), HAND)
        orders = bytearray(row for bits in range(1 << HAND) for row in _order(bits))
        table = context.insert_unique_const(
            builder.module, "orders", cgutils.make_bytearray(orders)
        )
        order = builder.gep(builder.bitcast(table, small.as_pointer()), [goes_right])
        order = builder.zext(builder.load(order, align=1), hand)
        given = builder.load(builder.bitcast(rows, hand.as_pointer()), align=4)
        sorted_rows = hand(ir.Undefined)
        for lane in map(place, range(HAND)):
            row = builder.extract_element(given, builder.extract_element(order, lane))
            sorted_rows = builder.insert_element(sorted_rows, row, lane)
        for end in ends:
            builder.store(sorted_rows, builder.bitcast(end, hand.as_pointer()), align=4)
        return builder.ctpop(goes_right)

    return types.int64(rows, types.int64, front, back), generate
