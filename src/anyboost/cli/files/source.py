"""What every kind of file looks like once it is open."""

import codecs
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import scipy.sparse

from anyboost.cli.messages import listing, quoted
from anyboost.cli.options import FileOptions

_BATCH_CELLS = 2_000_000


def batch_rows(width: int) -> int:
    return max(_BATCH_CELLS // max(width, 8), 100)


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        return "gzip" if file.read(2) == b"\x1f\x8b" else None


def open_bytes(path: Path) -> Any:
    return pa.input_stream(path.open("rb"), compression=compression_of(path))


def open_text(path: Path, options: FileOptions) -> io.TextIOWrapper:
    try:
        encoding = codecs.lookup(options.encoding or "utf-8").name
        return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a known text encoding") from None


def loosely(name: str) -> str:
    """A column's name without what changes when people retype it."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Only svmlight has a `matrix`, whose column numbers are the file's."""

    table: pa.Table
    matrix: Any = None


@dataclass(frozen=True)
class Source:
    label: str
    names: list[str]
    read: Callable[[], Iterator[Batch]]
    separator: str | None = None
    #: Columns that the file stores as numbers, so their text always has a decimal point.
    true_numbers: Collection[str] = ()
    sparse: bool = False

    def batches(self) -> Iterator[Batch]:
        """Read the file from its start."""
        empty = True
        for batch in self.read():
            if batch.table.num_rows:
                empty = False
                yield batch
        if empty:
            raise ValueError(f"{self.label} has column names but no rows")

    def whole(self) -> Batch:
        batches = list(self.batches())
        table = pa.concat_tables(batch.table for batch in batches)
        if not self.sparse:
            return Batch(table)
        width = max(batch.matrix.shape[1] for batch in batches)
        for batch in batches:
            batch.matrix.resize(batch.matrix.shape[0], width)
        return Batch(table, scipy.sparse.vstack([batch.matrix for batch in batches], "csr"))

    @cached_property
    def _positions(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            exact.setdefault(name, []).append(position)
            loose.setdefault(loosely(name), []).append(position)
        return exact, loose

    def find(self, name: str) -> list[int]:
        """The columns of exactly this name or, failing that, of nearly this name."""
        exact, loose = self._positions
        return exact.get(name) or loose.get(loosely(name), [])

    def position(self, name: str, purpose: str) -> int:
        found = self.find(name)
        if not found:
            raise self.lacks([name], purpose)
        if len(found) > 1:
            raise ValueError(
                f"{self.label} has {len(found)} columns named {quoted(name)}; rename all but one"
            )
        return found[0]

    def listed(self, given: Sequence[str], flag: str) -> list[str]:
        """The names given to a flag that takes several, repeated or with commas between."""
        names = [part for one in given for part in ([one] if self.find(one) else one.split(","))]
        if absent := [name for name in names if not self.find(name)]:
            raise self.lacks(absent, flag)
        return list(dict.fromkeys(names))

    def lacks(self, names: Sequence[str], purpose: str) -> ValueError:
        close = difflib.get_close_matches(names[0], self.names, 1, 0.75) if len(names) == 1 else []
        hint = f"did you mean {quoted(close[0])}?" if close else f"it has {listing(self.names)}"
        if self.separator and not close:
            if len(self.names) == 1:
                hint += "; if that is several columns, give --separator"
            elif sum(bool(re.fullmatch(r"[-\d.,]+", n)) for n in self.names) > len(self.names) / 2:
                hint += "; its first row must hold the column names"
        return ValueError(f"{self.label} has no column {listing(names)} ({purpose}); {hint}")
