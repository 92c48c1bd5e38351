"""Rows as an estimator takes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from anyboost.data.outcomes import BOUNDED, RIGHT_CENSORED
from anyboost.data.sources.source import Source, is_sparse, read
from anyboost.tasks.inputs import Inputs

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


def label_roles(names: Sequence[str]) -> dict[str, str]:
    """The roles of the columns of many labels. The first is the target, and the others follow."""
    return {f"label {n}" if n > 1 else "target": name for n, name in enumerate(names, 1)}


def labels_among(roles: Mapping[str, Any]) -> list[str]:
    """Those roles that `label_roles` made, in order."""
    others = [role for role in roles if role.startswith("label ")]
    return ["target", *others] if others else []


@dataclass(frozen=True)
class FileRows:
    X: Any
    target: Any = None
    weight: Any = None
    offset: Any = None
    qid: Any = None
    groups: Any = None
    position: Any = None
    event: Any = None
    censored: Any = None
    upper: Any = None
    entry: Any = None
    kept: pa.Table | None = None  # columns carried through as they were written
    lines: Any = None  # where each row starts in its file

    @classmethod
    def of_roles(cls, X: Any, values: dict[str, Any], **others: Any) -> Self:
        """From the values of each role. Many labels become one target of several columns."""
        if labels := labels_among(values):
            stacked = {"target": np.column_stack([values[role] for role in labels])}
            values = {role: cells for role, cells in values.items() if role not in labels} | stacked
        return cls(X, **values, **others)

    def __len__(self) -> int:
        return self.X.rows if isinstance(self.X, Source) else int(self.X.shape[0])

    @property
    def y(self) -> Any:
        """The target; in survival, with the columns that complete it."""
        entry = {} if self.entry is None else {"entry": self.entry}
        for role, names in OUTCOME_ROLES.items():
            if (values := getattr(self, role)) is not None:
                return pa.table(dict(zip(names, (self.target, values), strict=True)) | entry)
        return self.target

    def missing(self) -> dict[str, int] | None:
        """How many values each feature lacks, if the features have names."""
        if not isinstance(self.X, pa.Table | Source):
            return None
        source = read(self.X)
        return {name: source.column(at).null_count for at, name in enumerate(source.names or ())}

    def inputs(self, **extra: Any) -> Inputs:
        """Return the rows as a score takes them."""
        return Inputs(self.X, self.y, self.weight, self.offset, extra={"qid": self.qid} | extra)

    def fit_arguments(self) -> dict[str, Any]:
        arguments = {name: getattr(self, role) for role, name in ROLES.items()} | {"y": self.y}
        return {"X": self.X, "y": None} | {k: v for k, v in arguments.items() if v is not None}


def join_rows(batches: Iterable[FileRows]) -> FileRows:
    def join(parts: tuple[Any, ...]) -> Any:
        if parts[0] is None:
            return None
        if isinstance(parts[0], pa.Table):
            return pa.concat_tables(parts, promote_options="permissive")
        if is_sparse(parts[0]):
            import scipy.sparse

            return scipy.sparse.vstack(parts, "csr")
        return np.concatenate(parts)

    by_field = zip(*(vars(rows).values() for rows in batches), strict=True)
    return FileRows(*map(join, by_field))
