"""Opens a file of any kind, and reads it with no model: the cells decide what each column is."""

import mmap
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from anyboost.data.limits import DENSE_CELLS
from anyboost.data.sources import parquet
from anyboost.io import svmlight
from anyboost.io.file import Batch, DataFile, RawFile, batch_rows
from anyboost.io.options import ReadOptions
from anyboost.io.reader import ColumnChoices, TableReader
from anyboost.io.sheets import open_delimited, open_excel

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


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
        reader = TableReader(file, choices)
        with file.locating(file.whole()) as batch:
            table, _ = reader.read(batch, keep_empty=True)
    if not file.sparse:
        return table
    matrix = batch.matrix[:, svmlight.first_index(batch.matrix) :]
    if matrix.shape[0] * matrix.shape[1] > DENSE_CELLS:
        raise ValueError(f"{path} is too large for a dense table; use sklearn's load_svmlight_file")
    names = [*table.column_names, *(f"x{position}" for position in range(matrix.shape[1]))]
    return pa.table([*table.columns, *matrix.toarray("F").T], names)


def _texts(value: str | Sequence[str]) -> list[str]:
    return [] if value is None else list(map(str, [value] if np.isscalar(value) else value))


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
    raw = RawFile(_copied(data) if is_pipe else lambda: path.open("rb"), label, options)
    try:
        with raw.unpacked() as stream:
            start = stream.read(4)
        if start == b"PAR1":
            yield open_parquet(parquet.read_file(label, raw.open), label, options)
        elif start in (_ZIP, _OLD_EXCEL):
            yield open_excel(raw, wanted)
        elif svmlight.is_svmlight(raw):
            yield svmlight.open_svmlight(raw)
        else:
            yield open_delimited(raw, wanted)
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
    columns, rows = table.columns() if is_as_written else None, batch_rows(len(names))
    file = DataFile(label, options, names, lambda: map(Batch, table.tables(rows)))
    return replace(file, first_row=table.first_row, stored=columns)


def _copied(data: str) -> Callable[[], BinaryIO]:
    """Copy a pipe, which can be read only once, as some formats keep their index at the end.

    The copy has no name, so it goes with this process however that ends.
    """
    with tempfile.TemporaryFile(prefix="anyboost-") as copy:
        with nullcontext(sys.stdin.buffer) if data == "-" else open(data, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""
    return partial(pa.BufferReader, content)
