"""The hyperparameters of tree growth."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.utils.arrays import Array


@dataclass(frozen=True)
class TreeSettings:
    growth: str = "leafwise"
    max_leaves: int = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    min_split_gain: float = 0.0
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    max_bins: int = 255
    colsample: float = 1.0
    split_noise: float = 0.0
    leaf_bound: float = math.inf  # on the size of a leaf's value before shrinkage
    monotone: Array | None = None  # -1, 0 or 1 for each column
    interactions: Array | None = None  # (groups, columns) of booleans
    votes: bool = False  # split by weighted 0-1 error; see `gain.set_vote_gains`

    @property
    def hides_rows(self) -> bool:
        """Without noise, as in the plain booster, a fit is the textbook's to the last digit."""
        return self.split_noise > 0

    def for_derived(self, origins: Array | None) -> Self:
        """Return the settings with each derived column constrained as its sources are."""
        if origins is None:
            return self
        first, signs, groups = origins[:, 0], self.monotone, self.interactions
        if groups is not None:
            groups = np.ascontiguousarray((groups[:, origins] | (origins < 0)).all(axis=2))
        return replace(self, monotone=None if signs is None else signs[first], interactions=groups)
