"""Parquet is read here and nowhere else: which files make up a table, and their rows.

`fit`, `read_table`, the command and its cluster all ask here, so they read the same rows.
"""

import contextlib
import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from anyboost.data.errors import check_unique
from anyboost.data.sources.stored import StoredColumn, batch_rows, spooled, wider_type
from anyboost.utils.lazy import LazyModule, lazy
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing, quoted

ds = LazyModule("pyarrow.dataset")  # which loads pandas

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas and of Dask
_PIECE_BYTES = 1 << 27
SUFFIXES = (".parquet", ".parq", ".pq")
# As Spark has it, `_temporary` and `_SUCCESS` are hidden, but `_year=2024` gives a column.
_HIDDEN = re.compile(r"\..*|_[^=]*")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # a code such as 02134 stays text


def _reader(file: Any) -> pq.ParquetFile:
    """Return a reader that holds a batch at a time, however large the row groups are."""
    # In nanoseconds, Spark's INT96 timestamps would wrap around outside 1677 to 2262.
    return pq.ParquetFile(
        file, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit="us"
    )


class ParquetPart(NamedTuple):
    """Some row groups of one file."""

    path: str
    open: Callable[[], Any]
    row_groups: Sequence[int]
    rows: int
    metadata: Any  # as first read; None does without the check that the file is unchanged
    constants: Mapping[str, Any] = {}  # the columns that its folders' names give

    def batches(self, fields: Sequence[pa.Field], rows: int) -> Iterator[list[pa.Array]]:
        """Yield these columns in these types, so many rows at a time."""
        try:
            with self.open() as file:
                reader, names = _reader(file), dict.fromkeys(field.name for field in fields)
                if self.metadata is not None and not reader.metadata.equals(self.metadata):
                    raise OSError("it has changed since it was first read")
                for batch in reader.iter_batches(rows, self.row_groups, list(names)):
                    # Columns of one name take turns.
                    positions = batch.schema.get_all_field_indices
                    places = {name: cycle(positions(name)) for name in names}
                    yield [self._column(field, batch, places[field.name]) for field in fields]
        except FileNotFoundError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from error

    def _column(self, field: pa.Field, batch: pa.RecordBatch, places: Iterator[int]) -> pa.Array:
        """Return a column. One that the file lacks comes from its folder, or is missing."""
        name, kind, place, rows = field.name, field.type, next(places, None), len(batch)
        values = pa.repeat(self.constants.get(name), rows) if place is None else batch[place]
        if values.type != kind and values.null_count == rows:
            return pa.nulls(rows, kind)
        try:
            return values.cast(kind, safe=not pa.types.is_floating(kind))
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.path}, column {name!r} does not fit the other files' type, {kind}; store "
                f"it with one type in every file. Arrow says: {error}"
            ) from error


@dataclass(frozen=True, eq=False)
class ParquetTable:
    """Some files as one table. Arrow's own scanner would read far ahead."""

    parts: Sequence[ParquetPart]
    schema: pa.Schema
    first_row: int = 0  # if it is a later piece of a file

    @lazy
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def batches(self, keys: Sequence[str]) -> Iterator[list[pa.Array]]:
        for part in self.parts:
            yield from part.batches(list(map(self.schema.field, keys)), batch_rows(len(keys)))

    def tables(self, rows: int) -> Iterator[pa.Table]:
        """Yield all the columns, so many rows at a time."""
        for part in self.parts:
            for columns in part.batches(list(self.schema), rows):
                yield pa.table(columns, schema=self.schema)

    def columns(self) -> dict[str, StoredColumn]:
        return {f.name: StoredColumn(self.batches, f.name, f.type, self.rows) for f in self.schema}

    def pieces(self, workers: int) -> list["ParquetTable"]:
        """Split its whole files into runs of row groups, so that each worker can have one."""
        groups = [list(map(part.metadata.row_group, part.row_groups)) for part in self.parts]
        total = sum(group.total_byte_size for in_file in groups for group in in_file)
        most, pieces = min(_PIECE_BYTES, total / max(workers, 1)), []
        for part, in_file in zip(self.parts, groups, strict=True):
            start = first = rows = size = 0
            for stop, group in enumerate(in_file, 1):
                rows, size = rows + group.num_rows, size + group.total_byte_size
                is_full = stop == len(in_file) or size + in_file[stop].total_byte_size / 2 > most
                if rows and is_full:
                    # A large file's metadata would be sent again with each of its pieces.
                    some = part._replace(row_groups=range(start, stop), rows=rows, metadata=None)
                    pieces.append(ParquetTable([some], self.schema, first))
                    start, first, rows, size = stop, first + rows, 0, 0
        return pieces


def read_file(path: str, opener: Callable[[], Any]) -> ParquetTable:
    """Return one file's table, from its footer. It may have two columns of one name."""
    with opener() as file:
        reader = _reader(file)
        metadata, schema = reader.metadata, reader.schema_arrow
    part = ParquetPart(path, opener, range(metadata.num_row_groups), metadata.num_rows, metadata)
    return ParquetTable([part], _without_index(schema))


def dataset_columns(dataset: Any) -> dict[str, StoredColumn]:
    """Return an Arrow dataset's columns. Unless it is just Parquet files, it goes in a spool."""
    schema = _without_index(dataset.schema)
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        with contextlib.suppress(ValueError):  # it has a filter, which its files know nothing of
            return ParquetTable(list(map(_part_of, dataset.get_fragments())), schema).columns()
    names = schema.names
    batches = dataset.to_batches(names, batch_size=batch_rows(len(names)), use_threads=False)
    return spooled(names, (batch.columns for batch in batches))


def _part_of(fragment: Any) -> ParquetPart:
    groups = fragment.row_groups
    ids, rows = [group.id for group in groups], sum(group.num_rows for group in groups)
    constants = ds.get_partition_keys(fragment.partition_expression)
    return ParquetPart(fragment.path, fragment.open, ids, rows, fragment.metadata, constants)


def _without_index(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field for field in schema if not _UNNAMED_INDEX.fullmatch(field.name))


def list_pattern(pattern: str) -> ParquetTable:
    """Return the table at a path, a URL or a pattern such as `data/*.parquet`."""
    import fsspec

    try:
        store, where = fsspec.core.url_to_fs(pattern)
    except ImportError as error:
        raise ValueError(f"{pattern} cannot be read: {error}") from error
    is_local = "local" in store.protocol
    system = fs.LocalFileSystem() if is_local else fs.PyFileSystem(fs.FSSpecHandler(store))
    if store.exists(where):
        return _list(system, where)
    if not (matches := store.glob(where)):
        raise ValueError(f"no file matches {pattern}; name Parquet files, as in 'data/*.parquet'")
    return _list(system, re.split(r"/[^/]*[*?\[]", where)[0] or "/", matches)


def list_local(path: str | os.PathLike[str]) -> ParquetTable:
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return _list(fs.LocalFileSystem(), Path(path).absolute().as_posix())


def _list(system: fs.FileSystem, root: str, matches: Iterable[str] | None = None) -> ParquetTable:
    """Return the table of a file, of a folder, or of the `matches` of a pattern below it."""
    if system.get_file_info(root).is_file:
        below = {root: PurePosixPath()}
    else:
        wanted = fs.FileSelector(root, recursive=True) if matches is None else list(matches)
        entries = system.get_file_info(wanted)
        below = _data_files(system, root, [entry.path for entry in entries if entry.is_file])
    parts, fields = [], defaultdict(list)
    for path, inner in below.items():
        try:
            file = read_file(path, partial(system.open_input_file, path))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{path} cannot be read as Parquet; other files need anyboost.read_table, or the "
                f"command without --scheduler. Arrow says: {error}"
            ) from error
        check_unique(file.schema.names, path)
        parts.append(file.parts[0]._replace(constants=_folder_values(inner)))
        for field in file.schema:
            fields[field.name].append((parts[-1], field))
    merged = list(map(_merged, fields.values()))
    for name in dict.fromkeys(key for part in parts for key in part.constants if key not in fields):
        is_whole = all(_WHOLE_NUMBER.fullmatch(part.constants.get(name, "0")) for part in parts)
        merged.append(pa.field(name, pa.int64() if is_whole else pa.string()))
    return ParquetTable(parts, pa.schema(merged))


def _data_files(system: fs.FileSystem, root: str, paths: list[str]) -> dict[str, PurePosixPath]:
    """Return the files that hold rows, in order, each with its path from the root."""
    kept, others = {}, []
    for path in sorted(paths, key=_natural_order):
        inner = PurePosixPath(path).relative_to(root)
        if any(map(_HIDDEN.fullmatch, inner.parts)):
            continue
        if path.lower().endswith(SUFFIXES) or _starts_as_parquet(system, path):
            kept[path] = inner
        else:
            others.append(str(inner))
    if not kept:
        raise ValueError(f"{root} holds no Parquet files; name a file, or a folder of Parquet")
    if others:
        warn_only(f"{root}: left out what is not Parquet: {listing(others)}")
    return kept


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """Return a key by which `part.2` comes before `part.10`, as in Dask."""
    pieces = enumerate(re.split("([0-9]+)", path))
    return [int(piece) if place % 2 else piece for place, piece in pieces], path


def _starts_as_parquet(system: fs.FileSystem, path: str) -> bool:
    with system.open_input_file(path) as file:
        return file.read(4) == b"PAR1"


def _folder_values(path: PurePosixPath) -> dict[str, str]:
    """Return the values that a file has from folders such as `year=2024`."""
    pairs = (map(unquote, name.split("=", 1)) for name in path.parts[:-1] if "=" in name)
    return {name: text for name, text in pairs if text != "__HIVE_DEFAULT_PARTITION__"}


def _merged(held: Sequence[tuple[ParquetPart, pa.Field]]) -> pa.Field:
    """Return one column's field, in a type that holds its values in every file that has it."""
    if len({field.type for _, field in held}) > 1:
        # A writer that has no values to go by, as pandas has not, makes a type up.
        held = [(part, field) for part, field in held if _has_values(part, field.name)] or held[:1]
    (first_part, first), *others = held
    kind = first.type
    for part, field in others:
        if (kind := _common_type(kind, field.type)) is None:
            raise ValueError(
                f"column {quoted(field.name)} is {field.type} in {part.path}, but {first.type} in "
                f"{first_part.path}; store it with one type in every file"
            )
    return first.with_type(kind).with_nullable(True)


def _has_values(part: ParquetPart, name: str) -> bool:
    paths = [column.path for column in part.metadata.schema]
    for group in map(part.metadata.row_group, part.row_groups):
        counted = group.column(paths.index(name)).statistics if name in paths else None
        if group.num_rows and (counted is None or counted.null_count != group.num_rows):
            return True
    return False


def _common_type(*kinds: pa.DataType) -> pa.DataType | None:
    """Return the closest type that holds the values of all of these, if there is one."""
    for forms in kinds, map(_plain, kinds):
        with contextlib.suppress(pa.ArrowException):
            return wider_type(*forms)
    return None


def _plain(kind: pa.DataType) -> pa.DataType:
    """Return a type for the same values, in a form that Arrow can widen."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.timestamp("s") if pa.types.is_date(kind) else kind
