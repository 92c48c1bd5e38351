"""The arguments of `fit`, gathered for the training rows and for each validation set."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

from anyboost.data import targets
from anyboost.data.source import Source, read
from anyboost.runtime.arrays import Array


@dataclass(frozen=True)
class Inputs:
    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    extra: dict[str, Any] = field(default_factory=dict)  # what only one estimator takes
    layout: Any = None  # on a cluster, where these rows lie in the whole; see `Team.number_rows`


@dataclass(frozen=True)
class Checked:
    """Inputs of the right shapes, from which rows can be dropped."""

    source: Source
    y: Array
    weight: Array | None
    offset: Array | None
    group_keys: Array | None
    kept: Array | None = None  # which of the user's rows these are; None for all

    @property
    def rows(self) -> Array | None:
        return None if self.kept is None else self.kept.nonzero()[0]

    def without_zero_weights(self) -> "Checked":
        if self.weight is None or self.weight.all():
            return self
        keep = kept = self.weight > 0
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = keep
        arrays = self.y, self.weight, self.offset, self.group_keys
        taken: list[Any] = [None if array is None else array[keep] for array in arrays]
        return replace(Checked(self.source.take(keep), *taken), kept=kept)


def check_inputs(inputs: Inputs, several_targets: bool) -> Checked:
    source = read(inputs.X)
    rows = source.rows
    y = targets.as_array(inputs.y, "y", rows, table=several_targets)
    weight = targets.as_weights(inputs.sample_weight, rows)
    for name in "y", "sample_weight", "offset", "groups":
        _warn_if_shuffled(inputs.X, getattr(inputs, name), name)
    group_keys = None
    if inputs.groups is not None:
        group_keys = targets.group_keys(targets.as_array(inputs.groups, "groups", rows), "groups")
    return Checked(source, y, weight, targets.as_offset(inputs.offset, rows), group_keys)


def _warn_if_shuffled(X: Any, values: Any, name: str) -> None:
    """pandas would match rows by their index, and its users may expect that here."""
    if not (hasattr(X, "iloc") and hasattr(values, "iloc")) or X.index.equals(values.index):
        return
    if X.index.is_unique and X.index.isin(values.index).all():
        warnings.warn(
            f"{name} has the index of X in another order, but rows are matched by position: pass "
            f"{name}.loc[X.index] to match by index, or {name}.to_numpy() if the order is right",
            stacklevel=2,
        )


def validation_inputs(X_val: Any, y_val: Any, eval_set: Any) -> list[Inputs]:
    """Each entry of `eval_set` is (X, y), (X, y, weights), or a dict of `fit`'s arguments."""
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val go together: give both or neither")
    entries = [] if eval_set is None else eval_set
    if isinstance(entries, dict) or not all(isinstance(e, tuple | list | dict) for e in entries):
        entries = [entries]
    found = []
    for entry in [*entries, *([] if X_val is None else [(X_val, y_val)])]:
        if isinstance(entry, dict) and "X" in entry:
            rest = dict(entry)
            given = [rest.pop(name, None) for name in ("X", "y", "sample_weight", "offset")]
            found.append(Inputs(*given, extra=rest))  # type: ignore[misc]
        elif isinstance(entry, tuple | list) and len(entry) in (2, 3):
            found.append(Inputs(*entry))
        else:
            raise ValueError("eval_set must be a list of (X, y) pairs, or of dicts with X and y")
    return found
