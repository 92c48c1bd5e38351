"""How far the histogram loop is from its floor, on one thread and a table shaped like `tall`.

The floor is the same loop with everything in the first-level cache, so that only its one load, add
and store for each value remain.
"""

import numpy as np
from harness import in_turn

from anyboost.data.binning import BYTE_STRIDE, DenseBins, lay_out_groups
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import kernel
from anyboost.tree.grow.histogram import CHUNK, CHUNK_ROWS, accumulate, add_dense
from anyboost.tree.grow.state import RANGE
from anyboost.utils.arrays import aligned

ROWS, COLUMNS = 1_000_000, 28
CACHED_ROWS, CACHED_COLUMNS = 250, 7


@kernel
def add_leaves(task, dense, columns, rows, leaves, packed, chunks, sums):
    size = ROWS // leaves
    for leaf in range(leaves):
        for start in range(0, size, CHUNK_ROWS):
            own = rows[leaf * size + start : (leaf + 1) * size]
            count = smaller(CHUNK_ROWS, len(own))
            add_dense(dense, True, own, count, packed, columns[0], chunks[0], sums)


@kernel
def add_cached(task, group, packed, sums):
    bins, out = pointer(group, 0), pointer(sums, 0)
    for _ in range(ROWS * COLUMNS // (CACHED_ROWS * CACHED_COLUMNS)):
        accumulate(bins, 32, CACHED_COLUMNS, CACHED_ROWS, pointer(packed, 0), out, None)


def main() -> None:
    random = np.random.default_rng(0)
    groups, sums = aligned((1, ROWS, 32), np.uint8), aligned((COLUMNS * BYTE_STRIDE,), np.int64)
    groups[:] = random.integers(255, size=groups.shape, dtype=np.uint8)
    layout = COLUMNS, lay_out_groups(np.full(COLUMNS, 256), np.full(COLUMNS, 8), COLUMNS, 1)
    dense, chunks = DenseBins(groups, groups[0, :0], *layout), aligned((1,), CHUNK)
    packed = random.integers(1 << 30, size=ROWS)
    jobs = {"floor": add_cached(groups[0], packed, sums)}
    for leaves in 1, 4, 10, 40:
        order = random.integers(leaves, size=ROWS).argsort(kind="stable")
        rows = np.pad(order, (0, 1)).astype(np.uint32)
        jobs[f"1/{leaves} of the rows"] = add_leaves(
            dense, np.array([(0, COLUMNS)], RANGE), rows, leaves, packed, chunks, sums
        )
    times = in_turn(jobs, 31)
    for name, seconds in times.items():
        value = 1e9 * seconds / (ROWS * COLUMNS)
        print(f"{name:18} {value:.2f} ns a value, {seconds / times['floor']:.1f} times the floor")


if __name__ == "__main__":
    main()
