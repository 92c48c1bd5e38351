"""The one place that refuses parameters which cannot work together, or with these rows."""

from collections.abc import Iterator

import numpy as np

from anyboost.auto.config import Config
from anyboost.data import limits
from anyboost.data.table import Dataset
from anyboost.learners.registry import find_learner
from anyboost.losses.links import LINKS
from anyboost.tasks.classification import Classification
from anyboost.training.methods import monotone_signs
from anyboost.training.splitters import time_column

#: Each with the value that asks for nothing.
_NOT_FOR_GLASS_BOXES = {
    **dict.fromkeys(["growth", "max_leaves", "max_depth", "min_samples_leaf", "local_after"]),
    **dict.fromkeys(["interaction_constraints", "validation_fraction", "learning_rate"]),
    **dict.fromkeys(
        ["min_split_gain", "reg_lambda", "reg_alpha", "split_noise", "column_pairs"], 0
    ),
    **dict.fromkeys(["target_statistics", "vector_leaves", "linear_leaves"], False),
    **dict.fromkeys(["text_features", "date_features"], False),
    "colsample": 1,
    "learner": "tree",
}


def check_combinations(config: Config, data: Dataset) -> None:
    task = config.task
    if isinstance(task, Classification):
        uses_scores = config.monotone_constraints is not None or data.offset is not None
        task.check_positive(uses_scores, config.threshold, config.eval_metric)
    if isinstance(config.time_ordered, str):
        time_column(task.schema, config.time_ordered)
    for faults in _of_glass_box, _of_any_method, _of_gradient_boosting:
        for fault in faults(config, data):
            raise ValueError(fault)


def _of_glass_box(config: Config, data: Dataset) -> Iterator[str]:
    if not config.is_glass_box:
        for name in "bands", "special_values":
            if getattr(config, name) is not None:
                yield f"{name} needs a glass box: set interactions to 0, or to a number of pairs"
        return
    for name, plain in _NOT_FOR_GLASS_BOXES.items():
        value = config.parameters[name]
        if not (config.is_auto(name) or (np.isscalar(value) and value == plain) or value is plain):
            yield (
                f"{name}={value!r} cannot work with interactions, which fits tables of your own "
                "columns in its own way: drop one of the two"
            )
    if data.total_rows * len(data.table.levels) > limits.DENSE_CELLS:
        yield (
            f"interactions holds every cell's band in memory, and takes at most "
            f"{limits.DENSE_CELLS:,} cells: give it fewer rows or columns, or fit trees"
        )
    if config.earlier is not None:
        yield "warm_start cannot go on to a glass box, whose bands come from its rows: fit afresh"


def _of_any_method(config: Config, data: Dataset) -> Iterator[str]:
    rounds, earlier = config.n_estimators, config.earlier_rounds
    if config.threshold is not None and (config.task.class_count != 2 or data.y.ndim > 1):
        yield "threshold needs a y of one column and two classes: leave it out"
    if config.earlier is not None and not config.is_auto("n_estimators"):
        if not isinstance(rounds, int) or rounds < earlier:
            yield (
                "warm_start needs n_estimators to be 'auto', or the total number of rounds, at "
                f"least the {earlier} that the model has; got {rounds!r}"
            )
    elif not isinstance(rounds, int):
        if data.y.ndim == 1 or config.task.name == "survival" or len(rounds) != len(data.y):
            yield f"n_estimators={rounds!r} needs a y with a column for each number: give just one"
        if config.early_stopping_rounds:
            yield "early_stopping_rounds needs n_estimators to be one number: drop one of the two"
    is_size_free = config.is_auto("max_depth") and config.max_leaves is None
    if config.growth == "symmetric" and config.has_trees and not is_size_free:
        leaves = config.max_leaves or limits.LEAVES
        if (config.max_depth or (leaves - 1).bit_length()) > limits.SYMMETRIC_DEPTH:
            yield (
                f"growth='symmetric' allows a max_depth of {limits.SYMMETRIC_DEPTH} at most: "
                "set one, or use growth='depthwise'"
            )


def _of_gradient_boosting(config: Config, data: Dataset) -> Iterator[str]:
    if config.task.method != "gradient":
        return
    loss = config.task.objective()
    loss.prepare(data)
    link, is_confined = LINKS[loss.link], config.interaction_constraints is not None
    if config.match_total and not link.is_positive:
        yield f"match_total needs a loss with a log link, which {loss.name} has not"
    for name in "scale_factor", "scale_power", "local_scale_factor":
        if getattr(config, name) != 1 and (config.earlier is not None or not link.distribution):
            yield f"{name} needs a distribution as the loss, and no warm_start from a fitted model"
    if config.local_after is not None and (is_confined or not config.has_trees):
        yield "local_after needs trees without interaction_constraints: set it to None"
    if monotone_signs(config.monotone_constraints, config.task.schema) is not None:
        if loss.score_units is not None and not config.has_trees:
            yield f"under the {loss.name} loss, monotone_constraints need learner='tree'"
        if link.is_multinomial:
            yield "monotone_constraints have no meaning for more than two classes"
    if config.has_trees:
        return
    if config.linear_leaves:
        yield "linear_leaves needs learner='tree': drop one of the two"
    learner = find_learner(config.learner, config.task.schema.names)
    is_refused = {
        "interaction_constraints": not learner.is_additive,
        "checkpoint": learner.holds_code,
    }
    for name in filter(is_refused.get, is_refused):
        if getattr(config, name) is not None:
            yield (
                f"{name} cannot work with learner={config.learner!r}: drop it, or use "
                "learner='tree'"
            )
    if learner.trains_one_model and data.total_rows * len(data.table.levels) > limits.DENSE_CELLS:
        yield (
            f"learner={config.learner!r} holds every cell in memory, and takes at most "
            f"{limits.DENSE_CELLS:,}: give it fewer rows or columns, or use learner='tree'"
        )
