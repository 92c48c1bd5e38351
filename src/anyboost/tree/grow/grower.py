"""The tree grower: a round's trees from arrays of gradients and Hessians."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.data.binning import Binned
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import call_job
from anyboost.jit.kernel import Job, Task, kernel
from anyboost.parallel.pipeline import Pipeline
from anyboost.parallel.pool import ThreadPool
from anyboost.parallel.random import uniforms
from anyboost.tree.forest import Forest
from anyboost.tree.grow.quantize import RoundGradients, scale_stages
from anyboost.tree.grow.state import ALLREDUCING, FINISHED, NEW_ROUND, SPLIT, GrownTrees
from anyboost.tree.grow.workspace import GrowerInputs, Workspace
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, starts_of

_ROWS_FOR_TREE_EACH = 200_000  # up to here, threads do better growing a tree each than sharing one
_VALUES_TO_SHARE = 250_000  # below this, a tree grows sooner than threads can agree on it


@kernel
def _run_each(task: Task, jobs: Array) -> None:
    """Run one job for each task. `jobs`, (tasks,), holds their addresses."""
    call_job(jobs[task.number], 0, 1, 0)


class Grower:
    """Grows one tree for each `channels` outputs of `gradient`, which the caller refills in place.

    `gradient` and `hessian` are (outputs, rows), and `selected`, (rows,), marks the round's sample.
    With `requantize`, the job that it returns packs each leaf's gradients anew.
    """

    def __init__(
        self,
        data: Dataset,
        binned: Binned,
        settings: TreeSettings,
        gradient: Array,
        hessian: Array | None,
        selected: Array | None = None,
        channels: int = 1,
        requantize: Callable[[Workspace], Job] | None = None,
    ) -> None:
        self._parallel = parallel = data.parallel
        self._settings = settings = _within_reach(settings, data.total_rows)
        self._levels = levels = binned.bins.levels
        count = len(gradient) // channels
        self.max_leaves = leaves = settings.max_leaves
        self.leaf_of_row = np.zeros((count, len(data)), np.uint16)
        self.trees = GrownTrees(
            splits=np.zeros((count, leaves), SPLIT),
            tables=np.zeros((count, leaves * (int(levels.max()) // 8 + 1)), np.uint8),
            table_bytes=np.zeros(count, np.int64),
            leaf_counts=np.zeros(count, np.int64),
            leaf_rows=np.zeros((count, leaves), np.int64),
            leaf_of_row=self.leaf_of_row,
        )
        self.peaks, sums = np.ones((2, len(gradient))), np.zeros((3, len(gradient)))
        self._sampled_columns = np.ones((count, len(levels)), bool)
        gradients = RoundGradients(gradient, hessian, self.peaks, sums, data.keys)
        in_bag = np.zeros(0, bool) if selected is None else selected
        inputs = GrowerInputs(
            data, binned, settings, gradients, channels, in_bag, self._sampled_columns,
            self.trees, requantize,
        )  # fmt: skip
        tree_each = count >= 2 * parallel.threads or count == parallel.threads
        pools: list[ThreadPool] = [parallel]
        if tree_each and data.total_rows <= _ROWS_FOR_TREE_EACH and not parallel.sharded:
            pools = [ThreadPool(1) for _ in range(parallel.threads)]
        elif (len(data) + 64 * leaves) * len(levels) * channels < _VALUES_TO_SHARE:
            pools = [ThreadPool(1)]
        self._spaces = spaces = [Workspace(inputs, pool) for pool in pools]
        for first, space in enumerate(spaces):
            space.plan["first_tree"], space.plan["stride"] = first, len(spaces)
        self._grow = spaces[0].grow
        if len(spaces) > 1:
            self._grow = _run_each(np.array([space.grow.address for space in spaces]))
        self._measure = Pipeline(parallel, scale_stages(parallel, gradients, data.total_rows))

    def grow(self, seed: int) -> Forest:
        """Return the trees, with leaf values still zero. `leaf_of_row` says where the rows fell."""
        parallel, spaces = self._parallel, self._spaces
        self._measure()
        if not all(peak < 1e150 for peak in self.peaks.ravel().tolist()):
            raise FloatingPointError("its derivatives are not finite; lower learning_rate")
        if self._settings.colsample < 1:
            self._sample_columns(seed)
        for space in spaces:
            space.seed[0], space.phase[0] = seed, NEW_ROUND
        while (phase := min([space.phase.item() for space in spaces])) != FINISHED:
            if phase == ALLREDUCING:
                parallel.allreduce_slices(spaces[0].state.histograms, spaces[0].local_slots())
            if len(spaces) > 1:
                parallel.run(self._grow, len(spaces))
            else:
                spaces[0].pool.run_main(self._grow)
        return self._collect()

    def _sample_columns(self, seed: int) -> None:
        count, columns = self._sampled_columns.shape
        draws = uniforms(np.arange(count * columns, dtype=np.uint32), seed).reshape(count, columns)
        last = max(1, round(self._settings.colsample * columns)) - 1
        np.less_equal(draws, np.partition(draws, last)[:, last, None], out=self._sampled_columns)

    def _collect(self) -> Forest:
        trees = self.trees
        leaves, table_bytes = trees.leaf_counts, trees.table_bytes
        if len(leaves) == 1:
            count = leaves.item()
            # Unlike `copy`, `repeat` does not go through the records field by field.
            splits, rows = trees.splits[0, : count - 1].repeat(1), trees.leaf_rows[0, :count].copy()
            starts, tables = np.array([0, count - 1]), trees.tables[0, : table_bytes.item()].copy()
            return self._unvalued(splits, starts, tables, rows)
        places = np.arange(trees.splits.shape[1])
        splits = trees.splits.ravel().compress((places < leaves[:, None] - 1).ravel())
        tables = np.zeros(0, np.uint8)
        if table_bytes.any():
            shifts = np.repeat(starts_of(table_bytes)[:-1], leaves - 1)
            splits["table"] += np.where(splits["table"] >= 0, shifts, 0)
            tables = np.concatenate([t[:n] for t, n in zip(trees.tables, table_bytes, strict=True)])
        rows = trees.leaf_rows[places < leaves[:, None]]
        return self._unvalued(splits, starts_of(leaves - 1), tables, rows)

    def _unvalued(self, splits: Array, starts: Array, tables: Array, leaf_rows: Array) -> Forest:
        values, outputs = np.zeros((len(leaf_rows), 1)), np.arange(len(starts) - 1)
        return Forest(splits, starts, tables, values, leaf_rows, outputs, self._levels)


def _within_reach(settings: TreeSettings, rows: int) -> TreeSettings:
    """Lower the limits to what the rows and the depth can give, so that no memory is wasted."""
    leaves = min(settings.max_leaves, 2 ** min(settings.max_depth or 30, 30))
    least = min(settings.min_samples_leaf, rows)
    return replace(
        settings,
        max_leaves=max(2, min(leaves, rows // least)),
        max_depth=settings.max_depth and min(settings.max_depth, leaves),
        min_samples_leaf=least,
    )
