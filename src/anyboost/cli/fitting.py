"""From `train`'s flags to an estimator, and its honest score."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sklearn.base import clone

import anyboost
from anyboost.cli.files.source import loosely
from anyboost.cli.layout import Layout, Roles, layout_of
from anyboost.cli.messages import listing, quoted
from anyboost.cli.model_data import read_model_data
from anyboost.cli.options import FileOptions
from anyboost.cli.parameters import Parameters
from anyboost.cli.training_data import Choices, TrainingData, read_training_data
from anyboost.estimators.parameters import check_values
from anyboost.losses import registry

ESTIMATORS = {
    "regression": anyboost.AnyBoostRegressor,
    "classification": anyboost.AnyBoostClassifier,
    "ranking": anyboost.AnyBoostRanker,
}
_LOSSES: dict[str, Collection[str]] = {
    "regression": registry.REGRESSION,
    "classification": registry.CLASSIFICATION,
    "ranking": registry.RANKING,
}


def chosen_task(
    task: str | None, parameters: Parameters, qid: str | None, pairs: str | None
) -> tuple[str | None, str]:
    """The task that the flags call for, if any, and the flag that says so."""
    by_loss = [name for name, losses in _LOSSES.items() if parameters.loss in losses]
    calls = [
        (implied, flag)
        for implied, flag, given in (
            (task, f"--task {task}", task),
            ("ranking", "--qid", qid),
            ("ranking", "--pairs", pairs),
            ("regression", "--quantile", parameters.quantile),
            ("classification", "--class-weight", parameters.class_weight),
            *((name, f"--loss {parameters.loss}", len(by_loss) == 1) for name in by_loss),
        )
        if given
    ]
    for implied, flag in calls:
        if implied != calls[0][0]:
            raise ValueError(f"{flag} is for {implied}, so it cannot go with {calls[0][1]}")
    return calls[0] if calls else (None, "")


class Machine:
    """Where the rows are read and the model is fitted: here, unless this is a subclass."""

    def training_data(self, data: str, options: FileOptions, choices: Choices) -> TrainingData:
        return read_training_data(data, options, choices)

    def model_data(self, layout: Layout, data: str, options: FileOptions, roles: Roles) -> Any:
        return read_model_data(layout, data, options, roles)

    def adopt(self, model: Any) -> Any:
        """The estimator, able to fit what was read."""
        return model


def resumed(
    path: str, data: str, options: FileOptions, choices: Choices, machine: Machine
) -> tuple[Any, TrainingData]:
    """A saved model that is ready for more rounds, and the file read as its data."""
    model = anyboost.load(path)
    layout = layout_of(model)
    if choices.task not in (None, layout.task):
        raise ValueError(f"{choices.reason} is for {choices.task}, but {path} does {layout.task}")
    roles = Roles(**layout.roles.named() | choices.roles.named())
    if roles.target is None and not choices.has_pairs:
        raise ValueError("name the column to predict with --target")
    rows = machine.model_data(layout, data, options, roles)
    model.set_params(warm_start=True, checkpoint=None)
    return model, TrainingData(rows, replace(layout, roles=roles), f"as in {path}", {})


def configure(model: Any, parameters: Parameters, layout: Layout, verbose: bool) -> None:
    def column(typed: str) -> str | int:
        if not layout.named and typed.isdigit():
            return int(typed) - (layout.first_index or 0)
        near = (name for name in layout.features if loosely(name) == loosely(typed))
        if found := typed if typed in layout.features else next(near, None):
            return found
        raise ValueError(
            f"a constraint names {quoted(typed)}, but the features are {listing(layout.features)}"
        )

    classes = [] if layout.classes is None else layout.classes.tolist()
    model.set_params(**{"verbose": int(verbose)} | parameters.keywords(column, classes))
    check_values(model.get_params(deep=False))


def fit(model: Any, arguments: dict[str, Any], layout: Layout) -> None:
    try:
        model.fit(**arguments)
    except ValueError as error:
        # The estimator calls the target y and counts rows from 0.
        found = re.search(r"\by (has \S+ in row) (\d+)", str(error))
        if found is None:
            raise
        ours = f"column {quoted(layout.roles.target)} {found[1]} {int(found[2]) + 1}"
        raise ValueError(str(error).replace(found[0], ours)) from error


def holdout_scores(model: Any, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """Fit the same rounds again with some rows held out. None if there are too few rows."""
    if model.n_estimators == "auto" or model.early_stopping_rounds:
        return None
    # A patience that cannot run out makes the estimator hold rows out, yet never stop early.
    trial = clone(model).set_params(early_stopping_rounds=model.n_estimators, checkpoint=None)
    scores = trial.fit(**arguments).validation_scores_
    if scores is None:
        return None
    return scores | {"model": trial.evals_result_["validation"][scores["metric"]][-1]}
