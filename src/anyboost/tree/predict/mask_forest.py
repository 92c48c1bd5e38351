"""A forest as operations on masks of rows, for bit-sliced prediction (see `blocks.py`)."""

from typing import Annotated, NamedTuple

import numpy as np

from anyboost.jit.kernel import Task, kernel
from anyboost.jit.simd import VECTOR_WORDS
from anyboost.tree.forest import Forest
from anyboost.tree.predict.conditions import ByteColumns, encode_splits
from anyboost.utils.arrays import Array, aligned, record_dtype, starts_of

TREES_AT_ONCE = 4  # this many share a load and a store of each score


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
