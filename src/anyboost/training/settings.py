"""The settings of one run of the loop. None of them is "auto"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anyboost.boosting.ensemble import Ensemble
from anyboost.features.base import FeatureLearner
from anyboost.features.dates import DatePlan
from anyboost.learners.base import BaseLearner
from anyboost.learners.sklearn_adapter import Learner
from anyboost.tasks.base import Task
from anyboost.training.stopping import Stopping


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings:
    """The parameters mean what the estimators' do, and their defaults give the plain booster."""

    task: Task
    stopping: Stopping = field(default_factory=Stopping)
    seed: int = 0
    earlier: Ensemble | None = None  # whose rounds a warm start goes on from

    # The method.
    learner: str | Learner | BaseLearner = "tree"
    step: str = "newton"
    init: str = "auto"
    learning_rate: float = 0.1
    subsample: float = 1.0

    # Trees.
    growth: str = "leafwise"
    max_leaves: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 20
    min_split_gain: float = 0.0
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    max_bins: int = 255
    colsample: float = 1.0
    split_noise: float = 0.0
    vector_leaves: bool = False
    linear_leaves: bool = False
    monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = None
    interaction_constraints: Sequence[Sequence[str | int]] | None = None

    # Derived columns.
    target_statistics: bool = False
    column_pairs: int = 0
    date_plan: DatePlan | None = None
    local_after: int | None = None
    further_features: FeatureLearner | None = None

    # The classic methods.
    variant: str = ""
    resample: bool = False
    steepness: float = 4.0

    @property
    def has_trees(self) -> bool:
        return isinstance(self.learner, str) and self.learner == "tree"

    @property
    def earlier_rounds(self) -> int:
        return 0 if self.earlier is None else len(self.earlier)
