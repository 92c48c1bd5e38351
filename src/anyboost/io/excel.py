"""A sheet of a workbook, with every cell as text."""

import datetime
import io
import re
import warnings
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, load_workbook

from anyboost.io import grid
from anyboost.io.file import DataFile, Opener, open_bytes
from anyboost.io.options import ReadOptions
from anyboost.utils.text import listing, quoted


def open_excel(
    opener: Opener, label: str, options: ReadOptions, wanted: Collection[str]
) -> DataFile:
    try:
        with open_bytes(opener) as stream:
            workbook = load_workbook(io.BytesIO(stream.read()))
        sheets = workbook.sheet_names
        name = options.sheet or sheets[0]
        if name not in sheets:
            raise ValueError(f"{label} has no sheet {quoted(name)}; it has {listing(sheets, 12)}")
        sheet = workbook.get_sheet_by_name(name)
        values, top = sheet.to_python(), (sheet.start or (0, 0))[0]
    except CalamineError as error:
        raise ValueError(
            f"{label} is not a workbook that can be read: if it is a zip archive, unpack it; "
            "if it has a password, remove it"
        ) from error
    if len(sheets) > 1 and not options.sheet:
        message = f"{label}: reading the sheet {quoted(name)}; --sheet chooses another"
        warnings.warn(message, stacklevel=2)
    rows = [list(map(_text, row)) for row in values]
    names, start, _, lacks_header, _ = grid.find_header(enumerate(rows, 1), wanted, label)
    true_numbers, mixed = set[str](), set[str]()
    for name, cells in zip(names, zip(*values[start:], strict=True), strict=False):
        if any(isinstance(cell, float) for cell in cells):
            texts = (cell for cell in cells if isinstance(cell, str))
            has_marks = any(re.search(r"\d[.,]\d", text) for text in texts)
            (mixed if has_marks else true_numbers).add(name)
    block = grid.block(pa.array(rows[start:], grid.ROW), top + 1 + np.arange(start, len(rows)))
    batches = partial(grid.body, [block], names, label, ",")
    return DataFile(
        label,
        names,
        batches,
        true_numbers=true_numbers,
        mixed_numbers=mixed,
        lacks_header=lacks_header,
    )


def _text(value: object) -> str:
    """A cell as a CSV file would hold it, with all its digits. An error cell arrives as ""."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value) if value.is_integer() and abs(value) < 1e19 else value)
    return f"{value} 00:00:00" if type(value) is datetime.date else str(value)
