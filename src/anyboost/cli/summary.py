"""What `train` tells the user about their file and their model."""

from typing import Any

import numpy as np
import pyarrow as pa

import anyboost
from anyboost.cli.fitting import TrainingData
from anyboost.cli.messages import MOST_TABLE_ROWS, say, say_lines, say_table
from anyboost.cli.model_data import labels_among
from anyboost.cli.output import probability_name, write_tables
from anyboost.explain.wording import derived_from_dates
from anyboost.model.model import Model
from anyboost.model.profile import top_columns
from anyboost.utils.text import counted, listing, quoted

_TOP = 5
_METRIC_NAMES = {"r2": "R²", "auc": "AUC", "ndcg@10": "NDCG@10", "pair_accuracy": "Pair accuracy"}


def say_how_it_was_read(training: TrainingData) -> None:
    layout, rows = training.layout, training.rows
    say(f"Task: {layout.task} ({training.reason}); --task chooses another")
    if layout.classes is not None:
        say(f"Classes: {listing(map(str, layout.classes), 12)}")
    queries = f", in {len(set(rows.qid)):,} queries" if isinstance(rows.qid, np.ndarray) else ""
    size = f"{counted(rows.count, 'row')} of {counted(len(layout.features), 'feature')}"
    say(f"Read {size}{queries}:")
    others = [[name, role, ""] for role, name in layout.roles.items()]
    others += [[name, "left out", why] for name, why in training.left_out.items()]
    if layout.is_matrix:
        return say_table([*others, ["all others", "number", ""]])
    features, plain = [], 0
    for name, column in layout.features.items():
        remarks = column.remarks()
        # Plain numbers are the one reading that cannot surprise.
        if len(layout.features) > MOST_TABLE_ROWS and column.kind == "number" and not remarks:
            plain += 1
            continue
        gaps = [f"{rows.gaps[name]:,} missing"] if rows.gaps[name] else []
        features.append([name, column.kind, ", ".join(remarks + gaps)])
    say_table(features + [[counted(plain, "other"), "number", ""]] * bool(plain) + others)


def say_what_was_derived(model: Model) -> None:
    schema = model.schema
    if derived := derived_from_dates(model.ensemble, schema):
        say(f"Derived from dates: {listing(derived)}")
    if names := [schema.names[position] for position in schema.text_positions]:
        say(f"Learned from the words of {listing(names)}; --text chooses the columns")
    if bias := model.report.details.get("position_bias_"):
        say("Position bias: each position's clicks, beside those of the most clicked")
        say_table([[str(name), f"{one:.3g}"] for name, one in bias.items()][:MOST_TABLE_ROWS])


def say_scores(scores: dict[str, Any] | None, valid: str | None) -> None:
    if scores is None:
        return say("No validation score: there are too few rows to hold some out")
    metric, score, baseline = scores["metric"], scores["model"], scores["baseline"]
    held = "the latest rows" if scores.get("rows") == "latest" else "held-out rows"
    where = f"on {valid or held}"
    say(f"Validation {metric} {where}: {score:.5g} (constant baseline: {baseline:.5g})")
    for name, value in scores.get("further", {}).items():
        if name != metric:
            say(f"{_METRIC_NAMES.get(name, name.capitalize())} on the same rows: {value:.4f}")


def say_what_matters(model: Model) -> None:
    """Print any threshold, the top columns, and last, where they are seen, the fit's warnings."""
    if model.threshold is not None:
        label = quoted(str(model.require_classes("threshold")[model.positive]))
        cutoff = f" ({model.cutoff:g} with the class weights)" * (model.cutoff != model.threshold)
        rule = f"from that probability on, it predicts {label}"
        say(f"Threshold: {model.threshold:g}{cutoff}; {rule}")
    if top := top_columns(model.ensemble, _TOP):
        say("Columns that matter most, by share of the gain:")
        say_table([[model.feature_names[at], f"{share:.1%}"] for at, share in top.items()])
    for message in model.report.warnings:
        say(f"Warning: {message}")


def say_cross_validation(
    model: Any, arguments: dict[str, Any], roles: dict[str, str], folds: int, output: str | None
) -> None:
    result = anyboost.cross_validate(model, **arguments, cv=folds)
    say_lines(repr(result))
    if output is None:
        return
    values = result.predictions.reshape(len(result.folds), -1).T
    names = [f"prediction_{place}" for place in range(1, len(values) + 1)]
    if labels := labels_among(roles):
        names = [probability_name(roles[role]) for role in labels]
    elif result.classes is not None:
        names = list(map(probability_name, result.classes))
    elif len(values) == 1:
        names = ["prediction"]
    elif levels := result.models[0].model_.quantiles:
        names = [f"quantile_{level:g}" for level in levels]
    columns = [pa.array(array, mask=result.folds < 0) for array in (result.folds, *values)]
    write_tables([pa.table(columns, ["fold", *names])], output, "out-of-fold prediction")
