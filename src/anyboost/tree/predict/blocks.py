"""Bit-sliced batch prediction: a set of rows is a mask, so one operation splits a block's 512.

`conditions.py` makes a mask for each distinct split. A tree's splits then divide the mask of every
row among its leaves, without a branch, and those masks are turned into each row's leaf number.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from llvmlite import ir

from anyboost.data.binning.reading import Csr, Matrix, new_scratch
from anyboost.jit import intrinsics
from anyboost.jit.extending import (
    INT64,
    VECTOR_BYTES,
    AsGiven,
    Emitter,
    Int64,
    cgutils,
    intrinsic,
)
from anyboost.jit.intrinsics import (
    VECTOR_WORDS,
    larger,
    load_vector,
    pointer,
    smaller,
    store_vector,
)
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.tree.forest import Forest
from anyboost.tree.predict import conditions
from anyboost.tree.predict.conditions import MASK_ROWS, ByteColumns
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

TREES_AT_ONCE = 4  # this many share a load and a store of each score
_LEAST_PERMUTED_BITS, _MOST_PERMUTED_BITS = 5, 7  # of the number of a leaf that is in a register
_LARGEST_MEAN = 8192  # splits in a tree; beyond this, a traversal is quicker than trying them all


class _MaskTest:
    """A split. Each field is where a mask starts, in words."""

    condition: Annotated[int, "u4"]
    allowed: Annotated[int, "u4"]  # a row goes right if it is in both
    leaf: Annotated[int, "u4"]  # the one that it splits; in a symmetric tree, mask 2**level


_MASK_TEST = record_dtype(_MaskTest)


class MaskForest(NamedTuple):
    """It has one more tree than the forest, which adds nothing and fills up `groups`."""

    columns: ByteColumns
    tests: Array  # of `_MaskTest`: a tree's splits in order, or a symmetric tree's levels
    test_starts: Array  # (trees + 1,)
    is_symmetric: Array  # (trees,): if so, its values are indexed by its levels' bits, not by leaf
    bits: Array  # (trees,): how many the index of one of its values has
    values: Array  # (chunks, entries, lanes): a leaf has one output, or chunks of a vector each
    value_starts: Array  # (trees + 1,)
    width: int  # how many outputs a leaf has
    groups: Array  # (groups, `TREES_AT_ONCE`): trees that are added together, in order
    run_starts: Array  # (runs + 1,): where each run of groups that add to the same outputs starts
    outputs: Array  # (runs,): the first of those


def to_masks(forest: Forest) -> MaskForest:
    """Convert a forest whose trees `cut_trees` has brought within `MOST_LEAVES`."""
    counts, level = np.diff(forest.starts), forest.splits["level"].astype(np.int64)
    tree = np.repeat(np.arange(len(forest)), counts)
    # Of the splits on one level of a symmetric tree, only the first is kept.
    kept = level < 0
    kept[:1] = True
    kept[1:] |= (level[1:] != level[:-1]) | (tree[1:] != tree[:-1])
    splits, level = forest.splits.compress(kept), level[kept]
    depths = np.zeros(len(forest) + 1, np.int64)
    np.maximum.at(depths, tree[kept], level + 1)
    entries = np.where(depths > 0, 1 << depths, np.append(counts, 0) + 1)
    value_starts = starts_of(entries)
    leaves = np.empty(value_starts[-2], np.int64)
    _index_values(forest.splits, forest.starts, value_starts, leaves)()
    columns, masks = conditions.encode_splits(splits, forest)
    tests = np.empty(len(splits), _MASK_TEST)
    tests["condition"], tests["allowed"] = masks * VECTOR_WORDS
    tests["leaf"] = np.where(level < 0, splits["leaf"], 1 << level.clip(0)) * VECTOR_WORDS
    return MaskForest(
        columns,
        tests,
        starts_of(np.bincount(tree[kept], minlength=len(forest) + 1)),
        depths > 0,
        np.frexp(entries - 1)[1].astype(np.int64),
        _in_chunks(forest.values[leaves]),
        value_starts,
        forest.values.shape[1],
        *_in_groups(forest),
    )


@kernel
def _index_values(
    task: Task, splits: Array, starts: Array, value_starts: Array, out: Array
) -> None:
    """For each entry of `MaskForest.values`, put in `out` its row of `Forest.values`."""
    for tree in range(len(starts) - 1):
        leaves, first = out[value_starts[tree] : value_starts[tree + 1]], starts[tree] + tree
        tests = splits[starts[tree] : starts[tree + 1]]
        is_symmetric = len(tests) > 0 and tests[0].level >= 0
        for entry in range(len(leaves)):
            leaves[entry] = first if is_symmetric else first + entry
        for place in range(len(tests) if is_symmetric else 0):
            leaf, bit = first + tests[place].leaf, 1 << tests[place].level
            for entry in range(len(leaves)):
                moves = (leaves[entry] == leaf) & ((entry & bit) != 0)
                leaves[entry] = first + place + 1 if moves else leaves[entry]


def _in_chunks(values: Array) -> Array:
    """Lay out (entries, width) as `MaskForest.values`. A last entry of -0.0 changes no sum."""
    lanes = 1 if values.shape[1] == 1 else VECTOR_WORDS
    entries = len(values) + 2**_MOST_PERMUTED_BITS  # as a permute reads past a tree's last leaf
    out = aligned((-(-values.shape[1] // lanes), entries, lanes), float)
    out[:, len(values)] = -0.0
    for chunk, own in enumerate(out):
        part = values[:, chunk * lanes : (chunk + 1) * lanes]
        own[: len(part), : part.shape[1]] = part
    return out


def _in_groups(forest: Forest) -> tuple[Array, Array, Array]:
    """Return the last three fields of `MaskForest`. Each output gets its trees in order."""
    is_single = forest.values.shape[1] == 1
    order = np.argsort(forest.outputs * is_single, kind="stable")
    outputs = forest.outputs[order]
    firsts = np.flatnonzero(np.diff(outputs, prepend=-1))
    sizes = np.diff(firsts, append=len(order))
    run_starts = starts_of(-(-sizes // TREES_AT_ONCE))
    groups = np.full((run_starts[-1], TREES_AT_ONCE), len(forest))
    shifts = np.repeat(run_starts[:-1] * TREES_AT_ONCE - firsts, sizes)
    groups.flat[np.arange(len(order)) + shifts] = order
    return groups, run_starts, outputs[firsts]


def cut_trees(forest: Forest, most_leaves: int) -> Forest | None:
    """Cut large trees into small ones with the same sum, or return None if that does not pay.

    A tree's leaves, from left to right, are divided into runs. Each run becomes a tree of the
    splits that lead to it, whose other leaves are -0.0, which changes no sum.
    """
    counts, levels = np.diff(forest.starts), forest.splits["level"].astype(np.int64)
    tree, is_large = np.repeat(np.arange(len(forest)), counts), counts >= most_leaves
    is_large[tree[2 << levels.clip(0) > most_leaves]] = True
    if not is_large.any():
        return forest
    if counts.mean() > _LARGEST_MEAN:
        return None
    firsts, sizes, depth = _leaf_ranges(forest)
    # A run has at most one other leaf at each depth on either side.
    if (run := most_leaves - 2 * depth) < most_leaves // 4:
        return None
    runs = np.where(is_large, run, most_leaves)
    first_pieces = starts_of(counts // runs + 1)

    # A split goes into the piece of each run that has a leaf below it.
    low, high = firsts[: len(tree)] // runs[tree], (firsts + sizes - 1)[: len(tree)] // runs[tree]
    split = np.repeat(np.arange(len(tree)), high - low + 1)
    places = np.arange(len(split)) - starts_of(high - low + 1)[split]
    piece = places + (first_pieces[tree] + low)[split]
    keys = np.sort(piece * len(tree) + split)
    piece, split = np.divmod(keys, len(tree))
    tree, starts = tree[split], piece.searchsorted(np.arange(first_pieces[-1] + 1))

    splits = forest.splits[split]
    makers = keys.searchsorted(keys - split + forest.starts[tree] + splits["leaf"] - 1)
    splits["leaf"] = np.where(splits["leaf"] > 0, makers - starts[piece] + 1, 0)
    splits["level"][is_large[tree]] = -1

    piece_trees = np.repeat(np.arange(len(forest)), np.diff(first_pieces))
    leaves = np.insert(split + tree + 1, starts[:-1], forest.leaf_starts[piece_trees])
    piece = np.repeat(np.arange(len(piece_trees)), np.diff(starts) + 1)
    tree = piece_trees[piece]
    in_run = first_pieces[tree] + firsts[len(forest.splits) + leaves] // runs[tree] == piece
    return replace(
        forest,
        splits=splits,
        starts=starts,
        values=np.where(in_run[:, None], forest.values[leaves], -0.0),
        leaf_rows=forest.leaf_rows[leaves] * in_run,
        outputs=forest.outputs[piece_trees],
    )


def _leaf_ranges(forest: Forest) -> tuple[Array, Array, int]:
    """Count the leaves left of and below each split and then each leaf, and find the depth."""
    count, below = len(forest.splits), forest.children()
    below = np.where(below < 0, count + ~below, below)
    levels = [forest.starts[:-1][np.diff(forest.starts) > 0]]
    while len(nodes := below[levels[-1]][below[levels[-1]] < count]):
        levels.append(nodes)
    firsts = np.zeros(count + len(forest.values), np.int64)
    sizes = np.ones_like(firsts)
    for nodes in reversed(levels):
        sizes[nodes] = sizes[below[nodes]].sum(axis=1)
    for nodes in levels:
        left, right = below[nodes].T
        firsts[left], firsts[right] = firsts[nodes], firsts[nodes] + sizes[left]
    return firsts, sizes, len(levels)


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
    store_vector(masks, 0, intrinsics.broadcast_byte(255))
    for place in range(len(tests)):
        test = tests[place]
        leaf, rows = test.leaf, load_vector(masks, test.leaf)
        condition, allowed = load_vector(masks, test.condition), load_vector(masks, test.allowed)
        right = condition & allowed & rows
        store_vector(masks, leaf, rows ^ right)
        store_vector(masks, (place + 1) * VECTOR_WORDS, right)


@inline
def _fold_leaves(leaves: int, bits: int, masks: Array) -> None:
    """From the masks of the leaves, make mask 2**b the rows whose leaf's number has bit b."""
    stop = leaves * VECTOR_WORDS
    for bit in range(bits - 1, -1, -1):
        half, with_bit = VECTOR_WORDS << bit, intrinsics.broadcast_byte(0)
        for upper in range(half, stop, VECTOR_WORDS):
            rows, lower_rows = load_vector(masks, upper), load_vector(masks, upper - half)
            with_bit = with_bit | rows
            store_vector(masks, upper - half, lower_rows | rows)
        store_vector(masks, half, with_bit)
        stop = half


@inline
def _find_leaves(forest: MaskForest, tree: int, masks: Array, out: Array) -> None:
    """Put in `out`, (`MASK_ROWS`,), each row's place among the tree's values."""
    tests = forest.tests[forest.test_starts[tree] : forest.test_starts[tree + 1]]
    bits, words = forest.bits[tree], pointer(masks, 0)
    if forest.is_symmetric[tree]:
        for bit in range(bits):  # a level may have no split
            store_vector(masks, VECTOR_WORDS << bit, intrinsics.broadcast_byte(0))
        for test in tests:
            condition = load_vector(masks, test.condition)
            allowed = load_vector(masks, test.allowed)
            store_vector(masks, test.leaf, condition & allowed)
    else:
        _split_leaves(tests, masks)
        _fold_leaves(len(tests) + 1, bits, masks)
    for word in range(0, VECTOR_WORDS, 2):
        first = second = intrinsics.broadcast_byte(0)
        for bit in range(bits - 1, -1, -1):
            first = intrinsics.shift_in(first, words[(VECTOR_WORDS << bit) + word])
            second = intrinsics.shift_in(second, words[(VECTOR_WORDS << bit) + word + 1])
        store_vector(out, word * VECTOR_BYTES, first)
        store_vector(out, (word + 1) * VECTOR_BYTES, second)


@intrinsic
def _add_permuted(
    emit: Emitter, values: AsGiven, bits: Int64, leaves: AsGiven, size: Int64, sums: AsGiven
) -> None:
    """Add `values[leaves[row]]` to `sums[row]`, 16 rows at a time, with the values in registers.

    The three are pointers. The low and the high words of the values are looked up apart.
    """
    builder, words = emit.builder, intrinsics.WORDS
    doubles = ir.VectorType(ir.DoubleType(), VECTOR_WORDS)

    for width in emit.cases(bits, range(_LEAST_PERMUTED_BITS, _MOST_PERMUTED_BITS + 1)):
        starts = (builder.gep(values, [INT64(at)]) for at in range(0, 2**width, VECTOR_WORDS))
        given = [emit.load(start, words, align=8) for start in starts]
        pairs = list(zip(given[::2], given[1::2], strict=True))
        tables = [[emit.shuffle(*pair, range(word, 32, 2)) for pair in pairs] for word in (0, 1)]
        with cgutils.for_range_slice(builder, INT64(0), size, INT64(16)) as (row, _):
            numbers = emit.load(builder.gep(leaves, [row]), ir.VectorType(ir.IntType(8), 16), 1)
            low, high = (
                intrinsics.pick(emit, table, builder.zext(numbers, words)) for table in tables
            )
            for first in 0, VECTOR_WORDS:
                joined = emit.shuffle(low, high, (first + n // 2 + n % 2 * 16 for n in range(16)))
                out = builder.gep(sums, [builder.add(row, INT64(first))])
                total = builder.fadd(emit.load(out, doubles, 8), builder.bitcast(joined, doubles))
                emit.store(total, out, align=8)


@inline
def _add_group(
    forest: MaskForest, trees: Array, chunk: int, leaves: Array, size: int, out: Array
) -> None:
    """Add four trees to one chunk of the sums."""
    values, starts, most_bits = forest.values[chunk], forest.value_starts, 0
    leaf, sums = pointer(leaves, 0), pointer(out, 0)
    for tree in trees:
        most_bits = larger(most_bits, forest.bits[tree])
    if intrinsics.can_permute() and values.shape[1] == 1 and most_bits <= _MOST_PERMUTED_BITS:
        for place, tree in enumerate(trees):
            bits, own = larger(forest.bits[tree], _LEAST_PERMUTED_BITS), pointer(leaves[place], 0)
            _add_permuted(pointer(values, starts[tree]), bits, own, size, sums)
        return
    a, b = values[starts[trees[0]] :], values[starts[trees[1]] :]
    c, d = values[starts[trees[2]] :], values[starts[trees[3]] :]
    if values.shape[1] == 1:
        for row in range(size):
            total = sums[row] + pointer(a, 0)[leaf[row]] + pointer(b, 0)[leaf[row + MASK_ROWS]]
            total += pointer(c, 0)[leaf[row + 2 * MASK_ROWS]]
            sums[row] = total + pointer(d, 0)[leaf[row + 3 * MASK_ROWS]]
        return
    for row in range(size):
        totals = load_vector(out, row * VECTOR_WORDS)
        totals = totals + load_vector(a, leaf[row] * VECTOR_WORDS)
        totals = totals + load_vector(b, leaf[row + MASK_ROWS] * VECTOR_WORDS)
        totals = totals + load_vector(c, leaf[row + 2 * MASK_ROWS] * VECTOR_WORDS)
        totals = totals + load_vector(d, leaf[row + 3 * MASK_ROWS] * VECTOR_WORDS)
        store_vector(out, row * VECTOR_WORDS, totals)


@inline
def _add_trees(forest: MaskForest, masks: Array, leaves: Array, sums: Array, scores: Array) -> None:
    """Add every tree to the block's `scores`, (rows, outputs)."""
    lanes = sums.shape[2]
    for run in range(len(forest.outputs)):
        for output in range(forest.width):
            lane, target = sums[output // lanes, :, output % lanes], forest.outputs[run] + output
            for row in range(len(scores)):
                lane[row] = scores[row, target]
        for group in range(forest.run_starts[run], forest.run_starts[run + 1]):
            trees = forest.groups[group]
            for place in range(len(trees)):
                _find_leaves(forest, trees[place], masks, leaves[place])
            for chunk in range(len(sums)):
                _add_group(forest, trees, chunk, leaves, len(scores), sums[chunk])
        for output in range(forest.width):
            lane, target = sums[output // lanes, :, output % lanes], forest.outputs[run] + output
            for row in range(len(scores)):
                scores[row, target] = lane[row]


@kernel
def predict_blocks(
    task: Task,
    forest: MaskForest,
    dense: Matrix | None,
    sparse: Csr | None,
    scratch: BlockScratch,
    scores: Array,
) -> None:
    """Add to `scores`, (rows, outputs), for a `dense` table or a `sparse` one."""
    block, masks = scratch.bytes[task.worker], scratch.masks[task.worker]
    leaves, sums = scratch.leaves[task.worker], scratch.sums[task.worker]
    start, stop = span(task, (len(scores) + MASK_ROWS - 1) // MASK_ROWS)
    for first in range(start * MASK_ROWS, stop * MASK_ROWS, MASK_ROWS):
        size = smaller(MASK_ROWS, len(scores) - first)
        if dense is not None:
            conditions.bin_dense(forest.columns, dense, first, scratch.columns[task.worker], block)
        if sparse is not None:
            conditions.bin_sparse(forest.columns, sparse, first, size, block)
        conditions.make_masks(forest.columns, block, masks)
        _add_trees(forest, masks, leaves, sums, scores[first : first + size])
