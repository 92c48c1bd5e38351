"""The history as samples to learn from and to test on, and the targets of each model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.forecast import choosing
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.cases import Cases
from anyboost.forecast.drawing import Sampler
from anyboost.forecast.examples import ExampleMaker, Examples
from anyboost.forecast.layout import Layout
from anyboost.forecast.nan_statistics import divide, filled
from anyboost.forecast.panel import Panel
from anyboost.forecast.predictor import Medians
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_HELD_PART, _TRIAL_PART = 3, 20  # by which the backtest, and a recipe's trials, have fewer cases
_HELD_VALUES = 2000  # in all the series together, if a third of each has so many
_FARTHEST, _FARTHEST_FOR_WIDTHS = 50.0, 10.0  # distances; those beyond count as these


class Rows(NamedTuple):
    """What a regressor is to learn of a sample."""

    sample: "Sample"
    targets: Array
    weights: Array | None = None

    @property
    def arguments(self) -> tuple[Array, Array, Array | None]:
        return self.sample.examples.matrix, self.targets, self.weights


@dataclass(frozen=True)
class Sample:
    """Cases from the history, with their examples and outcomes."""

    cases: Cases
    examples: Examples
    cells: Array
    outcomes: Array

    @classmethod
    def of(cls, cases: Cases, maker: ExampleMaker) -> "Sample":
        cells = cases.cells(maker.panel)
        return cls(cases, maker.make(cases), cells, maker.panel.values[cells])

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample(*(one[rows] for one in vars(self).values()))

    def for_median(self) -> Rows:
        """Return distances from the baseline, weighted so that an error counts as in MASE."""
        examples = self.examples
        weights = filled(divide(examples.unit_at(0.0), examples.change), 1.0).clip(0.1, 15)
        return Rows(self, examples.distances(self.outcomes).clip(-_FARTHEST, _FARTHEST), weights)

    def for_mean(self, median: Model) -> Rows:
        """Return what the median leaves, weighted as squared errors in each series' own units."""
        medians = Medians(self.examples, median)
        # The usual unit is capped, so that a few huge series do not drown the others.
        series = self.cases.series
        usual = (np.bincount(series, medians.unit) / np.bincount(series).clip(1))[series]
        weights = (medians.unit / usual) ** 2 * np.minimum(usual, np.quantile(usual, 0.9))
        largest = self.examples.values_at(np.inf)  # beyond which an outcome is taken for an error
        left = self.outcomes.clip(-largest, largest) - medians.values()
        return Rows(self, left / medians.unit, weights)

    def for_widths(self, median: Model) -> Rows:
        errors = Medians(self.examples, median).errors(self.outcomes)
        return Rows(self, np.column_stack([-errors, errors]).clip(0, _FARTHEST_FOR_WIDTHS) + 1e-3)


def draw_samples(
    panel: Panel, layout: Layout, horizon: int, size: int, seed: int, parallel: ParallelContext
) -> tuple[Recipe, Sample, Sample, Sample]:
    """Choose a recipe, and return it with samples of the early, the held and all the periods."""
    counts, sampler = panel.counts, Sampler(panel, layout, horizon, seed)
    size = int(size * np.sqrt(np.sqrt(np.clip(counts.sum() / 1e6, 1, 256))))
    kept = counts - _held_values(counts, horizon)
    cuts = panel.lengths_of(np.arange(len(panel)), kept)
    recipe = choosing.first_recipe(panel, layout, horizon, cuts)
    trials = sampler.draw(
        size // _TRIAL_PART, recipe.window, first=kept // 3, stop=kept - 1, end=kept
    )
    if len(trials):
        recipe = choosing.improve(ExampleMaker(panel, layout, recipe, parallel), trials)

    cases = sampler.draw(size, recipe.window, first=0 * counts, stop=counts - 1, end=counts)
    is_early = cases.origins + cases.steps < cuts[cases.series]
    # Where there is room, every origin of the backtest has a whole horizon after it.
    stop = np.maximum(counts - horizon, kept + (counts - kept) // 4)
    held = sampler.draw(
        size // _HELD_PART, recipe.window, first=(kept - 1).clip(0), stop=stop, end=counts
    )
    if not (is_early.any() and len(held)):
        raise ValueError(
            f"the series have too few values of {layout.target.name!r} to learn from and test on: "
            "give a longer history, with values that are within a horizon of each other"
        )
    maker = ExampleMaker(panel, layout, recipe, parallel)
    whole = Sample.of(sampler.shorten(cases) if len(panel) > 1 else cases, maker)
    return recipe, whole[is_early], Sample.of(held, maker), whole


def _held_values(counts: Array, horizon: int) -> Array:
    """Return how many of each series' latest values the backtest holds out."""
    wanted = max(2 * horizon, _HELD_VALUES // max(1, int(np.count_nonzero(counts))))
    return np.maximum(np.minimum(wanted, counts // 3), np.minimum(horizon, counts // 2))
