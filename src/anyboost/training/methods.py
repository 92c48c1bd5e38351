"""From the settings of a run, and its constraints by name, to the parts of the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.steps import STEPS, Even
from anyboost.classic.adaboost import adaboost
from anyboost.classic.convex import arc_x4, doom2
from anyboost.classic.logitboost import logitboost
from anyboost.classic.voting import weak_learner
from anyboost.data import limits
from anyboost.data.schema import Schema
from anyboost.data.table import Dataset
from anyboost.features.base import FeatureLearner
from anyboost.features.dates import learn_calendar
from anyboost.features.statistics import learn_target_statistics
from anyboost.features.text import learn_text
from anyboost.learners.base import BaseLearner, Term
from anyboost.learners.linear_trees import LinearLeafLearner
from anyboost.learners.registry import find_learner
from anyboost.learners.trees import TreeLearner
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.training.settings import Settings
from anyboost.tree.settings import TreeSettings
from anyboost.utils.arrays import Array


def feature_learners(settings: Settings, data: Dataset) -> dict[str, FeatureLearner]:
    """Return what derives a run's further columns, by names that say what each derives."""
    learners: dict[str, FeatureLearner] = {}
    if settings.target_statistics:
        pairs = settings.column_pairs
        learners[f"statistics, {pairs} pairs"] = partial(learn_target_statistics, pairs=pairs)
    if data.table.texts:
        learners["text"] = learn_text
    if settings.further_features is not None:
        learners[f"further, by {settings.further_features}"] = settings.further_features
    if plan := settings.date_plan:
        learners[f"dates, {plan}"] = partial(learn_calendar, schema=settings.task.schema, plan=plan)
    return learners


def build_method(settings: Settings, data: Dataset, terms: Sequence[Term] = ()) -> Method:
    """Return new parts for one run on these rows, which goes on from the `terms`."""
    if settings.task.method == "gradient":
        method = _gradient_boosting(settings, data, terms)
    else:
        method = _classic(settings, terms)
    method.step.check(method.loss, method.learner)
    return method


def objective_of(settings: Settings) -> Objective:
    """Return a new objective: the task's, or that which a classic method minimises."""
    is_classic = settings.task.method != "gradient"
    return _classic(settings, ()).loss if is_classic else settings.task.objective()


def _classic(settings: Settings, terms: Sequence[Term]) -> Method:
    name, classes, rate = settings.task.method, settings.task.class_count, settings.learning_rate
    trees = _tree_settings(settings)
    if name == "logitboost":
        return logitboost(
            classes, settings.variant, trees, rate, Sampler(settings.subsample), terms
        )
    assert not isinstance(settings.learner, BaseLearner)  # as only a blend's members are
    weak = weak_learner(settings.learner, trees, settings.resample)
    if classes == 1:  # which takes no rounds
        return adaboost(classes, "discrete", weak, rate)
    if name == "arc_x4":
        return arc_x4(classes, weak, len(terms))
    if name == "doom2":
        return doom2(classes, settings.steepness, weak, rate)
    return adaboost(classes, settings.variant, weak, rate)


def _gradient_boosting(settings: Settings, data: Dataset, terms: Sequence[Term]) -> Method:
    task, trees, rate = settings.task, _tree_settings(settings), settings.learning_rate
    loss, step = task.objective(), STEPS[settings.step](rate)
    outputs, link = loss.prepare(data), LINKS[loss.link]
    sampler, from_zero = Sampler(settings.subsample), settings.init == "zero"
    if not settings.has_trees:
        other = find_learner(settings.learner, task.schema.names)
        other = other if trees.monotone is None else other.monotone(trees.monotone, terms)
        return Method(
            loss, other, Even(step) if other.trains_one_model else step, sampler, from_zero
        )
    if settings.linear_leaves and settings.step == "leaf_search" and loss.has_hessian:
        step.uses_hessian = True  # slopes that ignore the curvature overshoot
    if step.uses_hessian or (settings.linear_leaves and loss.curvature == "weights"):
        trees = replace(trees, leaf_bound=loss.largest_step / (rate * loss.newton_factor or 1))
    has_vectors = settings.vector_leaves and outputs > 1
    if not settings.linear_leaves:
        return Method(loss, TreeLearner(trees, has_vectors), step, sampler, from_zero)
    is_exponent = link.is_positive or "log" in link.parts or task.name == "survival"
    plan = settings.date_plan or {}
    dates = [task.schema.names.index(name) for name, parts in plan.items() if "value" in parts]
    learner = LinearLeafLearner(trees, has_vectors, is_exponent, dates)
    return Method(loss, learner, step, sampler, from_zero)


def _tree_settings(settings: Settings) -> TreeSettings:
    leaves, depth = settings.max_leaves or limits.LEAVES, settings.max_depth
    if settings.growth == "symmetric" and settings.has_trees:
        depth = depth or (leaves - 1).bit_length()
    return TreeSettings(
        growth=settings.growth,
        max_leaves=leaves,
        max_depth=depth,
        min_samples_leaf=settings.min_samples_leaf,
        min_split_gain=settings.min_split_gain,
        reg_lambda=settings.reg_lambda,
        reg_alpha=settings.reg_alpha,
        max_bins=settings.max_bins,
        colsample=settings.colsample,
        split_noise=settings.split_noise,
        monotone=monotone_signs(settings.monotone_constraints, settings.task.schema),
        interactions=interaction_groups(settings.interaction_constraints, settings.task.schema),
    )


def monotone_signs(given: Any, schema: Schema) -> Array | None:
    """-1, 0 or 1 for each column; None if nothing is constrained."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        if np.ndim(given) != 1 or len(given) != len(schema.columns):
            raise ValueError(
                "monotone_constraints must be a dict such as {'price': -1}, or a list with one "
                f"entry for each of the {len(schema.columns)} columns; got {given!r}"
            )
        given = dict(zip(schema.names, given, strict=True))
    signs = np.zeros(len(schema.columns), np.int64)
    for column, sign in given.items():
        position = schema.position(column, "monotone_constraints")
        name = schema.names[position]
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints gives {name!r} {sign!r}: use -1, 0 or 1")
        if sign and schema.levels[position]:
            raise ValueError(
                f"monotone_constraints names {name!r}, whose categories have no order: "
                "give it as an ordered categorical that is not in categorical_features"
            )
        signs[position] = sign
    return signs if signs.any() else None


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | range | np.ndarray)


def interaction_groups(given: Any, schema: Schema) -> Array | None:
    """Return flags shaped (groups, columns). Columns that no group names form one more group."""
    if given is None:
        return None
    if not _is_collection(given) or not all(map(_is_collection, given)):
        raise ValueError(
            "interaction_constraints must be a list of groups of columns, such as "
            f"[['age', 'income'], ['region']]; got {given!r}"
        )
    groups = np.zeros((len(given) + 1, len(schema.columns)), bool)
    for group, columns in zip(groups, given, strict=False):
        group[[schema.position(column, "interaction_constraints") for column in columns]] = True
    groups[-1] = ~groups.any(axis=0)
    return groups if len(given) else None
