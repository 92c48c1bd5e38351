"""Columns that stay on disk, and are read whole one at a time, or together in batches of rows."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule

pa = LazyModule("pyarrow")  # which serving a model does not need

BATCH_CELLS = 1 << 19  # as floats, these stay in the processor's cache
_LEAST_ROWS = 512  # or a wide table's time would go on Python's calls for each column
_SPOOL_BYTES = 1 << 25  # a smaller spool stays in memory


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 4), _LEAST_ROWS)


def is_small(rows: int, width: int) -> bool:
    """Return whether a table is as well copied whole as read in batches."""
    return rows <= 2 * batch_rows(width)


@dataclass(frozen=True, eq=False)
class StoredColumn:
    """A column of a `Spool` or of Parquet files, which can be read many times."""

    #: Yields the table's batches of rows in order, as an Arrow array for each of some keys.
    batches: Callable[[Sequence[Any]], Iterator[list[Any]]]
    key: Any
    type: Any  # Arrow's
    rows: int
    masks: tuple[Array, ...] = ()  # each keeps some of the rows that those before it left

    def __len__(self) -> int:
        return int(self.masks[-1].sum()) if self.masks else self.rows

    def take(self, kept: Array) -> Self:
        return replace(self, masks=(*self.masks, kept))

    def load(self) -> Any:
        """Return all the column's values, as a `pyarrow.ChunkedArray`."""
        return pa.chunked_array([pieces[0] for pieces in read_together([self])], self.type)


def read_together(columns: Sequence[StoredColumn]) -> Iterator[list[Any]]:
    """Return the batches of some columns of one table, which have the same masks."""
    batches = columns[0].batches([column.key for column in columns])
    for mask in columns[0].masks:
        batches = _filtered(batches, mask)
    return batches


def _filtered(batches: Iterator[list[Any]], mask: Array) -> Iterator[list[Any]]:
    for pieces in batches:
        kept, mask = mask[: len(pieces[0])], mask[len(pieces[0]) :]
        yield [piece.filter(kept) for piece in pieces]


class Spool:
    """A temporary file for columns whose rows can be read only once, or are slow to read again.

    Each column is appended in pieces of the same lengths as the others'.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix="anyboost-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._places: dict[Any, list[tuple[int, int]]] = defaultdict(list)  # (start, bytes)
        self._types: dict[Any, Any] = defaultdict(pa.null)  # which hold every piece's values
        self._rows: dict[Any, int] = defaultdict(int)

    def append(self, key: Any, values: Any) -> None:
        piece, sink = pa.table({"values": values}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, piece.schema) as writer:
            writer.write(piece)
        start = self._file.seek(0, os.SEEK_END)
        self._places[key].append((start, self._file.write(sink.getvalue())))
        self._types[key] = wider_type(self._types[key], values.type)
        self._rows[key] += len(piece)

    def column(self, key: Any) -> StoredColumn:
        return StoredColumn(self._batches, key, self._types[key], self._rows[key])

    def _batches(self, keys: Sequence[Any]) -> Iterator[list[Any]]:
        for places in zip(*(self._places[key] for key in keys), strict=True):
            yield [self._read(key, *place) for key, place in zip(keys, places, strict=True)]

    def _read(self, key: Any, start: int, size: int) -> Any:
        with self._lock:
            self._file.seek(start)
            written = self._file.read(size)
        values = pa.ipc.open_stream(written).read_all().column(0)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        return values.cast(self._types[key], safe=False)


def spooled(keys: Sequence[Any], batches: Iterable[Sequence[Any]]) -> dict[Any, StoredColumn]:
    """Return columns that can be read many times, from batches that can be read once."""
    spool = Spool()
    for pieces in batches:
        for key, piece in zip(keys, pieces, strict=True):
            spool.append(key, piece)
    return {key: spool.column(key) for key in keys}


def wider_type(*types: Any) -> Any:
    """Return the Arrow type that holds the values of all of these. Arrow raises if none does."""
    schemas = [pa.schema({"values": one}) for one in types]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]
