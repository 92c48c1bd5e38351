"""Parquet files in pieces, each of which one worker reads as the command reads any file."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs

from anyboost.data.errors import DataError
from anyboost.data.sources.parquet import ParquetPart
from anyboost.data.sources.parquet_listing import ParquetFiles, list_parquet
from anyboost.io.file import DataFile
from anyboost.io.parquet import open_listed

_PIECE_BYTES = 1 << 27


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file, with the columns of all the files."""

    part: ParquetPart
    schema: pa.Schema
    first_row: int
    rows: int

    @property
    def path(self) -> str:
        return self.part.path

    @contextlib.contextmanager
    def open(self, warnings: list[DataError]) -> Iterator[DataFile]:
        """Its warnings go in the list, as nobody reads a worker's standard error."""
        try:
            file = open_listed(self.path, [self.part], self.schema)
            yield replace(file, first_row=self.first_row, warn=warnings.append)
        except FileNotFoundError as error:
            raise ValueError(
                f"a worker cannot find {self.path}; keep the files where every worker sees them, "
                "under the same name"
            ) from error


def find_pieces(pattern: str, workers: int) -> tuple[list[Piece], list[str]]:
    """The pieces in order, small enough for each worker to have one, and the files' paths."""
    parts, schema = _list(pattern)
    groups = [list(map(part.metadata.row_group, part.row_groups)) for part in parts]
    total = sum(group.total_byte_size for in_file in groups for group in in_file)
    most, pieces = min(_PIECE_BYTES, total / max(workers, 1)), []
    for part, in_file in zip(parts, groups, strict=True):
        start = first = rows = size = 0
        for stop, group in enumerate(in_file, 1):
            rows, size = rows + group.num_rows, size + group.total_byte_size
            if rows and (stop == len(in_file) or size + in_file[stop].total_byte_size / 2 > most):
                # A large file's metadata would be sent again with each of its pieces.
                some = part._replace(row_groups=range(start, stop), metadata=None)
                pieces.append(Piece(some, schema, first, rows))
                start, first, rows, size = stop, first + rows, 0, 0
    if not pieces:
        raise ValueError(f"{pattern} has column names but no rows")
    return pieces, [part.path for part in parts]


def _list(pattern: str) -> ParquetFiles:
    try:
        store, where = fsspec.core.url_to_fs(pattern)
    except ImportError as error:
        raise ValueError(f"{pattern} cannot be read: {error}") from error
    is_local = isinstance(store, LocalFileSystem)
    system = fs.LocalFileSystem() if is_local else fs.PyFileSystem(fs.FSSpecHandler(store))
    if store.exists(where):
        return list_parquet(system, where)
    if not (matches := store.glob(where)):
        raise ValueError(f"no file matches {pattern}; name Parquet files, as in 'data/*.parquet'")
    return list_parquet(system, re.split(r"/[^/]*[*?\[]", where)[0] or "/", matches)
