"""Turns a file's cells into values, and stops at any that could be read in two ways."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.errors import CellError, DataError
from anyboost.data.schema import guessing
from anyboost.data.schema.column import Column
from anyboost.data.schema.text import TextColumn, respelt
from anyboost.data.sources import arrow
from anyboost.data.sources.source import read
from anyboost.data.sources.stored import StoredColumn
from anyboost.data.spelling import PARSERS, Hints, Spelling, numbers, words
from anyboost.io.file import Batch, DataFile
from anyboost.io.options import ReadOptions
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.text import counted, listing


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

    def __init__(self, file: DataFile, options: ReadOptions, as_in_training: bool = False) -> None:
        """`as_in_training` says that the file is written like the one that a model learned from."""
        self.file, self._options, self._as_in_training = file, options, as_in_training
        self.missing = tuple(dict.fromkeys(filter(None, map(str.strip, options.missing or ()))))
        self._marks: set[str] = set()
        self._settled: dict[str, Spelling] = {}

    def column(self, batch: Batch, position: int, trained: Spelling | None = None) -> FileColumn:
        missing = self.missing + (trained.missing if trained else ())
        return FileColumn(self.file, batch, position, missing)

    def spelling(self, name: str) -> Spelling:
        """Return a column's spelling, as far as the rows so far have shown it."""
        return self._settled.get(name) or Spelling(missing=self.missing)

    def guess_kind(self, cells: FileColumn) -> str:
        return cells.declared or guessing.guess_kind(cells.text, self._options.date_format or ())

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
            ("." if name in self.file.true_numbers else self._options.decimal)
            or (min(self._marks) if len(self._marks) == 1 else None)
            or (trained.decimal if self._as_in_training else None)
        )
        formats = self._options.date_format or ()
        commas = self.file.separator == ";" or name in self.file.mixed_numbers
        return Hints(self.spelling(name), trained, decimal, commas, formats)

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
