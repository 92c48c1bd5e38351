"""svmlight and LETOR files: `label qid:ID index:value ... # comment` on each line."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from anyboost.cli.files.source import Batch, Source, open_text
from anyboost.cli.messages import quoted
from anyboost.cli.options import FileOptions

TARGET, QUERY, COMMENT = "target", "qid", "comment"
_BATCH_LINES = 20_000
_FIRST_FIELDS = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?\s+(qid:\S+|\d+:[-+.\deE]+)(\s|$)")
_LINE = re.compile(r"\s*([^\s#]+)(?:\s+qid:([^\s#]+))?([^#]*)(?:#(.*))?")


class _Line(NamedTuple):
    number: int
    target: str
    query: str | None
    features: str
    comment: str


def is_svmlight(path: Path, options: FileOptions) -> bool:
    with open_text(path, options) as text:
        lines = (line.strip() for line in islice(text, 1000))
        # A row of zeros is a bare label, which tells nothing.
        telling = (line for line in lines if not re.fullmatch(r"[-+.\d]*\s*(#.*)?", line))
        return bool(_FIRST_FIELDS.match(next(telling, "")))


def open_svmlight(path: Path, label: str, options: FileOptions) -> Source:
    has_ids = next(_lines(path, options)).query is not None
    query_ends = None if has_ids else _query_ends(path, label, options)
    names = [TARGET, COMMENT, QUERY] if has_ids or query_ends is not None else [TARGET, COMMENT]

    def batches() -> Iterator[Batch]:
        stream, rows = _lines(path, options), 0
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
            yield Batch(pa.table(columns[: len(names)], names), _matrix(lines, label))

    return Source(label, names, batches, true_numbers=[TARGET], sparse=True)


def _lines(path: Path, options: FileOptions) -> Iterator[_Line]:
    with open_text(path, options) as text:
        for number, line in enumerate(text, 1):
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


def _query_ends(path: Path, label: str, options: FileOptions) -> np.ndarray | None:
    """Where each query ends, from a file of query sizes beside the data."""
    beside = [Path(f"{name}.query") for name in (path, str(path).removesuffix(".gz"))]
    sizes_path = next((candidate for candidate in beside if candidate.is_file()), None)
    if sizes_path is None:
        return None
    with open_text(sizes_path, options) as text:
        sizes = text.read().split()
    if odd := next((size for size in sizes if not re.fullmatch(r"[0-9]{1,12}", size)), None):
        raise ValueError(f"{sizes_path} must hold one query size a line, not {quoted(odd)}")
    listed, rows = sum(map(int, sizes)), sum(1 for _ in _lines(path, options))
    if listed != rows:
        raise ValueError(
            f"the query sizes in {sizes_path} add up to {listed:,}, but {label} has {rows:,} rows"
        )
    return np.cumsum([int(size) for size in sizes])
