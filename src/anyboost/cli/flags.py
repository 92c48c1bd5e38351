"""The commands' flags. Like everything that `--help` loads, this imports little."""

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import typer

from anyboost.io.options import ReadOptions
from anyboost.utils.text import listing, quoted

# Where our flag is not the parameter's name, or a peer's command has a word of its own.
_OUR_FLAGS = {
    "categorical_features": "categorical",
    "text_features": "text",
    "monotone_constraints": "monotone",
    "interaction_constraints": "interaction",
    "verbose": "quiet",
    **dict.fromkeys(["label", "label_column"], "target"),
    **dict.fromkeys(["sample_weight", "weight_column"], "weight"),
    **dict.fromkeys(["query", "query_column", "group_column", "group_id"], "qid"),
    **dict.fromkeys(["eval_set", "valid_data", "test_set"], "valid"),
    **dict.fromkeys(["output_model", "model_file", "model_out"], "output"),
    **dict.fromkeys(["input_model", "init_model", "model_in"], "warm_start"),
    **dict.fromkeys(["ignore_column", "ignore_features"], "ignore"),
    **dict.fromkeys(["delimiter", "sep"], "separator"),
}


def flag(metavar: str, help: str, *names: str, default: Any = None, panel: Any = None) -> Any:
    """Declare an option that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(
        default, *names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


def switch(help: str, *names: str, panel: str | None = None) -> Any:
    return flag(" ", help, *names, default=False, panel=panel)


Repeated = list[str] | None
column_flag = functools.partial(flag, "COLUMN", panel="Columns")
_file = functools.partial(flag, panel="Reading files")
_method = functools.partial(flag, panel="Boosting")
_trees = functools.partial(flag, panel="Trees")
_glass_box = functools.partial(flag, panel="Glass box")
_ranking = functools.partial(flag, panel="Ranking")
_RUNNING = "Validation and running"
_running = functools.partial(flag, panel=_RUNNING)
_AS_TRAINED = "Default: as in training."
OFFSET = flag("COLUMN", f"Scores to start from. {_AS_TRAINED}")
EXPOSURE = flag("COLUMN", f"Each row's time at risk. {_AS_TRAINED}")
QID = flag("COLUMN", f"Each row's query. {_AS_TRAINED}")


@dataclass(frozen=True)
class FileFlags(ReadOptions):
    encoding: str | None = _file("NAME", "Text encoding, such as cp1252 or utf-16. Default: UTF-8.")
    separator: str | None = _file("CHAR", "What separates the cells; 'tab' for a tab.")
    decimal: str | None = _file("CHAR", "The decimal mark, '.' or ',', if 1,200 could be either.")
    date_format: Repeated = _file("FORMAT", "How dates are written, such as %d/%m/%Y. Repeatable.")
    missing: Repeated = _file("TEXT", "Another spelling of a missing value. Repeatable.")
    sheet: str | None = _file("NAME", "The sheet of a workbook. Default: the first.")


@dataclass(frozen=True)
class RoleFlags:
    """The columns that a score needs beside the features."""

    target: str | None = flag("COLUMN", f"The true values. {_AS_TRAINED}", "--target", "-t")
    labels: str | None = flag("A,B,...", f"The columns of many labels. {_AS_TRAINED}")
    weight: str | None = flag("COLUMN", f"Row weights. {_AS_TRAINED}")
    offset: str | None = OFFSET
    exposure: str | None = EXPOSURE
    qid: str | None = QID
    event: str | None = flag("COLUMN", f"Survival: whether the event happened. {_AS_TRAINED}")
    censored: str | None = flag("COLUMN", f"Survival: whether it did not happen. {_AS_TRAINED}")
    entry: str | None = flag("COLUMN", f"Survival: when the row came to be at risk. {_AS_TRAINED}")
    upper: str | None = flag("COLUMN", f"Survival: the time by which it happened. {_AS_TRAINED}")


@dataclass(frozen=True)
class ComparisonFlags:
    """What an evaluation compares, beside the model and a constant."""

    by: Repeated = flag("COLUMN", "Score each segment of this column. Repeatable.")
    against: str | None = flag("MODEL|COLUMN", "Another saved model, or a column of predictions.")
    false_positive_cost: float = flag("COST", "Of that error. Default: 1.", default=1.0)
    false_negative_cost: float = flag("COST", "Of that error. Default: 1.", default=1.0)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter of a command that is a dataclass into one flag for each field."""
    flat, groups = list[inspect.Parameter](), {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            groups[parameter.name] = group
            flat += inspect.signature(group).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flat = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run


@dataclass(frozen=True)
class ParameterFlags:
    """The estimators' parameters. One that is not given keeps the estimator's own default."""

    effort: str | None = _method("NAME", "quick, standard (the default) or best.")
    loss: str | None = _method("NAME", "Such as absolute_error, huber or poisson.")
    distribution: str | None = _method("NAME", "aft: lognormal, loglogistic or weibull.")
    learner: str | None = _method("NAME", "tree (the default), linear, spline, network or columns.")
    step: str | None = _method("NAME", "newton, leaf_search, line_search or fixed.")
    init: str | None = _method("NAME", "The starting score: auto or zero.")
    n_estimators: str | None = _method("N", "Rounds. Default: 'auto', found by early stopping.")
    learning_rate: str | None = _method("RATE", "Shrinks each round's term.")
    subsample: str | None = _method("SHARE", "Share of rows in each round.")
    colsample: str | None = _method("SHARE", "Share of columns in each round.")
    quantile: list[float] | None = _method("LEVEL", "Predict this quantile. Repeatable.")
    class_weight: Repeated = _method("LABEL=WEIGHT", "Repeatable; or the word 'balanced'.")
    threshold: str | None = _method("P", "Two classes: a probability, or a metric such as f1.")
    pos_label: str | None = _method("LABEL", "The class that --threshold and --monotone speak of.")
    set: Repeated = _method("NAME=VALUE", "Any other parameter of the estimator. Repeatable.")

    growth: str | None = _trees("NAME", "auto, leafwise, depthwise or symmetric.")
    max_leaves: str | None = _trees("N", "Most leaves in a tree.")
    max_depth: str | None = _trees("N", "Most splits on the way to a leaf.")
    min_samples_leaf: str | None = _trees("N", "Fewest rows in a leaf.")
    min_split_gain: str | None = _trees("GAIN", "Least gain that earns a split.")
    reg_lambda: str | None = _trees("PENALTY", "L2 penalty on leaf values.")
    reg_alpha: str | None = _trees("PENALTY", "L1 penalty on leaf values.")
    max_bins: str | None = _trees("N", "Most bins for a column of numbers.")
    linear_leaves: bool = switch("A linear model in each leaf.", "--linear-leaves", panel="Trees")
    monotone: Repeated = _trees("COLUMN=1|-1", "Only rise, or only fall, with it. Repeatable.")
    interaction: Repeated = _trees("A,B,...", "Columns that may share a branch. Repeatable.")

    interactions: Repeated = _glass_box("N|A,B", "Fit tables, with so many pairs or with these.")
    bands: Repeated = _glass_box("COLUMN=1,2,...", "Cut it at these edges only. Repeatable.")
    special_values: Repeated = _glass_box("[COLUMN=]1,2,...", "Codes that stand apart. Repeatable.")

    text: Repeated = column_flag("Learn from its words. Repeatable. Default: inferred.")

    truncation: str | None = _ranking("N", "lambdamart: the top positions that count.")
    gain: str | None = _ranking("NAME", "A grade's worth: exponential or linear.")
    pair_weight: str | None = _ranking("SHARE", "qbrank: pairs against labels.")
    margin: str | None = _ranking("LEAD", "qbrank: the lead that a winner needs.")

    eval_metric: str | None = _running("NAME", "The validation score.")
    early_stopping_rounds: str | None = _running("N", "Rounds to wait for a better score.")
    validation_fraction: str | None = _running("SHARE", "Share of rows held out.")
    time_ordered: bool = switch(
        "The rows are in time order: hold out the last.", "--time-ordered", panel=_RUNNING
    )
    time_limit: str | None = _running("SECONDS", "Then stop, with the best model so far.")
    checkpoint: str | None = _running("FILE", "Save progress here; resume from it if it exists.")
    n_jobs: str | None = _running("N", "Threads. Default: all cores.")
    random_state: str | None = _running("SEED", "Default: 0.")

    def keywords(self, column: Callable[[str], Any], classes: Sequence[Any]) -> dict[str, Any]:
        """Return the estimator's arguments. `column` gives a typed name's exact spelling."""
        keywords: dict[str, Any] = {name: True for name, on in vars(self).items() if on is True}
        for name, value in vars(self).items():
            if isinstance(value, str):
                keywords[name] = value if name == "checkpoint" else _literal(value)
        if self.quantile:
            levels = sorted({*self.quantile})
            keywords["quantile"] = levels if len(levels) > 1 else levels[0]
        if self.monotone:
            signs = _assignments(self.monotone, "--monotone", "COLUMN=1 or COLUMN=-1")
            keywords["monotone_constraints"] = {column(name): one for name, one in signs.items()}
        if self.interaction:
            groups = [group.split(",") for group in self.interaction]
            keywords["interaction_constraints"] = [list(map(column, group)) for group in groups]
        if self.interactions:
            count = len(self.interactions) == 1 and self.interactions[0].isdecimal()
            pairs = (tuple(map(column, pair.split(","))) for pair in self.interactions)
            keywords["interactions"] = int(self.interactions[0]) if count else list(pairs)
        for name in "bands", "special_values":
            flag = f"--{name.replace('_', '-')}"
            for text in vars(self)[name] or ():
                typed, _, listed = text.rpartition("=")
                values = [_literal(one.strip()) for one in listed.split(",")]
                if not typed and name == "special_values" and len(vars(self)[name]) == 1:
                    keywords[name] = values  # of every numeric column
                    continue
                (typed,) = _assignments([text], flag, "COLUMN=1,2,...")
                keywords.setdefault(name, {}).setdefault(column(typed), []).extend(values)
        if self.text:
            keywords["text_features"] = list(map(column, self.text))
        if self.class_weight:
            keywords["class_weight"] = _class_weight(self.class_weight, classes)
        if self.pos_label is not None:
            keywords["pos_label"] = _label(self.pos_label, classes, "--pos-label")
        others = _assignments(self.set or (), "--set", "NAME=VALUE")
        return keywords | {name.replace("-", "_"): value for name, value in others.items()}


def _literal(text: str) -> Any:
    """Return the number, truth value or None that the text spells, or else the text."""
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _assignments(texts: Sequence[str], flag: str, form: str) -> dict[str, Any]:
    parts = [one.rpartition("=") for one in texts]
    for name, _, value in parts:
        if not name:
            raise ValueError(f"{flag} takes {form}, not {quoted(value)}")
    return {name.strip(): _literal(value.strip()) for name, _, value in parts}


def _class_weight(texts: Sequence[str], classes: Sequence[Any]) -> Any:
    if not len(classes):
        raise ValueError("--class-weight is for classification; --weight weighs rows")
    if texts == ["balanced"]:
        return "balanced"
    weights = _assignments(texts, "--class-weight", "LABEL=WEIGHT or balanced")
    return {_label(name, classes, "--class-weight"): weight for name, weight in weights.items()}


def _label(typed: str, classes: Sequence[Any], flag: str) -> Any:
    """Return the class that a flag names. Truth values may be typed in lower case."""
    labels = {str(label): label for label in classes}
    if (label := labels.get(typed, labels.get(typed.capitalize()))) is None:
        raise ValueError(f"{flag} names {quoted(typed)}; the classes are {listing(labels)}")
    return label


def flag_advice(unknown: str, similar: Sequence[str]) -> str | None:
    """Our flag for one that a user of another library, or of the estimators, would type."""
    if not unknown.startswith("--"):
        return None
    from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
    from anyboost.estimators.spellings import equivalent, hint

    kinds = AnyBoostRegressor, AnyBoostClassifier, AnyBoostRanker
    parameters = {name for kind in kinds for name in kind().get_params()}
    typed = unknown.lstrip("-").replace("-", "_")
    name = equivalent(typed)
    if name in _OUR_FLAGS or name in {field.name for field in fields(ParameterFlags)}:
        ours = "--" + _OUR_FLAGS.get(name, name).replace("_", "-")
    elif name in parameters:
        ours = f"--set {name}=VALUE"
    else:
        flags = [one.lstrip("-").replace("-", "_") for one in similar]
        advice = hint(typed, [*parameters, *flags]) or "there is no equivalent; see --help"
        # A typo is left to the parser, which suggests the `similar` flags.
        return None if advice.startswith("use ") else f"there is no option {unknown}: {advice}"
    return f"there is no option {unknown}; use {ours}"
