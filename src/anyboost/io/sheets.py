"""Reads CSV files and workbooks as text, and finds the table among titles, gaps and totals."""

import csv
import datetime
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, load_workbook

from anyboost.data.errors import DataError
from anyboost.data.spelling import words
from anyboost.io.file import LONGEST_LINE, Batch, DataFile, RawFile, batch_rows, loosely
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import counted, listing, quoted

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 1_000_000
_HEAD_ROWS = 100
_ROW = pa.list_(pa.large_string())
_VALUE = re.compile(r"[-+($€£]*\.?\d[-+\d.,:/eETZ%€) ]*")  # a number, a date or a time
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt(summe)?)\s*:?", re.IGNORECASE)


class _Header(NamedTuple):
    names: list[str]
    line: int  # where it ends, from 1
    hits: int  # how many wanted names it has
    looks_like_data: bool
    is_even: bool  # it has several cells, and each of the first rows below it has as many


def open_delimited(raw: RawFile, wanted: Collection[str]) -> DataFile:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    label, head, size, filled = raw.label, [], 0, 0
    for line in raw.lines():
        head.append(line)
        size, filled = size + len(line), filled + bool(line.strip())
        if filled == _HEAD_ROWS or (filled >= 10 and size > _HEAD_CHARACTERS):
            break
    headers = []
    for separator in raw.options.separator or _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in reader]
        except csv.Error:  # a quote that is never closed
            raise _unclosed_quote(label, 1 + ['"' in line for line in head].index(True)) from None
        headers.append((_find_header(rows, wanted, label), separator))
    top = min((header.line for header, _ in headers if header.is_even), default=np.inf)

    def merit(header: _Header) -> tuple[int, ...]:
        # A row that is split at its decimal commas may have more cells than the header above it.
        is_split_row = header.looks_like_data and header.line > top
        is_top = header.is_even and header.line == top
        return header.hits, not is_split_row, len(header.names), header.is_even, is_top

    header, separator = max(headers, key=lambda pair: merit(pair[0]))

    def batches() -> Iterator[Batch]:
        return _body(_blocks(raw, header, separator), header.names, label, separator)

    return DataFile(label, raw.options, header.names, batches, separator, header.looks_like_data)


def _blocks(raw: RawFile, header: _Header, separator: str) -> Iterator[pa.Table]:
    """Yield the rows below the header in blocks, as `_block` makes them."""
    text, done, width = islice(raw.lines(), header.line, None), header.line, len(header.names)
    separator = separator if width > 1 else _NO_SEPARATOR  # a lone column is never split: "1,5"
    while lines := list(islice(text, batch_rows(width))):
        needs_parser = ('"' in line or separator + " " in line for line in lines)
        if separator in (" ", _NO_SEPARATOR) or any(needs_parser):
            rows, starts = _parse(lines, text, done, separator, raw.label)
        else:  # without quotes, Arrow's split is several times faster
            bare = pc.utf8_rtrim(pc.utf8_ltrim(pa.array(lines, pa.large_string()), " "), "\r\n")
            rows, starts = pc.split_pattern(bare, separator), range(len(lines) + 1)
        yield _block(rows, done + 1 + np.array(starts[:-1]))
        done += starts[-1]


def _parse(
    lines: list[str], rest: Iterator[str], done: int, separator: str, label: str
) -> tuple[pa.Array, range | list[int]]:
    """Return the rows that start in these lines, where each starts, and where the last ends."""

    def and_more() -> Iterator[str]:
        yield from lines
        for line in chain(rest, [""]):  # so that a quote left open in the last line spans two
            lines.append(line)
            yield line

    count, rows, starts = len(lines), [], [0]
    reader = csv.reader(and_more(), delimiter=separator, skipinitialspace=True)
    try:
        while starts[-1] < count:
            rows.append(next(reader))
            if reader.line_num > starts[-1] + 1:
                # A stray quote would swallow rows, so a cell of several lines must be well formed.
                next(csv.reader(lines[starts[-1] : reader.line_num], reader.dialect, strict=True))
            starts.append(reader.line_num)
    except csv.Error:
        raise _unclosed_quote(label, done + starts[-1] + 1) from None
    return pa.array(rows, _ROW), starts


def _unclosed_quote(label: str, line: int) -> ValueError:
    return ValueError(
        f'{label}, line {line}: a quote (") opens a cell that is never closed, or is over '
        f'{LONGEST_LINE:,} characters long; close it, and write a quote inside a cell as ""'
    )


def open_excel(raw: RawFile, wanted: Collection[str]) -> DataFile:
    label, options = raw.label, raw.options
    try:
        with raw.unpacked() as stream:
            workbook = load_workbook(io.BytesIO(stream.read()))
        sheets = workbook.sheet_names
        name = options.sheet or sheets[0]
        if name not in sheets:
            raise ValueError(f"{label} has no sheet {quoted(name)}; it has {listing(sheets, 12)}")
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        values, top = sheet.to_python(), (sheet.start or (0, 0))[0]
    except CalamineError as error:
        raise ValueError(
            f"{label} is not a workbook that can be read: if it is a zip archive, unpack it; "
            "if it has a password, remove it"
        ) from error
    if len(sheets) > 1 and not options.sheet:
        warn_only(f"{label}: reading the sheet {quoted(name)}; --sheet chooses another")
    rows = [list(map(_text, row)) for row in values]
    names, start, _, lacks_header, _ = _find_header(enumerate(rows, 1), wanted, label)
    true_numbers, mixed = set[str](), set[str]()
    for name, cells in zip(names, zip(*values[start:], strict=True), strict=False):
        if any(isinstance(cell, float) for cell in cells):
            texts = (cell for cell in cells if isinstance(cell, str))
            has_marks = any(re.search(r"\d[.,]\d", text) for text in texts)
            (mixed if has_marks else true_numbers).add(name)
    block = _block(pa.array(rows[start:], _ROW), top + 1 + np.arange(start, len(rows)))
    batches = partial(_body, [block], names, label, ",")
    file = DataFile(label, options, names, batches, lacks_header=lacks_header)
    return replace(file, true_numbers=true_numbers, mixed_numbers=mixed)


def _text(value: object) -> str:
    """Return a cell as a CSV file would hold it, with all its digits. An error arrives as ""."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value) if value.is_integer() and abs(value) < 1e19 else value)
    return f"{value} 00:00:00" if type(value) is datetime.date else str(value)


def _filled(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _find_header(
    rows: Iterable[tuple[int, list[str]]], wanted: Collection[str], label: str
) -> _Header:
    """Find the header among a file's first rows, each of which comes with its line."""
    head = list(islice(((line, row) for line, row in rows if _filled(row)), _HEAD_ROWS))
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
    return _Header(row, head[at][0], hits[at], _looks_like_data(row, below), is_even)


def _skips_index(row: list[str], below: list[list[str]]) -> bool:
    """Return whether the row names every column but an index's, as pandas and R write it."""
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
    """Return whether no cell is a word above numbers, and some cell is a number or recurs."""
    if _has_word_above_numbers(row, below):
        return False
    values = [cell for cell in row if _VALUE.fullmatch(cell)]
    recurs = any(word in column for word, column in _words_over_columns(row, below))
    if values and re.fullmatch("0|[12][0-9]{3}", values[0]):  # positions and years are names
        counted_up = [str(int(values[0]) + step) for step in range(len(values))]
        if values == counted_up and (len(values) > 1 or _filled(row) == ["0"]):
            return recurs
    return recurs or bool(values)


def _block(rows: pa.Array, lines: Array) -> pa.Table:
    """Return a table of each row's cells, line, length, and length less blanks at its end."""
    cells, offsets = rows.flatten(), rows.offsets.to_numpy()
    blank = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).to_numpy(zero_copy_only=False)
    ends = np.append(0, np.flatnonzero(~blank) + 1)
    used = (ends[ends.searchsorted(offsets[1:], "right") - 1] - offsets[:-1]).clip(0)
    columns = [rows.cast(_ROW), lines, np.diff(offsets), used]
    return pa.table(columns, ["cells", "line", "length", "used"])


def _body(
    blocks: Iterable[pa.Table], names: list[str], label: str, separator: str
) -> Iterator[Batch]:
    """Yield the rows of data, from the blocks below the header."""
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
    """Yield the blocks without a first row of dashes, empty rows, and a last row of totals."""
    held, gaps, pending, total = None, 0, [], None
    for rows in blocks:
        # In a lone column an empty line is a missing value, unless only such lines follow it.
        kept = np.flatnonzero(rows["used" if width > 1 else "length"].to_numpy())
        if held is None and len(kept):
            first = _filled(rows["cells"][kept[0]].as_py())
            if len(first) > 1 and not "".join(first).strip("-–—=: "):
                warn_only(f"{label}: skipped the row of dashes below the header")
                rows, kept = rows[kept[0] + 1 :], kept[1:] - kept[0] - 1
        if not len(kept):
            pending.append(rows)
            continue
        total = _word_of_totals(rows[: kept[-1] + 1], held)
        if held is not None:
            yield held
        held = pa.concat_tables([*pending, rows[: kept[-1] + 1]])
        pending = [rows[kept[-1] + 1 :]]
        if width > 1 and len(kept) < len(held):
            gaps, held = gaps + len(held) - len(kept), rows.take(kept)
    if gaps:
        warn_only(f"{label}: skipped {counted(gaps, 'empty row')}")
    if total:
        warn_only(f"{label}: skipped the last row, which starts with {quoted(total)}")
    if held is not None:
        yield held[:-1] if total else held


def _word_of_totals(rows: pa.Table, before: pa.Table | None) -> str | None:
    """Return the last row's first word, if it is one such as Total and no row above has it."""
    word = next(iter(_filled(rows["cells"][-1].as_py())), "")
    if not _TOTAL.fullmatch(word):
        return None
    above = (rows if before is None else pa.concat_tables([before, rows]))["cells"][:-1]
    cells = pc.utf8_trim_whitespace(pc.list_flatten(above))
    return word if len(cells) and pc.index(cells, word).as_py() < 0 else None
