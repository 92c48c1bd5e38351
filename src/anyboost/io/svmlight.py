"""svmlight and LETOR files: `label qid:ID index:value ... # comment` on each line."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from anyboost.io.file import Batch, DataFile, Opener, text_lines
from anyboost.io.options import ReadOptions
from anyboost.utils.text import quoted

_BATCH_LINES = 20_000
_FIRST_FIELDS = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?\s+(qid:\S+|\d+:[-+.\deE]+)(\s|$)")
_LINE = re.compile(r"\s*([^\s#]+)(?:\s+qid:([^\s#]+))?([^#]*)(?:#(.*))?")


class _Line(NamedTuple):
    number: int
    target: str
    query: str | None
    features: str
    comment: str


def is_svmlight(opener: Opener, label: str, options: ReadOptions) -> bool:
    lines = (line.strip() for line in islice(text_lines(opener, label, options), 1000))
    # A row of zeros is a bare label, which tells nothing.
    telling = (line for line in lines if not re.fullmatch(r"[-+.\d]*\s*(#.*)?", line))
    return bool(_FIRST_FIELDS.match(next(telling, "")))


def first_index(matrix: Any) -> int:
    """Return the number of a file's first feature: 1 by the standard, but some start at 0."""
    return int((matrix.indices != 0).all())


def open_svmlight(opener: Opener, label: str, options: ReadOptions) -> DataFile:
    has_ids = next(_lines(opener, label, options)).query is not None
    query_ends = None if has_ids else _query_ends(opener, label, options)
    names = ["target", "comment", "qid"][: 3 if has_ids or query_ends is not None else 2]

    def batches() -> Iterator[Batch]:
        stream, rows = _lines(opener, label, options), 0
        while lines := list(islice(stream, _BATCH_LINES)):
            if odd := next((line for line in lines if (line.query is None) == has_ids), None):
                raise ValueError(
                    f"{label}, line {odd.number}: qid: must be on all lines or on none"
                )
            queries: Any = [line.query for line in lines]
            if query_ends is not None:
                queries = np.searchsorted(query_ends, rows + np.arange(len(lines)), "right") + 1
            rows += len(lines)
            columns = [[line.target for line in lines], [line.comment for line in lines], queries]
            numbers = np.array([line.number for line in lines])
            yield Batch(pa.table(columns[: len(names)], names), numbers, _matrix(lines, label))

    return DataFile(label, names, batches, true_numbers=["target"], sparse=True)


def _lines(opener: Opener, label: str, options: ReadOptions) -> Iterator[_Line]:
    for number, line in enumerate(text_lines(opener, label, options), 1):
        if fields := _LINE.match(line):
            yield _Line(number, fields[1], fields[2], fields[3], (fields[4] or "").strip())


def _matrix(lines: list[_Line], label: str) -> Any:
    from sklearn.datasets import load_svmlight_file

    text = "\n".join(f"0 {line.features.strip()}" for line in lines)
    try:
        return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:
            # The parser does not say where it stopped: halve until the line is found.
            _matrix(lines[: len(lines) // 2], label)
            _matrix(lines[len(lines) // 2 :], label)
        raise ValueError(
            f"{label}, line {lines[0].number}: {quoted(lines[0].features.strip())} is not "
            f"index:value pairs with rising indices ({error})"
        ) from error


def _query_ends(opener: Opener, label: str, options: ReadOptions) -> np.ndarray | None:
    """Return where each query ends, if a file of query sizes lies beside the data."""
    beside = [Path(f"{name}.query") for name in (label, label.removesuffix(".gz"))]
    sizes_path = next((candidate for candidate in beside if candidate.is_file()), None)
    if sizes_path is None:
        return None
    sizes = "".join(text_lines(lambda: sizes_path.open("rb"), str(sizes_path), options)).split()
    if odd := next((size for size in sizes if not re.fullmatch(r"[0-9]{1,12}", size)), None):
        raise ValueError(f"{sizes_path} must hold one query size a line, not {quoted(odd)}")
    listed, rows = sum(map(int, sizes)), sum(1 for _ in _lines(opener, label, options))
    if listed != rows:
        raise ValueError(
            f"the query sizes in {sizes_path} add up to {listed:,}, but {label} has {rows:,} rows"
        )
    return np.cumsum([int(size) for size in sizes])
