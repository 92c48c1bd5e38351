"""The configuration of a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from anyboost.callbacks import Progress
from anyboost.features.base import FeatureLearner
from anyboost.features.dates import DatePlan
from anyboost.learners.protocol import Learner
from anyboost.model.container import FilePath
from anyboost.model.model import TaskName


@dataclass(frozen=True)
class Stopping:
    """How the number of rounds is chosen."""

    most_rounds: int = 100
    patience: int | None = None  # rounds to wait for a better validation score
    least_rounds: int = 1  # a search passes over the rounds before this one
    holdouts: int = 1  # whose curves a search averages
    long_search: int = 600  # beyond this best round, the curve is so flat that one hold-out will do
    trial_rounds: int | None = None  # candidates are compared after so many; None: when they stop
    least_refit_rate: float | None = None  # if set, the search is a pilot, at a higher rate
    searched_share: float = 1.0  # of the rows; the refit takes more rounds in proportion
    blind_rounds: int = 100  # where there are too few rows to hold any out


@dataclass(frozen=True, kw_only=True)
class Config:
    """An estimator's parameters, as docs/parameters.md describes them.

    Those that are "auto" are listed in `auto`, and until `defaults.resolve` fills them in they
    have the plain value below. So do those that the estimator does not have.
    """

    estimator: str
    task: TaskName
    method: str = "gradient"  # or one of the classic methods; see `methods.build_method`
    auto: tuple[str, ...] = ()
    stopping: Stopping = Stopping()
    summary: str = ""  # whether to add a further score, of the "kept" rounds or of "all" of a run

    effort: str = "standard"
    time_limit: float | None = None

    # The method.
    loss: object = "auto"
    quantile: float | Sequence[float] | None = None
    learner: str | Learner = "tree"
    step: str = "newton"
    init: str = "auto"
    n_estimators: int = 100
    learning_rate: float = 0.1
    subsample: float = 1.0
    match_total: bool = False
    threshold: float | str | None = None
    pos_label: object = None
    scale_factor: float = 1.0
    class_weight: Mapping[object, float] | str | None = None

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

    # Columns.
    categorical_features: object = None
    text_features: bool | Sequence[str | int] = False
    target_statistics: bool = False
    column_pairs: int = 0
    date_features: bool | Sequence[str | int] | DatePlan = False
    local_after: int | None = None
    numeric_features: FeatureLearner | None = None  # of a member of a blend

    # Ranking.
    truncation: int | None = 30
    gain: str = "exponential"
    normalize: bool = False
    pair_weight: float = 0.5
    margin: float | None = None

    # Survival.
    distribution: str = "lognormal"

    # The classic methods.
    variant: str = ""
    resample: bool = False
    steepness: float = 4.0

    # Validation and running.
    eval_metric: object = None
    early_stopping_rounds: int | None = None
    validation_fraction: float = 0.2
    time_ordered: bool | str = False
    warm_start: bool = False
    checkpoint: FilePath | None = None
    callbacks: Sequence[Callable[[Progress], object]] | None = None
    random_state: int | np.random.Generator | np.random.RandomState | None = 0
    verbose: int = 0

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], **others: Any) -> Self:
        """Parameters that are not fields, such as `n_jobs`, are left out."""
        given = {f.name: parameters[f.name] for f in fields(cls) if f.name in parameters}
        auto = tuple(n for n, value in given.items() if isinstance(value, str) and value == "auto")
        # NumPy's narrow numbers would overflow in arithmetic.
        named = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in given.items()
            if name not in auto
        }
        return cls(auto=auto, **named | others)

    def is_auto(self, name: str) -> bool:
        return name in self.auto

    def fill(self, **choices: Any) -> Self:
        """Settle those of these parameters that are still "auto"."""
        chosen = {name: value for name, value in choices.items() if name in self.auto}
        return replace(self, auto=tuple(n for n in self.auto if n not in chosen), **chosen)

    def in_time(self, axis: str | None) -> Self:
        """Hold out the latest rows by this date column, if any, unless the user gave an order."""
        return replace(self, time_ordered=self.time_ordered or axis or False)

    @property
    def has_trees(self) -> bool:
        return isinstance(self.learner, str) and self.learner == "tree"

    @property
    def has_stumps(self) -> bool:
        """Whether trees have one split each. "auto" then keeps the model additive."""
        return self.max_depth == 1 or self.max_leaves == 2

    @property
    def has_extras(self) -> bool:
        """Whether "auto" may go beyond the plain booster. Naming a growth turns that off."""
        return self.is_auto("growth") and self.has_trees
