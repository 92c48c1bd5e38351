"""The members of effort="best": unlike ways to fit the same rows.

They were chosen on the plain and the development sets of `benchmarks/accuracy.py`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from anyboost.auto import defaults
from anyboost.auto.config import Config
from anyboost.data.table import Dataset
from anyboost.features.crosses import learn_directions, learn_pairs
from anyboost.features.neighbours import learn_neighbours, seconds_to_learn
from anyboost.training.methods import monotone_signs

STANDARD = "standard"
_MOST_NEIGHBOUR_ROWS = 100_000  # each row is compared with thousands of others
_LONGEST_STEP = 0.1  # as a share of the time limit
_FEW_COLUMNS = 8  # up to here, a tree needs them all
_RANDOM = {"colsample": 0.5, "split_noise": 1.0}


def members(given: Config, data: Dataset, standard: Config) -> dict[str, Config]:
    """Return the members by name, the most useful first. To add one, add it to `found`.

    Each differs from the `standard` fit only in parameters that were `given` as "auto", or in its
    learner. Those that derive columns from numbers still differ by their seeds if they find none.
    """
    columns = _free_numbers(given, data)
    is_shape_free = all(map(given.is_auto, ("growth", "max_leaves", "max_depth")))
    is_leafwise = standard.growth == "leafwise"
    size = "max_leaves" if is_leafwise else "max_depth"
    same = {size: getattr(standard, size)}
    other = {"max_depth": 6} if is_leafwise else {"max_leaves": 48, "min_samples_leaf": 8}
    shallow = {"max_depth": 4}
    sampled = {"colsample": 0.6} if len(data.table.levels) > _FEW_COLUMNS else {}  # to save time
    if not is_shape_free:
        same = other = shallow = {}

    def member(
        choices: dict[str, Any], learn: Callable[..., Any] | None = None, learner: str | None = None
    ) -> Config:
        own = (
            replace(given, learner=learner)
            if learner
            else given.fill(learning_rate=standard.learning_rate)
        )
        return replace(
            defaults.resolve(own.fill(**choices), data, has_validation=False)[0],
            date_plan=standard.date_plan,
            local_after=None,
            numeric_features=partial(learn, columns=columns) if learn and columns else None,
        )

    found = {STANDARD: member(same)}
    rows, limit = data.total_rows, given.time_limit or math.inf
    has_time = seconds_to_learn(rows, len(columns)) <= _LONGEST_STEP * limit
    if columns and rows <= _MOST_NEIGHBOUR_ROWS and has_time and given.task.name != "ranking":
        found["neighbours"] = member(shallow, learn_neighbours)
    found["pairs"] = member(same | sampled, learn_pairs)
    found["other trees"] = member(other | _RANDOM)
    found["directions"] = member(same | sampled, learn_directions)
    return found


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
