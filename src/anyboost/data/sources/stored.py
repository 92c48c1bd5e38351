"""Columns that stay on disk, and are read whole one at a time, or together in batches of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from anyboost.utils.arrays import Array

BATCH_CELLS = 1 << 19  # as floats, these stay in the processor's cache
_LEAST_ROWS = 512  # or a wide table's time would go on Python's calls for each column


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 4), _LEAST_ROWS)


def is_small(rows: int, width: int) -> bool:
    """Return whether a table is as well copied whole as read in batches."""
    return rows <= 2 * batch_rows(width)


class Store(Protocol):
    """Columns of equal length, which can be read many times. See `parquet` and `spool`."""

    @property
    def rows(self) -> int: ...

    def type_of(self, key: Any) -> Any:
        """Return a column's Arrow type."""

    def batches(self, keys: Sequence[Any]) -> Iterator[list[Any]]:
        """Yield each batch of rows in order, as an Arrow array for each of these columns."""


@dataclass(frozen=True, eq=False)
class StoredColumn:
    store: Store
    key: Any
    masks: tuple[Array, ...] = ()  # each keeps some of the rows that those before it left

    def __len__(self) -> int:
        return int(self.masks[-1].sum()) if self.masks else self.store.rows

    @property
    def type(self) -> Any:
        return self.store.type_of(self.key)

    def take(self, kept: Array) -> Self:
        return replace(self, masks=(*self.masks, kept))

    def load(self) -> Any:
        """Return all the column's values, as a `pyarrow.ChunkedArray`."""
        import pyarrow as pa

        return pa.chunked_array([pieces[0] for pieces in read_together([self])], self.type)


def read_together(columns: Sequence[StoredColumn]) -> Iterator[list[Any]]:
    """Return the batches of some columns of one table, which have the same store and masks."""
    batches = columns[0].store.batches([column.key for column in columns])
    for mask in columns[0].masks:
        batches = _filtered(batches, mask)
    return batches


def _filtered(batches: Iterator[list[Any]], mask: Array) -> Iterator[list[Any]]:
    for pieces in batches:
        kept, mask = mask[: len(pieces[0])], mask[len(pieces[0]) :]
        yield [piece.filter(kept) for piece in pieces]
