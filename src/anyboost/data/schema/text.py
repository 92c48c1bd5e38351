"""A column of text as an Arrow array: its distinct cells, and its values in a given spelling."""

import contextlib
from collections.abc import Callable, Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.errors import CellError, DataError
from anyboost.data.spelling import PARSERS, Spelling, times
from anyboost.data.spelling.base import taken_as_missing
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.noting import warn_only

_MOMENT = pa.timestamp("us", "UTC")


def respelt(text: pa.Array, spell: Callable[[str], str | None]) -> pa.Array:
    """Return the text with a function applied to each distinct cell."""
    encoded = text.dictionary_encode()
    return pa.array(map(spell, encoded.dictionary.to_pylist()), text.type).take(encoded.indices)


class TextColumn:
    """Cells without the spaces around them, and null for the empty ones and the `missing` words."""

    def __init__(
        self,
        values: pa.Array | pa.ChunkedArray,
        name: str,
        missing: Collection[str],
        warn: Callable[[DataError], None] = warn_only,
    ) -> None:
        try:
            text = values.cast(pa.large_string())
            text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        except pa.ArrowException as error:
            problem = (
                "{column} holds {type}, not numbers, dates or text; convert it or leave it out"
            )
            raise DataError(problem, column=name, type=str(values.type)) from error
        text = pc.utf8_trim_whitespace(text)
        is_missing = pc.is_in(text, pa.array(["", *missing], text.type))
        self.cells = pc.if_else(is_missing, None, text) if is_missing.true_count else text
        self.name, self._warn = name, warn

    @lazy
    def distinct(self) -> list[str]:
        return self.cells.unique().drop_null().to_pylist()

    @lazy
    def examples(self) -> list[str]:
        """The first cell of each form, which is the cell with 1 for each digit but a leading 0."""
        cells = self.cells.drop_null()
        if not len(cells):
            return []
        _, offsets, data = cells.buffers()
        characters = np.frombuffer(data, np.uint8)
        digit = characters - np.uint8(ord("0")) < 10
        leading = np.append(True, ~digit)
        leading[np.frombuffer(offsets, np.int64, len(cells), 8 * cells.offset)] = True
        digit &= ~leading[:-1] | (characters != ord("0"))
        buffers = [None, offsets, pa.py_buffer(np.where(digit, np.uint8(ord("1")), characters))]
        forms = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        # Forms are numbered as they first appear.
        most = np.maximum.accumulate(forms.dictionary_encode().indices.to_numpy())
        return cells.take(most.searchsorted(np.arange(most[-1] + 1))).to_pylist()

    def warn(self, doubt: DataError) -> None:
        self._warn(self._located(doubt))

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        """Give an error about a cell's text its column and the first row that holds that text."""
        try:
            yield
        except DataError as error:
            raise self._located(error) from None

    def _located(self, error: DataError) -> DataError:
        error.column = self.name
        if error.row is None and error.value is not None:
            error.row = pc.index(self.cells, error.value).as_py()
        return error

    def parse(self, kind: str, spelling: Spelling) -> pa.Array:
        """Return the values, as float64 or large int64, booleans, timestamps or durations."""
        if (plain := self._cast(kind, spelling)) is not None:
            return plain
        encoded, strays = self.cells.dictionary_encode(), list[CellError]()

        def parse(text: str) -> object:
            try:
                return PARSERS[kind].parse(text, spelling)
            except CellError as error:
                if not spelling.lenient:
                    raise
                strays.append(error)
                return None

        with self.locating():
            values = list(map(parse, encoded.dictionary.to_pylist()))
            zoned = [getattr(value, "tzinfo", None) is not None for value in values]
            naive = [at for at, value in enumerate(values) if value is not None and not zoned[at]]
            if any(zoned) and naive:
                local = encoded.dictionary[naive[0]].as_py()
                raise CellError(local, "has no time zone, but other rows have one", "give all one")
        if strays:
            self.warn(taken_as_missing(strays[0], kind, len(strays) - 1))
        return pa.array(values, _MOMENT if any(zoned) else None).take(encoded.indices)

    def has_offsets(self, spelling: Spelling) -> bool:
        """Tell whether any of these times has an offset of its own, and is not just in UTC."""
        return any(times.is_local(times.read_cell(t, spelling.date_format)) for t in self.examples)

    def in_iso(self, spelling: Spelling) -> pa.Array:
        """Return times that have zones as text in ISO 8601, with their offsets."""

        def spell(text: str) -> str | None:
            if not (moment := times.read_cell(text, spelling.date_format)):
                return None
            iso = moment.isoformat()
            return iso if times.is_local(moment) else iso.replace("+00:00", "Z")

        is_iso = self._cast("datetime", spelling) is not None
        return self.cells if is_iso else respelt(self.cells, spell)

    def offsets(self, spelling: Spelling) -> Array:
        """Return each time's offset from UTC, in seconds."""
        ends = pc.replace_substring_regex(self.in_iso(spelling), "^.{11}[^-+]*", "")
        encoded = ends.dictionary_encode()
        samples = (f"2000-01-01T00:00{end}" for end in encoded.dictionary)
        moments = (times.read_date(text, times.ISO) for text in samples)
        offsets = pa.array([moment and moment.utcoffset() for moment in moments], pa.duration("s"))
        return offsets.cast(pa.int64()).take(encoded.indices).fill_null(0).to_numpy()

    def _cast(self, kind: str, spelling: Spelling) -> pa.Array | None:
        """Try Arrow's far quicker reading, which takes cells as programs write them."""
        cells, types = self.cells, []
        if kind == "datetime" and times.allows_iso(spelling.date_format):
            types = [pa.timestamp("us"), _MOMENT]
        elif kind == "number" and spelling.symbol != "%":
            if spelling.decimal == ",":
                if pc.match_substring(cells, ".").true_count:
                    return None
                cells = pc.replace_substring(cells, ",", ".")
            types = [pa.float64()]
        for dtype in types:
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:200].cast(dtype)  # a cast fails slowly
                values = cells.cast(dtype)
                if kind == "number" and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
                    with contextlib.suppress(pa.ArrowInvalid):
                        return cells.cast(pa.int64())
                return values
        return None
