"""Training files that may be larger than memory: their columns of numbers stay on disk."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.data.sources.source import read
from anyboost.data.sources.spool import Spool
from anyboost.data.sources.stored import StoredColumn
from anyboost.io.file import Batch, DataFile
from anyboost.io.rows import FileRows, join_rows


def whole_on_disk(file: DataFile) -> Batch:
    """As `DataFile.whole`, but the table of a file of several batches is a `Source` on disk."""
    batches = file.batches()
    first = list(islice(batches, 2))
    if len(first) < 2 or file.sparse:
        return file.whole(chain(first, batches))
    if file.stored is not None:
        return Batch(read(file.stored))
    spool, lines = Spool(), list[Any]()
    for batch in chain(first, batches):
        for position, cells in enumerate(batch.table.columns):
            spool.append(position, cells)
        lines.append(batch.lines)
    all_lines = None if lines[0] is None else np.concatenate(lines)
    return Batch(read(spool.columns()), all_lines)


def rows_on_disk(batches: Iterator[FileRows]) -> FileRows:
    """As `join_rows`, but the features of several batches are a `Source` on disk."""
    first = list(islice(batches, 2))
    if len(first) < 2 or not isinstance(first[0].X, pa.Table):
        return join_rows(chain(first, batches))
    spool, others = Spool(), []
    for rows in chain(first, batches):
        for name, values in zip(rows.X.column_names, rows.X.columns, strict=True):
            spool.append(name, values)
        others.append(replace(rows, X=None))
    return replace(join_rows(others), X=read(spool.columns()))


def put_on_disk(spool: Spool, name: str, values: pa.Array, step: int) -> StoredColumn:
    """Write a whole column, in pieces of `step` rows."""
    for start in range(0, len(values), step):
        spool.append(name, values[start : start + step])
    return StoredColumn(spool, name)
