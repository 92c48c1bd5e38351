"""A matrix of floats that is made a batch of rows at a time, from columns in their own forms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.data.sources.stored import StoredColumn, batch_rows, read_together
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


def is_numeric(values: Any) -> bool:
    """Return whether a column's type is one that a `LazyMatrix` can turn into floats."""
    if hasattr(values, "dtype"):
        return values.dtype.kind in "biuf"
    from pyarrow import types

    kind = values.type
    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """Refers to the user's columns, in memory or on disk, and copies none of them.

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
        is_added = list(map(self._is_added, self.columns))
        step, source, rows = batch_rows(len(self.columns)), slice(0, 0), slice(0, 0)
        # With nothing on disk, all the rows are one run.
        for run in read_together(stored) if stored else [[range(self.source_rows)]]:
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
