"""Opens a file of any supported kind, which its content shows."""

import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from anyboost.data.sources.parquet import stored_columns
from anyboost.data.sources.parquet_listing import list_local
from anyboost.io.delimited import open_delimited
from anyboost.io.excel import open_excel
from anyboost.io.file import DataFile, Opener, open_bytes
from anyboost.io.options import ReadOptions
from anyboost.io.parquet import open_listed, open_parquet
from anyboost.io.svmlight import is_svmlight, open_svmlight

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_file(data: str, options: ReadOptions, wanted: Collection[str] = ()) -> Iterator[DataFile]:
    """Open a file, a folder of Parquet, or "-" for standard input.

    The `wanted` names help to find the header row.
    """
    path, label = Path(data), "standard input" if data == "-" else data
    if data != "-" and path.is_dir():
        files = list_local(data)
        stored = None if options.missing else partial(stored_columns, *files)
        yield replace(open_listed(data, *files), stored=stored)
        return
    is_pipe = data == "-" or not path.is_file()
    with _copied(data) if is_pipe else nullcontext(lambda: path.open("rb")) as opener:
        try:
            with open_bytes(opener) as stream:
                start = stream.read(4)
            if start == b"PAR1":
                file = open_parquet(opener, label)
                is_as_written = not options.missing and len(set(file.names)) == len(file.names)
                if is_as_written and not is_pipe:
                    file = replace(file, stored=lambda: stored_columns(*list_local(data)))
                yield file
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


@contextmanager
def _copied(data: str) -> Iterator[Opener]:
    """A pipe can be read only once, and some formats keep their index at the end.

    The copy has no name, so it goes with this process however that ends.
    """
    with tempfile.TemporaryFile(prefix="anyboost-") as copy:
        with nullcontext(sys.stdin.buffer) if data == "-" else open(data, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        yield lambda: io.BufferedReader(_Cursor(copy), 1 << 16)


class _Cursor(io.RawIOBase):
    """One of several readers of an open file, each at a position of its own."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        self._position += (size := self._file.readinto(buffer))
        return size
