"""Prediction with a forest, by whichever kernel suits the number of rows and the trees' size."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from anyboost.data.binning import BLOCK, new_scratch
from anyboost.data.table import Table
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.lazy import lazy
from anyboost.runtime.team import Team
from anyboost.tree import program, walk
from anyboost.tree.forest import Forest
from anyboost.tree.replay import GROUP, replay

_FEW_ROWS = 16
_BLOCK_BYTES = 1 << 22  # trees are replayed in parts whose lines stay within the cache


class ForestPredictor:
    """Both kernels add the trees in order, so they give the same bits."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    @lazy
    def _paths(self) -> walk.Paths:
        return walk.paths_of(self.forest)

    @lazy
    def _programs(self) -> list[tuple[program.Lines, program.Program]]:
        return _compile_in_parts(self.forest) if program.fits(self.forest) else []

    def add_to(self, table: Table, scores: Array, team: Team) -> None:
        """`scores` is (rows, outputs) and contiguous."""
        if len(table) < _FEW_ROWS or not self._programs:
            self._walk(table, scores, None, team)
            return
        scratch = new_scratch(team.threads)
        for lines, steps in self._programs:
            blocks = aligned((team.threads, len(lines.columns) + GROUP, BLOCK), np.uint8)
            job = replay(lines, steps, *_forms(table), scratch, blocks, scores)
            cost = len(lines.columns) + len(steps.outputs) * steps.values.shape[1]
            team.run_long(job, len(table) * cost)

    def apply(self, table: Table, team: Team) -> Array:
        """(rows, trees): the number of the leaf that each row reaches in each tree."""
        leaves = np.empty((len(table), len(self.forest)), np.int64)
        self._walk(table, None, leaves, team)
        leaves -= self.forest.leaf_starts[:-1]
        return leaves

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        """A quick call that adds the prediction for whatever the one-row arrays then hold."""
        return walk.walk(self._paths, row, None, *self._walk_scratch(1), scores, None)

    def _walk(self, table: Table, scores: Array | None, leaves: Array | None, team: Team) -> None:
        scratch = self._walk_scratch(team.threads)
        job = walk.walk(self._paths, *_forms(table), *scratch, scores, leaves)
        team.run_long(job, len(table) * len(self.forest) * 16)

    def _walk_scratch(self, threads: int) -> tuple[Array, Array]:
        spread = np.zeros((threads, len(self.forest.levels) + 8))
        return spread, np.zeros((threads, 2 * walk.TOGETHER + 8), np.int64)


def _forms(table: Table) -> tuple[Any, Any]:
    matrix = table.matrix
    if table.is_sparse:
        return None, walk.Rows(matrix.indptr, matrix.indices, matrix.data)
    return matrix, None


def _compile_in_parts(forest: Forest) -> list[tuple[program.Lines, program.Program]]:
    parts = 1 + np.count_nonzero(forest.splits["table"] >= 0) // 8 * BLOCK // _BLOCK_BYTES
    if parts == 1:
        return [program.compile_forest(forest)]
    cuts = np.unique(np.linspace(0, len(forest), parts + 1).astype(int))
    return [program.compile_forest(forest.part(*ends)) for ends in itertools.pairwise(cuts)]
