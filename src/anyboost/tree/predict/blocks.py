"""Bit-sliced batch prediction: a set of rows is a mask, so one operation splits a block's 512.

`conditions.py` makes a mask for each distinct split. A tree's splits then divide the mask of every
row among its leaves, without a branch, and those masks are turned into each row's leaf number.
"""

from typing import NamedTuple

import numpy as np

from anyboost.data.binning import Csr, new_scratch
from anyboost.jit import simd
from anyboost.jit.extending import VECTOR_BYTES
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.jit.simd import VECTOR_WORDS, load_vector, store_vector
from anyboost.tree.predict.conditions import MASK_ROWS, bin_dense, bin_sparse, make_masks
from anyboost.tree.predict.mask_forest import TREES_AT_ONCE, MaskForest
from anyboost.utils.arrays import Array, aligned


class BlockScratch(NamedTuple):
    """Each array has these shapes for each thread."""

    columns: Array  # see `new_scratch`
    bytes: Array  # (byte columns, `MASK_ROWS`)
    masks: Array  # (masks, `VECTOR_WORDS`)
    leaves: Array  # (`TREES_AT_ONCE`, `MASK_ROWS`): each row's place among a tree's values
    sums: Array  # (chunks, `MASK_ROWS`, lanes): the scores, laid out as `MaskForest.values`


def new_block_scratch(forest: MaskForest, threads: int) -> BlockScratch:
    chunks, _, lanes = forest.values.shape
    return BlockScratch(
        new_scratch(threads),
        aligned((threads, len(forest.columns.sources), MASK_ROWS), np.uint8),
        aligned((threads, forest.columns.mask_starts[-1], VECTOR_WORDS), np.int64),
        aligned((threads, TREES_AT_ONCE, MASK_ROWS), np.uint8),
        aligned((threads, chunks, MASK_ROWS, lanes), float),
    )


@inline
def _split_leaves(tests: Array, masks: Array) -> None:
    """Make each of the first masks the rows of the leaf with its number."""
    store_vector(masks, 0, simd.broadcast_byte(255))
    for place in range(len(tests)):
        test = tests[place]
        leaf, rows = test.leaf, load_vector(masks, test.leaf)
        condition, allowed = load_vector(masks, test.condition), load_vector(masks, test.allowed)
        right = simd.bitwise_and(simd.bitwise_and(condition, allowed), rows)
        store_vector(masks, leaf, simd.bitwise_xor(rows, right))
        store_vector(masks, (place + 1) * VECTOR_WORDS, right)


@inline
def _fold_leaves(leaves: int, bits: int, masks: Array) -> None:
    """From the masks of the leaves, make mask 2**b the rows whose leaf's number has bit b."""
    stop = leaves * VECTOR_WORDS
    for bit in range(bits - 1, -1, -1):
        half, with_bit = VECTOR_WORDS << bit, simd.broadcast_byte(0)
        for upper in range(half, stop, VECTOR_WORDS):
            rows, lower_rows = load_vector(masks, upper), load_vector(masks, upper - half)
            with_bit = simd.bitwise_or(with_bit, rows)
            store_vector(masks, upper - half, simd.bitwise_or(lower_rows, rows))
        store_vector(masks, half, with_bit)
        stop = half


@inline
def _find_leaves(forest: MaskForest, tree: int, masks: Array, out: Array) -> None:
    """Put in `out`, (`MASK_ROWS`,), each row's place among the tree's values."""
    tests = forest.tests[forest.test_starts[tree] : forest.test_starts[tree + 1]]
    bits, words = forest.bits[tree], pointer(masks, 0)
    if forest.is_symmetric[tree]:
        for bit in range(bits):  # a level may have no split
            store_vector(masks, VECTOR_WORDS << bit, simd.broadcast_byte(0))
        for test in tests:
            condition = load_vector(masks, test.condition)
            allowed = load_vector(masks, test.allowed)
            store_vector(masks, test.leaf, simd.bitwise_and(condition, allowed))
    else:
        _split_leaves(tests, masks)
        _fold_leaves(len(tests) + 1, bits, masks)
    for word in range(0, VECTOR_WORDS, 2):
        first = second = simd.broadcast_byte(0)
        for bit in range(bits - 1, -1, -1):
            first = simd.shift_in(first, words[(VECTOR_WORDS << bit) + word])
            second = simd.shift_in(second, words[(VECTOR_WORDS << bit) + word + 1])
        store_vector(out, word * VECTOR_BYTES, first)
        store_vector(out, (word + 1) * VECTOR_BYTES, second)


@inline
def _add_group(
    values: Array, starts: tuple[int, ...], leaves: Array, size: int, out: Array
) -> None:
    """Add four trees, whose `values` have these `starts`, to one chunk of the sums."""
    found, sums = pointer(leaves, 0), pointer(out, 0)
    a, b, c, d = values[starts[0] :], values[starts[1] :], values[starts[2] :], values[starts[3] :]
    if values.shape[1] == 1:
        for row in range(size):
            total = sums[row] + pointer(a, 0)[found[row]] + pointer(b, 0)[found[row + MASK_ROWS]]
            total += pointer(c, 0)[found[row + 2 * MASK_ROWS]]
            sums[row] = total + pointer(d, 0)[found[row + 3 * MASK_ROWS]]
        return
    for row in range(size):
        totals = load_vector(out, row * VECTOR_WORDS)
        totals = simd.add_floats(totals, load_vector(a, found[row] * VECTOR_WORDS))
        totals = simd.add_floats(totals, load_vector(b, found[row + MASK_ROWS] * VECTOR_WORDS))
        totals = simd.add_floats(totals, load_vector(c, found[row + 2 * MASK_ROWS] * VECTOR_WORDS))
        totals = simd.add_floats(totals, load_vector(d, found[row + 3 * MASK_ROWS] * VECTOR_WORDS))
        store_vector(out, row * VECTOR_WORDS, totals)


@inline
def _add_trees(forest: MaskForest, masks: Array, leaves: Array, sums: Array, scores: Array) -> None:
    """Add every tree to the block's `scores`, (rows, outputs)."""
    lanes, starts = sums.shape[2], forest.value_starts
    for run in range(len(forest.outputs)):
        for output in range(forest.width):
            own, given = sums[output // lanes, :, output % lanes], forest.outputs[run] + output
            for row in range(len(scores)):
                own[row] = scores[row, given]
        for group in range(forest.run_starts[run], forest.run_starts[run + 1]):
            trees = forest.groups[group]
            for place in range(len(trees)):
                _find_leaves(forest, trees[place], masks, leaves[place])
            firsts = starts[trees[0]], starts[trees[1]], starts[trees[2]], starts[trees[3]]
            for chunk in range(len(sums)):
                _add_group(forest.values[chunk], firsts, leaves, len(scores), sums[chunk])
        for output in range(forest.width):
            own, given = sums[output // lanes, :, output % lanes], forest.outputs[run] + output
            for row in range(len(scores)):
                scores[row, given] = own[row]


@kernel
def predict_blocks(
    task: Task,
    forest: MaskForest,
    dense: Array | None,
    sparse: Csr | None,
    scratch: BlockScratch,
    scores: Array,
) -> None:
    """Add to `scores`, (rows, outputs), for a `dense` table, (rows, columns), or a `sparse` one."""
    block, masks = scratch.bytes[task.worker], scratch.masks[task.worker]
    leaves, sums = scratch.leaves[task.worker], scratch.sums[task.worker]
    start, stop = span(task, (len(scores) + MASK_ROWS - 1) // MASK_ROWS)
    for first in range(start * MASK_ROWS, stop * MASK_ROWS, MASK_ROWS):
        size = smaller(MASK_ROWS, len(scores) - first)
        if dense is not None:
            bin_dense(forest.columns, dense[first:], scratch.columns[task.worker], block)
        if sparse is not None:
            bin_sparse(forest.columns, sparse, first, size, block)
        make_masks(forest.columns, block, masks)
        _add_trees(forest, masks, leaves, sums, scores[first : first + size])
