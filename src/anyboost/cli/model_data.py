"""Read a file as a model's data: the model decides what each column is."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.cli.cells.categories import Levels
from anyboost.cli.cells.column import Cells, Reading
from anyboost.cli.cells.interpreter import Interpreter
from anyboost.cli.files import Batch, Source, open_source, svmlight
from anyboost.cli.layout import Layout, Roles
from anyboost.cli.messages import counted, listing, quoted, warn
from anyboost.cli.options import FileOptions
from anyboost.cli.rows import Rows, read_known_classes, read_role

_NUMBER = Reading("number")


def read_model_data(layout: Layout, data: str, options: FileOptions, roles: Roles) -> Rows:
    """The whole of a file, as the data of the model that `layout_of(model)` describes."""
    with open_model_data(layout, data, options, roles) as reader:
        return Rows.joined(list(reader.batches()))


@contextmanager
def open_model_data(
    layout: Layout, data: str, options: FileOptions, roles: Roles, keep: Sequence[str] = ()
) -> Iterator["ModelData"]:
    """The same, to be read a batch at a time."""
    if layout.needs_offset and roles.offset is None:
        raise ValueError("the model was fitted with an offset; name its column with --offset")
    options = replace(options, missing=[*layout.missing, *(options.missing or ())])
    wanted = [*(layout.features if layout.named else ()), *roles.named().values(), *keep]
    with open_source(data, options, wanted) as source:
        yield ModelData(layout, source, options, roles, keep)


class ModelData:
    def __init__(
        self,
        layout: Layout,
        source: Source,
        options: FileOptions,
        roles: Roles,
        keep: Sequence[str],
    ) -> None:
        self.source = source
        self._layout = layout
        self._interpreter = Interpreter(source, options, source.separator == layout.separator)
        if roles.weight and roles.weight == layout.roles.weight and not source.find(roles.weight):
            warn(f"{source.label} has no column {quoted(roles.weight)}, so its rows weigh the same")
            roles = replace(roles, weight=None)
        self._roles = {
            role: role_position(source, role, name) for role, name in roles.named().items()
        }
        self._kept = [source.position(name, "--keep") for name in source.listed(keep, "--keep")]
        self._features = {} if source.sparse else self._feature_positions()
        self._levels = {name: Levels(levels) for name, levels in layout.levels.items()}
        self._first_index = layout.first_index
        self._warned: set[str] = set()

    def batches(self) -> Iterator[Rows]:
        rows_before, empty = 0, set(self._features)
        for batch in self.source.batches():
            rows = self._rows(batch, rows_before)
            rows_before += len(rows)
            if isinstance(rows.X, pa.Table):
                empty = {name for name in empty if rows.X[name].null_count == len(rows)}
            else:
                empty = set()
            yield rows
        if empty and rows_before >= 20:
            self._warn_once("", f"{self.source.label} has no values in {listing(sorted(empty))}")

    def _feature_positions(self) -> dict[str, int]:
        source, layout = self.source, self._layout
        if layout.named:
            if absent := [name for name in layout.features if not source.find(name)]:
                raise source.lacks(absent, "the model needs it")
            positions = {name: source.position(name, "") for name in layout.features}
            for name, position in positions.items():
                other = source.names[position]
                if other != name and other in positions:
                    raise source.lacks([name], "the model needs it")
            return positions
        spoken_for = {*self._roles.values(), *self._kept}
        free = [i for i, name in enumerate(source.names) if name and i not in spoken_for]
        if len(free) != len(layout.features):
            raise ValueError(
                f"the model was fitted without column names, on {len(layout.features):,} columns, "
                f"but {source.label} has {len(free):,}; give it those columns in the same order"
            )
        names = [source.names[position] for position in free]
        numbered = names == [str(position) for position in range(len(names))]
        if not numbered and all(re.fullmatch(r"[-+\d.,eE]*\d", name) for name in names):
            raise ValueError(f"{source.label} starts with numbers; add a first row of column names")
        return dict(zip(layout.features, free, strict=True))

    def _rows(self, batch: Batch, rows_before: int) -> Rows:
        layout, interpreter = self._layout, self._interpreter
        features, roles = (
            {key: interpreter.cells(batch.table, i, rows_before) for key, i in positions.items()}
            for positions in (self._features, self._roles)
        )
        numbers = [
            cells for name, cells in features.items() if layout.features[name].kind == "number"
        ]
        if "target" in roles and layout.classes is None:
            numbers.append(roles["target"])
        interpreter.survey(numbers)
        if self.source.sparse:
            X = self._from_matrix(batch.matrix)
        else:
            X = pa.table({name: self._feature(name, cells) for name, cells in features.items()})
            if not layout.named and all(one.kind == "number" for one in layout.features.values()):
                X = np.column_stack([one.cast(pa.float64(), safe=False) for one in X.columns])
        kept = batch.table.select(self._kept).rename_columns(
            [self.source.names[position] for position in self._kept]
        )
        return Rows(
            X, kept=kept, **{role: self._role(role, cells) for role, cells in roles.items()}
        )

    def _feature(self, name: str, cells: Cells) -> pa.Array:
        if name not in self._levels:
            return self._interpreter.values(cells, self._layout.features[name])
        values, unseen = self._levels[name].match(cells.text())
        if unseen:
            shown = listing(unseen, 3)
            self._warn_once(name, f"{cells.place} has values absent or rare in training: {shown}")
        return values.dictionary_encode()

    def _role(self, role: str, cells: Cells) -> np.ndarray:
        layout = self._layout
        expected = layout.role_readings.get(role, _NUMBER)
        if role == "target" and layout.classes is not None:
            return read_known_classes(cells, self._interpreter, expected, layout.classes)
        return read_role(role, cells, self._interpreter, expected)

    def _from_matrix(self, matrix: Any) -> Any:
        layout, label = self._layout, self.source.label
        if layout.named:
            indices = [re.fullmatch(r"\D*(\d+)", name) for name in layout.features]
            numbers = [int(index[1]) for index in indices if index]
            if layout.levels or len(set(numbers)) < len(indices):
                raise ValueError(
                    f"{label} is an svmlight file, which has no column names, but the model needs "
                    f"{listing(layout.features)}"
                )
            matrix.resize(matrix.shape[0], max(*numbers, matrix.shape[1]) + 1)
            return pa.table(list(matrix[:, numbers].toarray().T), list(layout.features))
        if self._first_index is None:
            self._first_index = first_index(matrix)
        end = self._first_index + len(layout.features)
        outside = matrix.indices[(matrix.indices < self._first_index) | (matrix.indices >= end)]
        if len(outside):
            if outside.min() < self._first_index:
                raise ValueError(f"{label} numbers its features from 0, but the model's start at 1")
            self._warn_once(
                "",
                f"{label}: left out {counted(len(outside), 'value')} of features past the model's "
                f"last, such as {quoted(outside[0])}",
            )
        matrix.resize(matrix.shape[0], end)
        return matrix[:, self._first_index :]

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warn(message)


def first_index(matrix: Any) -> int:
    """The number of an svmlight file's first feature: 1 by the standard, but some start at 0."""
    return int((matrix.indices != 0).all())


def role_position(source: Source, role: str, name: str) -> int:
    if source.sparse and role == "qid" and svmlight.QUERY not in source.names:
        raise ValueError(f"{source.label} has neither qid: fields nor a .query file beside it")
    if source.sparse and role in ("target", "qid") and not source.find(name):
        name = svmlight.TARGET if role == "target" else svmlight.QUERY
    return source.position(name, f"--{role}")
