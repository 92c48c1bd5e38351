"""The members of a blend: unlike ways to fit the same rows.

They were chosen on the tables of `benchmarks/bagged.py`.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from anyboost.auto import defaults
from anyboost.auto.config import Config
from anyboost.data.table import Dataset
from anyboost.features.base import FeatureLearner
from anyboost.features.crosses import learn_directions, learn_pairs
from anyboost.features.statistics import learn_target_statistics
from anyboost.learners.additive import AdditiveLearner
from anyboost.learners.base import BaseLearner
from anyboost.learners.linear_trees import LinearLeafLearner
from anyboost.learners.network import NetworkLearner
from anyboost.learners.random_trees import RandomTreesLearner
from anyboost.parallel.random import derive
from anyboost.training.methods import monotone_signs
from anyboost.training.stopping import Stopping
from anyboost.tree.settings import TreeSettings

STANDARD, FOREST = "standard", "forest"
#: The weight that a member is expected to earn, beside one for any other. The held-out rows of a
#: small table move the weights less far from these.
PRIORS = {STANDARD: 3, "network": 3}
_ROWS_FOR_ALL = 60_000  # beyond here, the default keeps only the splines, which cost least
_TREES_ON_FOLDS, _TREES = 16, 48
_FOREST_VALUES = 400_000  # in all its leaves, each of which counts as three more for its split
_FINAL_LINES_RATE = 0.16


class _ShallowLines(LinearLeafLearner):
    default_rate, most_rounds, patience = 0.4, 60, 4


class Member(NamedTuple):
    """How a member is fitted to the folds, and then to all the rows if it earns a weight."""

    on_folds: Config
    on_all: Config
    is_averaged: bool = False  # whether the mean of the folds' models can take the place of that


def members(given: Config, data: Dataset, standard: Config) -> dict[str, Member]:
    """Return the members beside the `standard` one, by name, the quickest first."""
    found: dict[str, Member] = {}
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
        by_output = standard.stopping.has_own_rounds
        stopping = Stopping(learner.most_rounds, learner.patience, by_output=by_output)
        plain = replace(standard, step=step, subsample=1.0, learning_rate=learner.default_rate)
        return replace(plain, learner=learner, stopping=stopping)

    splines = using(AdditiveLearner())
    found = {"splines": Member(splines, splines)}
    is_large = given.effort != "best" and data.total_rows >= _ROWS_FOR_ALL
    if is_large or standard.monotone_constraints is not None:
        return found

    leaf_rows = max(2, math.ceil(0.7 * data.total_rows * _TREES * (3 + outputs) / _FOREST_VALUES))
    bound = 0.99 * loss.largest_step  # so that rounding cannot carry the trees' mean beyond it
    forest = partial(RandomTreesLearner, leaf_rows, standard.max_bins, bound)
    # Survival curves are fitted to the training rows' scores, which a forest knows too well.
    if standard.task.name != "survival":
        found[FOREST] = Member(using(forest(_TREES_ON_FOLDS)), using(forest(_TREES)))

    shallow = TreeSettings(
        growth="symmetric", max_depth=3, reg_lambda=standard.reg_lambda, split_noise=0.3,
        max_bins=standard.max_bins, leaf_bound=loss.largest_step / _ShallowLines.default_rate,
    )  # fmt: skip
    has_vectors = standard.vector_leaves and outputs > 1
    lines = using(_ShallowLines(shallow, has_vectors, extrapolates=False))
    found["linear leaves"] = Member(lines, replace(lines, learning_rate=_FINAL_LINES_RATE))

    if given.effort == "best":
        network = using(NetworkLearner())
        found["network"] = Member(network, network, is_averaged=True)
    return found


def _other_trees(given: Config, data: Dataset, standard: Config) -> dict[str, Member]:
    """They differ from the standard member only in parameters that were `given` as "auto".

    Those that derive further columns still differ by their seeds if they find none.
    """
    size = "max_leaves" if standard.growth == "leafwise" else "max_depth"
    same = shallow = {}
    if all(map(given.is_auto, ("growth", "max_leaves", "max_depth"))):
        same, shallow = {size: getattr(standard, size)}, {size: 4 if size == "max_depth" else 8}
    shared = {"learning_rate": standard.learning_rate, "colsample": defaults.column_share(data)}

    def member(name: str, learn: FeatureLearner | None, **choices: Any) -> Member:
        config = defaults.resolve(given.fill(**shared | choices), data, has_validation=False)[0]
        own = replace(config, seed=derive(given.seed, name), further_features=learn)
        own = replace(own, date_plan=standard.date_plan, local_after=None)
        return Member(own, own, is_averaged=True)

    pairs = directions = statistics = None
    if columns := _free_numbers(given, data):
        pairs = partial(learn_pairs, columns=columns)
        directions = partial(learn_directions, columns=columns)
    if given.has_extras and given.is_auto("target_statistics"):
        statistics = partial(
            learn_target_statistics, pairs=standard.column_pairs, replaces_all=True
        )
    light = {"reg_lambda": 0.3 * standard.reg_lambda, "target_statistics": False}
    return {
        "pairs": member("pairs", pairs, **same),
        "shallow trees": member("shallow trees", statistics, **shallow, **light),
        "directions": member("directions", directions, **same),
    }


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
