"""Finds the table in a grid of text, among the titles, empty rows and totals that people add."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.data.errors import DataError
from anyboost.data.spelling import words
from anyboost.io.file import Batch, loosely
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, quoted

HEAD_ROWS = 100
ROW = pa.list_(pa.large_string())
_VALUE = re.compile(r"[-+($€£]*\.?\d[-+\d.,:/eETZ%€) ]*")  # a number, a date or a time
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt(summe)?)\s*:?", re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    line: int  # where it ends, from 1
    hits: int  # how many wanted names it has
    looks_like_data: bool
    is_even: bool  # it has several cells, and each of the first rows below it has as many


def _filled(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def find_header(
    rows: Iterable[tuple[int, list[str]]], wanted: Collection[str], label: str
) -> Header:
    """The header among a file's first rows, each of which comes with its line."""
    head = list(islice(((line, row) for line, row in rows if _filled(row)), HEAD_ROWS))
    if not head:
        raise ValueError(f"{label} is empty")
    names, counts = set(map(loosely, wanted)), [len(_filled(row)) for _, row in head]
    usual = np.median(counts)
    cells = [[cell.strip() for cell in row] for _, row in head]
    hits = {
        at: len(names.intersection(map(loosely, row)))
        for at, row in enumerate(cells)
        # Titles and group headings leave most of their row empty.
        if counts[at] > usual / 2 or _skips_index(row, cells[at + 1 :])
    }
    at = max(hits, key=hits.__getitem__)
    row, below = cells[at], cells[at + 1 :]
    is_even = len(row) > 1 and {*map(len, below)} == {len(row)}
    return Header(row, head[at][0], hits[at], _looks_like_data(row, below), is_even)


def _skips_index(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row names every column but those of an index, as pandas and R write it."""
    blanks = len(row) - len(_filled(row))
    if not below or len(row) != len(below[0]) or any(row[:blanks]):
        return False
    if _has_word_above_numbers(below[0], below[1:]):
        return False  # the next row is the header, and this one its title
    return blanks == 1 or any(map(_VALUE.fullmatch, below[0][:blanks]))


def _words_over_columns(row: list[str], below: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    for position, cell in enumerate(row):
        if cell and cell not in words.NO_VALUE and not _VALUE.fullmatch(cell):
            yield cell, _filled([other[position] for other in below if position < len(other)])


def _has_word_above_numbers(row: list[str], below: list[list[str]]) -> bool:
    columns = (column for _, column in _words_over_columns(row, below))
    return any(2 * sum(bool(_VALUE.fullmatch(cell)) for cell in one) > len(one) for one in columns)


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether no cell is a word above numbers, and some cell is a number or comes again."""
    if _has_word_above_numbers(row, below):
        return False
    values = [cell for cell in row if _VALUE.fullmatch(cell)]
    recurs = any(word in column for word, column in _words_over_columns(row, below))
    if values and re.fullmatch("0|[12][0-9]{3}", values[0]):  # positions and years are names
        counted_up = [str(int(values[0]) + step) for step in range(len(values))]
        if values == counted_up and (len(values) > 1 or _filled(row) == ["0"]):
            return recurs
    return recurs or bool(values)


def block(rows: pa.Array, lines: Array) -> pa.Table:
    """Rows as lists of cells, with each one's line, length, and length less blanks at its end."""
    cells, offsets = rows.flatten(), rows.offsets.to_numpy()
    blank = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).to_numpy(zero_copy_only=False)
    ends = np.append(0, np.flatnonzero(~blank) + 1)
    used = (ends[ends.searchsorted(offsets[1:], "right") - 1] - offsets[:-1]).clip(0)
    columns = [rows.cast(ROW), lines, np.diff(offsets), used]
    return pa.table(columns, ["cells", "line", "length", "used"])


def body(
    blocks: Iterable[pa.Table], names: list[str], label: str, separator: str
) -> Iterator[Batch]:
    """The rows of data, from the blocks below the header."""
    width, done, usual = len(names), 0, 0
    named = max(position for position, name in enumerate(names) if name) + 1
    for rows in _data_rows(blocks, width, label):
        lines, lengths, used = (rows[name].to_numpy() for name in ("line", "length", "used"))
        if width > 1 and len(rows):
            # Some programs end every row with separators, or only the header.
            if not usual:
                sound = lengths[(lengths >= named) & (used <= width)]
                is_plain = width in sound or not len(sound)
                usual = width if is_plain else int(np.bincount(sound).argmax())
            if (wrong := (lengths != usual) | (used > width)).any():
                row = int(wrong.argmax())
                error = _ragged(rows["cells"][row].as_py(), width, usual, separator)
                error.row = row
                raise error.locate(label, done, lines)
        done += len(rows)
        cells = rows["cells"].combine_chunks()
        flat, starts = cells.values, cells.offsets.to_numpy()[:-1]
        columns = [flat.take(pa.array(starts + i, mask=lengths <= i)) for i in range(width)]
        yield Batch(pa.table(columns, names), lines)


def _ragged(cells: list[str], width: int, usual: int, separator: str) -> DataError:
    if _filled(cells[width:]):
        advice = f"put quotes around any value that holds {separator!r}"
    elif len(cells) < width:
        advice = "complete or delete that row"
    else:
        advice = f"trailing separators must be on every row or on none, and other rows have {usual}"
    template = "{row} ({value}) has {found} but the header has {width}; {advice}"
    found, text = counted(len(cells), "cell"), separator.join(cells)
    return DataError(template, value=text, found=found, width=width, advice=advice)


def _data_rows(blocks: Iterable[pa.Table], width: int, label: str) -> Iterator[pa.Table]:
    """The blocks without a first row of dashes, empty rows, and a last row of totals."""
    held, gaps, pending = None, 0, []
    for rows in blocks:
        # In a lone column an empty line is a missing value, unless only such lines follow it.
        kept = np.flatnonzero(rows["used" if width > 1 else "length"].to_numpy())
        if held is None and len(kept):
            first = _filled(rows["cells"][kept[0]].as_py())
            if len(first) > 1 and not "".join(first).strip("-–—=: "):
                warnings.warn(f"{label}: skipped the row of dashes below the header", stacklevel=2)
                rows, kept = rows[kept[0] + 1 :], kept[1:] - kept[0] - 1
        if not len(kept):
            pending.append(rows)
            continue
        if held is not None:
            yield held
        held = pa.concat_tables([*pending, rows[: kept[-1] + 1]])
        pending = [rows[kept[-1] + 1 :]]
        if width > 1 and len(kept) < len(held):
            gaps, held = gaps + len(held) - len(kept), rows.take(kept)
    if gaps:
        warnings.warn(f"{label}: skipped {counted(gaps, 'empty row')}", stacklevel=2)
    if held is not None:
        word = next(iter(_filled(held["cells"][-1].as_py())), "")
        cells = pc.utf8_trim_whitespace(pc.list_flatten(held["cells"][:-1]))
        if _TOTAL.fullmatch(word) and len(cells) and pc.index(cells, word).as_py() < 0:
            message = f"{label}: skipped the last row, which starts with {quoted(word)}"
            warnings.warn(message, stacklevel=2)
            held = held[:-1]
        yield held
