"""Cutting large trees into small ones with the same sum, which the SIMD predictor can take.

A tree's leaves, from left to right, are divided into runs. Each run becomes a tree of the splits
that lead to it, whose other leaves are -0.0, which changes no sum.
"""

from dataclasses import replace

import numpy as np

from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array, starts_of

_LARGEST_MEAN = 8192  # splits in a tree; beyond this, a traversal is quicker than trying them all


def cut_trees(forest: Forest, most_leaves: int) -> Forest | None:
    """The forest as trees of `most_leaves` at most; None if they are too deep or too large."""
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
    own = slice(0, len(tree))
    low, high = firsts[own] // runs[tree], (firsts[own] + sizes[own] - 1) // runs[tree]
    split = np.repeat(np.arange(len(tree)), high - low + 1)
    piece = (
        np.arange(len(split)) - starts_of(high - low + 1)[split] + (first_pieces[tree] + low)[split]
    )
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
    firsts, sizes = (
        np.zeros(count + len(forest.values), np.int64),
        np.ones(count + len(forest.values), np.int64),
    )
    for nodes in reversed(levels):
        sizes[nodes] = sizes[below[nodes]].sum(axis=1)
    for nodes in levels:
        left, right = below[nodes].T
        firsts[left], firsts[right] = firsts[nodes], firsts[nodes] + sizes[left]
    return firsts, sizes, len(levels)
