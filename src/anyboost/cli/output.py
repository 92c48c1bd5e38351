"""Write results: whole or not at all, and with users' text kept as text."""

import csv
import gzip
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from anyboost.formats.atomic import replacing

_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[-+]([\d.,]*([eE][-+]?\d+)?%?|inf)\s*$"


def check_output(output: str, inputs: Iterable[str | None], flag: str = "--output") -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    path = Path(output)
    if path.is_dir():
        raise ValueError(f"{flag} {output} is a folder; name a file")
    if not path.parent.is_dir():
        raise ValueError(f"{flag} {output}: the folder {path.parent} does not exist")
    if (path.is_file() or not path.exists()) and not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"{flag} {output}: the folder {path.parent} cannot be written to")
    for other in inputs:
        if other and other != "-" and path.resolve() == Path(other).resolve():
            raise ValueError(f"{flag} {output} would overwrite {other}; name another file")


def write_tables(tables: Iterator[pa.Table], output: str | None) -> int:
    """Write CSV, or the TSV, gzip or Parquet that the name asks for. Returns the count of rows."""
    name = (output or "").lower()
    if name.endswith((".xlsx", ".xls")):
        raise ValueError("workbooks cannot be written; name a .csv file, which spreadsheets open")
    first, count = next(tables), 0
    with _opened(output) as file, ExitStack() as stack:
        if name.endswith(".parquet"):
            write = stack.enter_context(pq.ParquetWriter(file, first.schema)).write_table
        else:
            if name.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
            file.write(_lines([_as_text(pa.array(first.column_names))], separator))

            def write(table: pa.Table) -> None:
                file.write(_lines(zip(*map(_as_text, table.columns), strict=True), separator))

        for table in chain([first], tables):
            write(table)
            count += table.num_rows
    return count


@contextmanager
def _opened(output: str | None) -> Iterator[Any]:
    if output is None or output == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(Path(output)) as temporary, temporary.open("wb") as file:
            yield file


def _lines(rows: Iterable[Iterable[str | None]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _as_text(values: Any) -> list[str | None]:
    if pa.types.is_nested(values.type):
        raise ValueError(f"--keep cannot write {values.type} to CSV; name a .parquet --output")
    text = values.cast(pa.string())
    if not pa.types.is_primitive(values.type):
        # A spreadsheet would run these cells; a leading apostrophe is its mark for text.
        formula = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
        )
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    return text.to_pylist()
