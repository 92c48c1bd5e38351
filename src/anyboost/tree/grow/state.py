"""The records that the kernels of a growing tree share."""

from typing import Annotated, NamedTuple

from anyboost.data.binning import Bins
from anyboost.utils.arrays import Array, record_dtype

LEAFWISE, DEPTHWISE, SYMMETRIC = range(3)
GROWTHS = {"leafwise": LEAFWISE, "depthwise": DEPTHWISE, "symmetric": SYMMETRIC}

# Where a pending leaf's histogram comes from, if not from the slot of a sibling to subtract.
FROM_ROWS, READY = -1, -2

GRADIENT, HESSIAN = 0, -1  # along an axis that has both; a packed histogram has them in one

NO_GAIN = 1e-290  # the gain of a split that is allowed but does not help
SOME_GAIN = 1e-280  # more than any sum of those


class Plan:
    """A fit's settings for the kernels, and how far growth has got."""

    growth: int
    max_leaves: int
    max_depth: int
    min_rows: int
    min_gain: float
    reg_lambda: float
    reg_alpha: float
    leaf_bound: float
    split_noise: float
    batch: int  # the most leaves that are split before any of their children is searched
    row_groups: int  # see `partition.RowPartition`
    threads: int
    rows_to_share: int  # threads share a leaf of this many rows by rows, and others by columns
    rows_in_part: int  # where there are too few columns for that, so many rows are worth a task
    sharded: int  # whether other machines hold some of the rows
    subtract: int  # whether a histogram may be found by subtraction
    total_rows: int
    hessian_shift: int  # where the fields of a packed gradient start; equal if it has no Hessian
    gradient_shift: int
    stays_packed: int  # whether histograms are stored packed; the next four say how to read them
    count_bits: int
    stored_gradient_shift: int
    stored_hessian_shift: int
    stored_hessian_mask: int
    first_tree: int  # a round's trees to grow are `first_tree`, `first_tree + stride` and so on
    stride: int
    # Set for each round.
    seed: int
    phase: int  # see `loop.py`
    # Progress in the current tree.
    tree: int
    sampled_rows: int
    leaves: int
    pending: int  # the lengths of three lists: see `GrowerState` and `loop.LeafLists`
    open: int
    free: int
    first_split: int  # the first whose rows are not partitioned yet
    shared_leaf: int  # the leaf whose histogram is being built by rows, or -1
    row_parts: int  # into how many parts its rows are divided
    by_groups: int  # whether its columns are divided into groups, and not into blocks
    table_bytes: int


class Leaf:
    """A leaf of a growing tree. When it splits, its left child keeps its number."""

    rows: int
    depth: int
    slot: int  # of its histogram, or -1
    source: int  # `FROM_ROWS`, `READY`, or the slot of the sibling to subtract
    # Its best split.
    gain: float
    column: int
    bin: int
    missing_left: int
    left_rows: int
    # The most that one row adds to each field of a packed sum; zero if all the rows together fit.
    gradient_peak: int
    hessian_peak: int
    # Its gradients are integers: these put the penalties in their units, and gains in the loss's.
    reg_lambda: float
    reg_alpha: float
    inverse_bound: float
    gain_unit: float
    value_unit: float
    variance: float  # of the gradients, as a gain
    # The limits that monotone constraints put on its value.
    lower: float
    upper: float


class Split:
    """A tree's split number s, which sends some rows of `leaf` right, to the new leaf s + 1."""

    threshold: float  # numbers above it go right
    gain: float
    table: int  # where its bitset of the categories that go right starts; or -1
    leaf: Annotated[int, "<i4"]
    column: Annotated[int, "<i4"]
    bin: Annotated[int, "<i4"]  # the threshold's bin in training
    level: Annotated[int, "<i2"]  # a symmetric tree's splits of one level make one test; or -1
    missing_left: Annotated[int, "<i2"]


class Range:
    start: int
    stop: int


PLAN, LEAF, SPLIT, RANGE = map(record_dtype, (Plan, Leaf, Split, Range))


class GrowerState(NamedTuple):
    """What every stage of growth works on.

    A *channel* is one output's gradients: a tree with vector leaves has several. Histograms are
    cumulative within each column, so a bin describes the left side of a split, and a column's last
    bin the whole leaf. `quantize.py` reads their entries.
    """

    plans: Array  # (1,) of `Plan`
    leaves: Array  # (max_leaves + row groups,) of `Leaf`; the last are spare
    pending: Array  # (max_leaves,): the leaves that await a histogram and a search
    histograms: Array  # (slots, channels, `GRADIENT` or `HESSIAN`, bins of all columns)
    bins: Bins
    column_groups: Array  # (groups,) of `Range`: the columns that are stored together
    column_blocks: Array  # (blocks,) of `Range`: parts of those, each a task of the split search


class GrownTrees(NamedTuple):
    """A round's trees, each with room for the most leaves."""

    splits: Array  # (trees, max_leaves) of `Split`
    tables: Array  # (trees, bytes): the bitsets of categorical splits
    table_bytes: Array  # (trees,): how many of those are used
    leaf_counts: Array  # (trees,)
    leaf_rows: Array  # (trees, max_leaves): how many sampled rows each leaf has
    leaf_of_row: Array  # (trees, rows)
