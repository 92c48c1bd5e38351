"""From parameters, with every "auto" already decided, to the parts of the loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.steps import STEPS
from anyboost.data import limits
from anyboost.data.schema import Schema
from anyboost.estimators.learners import is_tree, other_learner
from anyboost.learners.projected_trees import ProjectedTrees
from anyboost.learners.trees import Trees
from anyboost.losses.base import Objective
from anyboost.runtime.arrays import Array
from anyboost.tree.settings import TreeSettings

_TREE_PARAMETERS = (
    "min_samples_leaf", "min_split_gain", "reg_lambda", "reg_alpha", "max_bins", "colsample",
    "split_noise",
)  # fmt: skip


def build_method(params: dict[str, Any], loss: Objective, outputs: int, schema: Schema) -> Method:
    step = STEPS[params["step"]](params["learning_rate"])
    sampler, from_zero = Sampler(params["subsample"]), params["init"] == "zero"
    if not is_tree(params["learner"]):
        constraints = {
            "monotone_constraints": _monotone(params["monotone_constraints"], schema),
            "interaction_constraints": _interactions(params["interaction_constraints"], schema),
        }
        return Method(loss, other_learner(params | constraints, schema), step, sampler, from_zero)
    bound, loss.reg_lambda = np.inf, params["reg_lambda"]
    if step.uses_hessian:
        bound = loss.largest_step / (params["learning_rate"] * loss.newton_factor or 1)
    vectors = params["vector_leaves"] and outputs > 1
    learner = (ProjectedTrees if vectors else Trees)(
        tree_settings(params, schema, leaf_bound=bound)
    )
    if learner.settings.monotone is not None and loss.link == "softmax":
        raise ValueError("monotone_constraints have no meaning for more than two classes")
    statistics = params["column_pairs"] if params["target_statistics"] else None
    return Method(loss, learner, step, sampler, from_zero, statistics)


def tree_settings(params: dict[str, Any], schema: Schema, **others: Any) -> TreeSettings:
    """Parameters that an estimator does not have keep the settings' neutral defaults."""
    growth, depth = params.get("growth", "leafwise"), params.get("max_depth")
    leaves = params.get("max_leaves") or limits.LEAVES
    if growth == "symmetric":
        depth = depth or (leaves - 1).bit_length()
        if depth > limits.SYMMETRIC_DEPTH:
            raise ValueError(
                f"growth='symmetric' allows a max_depth of {limits.SYMMETRIC_DEPTH} at most: "
                "set one, or use growth='depthwise'"
            )
    return TreeSettings(
        growth=growth,
        max_leaves=int(leaves),
        max_depth=depth and int(depth),
        monotone=_monotone(params.get("monotone_constraints"), schema),
        interactions=_interactions(params.get("interaction_constraints"), schema),
        **{name: params[name] for name in _TREE_PARAMETERS if name in params},
        **others,
    )


def _monotone(given: Any, schema: Schema) -> Array | None:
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
                "give it as numbers"
            )
        signs[position] = sign
    return signs if signs.any() else None


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | range | np.ndarray)


def _interactions(given: Any, schema: Schema) -> Array | None:
    """Columns that no group names form one more group."""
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
