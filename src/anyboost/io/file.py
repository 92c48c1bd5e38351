"""What every kind of file looks like once it is open: column names, and batches of cells."""

import codecs
import contextlib
import difflib
import functools
import gzip
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from anyboost.data.errors import DataError
from anyboost.data.sources.source import concatenate
from anyboost.data.sources.stored import StoredColumn
from anyboost.io.options import ReadOptions
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing, quoted

BATCH_CELLS = 2_000_000
LONGEST_LINE = 8_000_000  # characters
ADD_HEADER = "its first row must hold the column names, so add a header if it has none"


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 8), 100)


class RawFile(NamedTuple):
    """A file of a kind that is not yet known, and what the user says of it."""

    open: Callable[[], BinaryIO]  # each call reads it from its start
    label: str
    options: ReadOptions

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[Any]:
        with self.open() as file:
            is_packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file

    def lines(self) -> Iterator[str]:
        """Yield the file's lines with their ends. A line that is too long is refused early."""
        name = self.options.encoding or "utf-8"
        try:
            encoding = "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
            io.TextIOWrapper(io.BytesIO(), encoding)  # refuses a codec that is not for text
        except LookupError:
            raise ValueError(f"--encoding {name!r} is not a known text encoding") from None
        with self.unpacked() as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            lines = iter(functools.partial(text.readline, LONGEST_LINE + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > LONGEST_LINE:
                    raise ValueError(
                        f"{self.label}, line {number} is too long, at over {LONGEST_LINE:,} "
                        "characters; give each row a line of its own, and shorten any huge cell"
                    )
                yield line


def loosely(name: str) -> str:
    """Return a column's name without what changes when people retype it."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Batch(NamedTuple):
    """Consecutive rows, as text or in the file's own types."""

    table: Any  # a `pyarrow.Table`; the command keeps a large one on disk, as a `Source`
    lines: Array | None = None  # where each row starts in a text file or a sheet, from 1
    matrix: Any = None  # svmlight's features, by the file's own column numbers
    first_row: int = 0


@dataclass(frozen=True)
class DataFile:
    label: str
    options: ReadOptions
    names: list[str]
    read: Callable[[], Iterator[Batch]]
    separator: str | None = None
    lacks_header: bool = False  # as it seems: what was taken for the names looks like a row
    #: Columns that the file stores as numbers, so their text always has a decimal point.
    true_numbers: Collection[str] = ()
    #: Columns with text such as 1.500 among stored numbers, which the spreadsheet could not read.
    mixed_numbers: Collection[str] = ()
    sparse: bool = False
    first_row: int = 0  # if this is a later piece of a file
    stored: Mapping[str, StoredColumn] | None = None  # if they can be read where they lie
    warn: Callable[[DataError], None] = warn_only

    def batches(self) -> Iterator[Batch]:
        """Read the file from its start."""
        row = self.first_row
        for batch in self.read():
            if batch.table.num_rows:
                yield batch._replace(first_row=row)
                row += batch.table.num_rows
        if row == self.first_row:
            raise ValueError(f"{self.label} has column names but no rows")

    @contextlib.contextmanager
    def locating(self, batch: Batch) -> Iterator[Batch]:
        """Give an error about the batch its place in this file."""
        try:
            yield batch
        except DataError as error:
            raise error.locate(self.label, batch.first_row, batch.lines) from None

    def whole(self, batches: Iterable[Batch] | None = None) -> Batch:
        tables, lines, matrices, _ = zip(*(batches or self.batches()), strict=True)
        if self.sparse:
            width = max(part.shape[1] for part in matrices)
            for part in matrices:
                part.resize(part.shape[0], width)
        table = pa.concat_tables(tables)
        return Batch(table, concatenate(lines), concatenate(matrices), self.first_row)

    @lazy
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(loosely(name), []).append(position)
        return positions

    def find(self, name: str) -> list[int]:
        """Return the positions of the columns of this name or, failing that, of nearly it."""
        near = self._positions.get(loosely(name), [])
        return [position for position in near if self.names[position] == name] or near

    def position(self, name: str, purpose: str = "") -> int:
        positions = self.find(name)
        if not positions:
            raise self.lacks([name], purpose)
        if (count := len(positions)) > 1:
            raise ValueError(
                f"{self.label} has {count} columns named {quoted(name)}; rename all but one"
            )
        return positions[0]

    def listed(self, texts: Sequence[str], flag: str) -> list[int]:
        """Return the positions of a flag's columns, whether repeated or with commas between."""
        names = [part for one in texts for part in ([one] if self.find(one) else one.split(","))]
        if absent := [name for name in names if not self.find(name)]:
            raise self.lacks(absent, flag)
        return list(dict.fromkeys(position for name in names for position in self.find(name)))

    def lacks(self, names: Sequence[str], purpose: str) -> ValueError:
        close = difflib.get_close_matches(names[0], self.names, 1, 0.75) if len(names) == 1 else []
        hint = f"did you mean {quoted(close[0])}?" if close else f"it has {listing(self.names, 12)}"
        if self.lacks_header:
            hint += f"; {ADD_HEADER}"
        if self.separator and not close and len(self.names) == 1:
            hint += "; if that is several columns, give --separator"
        return ValueError(f"{self.label} has no column {listing(names, 12)} ({purpose}); {hint}")
