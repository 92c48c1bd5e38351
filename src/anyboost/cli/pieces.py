"""Parquet files in pieces, each of which one worker reads as the command reads any file."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from anyboost.cli.cells.text import Place
from anyboost.cli.files import Source
from anyboost.cli.files.parquet import parquet_source
from anyboost.cli.layout import Layout, Roles
from anyboost.cli.messages import held_warnings
from anyboost.cli.model_data import ModelData
from anyboost.cli.options import FileOptions
from anyboost.cli.rows import Rows
from anyboost.cli.training_data import Choices, Reader, with_defaults
from anyboost.data import limits

_PIECE_BYTES = 1 << 27


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    system: Any
    path: str
    row_groups: list[int]
    first_row: int
    rows: int
    constants: dict[str, str | None]

    @property
    def label(self) -> str:
        return self.path + f" after its first {self.first_row:,} rows" * bool(self.first_row)


@dataclass(frozen=True)
class Survey:
    """What one piece shows. A target of numbers is left undecided."""

    layout: Layout
    reason: str
    left_out: dict[str, str]
    missing: dict[str, int]
    numbers: np.ndarray | None  # the target's distinct values, or more of them than make classes
    warnings: list[str]
    names: list[str]


def find_pieces(pattern: str, workers: int) -> tuple[list[Piece], list[str]]:
    """The pieces in order, small enough for each worker to have one, and the files' paths."""
    try:
        system, where = fsspec.core.url_to_fs(pattern)
    except ImportError as error:
        raise ValueError(f"{pattern} cannot be read: {error}") from error
    paths = [where] if system.isfile(where) else None
    paths = paths or system.glob(f"{where}/**/*.parquet" if system.isdir(where) else where)
    if not paths:
        raise ValueError(f"no file matches {pattern}; name Parquet files, as in 'data/*.parquet'")
    groups = {path: _row_groups(system, path) for path in sorted(paths, key=natural_sort_key)}
    total = sum(size for own in groups.values() for _, size in own)
    most, pieces = min(_PIECE_BYTES, total / max(workers, 1)), []
    for path, own in groups.items():
        first = rows = size = 0
        numbers = []
        for number, (count, more) in enumerate(own):
            numbers.append(number)
            rows, size = rows + count, size + more
            if rows and (number == len(own) - 1 or size + own[number + 1][1] / 2 > most):
                pieces.append(Piece(system, path, numbers, first, rows, _constants(path, where)))
                first, rows, size, numbers = first + rows, 0, 0, []
    if not pieces:
        raise ValueError(f"{pattern} has column names but no rows")
    return pieces, list(groups)


def _constants(path: str, pattern: str) -> dict[str, str | None]:
    """The columns of a partitioned table: folders like `region=EU`, unless named outright."""
    named = pattern.split("/")
    folders = [part for part in path.split("/")[:-1] if "=" in part and part not in named]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders)
    return {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in pairs}


def _row_groups(system: Any, path: str) -> list[tuple[int, int]]:
    """The rows and the bytes of each."""
    try:
        with system.open(path, "rb") as file:
            about = pq.read_metadata(file)
    except pa.ArrowException as error:
        raise ValueError(
            f"{path} cannot be read as Parquet, which --scheduler needs: {error}"
        ) from error
    groups = map(about.row_group, range(about.num_row_groups))
    return [(group.num_rows, group.total_byte_size) for group in groups]


@contextlib.contextmanager
def _opened(piece: Piece) -> Iterator[tuple[Source, list[str]]]:
    """The piece, and the warnings that reading it gives."""
    warnings: list[str] = []
    token = held_warnings.set(warnings)
    try:
        opened = functools.partial(piece.system.open, piece.path, "rb")
        yield parquet_source(opened, piece.label, piece.row_groups, piece.constants), warnings
    except FileNotFoundError as error:
        raise ValueError(
            f"a worker cannot find {piece.path}; keep the files where every worker sees them, "
            "under the same name"
        ) from error
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{piece.label} cannot be read: {error}") from error
    finally:
        held_warnings.reset(token)


class _Surveyor(Reader):
    numbers: np.ndarray | None = None

    def _numeric_target(self, place: Place, values: np.ndarray) -> tuple[str, str, Any]:
        self.numbers = np.unique(values)[: limits.CLASSES + 1]
        return "regression", "", values


def survey(piece: Piece, options: FileOptions, choices: Choices) -> Survey:
    with _opened(piece) as (source, warnings):
        reader = _Surveyor(source, options, with_defaults(source, choices))
        found = reader.read()
    # Levels only settle spellings here, and a column of ids must not travel to the client.
    levels = {name: own[: limits.LEVELS] for name, own in found.layout.levels.items()}
    layout, missing = replace(found.layout, levels=levels), found.rows.missing()
    return Survey(
        layout, found.reason, found.left_out, missing, reader.numbers, warnings, source.names
    )


def read(piece: Piece, layout: Layout, options: FileOptions, roles: Roles) -> Rows:
    return _read(piece, layout, options, roles)[0]


def check(
    piece: Piece, layout: Layout, options: FileOptions, roles: Roles
) -> tuple[bool, list[str]]:
    """Whether the piece has weights, and the warnings that reading it gives."""
    rows, warnings = _read(piece, layout, options, roles)
    return rows.weight is not None, warnings


def _read(
    piece: Piece, layout: Layout, options: FileOptions, roles: Roles
) -> tuple[Rows, list[str]]:
    options = replace(options, missing=[*layout.missing, *(options.missing or ())])
    with _opened(piece) as (source, warnings):
        return Rows.joined(list(ModelData(layout, source, options, roles, ()).batches())), warnings
