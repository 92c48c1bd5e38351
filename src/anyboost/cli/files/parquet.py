"""Parquet, with the types that it was written with."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from anyboost.cli.files.source import Batch, Source, batch_rows


def open_parquet(path: Path, label: str) -> Source:
    # Arrow rather than DuckDB, which reads durations as bare integers and renames "A" beside "a".
    with path.open("rb") as file:
        stored = pq.read_schema(file).names
    kept = [i for i, name in enumerate(stored) if not re.fullmatch(r"__index_level_\d+__", name)]

    def batches() -> Iterator[Batch]:
        with path.open("rb") as file:
            reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            for batch in reader.iter_batches(batch_rows(len(stored))):
                yield Batch(pa.Table.from_batches([batch]).select(kept))

    return Source(label, [stored[position] for position in kept], batches)
