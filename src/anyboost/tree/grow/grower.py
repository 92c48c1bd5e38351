"""The tree grower: a round's trees from arrays of gradients and Hessians."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.data.binning import Binned
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import call_job
from anyboost.jit.kernel import Job, Task, kernel
from anyboost.parallel.context import Pipeline
from anyboost.parallel.pool import ThreadPool
from anyboost.parallel.random import uniforms
from anyboost.tree.forest import Forest
from anyboost.tree.grow import histogram, partition
from anyboost.tree.grow.categories import RANKS, new_ranks
from anyboost.tree.grow.constraints import Interactions, constrain
from anyboost.tree.grow.loop import ALLREDUCING, FINISHED, NEW_ROUND, GrowthJobs, LeafLists, grow
from anyboost.tree.grow.quantize import RoundGradients, lay_out_fields, quantize, scale_stages
from anyboost.tree.grow.split import SCAN_BINS, SplitSearch, choose_splits, find_splits
from anyboost.tree.grow.state import GROWTHS, LEAF, PLAN, RANGE, SPLIT, GrowerState, GrownTrees
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, aligned, starts_of

_ROWS_FOR_TREE_EACH = 200_000  # up to here, threads do better growing a tree each than sharing one
_VALUES_TO_SHARE = 250_000  # below this, a tree grows sooner than threads can agree on it
_FIXED_ROW_GROUPS = 4
_ROWS_PER_GROUP, _ROWS_IN_PART = 2048, 1024
# Histograms may take this much memory, or half as much as the bins if that is more. Beyond it,
# those least likely to be wanted are dropped, and built again if need be.
_HISTOGRAM_BYTES = 14 << 20
_SYMMETRIC_BYTES = 1 << 33
_BLOCK_BINS = 8400  # or half as many, where a search reads many leaves
_CACHED_BYTES = 500_000  # of bins; fewer stay in the second-level cache, and need no prefetching
_DEPTHWISE_BATCH = 16
_ROWS_PER_BIN = 10  # with more values than this for each bin, sharing out rows repays the merge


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
        requantize: "Callable[[Workspace], Job] | None" = None,
    ) -> None:
        self.data, self.binned, self.channels, self.requantize = data, binned, channels, requantize
        self.settings = _within_reach(settings, data.total_rows)
        parallel, levels, count = data.parallel, binned.bins.levels, len(gradient) // channels
        self.max_leaves = leaves = self.settings.max_leaves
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
        self.gradients = RoundGradients(gradient, hessian, self.peaks, sums, data.keys)
        self._measure = Pipeline(parallel, scale_stages(parallel, self.gradients, data.total_rows))
        self.in_bag = np.zeros(0, bool) if selected is None else selected
        self.sampled_columns = np.ones((count, len(levels)), bool)
        tree_each = count >= 2 * parallel.threads or count == parallel.threads
        pools: list[ThreadPool] = [parallel]
        if parallel.is_worker:
            pools = [ThreadPool(1)]
        elif tree_each and data.total_rows <= _ROWS_FOR_TREE_EACH and not parallel.sharded:
            pools = [ThreadPool(1) for _ in range(parallel.threads)]
        elif (len(data) + 64 * leaves) * len(levels) * channels < _VALUES_TO_SHARE:
            pools = [ThreadPool(1)]
        self._spaces = [Workspace(self, pool, tree, len(pools)) for tree, pool in enumerate(pools)]
        self._grow_each = _run_each(np.array([space.grow.address for space in self._spaces]))

    def grow(self, seed: int) -> Forest:
        """Return the trees, with leaf values still zero. `leaf_of_row` says where the rows fell."""
        parallel, spaces = self.data.parallel, self._spaces
        self._measure()
        if not all(peak < 1e150 for peak in self.peaks.ravel().tolist()):
            raise FloatingPointError("its derivatives are not finite; lower learning_rate")
        if self.settings.colsample < 1:
            self._sample_columns(seed)
        for space in spaces:
            space.seed[0], space.phase[0] = seed, NEW_ROUND
        while (phase := min([space.phase.item() for space in spaces])) != FINISHED:
            if phase == ALLREDUCING:
                parallel.allreduce_slices(spaces[0].state.histograms, spaces[0].local_slots())
            if len(spaces) > 1:
                parallel.run(self._grow_each, len(spaces))
            else:
                spaces[0].pool.run_main(spaces[0].grow)
        splits, starts, tables, leaf_rows = _collect(self.trees)
        values, outputs = np.zeros((len(leaf_rows), 1)), np.arange(len(starts) - 1)
        return Forest(splits, starts, tables, values, leaf_rows, outputs, self.binned.bins.levels)

    def _sample_columns(self, seed: int) -> None:
        count, columns = self.sampled_columns.shape
        draws = uniforms(np.arange(count * columns, dtype=np.uint32), seed).reshape(count, columns)
        last = max(1, round(self.settings.colsample * columns)) - 1
        np.less_equal(draws, np.partition(draws, last)[:, last, None], out=self.sampled_columns)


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


def _collect(trees: GrownTrees) -> tuple[Array, Array, Array, Array]:
    """Return the `splits`, `starts`, `tables` and `leaf_rows` of the trees as a `Forest`."""
    leaves, table_bytes = trees.leaf_counts, trees.table_bytes
    if len(leaves) == 1:
        count = leaves.item()
        # Unlike `copy`, `repeat` does not go through the records field by field.
        splits, rows = trees.splits[0, : count - 1].repeat(1), trees.leaf_rows[0, :count].copy()
        return splits, np.array([0, count - 1]), trees.tables[0, : table_bytes.item()].copy(), rows
    places = np.arange(trees.splits.shape[1])
    splits = trees.splits.ravel().compress((places < leaves[:, None] - 1).ravel())
    tables = np.zeros(0, np.uint8)
    if table_bytes.any():
        shifts = np.repeat(starts_of(table_bytes)[:-1], leaves - 1)
        splits["table"] += np.where(splits["table"] >= 0, shifts, 0)
        tables = np.concatenate([t[:n] for t, n in zip(trees.tables, table_bytes, strict=True)])
    return splits, starts_of(leaves - 1), tables, trees.leaf_rows[places < leaves[:, None]]


class Workspace:
    """The memory and the bound kernels with which one tree at a time is grown.

    Running the job `grow` grows every `stride`th tree of a round, on the pool's threads.
    """

    def __init__(self, grower: Grower, pool: ThreadPool, first_tree: int, stride: int) -> None:
        binned, settings, trees = grower.binned, grower.settings, grower.trees
        plans, max_leaves = _new_plan(grower, pool.threads), settings.max_leaves
        plans["first_tree"], plans["stride"] = first_tree, stride
        groups, batch = plans["row_groups"].item(), plans["batch"].item()
        pending, *own_lists = np.zeros((4, max_leaves + 2), np.int64)
        self.pool, self.plan = pool, plans[0]
        self.state = state = GrowerState(
            plans, aligned((max_leaves + groups,), LEAF), pending,
            _new_histograms(grower, plans[0]), binned.bins,
            *_column_ranges(binned, pool.threads, batch),
        )  # fmt: skip
        self.rows = rows = partition.new_partition(binned, groups, max_leaves, grower.in_bag)
        self.packed = packed = np.zeros((grower.channels, binned.rows), np.int64)
        search, interactions = _new_search(grower, pool.threads, len(state.column_blocks), batch)
        lists = LeafLists._make([*own_lists, search.ranks.chosen])
        sources = _new_histogram_inputs(binned, packed, pool.threads)
        is_constrained = interactions or settings.monotone is not None
        jobs = GrowthJobs(
            pool.scheduler,
            ThreadPool(1).scheduler,
            0 if grower.requantize else quantize(state, grower.gradients, packed),
            grower.requantize(self) if grower.requantize else 0,
            partition.partition(state, trees, binned, rows),
            histogram.build_histograms(state, sources, rows),
            histogram.merge_histograms(state) if groups > 1 else 0,
            find_splits(state, search),
            choose_splits(state, search.candidates, search.allowed, search.ranks),
            constrain(state, settings.monotone, interactions) if is_constrained else 0,
            partition.label_leaves(state, trees, rows, lists.renumbered),
        )
        self.grow = grow(state, lists, trees, jobs)
        self.seed, self.phase = plans["seed"], plans["phase"]  # quicker than a record's fields

    def local_slots(self) -> list[int]:
        """Return the slots of pending histograms that hold only this machine's rows."""
        sources, slots = self.state.leaves["source"], self.state.leaves["slot"]
        pending = self.state.pending[: self.plan["pending"]].tolist()
        return [slots.item(leaf) for leaf in pending if sources.item(leaf) < 0]


def _new_plan(grower: Grower, threads: int) -> Array:
    data, binned, settings = grower.data, grower.binned, grower.settings
    # Requantising sets each leaf's scale from float sums, so their order must not vary.
    most_groups = _FIXED_ROW_GROUPS if grower.requantize else threads
    groups, leaves = max(1, min(most_groups, binned.rows // _ROWS_PER_GROUP)), settings.max_leaves
    batch = {"leafwise": 1, "depthwise": _DEPTHWISE_BATCH}.get(settings.growth, leaves)
    plan = aligned((1,), PLAN)
    plan["growth"], plan["batch"] = GROWTHS[settings.growth], min(batch, leaves)
    plan["max_leaves"], plan["max_depth"] = leaves, settings.max_depth or leaves
    plan["min_rows"], plan["min_gain"] = settings.min_samples_leaf, settings.min_split_gain
    for name in "reg_lambda", "reg_alpha", "leaf_bound", "split_noise":
        plan[name] = getattr(settings, name)
    plan["row_groups"], plan["shared_leaf"] = groups, -1
    plan["sharded"], plan["subtract"] = data.parallel.sharded, not grower.requantize
    plan["total_rows"], plan["threads"] = data.total_rows, threads
    plan["rows_in_part"] = _ROWS_IN_PART * data.parallel.size
    lay_out_fields(plan, data.total_rows, grower.gradients.hessian is not None)
    if binned.dense is not None:
        # Threads merge their parts side by side, so the price does not grow with their number.
        enough = _ROWS_PER_BIN * len(binned.bins.edges) // len(binned.bins.levels)
        plan["rows_to_share"] = (enough + _ROWS_PER_GROUP) * data.parallel.size
    return plan


def _new_histograms(grower: Grower, plan: Array) -> Array:
    batch, spare, integers = plan["batch"], plan["row_groups"] - 1, 2 - plan["stays_packed"]
    bins, leaves = len(grower.binned.bins.edges), grower.settings.max_leaves
    slot_bytes = 8 * integers * grower.channels * bins
    budget = max(_HISTOGRAM_BYTES, grower.binned.bytes // 2)
    # No more leaves are worth a histogram than there are splits left to make.
    slots = min(leaves, max(min(budget // slot_bytes, leaves // 2 + 2), 2 * batch + 6))
    if (depth := grower.settings.max_depth) and grower.settings.growth == "symmetric":
        slots = min(slots, 1 << max(1, depth - 1))  # the last level needs none
    if grower.settings.growth == "symmetric" and slots * slot_bytes > _SYMMETRIC_BYTES:
        raise ValueError(
            f"symmetric trees of {leaves} leaves need {slots * slot_bytes >> 30} GB of "
            "histograms on this table: lower max_depth or max_bins, or use growth='leafwise'"
        )
    return aligned((slots + spare, grower.channels, integers, -(-bins // 8) * 8), np.int64)


def _column_ranges(binned: Binned, threads: int, batch: int) -> tuple[Array, Array]:
    """Return the column groups, and the blocks that they divide into."""
    starts, columns = binned.bins.starts, len(binned.bins.levels)
    width, costs = columns, starts
    if binned.dense is not None:
        # A column costs its bins in the search, and its lane costs the rows in the histogram.
        width = binned.dense.width
        costs = starts + 256 * starts_of(binned.dense.places["shift"] == 0)
    groups = [(first, min(first + width, columns)) for first in range(0, columns, width)]
    blocks, most = list[tuple[int, int]](), _BLOCK_BINS // min(batch, 2)
    for first, stop in groups:
        cost = costs[first : stop + 1]
        parts = max(-(-(starts[stop] - starts[first]) // most), -(-threads // len(groups)))
        goals = np.linspace(cost[0], cost[-1], parts + 1)
        cuts = np.unique(np.searchsorted((cost[1:] + cost[:-1]) / 2, goals)) + first
        blocks += itertools.pairwise(cuts.tolist())
    return np.array(groups, RANGE), np.array(blocks, RANGE)


def _new_histogram_inputs(binned: Binned, packed: Array, threads: int) -> histogram.HistogramInputs:
    dense, starts = binned.dense, binned.bins.starts
    room = int(starts[-1] if dense is None else (dense.places["offset"] + np.diff(starts)).max())
    sums, cumulative = aligned((2, threads, room // 8 * 8 + 264), np.int64)
    prefetching = True if dense and dense.groups.nbytes > _CACHED_BYTES else None
    scratch = aligned((threads,), histogram.CHUNK), sums, cumulative
    return histogram.HistogramInputs(dense, binned.sparse, prefetching, packed, *scratch)


def _new_search(
    grower: Grower, threads: int, blocks: int, batch: int
) -> tuple[SplitSearch, Interactions | None]:
    settings, (edges, starts, levels) = grower.settings, grower.binned.bins
    leaves, pending = settings.max_leaves, 1 if settings.growth == "symmetric" else 2 * batch
    ranks, interactions = new_ranks(levels, len(edges), leaves, pending), None
    allowed = np.zeros((0, 0), bool)
    if (groups := settings.interactions) is not None:
        open_groups, allowed = (np.zeros((leaves, size), bool) for size in groups.shape)
        interactions = Interactions(groups, open_groups, allowed)
    bins = (int(np.diff(starts).max()) + SCAN_BINS + RANKS) | 7
    signs = np.zeros(0, np.int64) if settings.monotone is None else settings.monotone
    search = SplitSearch(
        grower.sampled_columns, allowed, signs, ranks,
        np.zeros((threads * settings.votes, 3, bins), np.int64),
        aligned((threads, bins), float), aligned((threads, 3, bins), np.int64),
        aligned((blocks, pending), SPLIT),
    )  # fmt: skip
    return search, interactions
