"""Open a file of any supported kind as batches of cells. What the cells mean is decided later."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa

from anyboost.cli.files.delimited import open_delimited
from anyboost.cli.files.excel import open_excel
from anyboost.cli.files.parquet import open_parquet
from anyboost.cli.files.source import Batch, Source, open_bytes
from anyboost.cli.files.svmlight import is_svmlight, open_svmlight
from anyboost.cli.options import FileOptions

__all__ = ["Batch", "Source", "open_source"]

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_source(data: str, options: FileOptions, wanted: Collection[str] = ()) -> Iterator[Source]:
    """Open a path, or "-" for standard input. The `wanted` names help to find the header row."""
    label = "standard input" if data == "-" else data
    path = Path(data)
    with tempfile.TemporaryDirectory(prefix="anyboost-") as folder:
        if data == "-" or not path.is_file():
            # A pipe can be read only once, and some formats keep their index at the end.
            path = Path(folder, "input")
            with (
                nullcontext(sys.stdin.buffer) if data == "-" else open(data, "rb") as pipe,
                path.open("wb") as copy,
            ):
                shutil.copyfileobj(pipe, copy)
        try:
            yield _open(path, label, options, wanted, Path(folder))
        except (UnicodeError, pa.ArrowException, OSError) as error:
            if isinstance(error, UnicodeDecodeError):
                raise ValueError(
                    f"{label} is not {options.encoding or 'UTF-8'} text; name its encoding, such "
                    "as --encoding cp1252 or --encoding utf-16"
                ) from error
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{label} cannot be read: {error}") from error


def _open(
    path: Path, label: str, options: FileOptions, wanted: Collection[str], scratch: Path
) -> Source:
    with open_bytes(path) as stream:
        start = stream.read(4)
    if start == b"PAR1":
        return open_parquet(path, label)
    if start in (_ZIP, _OLD_EXCEL):
        return open_excel(path, label, options, wanted)
    if is_svmlight(path, options):
        return open_svmlight(path, label, options)
    return open_delimited(path, label, options, wanted, scratch)
