"""A forest as operations on masks of rows, for bit-sliced prediction (see `blocks.py`)."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from anyboost.jit.kernel import Task, kernel
from anyboost.jit.simd import VECTOR_WORDS
from anyboost.tree.forest import Forest
from anyboost.tree.predict.conditions import ByteColumns, encode_splits
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

TREES_AT_ONCE = 4  # this many share a load and a store of each score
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
    """No tree may have over `MOST_LEAVES`, or be symmetric and deep enough for that."""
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
    _find_leaves(forest.splits, forest.starts, value_starts, leaves)()
    columns, masks = encode_splits(splits, forest)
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
def _find_leaves(task: Task, splits: Array, starts: Array, value_starts: Array, out: Array) -> None:
    """For each entry of `MaskForest.values`, put in `out` its row of `Forest.values`."""
    for tree in range(len(starts) - 1):
        leaves, first = out[value_starts[tree] : value_starts[tree + 1]], starts[tree] + tree
        own = splits[starts[tree] : starts[tree + 1]]
        is_symmetric = len(own) > 0 and own[0].level >= 0
        for entry in range(len(leaves)):
            leaves[entry] = first if is_symmetric else first + entry
        for place in range(len(own) if is_symmetric else 0):
            leaf, bit = first + own[place].leaf, 1 << own[place].level
            for entry in range(len(leaves)):
                moves = (leaves[entry] == leaf) & ((entry & bit) != 0)
                leaves[entry] = first + place + 1 if moves else leaves[entry]


def _in_chunks(values: Array) -> Array:
    """`MaskForest.values`, from (entries, width). The last entry is -0.0, which changes no sum."""
    lanes = 1 if values.shape[1] == 1 else VECTOR_WORDS
    out = aligned((-(-values.shape[1] // lanes), len(values) + 1, lanes), float)
    out[:, -1] = -0.0
    for chunk, own in enumerate(out):
        part = values[:, chunk * lanes : (chunk + 1) * lanes]
        own[:-1, : part.shape[1]] = part
    return out


def _in_groups(forest: Forest) -> tuple[Array, Array, Array]:
    """The last three fields of `MaskForest`. Each output still gets its trees in their order."""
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
    """Cut large trees into small ones with the same sum. Return None if they are too deep or large.

    A tree's leaves, from left to right, are divided into runs. Each run becomes a tree of the
    splits that lead to it, whose other leaves are -0.0, which changes no sum.
    """
    counts, levels = np.diff(forest.starts), forest.splits["level"].astype(np.int64)
    is_large = counts >= most_leaves
    is_large[np.repeat(np.arange(len(forest)), counts)[2 << levels.clip(0) > most_leaves]] = True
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
    tree = np.repeat(np.arange(len(forest)), counts)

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
    """For each split and then each leaf, its tree's leaves to its left and below it; the depth."""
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
