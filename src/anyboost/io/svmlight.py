"""svmlight and LETOR files: `label qid:ID index:value ... # comment` on each line."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.io.file import Batch, DataFile, RawFile
from anyboost.utils.text import quoted

_BATCH_LINES = 20_000
_FIRST_FIELDS = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?\s+(qid:\S+|\d+:[-+.\deE]+)(\s|$)")
_LINE = re.compile(r"\s*([^\s#]+)(?:\s+qid:([^\s#]+))?([^#]*)(?:#(.*))?")


def is_svmlight(raw: RawFile) -> bool:
    lines = (line.strip() for line in islice(raw.lines(), 1000))
    # A row of zeros is a bare label, which tells nothing.
    telling = (line for line in lines if not re.fullmatch(r"[-+.\d]*\s*(#.*)?", line))
    return bool(_FIRST_FIELDS.match(next(telling, "")))


def first_index(matrix: Any) -> int:
    """Return the number of a file's first feature: 1 by the standard, but some start at 0."""
    return int((matrix.indices != 0).all())


def open_svmlight(raw: RawFile) -> DataFile:
    _, _, first_query, *_ = next(_rows(raw))
    query_ends = None if first_query else _query_ends(raw)
    names = ["target", "comment", "qid"][: 3 if first_query or query_ends is not None else 2]

    def batches() -> Iterator[Batch]:
        stream, done = _rows(raw), 0
        while rows := list(islice(stream, _BATCH_LINES)):
            lines, targets, queries, features, comments = zip(*rows, strict=True)
            for line, query in zip(lines, queries, strict=True):
                if bool(query) != bool(first_query):
                    raise ValueError(
                        f"{raw.label}, line {line}: qid: must be on all lines or on none"
                    )
            if query_ends is not None:
                queries = query_ends.searchsorted(done + np.arange(len(rows)), "right") + 1
            done += len(rows)
            table = pa.table([*map(pa.array, (targets, comments, queries))][: len(names)], names)
            yield Batch(table, np.array(lines), _matrix(features, lines, raw.label))

    return DataFile(raw.label, raw.options, names, batches, true_numbers=["target"], sparse=True)


def _rows(raw: RawFile) -> Iterator[tuple[Any, ...]]:
    """Yield each row's line, target, query, features and comment."""
    for line, text in enumerate(raw.lines(), 1):
        if fields := _LINE.match(text):
            yield line, *map(str.strip, fields.groups(""))


def _matrix(features: Sequence[str], lines: Sequence[int], label: str) -> Any:
    from sklearn.datasets import load_svmlight_file

    text = "\n".join(f"0 {row}" for row in features)
    try:
        return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        # The parser does not say where it stopped: halve until the line is found.
        if half := len(lines) // 2:
            _matrix(features[:half], lines[:half], label)
            _matrix(features[half:], lines[half:], label)
        raise ValueError(
            f"{label}, line {lines[0]}: {quoted(features[0])} is not index:value pairs with "
            f"rising indices ({error})"
        ) from error


def _query_ends(raw: RawFile) -> Any:
    """Return where each query ends, if a file of query sizes lies beside the data."""
    beside = [Path(f"{name}.query") for name in (raw.label, raw.label.removesuffix(".gz"))]
    if (path := next(filter(Path.is_file, beside), None)) is None:
        return None
    sizes = "".join(RawFile(lambda: path.open("rb"), str(path), raw.options).lines()).split()
    if odd := next((size for size in sizes if not re.fullmatch(r"[0-9]{1,12}", size)), None):
        raise ValueError(f"{path} must hold one query size a line, not {quoted(odd)}")
    listed, rows = sum(map(int, sizes)), sum(1 for _ in _rows(raw))
    if listed != rows:
        raise ValueError(
            f"the query sizes in {path} add up to {listed:,}, but {raw.label} has {rows:,} rows"
        )
    return np.cumsum([int(size) for size in sizes])
