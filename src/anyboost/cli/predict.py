"""`anyboost predict`"""

from dataclasses import replace

import anyboost
from anyboost.cli import options
from anyboost.cli.messages import note
from anyboost.cli.options import Data, FileFlags, ModelPath, Repeated, flag, output_flag, switch
from anyboost.utils.text import counted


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
    qid: str | None = options.QID,
    offset: str | None = options.OFFSET,
    files: FileFlags,
) -> None:
    """Write a model's prediction for each row of a file."""
    from anyboost.cli.checks import DriftWatch
    from anyboost.cli.output import check_output, prediction_tables, write_tables
    from anyboost.io.layout import given_roles, layout_of
    from anyboost.io.model_data import open_model_data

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
    drift = DriftWatch(model)
    with open_model_data(replace(layout, roles=roles), data, files, keep or ()) as reader:
        tables = prediction_tables(model, reader, rank, at or (), interval, reasons, drift.add)
        count = write_tables(tables, output)
    drift.tell()
    if to_file:
        note(f"Wrote {counted(count, 'prediction')} to {output}")
