"""From a resolved configuration to the parts of the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.steps import STEPS
from anyboost.classic.adaboost import adaboost
from anyboost.classic.arc_x4 import arc_x4
from anyboost.classic.doom2 import doom2
from anyboost.classic.logitboost import logitboost
from anyboost.classic.voting import weak_learner
from anyboost.data import limits
from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.features.dates import learn_calendar
from anyboost.features.statistics import learn_target_statistics
from anyboost.features.text import learn_text
from anyboost.learners.base import BaseLearner, Term
from anyboost.learners.linear_leaves.learner import LinearLeafLearner
from anyboost.learners.projected_trees import ProjectedTreeLearner
from anyboost.learners.registry import find_learner
from anyboost.learners.trees import TreeLearner
from anyboost.losses.links import LINKS
from anyboost.training.config import Config
from anyboost.training.constraints import interaction_groups, monotone_signs
from anyboost.training.tasks import LearningTask
from anyboost.tree.settings import TreeSettings


def build_method(
    config: Config, task: LearningTask, data: Dataset, earlier: Ensemble | None
) -> Method:
    """New parts for one run, which goes on from the rounds in `earlier`."""
    is_local = config.local_after is not None
    if is_local and (not config.has_trees or config.interaction_constraints is not None):
        raise ValueError("local_after needs trees without interaction_constraints: set it to None")
    method = _parts(config, task, data, earlier)
    features = [*method.features, *[learn_text] * bool(data.table.texts)]
    if config.numeric_features is not None:
        features.append(config.numeric_features)
    if isinstance(plan := config.date_features, Mapping) and earlier is None:
        features.append(partial(learn_calendar, schema=task.schema, plan=plan, is_local=is_local))
    return replace(method, features=tuple(features), local_after=config.local_after)


def _parts(config: Config, task: LearningTask, data: Dataset, earlier: Ensemble | None) -> Method:
    trees, classes = _tree_settings(config, task.schema), task.class_count
    rate, terms = config.learning_rate, earlier.terms if earlier else ()
    if config.method == "gradient":
        return _gradient_boosting(config, task, data, trees, terms)
    if config.method == "logitboost":
        return logitboost(classes, config.variant, trees, rate, Sampler(config.subsample), terms)
    weak = weak_learner(config.learner, trees, config.resample)
    if classes == 1:  # which takes no rounds
        return adaboost(classes, "discrete", weak, rate)
    if config.method == "arc_x4":
        return arc_x4(classes, weak, len(terms))
    if config.method == "doom2":
        return doom2(classes, config.steepness, weak, rate)
    return adaboost(classes, config.variant, weak, rate)


def _gradient_boosting(
    config: Config, task: LearningTask, data: Dataset, trees: TreeSettings, terms: Sequence[Term]
) -> Method:
    loss, step = task.loss(config), STEPS[config.step](config.learning_rate)
    outputs = loss.prepare(data)
    sampler, from_zero = Sampler(config.subsample), config.init == "zero"
    if config.match_total and not LINKS[loss.link].is_positive:
        raise ValueError(f"match_total needs a loss with a log link, which {loss.name} has not")
    if config.scale_factor != 1 and (config.warm_start or not LINKS[loss.link].distribution):
        raise ValueError("scale_factor needs a distribution as the loss, and no warm_start")
    loss.scale_factor = None if config.is_auto("scale_factor") else config.scale_factor
    if trees.monotone is not None and loss.score_units is not None and not config.has_trees:
        raise ValueError(f"under the {loss.name} loss, monotone_constraints need learner='tree'")
    if trees.monotone is not None and LINKS[loss.link].is_multinomial:
        raise ValueError("monotone_constraints have no meaning for more than two classes")
    if not config.has_trees:
        if config.linear_leaves:
            raise ValueError("linear_leaves needs learner='tree': drop one of the two")
        other = _other_learner(config, trees, task.schema)
        other = other if trees.monotone is None else other.monotone(trees.monotone, terms)
        return Method(loss, other, step, sampler, from_zero)
    loss.reg_lambda = config.reg_lambda
    if config.linear_leaves and config.step == "leaf_search" and loss.has_hessian:
        step.uses_hessian = True  # slopes that ignore the curvature overshoot
    if step.uses_hessian or (config.linear_leaves and loss.curvature == "weights"):
        rate = config.learning_rate * loss.newton_factor
        trees = replace(trees, leaf_bound=loss.largest_step / (rate or 1))
    grower = (ProjectedTreeLearner if config.vector_leaves and outputs > 1 else TreeLearner)(trees)
    link = LINKS[loss.link]
    is_exponent = link.is_positive or "log" in link.parts or config.task == "survival"
    plan = config.date_features if isinstance(config.date_features, Mapping) else {}
    dates = [task.schema.names.index(name) for name, parts in plan.items() if "value" in parts]
    learner = LinearLeafLearner(grower, is_exponent, dates) if config.linear_leaves else grower
    statistics = partial(learn_target_statistics, pairs=config.column_pairs)
    features = (statistics,) if config.target_statistics else ()
    # Without noise, as in the plain booster, a fit is the textbook's to the last digit.
    loss.hides_rows = config.split_noise > 0
    return Method(loss, learner, step, sampler, from_zero, features)


def _other_learner(config: Config, trees: TreeSettings, schema: Schema) -> BaseLearner:
    learner = find_learner(config.learner, schema.names)
    refused = {"interaction_constraints": trees.interactions, "checkpoint": config.checkpoint}
    for parameter, value in refused.items():
        if value is not None and learner.holds_code:  # the others read one column a term, and save
            raise ValueError(
                f"{parameter} cannot work with learner={config.learner!r}: drop it, or use "
                "learner='tree'"
            )
    return learner


def _tree_settings(config: Config, schema: Schema) -> TreeSettings:
    leaves, depth = config.max_leaves or limits.LEAVES, config.max_depth
    if config.growth == "symmetric" and config.has_trees:
        depth = depth or (leaves - 1).bit_length()
        if depth > limits.SYMMETRIC_DEPTH:
            raise ValueError(
                f"growth='symmetric' allows a max_depth of {limits.SYMMETRIC_DEPTH} at most: "
                "set one, or use growth='depthwise'"
            )
    return TreeSettings(
        growth=config.growth,
        max_leaves=leaves,
        max_depth=depth,
        min_samples_leaf=config.min_samples_leaf,
        min_split_gain=config.min_split_gain,
        reg_lambda=config.reg_lambda,
        reg_alpha=config.reg_alpha,
        max_bins=config.max_bins,
        colsample=config.colsample,
        split_noise=config.split_noise,
        monotone=monotone_signs(config.monotone_constraints, schema),
        interactions=interaction_groups(config.interaction_constraints, schema),
    )
