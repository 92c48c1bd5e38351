"""Arc-x4 (Breiman 1996). Each round

1. weights each row by 1 + m⁴, where m counts the classifiers that got it wrong (`ArcingCost`);
2. draws as many rows as there are by those weights, and fits a classifier (`VotingFitter`);
3. gives that classifier one vote, as all the others have (`ConvexStep`).
"""

from dataclasses import dataclass, replace

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.classic.voting import ConvexStep, MarginCost, VotingFitter, WeakLearner
from anyboost.data.table import Dataset
from anyboost.learners.base import SimpleLearner
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array

# Small nodes have many splits that are equally good. Always taking the first column's would make
# the trees alike, so this much noise breaks the ties.
_TIE_NOISE = 1e-7


def arc_x4(classes: int, weak: WeakLearner, earlier_rounds: int) -> Method:
    """Return the parts of one run."""
    if isinstance(weak.model, TreeSettings):
        weak = weak._replace(model=replace(weak.model, split_noise=_TIE_NOISE))
    voting = SimpleLearner(VotingFitter, classes=classes, weak=weak)
    return Method(ArcingCost(classes, earlier_rounds), voting, ConvexStep(1.0), from_zero=True)


@dataclass
class ArcingCost(MarginCost):
    """Arc-x4's weights. Scores are means of votes, so they tell how many of them missed a row."""

    earlier_rounds: int = 0
    name = "arc_x4"
    link = "shares"

    def refresh(self, data: Dataset, scores: Array) -> None:
        self._misses = np.rint(self.earlier_rounds * self._missed_share(data, scores))
        self.earlier_rounds += 1

    def row_weights(self, data: Dataset, scores: Array) -> Array:
        return 1 + np.square(np.square(self._misses))

    def values(self, data: Dataset, scores: Array) -> Array:
        """Return the cost whose slope the weights approach (Mason, Baxter, Bartlett and Frean)."""
        missed = self._missed_share(data, scores)
        return np.square(np.square(missed)) * missed

    def _missed_share(self, data: Dataset, scores: Array) -> Array:
        return (1 - self.true_scores(data, scores)) / (2 if len(scores) == 1 else 1)
