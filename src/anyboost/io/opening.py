"""Opens a file of any supported kind, which its content shows."""

import mmap
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import pyarrow as pa

from anyboost.data.sources import parquet
from anyboost.io.delimited import open_delimited
from anyboost.io.excel import open_excel
from anyboost.io.file import Batch, DataFile, Opener, batch_rows, open_bytes
from anyboost.io.options import ReadOptions
from anyboost.io.svmlight import is_svmlight, open_svmlight

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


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
    opener = _copied(data) if is_pipe else partial(path.open, "rb")
    try:
        with open_bytes(opener) as stream:
            start = stream.read(4)
        if start == b"PAR1":
            yield open_parquet(parquet.read_file(label, opener), label, options)
        elif start in (_ZIP, _OLD_EXCEL):
            yield open_excel(opener, label, options, wanted)
        elif is_svmlight(opener, label, options):
            yield open_svmlight(opener, label, options)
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
    return DataFile(
        label,
        names,
        lambda: map(Batch, table.tables(batch_rows(len(names)))),
        first_row=table.first_row,
        stored=table.columns() if is_as_written else None,
    )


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
