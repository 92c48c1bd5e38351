"""The interface through which training evaluates a metric on a validation set."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array


@dataclass
class ValidationMetric:
    """A metric that training evaluates after each round. Users write a `Metric` instead."""

    name: str
    compute: Callable[[Objective, Dataset, Array], float]  # of raw scores, (outputs, rows)
    higher_is_better: bool = False
    from_sums: bool = True  # so it also works on a cluster
    needs_distribution: bool = False
    is_logarithmic: bool = False  # the target's unit adds to it, so its ratios mean nothing

    def prepare(self, data: Dataset, outputs: int, *, decides: bool) -> None:
        """Settle `higher_is_better` on these validation rows. Call it before that is read.

        `decides` says whether this is the metric that picks the best round.
        """


def predictions(loss: Objective, scores: Array) -> Array:
    """Apply the inverse link to raw scores, (outputs, rows). Rows stay on the last axis."""
    return LINKS[loss.link].inverse(scores.T).T


def weighted_rows(
    parallel: ParallelContext, scores: Array, y: Array, weight: Array | None, structure: object
) -> tuple[Dataset, Array]:
    """Return the rows of positive weight and their scores, as a metric takes them."""
    no_features, keys = Table(np.empty((len(y), 0)), np.empty(0, int)), np.zeros(len(y))
    data = Dataset(parallel, no_features, y.T, weight, None, keys, structure=structure)
    if weight is not None:
        data, scores = data.take(weight > 0), scores[weight > 0]
    return data, np.ascontiguousarray(scores.T)
