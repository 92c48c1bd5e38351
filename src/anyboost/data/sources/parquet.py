"""Parquet files and Arrow datasets, as columns that stay where they lie."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from anyboost.data.sources.spool import spooled
from anyboost.data.sources.stored import StoredColumn, batch_rows
from anyboost.utils.lazy import LazyModule

ds = LazyModule("pyarrow.dataset")  # which loads pandas

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas and of Dask
# In nanoseconds, Spark's INT96 timestamps would wrap around outside 1677 to 2262.
_INT96_UNIT = "us"


def parquet_reader(file: Any) -> pq.ParquetFile:
    """A reader that holds a batch at a time, however large the row groups are."""
    return pq.ParquetFile(
        file, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit=_INT96_UNIT
    )


class ParquetPart(NamedTuple):
    """Some row groups of one file."""

    path: str
    open: Callable[[], Any]
    row_groups: Sequence[int]
    constants: Mapping[str, Any]  # the columns that its folders' names give
    metadata: Any  # as first read; None does without the check that the file is unchanged

    def batches(self, fields: Sequence[pa.Field], rows: int) -> Iterator[list[pa.Array]]:
        """So many rows at a time, of these columns in these types."""
        try:
            with self.open() as file:
                reader, names = parquet_reader(file), [field.name for field in fields]
                if self.metadata is not None and not reader.metadata.equals(self.metadata):
                    raise OSError("it has changed since it was first read")
                for batch in reader.iter_batches(rows, self.row_groups, names):
                    held = dict(zip(batch.schema.names, batch.columns, strict=True))
                    yield [self._column(field, held, len(batch)) for field in fields]
        except FileNotFoundError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from error

    def _column(self, field: pa.Field, held: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """A column that the file lacks comes from its folder's name, or else is missing."""
        name, kind = field.name, field.type
        values = held[name] if name in held else pa.repeat(self.constants.get(name), rows)
        if values.type == kind:
            return values
        if values.null_count == rows:
            return pa.nulls(rows, kind)
        try:
            return values.cast(kind, safe=not pa.types.is_floating(kind))
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.path}, column {name!r} does not fit the other files' type, {kind}; store "
                f"it with one type in every file. Arrow says: {error}"
            ) from error


class ParquetStore:
    """A `Store` of some files. Arrow's own scanner would read far ahead of its consumer."""

    def __init__(self, parts: Sequence[ParquetPart], schema: pa.Schema) -> None:
        self._parts, self._schema = parts, schema
        groups = (part.metadata.row_group(at) for part in parts for at in part.row_groups)
        self.rows = sum(group.num_rows for group in groups)

    def type_of(self, key: str) -> pa.DataType:
        return self._schema.field(key).type

    def batches(self, keys: Sequence[str]) -> Iterator[list[pa.Array]]:
        for part in self._parts:
            yield from part.batches(list(map(self._schema.field, keys)), batch_rows(len(keys)))


def stored_columns(parts: Sequence[ParquetPart], schema: pa.Schema) -> dict[str, StoredColumn]:
    store = ParquetStore(parts, schema)
    return {name: StoredColumn(store, name) for name in column_names(schema)}


def column_names(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if not UNNAMED_INDEX.fullmatch(name)]


def columns_of(dataset: Any) -> dict[str, StoredColumn]:
    """By name. A dataset that is more than Parquet files is read once, into a spool."""
    if parts := list(map(_part_of, _parquet_fragments(dataset))):
        return stored_columns(parts, dataset.schema)
    names = column_names(dataset.schema)
    batches = dataset.to_batches(names, batch_size=batch_rows(len(names)), use_threads=False)
    return spooled(names, (batch.columns for batch in batches))


def _parquet_fragments(dataset: Any) -> list[Any]:
    if not isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        return []
    try:
        return list(dataset.get_fragments())
    except ValueError:  # the dataset has a filter, which its files know nothing of
        return []


def _part_of(fragment: Any) -> ParquetPart:
    groups = [group.id for group in fragment.row_groups]
    constants = ds.get_partition_keys(fragment.partition_expression)
    return ParquetPart(fragment.path, fragment.open, groups, constants, fragment.metadata)
