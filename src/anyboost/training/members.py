"""The members of effort="best": unlike ways to fit the same rows.

They were chosen on the plain and the development sets of `benchmarks/accuracy.py`.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from anyboost.data.table import Dataset
from anyboost.features.crosses.search import learn_directions, learn_pairs
from anyboost.features.neighbours import learn_neighbours, seconds_to_learn
from anyboost.model.model import Model
from anyboost.training import defaults
from anyboost.training.config import Config
from anyboost.training.constraints import monotone_signs
from anyboost.training.tasks import LearningTask

STANDARD = "standard"
WEIGHTS = "member_weights_"  # among a report's details
_MOST_NEIGHBOUR_ROWS = 100_000  # each row is compared with thousands of others
_LONGEST_STEP = 0.1  # as a share of the time limit
_FEW_COLUMNS = 8  # up to here, a tree needs them all
_RANDOM = {"colsample": 0.5, "split_noise": 1.0}


def check_effort(config: Config, earlier: Model | None) -> None:
    """Refuse what cannot go with a blend."""
    if config.effort == "best" and not config.has_trees:
        raise ValueError(
            f"effort='best' blends trees, so it cannot have learner={config.learner!r}: drop one "
            "of the two"
        )
    was_blended = earlier is not None and WEIGHTS in earlier.report.details
    if was_blended or (config.effort == "best" and config.warm_start):
        raise ValueError(
            "warm_start cannot go on from a blend, which effort='best' makes: drop one of the "
            "two, or use checkpoint to resume a fit"
        )


def members(task: LearningTask, data: Dataset, standard: Config) -> dict[str, Config]:
    """By name, the most useful first. Each differs from the `standard` fit only where it is "auto".

    Those that derive columns from numbers still differ by their seeds if they find none.
    """
    given, columns = task.config, _free_numbers(task, data)
    is_shape_free = all(map(given.is_auto, ("growth", "max_leaves", "max_depth")))
    is_leafwise = standard.growth == "leafwise"
    size = "max_leaves" if is_leafwise else "max_depth"
    same = {size: getattr(standard, size)}
    other = {"max_depth": 6} if is_leafwise else {"max_leaves": 48, "min_samples_leaf": 8}
    shallow = {"max_depth": 4}
    sampled = {"colsample": 0.6} if len(data.table.levels) > _FEW_COLUMNS else {}  # to save time
    if not is_shape_free:
        same = other = shallow = {}

    def member(choices: dict[str, Any], learn: Callable[..., Any] | None = None) -> Config:
        own = copy.copy(task)
        own.config = given.fill(learning_rate=standard.learning_rate, **choices)
        return replace(
            defaults.resolve(own, data, searching=True)[0],
            date_features=standard.date_features,
            local_after=None,
            numeric_features=partial(learn, columns=columns) if learn and columns else None,
        )

    found = {STANDARD: member(same)}
    rows, limit = data.total_rows, given.time_limit or math.inf
    has_time = seconds_to_learn(rows, len(columns)) <= _LONGEST_STEP * limit
    if columns and rows <= _MOST_NEIGHBOUR_ROWS and has_time and given.task != "ranking":
        found["neighbours"] = member(shallow, learn_neighbours)
    found["pairs"] = member(same | sampled, learn_pairs)
    found["other trees"] = member(other | _RANDOM)
    found["directions"] = member(same | sampled, learn_directions)
    return found


def _free_numbers(task: LearningTask, data: Dataset) -> tuple[int, ...]:
    """The numeric columns that may be combined without breaking a constraint."""
    config, schema = task.config, task.schema
    if data.table.is_sparse or config.interaction_constraints is not None or config.has_stumps:
        return ()
    signs = monotone_signs(config.monotone_constraints, schema)
    return tuple(
        position
        for position, column in enumerate(schema.columns)
        if column.kind not in ("category", "datetime") and (signs is None or not signs[position])
    )
