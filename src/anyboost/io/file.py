"""What every kind of file looks like once it is open: column names, and batches of cells."""

import codecs
import contextlib
import difflib
import functools
import gzip
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from anyboost.data.errors import DataError
from anyboost.data.sources.source import concatenate
from anyboost.data.sources.stored import StoredColumn
from anyboost.io.options import ReadOptions
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.text import listing, quoted

BATCH_CELLS = 2_000_000
LONGEST_LINE = 8_000_000  # characters
ADD_HEADER = "its first row must hold the column names, so add a header if it has none"

Opener = Callable[[], BinaryIO]  # each call reads a file from its start


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 8), 100)


@contextlib.contextmanager
def open_bytes(opener: Opener) -> Iterator[Any]:
    with opener() as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        with gzip.open(file) if is_packed else contextlib.nullcontext(file) as stream:
            yield stream


def text_lines(opener: Opener, label: str, options: ReadOptions) -> Iterator[str]:
    """Yield the file's lines with their ends. A line that is too long is refused early."""
    try:
        encoding = codecs.lookup(options.encoding or "utf-8").name
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        io.TextIOWrapper(io.BytesIO(), encoding)  # refuses a codec that is not for text
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a known text encoding") from None
    with open_bytes(opener) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
        lines = iter(functools.partial(text.readline, LONGEST_LINE + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > LONGEST_LINE:
                raise ValueError(
                    f"{label}, line {number} is too long, at over {LONGEST_LINE:,} characters; "
                    "give each row a line of its own, and shorten any huge cell"
                )
            yield line


def loosely(name: str) -> str:
    """Return a column's name without what changes when people retype it."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Batch(NamedTuple):
    """Consecutive rows, as text or in the file's own types."""

    table: Any  # a `pyarrow.Table`; from `whole_on_disk`, it may be a `Source`
    lines: Array | None = None  # where each row starts in a text file or a sheet, from 1
    matrix: Any = None  # svmlight's features, by the file's own column numbers
    first_row: int = 0


@dataclass(frozen=True)
class DataFile:
    label: str
    names: list[str]
    read: Callable[[], Iterator[Batch]]
    separator: str | None = None
    #: Columns that the file stores as numbers, so their text always has a decimal point.
    true_numbers: Collection[str] = ()
    #: Columns with text such as 1.500 among stored numbers, which the spreadsheet could not read.
    mixed_numbers: Collection[str] = ()
    lacks_header: bool = False  # as it seems: what was taken for the names looks like a row
    sparse: bool = False
    first_row: int = 0  # if this is a later piece of a file
    stored: Mapping[str, StoredColumn] | None = None  # if they can be read where they lie
    warn: Callable[[DataError], None] = lambda doubt: warnings.warn(str(doubt), stacklevel=2)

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
        matrix = None
        if self.sparse:
            width = max(part.shape[1] for part in matrices)
            for part in matrices:
                part.resize(part.shape[0], width)
            matrix = concatenate(matrices)
        all_lines = None if lines[0] is None else np.concatenate(lines)
        return Batch(pa.concat_tables(tables), all_lines, matrix, self.first_row)

    @lazy
    def _positions(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            exact.setdefault(name, []).append(position)
            loose.setdefault(loosely(name), []).append(position)
        return exact, loose

    def find(self, name: str) -> list[int]:
        """Return the positions of the columns of this name or, failing that, of nearly it."""
        exact, loose = self._positions
        return exact.get(name) or loose.get(loosely(name), [])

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
