"""An estimator's parameters, of which some are "auto" until a fit settles them."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from anyboost.callbacks import Progress
from anyboost.features.dates import DatePlan
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.metrics.registry import find_metrics
from anyboost.model.container import FilePath
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Task
from anyboost.tasks.classification import Classification
from anyboost.tasks.ranking import Ranking
from anyboost.tasks.regression import Regression
from anyboost.tasks.survival import Survival
from anyboost.training.checkpoint import stored_seed
from anyboost.training.methods import objective_of
from anyboost.training.settings import Settings

_TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Regression, Classification, Ranking, Survival)
}


@dataclass(frozen=True)
class Plan:
    """How a search finds the number of rounds, and how the refit on all the rows follows it."""

    holdouts: int = 1  # whose curves a search averages
    long_search: int = 600  # beyond this best round, the curve is so flat that one hold-out will do
    trial_rounds: int | None = None  # candidates are compared after so many; None: when they stop
    least_refit_rate: float | None = None  # if set, the search is a pilot, at a higher rate
    searched_share: float = 1.0  # of the rows; the refit takes more rounds in proportion
    blind_rounds: int = 100  # where there are too few rows to hold any out


@dataclass(frozen=True, kw_only=True, eq=False)
class Config(Settings):
    """A parameter that is listed in `auto`, or that the estimator lacks, has its plain value."""

    parameters: Mapping[str, Any]  # as the user gave them
    auto: tuple[str, ...] = ()  # those that are not settled yet
    plan: Plan = Plan()
    #: The command adds a second metric to the scores: "if held" out anyway, or "always".
    summary: str = ""

    effort: str = "standard"
    time_limit: float | None = None
    n_estimators: int | Sequence[int] = 100
    date_features: bool | Sequence[str | int] | DatePlan = False

    # A glass box; see `auto.glass_box`.
    interactions: Any = None
    bands: Any = None
    special_values: Any = None

    # What is done to the trained model; see `auto.calibrators`.
    match_total: bool = False
    threshold: float | str | None = None
    scale_factor: float = 1.0
    scale_power: float = 1.0
    local_scale_factor: float = 1.0

    # Validation and running.
    eval_metric: object = None
    early_stopping_rounds: int | None = None
    validation_fraction: float = 0.2
    time_ordered: bool | str = False
    checkpoint: FilePath | None = None
    callbacks: Sequence[Callable[[Progress], object]] | None = None
    random_state: int | np.random.Generator | np.random.RandomState | None = 0
    verbose: int = 0

    @classmethod
    def from_parameters(
        cls, parameters: Mapping[str, Any], estimator: str, task: str, method: str, summary: str
    ) -> Self:
        auto = tuple(name for name, value in parameters.items() if _is_auto(value))
        # NumPy's narrow numbers would overflow in arithmetic.
        given = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in parameters.items()
            if name not in auto
        }
        has_trees = isinstance(learner := given.get("learner", "tree"), str) and learner == "tree"
        has_extras = has_trees and "growth" in auto and given.get("interactions") is None
        for_task = {
            "text_features": method != "gradient" or has_extras,
            "normalize": has_trees,
            "ranks_levels": has_trees or given.get("monotone_constraints") is not None,
        }
        kind, named = _TASKS[task], {"estimator": estimator, "method": method}
        own = kind(**_fields_of(kind, for_task | given | named))
        # A cluster's workers get the parameters, and callbacks stay with the client.
        kept = {name: value for name, value in parameters.items() if name != "callbacks"}
        return cls(task=own, parameters=kept, auto=auto, summary=summary, **_fields_of(cls, given))

    def is_auto(self, name: str) -> bool:
        return name in self.auto

    def fill(self, **choices: Any) -> Self:
        """Settle those of these parameters that are still "auto"."""
        chosen = {name: value for name, value in choices.items() if name in self.auto}
        return replace(self, auto=tuple(n for n in self.auto if n not in chosen), **chosen)

    def chosen(self, rounds: int, each: int | tuple[int, ...]) -> dict[str, Any]:
        """Return what each "auto" came to, in a model of so many rounds in all and by output."""
        differ = isinstance(each, tuple) and len(set(each)) > 1 and self.earlier is None
        values = {name: value for name, value in vars(self).items() if name not in self.auto}
        values |= self.task.choices() | {
            "n_estimators": np.minimum(each, rounds).tolist() if differ else max(1, rounds),
            "date_features": self.date_plan or False,
        }
        names = [name for name, value in self.parameters.items() if _is_auto(value)]
        return {n: values[n] for n in names if n in values and not _is_auto(values[n])}

    def metrics(self, parallel: ParallelContext) -> list[ValidationMetric]:
        """Return the metrics named, or else the loss's own. Refuse any that cannot work here."""
        loss, task = objective_of(self), self.task
        metrics = find_metrics(self.eval_metric or loss.metric, task.name, task.classes)
        for metric in metrics:
            if parallel.sharded and not metric.from_sums:
                raise ValueError(f"eval_metric {metric.name!r} needs all the rows on one machine")
            if metric.needs_distribution and not LINKS[loss.link].distribution:
                raise ValueError(
                    f"eval_metric {metric.name!r} needs a distribution, such as loss='normal'"
                )
        return metrics

    def draw_seed(self) -> int:
        """Return the seed that `random_state` gives, or the one that a resumed fit began with."""
        state = self.random_state
        if isinstance(state, int):
            return state
        if (stored := stored_seed(self.checkpoint)) is not None:
            return stored
        return secrets.randbits(32) if state is None else int.from_bytes(state.bytes(4), "little")

    @property
    def has_stumps(self) -> bool:
        """Whether trees have one split each. "auto" then keeps the model additive."""
        return self.max_depth == 1 or self.max_leaves == 2

    @property
    def has_extras(self) -> bool:
        """Whether "auto" may go beyond the plain booster. Naming a growth turns that off."""
        return _is_auto(self.parameters.get("growth")) and self.has_trees and not self.is_glass_box

    @property
    def is_glass_box(self) -> bool:
        return self.interactions is not None

    @property
    def reads_dates(self) -> bool:
        """Whether any column is to be derived from dates."""
        if self.is_auto("date_features"):
            return self.has_extras or self.task.method != "gradient"
        return self.date_features is not False

    @property
    def has_distribution(self) -> bool:
        return LINKS[self.task.objective().link].distribution is not None


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _fields_of(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    return {one.name: values[one.name] for one in fields(kind) if one.name in values}
