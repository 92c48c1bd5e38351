"""Turns a file's cells into values, and stops at any that could be read in two ways."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.errors import CellError, DataError
from anyboost.data.schema import guessing
from anyboost.data.schema.column import Column
from anyboost.data.schema.text import TextColumn, respelt
from anyboost.data.sources import arrow
from anyboost.data.sources.source import Source, read
from anyboost.data.sources.stored import Spool, StoredColumn, batch_rows
from anyboost.data.spelling import PARSERS, Spelling, numbers, words
from anyboost.data.spelling.base import Hints
from anyboost.io.file import ADD_HEADER, Batch, DataFile
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.text import counted, listing, quoted


class FileColumn:
    """One column of a batch, as the file holds it."""

    def __init__(self, file: DataFile, batch: Batch, position: int, missing: Sequence[str]) -> None:
        self.name, self.raw = file.names[position], batch.table.column(position)
        self._file, self._batch, self._missing = file, batch, missing
        #: The kind that the file itself declares, if it has types.
        self.declared = arrow.kind_of(self.raw)
        if self.declared == "category" and not pa.types.is_dictionary(self.raw.type):
            self.declared = None
        elif getattr(self.raw.type, "ordered", False):
            self.declared = "ordinal"

    @lazy
    def labels(self) -> TextColumn:
        """The cells as text for a category, where words such as None are levels."""
        return TextColumn(self.raw, self.name, self._missing, self.warn)

    @lazy
    def text(self) -> TextColumn:
        """The cells as text for any other kind, where such words are missing values."""
        return TextColumn(self.raw, self.name, words.NO_VALUE.union(self._missing), self.warn)

    @lazy
    def is_empty(self) -> bool:
        return arrow.is_empty(self.raw if self.declared else self.text.cells)

    def warn(self, doubt: DataError) -> None:
        doubt.column = self.name
        self._file.warn(doubt.locate(self._file.label, self._batch.first_row, self._batch.lines))

    def reject(self, bad: pa.Array, problem: str, advice: str = "") -> None:
        """Raise for the first row that is bad, if any."""
        if (row := pc.index(bad, True).as_py()) >= 0:
            raise CellError(self.raw[row].as_py(), problem, advice, column=self.name, row=row)

    def require(self, values: pa.Array, role: str) -> None:
        """Raise unless every row has a value."""
        absent = np.flatnonzero(values.is_null(nan_is_null=True))
        if len(absent):
            written = str(self.raw[absent[0]].as_py() or "").strip()
            details = f" ({written!r})" if written else ""
            details += f", as in {counted(len(absent) - 1, 'later row')}" if len(absent) > 1 else ""
            problem = f"the {role} is missing{details}; fill in or remove such rows"
            place = {"column": self.name, "row": int(absent[0])}
            raise DataError("{column}, {row}: {problem}", problem=problem, **place)


class CellReader:
    """Reads the columns of one file. What a batch of rows settles holds for the later ones."""

    def __init__(self, file: DataFile, as_in_training: bool = False) -> None:
        """`as_in_training` says that the file is written like the one that a model learned from."""
        self.file, self._as_in_training = file, as_in_training
        self._formats, missing = file.options.date_format or (), file.options.missing or ()
        self.missing = tuple(dict.fromkeys(filter(None, map(str.strip, missing))))
        self._marks: set[str] = set()
        self._settled: dict[str, Spelling] = {}
        self._chosen: dict[str, str] = {}  # by name, the kinds that the user chose

    def column(self, batch: Batch, position: int, trained: Spelling | None = None) -> FileColumn:
        missing = self.missing + (trained.missing if trained else ())
        return FileColumn(self.file, batch, position, missing)

    def spelling(self, name: str) -> Spelling:
        """Return a column's spelling, as far as the rows so far have shown it."""
        return self._settled.get(name) or Spelling(missing=self.missing)

    def guess_kind(self, cells: FileColumn) -> str:
        known = self._chosen.get(cells.name) or cells.declared
        return known or guessing.guess_kind(cells.text, self._formats)

    def note_decimal_marks(self, number_columns: Iterable[FileColumn]) -> None:
        """Note the decimal marks that are beyond doubt. They decide the doubtful columns."""
        for cells in number_columns:
            if not cells.declared and cells.name not in self.file.true_numbers:
                marks = numbers.decimal_marks(cells.text.examples)
                self._marks.update(marks if len(marks) == 1 else ())

    def values(self, cells: FileColumn, kind: str, trained: Spelling | None = None) -> pa.Array:
        """Read a column of any kind that has no levels."""
        if cells.declared == kind:
            values = arrow.to_arrow(cells.raw, cells.name)
        elif (cells.declared, kind) == ("boolean", "number"):
            return cells.raw.combine_chunks().cast(pa.float64())
        else:
            with cells.text.locating():
                hints = self._hints(cells.name, trained or Spelling())
                spelling = self._settled[cells.name] = PARSERS[kind].learn(cells.text, hints)
            values = cells.text.parse(kind, spelling)
        missing = Column(cells.name, kind, spelling=self.spelling(cells.name)).missing_numbers
        if missing and not arrow.is_empty(values):
            values = pc.if_else(np.isin(arrow.to_numbers(values, 0), missing), None, values)
        if not cells.declared and arrow.is_zoned(values):
            # An Arrow column has one zone, so only text can keep each row's own offset.
            spelling = self.spelling(cells.name)
            if trained or cells.text.has_offsets(spelling):
                return pc.if_else(values.is_valid(), cells.text.in_iso(spelling), None)
        return values

    def _hints(self, name: str, trained: Spelling) -> Hints:
        decimal = (
            ("." if name in self.file.true_numbers else self.file.options.decimal)
            or (min(self._marks) if len(self._marks) == 1 else None)
            or (trained.decimal if self._as_in_training else None)
        )
        commas = self.file.separator == ";" or name in self.file.mixed_numbers
        return Hints(self.spelling(name), trained, decimal, commas, self._formats)

    def new_levels(self, cells: FileColumn, keep_words: bool = False) -> pa.Array:
        """Read a category for training. `keep_words` takes NA and the like as levels."""
        text, levels = cells.labels.cells, cells.labels.distinct
        # Beside cells that are really empty, NA is more likely Namibia or North America.
        is_code = text.null_count and all(re.fullmatch("[A-Z]{2,4}", level) for level in levels)
        missing = () if keep_words else words.MISSING - {"NA"} if is_code else words.MISSING
        text = respelt(text, lambda x: None if x in missing else unicodedata.normalize("NFC", x))
        guessing.warn_of_near_twins(cells.labels, text.unique().drop_null())
        return text

    def role(
        self, role: str, cells: FileColumn, trained: Spelling | None = None, gaps: bool = False
    ) -> Array:
        """Return the values of a column with a role, other than a target of labels.

        Unless `gaps`, every row needs a value.
        """
        if role in ("qid", "groups", "position"):
            values = cells.labels.cells
        else:
            is_flag = role in ("event", "censored", "label") and self.guess_kind(cells) != "number"
            kind = "boolean" if is_flag else "number"
            values = self.values(cells, kind, trained).cast(pa.float64(), safe=False)
            if role != "upper":
                cells.reject(pc.is_inf(values), "is infinite", f"a {role} cannot be")
        if not gaps and role != "upper":
            cells.require(values, role)
        if role == "weight":
            cells.reject(pc.less(values, 0), "is negative", "a weight cannot be")
        if role == "label":
            is_other = pc.invert(pc.is_in(values, pa.array([0.0, 1.0])))
            cells.reject(is_other, "is not a label's mark", "use 0 and 1, or true and false")
        return values.to_numpy(zero_copy_only=False)

    def known_classes(self, cells: FileColumn, classes: Array, trained: Spelling | None) -> Array:
        """Read a column of labels as a model's own classes."""
        if classes.dtype.kind in "iufb":
            values = self.values(cells, "boolean" if classes.dtype == bool else "number", trained)
            known = pa.array(classes)
            if pa.types.is_floating(values.type):
                known = known.cast(values.type, safe=False)
        else:
            column = Column(cells.name, "category", tuple(map(str, classes)), spelling=Spelling())
            values = respelt(cells.labels.cells, column.level_of)
            known = pa.array(column.levels, values.type)
        cells.require(values, "target")
        positions = pc.index_in(values, known)
        problem = f"is not among the classes of the training data ({listing(map(str, classes))})"
        cells.reject(positions.is_null(), problem)
        return classes[positions.to_numpy()]


class ColumnChoices(NamedTuple):
    """The columns to leave out, and those to read as a given kind."""

    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()


class TableReader(CellReader):
    def __init__(self, file: DataFile, choices: ColumnChoices) -> None:
        super().__init__(file)
        if file.lacks_header:
            template = "the header ({names}) looks like a row of data; " + ADD_HEADER
            file.warn(DataError(template, names=listing(file.names), file=file.label))
        self._ignored = set(file.listed(choices.ignore, "--ignore"))
        categorical = file.listed(choices.categorical, "--categorical")
        self._chosen = {file.names[position]: "category" for position in categorical}
        for name in (file.names[i] for i in file.listed(choices.numeric, "--numeric")):
            if self._chosen.setdefault(name, "number") != "number":
                raise ValueError(f"{quoted(name)} is given to both --categorical and --numeric")
        #: The columns that are not used, and why.
        self.left_out: dict[str, str] = {}

    def read(
        self, batch: Batch, others: Collection[int] = (), keep_empty: bool = False
    ) -> tuple[Any, dict[str, Column]]:
        """Return the values and the description of every column but the `others`.

        A batch on disk is read a column at a time, and its numbers stay on disk.
        """
        file, kinds, cells = self.file, {}, {}
        is_on_disk = isinstance(batch.table, Source)
        for position, name in enumerate(file.names):
            if position in others:
                continue
            if position in self._ignored:
                self.left_out[name] = "ignored"
                continue
            column = self.column(batch, position)
            if not name:
                if not column.is_empty:
                    column.warn(DataError(f"column {position + 1} has no name and is left out"))
            elif column.is_empty and not keep_empty:
                self.left_out[name] = "empty"
                column.warn(DataError("{column} has no values and is left out"))
            else:
                file.position(name)  # refuses a repeated name
                kinds[name] = self._feature_kind(column)
                self.note_decimal_marks([column] * (kinds[name] == "number"))
                cells[name] = None if is_on_disk else column
        if not cells:
            raise ValueError(f"{file.label} has no columns left to learn from")
        values, spool, step = {}, Spool(), batch_rows(len(kinds))
        for name, kind in kinds.items():
            position = file.position(name)
            column = cells.pop(name) or self.column(batch, position)  # its text is freed once read
            values[name] = self._values(column, kind)
            if is_on_disk and kind in ("number", "boolean"):
                if file.stored is None:
                    for start in range(0, len(values[name]), step):
                        spool.append(name, values[name][start : start + step])
                    values[name] = spool.column(name)
                elif column.declared == kind:
                    values[name] = batch.table.stored[position]
        columns = {
            name: Column(name, kinds[name], _levels(array), spelling=self.spelling(name))
            for name, array in values.items()
        }
        return table_of(values, columns), columns

    def new_classes(self, target: FileColumn) -> Array:
        """Read a target of labels."""
        text = self.new_levels(target, keep_words=target.name in self._chosen)
        target.require(text, "target")
        return (target.raw if target.declared == "boolean" else text).to_numpy(zero_copy_only=False)

    def _feature_kind(self, cells: FileColumn) -> str:
        """Guess the kind. A feature's numbers may have a unit; a target's would be labels."""
        is_open = not cells.declared and self._chosen.get(cells.name) != "category"
        has_unit = is_open and any(numbers.split_unit(text)[1] for text in cells.text.examples[:20])
        if has_unit and (unit := numbers.common_unit(guessing.sample_of(cells.text.distinct))):
            self._settled[cells.name] = replace(self.spelling(cells.name), unit=unit, lenient=True)
            return "number"
        return self.guess_kind(cells)

    def _values(self, cells: FileColumn, kind: str) -> pa.Array:
        if kind == "ordinal":
            return arrow.to_arrow(cells.raw, cells.name)
        try:
            values = self.new_levels(cells) if kind == "category" else self.values(cells, kind)
        except CellError as error:
            error.advice += " (or --categorical, if the column holds labels)"
            raise
        if guessing.looks_like_row_id(cells.name, values, kind):
            problem = "looks like a row id, as no value repeats; --ignore leaves it out"
            cells.warn(DataError("{column} " + problem))
        return values.dictionary_encode() if kind == "category" else values


def _levels(values: pa.Array) -> tuple[str, ...]:
    return tuple(filter(None, arrow.to_levels(values)[0])) if hasattr(values, "dictionary") else ()


def table_of(values: Mapping[str, Any], columns: Mapping[str, Column]) -> Any:
    """Return an Arrow table, or a `Source` if some columns are on disk, with their spellings."""
    spellings = {name: columns[name].spelling or Spelling() for name in values}
    if any(isinstance(array, StoredColumn) for array in values.values()):
        return replace(read(values), spellings=spellings)
    fields = [
        pa.field(name, array.type, metadata=spellings[name].to_metadata())
        for name, array in values.items()
    ]
    return pa.table(list(values.values()), schema=pa.schema(fields))
