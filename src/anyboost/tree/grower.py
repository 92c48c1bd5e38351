"""Growing a round's trees from arrays of derivatives."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.data.binning import Binned
from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.intrinsics import call_job
from anyboost.runtime.kernel import Job, Task, kernel
from anyboost.runtime.pool import Pool
from anyboost.runtime.random import uniforms
from anyboost.runtime.sums import find_peaks
from anyboost.tree.forest import Forest
from anyboost.tree.grow import Trees
from anyboost.tree.quantize import measure
from anyboost.tree.settings import TreeSettings
from anyboost.tree.state import FINISHED, IDLE, SPLIT, SUMMING
from anyboost.tree.workspace import Shared, Workspace

_ROWS_FOR_LANES = 200_000  # up to here, threads do better growing a tree each than sharing one
_VALUES_TO_SHARE = 250_000  # below this, a tree grows sooner than threads can agree on it


@kernel
def _run_each(task: Task, jobs: Array) -> None:
    if call_job(jobs[task.number], 0, 1, 0):
        raise IndexError


class Grower:
    """Grows one tree for each `channels` lines of `gradient`, which the caller refills in place.

    With `requantize`, the words of each leaf are made anew by the job that it returns.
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
        self._team = team = data.team
        self._settings = settings = _within_reach(settings, data.total_rows)
        self._levels = levels = binned.bins.levels
        count = len(gradient) // channels
        self.max_leaves = leaves = settings.max_leaves
        self._trees = Trees(
            np.zeros((count, leaves), SPLIT),
            np.zeros((count, leaves * (int(levels.max()) // 8 + 1)), np.uint8),
            np.zeros((count, 2), np.int64),
            np.zeros((count, leaves), np.int64),
        )
        self.leaf_of_row = np.zeros((count, len(data)), np.uint16)
        self.peaks, self._sums = np.ones((2, len(gradient))), np.zeros((3, len(gradient)))
        self._allowed = np.ones((count, len(levels)), bool)
        selected = np.zeros(0, bool) if selected is None else selected
        shared = Shared(
            gradient, hessian, self.peaks, self._sums, data.keys, selected, self._allowed,
            self._trees, self.leaf_of_row,
        )  # fmt: skip
        in_lanes = count >= 2 * team.threads or count == team.threads
        in_lanes &= data.total_rows <= _ROWS_FOR_LANES and not team.sharded
        pools: list[Pool] = [team]
        if in_lanes:
            pools = [Pool(1) for _ in range(team.threads)]
        elif (len(data) + 64 * leaves) * len(levels) * channels < _VALUES_TO_SHARE:
            pools = [Pool(1)]
        self._pool = team if in_lanes else pools[0]
        self._spaces = [
            Workspace(binned, settings, shared, team, pool, data.total_rows, channels, requantize)
            for pool in pools
        ]
        self._lanes = self._spaces[0].grow
        if len(pools) > 1:
            self._lanes = _run_each(np.array([space.grow.address for space in self._spaces]))

        self._tasks = tasks = team.tasks_for(gradient.size // 2)
        self._task_peaks = np.ones((2, tasks, len(gradient)))
        self._task_sums = np.zeros((tasks, 3, len(gradient)))
        self._find_peaks = [
            find_peaks(values, out)
            for values, out in zip((gradient, hessian), self._task_peaks, strict=True)
            if values is not None
        ]
        row_bits = (data.total_rows + 1).bit_length()
        self._measure = measure(gradient, hessian, self.peaks, row_bits, self._task_sums)

    def grow(self, seed: int) -> Forest:
        """The trees, with leaf values still zero. `leaf_of_row` says where the rows fell."""
        team, spaces = self._team, self._spaces
        for job in self._find_peaks:
            team.run(job, self._tasks)
        self.peaks[:] = team.maximum(self._task_peaks.max(axis=1))
        if not self.peaks.max() < 1e150:
            raise FloatingPointError("its derivatives are not finite; lower learning_rate")
        team.run(self._measure, self._tasks)
        self._sums[:] = team.add(self._task_sums.sum(axis=0))
        if self._settings.colsample < 1:
            self._sample_columns(seed)
        for lane, space in enumerate(spaces):
            plan = space.plans[0]
            plan["seed"], plan["tree"], plan["stride"] = seed, lane, len(spaces)
            space.phase[0] = IDLE
        while any(space.phase.item() != FINISHED for space in spaces):
            if len(spaces) > 1:
                team.run(self._lanes, len(spaces))
            else:
                self._pool.lead(self._lanes)
            if spaces[0].phase.item() == SUMMING:
                team.add_lines(spaces[0].slots, spaces[0].slots_to_sum())
        return self._collect()

    def _sample_columns(self, seed: int) -> None:
        count, columns = self._allowed.shape
        draws = uniforms(np.arange(count * columns, dtype=np.uint32), seed).reshape(count, columns)
        last = max(1, round(self._settings.colsample * columns)) - 1
        np.less_equal(draws, np.partition(draws, last)[:, last, None], out=self._allowed)

    def _collect(self) -> Forest:
        trees = self._trees
        leaves, table_bytes = trees.sizes.T
        if len(leaves) == 1:
            count = int(leaves[0])
            splits, rows = trees.splits[0, : count - 1].copy(), trees.leaf_rows[0, :count].copy()
            starts, tables = np.array([0, count - 1]), trees.tables[0, : table_bytes[0]].copy()
            return Forest.unvalued(splits, starts, tables, rows, self._levels)
        places = np.arange(trees.splits.shape[1])
        splits = trees.splits.ravel().compress((places < leaves[:, None] - 1).ravel())
        tables = np.zeros(0, np.uint8)
        if table_bytes.any():
            shifts = np.repeat(starts_of(table_bytes)[:-1], leaves - 1)
            splits["table"] += np.where(splits["table"] >= 0, shifts, 0)
            tables = np.concatenate([t[:n] for t, n in zip(trees.tables, table_bytes, strict=True)])
        rows = trees.leaf_rows[places < leaves[:, None]]
        return Forest.unvalued(splits, starts_of(leaves - 1), tables, rows, self._levels)


def _within_reach(settings: TreeSettings, rows: int) -> TreeSettings:
    """No memory is set aside for leaves that the rows or the depth cannot give."""
    leaves = min(settings.max_leaves, 2 ** min(settings.max_depth or 30, 30))
    least = min(settings.min_samples_leaf, rows)
    return replace(
        settings,
        max_leaves=max(2, min(leaves, rows // least)),
        max_depth=settings.max_depth and min(settings.max_depth, leaves),
        min_samples_leaf=least,
    )
