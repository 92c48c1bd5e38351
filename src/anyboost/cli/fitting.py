"""From `train`'s flags to a fitted estimator, and its score on held-out rows."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

import anyboost
from anyboost.cli.flags import ParameterFlags
from anyboost.cli.layout import OUTCOME_ROLES, ROLES, Layout, labels_among, layout_of, match_labels
from anyboost.cli.model_data import read_model_data
from anyboost.cli.training_data import Choices, TrainingData, read_training_data
from anyboost.data.errors import DataError
from anyboost.io.options import ReadOptions
from anyboost.io.reader import ColumnChoices
from anyboost.losses import registry
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing, quoted

ESTIMATORS = {
    "regression": anyboost.AnyBoostRegressor,
    "classification": anyboost.AnyBoostClassifier,
    "ranking": anyboost.AnyBoostRanker,
    "survival": anyboost.AnyBoostSurvival,
}
_TASK_OF_LOSS: dict[str | None, str] = {
    **dict.fromkeys(registry.REGRESSION, "regression"),
    **dict.fromkeys(registry.CLASSIFICATION, "classification"),
    **dict.fromkeys(registry.RANKING, "ranking"),
    **dict.fromkeys(registry.SURVIVAL, "survival"),
}


def chosen_task(
    task: str | None, parameters: ParameterFlags, roles: dict[str, str], pairs: str | None
) -> tuple[str, str]:
    """Return the task that the flags call for, if any, and the flag that says so."""
    flags = [
        (task or "", f"--task {task}", task),
        *(("ranking", f"--{role}", roles.get(role)) for role in ("qid", "position")),
        *(("survival", f"--{role}", roles.get(role)) for role in (*OUTCOME_ROLES, "entry")),
        ("survival", "--distribution", parameters.distribution),
        ("ranking", "--pairs", pairs),
        ("regression", "--quantile", parameters.quantile),
        ("classification", "--labels", labels_among(roles)),
        ("classification", "--class-weight", parameters.class_weight),
        ("classification", "--pos-label", parameters.pos_label),
        (_TASK_OF_LOSS.get(parameters.loss, ""), f"--loss {parameters.loss}", parameters.loss),
    ]
    calls = [(implied, flag) for implied, flag, value in flags if value and implied]
    for implied, flag in calls:
        if implied != calls[0][0]:
            raise ValueError(f"{flag} is for {implied}, so it cannot go with {calls[0][1]}")
    return calls[0] if calls else ("", "")


class Machine:
    """Reads the rows and fits the model in this process. `cluster.Cluster` is the other way."""

    training_data = staticmethod(read_training_data)
    model_data = staticmethod(read_model_data)

    def adopt(self, model: Any) -> Any:
        """Return an estimator that can fit what this machine has read."""
        return model


def machine_for(scheduler: str | None, output: str) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext(Machine())
    import anyboost.dask  # noqa: F401  (says how to install Dask)
    from anyboost.cli.cluster import connected

    return connected(scheduler, output)


def resumed(
    path: str, data: str, options: ReadOptions, choices: Choices, machine: Machine
) -> tuple[Any, TrainingData]:
    """Return a saved model that is ready for more rounds, and the file read as its data."""
    model = anyboost.load(path)
    layout = layout_of(model.model_)
    if choices.task not in ("", layout.task):
        raise ValueError(f"{choices.reason} is for {choices.task}, but {path} does {layout.task}")
    layout = layout.overridden(match_labels(model.model_, choices.roles))
    if "target" not in layout.roles and not choices.has_pairs:
        raise ValueError("name the column to predict with --target")
    if needed := layout.listed(choices.columns.ignore):
        raise ValueError(f"--ignore names {listing(needed)}, which {path} reads; train a new model")
    rows = machine.model_data(layout, data, options)
    model.set_params(warm_start=True, checkpoint=None)
    return model, TrainingData(rows, layout, f"as in {path}", {})


def configure(model: Any, flags: ParameterFlags, layout: Layout, columns: ColumnChoices) -> None:
    def column(typed: str) -> str | int:
        if not layout.named and typed.isdigit():
            return int(typed) - (layout.first_index or 0)
        if feature := layout.find(typed):
            return feature
        raise ValueError(
            f"an option names {quoted(typed)}, but the features are {listing(layout.features)}"
        )

    # The reader has made them categories, but the estimator might still take them for free text.
    if chosen := layout.listed(columns.categorical):
        model.set_params(categorical_features=chosen)
    classes = [] if layout.classes is None else layout.classes.tolist()
    model.set_params(**flags.keywords(column, classes))
    model.check_parameters()


@contextmanager
def locating(training: TrainingData, data: str, valid: str | None) -> Iterator[None]:
    """Put any complaint about a row in terms of the file's columns and lines."""
    try:
        yield
    except DataError as error:
        names = {ROLES.get(role, role): name for role, name in training.layout.roles.items()}
        names |= {first: names["y"] for first, second in OUTCOME_ROLES.values() if second in names}
        error.column = error.column or names.get(error.argument or "")
        if error.column is None:
            raise
        path, lines = (valid, None) if error.in_validation else (data, training.rows.lines)
        raise error.locate("standard input" if path == "-" else str(path), 0, lines) from None


def in_order(labels: Array, names: Sequence[str]) -> pa.Array:
    """Return the target as an ordered categorical, whose levels are the classes of these names."""
    classes, codes = np.unique(labels, return_inverse=True)
    if unnamed := [str(label) for label in classes if str(label) not in names]:
        raise ValueError(f"--class-order must list every class, but lacks {listing(unnamed)}")
    order = np.argsort([names.index(str(label)) for label in classes])
    return pa.DictionaryArray.from_arrays(order.argsort()[codes], classes[order], ordered=True)
