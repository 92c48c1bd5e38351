"""The members of a blend: unlike ways to fit the same rows.

They were chosen on the tables of `benchmarks/bagged.py`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from anyboost.auto import defaults
from anyboost.auto.config import Config
from anyboost.data.table import Dataset
from anyboost.features.crosses import learn_directions, learn_pairs
from anyboost.learners.additive import AdditiveLearner
from anyboost.learners.base import BaseLearner
from anyboost.learners.network import NetworkLearner
from anyboost.learners.random_trees import RandomTreesLearner
from anyboost.parallel.random import derive
from anyboost.training.methods import monotone_signs
from anyboost.training.stopping import Stopping

STANDARD, FOREST = "standard", "forest"
_RANDOM = {"colsample": 0.5, "split_noise": 1.0}
_TREES_ON_FOLDS, _TREES = 16, 48
_FOREST_VALUES = 400_000  # in all its leaves, each of which counts as three more for its split


class Member(NamedTuple):
    on_folds: Config
    #: How it is fitted to all the rows. If it `is_averaged`, its folds' models serve where they can.
    on_all: Config
    is_averaged: bool = False


def members(given: Config, data: Dataset, standard: Config) -> dict[str, Member]:
    """Return the members beside the `standard` one, by name, the most useful first."""
    found = {}
    if defaults.may_mix_learners(given, data) and standard.local_after is None:
        found |= _other_learners(given, data, standard)
    if given.effort == "best":
        found |= _other_trees(given, data, standard)
    return found


def _other_learners(given: Config, data: Dataset, standard: Config) -> dict[str, Member]:
    """They have the standard member's seed, so that they share its derived columns."""
    loss = standard.task.objective()
    outputs, step = loss.prepare(data), "newton" if loss.has_hessian else "line_search"

    def using(learner: BaseLearner) -> Config:
        stopping = Stopping(learner.most_rounds, learner.patience)
        plain = replace(standard, step=step, subsample=1.0, learning_rate=learner.default_rate)
        return replace(plain, learner=learner, stopping=stopping)

    splines = using(AdditiveLearner())
    found = {"splines": Member(splines, splines)}
    if standard.monotone_constraints is not None:
        return found
    leaf_rows = math.ceil(0.7 * data.total_rows * _TREES * (3 + outputs) / _FOREST_VALUES)
    # The bound is a little less, so that rounding cannot carry the trees' mean beyond it.
    forest = partial(
        RandomTreesLearner,
        min_samples_leaf=max(2, leaf_rows),
        max_bins=standard.max_bins,
        leaf_bound=0.99 * loss.largest_step,
    )
    found[FOREST] = Member(using(forest(_TREES_ON_FOLDS)), using(forest(_TREES)))
    if given.effort == "best":
        network = using(NetworkLearner())
        found["network"] = Member(network, network, is_averaged=True)
    return found


def _other_trees(given: Config, data: Dataset, standard: Config) -> dict[str, Member]:
    """They differ from the standard member only in parameters that were `given` as "auto".

    Those that derive columns from numbers still differ by their seeds if they find none.
    """
    columns = _free_numbers(given, data)
    is_leafwise = standard.growth == "leafwise"
    size = "max_leaves" if is_leafwise else "max_depth"
    same = {size: getattr(standard, size)}
    other = {"max_depth": 6} if is_leafwise else {"max_leaves": 48, "min_samples_leaf": 8}
    sampled = {"colsample": 0.6} if len(data.table.levels) > defaults.FEW_COLUMNS else {}
    if not all(map(given.is_auto, ("growth", "max_leaves", "max_depth"))):
        same = other = {}

    def member(name: str, choices: dict[str, Any], learn: Callable[..., Any] | None) -> Member:
        own = given.fill(learning_rate=standard.learning_rate, **choices)
        config = replace(
            defaults.resolve(own, data, has_validation=False)[0],
            seed=derive(given.seed, name),
            date_plan=standard.date_plan,
            local_after=None,
            numeric_features=partial(learn, columns=columns) if learn and columns else None,
        )
        return Member(config, config, is_averaged=True)

    kinds = {
        "pairs": (same | sampled, learn_pairs),
        "other trees": (other | _RANDOM, None),
        "directions": (same | sampled, learn_directions),
    }
    return {name: member(name, *kind) for name, kind in kinds.items()}


def _free_numbers(config: Config, data: Dataset) -> tuple[int, ...]:
    """Return the numeric columns that may be combined without breaking a constraint."""
    schema = config.task.schema
    if data.table.is_sparse or config.interaction_constraints is not None or config.has_stumps:
        return ()
    signs = monotone_signs(config.monotone_constraints, schema)
    return tuple(
        position
        for position, column in enumerate(schema.columns)
        if column.kind not in ("category", "datetime") and (signs is None or not signs[position])
    )
