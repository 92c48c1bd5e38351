"""`anyboost train`"""

from dataclasses import replace
from enum import StrEnum

from anyboost.cli.flags import (
    Data,
    FileFlags,
    ParameterFlags,
    Repeated,
    column_flag,
    flag,
    output_flag,
    switch,
)
from anyboost.cli.messages import say
from anyboost.utils.text import counted

TaskFlag = StrEnum("TaskFlag", ["regression", "classification", "ranking", "survival"])


def train(
    data: Data,
    *,
    target: str | None = flag("COLUMN", "The column to predict.", "--target", "-t"),
    labels: str | None = flag("A,B,...", "Predict many labels: columns of 0 and 1."),
    class_order: str | None = flag("A,B,...", "For --loss ordinal: the classes, lowest first."),
    output: str = output_flag("Where to save the model. Default: model.abm.", "model.abm"),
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
    from anyboost.cli.layout import given_roles
    from anyboost.cli.model_data import read_pairs
    from anyboost.cli.output import check_output
    from anyboost.cli.training_data import Choices
    from anyboost.io.table import ColumnChoices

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
    roles |= given_roles(position=position, **outcome)
    chosen, reason = fitting.chosen_task(task and task.value, parameters, roles, pairs)
    if scheduler and chosen == "survival":
        raise ValueError("survival needs all the rows on one machine: drop --scheduler")
    columns = ColumnChoices(ignore or (), categorical or (), numeric or ())
    choices = Choices(roles, columns, chosen, reason, has_pairs=pairs is not None)
    with fitting.machine_for(scheduler, output) as machine:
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
            arguments |= read_pairs(pairs, files, len(training.rows))
        summary.say_how_it_was_read(training)
        validation = {}
        if valid:
            held = machine.model_data(layout.without("groups"), valid, files)
            validation["eval_set"] = [held.fit_arguments()]

        with fitting.locating(training, data, valid):
            if cv:
                summary.say_cross_validation(model, arguments, layout.roles, cv, cv_output)
            model.summary = "if held" if no_validation or cv else "always"
            model.fit(**arguments, **validation)
        summary.say_what_was_derived(model.model_)
        model.model_.notes |= layout.notes()
        model.save(output)
        say(f"Saved {output}: {counted(model.n_estimators_, 'round')}")

        scores = model.validation_scores_
        if scores is None and warm_start:
            say("No validation score: the earlier model may have seen these rows; give --valid")
        elif scores is not None or not (no_validation or cv):
            summary.say_scores(scores, valid)
        summary.say_what_matters(model.model_)
