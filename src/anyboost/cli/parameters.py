"""The estimators' parameters as flags. One that is not given keeps the estimator's own default."""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any

from anyboost.cli.messages import listing, quoted
from anyboost.cli.options import flag

_method = functools.partial(flag, panel="Boosting")
_trees = functools.partial(flag, panel="Trees")
_ranking = functools.partial(flag, panel="Ranking")
_running = functools.partial(flag, panel="Validation and running")

# Where our flag is not the parameter's name, or a peer's command has a word of its own.
_OUR_FLAGS = {
    "categorical_features": "categorical",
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


@dataclass(frozen=True)
class Parameters:
    loss: Annotated[str | None, _method("NAME", "Such as absolute_error, huber or poisson.")] = None
    learner: Annotated[str | None, _method("NAME", "What each round fits. Default: trees.")] = None
    step: Annotated[str | None, _method("NAME", "newton, leaf_search, line_search or fixed.")] = (
        None
    )
    init: Annotated[str | None, _method("NAME", "The starting score: auto or zero.")] = None
    n_estimators: Annotated[
        str | None, _method("N", "Rounds, or 'auto' (the default) to stop when validation does.")
    ] = None
    learning_rate: Annotated[str | None, _method("RATE", "Shrinks each round's term.")] = None
    subsample: Annotated[str | None, _method("SHARE", "Share of rows in each round.")] = None
    colsample: Annotated[str | None, _method("SHARE", "Share of columns in each round.")] = None
    quantile: Annotated[
        list[float] | None, _method("LEVEL", "Predict this quantile. Repeatable.")
    ] = None
    class_weight: Annotated[
        list[str] | None, _method("LABEL=WEIGHT", "Repeatable; or the word 'balanced'.")
    ] = None
    set: Annotated[
        list[str] | None, _method("NAME=VALUE", "Any other parameter of the estimator. Repeatable.")
    ] = None

    growth: Annotated[str | None, _trees("NAME", "auto, leafwise, depthwise or symmetric.")] = None
    max_leaves: Annotated[str | None, _trees("N", "Most leaves in a tree.")] = None
    max_depth: Annotated[str | None, _trees("N", "Most splits on the way to a leaf.")] = None
    min_samples_leaf: Annotated[str | None, _trees("N", "Fewest rows in a leaf.")] = None
    min_split_gain: Annotated[str | None, _trees("GAIN", "Least gain that earns a split.")] = None
    reg_lambda: Annotated[str | None, _trees("PENALTY", "L2 penalty on leaf values.")] = None
    reg_alpha: Annotated[str | None, _trees("PENALTY", "L1 penalty on leaf values.")] = None
    max_bins: Annotated[str | None, _trees("N", "Most bins for a column of numbers.")] = None
    monotone: Annotated[
        list[str] | None, _trees("COLUMN=1|-1", "Only rise, or only fall, with it. Repeatable.")
    ] = None
    interaction: Annotated[
        list[str] | None, _trees("A,B,...", "Columns that may share a branch. Repeatable.")
    ] = None

    truncation: Annotated[str | None, _ranking("N", "lambdamart: the places that count.")] = None
    gain: Annotated[str | None, _ranking("NAME", "A grade's worth: exponential or linear.")] = None
    pair_weight: Annotated[str | None, _ranking("SHARE", "qbrank: pairs against labels.")] = None
    margin: Annotated[str | None, _ranking("LEAD", "qbrank: the lead that a winner needs.")] = None

    eval_metric: Annotated[str | None, _running("NAME", "The validation score.")] = None
    early_stopping_rounds: Annotated[
        str | None, _running("N", "Stop after this many rounds without a better score.")
    ] = None
    validation_fraction: Annotated[str | None, _running("SHARE", "Share of rows held out.")] = None
    time_ordered: Annotated[
        bool, _running(None, "The rows are in time order: hold out the last.", "--time-ordered")
    ] = False
    checkpoint: Annotated[
        str | None, _running("FILE", "Save progress here, and resume from it if it exists.")
    ] = None
    n_jobs: Annotated[str | None, _running("N", "Threads. Default: all cores.")] = None
    random_state: Annotated[str | None, _running("SEED", "Default: 0.")] = None

    def keywords(
        self, column: Callable[[str], str | int], classes: Sequence[Any]
    ) -> dict[str, Any]:
        """The estimator's keyword arguments. `column` gives a typed name's exact spelling."""
        given = {name: value for name, value in asdict(self).items() if value not in (None, False)}
        keywords = {
            name: _literal(value) if isinstance(value, str) and name != "checkpoint" else value
            for name, value in given.items()
            if not isinstance(value, list)
        }
        if self.quantile:
            levels = sorted({*self.quantile})
            keywords["quantile"] = levels if len(levels) > 1 else levels[0]
        if self.monotone:
            signs = _assignments(self.monotone, "--monotone", "COLUMN=1 or COLUMN=-1")
            keywords["monotone_constraints"] = {column(name): one for name, one in signs.items()}
        if self.interaction:
            keywords["interaction_constraints"] = [
                [column(name) for name in group.split(",")] for group in self.interaction
            ]
        if self.class_weight:
            keywords["class_weight"] = _class_weight(self.class_weight, classes)
        others = _assignments(self.set or (), "--set", "NAME=VALUE")
        return keywords | {name.replace("-", "_"): value for name, value in others.items()}


def _literal(text: str) -> Any:
    """A number, a truth value or None if the text spells one, and otherwise the text."""
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _assignments(given: Sequence[str], flag: str, form: str) -> dict[str, Any]:
    parts = [one.rpartition("=") for one in given]
    for name, _, value in parts:
        if not name:
            raise ValueError(f"{flag} takes {form}, not {quoted(value)}")
    return {name.strip(): _literal(value.strip()) for name, _, value in parts}


def _class_weight(given: Sequence[str], classes: Sequence[Any]) -> Any:
    if not len(classes):
        raise ValueError("--class-weight is for classification; --weight weighs rows")
    if given == ["balanced"]:
        return "balanced"
    labels = {str(label): label for label in classes}
    weights = {}
    for name, weight in _assignments(given, "--class-weight", "LABEL=WEIGHT or balanced").items():
        label = labels.get(name, labels.get(name.capitalize()))
        if label is None:
            raise ValueError(
                f"--class-weight names {quoted(name)}; the classes are {listing(labels)}"
            )
        weights[label] = weight
    return weights


def flag_advice(unknown: str) -> str | None:
    """Our flag for one that a user of another library, or of the estimators, would type."""
    if not unknown.startswith("--"):
        return None
    from anyboost.estimators.parameters import RULES
    from anyboost.estimators.spellings import PEER_SPELLINGS

    typed = unknown.lstrip("-").replace("-", "_")
    name = PEER_SPELLINGS.get(typed, typed)
    if name in _OUR_FLAGS or name in {field.name for field in fields(Parameters)}:
        ours = "--" + _OUR_FLAGS.get(name, name).replace("_", "-")
    elif name in RULES:
        ours = f"--set {name}=VALUE"
    else:
        return None
    return f"there is no option {unknown}; use {ours}"
