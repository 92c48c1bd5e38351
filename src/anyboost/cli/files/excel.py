"""A sheet of a workbook, with every cell as text."""

from collections.abc import Collection, Iterator
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.files import grid
from anyboost.cli.files.source import Batch, Source, open_bytes
from anyboost.cli.messages import listing, note, quoted
from anyboost.cli.options import FileOptions


def open_excel(path: Path, label: str, options: FileOptions, wanted: Collection[str]) -> Source:
    try:
        with open_bytes(path) as stream:
            workbook = fastexcel.read_excel(stream.read())
        sheets = workbook.sheet_names
        sheet = options.sheet or sheets[0]
        if sheet not in sheets:
            raise ValueError(f"{label} has no sheet {quoted(sheet)}; it has {listing(sheets)}")
        texts = workbook.load_sheet(sheet, header_row=None, dtypes="string", eager=True)
        numbers = workbook.load_sheet(sheet, header_row=None, dtypes="float", eager=True)
    except fastexcel.FastExcelError as error:
        raise ValueError(
            f"{label} is not a workbook that can be read: if it is a zip archive, unpack it; "
            "if it has a password, remove it"
        ) from error
    if len(sheets) > 1 and not options.sheet:
        note(f"{label}: reading the sheet {quoted(sheet)}; --sheet chooses another")
    table = pa.table(list(map(_exact, texts.columns, numbers.columns)), texts.schema.names)
    head = table.filter(~grid.empty_rows(table))[: grid.HEAD_ROWS]
    if not head.num_rows:
        raise ValueError(f"{label} is empty")
    rows = [[cell or "" for cell in row.values()] for row in head.to_pylist()]
    header, _ = grid.find_header(rows, wanted)

    def batches() -> Iterator[Batch]:
        return map(Batch, grid.body([table], header, label))

    return Source(label, [name.strip() for name in rows[header]], batches, decimal=".")


def _exact(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """Put back the digits that fastexcel drops when it writes a number as text."""
    plain = pc.if_else(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$"), texts, None)
    rounded = pc.not_equal(plain.cast(pa.float64()), numbers).fill_null(False)
    texts = pc.if_else(rounded, numbers.cast(pa.string()), texts)
    # A time of day comes with the day before the calendar starts.
    return pc.replace_substring_regex(texts, "^1899-12-31 ", "")
