"""Read a training file: here the cells decide what each column is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells import inference
from anyboost.cli.cells.categories import distinct, new_levels
from anyboost.cli.cells.column import Cells, Reading
from anyboost.cli.cells.interpreter import Interpreter, StrayCell
from anyboost.cli.cells.text import Place
from anyboost.cli.files import Source, open_source, svmlight
from anyboost.cli.layout import Layout, Roles
from anyboost.cli.messages import counted, listing, quoted, warn
from anyboost.cli.model_data import first_index, role_position
from anyboost.cli.options import FileOptions
from anyboost.cli.rows import Rows, read_role, require_all

_MOST_NUMBERED_CLASSES = 20
_NUMBER = Reading("number")


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns."""

    roles: Roles
    task: str | None = None
    #: Which flag chose the task.
    reason: str = "--task"
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    has_pairs: bool = False


@dataclass(frozen=True)
class TrainingData:
    rows: Any  # `Rows`, or their like on a cluster
    layout: Layout
    #: Why this task.
    reason: str
    #: The columns that are not used, and why.
    left_out: dict[str, str]


def read_training_data(data: str, options: FileOptions, choices: Choices) -> TrainingData:
    wanted = [*choices.roles.named().values(), *choices.categorical, *choices.numeric]
    with open_source(data, options, wanted) as source:
        return Reader(source, options, with_defaults(source, choices)).read()


def with_defaults(source: Source, choices: Choices) -> Choices:
    roles = choices.roles
    if source.sparse:
        roles = replace(roles, target=roles.target or svmlight.TARGET)
        if svmlight.QUERY in source.names and choices.task in (None, "ranking"):
            reason = choices.reason if choices.task else "the file has queries"
            choices = replace(choices, task="ranking", reason=reason)
            roles = replace(roles, qid=svmlight.QUERY)
        if choices.ignore or choices.categorical or choices.numeric:
            raise ValueError(
                f"{source.label} is an svmlight file, whose features are unnamed numbers; "
                "--ignore, --categorical and --numeric do not apply"
            )
    if roles.target is None and not choices.has_pairs:
        raise ValueError(
            f"name the column to predict with --target; {source.label} has {listing(source.names)}"
        )
    if choices.task == "ranking" and roles.qid is None and not choices.has_pairs:
        raise ValueError("ranking needs --qid, the column that says which query a row belongs to")
    return replace(choices, roles=roles)


class Reader:
    def __init__(self, source: Source, options: FileOptions, choices: Choices) -> None:
        self._source, self._options, self._choices = source, options, choices
        self._interpreter = Interpreter(source, options)
        self._roles = {
            role: role_position(source, role, name) for role, name in choices.roles.named().items()
        }
        for role, position in self._roles.items():
            if role != "target" and position == self._roles.get("target"):
                raise ValueError(f"--target and --{role} name the same column")
        self._ignored = self._positions(choices.ignore, "--ignore")
        self._forced = dict.fromkeys(
            self._positions(choices.categorical, "--categorical"), "category"
        )
        for position in self._positions(choices.numeric, "--numeric"):
            if self._forced.setdefault(position, "number") != "number":
                name = quoted(source.names[position])
                raise ValueError(f"{name} is given to both --categorical and --numeric")
        self._left_out: dict[str, str] = {}

    def _positions(self, names: Sequence[str], flag: str) -> set[int]:
        return {
            position
            for name in self._source.listed(names, flag)
            for position in self._source.find(name)
        }

    def read(self) -> TrainingData:
        source, interpreter = self._source, self._interpreter
        batch = source.whole()
        roles = {role: interpreter.cells(batch.table, i) for role, i in self._roles.items()}
        features = {} if source.sparse else self._feature_cells(batch.table)
        kinds = {name: self._kind(cells) for name, cells in features.items()}
        target_kind = self._target_kind(roles["target"]) if "target" in roles else None
        numbers = [features[name] for name, kind in kinds.items() if kind == "number"]
        interpreter.survey([*numbers, roles["target"]] if target_kind == "number" else numbers)
        del numbers  # so that each column's text is freed once it is read

        task, reason, target = self._target(roles.get("target"), target_kind)
        others = {
            role: read_role(role, cells, interpreter, _NUMBER)
            for role, cells in roles.items()
            if role != "target"
        }
        layout = Layout(
            task,
            features={},
            classes=np.unique(target) if task == "classification" else None,
            roles=Roles(**{role: cells.place.column for role, cells in roles.items()}),
            role_readings={
                role: interpreter.settled.get(cells.place.column, _NUMBER)
                for role, cells in roles.items()
            },
            separator=source.separator,
            missing=tuple(self._options.missing or ()),
        )
        if source.sparse:
            first = first_index(batch.matrix)
            X = batch.matrix[:, first:]
            numbered = {f"x{position}": _NUMBER for position in range(X.shape[1])}
            layout = replace(layout, features=numbered, named=False, first_index=first)
        else:
            X = pa.table({name: self._feature(features.pop(name), kinds[name]) for name in kinds})
            layout = replace(
                layout,
                features={
                    name: interpreter.settled.get(name, Reading(kinds[name])) for name in kinds
                },
                levels={
                    name: tuple(distinct(X[name])) for name in kinds if kinds[name] == "category"
                },
            )
        return TrainingData(Rows(X, target, **others), layout, reason, self._left_out)

    def _feature_cells(self, table: pa.Table) -> dict[str, Cells]:
        source, features = self._source, {}
        for position, name in enumerate(source.names):
            if position in self._roles.values():
                continue
            cells = self._interpreter.cells(table, position)
            if position in self._ignored:
                self._left_out[name] = "ignored"
            elif _is_empty(cells):
                if name:
                    self._left_out[name] = "empty"
                    warn(f"{cells.place} has no values and is left out")
            elif not name:
                warn(f"{source.label}: column {position + 1} has no name and is left out")
            else:
                source.position(name, "")
                features[name] = cells
        if not features:
            raise ValueError(f"{source.label} has no columns left to learn from")
        return features

    def _kind(self, cells: Cells) -> str:
        forced = self._forced.get(self._source.position(cells.place.column, ""))
        return forced or inference.infer_kind(cells, self._options.date_format or ())

    def _feature(self, cells: Cells, kind: str) -> pa.Array:
        name = cells.place.column
        if kind == "category":
            values = new_levels(cells.text())
            inference.warn_of_near_twins(cells, values)
        else:
            try:
                values = self._interpreter.values(cells, Reading(kind))
            except StrayCell as error:
                raise ValueError(
                    f"{error} (or --categorical, if the column holds labels)"
                ) from error
        if inference.looks_like_row_id(name, values, kind):
            warn(f"{cells.place} looks like a row id, as no value repeats; --ignore leaves it out")
        return values.dictionary_encode() if kind == "category" else values

    def _target_kind(self, cells: Cells) -> str:
        if self._choices.task in ("regression", "ranking"):
            return "number"
        if self._choices.task == "classification" and not (cells.declared or cells.numbers.marks):
            return "category"
        kind = self._kind(cells)
        if kind in ("datetime", "duration") and not self._choices.task:
            raise ValueError(
                f"{cells.place} holds dates or times; to predict it, turn it into a number such as "
                "a count of days, or give --task classification"
            )
        return "number" if kind == "number" else "category"

    def _target(self, cells: Cells | None, kind: str | None) -> tuple[str, str, Any]:
        """The task, the reason for it, and the target's values."""
        task, reason = self._choices.task, self._choices.reason
        if cells is None:
            return "ranking", reason, None
        name = quoted(cells.place.column)
        if kind == "category":
            forced = self._forced.get(self._roles["target"])
            text = cells.text() if forced else new_levels(cells.text())
            require_all(cells, text.is_null(), "target")
            inference.warn_of_near_twins(cells, text)
            labels = cells.raw if cells.declared == "boolean" else text
            reason = reason if task else f"{name} holds labels"
            return "classification", reason, labels.to_numpy(zero_copy_only=False)
        gaps = self._choices.has_pairs
        values = read_role("target", cells, self._interpreter, _NUMBER, gaps)
        return self._numeric_target(cells.place, values)

    def _numeric_target(self, place: Place, values: np.ndarray) -> tuple[str, str, Any]:
        return numeric_target(place, values, len(values), self._choices)


def numeric_target(
    place: Place, values: np.ndarray, rows: int, choices: Choices
) -> tuple[str, str, Any]:
    """The task, the reason for it, and the values as that task takes them."""
    task, reason, count = choices.task, choices.reason, len(np.unique(values))
    whole = bool((values == np.round(values)).all() and np.abs(values).max() < 2**53)
    if task is None:
        few = count == 2 or (whole and 2 < count <= min(_MOST_NUMBERED_CLASSES, rows / 5))
        task = "classification" if few else "regression"
        kind = "different " + "whole " * whole + "number"
        reason = f"{quoted(place.column)} holds {counted(count, kind)}"
    if task != "classification":
        return task, reason, values
    if whole:
        return task, reason, values.astype(np.int64)
    if count > max(2, rows / 5):
        raise ValueError(
            f"{place} holds {count:,} different numbers, which are not classes; give "
            "--task regression"
        )
    return task, reason, pa.array(values).cast(pa.string()).to_numpy(zero_copy_only=False)


def _is_empty(cells: Cells) -> bool:
    if cells.declared:
        return bool(pc.all(cells.raw.is_null(nan_is_null=True)).as_py())
    return bool(cells.present.null_count == len(cells.present))
