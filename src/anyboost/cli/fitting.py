"""The steps of `train`: from its flags and file to an estimator and its rows."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

import anyboost
from anyboost.cli import model_data
from anyboost.cli.flags import ParameterFlags
from anyboost.cli.model_data import OUTCOME_ROLES, FileRows, Layout, labels_among
from anyboost.data import limits, outcomes, targets
from anyboost.data.errors import DataError
from anyboost.data.schema.column import Column
from anyboost.data.sources.source import concatenate, read
from anyboost.data.sources.stored import Spool
from anyboost.data.spelling import numbers
from anyboost.io import svmlight
from anyboost.io.file import Batch, DataFile
from anyboost.io.options import ReadOptions
from anyboost.io.reader import ColumnChoices, FileColumn, TableReader
from anyboost.io.table import open_file
from anyboost.losses import registry
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, listing, quoted

_MOST_NUMBERED_CLASSES = 20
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


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns and the task."""

    roles: dict[str, str]
    columns: ColumnChoices = ColumnChoices()
    task: str = ""  # empty, if the target is to decide
    reason: str = "--task"  # which flag chose the task
    has_pairs: bool = False


@dataclass(frozen=True)
class TrainingData:
    rows: FileRows
    layout: Layout
    reason: str  # why this task
    left_out: dict[str, str]  # the columns that are not used, and why
    class_order: Sequence[str] = ()  # that the file declares


def read_training_data(data: str, options: ReadOptions, choices: Choices) -> TrainingData:
    wanted = [*choices.roles.values(), *choices.columns.categorical, *choices.columns.numeric]
    with open_file(data, options, wanted) as file:
        return with_task(read_columns(file, choices, on_disk=True), file.label)


def _whole_on_disk(file: DataFile) -> Batch:
    """Do as `DataFile.whole`, but keep the table of a file of several batches on disk."""
    batches = file.batches()
    first = list(islice(batches, 2))
    if len(first) < 2 or file.sparse:
        return file.whole(chain(first, batches))
    if file.stored is not None:
        return Batch(read(file.stored))
    spool, lines = Spool(), []
    for batch in chain(first, batches):
        for position, cells in enumerate(batch.table.columns):
            spool.append(position, cells)
        lines.append(batch.lines)
    return Batch(read({at: spool.column(at) for at in range(len(file.names))}), concatenate(lines))


def read_columns(file: DataFile, choices: Choices, on_disk: bool = False) -> TrainingData:
    """Read a file's rows. A target of numbers stays floats, with no task, until `with_task`."""
    has_entry_flag, choices = "entry" in choices.roles, _with_defaults(file, choices)
    positions = model_data.role_positions(file, choices.roles)
    for role, position in positions.items():
        if role != "target" and position == positions.get("target"):
            raise ValueError(f"--target and --{role} name the same column")
    reader = TableReader(file, choices.columns)
    with file.locating(_whole_on_disk(file) if on_disk else file.whole()) as batch:
        roles = {role: reader.column(batch, position) for role, position in positions.items()}
        is_entry_guessed = "entry" in roles and not has_entry_flag
        if is_entry_guessed and reader.guess_kind(roles["entry"]) != "number":
            del roles["entry"], positions["entry"]  # such as a date, which is a feature
        many = labels_among(roles)
        is_single = "target" in roles and not many
        has_labels = is_single and _holds_labels(reader, roles["target"], choices.task)
        if is_single and not has_labels:
            reader.note_decimal_marks([roles["target"]])
        first = svmlight.first_index(batch.matrix) if file.sparse else None
        if file.sparse:
            X = batch.matrix[:, first:]
            features = {name: Column(name) for name in map("x{}".format, range(X.shape[1]))}
        else:
            X, features = reader.read(batch, positions.values())
        values, may_lack_target = {}, choices.has_pairs or "upper" in roles
        for role, cells in roles.items():
            if role == "target" and has_labels:
                values[role] = reader.new_classes(cells)
            else:
                gaps = role == "target" and may_lack_target
                values[role] = reader.role("label" if role in many else role, cells, gaps=gaps)
    layout = Layout(
        choices.task or "classification" * has_labels,
        features,
        named=not file.sparse,
        classes=np.unique(values["target"]) if has_labels else None,
        roles={role: cells.name for role, cells in roles.items()},
        role_spellings={role: reader.spelling(cells.name) for role, cells in roles.items()},
        separator=file.separator,
        missing=reader.missing,
        first_index=first,
    )
    reason = choices.reason if choices.task else f"{quoted(layout.roles['target'])} holds labels"
    rows = FileRows.of_roles(X, values, lines=batch.lines)
    order = targets.declared_order(roles["target"].raw) if has_labels else []
    order = [unicodedata.normalize("NFC", str(label).strip()) for label in order]  # as cells are
    return TrainingData(rows, layout, reason, reader.left_out, order)


def _with_defaults(file: DataFile, choices: Choices) -> Choices:
    if file.sparse:
        if any(choices.columns):
            raise ValueError(
                f"{file.label} is an svmlight file, whose features are unnamed numbers; "
                "--ignore, --categorical and --numeric do not apply"
            )
        choices = replace(choices, roles={"target": "target"} | choices.roles)
        if file.find("qid") and choices.task in ("", "ranking"):
            reason = choices.reason if choices.task else "the file has queries"
            roles = choices.roles | {"qid": "qid"}
            choices = replace(choices, roles=roles, task="ranking", reason=reason)
    if choices.task == "survival":
        choices = replace(choices, roles=_outcome_roles(file, choices))
    if "target" not in choices.roles and not choices.has_pairs:
        names = listing(file.names, 12)
        raise ValueError(f"name the column to predict with --target; {file.label} has {names}")
    if choices.task == "ranking" and "qid" not in choices.roles and not choices.has_pairs:
        raise ValueError("ranking needs --qid, the column that says which query a row belongs to")
    return choices


def _outcome_roles(file: DataFile, choices: Choices) -> dict[str, str]:
    """Return the roles. Columns that no flag names are found by the names that they have in `y`."""
    roles = choices.roles
    named = [role for role in OUTCOME_ROLES if role in roles]
    outcome = named or [role for role in OUTCOME_ROLES if file.find(role)]
    if len(outcome) != 1:
        raise ValueError(
            "survival needs either --event, which says whether the event happened at the target's "
            "time, or --upper, the time by which it had, or --censored, which says that it had not"
        )
    target, second = OUTCOME_ROLES[outcome[0]]
    if target == "time":
        target = next(filter(file.find, ("time", *outcomes.STOP_NAMES)), target)
    listed = [name for flag in choices.columns for typed in flag for name in typed.split(",")]
    taken = {position for name in [*roles.values(), *listed] for position in file.find(name)}
    # Beside any other time than `stop`, a column named `start` may well be a feature.
    has_stop = roles.get("target", target).lower() in outcomes.STOP_NAMES
    names = outcomes.ENTRY_NAMES if has_stop else ("entry",)
    entries = [name for name in names if {*file.find(name)} - taken]
    entry = {"entry": entries[0]} if entries else {}
    return {"target": target, outcome[0]: second} | entry | roles


def _holds_labels(reader: TableReader, target: FileColumn, task: str) -> bool:
    if task not in ("", "classification"):
        return False
    if task and not (target.declared or numbers.decimal_marks(target.text.examples)):
        return True
    kind = reader.guess_kind(target)
    if kind in ("datetime", "duration") and not task:
        raise DataError(
            "{column} holds dates or times; to predict it, turn it into a number such as a "
            "count of days, or give --task classification",
            column=target.name,
        )
    return kind != "number"


def with_task(training: TrainingData, label: str) -> TrainingData:
    """Settle the task of a target of numbers, of which only the distinct values need be given."""
    layout, values, reason = training.layout, training.rows.y, training.reason
    is_settled = layout.classes is not None or labels_among(layout.roles)
    if is_settled or layout.task not in ("", "classification"):
        return training
    name, count, rows = quoted(layout.roles["target"]), len(np.unique(values)), training.rows.count
    whole = bool((values == np.round(values)).all() and np.abs(values).max() < 2**53)
    holds = counted(count, "different " + "whole " * whole + "number")
    if count > limits.CLASSES:
        holds = f"over {limits.CLASSES:,} different numbers"
    if not layout.task:
        reason = f"{name} holds {holds}"
        are_classes = count == 2 or (whole and 2 < count <= min(_MOST_NUMBERED_CLASSES, rows / 5))
        if are_classes and count > 2 and "offset" in layout.roles:  # which would move no class
            are_classes, reason = False, f"{reason}, and has an --offset"
        if not are_classes:
            return replace(training, layout=replace(layout, task="regression"), reason=reason)
    if count > (limits.CLASSES if whole else min(max(2, rows / 5), limits.CLASSES)):
        raise ValueError(
            f"{label}, column {name} holds {holds}, which are not classes; give --task regression"
        )
    labels = pa.array(values).cast(pa.int64() if whole else pa.string()).to_numpy(False)
    layout = replace(layout, task="classification", classes=np.unique(labels))
    return TrainingData(replace(training.rows, y=labels), layout, reason, training.left_out)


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
        ("regression", "--exposure", roles.get("exposure")),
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
    model_data = staticmethod(model_data.read_model_data)

    def adopt(self, model: Any) -> Any:
        """Return an estimator that can fit what this machine has read."""
        return model


def resumed(
    path: str, data: str, options: ReadOptions, choices: Choices, machine: Machine
) -> tuple[Any, TrainingData]:
    """Return a saved model that is ready for more rounds, and the file read as its data."""
    model = anyboost.load(path)
    layout = model_data.layout_of(model.model_)
    if choices.task not in ("", layout.task):
        raise ValueError(f"{choices.reason} is for {choices.task}, but {path} does {layout.task}")
    layout = layout.overridden(model_data.match_labels(model.model_, choices.roles))
    if "target" not in layout.roles and not choices.has_pairs:
        raise ValueError("name the column to predict with --target")
    if needed := layout.listed(choices.columns.ignore):
        raise ValueError(f"--ignore names {listing(needed)}, which {path} reads; train a new model")
    rows = machine.model_data(layout, data, options)
    # The model's own number of rounds would add none.
    model.set_params(warm_start=True, checkpoint=None, n_estimators="auto")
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


def in_order(labels: Array, names: Sequence[str]) -> pa.Array:
    """Return the target as an ordered categorical, whose levels are the classes of these names."""
    classes, codes = np.unique(labels, return_inverse=True)
    if unnamed := [str(label) for label in classes if str(label) not in names]:
        raise ValueError(f"--class-order must list every class, but lacks {listing(unnamed)}")
    order = np.argsort([names.index(str(label)) for label in classes])
    return pa.DictionaryArray.from_arrays(order.argsort()[codes], classes[order], ordered=True)
