"""The arguments of `fit`, gathered for the training rows and for each validation set."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.data import queries, targets
from anyboost.data.errors import DataError
from anyboost.data.schema import find_column
from anyboost.data.sources.source import Source, check_unique, is_sparse, library_of, read
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

#: The arguments beside X that have a value for each row, or name a column of X.
BY_ROW = ("y", "sample_weight", "offset", "exposure", "groups")


@dataclass(frozen=True)
class Inputs:
    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    extra: dict[str, Any] = field(default_factory=dict)  # what only one estimator takes
    layout: Array | None = None  # on a cluster, each row's place in the whole data
    exposure: Any = None

    def read(self) -> "Inputs":
        """Return the inputs with X as a `Source`, less any columns that other arguments name.

        A list of names stands for several columns, unless it has one entry for each row.
        """
        source = read(self.X)
        names = [str(name) for name in source.names or ()]
        named, taken = dict[str, Any](), set[int]()
        for argument in BY_ROW:
            value = getattr(self, argument)
            is_list = isinstance(value, list | tuple) and 0 < len(value) != source.rows
            is_list = is_list and isinstance(value[0], str) and value[0] in names
            if not (is_list or isinstance(value, str)):
                continue
            if not names:
                raise ValueError(f"{argument} is {value!r}, but X has no names: give the values")
            listed = value if is_list else [value]
            check_unique([name for name in names if name in listed])
            positions = [find_column(names, name, argument) for name in listed]
            columns = {names[position]: source.values(position) for position in positions}
            named[argument] = pa.table(columns) if is_list else columns[value]
            is_target = argument == "y" and not is_list
            if is_target and targets.declared_order(column := source.column(*positions)):
                named[argument] = column  # whose values alone would lose that order
            taken.update(positions)
        if taken and queries.names_column(qid := self.extra.get("qid")):
            position = find_column(names, qid, "qid")
            taken.discard(position)  # ranking takes it out itself
            named["extra"] = self.extra | {"qid": names[position]}  # as positions now change
        if len(taken) == source.width:
            raise ValueError(f"X holds nothing but {listing(names)}: add some features")
        others = [position for position in range(source.width) if position not in taken]
        return replace(self, X=source.select(others) if taken else source, **named)

    def with_columns_of(self, training: "Inputs") -> "Inputs":
        """Give validation rows with no offset or exposure the columns that training named."""
        if self.offset is not None or self.exposure is not None:
            return self
        given = training.offset, training.exposure
        offset, exposure = (name if isinstance(name, str) else None for name in given)
        return replace(self, offset=offset, exposure=exposure)

    def warn_if_shuffled(self) -> None:
        """Warn where pandas would have matched the rows by their index, as its users may expect."""
        by_row = {name: getattr(self, name) for name in BY_ROW}
        by_row |= {name: self.extra.get(name) for name in ("qid", "position")}
        for name, values in by_row.items():
            if not (_has_index(self.X) and _has_index(values)):
                continue
            index = self.X.index
            is_other = not index.equals(values.index)
            if is_other and index.is_unique and index.isin(values.index).all():
                warn_only(
                    f"{name} has the index of X in another order, but rows are matched by "
                    f"position: pass {name}.loc[X.index] to match by index, or {name}.to_numpy() "
                    "if the order is right"
                )


@dataclass(frozen=True)
class Checked:
    """Inputs of the right shapes, from which rows can be dropped."""

    source: Source
    y: Array
    weight: Array | None
    offset: Array | None
    exposure: Array | None
    group_keys: Array | None
    kept: Array | None = None  # which of the user's rows these are; None for all
    class_order: Sequence[Any] = ()  # that y declares
    target_names: tuple[str, ...] = ()  # of y's columns, if it has several
    offset_names: tuple[str, ...] = ()
    class_factors: Array | None = None  # by which class weights have multiplied `weight`

    @property
    def rows(self) -> Array | None:
        return None if self.kept is None else self.kept.nonzero()[0]

    def without_zero_weights(self, parallel: ParallelContext) -> "Checked":
        weighted = len(self.y) if self.weight is None else np.count_nonzero(self.weight)
        if not parallel.count(weighted):
            raise ValueError("every sample weight is zero: give some rows a positive weight")
        if self.weight is None or self.weight.all():
            return self
        keep = kept = self.weight > 0
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = keep
        names = "y", "weight", "offset", "exposure", "group_keys"
        arrays = {name: getattr(self, name) for name in names}
        taken: dict[str, Any] = {n: array[keep] for n, array in arrays.items() if array is not None}
        return replace(self, source=self.source.take(keep), kept=kept, **taken)


def check_inputs(
    inputs: Inputs,
    several_targets: bool,
    many_labels: bool = False,
    target_names: Sequence[str] | None = None,
) -> Checked:
    """Check the shapes. If y's columns have names, they are put in the order of `target_names`."""
    inputs = inputs.read()
    source, rows = inputs.X, inputs.X.rows
    has_labels = many_labels and _has_columns(inputs.y)
    dense = inputs.y.toarray() if has_labels and is_sparse(inputs.y) else inputs.y
    y = targets.as_array(dense, "y", rows, table=several_targets or has_labels)
    names = targets.column_names(inputs.y)
    y = targets.match_columns(y, names, target_names or (), "y")
    weight = targets.as_weights(inputs.sample_weight, rows)
    group_keys = None
    if inputs.groups is not None:
        group_keys = targets.group_keys(targets.as_array(inputs.groups, "groups", rows), "groups")
    offset, order = targets.as_offset(inputs.offset, rows), targets.declared_order(inputs.y)
    offset_names = targets.column_names(inputs.offset)
    exposure = targets.as_exposure(inputs.exposure, rows)
    return Checked(
        source, y, weight, offset, exposure, group_keys, None, order, names, offset_names
    )


def _has_index(values: Any) -> bool:
    """Return whether `values` is a pandas frame or series. Dask's have `iloc` too."""
    return library_of(values) == "pandas" and hasattr(values, "iloc")


def _has_columns(y: Any) -> bool:
    """Return whether `y` has two or more columns."""
    if targets.column_names(y):
        return True
    shape = np.shape(y) if hasattr(y, "shape") else np.asarray(y, object).shape
    return len(shape) == 2 and shape[1] > 1


def validation_inputs(X_val: Any, y_val: Any, eval_set: Any) -> list[Inputs]:
    """Return the validation sets. Each of `eval_set` is (X, y), (X, y, weights) or a dict."""
    if (X_val is None) != (y_val is None):
        raise ValueError("X_val and y_val go together: give both or neither")
    entries = [] if eval_set is None else eval_set
    if isinstance(entries, dict) or not all(isinstance(e, tuple | list | dict) for e in entries):
        entries = [entries]
    sets = []
    for entry in [*entries, *([] if X_val is None else [(X_val, y_val)])]:
        if isinstance(entry, dict) and "X" in entry:
            rest = dict(entry)
            names = "X", "y", "sample_weight", "offset", "exposure"
            sets.append(Inputs(**{name: rest.pop(name, None) for name in names}, extra=rest))
        elif isinstance(entry, tuple | list) and len(entry) in (2, 3):
            sets.append(Inputs(*entry))
        else:
            raise ValueError("eval_set must be a list of (X, y) pairs, or of dicts with X and y")
    return sets


def validation_with_queries(
    X_val: Any, y_val: Any, qid_val: Any, eval_set: Any, eval_qid: Any
) -> list[Inputs]:
    """Return the validation sets of a ranker, each with its qid."""
    listed, single = validation_inputs(None, None, eval_set), validation_inputs(X_val, y_val, None)
    if qid_val is not None and not single:
        raise ValueError("qid_val goes with X_val and y_val: give them too")
    eval_qid = [None] * len(listed) if eval_qid is None else eval_qid
    if not isinstance(eval_qid, list | tuple) or len(eval_qid) != len(listed):
        raise ValueError("eval_qid must be a list with one qid for each entry of eval_set")
    return [
        inputs
        if inputs.extra.get("qid") is not None
        else replace(inputs, extra=inputs.extra | {"qid": qid})
        for inputs, qid in zip(listed + single, [*eval_qid, qid_val], strict=False)
    ]


@contextlib.contextmanager
def rows_numbered_by(places: Array | None) -> Iterator[None]:
    """Make a complaint about one of this shard's rows give its place in the whole data."""
    try:
        yield
    except DataError as error:
        if error.row is not None and places is not None and error.row < len(places):
            error.row = int(places[error.row])
        raise
