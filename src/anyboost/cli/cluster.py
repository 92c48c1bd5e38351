"""`anyboost train --scheduler`: the workers read the files, and this process sees no rows."""

import contextlib
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import anyboost.dask  # first, as it says how to install Dask

# isort: split
import dask
import numpy as np
from distributed import Client

from anyboost.cli.fitting import Choices, TrainingData, read_columns, with_task
from anyboost.cli.messages import warn
from anyboost.cli.model_data import ROLES, FileRows, Layout, ModelData, join_rows
from anyboost.cli.output import check_output
from anyboost.dask.partitions import Pieces, wait_in_memory
from anyboost.data import limits
from anyboost.data.errors import DataError
from anyboost.data.schema.column import Column
from anyboost.data.sources.parquet import ParquetTable, list_pattern
from anyboost.data.spelling import Spelling
from anyboost.io.file import DataFile
from anyboost.io.options import ReadOptions
from anyboost.io.table import open_parquet
from anyboost.utils.text import listing, quoted

_Task = Callable[[DataFile], Any]  # what a worker does with one piece


@contextlib.contextmanager
def connected(address: str, output: str) -> Iterator["Cluster"]:
    try:
        client = Client(address)
    except OSError as error:
        raise ValueError(f"no scheduler answers at {address}: {error}") from error
    with client:
        try:
            yield Cluster(client, output)
        except RuntimeError as error:
            raise ValueError(str(error)) from error


class Cluster:
    """The methods of `fitting.Machine`, for Parquet files that the workers read."""

    def __init__(self, client: Client, output: str) -> None:
        self._client, self._output = client, output

    def adopt(self, model: Any) -> Any:
        twin = getattr(anyboost.dask, type(model).__name__, None)
        if twin is None:
            raise ValueError(f"a model of {type(model).__name__} cannot be trained on a cluster")
        adopted = twin()
        vars(adopted).update(vars(model))
        return adopted

    def model_data(self, layout: Layout, data: str, options: ReadOptions) -> FileRows:
        pieces = self._pieces(data)
        weighted, warnings = self._each(partial(_has_weights, layout), pieces, options)
        # Those of the piece with the fewest: a column is not empty because one piece of it is.
        for warning in min(warnings, key=len):
            warn(warning)
        return _lazy_rows(pieces, layout if all(weighted) else layout.without("weight"), options)

    def training_data(self, data: str, options: ReadOptions, choices: Choices) -> TrainingData:
        pieces = self._pieces(data)
        summaries, warnings = self._each(partial(_summary, choices), pieces, options)
        if labels := _labels_in_places([summary.layout for summary in summaries]):
            warn(
                f"{data} has text in {listing(labels)} in some files only, so all of it is read as "
                "categories; --missing names text that means no value"
            )
            columns = choices.columns._replace(categorical=[*choices.columns.categorical, *labels])
            choices = replace(choices, columns=columns)
            summaries, warnings = self._each(partial(_summary, choices), pieces, options)
        training = with_task(_merged(pieces, summaries), data)
        layout, first_to_warn = training.layout, dict[str | None, int]()
        for number, summary in enumerate(summaries):
            for warning in warnings[number]:
                # Warn of a column from one piece only, and not because it is empty in just that.
                name = warning.column
                if name in layout.features and name in summary.left_out:
                    continue
                if first_to_warn.setdefault(name, number) == number:
                    warn(warning)
        rows = replace(_lazy_rows(pieces, layout, options), gaps=training.rows.gaps)
        return replace(training, rows=rows)

    def _pieces(self, data: str) -> list[ParquetTable]:
        table = list_pattern(data)
        check_output(self._output, [part.path for part in table.parts])
        if not (pieces := table.pieces(len(self._client.nthreads()))):
            raise ValueError(f"{data} has column names but no rows")
        return pieces

    def _each(self, task: _Task, pieces: list[ParquetTable], options: ReadOptions) -> Any:
        """Return the task's result for each piece, and then the warnings about each piece."""
        futures = self._client.map(partial(_on_piece, task, options), pieces, pure=False)
        wait_in_memory(self._client, futures)
        return zip(*self._client.gather(futures), strict=True)


def _on_piece(task: _Task, options: ReadOptions, piece: ParquetTable) -> tuple[Any, list[Any]]:
    """Return a task's result and its warnings, as nobody reads a worker's standard error."""
    path, warnings = piece.parts[0].path, list[DataError]()
    try:
        return task(replace(open_parquet(piece, path, options), warn=warnings.append)), warnings
    except FileNotFoundError as error:
        raise ValueError(
            f"a worker cannot find {path}; keep the files where every worker sees them, under the "
            "same name"
        ) from error


def _summary(choices: Choices, file: DataFile) -> TrainingData:
    """Read a piece, and keep nothing of its rows but counts and the target's distinct values."""
    training = read_columns(file, choices)
    # A column of ids, or a continuous target, must not travel to the client.
    layout, rows, most = training.layout, training.rows, limits.LEVELS
    features = {name: replace(c, levels=c.levels[:most]) for name, c in layout.features.items()}
    target = np.unique(rows.y)[: limits.CLASSES + 1] if layout.classes is None else layout.classes
    rows = FileRows(rows.count, rows.gaps, None, target)
    return replace(training, rows=rows, layout=replace(layout, features=features))


def _rows(layout: Layout, file: DataFile) -> FileRows:
    return join_rows(ModelData(layout, file, {}).batches())


def _has_weights(layout: Layout, file: DataFile) -> bool:
    return _rows(layout, file).sample_weight is not None


def _lazy_rows(pieces: list[ParquetTable], layout: Layout, options: ReadOptions) -> FileRows:
    """Return rows that stay on the workers."""
    read = dask.delayed(partial(_on_piece, partial(_rows, layout), options), pure=False)
    parts = [dask.delayed(operator.call)(read, dask.delayed(p, traverse=False))[0] for p in pieces]
    names = ["X", *(name for role, name in ROLES.items() if role in layout.roles)]
    lazy = {name: Pieces([dask.delayed(getattr)(rows, name) for rows in parts]) for name in names}
    return FileRows(sum(piece.rows for piece in pieces), Counter(), **lazy)


def _labels_in_places(layouts: list[Layout]) -> list[str]:
    """Return the columns that are labels in some pieces, but look like another kind in others."""
    kinds = {(name, one.kind) for layout in layouts for name, one in layout.features.items()}
    counts = Counter(name for name, _ in kinds)
    names = sorted(name for name, kind in kinds if kind == "category" and counts[name] > 1)
    if len({layout.classes is None for layout in layouts}) > 1:
        names.append(layouts[0].roles["target"])
    return names


def _merged(pieces: list[ParquetTable], summaries: list[TrainingData]) -> TrainingData:
    first, names = summaries[0], pieces[0].schema.names
    features: dict[str, Column] = {}
    roles: dict[str, Spelling] = {}
    for piece, summary in zip(pieces, summaries, strict=True):
        path, layout = piece.parts[0].path, summary.layout
        for name, column in layout.features.items():
            earlier = features.get(name, column)
            kind = _agreed(earlier.kind, column.kind, path, name)
            spelling = _agreed(earlier.spelling, column.spelling, path, name)
            levels = tuple(dict.fromkeys(earlier.levels + column.levels))[: limits.LEVELS]
            features[name] = Column(name, kind, levels, spelling=spelling)
        for role, spelling in layout.role_spellings.items():
            roles[role] = _agreed(roles.get(role), spelling, path, first.layout.roles[role])
    target = np.unique(np.concatenate([summary.rows.y for summary in summaries]))
    features = {name: features[name] for name in names if name in features}
    classes = None if first.layout.classes is None else target
    layout = replace(first.layout, features=features, role_spellings=roles, classes=classes)
    left_out = {name: why for name, why in first.left_out.items() if name not in features}
    gaps = {name: sum(s.rows.gaps.get(name, s.rows.count) for s in summaries) for name in features}
    rows = FileRows(sum(piece.rows for piece in pieces), Counter(gaps), None, target)
    return replace(first, rows=rows, layout=layout, left_out=left_out)


def _agreed(earlier: Any, later: Any, file: str, column: str) -> Any:
    """Return the kind or spelling that two pieces share. None agrees with anything."""
    if isinstance(earlier, Spelling):
        pairs = zip(vars(earlier).values(), vars(later).values(), strict=True)
        return Spelling(*(_agreed(*pair, file, column) for pair in pairs))
    if None not in (earlier, later) and earlier != later:
        raise ValueError(
            f"{file}, column {quoted(column)} is read as {later!r}, but as {earlier!r} in earlier "
            "rows; store it with one type in every file"
        )
    return later if earlier is None else earlier
