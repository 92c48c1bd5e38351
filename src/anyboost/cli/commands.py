"""The commands but `train`: `predict`, `evaluate`, `report`, `export` and `warmup`."""

import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import anyboost
from anyboost.cli.flags import Data, FileFlags, ModelPath, Repeated, flag, output_flag, switch
from anyboost.cli.messages import MOST_TABLE_ROWS, note, say, say_table
from anyboost.utils.atomic import replacing
from anyboost.utils.text import counted

_AS_TRAINED = "Default: as in training."
_OFFSET = flag("COLUMN", f"Scores to start from. {_AS_TRAINED}")
_QID = flag("COLUMN", f"Each row's query. {_AS_TRAINED}")
_ONNX_INPUTS = {
    "category": 'string; "" is missing',
    "ordinal": 'string; "" is missing',
    "number": "double; NaN is missing",
    "boolean": "double, 0 or 1",
    "datetime": "double, seconds since 1970 (UTC)",
    "duration": "double, seconds",
}


def predict(
    path: ModelPath,
    data: Data,
    *,
    output: str = output_flag("A .csv, .tsv, .gz or .parquet file. Default: standard output.", "-"),
    keep: Repeated = flag("COLUMN", "Copy this column into the output. Repeatable."),
    rank: bool = switch("Add each row's rank within its query, from 1.", "--rank"),
    reasons: int | None = flag("N", "Add each row's N strongest reasons, in words."),
    at: list[float] | None = flag("TIME", "Add the chance of surviving it. Repeatable."),
    interval: float | None = flag("SHARE", "Add bounds that hold this share of the targets."),
    qid: str | None = _QID,
    offset: str | None = _OFFSET,
    files: FileFlags,
) -> None:
    """Write a model's prediction for each row of a file."""
    from anyboost.cli.layout import given_roles, layout_of
    from anyboost.cli.model_data import open_model_data
    from anyboost.cli.output import check_output, prediction_tables, write_tables

    if to_file := output != "-":
        check_output(output, [path, data])
    if reasons is not None and reasons < 1:
        raise ValueError(f"--reasons must be at least 1; got {reasons}")
    model = anyboost.Model.load(path)
    layout = layout_of(model)
    if at:
        model.require_baseline("--at")
    rank = rank or qid is not None
    if rank and layout.task == "classification":
        raise ValueError("--rank needs a model that gives one score a row, not a classifier")
    qid = (qid or layout.roles.get("qid", "qid")) if rank else None
    roles = given_roles(offset=offset or layout.roles.get("offset"), qid=qid)
    with open_model_data(replace(layout, roles=roles), data, files, keep or ()) as reader:
        tables = prediction_tables(model, reader, rank, at or (), interval, reasons)
        count = write_tables(tables, output)
    if to_file:
        note(f"Wrote {counted(count, 'prediction')} to {output}")


@dataclass(frozen=True)
class RoleFlags:
    """The columns that a score needs beside the features."""

    target: str | None = flag("COLUMN", f"The true values. {_AS_TRAINED}", "--target", "-t")
    labels: str | None = flag("A,B,...", f"The columns of many labels. {_AS_TRAINED}")
    weight: str | None = flag("COLUMN", f"Row weights. {_AS_TRAINED}")
    offset: str | None = _OFFSET
    qid: str | None = _QID
    event: str | None = flag("COLUMN", f"Survival: whether the event happened. {_AS_TRAINED}")
    censored: str | None = flag("COLUMN", f"Survival: whether it did not happen. {_AS_TRAINED}")
    entry: str | None = flag("COLUMN", f"Survival: when the row came to be at risk. {_AS_TRAINED}")
    upper: str | None = flag("COLUMN", f"Survival: the time by which it happened. {_AS_TRAINED}")


def evaluate(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    pairs: str | None = flag("FILE", "Score a ranker on these pairs of rows, not on grades."),
    as_json: bool = switch("Print JSON.", "--json"),
    files: FileFlags,
) -> None:
    """Score a model on a file that has the true values, beside a constant baseline."""
    from anyboost.cli.layout import join_rows, scoring_layout
    from anyboost.cli.model_data import open_model_data, read_pairs
    from anyboost.scoring import with_labels

    model = anyboost.Model.load(path)
    with open_model_data(scoring_layout(model, vars(roles), bool(pairs)), data, files) as reader:
        # Only each batch's raw scores are kept, so the features need not fit in memory.
        rows = join_rows(
            replace(batch, X=model.raw_scores(batch.X, batch.offset), kept=None)
            for batch in reader.batches()
        )
    inputs = rows.inputs(**read_pairs(pairs, files, len(rows)) if pairs else {})
    with model.threads() as parallel:
        scores = with_labels(model, parallel, inputs).beside_constant()
    if as_json:
        metrics = {n: {"model": one.model, "baseline": one.baseline} for n, one in scores.items()}
        return say(json.dumps({"rows": len(rows), "metrics": metrics}))
    say(f"Scores on {counted(len(rows), 'row')}:")
    table = [[name, f"{one.model:.5g}", f"{one.baseline:.5g}"] for name, one in scores.items()]
    say_table([["metric", "model", "constant baseline"], *table])


def report(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    output: str = output_flag("The page to write. Default: report.html.", "report.html"),
    files: FileFlags,
) -> None:
    """Write one self-contained web page: how well a model does on a file, and what it relies on."""
    from anyboost.cli.layout import scoring_layout
    from anyboost.cli.model_data import read_model_data
    from anyboost.cli.output import check_output
    from anyboost.report.page import page
    from anyboost.report.subject import Subject

    check_output(output, [path, data])
    model = anyboost.Model.load(path)
    layout = scoring_layout(model, vars(roles))
    rows, targets = read_model_data(layout, data, files), layout.labels or [layout.roles["target"]]
    source = "standard input" if data == "-" else Path(data).name
    text = page(Subject(model, rows.inputs(), targets, Path(path).name, source))
    with replacing(output) as temporary:
        temporary.write_text(text, "utf-8")
    say(f"Wrote {output}, a report on {counted(len(rows), 'row')}")


def export(
    path: ModelPath,
    *,
    output: str = output_flag("The file to write. Default: model.onnx.", "model.onnx"),
) -> None:
    """Write a model as ONNX, to serve it without Python."""
    from anyboost.cli.output import check_output

    check_output(output, [path])
    model = anyboost.Model.load(path)
    proto = model.to_onnx()
    with replacing(output) as temporary:
        temporary.write_bytes(proto.SerializeToString())
    notes = {column.name: _ONNX_INPUTS[column.kind] for column in model.schema.columns}
    local = (column.name for column in model.schema.columns if column.has_offsets)
    notes |= {f"{name}_offset": "double, seconds ahead of UTC" for name in local}
    widths = {one.name: one.type.tensor_type.shape.dim[1].dim_value for one in proto.graph.input}
    inputs = [[name, f"(rows, {n})", notes.get(name, "double")] for name, n in widths.items()]
    say(f"Wrote {output}. Outputs: {', '.join(one.name for one in proto.graph.output)}. Inputs:")
    say_table(inputs[:MOST_TABLE_ROWS])
    if len(inputs) > MOST_TABLE_ROWS:
        say(f"  and {len(inputs) - MOST_TABLE_ROWS:,} more")


def warmup() -> None:
    """Compile any kernels that this installation lacks, so that no later run waits for them."""
    from anyboost.jit import cache, precompile

    started = time.monotonic()
    if lines := precompile.missing():
        cache.folder().mkdir(parents=True, exist_ok=True)
        if not os.access(cache.folder(), os.W_OK):
            raise OSError(f"cannot write in {cache.folder()}; set ANYBOOST_CACHE_DIR to a folder")
        for done in precompile.fill_cache(lines):
            note(f"Compiled {done} of {len(lines)} kernels")
    say(f"Ready after {time.monotonic() - started:.0f} s")
