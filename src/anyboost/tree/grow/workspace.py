"""The memory and the bound kernels with which one tree at a time is grown."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import Binned
from anyboost.data.table import Dataset
from anyboost.jit.kernel import Job
from anyboost.parallel.pool import ThreadPool
from anyboost.tree.grow import histogram, partition
from anyboost.tree.grow.categories import RANKS, LevelRanks
from anyboost.tree.grow.constraints import Interactions, constrain
from anyboost.tree.grow.loop import GrowthJobs, LeafLists, grow
from anyboost.tree.grow.quantize import RoundGradients, lay_out_fields, quantize
from anyboost.tree.grow.split import CANDIDATE, SCAN_BINS, SplitSearch, choose_splits, find_splits
from anyboost.tree.grow.state import GROWTHS, LEAF, PLAN, RANGE, GrowerState, GrownTrees
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array, aligned, starts_of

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


class GrowerInputs(NamedTuple):
    """What all the workspaces of a grower share."""

    data: Dataset
    binned: Binned
    settings: TreeSettings
    gradients: RoundGradients
    channels: int
    in_bag: Array  # see `RowPartition`
    sampled_columns: Array  # see `SplitSearch`
    trees: GrownTrees
    requantize: "Callable[[Workspace], Job] | None"


class Workspace:
    """Running the job `grow` grows trees on the pool's threads."""

    def __init__(self, inputs: GrowerInputs, pool: ThreadPool) -> None:
        binned, settings, trees = inputs.binned, inputs.settings, inputs.trees
        plans, max_leaves = _new_plan(inputs, pool.threads), settings.max_leaves
        groups, batch = plans["row_groups"].item(), plans["batch"].item()
        pending, *own_lists = np.zeros((4, max_leaves + 2), np.int64)
        self.pool, self.plan = pool, plans[0]
        self.state = state = GrowerState(
            plans, aligned((max_leaves + groups,), LEAF), pending,
            _new_histograms(inputs, plans[0]), binned.bins,
            *_column_ranges(binned, pool.threads, batch),
        )  # fmt: skip
        self.rows = rows = partition.new_partition(binned, groups, max_leaves, inputs.in_bag)
        self.packed = packed = np.zeros((inputs.channels, binned.rows), np.int64)
        search, interactions = _new_search(inputs, pool.threads, len(state.column_blocks), batch)
        ranks = search.ranks.chosen if search.ranks else np.zeros((max_leaves, 0), np.uint8)
        lists = LeafLists._make([*own_lists, ranks])
        sources = _new_histogram_inputs(binned, packed, pool.threads)
        is_constrained = interactions or settings.monotone is not None
        jobs = GrowthJobs(
            pool.scheduler,
            ThreadPool(1).scheduler,
            0 if inputs.requantize else quantize(state, inputs.gradients, packed),
            inputs.requantize(self) if inputs.requantize else 0,
            partition.partition(state, trees, binned, rows),
            histogram.build_histograms(state, sources, rows),
            histogram.merge_histograms(state) if groups > 1 else 0,
            find_splits(state, search),
            choose_splits(state, search.candidates, search.allowed, search.ranks),
            constrain(state, settings.monotone, interactions) if is_constrained else 0,
            partition.label_leaves(state, trees, rows, lists.renumbered),
        )
        self.grow = grow(state, lists, trees, jobs)
        # Views, which are quicker to read than a record's fields.
        self.seed, self.phase, self._pending_count = plans["seed"], plans["phase"], plans["pending"]
        self._sources, self._slots = state.leaves["source"], state.leaves["slot"]

    def local_slots(self) -> list[int]:
        """Return the slots of pending histograms that hold only this machine's rows."""
        pending = self.state.pending[: self._pending_count.item()].tolist()
        return [self._slots.item(leaf) for leaf in pending if self._sources.item(leaf) < 0]


def _new_plan(inputs: GrowerInputs, threads: int) -> Array:
    data, binned, settings = inputs.data, inputs.binned, inputs.settings
    # Requantising sets each leaf's scale from float sums, so their order must not vary.
    most_groups = _FIXED_ROW_GROUPS if inputs.requantize else threads
    groups, leaves = max(1, min(most_groups, binned.rows // _ROWS_PER_GROUP)), settings.max_leaves
    batch = {"leafwise": 1, "depthwise": _DEPTHWISE_BATCH}.get(settings.growth, leaves)
    plan = aligned((1,), PLAN)
    plan["growth"], plan["batch"] = GROWTHS[settings.growth], min(batch, leaves)
    plan["max_leaves"], plan["max_depth"] = leaves, settings.max_depth or leaves
    plan["min_rows"], plan["min_gain"] = settings.min_samples_leaf, settings.min_split_gain
    for name in "reg_lambda", "reg_alpha", "leaf_bound", "split_noise":
        plan[name] = getattr(settings, name)
    plan["row_groups"], plan["shared_leaf"] = groups, -1
    plan["sharded"], plan["subtract"] = data.parallel.sharded, not inputs.requantize
    plan["total_rows"], plan["threads"] = data.total_rows, threads
    plan["rows_in_part"] = _ROWS_IN_PART * data.parallel.size
    lay_out_fields(plan, data.total_rows, inputs.gradients.hessian is not None)
    if binned.dense is not None:
        # Threads merge their parts side by side, so the price does not grow with their number.
        enough = _ROWS_PER_BIN * len(binned.bins.edges) // len(binned.bins.levels)
        plan["rows_to_share"] = (enough + _ROWS_PER_GROUP) * data.parallel.size
    return plan


def _new_histograms(inputs: GrowerInputs, plan: Array) -> Array:
    batch, spare, integers = plan["batch"], plan["row_groups"] - 1, 2 - plan["stays_packed"]
    bins, leaves = len(inputs.binned.bins.edges), inputs.settings.max_leaves
    slot_bytes = 8 * integers * inputs.channels * bins
    budget = max(_HISTOGRAM_BYTES, inputs.binned.bytes // 2)
    # No more leaves are worth a histogram than there are splits left to make.
    slots = min(leaves, max(min(budget // slot_bytes, leaves // 2 + 2), 2 * batch + 6))
    if inputs.settings.growth == "symmetric" and slots * slot_bytes > _SYMMETRIC_BYTES:
        raise ValueError(
            f"symmetric trees of {leaves} leaves need {slots * slot_bytes >> 30} GB of "
            "histograms on this table: lower max_depth or max_bins, or use growth='leafwise'"
        )
    return aligned((slots + spare, inputs.channels, integers, -(-bins // 8) * 8), np.int64)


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
    inputs: GrowerInputs, threads: int, blocks: int, batch: int
) -> tuple[SplitSearch, Interactions | None]:
    settings, (edges, starts, levels) = inputs.settings, inputs.binned.bins
    leaves, pending = settings.max_leaves, 1 if settings.growth == "symmetric" else 2 * batch
    ranks = interactions = None
    if levels.any():
        chosen = np.zeros((leaves, levels.max() + 1), np.uint8)
        ranks = LevelRanks(chosen, np.zeros((pending, len(edges)), np.uint8), np.zeros(len(levels)))
    allowed = np.zeros((0, 0), bool)
    if (groups := settings.interactions) is not None:
        open_groups, allowed = (np.zeros((leaves, size), bool) for size in groups.shape)
        interactions = Interactions(groups, open_groups, allowed)
    bins = (int(np.diff(starts).max()) + SCAN_BINS + RANKS) | 7
    search = SplitSearch(
        inputs.sampled_columns, allowed, settings.monotone,
        ranks, np.zeros((threads, 3, bins), np.int64) if settings.votes else None,
        aligned((threads, bins), float), aligned((threads, 2, bins), np.int64),
        aligned((blocks, pending), CANDIDATE),
    )  # fmt: skip
    return search, interactions
