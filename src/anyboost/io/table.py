"""Opens a file of any kind, and reads it with no model: the cells decide what each column is."""

import mmap
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from anyboost.data.errors import CellError, DataError
from anyboost.data.schema import free_text, guessing
from anyboost.data.schema.column import Column
from anyboost.data.sources import arrow, parquet, stored
from anyboost.data.sources.source import Source
from anyboost.data.spelling import units
from anyboost.io import svmlight
from anyboost.io.file import ADD_HEADER, Batch, DataFile, Opener, batch_rows, open_bytes
from anyboost.io.options import ReadOptions
from anyboost.io.reader import CellReader, FileColumn, table_of
from anyboost.io.sheets import open_delimited, open_excel
from anyboost.utils.text import listing, quoted

_MOST_DENSE_CELLS = 1 << 28
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class ColumnChoices(NamedTuple):
    """The columns to leave out, and those to read as a given kind."""

    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()


def read_table(
    path: str | os.PathLike[str],
    *,
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | Sequence[str] = (),
    missing: str | Sequence[str] = (),
    sheet: str | None = None,
) -> pa.Table:
    """Read a CSV, TSV, Excel, Parquet or svmlight file as the `anyboost` command reads it.

    Each parameter is the command's flag of the same name, which is how messages refer to it.

    Parameters
    ----------
    path : str or path
        A folder of Parquet files, or a file, whose content shows its kind. Text may be gzipped.
    ignore, categorical, numeric : str or list of str
        Columns to leave out, to read as categories, and to read as numbers.
    encoding : str, default: UTF-8
        Of a text file, such as "cp1252" or "utf-16".
    separator : str, default: inferred
        The character between cells.
    decimal : {".", ","}, default: inferred
        The decimal mark, where a cell such as 1,200 could have either.
    date_format : str or list of str
        How dates are written, in the codes of `datetime.strptime`.
    missing : str or list of str
        Further words, numbers or dates that mean no value.
    sheet : str, default: the first
        Of a workbook.

    Returns
    -------
    pyarrow.Table
        Categories are dictionary-encoded. Each field's metadata holds its spelling, so a model
        fitted on these columns also reads their raw text. An svmlight file gives `target`,
        `comment`, perhaps `qid`, and the dense columns `x0`, `x1` and so on.

    Examples
    --------
    >>> import anyboost
    >>> table = anyboost.read_table("examples/flights.csv")
    >>> X, y = table.drop_columns("arr_delay"), table["arr_delay"]
    >>> model = anyboost.AnyBoostRegressor(n_estimators=20).fit(X, y)
    """
    choices = ColumnChoices(*map(_texts, (ignore, categorical, numeric)))
    options = ReadOptions(encoding, separator, decimal, _texts(date_format), _texts(missing), sheet)
    with open_file(os.fspath(path), options, [name for part in choices for name in part]) as file:
        reader = TableReader(file, options, choices)
        with file.locating(file.whole()) as batch:
            table, _ = reader.read(batch, keep_empty=True)
    if not file.sparse:
        return table
    matrix = batch.matrix[:, svmlight.first_index(batch.matrix) :]
    if matrix.shape[0] * matrix.shape[1] > _MOST_DENSE_CELLS:
        raise ValueError(f"{path} is too large for a dense table; use sklearn's load_svmlight_file")
    names = [*table.column_names, *(f"x{position}" for position in range(matrix.shape[1]))]
    return pa.table([*table.columns, *matrix.toarray("F").T], names)


def _texts(value: str | Sequence[str]) -> list[str]:
    return [] if value is None else list(map(str, [value] if np.isscalar(value) else value))


class TableReader(CellReader):
    def __init__(self, file: DataFile, options: ReadOptions, choices: ColumnChoices) -> None:
        super().__init__(file, options)
        if file.lacks_header:
            template = "the header ({names}) looks like a row of data; " + ADD_HEADER
            file.warn(DataError(template, names=listing(file.names), file=file.label))
        self._ignored = set(file.listed(choices.ignore, "--ignore"))
        categorical = file.listed(choices.categorical, "--categorical")
        #: By name, the kinds that the user chose.
        self.chosen = {file.names[position]: "category" for position in categorical}
        for name in (file.names[i] for i in file.listed(choices.numeric, "--numeric")):
            if self.chosen.setdefault(name, "number") != "number":
                raise ValueError(f"{quoted(name)} is given to both --categorical and --numeric")
        #: The columns that are not used, and why.
        self.left_out: dict[str, str] = {}

    def guess_kind(self, cells: FileColumn) -> str:
        return self.chosen.get(cells.name) or super().guess_kind(cells)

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
        values, spool, step = {}, stored.Spool(), stored.batch_rows(len(kinds))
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

    def _feature_kind(self, cells: FileColumn) -> str:
        """Guess the kind. A feature's numbers may have a unit; a target's would be labels."""
        is_open = not cells.declared and self.chosen.get(cells.name) != "category"
        has_unit = is_open and any(units.split(text)[1] for text in cells.text.examples[:20])
        if has_unit and (unit := units.common_unit(free_text.sample_of(cells.text.distinct))):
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


@contextmanager
def open_file(data: str, options: ReadOptions, wanted: Collection[str] = ()) -> Iterator[DataFile]:
    """Open a file, a folder of Parquet, or "-" for standard input.

    The `wanted` names help to find the header row.
    """
    path, label = Path(data), "standard input" if data == "-" else data
    if data != "-" and path.is_dir():
        yield open_parquet(parquet.list_local(data), label, options)
        return
    is_pipe = data == "-" or not path.is_file()
    opener: Opener = _copied(data) if is_pipe else lambda: path.open("rb")
    try:
        with open_bytes(opener) as stream:
            start = stream.read(4)
        if start == b"PAR1":
            yield open_parquet(parquet.read_file(label, opener), label, options)
        elif start in (_ZIP, _OLD_EXCEL):
            yield open_excel(opener, label, options, wanted)
        elif svmlight.is_svmlight(opener, label, options):
            yield svmlight.open_svmlight(opener, label, options)
        else:
            yield open_delimited(opener, label, options, wanted)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{label} is not {options.encoding or 'UTF-8'} text; name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16, or save it as CSV, Parquet or xlsx"
        ) from error
    except (UnicodeError, pa.ArrowException, OSError, EOFError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{label} cannot be read: {error}") from error


def open_parquet(table: parquet.ParquetTable, label: str, options: ReadOptions) -> DataFile:
    names = table.schema.names
    is_as_written = not options.missing and len(set(names)) == len(names)
    columns = table.columns() if is_as_written else None

    def batches() -> Iterator[Batch]:
        return map(Batch, table.tables(batch_rows(len(names))))

    return DataFile(label, names, batches, first_row=table.first_row, stored=columns)


def _copied(data: str) -> Opener:
    """Copy a pipe, which can be read only once, as some formats keep their index at the end.

    The copy has no name, so it goes with this process however that ends.
    """
    with tempfile.TemporaryFile(prefix="anyboost-") as copy:
        with nullcontext(sys.stdin.buffer) if data == "-" else open(data, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
    return partial(pa.BufferReader, content)
