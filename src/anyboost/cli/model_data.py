"""The features and the roles that a model expects of a file's columns, and the rows so read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from anyboost.data import outcomes, targets
from anyboost.data.errors import DataError
from anyboost.data.outcomes import BOUNDED, RIGHT_CENSORED
from anyboost.data.schema.column import Column
from anyboost.data.schema.text import respelt
from anyboost.data.sources.source import Source, concatenate, read
from anyboost.data.sources.stored import Spool
from anyboost.data.spelling import Spelling
from anyboost.io import svmlight
from anyboost.io.file import ADD_HEADER, Batch, DataFile, loosely
from anyboost.io.options import ReadOptions
from anyboost.io.reader import CellReader, FileColumn, table_of
from anyboost.io.table import open_file
from anyboost.model.model import Model
from anyboost.model.offsets import lacking
from anyboost.tasks.inputs import Inputs
from anyboost.utils.text import counted, listing, quoted

#: The roles of the columns that are not features, each with its argument of `fit`.
ROLES = {
    "target": "y",
    "weight": "sample_weight",
    "offset": "offset",
    "exposure": "exposure",
    "qid": "qid",
    "groups": "groups",
    "position": "position",
}
#: The roles that make a survival target of the target's column, with the names of the two in `y`.
OUTCOME_ROLES = {"event": RIGHT_CENSORED, "censored": ("time", "censored"), "upper": BOUNDED}
OFFSET_ROLES = ("offset", "exposure")
Kept = Mapping[str, Sequence[str]]  # further columns to read, by the flag that names them
_PAIR_NAMES = ["winner", "loser"]


@dataclass(frozen=True)
class Layout:
    task: str
    #: The features in order, each with a spelling. Those of a matrix are not `named`.
    features: dict[str, Column]
    named: bool = True
    classes: Any = None
    offset_arguments: tuple[str, ...] = ()  # the `OFFSET_ROLES` that the model was fitted with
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

    def wanted(self, keep: Kept) -> list[str]:
        """Return the names by which to know a file's header."""
        return [
            *(self.features if self.named else ()),
            *self.roles.values(),
            *chain(*keep.values()),
        ]

    def without(self, *unused: str) -> Self:
        roles = {role: name for role, name in self.roles.items() if role not in unused}
        return replace(self, roles=roles)

    def overridden(self, roles: dict[str, str]) -> Self:
        """Return the layout with these roles instead.

        A survival outcome replaces any other, and so does an exposure an offset, or the reverse.
        """
        base = self.without(*OUTCOME_ROLES) if roles.keys() & OUTCOME_ROLES else self
        if (roles.keys() & OFFSET_ROLES) - {*self.roles, *self.offset_arguments}:
            base = base.without(*OFFSET_ROLES)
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
            offset_arguments=model.offset_arguments,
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


@dataclass(frozen=True)
class FileRows:
    """Some rows of a file, as the arguments of `fit`."""

    count: int
    gaps: Counter[str]  # how many values each feature lacks, unless they are a matrix
    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    exposure: Any = None
    qid: Any = None
    groups: Any = None
    position: Any = None
    kept: pa.Table | None = None  # columns carried through as they were written
    lines: Any = None  # where each row starts in its file

    @classmethod
    def of_roles(cls, X: Any, values: dict[str, Any], **fields: Any) -> Self:
        """Make rows from each role's values. Many labels, or an outcome, are several columns."""
        fields |= {name: values.get(role) for role, name in ROLES.items()}
        if labels := labels_among(values):
            fields["y"] = np.column_stack([values[role] for role in labels])
        if role := next((role for role in OUTCOME_ROLES if role in values), None):
            outcome = dict(zip(OUTCOME_ROLES[role], (values["target"], values[role]), strict=True))
            entry = {"entry": values["entry"]} if "entry" in values else {}
            fields["y"] = pa.table(outcome | entry)
        if not isinstance(X, pa.Table | Source):
            return cls(X.shape[0], Counter(), X, **fields)
        source = read(X)
        gaps = {name: source.column(at).null_count for at, name in enumerate(source.names or ())}
        return cls(source.rows, Counter(gaps), X, **fields)

    @property
    def offsets(self) -> dict[str, Any]:
        return {"offset": self.offset, "exposure": self.exposure}

    def inputs(self, **extra: Any) -> Inputs:
        """Return the rows as a score takes them."""
        extra["qid"] = self.qid
        return Inputs(self.X, self.y, self.sample_weight, extra=extra, **self.offsets)

    def fit_arguments(self) -> dict[str, Any]:
        names = [name for name in ROLES.values() if getattr(self, name) is not None]
        return {name: getattr(self, name) for name in ("X", "y", *names)}


def join_rows(batches: Iterable[FileRows]) -> FileRows:
    counts, gaps, *others = zip(*(vars(rows).values() for rows in batches), strict=True)
    return FileRows(sum(counts), sum(gaps, Counter()), *map(concatenate, others))


def read_model_data(layout: Layout, data: str, options: ReadOptions) -> FileRows:
    """Read all of a file. If it has several batches, their features go in a `Source` on disk."""
    with open_file(data, options, layout.wanted({})) as file:
        batches = ModelData(layout, file, {}).batches()
        first = list(islice(batches, 2))
        if len(first) < 2 or not isinstance(first[0].X, pa.Table):
            return join_rows(chain(first, batches))
        spool, names, others = Spool(), first[0].X.column_names, []
        for rows in chain(first, batches):
            for name in names:
                spool.append(name, rows.X[name])
            others.append(replace(rows, X=None))
    return replace(join_rows(others), X=read({name: spool.column(name) for name in names}))


@contextmanager
def locating(layout: Layout, rows: FileRows, data: str, valid: str | None = None) -> Iterator[None]:
    """Put any complaint about a row in terms of the file's columns and lines."""
    try:
        yield
    except DataError as error:
        names = {ROLES.get(role, role): name for role, name in layout.roles.items()}
        names |= {first: names["y"] for first, second in OUTCOME_ROLES.values() if second in names}
        error.column = error.column or names.get(error.argument or "")
        if error.column is None:
            raise
        path, lines = (valid, None) if error.in_validation else (data, rows.lines)
        raise error.locate("standard input" if path == "-" else str(path), 0, lines) from None


class ModelData:
    """Reads the layout's features and roles in batches, and copies the columns to `keep`."""

    def __init__(self, layout: Layout, file: DataFile, keep: Kept) -> None:
        roles = dict(layout.roles)
        if name := lacking(layout.offset_arguments, *map(roles.get, OFFSET_ROLES)):
            raise ValueError(f"the model was fitted with an {name}; name its column with --{name}")
        missing = [*layout.missing, *(file.options.missing or ())]
        file = replace(file, options=replace(file.options, missing=missing))
        self._file, self._layout, self._first_index = file, layout, layout.first_index
        self._reader = CellReader(file, file.separator == layout.separator)
        self._warned: set[str | None] = set()
        if "weight" in roles and not layout.needs_weight and not file.find(roles["weight"]):
            self._warn_once(roles.pop("weight"), "is absent, so its rows weigh the same")
        if "position" in roles and not file.find(roles["position"]):
            del roles["position"]  # its grades are then taken to be free of bias
        self._roles = role_positions(file, roles)
        self._keep, kept = keep, (at for flag in keep for at in file.listed(keep[flag], flag))
        self._kept = [file.position(file.names[at]) for at in dict.fromkeys(kept)]
        self._features = {} if file.sparse else self._feature_positions()

    def batches(self) -> Iterator[FileRows]:
        count, gaps = 0, Counter[str]()
        for batch in self._file.batches():
            with self._file.locating(batch):
                rows = self._rows(batch)
            count, gaps = count + rows.count, gaps + rows.gaps
            yield rows
        if count >= 20 and (empty := [name for name in self._features if gaps[name] == count]):
            self._warn_once(None, f"there are no values in {listing(sorted(empty), 12)}")

    def kept_values(self, rows: FileRows, flag: str) -> dict[str, Any]:
        """Return the kept columns that a flag names. A feature is read as it was in training."""
        assert rows.kept is not None
        file = replace(self._file, names=[self._file.names[at] for at in self._kept])
        columns, reader = {}, self._reader
        with file.locating(Batch(rows.kept, rows.lines)) as batch:
            for position in file.listed(self._keep[flag], flag):
                feature = self._layout.features.get(self._layout.find(file.names[position]) or "")
                spelling = feature.spelling if feature else None
                cells = CellReader(file).column(batch, position, spelling)
                kind = feature.kind if feature else reader.guess_kind(cells)
                if kind not in ("category", "ordinal"):
                    columns[cells.name] = reader.values(cells, kind, spelling)
                else:
                    columns[cells.name] = cells.raw if cells.declared else reader.new_levels(cells)
        return columns

    def _feature_positions(self) -> dict[str, int]:
        file, names = self._file, self._layout.features
        if self._layout.named:
            # A column that is exactly one feature cannot also stand for another, by a loose match.
            matches = {name: [file.names[i] for i in file.find(name)] for name in names}
            if absent := [n for n in names if all(x != n and x in names for x in matches[n])]:
                raise file.lacks(absent, "the model needs it")
            return {name: file.position(name) for name in names}
        spoken_for = {*self._roles.values(), *self._kept}
        free = [i for i, name in enumerate(file.names) if name and i not in spoken_for]
        if len(free) != len(names):
            raise ValueError(
                f"the model was fitted without column names, on {len(names):,} columns, but "
                f"{file.label} has {len(free):,}; give it those columns in the same order"
            )
        if file.lacks_header:
            raise ValueError(f"{file.label} starts with a row of data; {ADD_HEADER}")
        return dict(zip(names, free, strict=True))

    def _rows(self, batch: Batch) -> FileRows:
        layout, reader = self._layout, self._reader
        features = {
            name: reader.column(batch, position, layout.features[name].spelling)
            for name, position in self._features.items()
        }
        roles = {role: reader.column(batch, position) for role, position in self._roles.items()}
        numbers = [x for name, x in features.items() if layout.features[name].kind == "number"]
        if "target" in roles and layout.classes is None:
            numbers.append(roles["target"])
        reader.note_decimal_marks(numbers)
        if self._file.sparse:
            X = self._from_matrix(batch.matrix)
        else:
            values = {name: self._feature(name, cells) for name, cells in features.items()}
            X = table_of(values, layout.features)
            if layout.is_matrix:
                X = np.column_stack([one.cast(pa.float64(), safe=False) for one in X.columns])
        others = {role: self._role(role, cells) for role, cells in roles.items()}
        return FileRows.of_roles(X, others, kept=batch.table.select(self._kept), lines=batch.lines)

    def _feature(self, name: str, cells: FileColumn) -> pa.Array:
        column = self._layout.features[name]
        if column.empty:
            return pa.nulls(len(cells.raw), pa.float64())
        if not column.has_levels:
            return self._reader.values(cells, column.kind, column.spelling)
        values = respelt(cells.labels.cells, column.level_of).dictionary_encode()
        texts = values.dictionary.to_pylist()
        pairs = zip(texts, column.codes_of(texts), strict=True)
        unseen = [text for text, code in pairs if not code < len(column.levels)]
        if unseen and not (column.is_free_text or column.is_unused):
            problem = f"has values absent or rare in training: {listing(unseen, 3)}"
            self._warn_once(cells.name, problem)
        return cells.raw if cells.declared == column.kind == "ordinal" else values

    def _role(self, role: str, cells: FileColumn) -> np.ndarray:
        classes, spelling = self._layout.classes, self._layout.role_spellings.get(role)
        if role in labels_among(self._roles):
            return self._reader.role("label", cells, spelling)
        if role == "target" and classes is not None:
            return self._reader.known_classes(cells, classes, spelling)
        values = self._reader.role(
            role, cells, spelling, role == "target" and "upper" in self._roles
        )
        if role == "exposure":
            cells.reject(pa.array(values <= 0), "is not above 0", "an exposure must be")
        return values

    def _from_matrix(self, matrix: Any) -> Any:
        features, label = self._layout.features, self._file.label
        if self._layout.named:
            indices = [re.fullmatch(r"\D*(\d+)", name) for name in features]
            numbers = [int(index[1]) for index in indices if index]
            if any(one.has_levels for one in features.values()) or len(set(numbers)) < len(indices):
                raise ValueError(
                    f"{label} is an svmlight file, which has no column names, but the model needs "
                    f"{listing(features, 12)}"
                )
            matrix.resize(matrix.shape[0], max(*numbers, matrix.shape[1]) + 1)
            return pa.table(list(matrix[:, numbers].toarray().T), list(features))
        if self._first_index is None:
            self._first_index = svmlight.first_index(matrix)
        if (matrix.indices < self._first_index).any():
            raise ValueError(f"{label} numbers its features from 0, but the model's start at 1")
        end = self._first_index + len(features)
        if len(outside := matrix.indices[matrix.indices >= end]):
            lost = f"left out {counted(len(outside), 'value')} of features past the model's last"
            self._warn_once(None, f"{lost}, such as {quoted(str(outside[0]))}")
        matrix.resize(matrix.shape[0], end)
        return matrix[:, self._first_index :]

    def _warn_once(self, column: str | None, problem: str) -> None:
        if column not in self._warned:
            self._warned.add(column)
            template, file = "{column} {problem}" if column else "{problem}", self._file
            file.warn(DataError(template, column=column, problem=problem, file=file.label))


def role_positions(file: DataFile, roles: Mapping[str, str]) -> dict[str, int]:
    """Return each role's column. In svmlight, the target and the queries have fixed names."""
    if file.sparse and "qid" in roles and not file.find("qid"):
        raise ValueError(f"{file.label} has neither qid: fields nor a .query file beside it")
    builtin = ("target", "qid") if file.sparse else ()
    fixed = [role for role in builtin if not file.find(roles.get(role, ""))]
    flags = {role: f"--{role}" for role in roles} | dict.fromkeys(labels_among(roles), "--labels")
    return {r: file.position(r if r in fixed else name, flags[r]) for r, name in roles.items()}


def read_pairs(path: str, options: ReadOptions, row_count: int) -> dict[str, np.ndarray]:
    """Read a file of winning and losing rows, and any margins, as arguments of `fit`."""
    options = ReadOptions(options.encoding, decimal=options.decimal, missing=options.missing)
    with open_file(path, options, _PAIR_NAMES) as file:
        if len(file.names) == 2 and all(name.isdigit() for name in file.names):  # no header
            first = pa.table([[name] for name in file.names], file.names)
            tables = chain([first], (batch.table.cast(first.schema) for batch in file.read()))
            file = replace(file, names=_PAIR_NAMES, read=lambda: map(Batch, tables))
        positions = [file.position(name, "--pairs") for name in _PAIR_NAMES]
        positions += file.find("margin")[:1]
        reader, batch = CellReader(file), file.whole()
    cells = [reader.column(batch, position) for position in positions]
    with file.locating(batch):
        winners, losers, *margins = (reader.role("value", column) for column in cells)
        for column, rows in zip(cells, (winners, losers), strict=False):
            wrong = pa.array((rows != np.round(rows)) | (rows < 0) | (rows >= row_count))
            advice = f"these run from 0 to {row_count - 1}"
            column.reject(wrong, "is not the position of a row of the data", advice)
        if len(same := np.flatnonzero(winners == losers)):
            raise DataError("{row}: a row cannot beat itself", row=int(same[0]))
    pairs = np.column_stack([winners, losers]).astype(np.int64)
    return {"pairs": pairs} | ({"margins": margins[0]} if margins else {})
