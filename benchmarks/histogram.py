"""How far the histogram loop is from its floor, on one thread and a table shaped like `tall`.

The floor is the same loop with everything in the first-level cache, so that only its one load, add
and store for each cell remain.
"""

import numpy as np
from harness import in_turn

from anyboost.data.binning import BYTE_STRIDE, Dense
from anyboost.runtime.arrays import aligned
from anyboost.runtime.intrinsics import pointer, smaller
from anyboost.runtime.kernel import kernel
from anyboost.tree.histogram import _CHUNK, _add_dense
from anyboost.tree.sweep import AHEAD, sweep

ROWS, COLUMNS = 1_000_000, 28
CACHED_ROWS, CACHED_COLUMNS = 250, 7


@kernel
def add_leaves(task, dense, rows, leaves, words, sums):
    size = ROWS // leaves
    for leaf in range(leaves):
        for start in range(0, size, _CHUNK):
            count, own = smaller(_CHUNK, size - start), rows[leaf * size + start :]
            _add_dense(dense, own, count, size - start - count, words, 0, COLUMNS, sums)


@kernel
def add_cached(task, panel, rows, words, sums):
    bins, own, cells = pointer(panel, 0), pointer(rows, 0), pointer(sums, 0)
    for _ in range(ROWS * COLUMNS // (CACHED_ROWS * CACHED_COLUMNS)):
        sweep(bins, 32, CACHED_COLUMNS, own, CACHED_ROWS, pointer(words, 0), cells, None)


def main() -> None:
    random = np.random.default_rng(0)
    panels, sums = aligned((1, ROWS, 32), np.uint8), aligned((COLUMNS * BYTE_STRIDE,), np.int64)
    panels[:] = random.integers(255, size=panels.shape, dtype=np.uint8)
    dense = Dense(panels, panels[0, :0], COLUMNS, np.arange(COLUMNS) * BYTE_STRIDE)
    words = random.integers(1 << 30, size=ROWS)
    jobs = {"floor": add_cached(panels[0], np.arange(CACHED_ROWS, dtype=np.uint32), words, sums)}
    for leaves in 1, 4, 10, 40:
        order = random.integers(leaves, size=ROWS).argsort(kind="stable")
        rows = np.pad(order, (0, AHEAD)).astype(np.uint32)
        jobs[f"1/{leaves} of the rows"] = add_leaves(dense, rows, leaves, words, sums)
    times = in_turn(jobs, 31)
    for name, seconds in times.items():
        cell = 1e9 * seconds / (ROWS * COLUMNS)
        print(f"{name:18} {cell:.2f} ns a cell, {seconds / times['floor']:.1f} times the floor")


if __name__ == "__main__":
    main()
