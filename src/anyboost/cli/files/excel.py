"""A sheet of a workbook, with every cell as text."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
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
        load: Any = partial(workbook.load_sheet, sheet, header_row=None, skip_rows=0, eager=True)
        texts, numbers = load(dtypes="string"), load(dtypes="float")
    except fastexcel.FastExcelError as error:
        raise ValueError(
            f"{label} is not a workbook that can be read: if it is a zip archive, unpack it; "
            "if it has a password, remove it"
        ) from error
    if len(sheets) > 1 and not options.sheet:
        note(f"{label}: reading the sheet {quoted(sheet)}; --sheet chooses another")
    table = pa.table(list(map(_exact, texts.columns, numbers.columns)), texts.schema.names)
    head = np.flatnonzero(~grid.empty_rows(table))[: grid.HEAD_ROWS]
    if not len(head):
        raise ValueError(f"{label} is empty")
    rows = [[cell or "" for cell in row.values()] for row in table.take(head).to_pylist()]
    header, _ = grid.find_header(rows, wanted)
    names = [name.strip() for name in rows[header]]
    stored = load(skip_rows=int(head[header]) + 1, schema_sample_rows=None).schema.types
    true_numbers = {name for name, kind in zip(names, stored, strict=False) if kind == pa.float64()}

    def batches() -> Iterator[Batch]:
        return map(Batch, grid.body([table], header, label))

    return Source(label, names, batches, true_numbers=true_numbers)


def _exact(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """Put back the digits that fastexcel drops when it writes a number as text."""
    plain = pc.if_else(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$"), texts, None)
    rounded = pc.not_equal(plain.cast(pa.float64()), numbers).fill_null(False)
    texts = pc.if_else(rounded, numbers.cast(pa.string()), texts)
    # A time of day comes with the day before the calendar starts.
    return pc.replace_substring_regex(texts, "^1899-12-31 ", "")
