"""The tree learner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.binning import bin_table
from anyboost.data.edges import find_bins
from anyboost.data.table import Dataset
from anyboost.learners.base import Fitter, Learner, Targets
from anyboost.learners.tree_term import TreeTerm
from anyboost.runtime.arrays import Array
from anyboost.tree.constraints import enforce_monotone
from anyboost.tree.forest import Forest
from anyboost.tree.grower import Grower
from anyboost.tree.leaves import LeafSums, add_values
from anyboost.tree.route import Router
from anyboost.tree.settings import TreeSettings


@dataclass
class Trees(Learner):
    settings: TreeSettings
    grows_trees = True

    def __post_init__(self) -> None:
        self.is_random = self.settings.colsample < 1 or self.settings.split_noise > 0

    def start(self, data: Dataset, targets: Targets) -> "TreeFitter":
        return TreeFitter(data, targets, self.settings)


class TreeFitter(Fitter):
    """One tree for each output. A subclass may instead grow one tree whose leaves are vectors."""

    def __init__(self, data: Dataset, targets: Targets, settings: TreeSettings) -> None:
        self.data, self.targets = data, targets
        self.settings = settings.for_derived(data.table.origins)
        self.binned = bin_table(data.table, find_bins(data, settings.max_bins), data.team)
        self.grower = self.make_grower()
        self.leaf_of_row = self.grower.leaf_of_row
        self.sums = LeafSums(
            data, targets.gradient, targets.curvature, targets.selected, self.leaf_of_row,
            self.grower.max_leaves,
        )  # fmt: skip

    def make_grower(self) -> Grower:
        targets = self.targets
        return Grower(
            self.data, self.binned, self.settings, targets.gradient, targets.curvature,
            targets.selected,
        )  # fmt: skip

    def fit(self, seed: int) -> TreeTerm:
        term = TreeTerm(self.grower.grow(seed))
        self.set_values(term, self.newton_values(term.forest, self.grower.peaks))
        return term

    def newton_values(self, forest: Forest, peaks: Array | None = None) -> Array:
        """(outputs, leaves). See `LeafSums` for `peaks`."""
        settings = self.settings
        pull, stiffness = self.sums(peaks)
        if self.targets.curvature is None:
            stiffness = _by_lines(forest.leaf_rows, forest, pull.shape[1])
        if settings.reg_alpha:
            pull = pull - pull.clip(-settings.reg_alpha, settings.reg_alpha)
        least = np.abs(pull) / min(settings.leaf_bound, 1e200) + 1e-300
        return -pull / np.maximum(stiffness + settings.reg_lambda, least)

    def set_values(self, term: TreeTerm, values: Array) -> None:
        """Give the latest trees their leaf values, shaped (outputs, at least the most leaves)."""
        forest = term.forest
        if len(forest) == 1:
            forest.values = values[:, : len(forest.leaf_rows)].T.copy()
        else:
            forest.values = values[_filled(forest, values.shape[1])][:, None]
        if self.settings.monotone is not None:
            work = np.empty((5, values.shape[1]))
            arrays = forest.splits, forest.starts, forest.leaf_rows, self.settings.monotone
            enforce_monotone(*arrays, work, forest.values)()

    def add_latest(self, term: TreeTerm, scores: Array) -> None:
        self._add(term.forest, self.leaf_of_row, scores)

    def follow(self, data: Dataset) -> Callable[[TreeTerm, Array], None]:
        binned = bin_table(data.table, self.binned.bins, data.team, by_rows=False)
        router = Router(binned, len(self.leaf_of_row), self.grower.max_leaves, data.team)

        def add(term: TreeTerm, scores: Array) -> None:
            router.route(term.forest)
            self._add(term.forest, router.leaf_of_row, scores)

        return add

    def _add(self, forest: Forest, leaf_of_row: Array, scores: Array) -> None:
        job = add_values(leaf_of_row, forest.starts, forest.values, scores)
        self.data.team.run(job, self.data.team.tasks_for(scores.size // 2))


def _filled(forest: Forest, leaves: int) -> Array:
    return np.arange(leaves) <= np.diff(forest.starts)[:, None]


def _by_lines(values: Array, forest: Forest, leaves: int) -> Array:
    lines = np.zeros((len(forest), leaves))
    if len(forest) == 1:
        lines[0, : len(values)] = values
    else:
        lines[_filled(forest, leaves)] = values
    return lines
