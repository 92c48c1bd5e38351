"""Large tables, whose columns stay in memory or on disk and are read a batch of rows at a time."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule, lazy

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

    def __len__(self) -> int:
        return self.rows

    def take(self, kept: Array) -> Self:
        """Return the rows where a mask is true."""
        batches = partial(_filtered, self.batches, kept)
        return replace(self, batches=batches, rows=int(np.count_nonzero(kept)))

    def load(self) -> Any:
        """Return all the column's values, as a `pyarrow.ChunkedArray`."""
        return pa.chunked_array([pieces[0] for pieces in self.batches([self.key])], self.type)


def _filtered(batches: Callable[..., Any], mask: Array, keys: Sequence[Any]) -> Iterator[list[Any]]:
    for pieces in batches(keys):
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


def is_numeric(values: Any) -> bool:
    """Return whether a column's type is one that a `LazyMatrix` can turn into floats."""
    if hasattr(values, "dtype"):
        return values.dtype.kind in "biuf"
    kind, types = values.type, pa.types
    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """Refers to the user's columns, in memory or in one table on disk, and copies none of them.

    A column is a NumPy or Arrow array, or a `StoredColumn`. It has all of the `source_rows`, or, if
    it is a NumPy array that was added later, only those that are `kept`.
    """

    columns: tuple[Any, ...]
    source_rows: int
    dtype: type = np.float64
    kept: Array | None = None  # a mask; None is every row

    @lazy
    def shape(self) -> tuple[int, int]:
        rows = self.source_rows if self.kept is None else int(np.count_nonzero(self.kept))
        return rows, len(self.columns)

    def with_columns(self, positions: Iterable[int], added: Iterable[Array] = ()) -> Self:
        """Return a matrix of some of these columns, and then of further ones in float64."""
        chosen, added = [self.columns[position] for position in positions], list(added)
        return replace(self, columns=(*chosen, *added), dtype=np.float64 if added else self.dtype)

    def take(self, mask: Array) -> Self:
        if self.kept is None:
            return replace(self, kept=mask.copy())
        kept = self.kept.copy()
        kept[self.kept] = mask
        columns = [column[mask] if self._is_added(column) else column for column in self.columns]
        return replace(self, columns=tuple(columns), kept=kept)

    def whole(self) -> Array:
        out = np.empty(self.shape[::-1], self.dtype)
        for rows, pieces, places in self._pieces():
            _fill(out[:, rows], pieces, places)
        return out.T

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive rows and their matrix, which the next batch overwrites."""
        buffer: Array = np.empty(0, self.dtype)
        width = len(self.columns)
        for rows, pieces, places in self._pieces():
            size = width * (rows.stop - rows.start)
            buffer = buffer if size <= len(buffer) else np.empty(size, self.dtype)
            _fill(out := buffer[:size].reshape(width, -1), pieces, places)
            yield rows, out.T

    def _is_added(self, column: Any) -> bool:
        return isinstance(column, np.ndarray) and len(column) < self.source_rows

    def _pieces(self) -> Iterator[tuple[slice, list[Any], Array | None]]:
        """Yield each batch's rows, its piece of each column, and its places in the source."""
        stored = [column for column in self.columns if isinstance(column, StoredColumn)]
        keys = [column.key for column in stored]
        is_added = list(map(self._is_added, self.columns))
        step, source, rows = batch_rows(len(self.columns)), slice(0, 0), slice(0, 0)
        # With nothing on disk, all the rows are one run.
        for run in stored[0].batches(keys) if stored else [[range(self.source_rows)]]:
            for first in range(0, len(run[0]), step):
                source = slice(source.stop, source.stop + min(step, len(run[0]) - first))
                places = None if self.kept is None else np.flatnonzero(self.kept[source])
                count = source.stop - source.start if places is None else len(places)
                rows = slice(rows.stop, rows.stop + count)
                read = (piece[first : first + step] for piece in run)
                pieces = [
                    next(read) if isinstance(one, StoredColumn) else one[rows if added else source]
                    for one, added in zip(self.columns, is_added, strict=True)
                ]
                if count:
                    yield rows, pieces, places


def _fill(out: Array, pieces: list[Any], places: Array | None) -> None:
    """Copy the pieces into `out`, (columns, rows). A longer piece gives its rows at `places`."""
    for line, piece in zip(out, pieces, strict=True):
        if not isinstance(piece, np.ndarray):
            piece = piece.cast("float64", safe=False) if piece.null_count else piece
            piece = piece.to_numpy(zero_copy_only=False)
        line[:] = piece if len(piece) == len(line) else piece[places]
