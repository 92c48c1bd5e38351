"""Find the table in a grid of text, among the titles, empty rows and totals that people add."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.files.source import loosely
from anyboost.cli.messages import counted, quoted, warn

HEAD_ROWS = 100
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt(summe)?)\s*:?", re.IGNORECASE)


def filled(row: Sequence[str | None]) -> int:
    return sum(bool(cell and cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """The position of the header among a file's first rows, and how many wanted names it has."""
    names = {loosely(name) for name in wanted}
    usual = float(np.median([filled(row) for row in rows]))
    # Titles and group headings leave most of their row empty.
    full = [position for position, row in enumerate(rows) if filled(row) > usual / 2]
    hits = {position: len(names.intersection(map(loosely, rows[position]))) for position in full}
    best = max(full, key=hits.__getitem__)
    return best, hits[best]


def is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)).fill_null(True).to_numpy(False)


def empty_rows(table: pa.Table) -> np.ndarray:
    empty = np.ones(table.num_rows, dtype=bool)
    for cells in table.columns:
        empty &= is_blank(cells)
        if not empty.any():
            break
    return empty


def body(tables: Iterable[pa.Table], header: int, label: str) -> Iterator[pa.Table]:
    """The rows of data. `header` is the header's position among the rows that are not empty."""
    held = None
    to_skip, gaps, pending_gaps = header + 1, 0, 0
    for table in tables:
        empty = empty_rows(table)
        if to_skip:
            rows = np.flatnonzero(~empty)[:to_skip]
            to_skip -= len(rows)
            start = table.num_rows if to_skip else rows[-1] + 1
            table, empty = table[start:], empty[start:]
        if held is None and len(empty) and _is_ruler(table):
            warn(f"{label}: skipped the row of dashes below the header")
            table, empty = table[1:], empty[1:]
        if table.num_columns == 1:
            empty = table.column(0).is_null().to_numpy(False)  # "" is a row, even at the end
        if empty.all():
            pending_gaps += len(empty)
            continue
        trailing = int(np.argmin(empty[::-1]))
        if held is not None:
            yield held
        if table.num_columns == 1:
            # With one column, an empty row is a missing value.
            yield pa.table([pa.nulls(pending_gaps, pa.string())], schema=table.schema)
            held = table[: table.num_rows - trailing]
        else:
            gaps += pending_gaps + int(empty.sum()) - trailing
            held = table.filter(~empty) if empty.any() else table
        pending_gaps = trailing
    if gaps:
        warn(f"{label}: skipped {counted(gaps, 'empty row')}")
    if held is not None:
        yield _without_totals(held, label)


def _is_ruler(table: pa.Table) -> bool:
    row = [cells[0].as_py() or "" for cells in table.columns]
    return filled(row) > 1 and not "".join(row).strip("-–—=: ")


def _without_totals(table: pa.Table, label: str) -> pa.Table:
    for cells in table.columns:
        last = cells[-1].as_py() or ""
        if last.strip():
            once = pc.sum(pc.equal(cells, last)).as_py() == 1
            if _TOTAL.fullmatch(last.strip()) and once and table.num_rows > 1:
                warn(f"{label}: skipped the last row, which starts with {quoted(last)}")
                return table[:-1]
            break
    return table
