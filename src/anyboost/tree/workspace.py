"""The memory and the bound kernels with which one tree at a time is grown."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import Binned
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.kernel import Job
from anyboost.runtime.pool import Pool
from anyboost.runtime.team import Team
from anyboost.tree import histogram, partition, quantize, split
from anyboost.tree.categories import RANKS
from anyboost.tree.constraints import constrain
from anyboost.tree.grow import Jobs, Lists, Trees, grow
from anyboost.tree.settings import TreeSettings
from anyboost.tree.state import CANDIDATE, GROWTHS, LEAF, PLAN

_FIXED_SHARDS = 4
# Histograms may take this much memory, or half as much as the bins if that is more. Beyond it,
# those least likely to be wanted are dropped, and built again if need be.
_HISTOGRAM_BYTES = 14 << 20
_SYMMETRIC_BYTES = 1 << 33
_BLOCK_CELLS = 4200
_CACHED_BYTES = 500_000  # of bins; fewer stay in the second-level cache, and need no prefetching
_ROWS_PER_SHARD = 2048
_DEPTHWISE_BATCH = 16
_ROWS_PER_CELL = 20  # with more values than this for each cell, sharing out rows repays the merge


class Shared(NamedTuple):
    """What all the workspaces of a grower read and write."""

    gradient: Array
    hessian: Array | None
    peaks: Array
    sums: Array
    keys: Array
    selected: Array
    allowed: Array
    trees: Trees
    leaf_of_row: Array


def _units(binned: Binned, threads: int) -> tuple[Array, int]:
    """Ranges of columns: first the panels, then the blocks that they divide into."""
    starts, columns = binned.bins.starts, len(binned.bins.levels)
    width = columns if binned.dense is None else binned.dense.width
    panels = [(first, min(first + width, columns)) for first in range(0, columns, width)]
    blocks: list[tuple[int, int]] = []
    for first, stop in panels:
        # A column costs its cells in the search, and its rows in the histogram.
        cost = starts[first : stop + 1] + (binned.dense is not None) * 256 * np.arange(
            stop - first + 1
        )
        parts = max(-(-(starts[stop] - starts[first]) // _BLOCK_CELLS), -(-threads // len(panels)))
        goals = np.linspace(cost[0], cost[-1], parts + 1)
        cuts = np.unique(np.searchsorted((cost[1:] + cost[:-1]) / 2, goals)) + first
        blocks += itertools.pairwise(cuts.tolist())
    return np.array(panels + blocks), len(panels)


class Workspace:
    def __init__(
        self,
        binned: Binned,
        settings: TreeSettings,
        shared: Shared,
        team: Team,
        pool: Pool,
        total_rows: int,
        channels: int,
        requantize: "Callable[[Workspace], Job] | None",
    ) -> None:
        bins, threads, max_leaves = binned.bins, pool.threads, settings.max_leaves
        columns, cells = len(bins.levels), len(bins.edges)
        symmetric = settings.growth == "symmetric"
        # New words are made leaf by leaf from float sums, so their order must not vary.
        most_shards = _FIXED_SHARDS if requantize else threads
        shards = max(1, min(most_shards, binned.rows // _ROWS_PER_SHARD))
        self.pool = pool
        units, panels = _units(binned, threads)
        batch = {"leafwise": 1, "depthwise": _DEPTHWISE_BATCH}.get(settings.growth, max_leaves)
        batch = min(batch, max_leaves)
        self.plans = aligned((1,), PLAN)
        plan = self.plans[0]
        plan["growth"], plan["batch"] = GROWTHS[settings.growth], batch
        plan["max_leaves"], plan["max_depth"] = max_leaves, settings.max_depth or max_leaves
        plan["min_rows"], plan["min_gain"] = settings.min_samples_leaf, settings.min_split_gain
        plan["reg_lambda"], plan["reg_alpha"] = settings.reg_lambda, settings.reg_alpha
        plan["bound"], plan["noise"] = settings.leaf_bound, settings.split_noise
        plan["shards"], plan["panels"], plan["blocks"] = shards, panels, len(units) - panels
        plan["sharded"], plan["subtract"], plan["by_rows"] = team.sharded, not requantize, -1
        plan["total_rows"], plan["count_bits"] = total_rows, total_rows.bit_length()
        shifts = quantize.field_shifts(total_rows, shared.hessian is not None)
        plan["hessian_shift"], plan["gradient_shift"] = shifts
        if binned.dense is not None:
            # Even one thread gains by taking a large leaf a panel at a time: it reads rows once.
            enough = _ROWS_PER_CELL * cells * shards // (2 * columns) + _ROWS_PER_SHARD
            plan["rows_to_share"] = enough * team.size

        slot_bytes = 16 * channels * cells
        budget = max(_HISTOGRAM_BYTES, binned.bytes // 2)
        # No more leaves are worth a histogram than there are splits left to make.
        slots = min(max_leaves, max(min(budget // slot_bytes, max_leaves // 2 + 2), 2 * batch + 6))
        if symmetric and slots * slot_bytes > _SYMMETRIC_BYTES:
            raise ValueError(
                f"symmetric trees of {max_leaves} leaves need {slots * slot_bytes >> 30} GB of "
                "histograms on this table: lower max_depth or max_bins, or use growth='leafwise'"
            )
        self.slots = aligned((slots + shards - 1, channels, 2, -(-cells // 8) * 8), np.int64)
        self.leaves = aligned((max_leaves + shards,), LEAF)
        self.lists = Lists(*(np.zeros(max_leaves + 2, np.int64) for _ in Lists._fields))
        self.ranges = aligned((shards, max_leaves + 2, 4), np.int64)
        self.row_lists = partition.new_row_lists(binned.rows, shards)
        self.words = np.zeros((channels, binned.rows), np.int64)

        sizes = np.diff(bins.starts)
        room = cells if binned.dense is None else int((binned.dense.offsets + sizes).max())
        sums = aligned((threads, 2, room // 8 * 8 + 16), np.int64)
        scratch = aligned((threads, 3, (int(sizes.max()) + split.RUN_CELLS + RANKS) | 7), float)
        entries = 1 if symmetric else 2 * batch
        candidates = aligned((len(units) - panels, entries), CANDIDATE)
        ranks = np.zeros((max_leaves, int((sizes * (bins.levels > 0)).max())), np.uint8)
        categories = None
        if ranks.size:
            trials = np.zeros((entries, cells), np.uint8)
            categories = split.Categories(ranks, trials, np.zeros(columns))
        leaders = np.zeros(scratch.shape, np.int64) if settings.votes else None
        groups, monotone = settings.interactions, settings.monotone
        may_use = None if groups is None else np.zeros((max_leaves, columns), bool)
        live = np.zeros((max_leaves, 0 if groups is None else len(groups)), bool)
        spread = partition.spread_for(binned)
        is_large = binned.dense is not None and binned.dense.panels.nbytes > _CACHED_BYTES
        uncached = True if is_large else None

        state = self.plans, self.leaves
        pending, trees = self.lists.pending, shared.trees
        rows, table = (self.ranges, self.row_lists), (binned.dense, binned.sparse)
        derivatives = shared.gradient, shared.hessian, shared.peaks, shared.sums
        constraints = self.slots, monotone, groups, live, may_use
        jobs = Jobs(
            pool=pool.sharer,
            quantize=0
            if requantize
            else quantize.quantize(*state, *derivatives, shared.keys, self.words),
            requantize=requantize(self) if requantize else 0,
            partition=partition.partition(
                *state,
                trees.splits,
                trees.tables,
                shared.selected,
                binned.rows,
                bins.starts,
                *table,
                spread,
                *rows,
            ),
            fill=histogram.fill(
                *state,
                pending,
                *rows,
                self.words,
                *table,
                uncached,
                bins.starts,
                units,
                sums,
                self.slots,
            ),
            merge=histogram.merge(*state, bins.starts, units, self.slots) if shards > 1 else 0,
            search=split.search(
                *state,
                pending,
                bins,
                units,
                shared.allowed,
                may_use,
                monotone,
                categories,
                leaders,
                scratch,
                self.slots,
                candidates,
            ),
            choose=split.choose(*state, pending, bins, may_use, categories, self.slots, candidates),
            constrain=0
            if monotone is None and groups is None
            else constrain(*state, bins, *constraints),
            mark=partition.mark(*state, self.lists.renumbered, *rows, shared.leaf_of_row),
        )
        self.phase, self._pending_count = self.plans["phase"], self.plans["pending"]
        self._sources, self._slots = self.leaves["source"], self.leaves["slot"]
        self.grow = grow(*state, self.lists, bins, ranks, self.slots, trees, jobs)

    def slots_to_sum(self) -> list[int]:
        """Those of the pending histograms that were made from this machine's rows alone."""
        pending = self.lists.pending[: self._pending_count.item()].tolist()
        return [self._slots.item(leaf) for leaf in pending if self._sources.item(leaf) < 0]
