"""Parquet, with the types that it was written with."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from anyboost.cli.files.source import Batch, Source, batch_rows

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas and of Dask


def open_parquet(path: Path, label: str) -> Source:
    return parquet_source(functools.partial(path.open, "rb"), label)


def parquet_source(
    opened: Callable[[], Any],
    label: str,
    row_groups: Sequence[int] | None = None,
    constants: Mapping[str, str | None] | None = None,
) -> Source:
    """`constants` are further columns, which the file's path gives."""
    # Arrow rather than DuckDB, which reads durations as bare integers and renames "A" beside "a".
    with opened() as file:
        stored = pq.read_schema(file).names
    kept = [i for i, name in enumerate(stored) if not _UNNAMED_INDEX.fullmatch(name)]
    more = {name: text for name, text in (constants or {}).items() if name not in stored}

    def batches() -> Iterator[Batch]:
        with opened() as file:
            reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            for batch in reader.iter_batches(batch_rows(len(stored)), row_groups):
                table = pa.Table.from_batches([batch]).select(kept)
                for name, text in more.items():
                    column = pa.repeat(pa.scalar(text, pa.string()), len(batch))
                    table = table.append_column(name, column)
                yield Batch(table)

    return Source(label, [*(stored[position] for position in kept), *more], batches)
