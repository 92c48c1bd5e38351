"""A metric as the loop sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import INVERSE_LINKS
from anyboost.runtime.arrays import Array


@dataclass(frozen=True)
class Measure:
    name: str
    compute: Callable[[Objective, Dataset, Array], float]  # of raw scores, (outputs, rows)
    higher_is_better: bool = False
    from_sums: bool = True  # so it also works on a cluster


def predictions(loss: Objective, scores: Array) -> Array:
    """Predictions or class probabilities, with rows on the last axis."""
    return INVERSE_LINKS[loss.link](scores.T).T
