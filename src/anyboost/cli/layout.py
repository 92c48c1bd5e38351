"""What a model expects of a file: its features, their kinds, and the roles of other columns."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from anyboost.cli.cells.column import Reading


@dataclass(frozen=True)
class Roles:
    """The names of the columns that are not features."""

    target: str | None = None
    weight: str | None = None
    offset: str | None = None
    qid: str | None = None
    groups: str | None = None

    def named(self) -> dict[str, str]:
        return {role: name for role, name in asdict(self).items() if name is not None}


@dataclass(frozen=True)
class Layout:
    task: str
    #: The features in order. Those of a model fitted on a matrix are not `named`.
    features: dict[str, Reading]
    named: bool = True
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    classes: Any = None
    needs_offset: bool = False
    # The rest is known only of a model that the command trained.
    roles: Roles = Roles()
    role_readings: dict[str, Reading] = field(default_factory=dict)
    separator: str | None = None
    missing: tuple[str, ...] = ()
    first_index: int | None = None

    def roles_for_scoring(self, given: Roles, has_pairs: bool = False) -> Roles:
        """The roles of training, except where others are given. Pairs stand in for a target."""
        if (given.qid or has_pairs) and self.task != "ranking":
            raise ValueError(f"--qid and --pairs are for ranking, but this model does {self.task}")
        roles = replace(Roles(**self.roles.named() | given.named()), groups=None)
        if has_pairs:
            return replace(roles, target=None, qid=None)
        if roles.target is None:
            raise ValueError("a score needs the true values; name their column with --target")
        return roles

    def notes(self) -> dict[str, Any]:
        """What is saved with the model, beyond its own schema."""
        spelt = {name: one for name, one in self.features.items() if one != Reading(one.kind)}
        return {
            "roles": self.roles.named(),
            "features": {name: asdict(one) for name, one in spelt.items()},
            "role_readings": {role: asdict(one) for role, one in self.role_readings.items()},
            "separator": self.separator,
            "missing": list(self.missing),
            "first_index": self.first_index,
        }


def layout_of(model: Any) -> Layout:
    notes, columns = model._notes, model._schema.columns
    qid = getattr(model, "qid_column_", None)
    try:
        spelt = {name: Reading(**one) for name, one in notes.get("features", {}).items()}
        return Layout(
            task=model._task,
            features={one.name: spelt.get(one.name, Reading(one.kind)) for one in columns},
            named=model._schema.named,
            levels={one.name: one.levels for one in columns if one.kind == "category"},
            classes=getattr(model, "classes_", None),
            needs_offset=model._used_offset,
            roles=Roles(**notes.get("roles", {"qid": qid if isinstance(qid, str) else None})),
            role_readings={
                role: Reading(**one) for role, one in notes.get("role_readings", {}).items()
            },
            separator=notes.get("separator"),
            missing=tuple(notes.get("missing", ())),
            first_index=notes.get("first_index"),
        )
    except (TypeError, AttributeError) as error:
        raise ValueError("the model's notes on its columns are damaged; train it again") from error


def quantile_levels(model: Any) -> np.ndarray:
    """The quantiles that a model predicts, if any."""
    if model._ensemble.link != "sorted":
        return np.empty(0)
    return np.atleast_1d(np.asarray(model._loss().level, dtype=float))
