"""Writes tables to a file: whole or not at all, and with users' text kept as text."""

import csv
import gzip
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from anyboost.cli.messages import note, warn
from anyboost.cli.model_data import FileRows, ModelData, label_names
from anyboost.data.sources.arrow import take_rows
from anyboost.data.sources.parquet import SUFFIXES
from anyboost.explain.dependence import sample_rows
from anyboost.model.model import Model
from anyboost.model.profile import DriftCheck
from anyboost.utils.atomic import replacing
from anyboost.utils.text import counted, listing, quoted

_DRIFT_ROWS, _MOST_DRIFT_WARNINGS = 2000, 5
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[-+]([\d.,]*([eE][-+]?\d+)?%?|inf)\s*$"


def check_output(output: str, inputs: Iterable[str | None], flag: str = "--output") -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    path = Path(output)
    if output == "-":
        raise ValueError(f"{flag} must name a file, as this cannot go to standard output")
    if path.is_dir():
        raise ValueError(f"{flag} {output} is a folder; name a file")
    if not path.parent.is_dir():
        raise ValueError(f"{flag} {output}: the folder {path.parent} does not exist")
    if (path.is_file() or not path.exists()) and not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"{flag} {output}: the folder {path.parent} cannot be written to")
    for other in inputs:
        if other and other != "-" and path.resolve() == Path(other).resolve():
            raise ValueError(f"{flag} {output} would overwrite {other}; name another file")
        is_inside = other and path.resolve().is_relative_to(Path(other).resolve())
        if is_inside and output.lower().endswith(SUFFIXES):
            raise ValueError(f"{flag} {output} would become a part of {other}; name another folder")
    if output.lower().endswith((".xlsx", ".xls")):
        raise ValueError(f"{flag} {output}: workbooks cannot be written; for a table, name a .csv")


def prediction_tables(
    model: Model,
    reader: ModelData,
    rank: bool,
    times: Sequence[float],
    coverage: float | None,
    reasons: int | None,
) -> Iterator[pa.Table]:
    """Yield a table for each batch: the columns that `--keep` names, and then the predictions."""
    ranks = _ranks(model, reader) if rank else None
    done = 0
    for rows in _watching_drift(model, reader.batches()):
        columns = _predictions(model, rows)
        if times:
            curves = model.predict_survival(rows.X, times, offset=rows.offset)
            columns |= _named("survival_{:.15g}".format, times, curves)
        if coverage is not None:
            bounds = model.predict_interval(rows.X, coverage, **rows.offsets)
            if bounds.ndim > 2:
                raise ValueError("--interval needs a model of one target; use Python for several")
            columns["lower"], columns["upper"] = bounds.T
        if ranks is not None:
            columns["rank"] = ranks[done : done + rows.count]
        if reasons:
            worded = model.reasons(rows.X, reasons, **rows.offsets)
            columns |= dict(zip(worded.column_names, worded.columns, strict=True))
        done += rows.count
        assert rows.kept is not None
        for name in set(rows.kept.column_names) & set(columns):
            raise ValueError(f"--keep {quoted(name)} would clash with the output's own; rename it")
        yield pa.table(dict(zip(rows.kept.column_names, rows.kept.columns, strict=True)) | columns)


def _watching_drift(model: Model, batches: Iterator[FileRows]) -> Iterator[FileRows]:
    """Pass the batches on, and then warn of the columns that are unlike their training rows."""
    if model.profile is None:
        yield from batches
        return note("The model has no profile of its training rows to check these against")
    check = DriftCheck(model.profile, model.schema, model.ensemble)
    for rows in batches:
        yield rows
        sample = take_rows(rows.X, sample_rows(rows.count, _DRIFT_ROWS))
        check.add(model.encode(sample, to_show=True))
    drifts = [drift for drift in check.result() if drift.matters]
    for drift in drifts[:_MOST_DRIFT_WARNINGS]:
        warn(
            f"column {drift.column!r}, with {drift.reliance:.0%} of the model's gain, is unlike "
            f"its training rows: {drift.finding}"
        )
    if others := [drift.column for drift in drifts[_MOST_DRIFT_WARNINGS:]]:
        warn(f"also unlike the training rows: {listing(others)}; see anyboost report")


def _predictions(model: Model, rows: FileRows) -> dict[str, Any]:
    predicted = model.predict(rows.X, **rows.offsets)
    if model.link.is_multilabel:
        chances = model.predict_proba(rows.X, offset=rows.offset)
        names = label_names(model) or range(predicted.shape[1])
        marks = _named("prediction_{}".format, names, predicted)
        return marks | _named(probability_name, names, chances)
    if model.link.distribution is not None:
        parameters = model.predict_distribution(rows.X, **rows.offsets).kwds.items()
        return {"prediction": predicted} | {f"parameter_{name}": x for name, x in parameters}
    if predicted.ndim == 2:
        levels, outputs = np.array(model.quantiles), predicted.shape[1]
        if len(levels) != outputs:
            return _named("prediction_{}".format, range(1, outputs + 1), predicted)
        middle = predicted[:, np.abs(levels - 0.5).argmin()]
        return {"prediction": middle} | _named("quantile_{:g}".format, levels, predicted)
    if model.classes is None:
        return {"prediction": predicted}
    chances = model.predict_proba(rows.X, offset=rows.offset)
    return {"prediction": predicted} | _named(probability_name, model.classes, chances)


def _named(name_of: Callable[[Any], str], keys: Iterable[Any], matrix: Any) -> dict[str, Any]:
    """Return a matrix's columns, each under the name that its key gives."""
    return dict(zip(map(name_of, keys), matrix.T, strict=True))


def probability_name(label: Any) -> str:
    return f"probability_{str(label).lower() if isinstance(label, bool | np.bool_) else label}"


def _ranks(model: Model, reader: ModelData) -> Any:
    """Return each row's rank. A query's rows may be anywhere, so this takes a pass of its own."""
    numbers: dict[str, int] = {}
    scores, queries = [], []
    for rows in reader.batches():
        scores.append(_predictions(model, rows)["prediction"])
        queries.append(np.array([numbers.setdefault(one, len(numbers)) for one in rows.qid]))
    query = np.concatenate(queries)
    order = np.lexsort((-np.concatenate(scores), query))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(query[order], query[order]) + 1
    return ranks


def write_tables(tables: Iterable[pa.Table], output: str, noun: str) -> None:
    """Write CSV, or the TSV, gzip or Parquet that the name asks for. `noun` says what a row is."""
    name, tables = output.lower(), iter(tables)
    first, count = next(tables), 0
    with ExitStack() as stack:
        if output == "-":
            file: Any = sys.stdout.buffer
            stack.callback(file.flush)
        else:
            file = stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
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
    if output != "-":
        note(f"Wrote {counted(count, noun)} to {output}")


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
        is_number = pc.match_substring_regex(text, _SIGNED_NUMBER)
        formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), is_number)
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    return text.to_pylist()
