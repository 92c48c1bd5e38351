"""`anyboost train`"""

import functools
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from typing import Annotated, Any

from anyboost.cli.messages import counted, say
from anyboost.cli.options import Data, FileOptions, flag
from anyboost.cli.parameters import Parameters

_column = functools.partial(flag, "COLUMN", panel="Columns")


class Task(StrEnum):
    regression = "regression"
    classification = "classification"
    ranking = "ranking"


def train(
    data: Data,
    *,
    target: Annotated[
        str | None, flag("COLUMN", "The column to predict.", "--target", "-t")
    ] = None,
    output: Annotated[
        str, flag("FILE", "Where to save the model. Default: model.abm.", "--output", "-o")
    ] = "model.abm",
    task: Annotated[
        Task | None, flag("TASK", "regression, classification or ranking. Default: inferred.")
    ] = None,
    valid: Annotated[
        str | None, flag("FILE", "Rows to validate on. Default: hold some out.")
    ] = None,
    pairs: Annotated[
        str | None, flag("FILE", "For ranking: columns winner and loser, of row positions from 0.")
    ] = None,
    warm_start: Annotated[
        str | None, flag("MODEL", "Add rounds to this model, up to --n-estimators in all.")
    ] = None,
    scheduler: Annotated[
        str | None,
        flag("ADDRESS", "Train on this Dask cluster. DATA is then like 'data/*.parquet'."),
    ] = None,
    no_validation: Annotated[
        bool, flag(None, "Never fit a second time just for a score.", "--no-validation")
    ] = False,
    quiet: Annotated[bool, flag(None, "Draw no progress bar.", "--quiet", "-q")] = False,
    ignore: Annotated[list[str] | None, _column("Leave it out. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _column("Read it as categories. Repeatable.")] = None,
    numeric: Annotated[list[str] | None, _column("Read it as numbers. Repeatable.")] = None,
    weight: Annotated[str | None, _column("Each row's weight.")] = None,
    offset: Annotated[str | None, _column("Each row's score to start from.")] = None,
    qid: Annotated[str | None, _column("For ranking: each row's query.")] = None,
    groups: Annotated[str | None, _column("Rows with one value are held out together.")] = None,
    parameters: Parameters,
    files: FileOptions,
) -> None:
    """Train a model on a file, and save it."""
    from anyboost.cli import fitting, summary
    from anyboost.cli.layout import Roles
    from anyboost.cli.output import check_output
    from anyboost.cli.pairs import read_pairs
    from anyboost.cli.training_data import Choices

    inputs = [data, valid, pairs]
    if inputs.count("-") > 1:
        raise ValueError("only one file can come from standard input")
    if scheduler and (pairs or parameters.checkpoint):
        raise ValueError(f"--{'pairs' if pairs else 'checkpoint'} cannot go with --scheduler")
    check_output(output, [*inputs, parameters.checkpoint])
    if parameters.checkpoint:
        check_output(parameters.checkpoint, inputs, "--checkpoint")
    roles = Roles(target=target, weight=weight, offset=offset, qid=qid, groups=groups)
    chosen, reason = fitting.chosen_task(task and task.value, parameters, qid, pairs)
    choices = Choices(
        roles, chosen, reason, ignore or (), categorical or (), numeric or (), pairs is not None
    )
    with _machine(scheduler, output) as machine:
        if warm_start:
            model, training = fitting.resumed(warm_start, data, files, choices, machine)
        else:
            training = machine.training_data(data, files, choices)
            model = fitting.ESTIMATORS[training.layout.task]()
        model, layout = machine.adopt(model), training.layout
        fitting.configure(model, parameters, layout, verbose=not quiet)
        arguments = training.rows.fit_arguments()
        if pairs:
            arguments |= read_pairs(pairs, files, len(training.rows))
        summary.say_how_it_was_read(training)
        if valid:
            held = machine.model_data(layout, valid, files, layout.roles_for_scoring(Roles()))
            arguments["eval_set"] = [held.fit_arguments()]

        fitting.fit(model, arguments, layout)
        model._notes |= layout.notes()
        model.save(output)
        say(f"Saved {output}: {counted(model.n_estimators_, 'round')}")

        scores = model.validation_scores_
        if scores is None and warm_start:
            say(
                "No validation score: the earlier model may have seen any of these rows; "
                "give --valid"
            )
        elif scores is not None or not no_validation:
            summary.say_scores(model, scores or fitting.holdout_scores(model, arguments), valid)


def _machine(scheduler: str | None, output: str) -> AbstractContextManager[Any]:
    from anyboost.cli.fitting import Machine

    if scheduler is None:
        return nullcontext(Machine())
    try:
        import anyboost.dask  # noqa: F401
    except ModuleNotFoundError as error:
        raise ValueError(f"--scheduler cannot work: {error}") from error
    from anyboost.cli.cluster import connected

    return connected(scheduler, output)
