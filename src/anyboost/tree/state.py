"""The records that the kernels of a growing tree share."""

import numpy as np

LEAFWISE, DEPTHWISE, SYMMETRIC = 0, 1, 2
GROWTHS = {"leafwise": LEAFWISE, "depthwise": DEPTHWISE, "symmetric": SYMMETRIC}

# Where a grower stands when it returns to Python.
IDLE, SPLITTING, SUMMING, FINISHED = 0, 1, 2, 3

# Where a pending leaf's histogram comes from, if not from the slot of a sibling to subtract.
FROM_ROWS, READY = -1, -2

NO_GAIN = 1e-290  # the gain of a split that is allowed but does not help
SOME_GAIN = 1e-280  # more than any sum of those


def _record(integers: str, floats: str) -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


PLAN = _record(
    # Fixed for a fit.
    "growth max_leaves max_depth min_rows batch shards panels blocks rows_to_share sharded "
    "subtract hessian_shift gradient_shift count_bits total_rows "
    # Set for a round: the trees left to grow are `tree`, `tree + stride` and so on.
    "seed tree stride "
    # Progress. `by_rows` is the leaf whose rows are being shared out, or -1.
    "sampled_rows phase leaves pending open free first_split by_rows table_bytes",
    "min_gain reg_lambda reg_alpha bound noise",
)

# When a leaf splits, its left child keeps its number.
LEAF = _record(
    "rows depth slot source buffer "
    # Its best split.
    "column bin missing_left left_rows "
    # The most that one row adds to each field of a word; zero if all the rows together fit.
    "gradient_peak hessian_peak",
    "gain "
    # Its gradients are integers: these put the penalties in their units, and gains in ours.
    "reg_lambda reg_alpha inverse_bound gain_unit value_unit variance "
    # The limits that monotone constraints put on its value.
    "lower upper",
)

CANDIDATE = _record("column bin missing_left", "gain")

# Split s sends some rows of leaf `leaf` right, to the new leaf s + 1.
SPLIT = np.dtype(
    [
        ("threshold", "<f8"),  # numbers above it go right
        ("gain", "<f8"),
        ("table", "<i8"),  # where its bits start, one for each code that goes right; or -1
        ("leaf", "<i4"),
        ("column", "<i4"),
        ("bin", "<i4"),  # the threshold's bin in training
        ("level", "<i2"),  # in a symmetric tree, splits of one level make the same test; or -1
        ("missing_left", "<i2"),
    ],
    align=True,
)
