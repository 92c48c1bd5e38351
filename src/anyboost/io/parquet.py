"""Parquet, with the types that it was written with."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from anyboost.data.sources.parquet import UNNAMED_INDEX, ParquetPart, parquet_reader
from anyboost.io.file import Batch, DataFile, Opener, batch_rows


def open_parquet(opener: Opener, label: str) -> DataFile:
    """One file, which may be a pipe's copy, or have two columns of one name."""
    with opener() as file:
        stored = pq.read_schema(file).names
    kept = [i for i, name in enumerate(stored) if not UNNAMED_INDEX.fullmatch(name)]

    def batches() -> Iterator[Batch]:
        with opener() as file:
            for batch in parquet_reader(file).iter_batches(batch_rows(len(stored))):
                yield Batch(pa.Table.from_batches([batch]).select(kept))

    return DataFile(label, [stored[position] for position in kept], batches)


def open_listed(label: str, parts: Sequence[ParquetPart], schema: pa.Schema) -> DataFile:
    """Some or all of the files of a table, as one file with all of the table's columns."""

    def batches() -> Iterator[Batch]:
        for part in parts:
            for columns in part.batches(list(schema), batch_rows(len(schema))):
                yield Batch(pa.table(columns, schema=schema))

    return DataFile(label, schema.names, batches)
