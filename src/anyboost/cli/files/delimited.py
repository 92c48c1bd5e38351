"""CSV, TSV and their kin, with every cell as text."""

import csv
import glob
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.database import new_database
from anyboost.cli.files import grid
from anyboost.cli.files.source import Batch, Source, batch_rows, compression_of, open_text
from anyboost.cli.messages import counted, quoted
from anyboost.cli.options import FileOptions

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_LONGEST_ROW = 8_000_000
# DuckDB's sniffer is off: given a ragged row or a cell that starts with #, it silently drops rows.
_QUERY = """
    FROM read_csv($path, auto_detect = false, header = false, columns = $columns,
        delim = $separator, quote = '"', escape = '"', comment = '', compression = 'none',
        nullstr = $null, allow_quoted_nulls = false, null_padding = true, strict_mode = false,
        parallel = false, hive_partitioning = false, max_line_size = $longest,
        buffer_size = $longest)
"""


def open_delimited(
    path: Path, label: str, options: FileOptions, wanted: Collection[str], scratch: Path
) -> Source:
    csv.field_size_limit(_LONGEST_ROW)
    with open_text(path, options) as text:
        lines = list(islice((line for line in text if line.strip()), grid.HEAD_ROWS))
    layouts = [
        layout
        for separator in options.separator or _SEPARATORS
        if (layout := _layout(lines, separator, wanted))
    ]
    if not layouts or (len(layouts) < len(_SEPARATORS) and not options.separator):
        raise ValueError(f"{label} is empty")
    layout = max(layouts, key=lambda layout: (layout.hits, len(layout.names)))
    if options.encoding or compression_of(path) or "\\" in path.resolve().as_posix():
        # DuckDB needs an extension for most encodings, holds all that it unzips in memory, and
        # takes a backslash for a folder's end.
        copy = scratch / "text"
        with open_text(path, options) as text, copy.open("w", encoding="utf-8") as decoded:
            shutil.copyfileobj(text, decoded)
        path = copy
    return Source(label, layout.names, lambda: _batches(path, label, layout), layout.separator)


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: int
    names: list[str]
    hits: int


def _layout(lines: list[str], separator: str, wanted: Collection[str]) -> _Layout | None:
    rows = list(filter(grid.filled, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    if not rows:
        return None
    header, hits = grid.find_header(rows, wanted)
    return _Layout(separator, header, [name.strip() for name in rows[header]], hits)


def _batches(path: Path, label: str, layout: _Layout) -> Iterator[Batch]:
    width = len(layout.names)
    # Two spare columns show the rows that are too long. A lone column is never split: "1,5".
    tables = (
        _cells(path, label, layout.separator, width + 2)
        if width > 1
        else _cells(path, label, _NO_SEPARATOR, 1)
    )
    rows_before, usual = 0, None
    for table in grid.body(tables, layout.header, label):
        if width > 1 and table.num_rows:
            lengths = table.num_columns - sum(
                (cells.is_null().to_numpy(False) for cells in table.columns if cells.null_count),
                np.zeros(table.num_rows, dtype=np.int64),
            )
            # Some programs end every row but the header with a separator, or only the header.
            open_ended = (lengths == width + 1) & grid.is_blank(table.column(width))
            unnamed_end = (lengths == width - 1) & (not layout.names[-1])
            usual = usual or (lengths[0] if open_ended[0] or unnamed_end[0] else width)
            wrong = (lengths != usual) | ((lengths > width) & ~open_ended)
            if wrong.any():
                row = int(wrong.argmax())
                raise _ragged(table, row, rows_before, int(lengths[row]), label, layout)
        rows_before += table.num_rows
        yield Batch(table.select(range(width)))


def _ragged(
    table: pa.Table, row: int, rows_before: int, length: int, label: str, layout: _Layout
) -> ValueError:
    width = len(layout.names)
    text = layout.separator.join(cells[row].as_py() or "" for cells in table.columns[:length])
    found = counted(length, "cell") if length < width + 2 else f"{length} or more cells"
    advice = (
        f"put quotes around any value that holds {layout.separator!r}"
        if length > width
        else "complete or delete that row"
    )
    return ValueError(
        f"{label}, row {rows_before + row + 1} ({quoted(text)}) has {found} but the header has "
        f"{width}; {advice}"
    )


def _cells(path: Path, label: str, separator: str, width: int) -> Iterator[pa.Table]:
    """Every row of the file. An empty cell is "", and one that its row lacks is null."""
    parameters = {
        "path": glob.escape(str(path.resolve())),
        "columns": {f"column{position}": "VARCHAR" for position in range(width)},
        "separator": separator,
        "null": "\x01" if width > 1 else "",
        "longest": _LONGEST_ROW,
    }
    quotes_checked = False
    try:
        # DuckDB keeps the text that it has read until it meets its memory limit.
        with new_database(memory_limit=f"{128 + width // 5}MB") as connection:
            result = connection.sql(_QUERY, params=parameters)
            for batch in result.to_arrow_reader(batch_rows(width)):
                if not quotes_checked and any(map(_spans_lines, batch.columns)):
                    _check_quotes(path, label, separator)
                    quotes_checked = True
                yield pa.Table.from_batches([batch])
    except (duckdb.Error, OSError) as error:
        _check_quotes(path, label, separator)
        raise ValueError(f"{label} cannot be read: {str(error).splitlines()[0]}") from error


def _spans_lines(cells: pa.Array) -> bool:
    text = np.frombuffer(cells.buffers()[2] or b"", dtype=np.uint8)
    return bool(
        (text <= ord("\r")).any() and pc.any(pc.match_substring_regex(cells, "[\r\n]")).as_py()
    )


def _check_quotes(path: Path, label: str, separator: str) -> None:
    """DuckDB lets a quote that is never closed swallow the rows after it."""
    with open_text(path, FileOptions()) as text:
        rows = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for _ in rows:
                line = rows.line_num + 1
        except csv.Error:
            raise ValueError(
                f'{label}, line {line}: a quote (") opens a cell and does not close it; close it, '
                'and write a quote inside a cell as ""'
            ) from None
