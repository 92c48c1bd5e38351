"""Parquet, with the types that it was written with."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from anyboost.cli.files.source import Batch, Source, batch_rows


def open_parquet(path: Path, label: str) -> Source:
    return parquet_source(functools.partial(path.open, "rb"), label)


def parquet_source(
    opened: Callable[[], Any], label: str, row_groups: Sequence[int] | None = None
) -> Source:
    # Arrow rather than DuckDB, which reads durations as bare integers and renames "A" beside "a".
    with opened() as file:
        stored = pq.read_schema(file).names
    kept = [i for i, name in enumerate(stored) if not re.fullmatch(r"__index_level_\d+__", name)]

    def batches() -> Iterator[Batch]:
        with opened() as file:
            reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            for batch in reader.iter_batches(batch_rows(len(stored)), row_groups):
                yield Batch(pa.Table.from_batches([batch]).select(kept))

    return Source(label, [stored[position] for position in kept], batches)
