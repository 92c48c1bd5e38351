"""The features and the roles that a model expects of a file's columns, and the rows so read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from anyboost.data import outcomes, targets
from anyboost.data.outcomes import BOUNDED, RIGHT_CENSORED
from anyboost.data.schema.column import Column
from anyboost.data.spelling import Spelling
from anyboost.io.file import loosely
from anyboost.model.model import Model
from anyboost.utils.text import quoted

_USUAL_ROLES = {"ranking": {"qid": "qid"}, "survival": {"target": "time", "event": "event"}}
#: The roles of the columns that are not features, each with its argument of `fit`.
ROLES = {
    "target": "y",
    "weight": "sample_weight",
    "offset": "offset",
    "qid": "qid",
    "groups": "groups",
    "position": "position",
}
#: The roles that make a survival target of the target's column, with the names of the two in `y`.
OUTCOME_ROLES = {"event": RIGHT_CENSORED, "censored": ("time", "censored"), "upper": BOUNDED}


@dataclass(frozen=True)
class Layout:
    task: str
    #: The features in order, each with a spelling. Those of a matrix are not `named`.
    features: dict[str, Column]
    named: bool = True
    classes: Any = None
    needs_offset: bool = False
    # The rest is known only of a model that the command trained.
    roles: dict[str, str] = field(default_factory=dict)  # column names, by the keys of `ROLES`
    role_spellings: dict[str, Spelling] = field(default_factory=dict)
    separator: str | None = None
    missing: tuple[str, ...] = ()
    first_index: int | None = None
    needs_weight: bool = False  # a later file need not have the weights of training

    def find(self, typed: str) -> str | None:
        """Return the feature of exactly this name or, failing that, of nearly this name."""
        near = (name for name in self.features if loosely(name) == loosely(typed))
        return typed if typed in self.features else next(near, None)

    def listed(self, texts: Sequence[str]) -> list[str]:
        """Return the features that a flag names, whether repeated or with commas between."""
        names = (part for one in texts for part in ([one] if self.find(one) else one.split(",")))
        return list(filter(None, map(self.find, names)))

    @property
    def labels(self) -> list[str]:
        """Return the columns of many labels, in order."""
        return [self.roles[role] for role in labels_among(self.roles)]

    @property
    def is_matrix(self) -> bool:
        """Whether the features are unnamed numbers."""
        return not self.named and all(one.kind == "number" for one in self.features.values())

    def without(self, *unused: str) -> Self:
        roles = {role: name for role, name in self.roles.items() if role not in unused}
        return replace(self, roles=roles)

    def overridden(self, roles: dict[str, str]) -> Self:
        """Return the layout with these roles instead. A survival outcome replaces any other."""
        base = self.without(*OUTCOME_ROLES) if roles.keys() & OUTCOME_ROLES else self
        is_new = roles.get("weight") not in (None, self.roles.get("weight"))
        return replace(self, roles=base.roles | roles, needs_weight=is_new)

    def notes(self) -> dict[str, Any]:
        """Return what is saved with the model, beyond its schema."""
        return {
            "roles": self.roles,
            "role_readings": {role: one.to_json() for role, one in self.role_spellings.items()},
            "separator": self.separator,
            "missing": list(self.missing),
            "first_index": self.first_index,
        }


def given_roles(labels: str | None = None, **names: str | None) -> dict[str, str]:
    """Return the roles that flags name. `labels` has several columns' names, between commas."""
    roles = {role: name for role, name in names.items() if name is not None}
    if (event := roles.get("event")) and outcomes.flag_meaning(event) == "censored":
        raise ValueError(
            f"--event names {quoted(event)}, which reads as the rows that had no event: give it as "
            "--censored, or rename it"
        )
    if labels is None:
        return roles
    listed = labels.split(",")
    if "target" in roles or not 1 < len(listed) == len(set(listed)):
        raise ValueError("--labels takes two or more different columns, in place of --target")
    return label_roles(listed) | roles


def label_names(model: Model) -> Sequence[str]:
    """Return the names of a model's many labels, if it knows them."""
    return layout_of(model).labels or model.target_names or ()


def match_labels(model: Model, roles: dict[str, str]) -> dict[str, str]:
    """Return the roles, with the columns of many labels in the order of the model's own.

    Columns whose names are all new stand for the model's labels in the order given.
    """
    if not model.link.is_multilabel:
        return roles
    wanted, names = label_names(model), [roles[role] for role in labels_among(roles)]
    if {*names} & {*wanted}:
        names = targets.match_columns(np.array([names]), names, wanted, "--labels")[0].tolist()
    return roles | label_roles(names if "target" in roles else wanted)


def scoring_layout(model: Model, flags: dict[str, Any], has_pairs: bool = False) -> Layout:
    """Return the roles of training, unless flags name others. Pairs stand in for a target."""
    named, trained, task = match_labels(model, given_roles(**flags)), layout_of(model), model.task
    if (named.get("qid") or has_pairs) and task != "ranking":
        raise ValueError(f"--qid and --pairs are for ranking, but this model does {task}")
    if named.keys() & {*OUTCOME_ROLES, "entry"} and task != "survival":
        raise ValueError(
            f"--entry, --censored, --event and --upper are for survival, not for {task}"
        )
    usual = replace(trained, roles=_USUAL_ROLES.get(task, {}))
    layout = usual.overridden(trained.roles).overridden(named)
    if "target" not in layout.roles and not has_pairs:
        raise ValueError("a score needs the true values; name their column with --target")
    outputs = len(model.ensemble.base)
    if model.link.is_multilabel and len(layout.labels) != outputs:
        raise ValueError(f"name the columns of the {outputs} labels with --labels")
    has_several_targets = outputs > (len(model.quantiles) or 1) and not model.link.has_one_target
    if task == "regression" and has_several_targets:
        raise ValueError("the model predicts several targets; score it in Python")
    return layout.without("groups", *("target", "qid") * has_pairs)


def layout_of(model: Model) -> Layout:
    notes, schema, qid = model.notes, model.schema, model.query_column and model.query_column.name
    try:
        # Version 1 of the model file has the features' spellings in the notes, not in the schema.
        spelt, roles = notes.get("features", {}), notes.get("role_readings", {})
        return Layout(
            task=model.task,
            features={
                c.name: replace(c, spelling=c.spelling or Spelling.from_json(spelt.get(c.name, {})))
                for c in schema.columns
            },
            named=schema.named,
            classes=model.classes,
            needs_offset=model.needs_offset,
            roles=dict(notes.get("roles", {"qid": qid} if isinstance(qid, str) else {})),
            role_spellings={role: Spelling.from_json(one) for role, one in roles.items()},
            separator=notes.get("separator"),
            missing=tuple(map(str, notes.get("missing", ()))),
            first_index=notes.get("first_index"),
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError("the model's notes on its columns are damaged; train it again") from error


def label_roles(names: Sequence[str]) -> dict[str, str]:
    """Return the roles of the columns of many labels. The first of them is the target."""
    return {f"label {n}" if n > 1 else "target": name for n, name in enumerate(names, 1)}


def labels_among(roles: Mapping[str, Any]) -> list[str]:
    """Return the roles that `label_roles` made, in order."""
    others = [role for role in roles if role.startswith("label ")]
    return ["target", *others] if others else []
