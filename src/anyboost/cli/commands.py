"""The commands, with their flags and help."""

import json
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from enum import StrEnum
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any

import typer

import anyboost
from anyboost.cli.flags import (
    EXPOSURE,
    OFFSET,
    QID,
    ComparisonFlags,
    FileFlags,
    ParameterFlags,
    Repeated,
    RoleFlags,
    column_flag,
    flag,
    switch,
)
from anyboost.cli.messages import MOST_TABLE_ROWS, note, say, say_lines, say_table
from anyboost.utils.atomic import replacing
from anyboost.utils.lazy import LazyModule
from anyboost.utils.text import counted

cluster = LazyModule("anyboost.cli.cluster")  # which needs Dask

_KINDS = "A CSV, TSV, Parquet, xlsx or svmlight file, a Parquet folder, or - for standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_KINDS)]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")]
TaskFlag = StrEnum("TaskFlag", ["regression", "classification", "ranking", "survival"])
_ONNX_INPUTS = {
    "category": 'string; "" is missing',
    "ordinal": 'string; "" is missing',
    "number": "double; NaN is missing",
    "boolean": "double, 0 or 1",
    "datetime": "double, seconds since 1970 (UTC)",
    "duration": "double, seconds",
}


def _output(help: str, default: str) -> Any:
    return flag("FILE", help, "--output", "-o", default=default)


_TABLE_OUTPUT = _output("A .csv, .tsv, .gz or .parquet file. Default: standard output.", "-")


def train(
    data: Data,
    *,
    target: str | None = flag("COLUMN", "The column to predict.", "--target", "-t"),
    labels: str | None = flag("A,B,...", "Predict many labels: columns of 0 and 1."),
    class_order: str | None = flag("A,B,...", "For --loss ordinal: the classes, lowest first."),
    output: str = _output("Where to save the model. Default: model.abm.", "model.abm"),
    task: TaskFlag | None = flag("TASK", "regression, classification, ranking or survival."),
    valid: str | None = flag("FILE", "Rows to validate on. Default: hold some out."),
    cv: int | None = flag("N", "Cross-validate on N folds, before the fit on all rows."),
    cv_output: str | None = flag("FILE", "Write the out-of-fold predictions of --cv here."),
    pairs: str | None = flag("FILE", "Ranking: columns winner and loser, of row positions from 0."),
    warm_start: str | None = flag("MODEL", "Add rounds to it, up to --n-estimators in all."),
    scheduler: str | None = flag("ADDRESS", "A Dask cluster. DATA is then like 'data/*.parquet'."),
    no_validation: bool = switch("Never fit a second time just for a score.", "--no-validation"),
    quiet: bool = switch("Draw no progress bar.", "--quiet", "-q"),
    ignore: Repeated = column_flag("Leave it out. Repeatable."),
    categorical: Repeated = column_flag("Read it as categories. Repeatable."),
    numeric: Repeated = column_flag("Read it as numbers. Repeatable."),
    weight: str | None = column_flag("Each row's weight."),
    offset: str | None = column_flag("Each row's score to start from."),
    exposure: str | None = column_flag("Each row's time at risk, which multiplies its rate."),
    qid: str | None = column_flag("For ranking: each row's query."),
    position: str | None = column_flag("For ranking from clicks: where each row was shown."),
    event: str | None = column_flag("For survival: whether it happened at the target's time."),
    censored: str | None = column_flag("For survival, in place of --event: whether it did not."),
    entry: str | None = column_flag("For survival: the time from which the row is at risk."),
    upper: str | None = column_flag("For survival: it happened between the target and this."),
    groups: str | None = column_flag("Rows with one value are held out together."),
    parameters: ParameterFlags,
    files: FileFlags,
) -> None:
    """Train a model on a file, and save it."""
    from anyboost.cli import fitting, summary
    from anyboost.cli.model_data import given_roles, locating, read_pairs
    from anyboost.cli.output import check_output
    from anyboost.io.reader import ColumnChoices

    inputs = [data, valid, pairs]
    if inputs.count("-") > 1:
        raise ValueError("only one file can come from standard input")
    local = {"pairs": pairs, "position": position, "checkpoint": parameters.checkpoint}
    local |= {"labels": labels, "class-order": class_order}
    if scheduler and (names := [name for name, value in local.items() if value]):
        raise ValueError(f"--{names[0]} cannot go with --scheduler")
    if cv is not None and (scheduler or warm_start):
        raise ValueError(f"--cv cannot go with --{'scheduler' if scheduler else 'warm-start'}")
    if (cv is not None or cv_output) and (cv or 0) < 2:
        raise ValueError("give --cv a number of folds, from 2 up")
    if cv_output:
        check_output(cv_output, [*inputs, output, parameters.checkpoint], "--cv-output")
    check_output(output, [*inputs, parameters.checkpoint])
    if parameters.checkpoint:
        check_output(parameters.checkpoint, inputs, "--checkpoint")
    if class_order and parameters.loss != "ordinal":
        raise ValueError("--class-order is for --loss ordinal")
    roles = given_roles(labels, target=target, weight=weight, offset=offset, qid=qid, groups=groups)
    outcome = {"event": event, "censored": censored, "entry": entry, "upper": upper}
    roles |= given_roles(position=position, exposure=exposure, **outcome)
    chosen, reason = fitting.chosen_task(task and task.value, parameters, roles, pairs)
    if scheduler and chosen == "survival":
        raise ValueError("survival needs all the rows on one machine: drop --scheduler")
    columns = ColumnChoices(ignore or (), categorical or (), numeric or ())
    choices = fitting.Choices(roles, columns, chosen, reason, has_pairs=pairs is not None)
    where = cluster.connected(scheduler, output) if scheduler else nullcontext(fitting.Machine())
    with where as machine:
        if warm_start:
            model, training = fitting.resumed(warm_start, data, files, choices, machine)
        else:
            training = machine.training_data(data, files, choices)
            model = fitting.ESTIMATORS[training.layout.task]()
        model, layout = machine.adopt(model), training.layout
        model.set_params(verbose=int(not quiet))
        fitting.configure(model, parameters, layout, columns)
        arguments = training.rows.fit_arguments()
        if layout.labels and not warm_start:  # which has matched them already
            arguments["y"] = dict(zip(layout.labels, arguments["y"].T, strict=True))
        order = class_order.split(",") if class_order else training.class_order
        is_ordered = order and model.loss == "ordinal"
        if is_ordered and scheduler and order != sorted(order):
            raise ValueError("ordered labels need one machine: drop --scheduler, or number them")
        if is_ordered and not scheduler:
            arguments["y"] = fitting.in_order(arguments["y"], order)
            training = replace(training, layout=replace(layout, classes=arguments["y"].dictionary))
        if pairs:
            arguments |= read_pairs(pairs, files, training.rows.count)
        summary.say_how_it_was_read(training)
        validation = {}
        if valid:
            held = machine.model_data(layout.without("groups"), valid, files)
            validation["eval_set"] = [held.fit_arguments()]

        with locating(layout, training.rows, data, valid):
            if cv:
                summary.say_cross_validation(model, arguments, layout.roles, cv, cv_output)
            rounds = model.n_estimators_ if warm_start else None
            model.summary = "if held" if no_validation or cv else "always"
            model.fit(**arguments, **validation)
        summary.say_what_was_derived(model.model_)
        model.model_.notes |= layout.notes()
        model.save(output)
        say(f"Saved {output}: {model.model_.ensemble.size_in_words}")

        scores = model.validation_scores_
        if model.n_estimators_ == rounds:
            say("No round was added, so the model is as it was")
        elif scores is None and warm_start:
            say("No validation score: the earlier model may have seen these rows; give --valid")
        elif scores is not None or not (no_validation or cv):
            summary.say_scores(scores, valid)
        summary.say_what_matters(model.model_)


def predict(
    path: ModelPath,
    data: Data,
    *,
    output: str = _TABLE_OUTPUT,
    keep: Repeated = flag("COLUMN", "Copy this column into the output. Repeatable."),
    rank: bool = switch("Add each row's rank within its query, from 1.", "--rank"),
    reasons: int | None = flag("N", "Add each row's N strongest reasons, in words."),
    at: list[float] | None = flag("TIME", "Add the chance of surviving it. Repeatable."),
    interval: float | None = flag("SHARE", "Add bounds that hold this share of the targets."),
    qid: str | None = QID,
    offset: str | None = OFFSET,
    exposure: str | None = EXPOSURE,
    files: FileFlags,
) -> None:
    """Write a model's prediction for each row of a file."""
    from anyboost.cli.model_data import OFFSET_ROLES, ModelData, given_roles, layout_of
    from anyboost.cli.output import check_output, prediction_tables, write_tables
    from anyboost.io.table import open_file

    if output != "-":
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
    layout = layout.overridden(given_roles(offset=offset, exposure=exposure))
    roles = {role: layout.roles.get(role) for role in OFFSET_ROLES}
    layout, kept = replace(layout, roles=given_roles(**roles, qid=qid)), {"--keep": keep or ()}
    with open_file(data, files, layout.wanted(kept)) as file:
        reader = ModelData(layout, file, kept)
        tables = prediction_tables(model, reader, rank, at or (), interval, reasons)
        write_tables(tables, output, "prediction")


def forecast(
    data: Data,
    *,
    target: str | None = flag("COLUMN", "The column to forecast.", "--target", "-t"),
    time: str | None = flag("COLUMN", "The column of dates, times or whole numbers."),
    series: Repeated = flag("A,B,...", "The columns that tell series apart. Default: one series."),
    horizon: int | None = flag("N", "How many periods to forecast."),
    future: str | None = flag("FILE", "The rows to forecast, with the covariates known ahead."),
    output: str = _TABLE_OUTPUT,
    interval: float = flag("SHARE", "What the bounds hold. Default: 0.8.", default=0.8),
    quantile: list[float] | None = flag("LEVEL", "Add this quantile. Repeatable."),
    loss: str | None = flag(
        "NAME", "absolute_error (the median; default) or squared_error (the mean)."
    ),
    effort: str | None = flag("NAME", "quick, standard (the default) or best."),
    save: str | None = flag("FILE", "Save the forecaster, with the latest periods of each series."),
    model: str | None = flag(
        "FILE", "Forecast from DATA with this saved forecaster, and do not fit."
    ),
    n_jobs: int | None = flag("N", "Threads. Default: all cores."),
    past_only: Repeated = column_flag("A covariate that --future lacks. Repeatable."),
    ignore: Repeated = column_flag("Leave it out. Repeatable."),
    categorical: Repeated = column_flag("Read it as categories. Repeatable."),
    numeric: Repeated = column_flag("Read it as numbers. Repeatable."),
    files: FileFlags,
) -> None:
    """Forecast every series in a file that has a row for each series and period."""
    from anyboost.cli import forecasting
    from anyboost.cli.forecasting import LongFile, Names
    from anyboost.cli.output import check_output, write_tables
    from anyboost.estimators.allowed import FRACTION
    from anyboost.io.reader import ColumnChoices

    if data == future == "-":
        raise ValueError("only one file can come from standard input")
    if output != "-":
        check_output(output, [data, future, model, save])
    if save:
        check_output(save, [data, future, model], "--save")
    FRACTION.check("--interval", interval)
    needed = {"target": target, "time": time, "horizon": horizon}
    chosen = {"loss": loss, "effort": effort, "horizon": horizon}
    running = {"quantile": quantile and sorted({*quantile}), "n_jobs": n_jobs}
    running = {name: value for name, value in running.items() if value is not None}
    if model:
        columns = {"series": series, "past-only": past_only, "ignore": ignore, "save": save}
        columns |= {"categorical": categorical, "numeric": numeric}
        if given := [name for name, value in (needed | chosen | columns).items() if value]:
            raise ValueError(f"--{given[0]} is for a new fit, and cannot go with --model")
        if not isinstance(forecaster := anyboost.load(model), anyboost.AnyBoostForecaster):
            raise ValueError(f"{model} holds no forecaster: use anyboost predict")
        forecaster.set_params(**running).check_parameters()
        past, later = LongFile.read_as(forecaster.fitted.layout, data, files).split()
    else:
        if target is None or time is None or horizon is None:
            lacking = (f"--{name}" for name, value in needed.items() if value is None)
            raise ValueError(f"give {' and '.join(lacking)}, or a saved forecaster as --model")
        given_values = {name: value for name, value in chosen.items() if value is not None}
        forecaster = anyboost.AnyBoostForecaster().set_params(**given_values, **running)
        forecaster.check_parameters()
        names = Names(target, time, series or (), past_only or ())
        choices = ColumnChoices(ignore or (), categorical or (), numeric or ())
        past, later = LongFile.read(data, files, names, choices).split()
        forecasting.fit(forecaster, past, later, future is not None)
        if save:
            forecaster.save(save)
            note(f"Saved {save}")
    layout = forecaster.fitted.layout
    if future:
        later = LongFile.read_as(layout, future, files)
    elif not layout.with_role("known"):
        later = None
    table = forecasting.forecast_table(forecaster, past if model else None, later, interval)
    write_tables([table], output, "forecast")


def evaluate(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    comparison: ComparisonFlags,
    pairs: str | None = flag("FILE", "Score a ranker on these pairs of rows, not on grades."),
    as_json: bool = switch("Print JSON.", "--json"),
    files: FileFlags,
) -> None:
    """Score a model on a file that has the true values: as a whole, by segment and by decile."""
    from anyboost.cli.evaluating import evaluated, scoring_layout

    model = anyboost.Model.load(path)
    layout = scoring_layout(model, roles, bool(pairs))
    result, rows = evaluated(model, layout, data, files, comparison, pairs)
    if not as_json:
        return say_lines(repr(result))
    scores = result.tables["scores"]
    metrics = {one["metric"]: {key: one[key] for key in ("model", "baseline")} for one in scores}
    text = json.dumps({"rows": rows.count, "metrics": metrics} | result.tables)
    say(json.dumps(json.loads(text, parse_constant=lambda _: None)))  # NaN is not JSON


def report(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    comparison: ComparisonFlags,
    output: str = _output("The page to write. Default: report.html.", "report.html"),
    files: FileFlags,
) -> None:
    """Write one self-contained web page: how well a model does on a file, and what it relies on."""
    from anyboost.cli.evaluating import evaluated, scoring_layout
    from anyboost.cli.output import check_output
    from anyboost.report.page import page
    from anyboost.report.parts import Subject

    check_output(output, [path, data, comparison.against])
    model = anyboost.Model.load(path)
    layout = scoring_layout(model, roles)
    result, rows = evaluated(model, layout, data, files, comparison, keeps_features=True)
    source = "standard input" if data == "-" else Path(data).name
    targets = layout.labels or [layout.roles["target"]]
    text = page(Subject(model, rows.inputs(), targets, Path(path).name, source), result)
    with replacing(output) as temporary:
        temporary.write_text(text, "utf-8")
    say(f"Wrote {output}, a report on {counted(rows.count, 'row')}")


def rating_table(path: ModelPath, *, output: str = _TABLE_OUTPUT) -> None:
    """Write an additive model as a table of each column's ranges or levels and their effects."""
    _write_table_of(path, output, methodcaller("rating_table"))


def scorecard(
    path: ModelPath,
    *,
    points: float = flag("N", "The score at --odds. Default: 600.", default=600),
    odds: float = flag("N", "The odds that get --points. Default: 50.", default=50),
    double: float = flag("N", "The points that double the odds. Default: 20.", default=20),
    output: str = _TABLE_OUTPUT,
) -> None:
    """Write an additive classifier's rating table as whole points."""
    _write_table_of(
        path, output, methodcaller("scorecard", points=points, odds=odds, double=double)
    )


def _write_table_of(path: str, output: str, table_of: Callable[[Any], Any]) -> None:
    from anyboost.cli.output import check_output, write_tables

    if output != "-":
        check_output(output, [path])
    model = replace(anyboost.Model.load(path), frame_library="pyarrow")
    write_tables([table_of(model)], output, "row")


def export(
    path: ModelPath,
    *,
    output: str = _output("The file to write. Default: model.onnx.", "model.onnx"),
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
    from anyboost.jit import loader, precompile

    started = time.monotonic()
    if lines := precompile.missing():
        loader.folder().mkdir(parents=True, exist_ok=True)
        if not os.access(loader.folder(), os.W_OK):
            raise OSError(f"cannot write in {loader.folder()}; set ANYBOOST_CACHE_DIR to a folder")
        for done in precompile.compile_all(loader.load, lines):
            note(f"Compiled {done} of {len(lines)} kernels")
    say(f"Ready after {time.monotonic() - started:.0f} s")
