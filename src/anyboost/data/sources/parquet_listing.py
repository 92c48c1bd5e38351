"""Which files make up a Parquet table, in which order, and with which columns.

One machine and a cluster both ask here, so they read the same rows.
"""

import contextlib
import errno
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from anyboost.data.sources.parquet import UNNAMED_INDEX, ParquetPart, parquet_reader
from anyboost.utils.text import listing, quoted

SUFFIXES = (".parquet", ".parq", ".pq")
# As Spark has it, `_temporary` and `_SUCCESS` are hidden, but `_year=2024` gives a column.
_HIDDEN = re.compile(r"\..*|_[^=]*")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # a code such as 02134 stays text


class ParquetFiles(NamedTuple):
    parts: list[ParquetPart]  # a whole file each
    schema: pa.Schema


def list_local(path: str | os.PathLike[str]) -> ParquetFiles:
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return list_parquet(fs.LocalFileSystem(), Path(path).absolute().as_posix())


def list_parquet(
    system: fs.FileSystem, root: str, matches: Iterable[str] | None = None
) -> ParquetFiles:
    """A file, or the files of a folder, or else those `matches` of a pattern that lie below it."""
    if system.get_file_info(root).is_file:
        below = {root: PurePosixPath()}
    else:
        entries = system.get_file_info(
            fs.FileSelector(root, recursive=True) if matches is None else list(matches)
        )
        below = _data_files(system, root, [entry.path for entry in entries if entry.is_file])
    constants, partitions = _partition_columns(below.values())
    parts, fields = [], defaultdict(list)
    for path, values in zip(below, constants, strict=True):
        part, schema = _read_footer(system, path)
        parts.append(part._replace(constants=values))
        for field in schema:
            fields[field.name].append((part, field))
    merged = [_merged(held) for name, held in fields.items() if not UNNAMED_INDEX.fullmatch(name)]
    merged += [field for field in partitions if field.name not in fields]
    return ParquetFiles(parts, pa.schema(merged))


def _data_files(system: fs.FileSystem, root: str, paths: list[str]) -> dict[str, PurePosixPath]:
    """Those that hold rows, in order, each with its path from the root."""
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
        warnings.warn(f"{root}: left out what is not Parquet: {listing(others)}", stacklevel=2)
    return kept


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """A key by which `part.2` comes before `part.10`, as in Dask."""
    pieces = enumerate(re.split("([0-9]+)", path))
    return [int(piece) if place % 2 else piece for place, piece in pieces], path


def _starts_as_parquet(system: fs.FileSystem, path: str) -> bool:
    with system.open_input_file(path) as file:
        return file.read(4) == b"PAR1"


def _partition_columns(
    paths: Iterable[PurePosixPath],
) -> tuple[list[dict[str, str | int]], list[pa.Field]]:
    """Each file's values from folders such as `year=2024`, and the columns that they make."""
    texts = []
    for path in paths:
        pairs = (map(unquote, name.split("=", 1)) for name in path.parts[:-1] if "=" in name)
        texts.append({name: text for name, text in pairs if text != "__HIVE_DEFAULT_PARTITION__"})
    is_text = dict[str, bool]()
    for name, text in (pair for values in texts for pair in values.items()):
        is_text[name] = is_text.get(name) or not _WHOLE_NUMBER.fullmatch(text)
    constants = [
        {name: text if is_text[name] else int(text) for name, text in values.items()}
        for values in texts
    ]
    return constants, [pa.field(n, pa.string() if is_text[n] else pa.int64()) for n in is_text]


def _read_footer(system: fs.FileSystem, path: str) -> tuple[ParquetPart, pa.Schema]:
    opener = partial(system.open_input_file, path)
    try:
        with opener() as file:
            reader = parquet_reader(file)
            metadata, schema = reader.metadata, reader.schema_arrow
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} cannot be read as Parquet; other files need anyboost.read_table, or the "
            f"command without --scheduler. Arrow says: {error}"
        ) from error
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"{path} has more than one column named {listing(repeated)}: rename them")
    return ParquetPart(path, opener, range(metadata.num_row_groups), {}, metadata), schema


def _merged(held: Sequence[tuple[ParquetPart, pa.Field]]) -> pa.Field:
    """One column, from the files that have it, in a type that holds the values of them all."""
    if len({field.type for _, field in held}) > 1:
        # A writer that has no values to go by, as pandas has not, makes a type up.
        held = [(part, field) for part, field in held if _has_values(part, field.name)] or held[:1]
    (first_part, first), *others = held
    kind = first.type
    for part, field in others:
        if (kind := next(_wider_types(kind, field.type), None)) is None:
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


def _wider_types(*kinds: pa.DataType) -> Iterator[pa.DataType]:
    """The types that hold the values of all of these, from the closest."""
    for forms in kinds, map(_plain, kinds):
        schemas = [pa.schema({"values": form}) for form in forms]
        with contextlib.suppress(pa.ArrowException):
            yield pa.unify_schemas(schemas, promote_options="permissive").types[0]


def _plain(kind: pa.DataType) -> pa.DataType:
    """The same values, in a form that Arrow can widen."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.timestamp("s") if pa.types.is_date(kind) else kind
