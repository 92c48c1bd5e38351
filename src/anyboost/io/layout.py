"""What a model expects of a file: its features, and the roles of other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from anyboost.data.schema.column import Column
from anyboost.data.spelling import Spelling
from anyboost.io.file import loosely
from anyboost.io.rows import OUTCOME_ROLES, label_roles
from anyboost.model.model import Model

_USUAL_ROLES = {"ranking": {"qid": "qid"}, "survival": {"target": "time", "event": "event"}}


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
    weight_is_optional: bool = True  # a later file need not have the weights of training

    def find(self, typed: str) -> str | None:
        """The feature of exactly this name or, failing that, of nearly this name."""
        near = (name for name in self.features if loosely(name) == loosely(typed))
        return typed if typed in self.features else next(near, None)

    def listed(self, given: Sequence[str]) -> list[str]:
        """The features among the names given to a flag, repeated or with commas between."""
        names = (part for one in given for part in ([one] if self.find(one) else one.split(",")))
        return list(filter(None, map(self.find, names)))

    def with_roles(self, roles: dict[str, str]) -> Self:
        is_as_trained = roles.get("weight") == self.roles.get("weight")
        return replace(self, roles=roles, weight_is_optional=is_as_trained)

    def for_scoring(self, has_pairs: bool = False, **given: str | None) -> Self:
        """With the roles of training, unless others are given. Pairs stand in for a target."""
        if (given.get("qid") or has_pairs) and self.task != "ranking":
            raise ValueError(f"--qid and --pairs are for ranking, but this model does {self.task}")
        named = given_roles(**given)
        if named.keys() & {*OUTCOME_ROLES, "entry"} and self.task != "survival":
            raise ValueError(
                f"--entry, --censored, --event and --upper are for survival, not for {self.task}"
            )
        roles = _USUAL_ROLES.get(self.task, {}) | self.roles | named
        outcomes = [role for role in (*named, *self.roles, *roles) if role in OUTCOME_ROLES]
        roles = {
            role: name for role, name in roles.items() if role not in {*outcomes} - {*outcomes[:1]}
        }
        if "target" not in roles and not has_pairs:
            raise ValueError("a score needs the true values; name their column with --target")
        unused = ("groups", "target", "qid") if has_pairs else ("groups",)
        return self.with_roles({role: name for role, name in roles.items() if role not in unused})

    def notes(self) -> dict[str, Any]:
        """What is saved with the model, beyond its schema."""
        return {
            "roles": self.roles,
            "role_readings": {role: one.to_json() for role, one in self.role_spellings.items()},
            "separator": self.separator,
            "missing": list(self.missing),
            "first_index": self.first_index,
        }


def given_roles(labels: str | None = None, **names: str | None) -> dict[str, str]:
    """`labels` has the names of several columns, between commas."""
    roles = {role: name for role, name in names.items() if name is not None}
    if labels is None:
        return roles
    listed = labels.split(",")
    if "target" in roles or not 1 < len(listed) == len(set(listed)):
        raise ValueError("--labels takes two or more different columns, in place of --target")
    return label_roles(listed) | roles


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
