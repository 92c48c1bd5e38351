"""CSV, TSV and their kin, with every cell as text."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.io import file, grid
from anyboost.io.options import ReadOptions

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 1_000_000


def open_delimited(
    opener: file.Opener, label: str, options: ReadOptions, wanted: Collection[str]
) -> file.DataFile:
    csv.field_size_limit(max(csv.field_size_limit(), file.LONGEST_LINE))
    head, size, filled = [], 0, 0
    for line in file.text_lines(opener, label, options):
        head.append(line)
        size, filled = size + len(line), filled + bool(line.strip())
        if filled == grid.HEAD_ROWS or (filled >= 10 and size > _HEAD_CHARACTERS):
            break
    headers = []
    for separator in options.separator or _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in reader]
        except csv.Error:  # a quote that is never closed
            raise _unclosed_quote(label, 1 + ['"' in line for line in head].index(True)) from None
        headers.append((grid.find_header(rows, wanted, label), separator))
    top = min((header.line for header, _ in headers if header.is_even), default=np.inf)

    def merit(header: grid.Header) -> tuple[int, ...]:
        # A row that is split at its decimal commas may have more cells than the header above it.
        is_split_row = header.looks_like_data and header.line > top
        return header.hits, not is_split_row, len(header.names), header.is_even

    header, separator = max(headers, key=lambda pair: merit(pair[0]))

    def batches() -> Iterator[file.Batch]:
        lines = islice(file.text_lines(opener, label, options), header.line, None)
        width = len(header.names)
        split_at = separator if width > 1 else _NO_SEPARATOR  # a lone column is never split: "1,5"
        blocks = _blocks(lines, header.line, split_at, width, label)
        return grid.body(blocks, header.names, label, separator)

    return file.DataFile(
        label, header.names, batches, separator, lacks_header=header.looks_like_data
    )


def _blocks(
    text: Iterator[str], done: int, separator: str, width: int, label: str
) -> Iterator[pa.Table]:
    """The rows in blocks, as `grid.block` makes them. `done` counts the lines before them."""
    while lines := list(islice(text, file.batch_rows(width))):
        needs_parser = ('"' in line or separator + " " in line for line in lines)
        if separator in (" ", _NO_SEPARATOR) or any(needs_parser):
            rows, starts = _parse(lines, text, done, separator, label)
        else:  # without quotes, Arrow's split is several times faster
            bare = pc.utf8_rtrim(pc.utf8_ltrim(pa.array(lines, pa.large_string()), " "), "\r\n")
            rows, starts = pc.split_pattern(bare, separator), range(len(lines) + 1)
        yield grid.block(rows, done + 1 + np.array(starts[:-1]))
        done += starts[-1]


def _parse(
    lines: list[str], rest: Iterator[str], done: int, separator: str, label: str
) -> tuple[pa.Array, range | list[int]]:
    """The rows that start in these lines, where each starts among them, and where the last ends."""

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
    return pa.array(rows, grid.ROW), starts


def _unclosed_quote(label: str, line: int) -> ValueError:
    return ValueError(
        f'{label}, line {line}: a quote (") opens a cell that is never closed, or is over '
        f'{file.LONGEST_LINE:,} characters long; close it, and write a quote inside a cell as ""'
    )
