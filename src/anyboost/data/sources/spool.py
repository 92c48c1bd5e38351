"""A temporary file for columns whose rows can be read only once, or are slow to read again."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from anyboost.data.sources.stored import StoredColumn

_SPOOL_BYTES = 1 << 25  # a smaller spool stays in memory


class Spool:
    """A `Store` whose columns are each appended in pieces of the same lengths as the others'."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix="anyboost-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._places: dict[Any, list[tuple[int, int]]] = defaultdict(list)  # (start, bytes)
        self._schemas: dict[Any, pa.Schema] = {}
        self._rows: dict[Any, int] = defaultdict(int)

    @property
    def rows(self) -> int:
        return max(self._rows.values(), default=0)

    def append(self, key: Any, values: pa.Array | pa.ChunkedArray) -> None:
        piece, sink = pa.table([values], ["values"]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, piece.schema) as writer:
            writer.write(piece)
        start = self._file.seek(0, os.SEEK_END)
        self._places[key].append((start, self._file.write(sink.getvalue())))
        schemas = [self._schemas.get(key, piece.schema), piece.schema]
        self._schemas[key] = pa.unify_schemas(schemas, promote_options="permissive")
        self._rows[key] += len(piece)

    def put(self, key: Any, values: pa.Array, step: int) -> StoredColumn:
        """Write a whole column, in pieces of `step` rows."""
        for start in range(0, len(values), step):
            self.append(key, values[start : start + step])
        return StoredColumn(self, key)

    def columns(self) -> dict[Any, StoredColumn]:
        return {key: StoredColumn(self, key) for key in self._schemas}

    def type_of(self, key: Any) -> pa.DataType:
        return self._schemas[key].types[0] if key in self._schemas else pa.null()

    def batches(self, keys: Sequence[Any]) -> Iterator[list[pa.Array]]:
        for places in zip(*(self._places[key] for key in keys), strict=True):
            yield [self._read(key, *place) for key, place in zip(keys, places, strict=True)]

    def _read(self, key: Any, start: int, size: int) -> pa.Array:
        with self._lock:
            self._file.seek(start)
            written = self._file.read(size)
        values = pa.ipc.open_stream(written).read_all().column(0)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        wanted = self.type_of(key)
        return values if values.type == wanted else values.cast(wanted, safe=False)


def spooled(keys: Sequence[Any], batches: Iterable[Sequence[Any]]) -> dict[Any, StoredColumn]:
    """Return columns that can be read many times, from batches that can be read once."""
    spool = Spool()
    for pieces in batches:
        for key, piece in zip(keys, pieces, strict=True):
            spool.append(key, piece)
    return {key: StoredColumn(spool, key) for key in keys}
