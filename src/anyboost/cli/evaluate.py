"""`anyboost evaluate` and `anyboost report`"""

import json
from pathlib import Path
from typing import Any

import anyboost
from anyboost.cli import options
from anyboost.cli.messages import say, say_table
from anyboost.cli.options import Data, FileFlags, ModelPath, flag, output_flag, switch
from anyboost.utils.atomic import replacing
from anyboost.utils.text import counted


def evaluate(
    path: ModelPath,
    data: Data,
    *,
    target: str | None = options.TARGET,
    labels: str | None = options.LABELS,
    weight: str | None = options.WEIGHT,
    offset: str | None = options.OFFSET,
    qid: str | None = options.QID,
    event: str | None = options.EVENT,
    censored: str | None = options.CENSORED,
    entry: str | None = options.ENTRY,
    upper: str | None = options.UPPER,
    pairs: str | None = flag("FILE", "Score a ranker on these pairs of rows, not on grades."),
    as_json: bool = switch("Print JSON.", "--json"),
    files: FileFlags,
) -> None:
    """Score a model on a file that has the true values, beside a constant baseline."""
    from anyboost.io.model_data import open_model_data
    from anyboost.io.pairs import read_pairs
    from anyboost.report.scores import pair_scores, predicted, score

    model = anyboost.Model.load(path)
    roles = {"target": target, "weight": weight, "offset": offset, "qid": qid}
    roles |= {"event": event, "censored": censored, "entry": entry, "upper": upper}
    with open_model_data(_layout(model, labels, roles, bool(pairs)), data, files) as reader:
        rows = predicted(model, reader.batches())
    if pairs:
        scores = pair_scores(rows, read_pairs(pairs, files, len(rows))["pairs"])
    else:
        scores = score(model, rows)
    if as_json:
        metrics = {name: {"model": own, "baseline": other} for name, (own, other) in scores.items()}
        return say(json.dumps({"rows": len(rows), "metrics": metrics}))
    say(f"Scores on {counted(len(rows), 'row')}:")
    table = [[name, *(f"{value:.5g}" for value in pair)] for name, pair in scores.items()]
    say_table([["metric", "model", "constant baseline"], *table])


def report(
    path: ModelPath,
    data: Data,
    *,
    target: str | None = options.TARGET,
    output: str = output_flag("The page to write. Default: report.html.", "report.html"),
    labels: str | None = options.LABELS,
    weight: str | None = options.WEIGHT,
    offset: str | None = options.OFFSET,
    qid: str | None = options.QID,
    event: str | None = options.EVENT,
    censored: str | None = options.CENSORED,
    entry: str | None = options.ENTRY,
    upper: str | None = options.UPPER,
    files: FileFlags,
) -> None:
    """Write one self-contained web page: how well a model does on a file, and what it relies on."""
    from anyboost.cli.output import check_output
    from anyboost.io.model_data import read_model_data
    from anyboost.report.sections import page
    from anyboost.report.subject import Subject

    check_output(output, [path, data])
    model = anyboost.Model.load(path)
    roles = {"target": target, "weight": weight, "offset": offset, "qid": qid}
    roles |= {"event": event, "censored": censored, "entry": entry, "upper": upper}
    layout = _layout(model, labels, roles)
    rows = read_model_data(layout, data, files)
    source = "standard input" if data == "-" else Path(data).name
    text = page(Subject(model, layout, rows, layout.roles["target"], Path(path).name, source))
    with replacing(output) as temporary:
        temporary.write_text(text, "utf-8")
    say(f"Wrote {output}, a report on {counted(len(rows), 'row')}")


def _layout(
    model: Any, labels: str | None, flags: dict[str, str | None], has_pairs: bool = False
) -> Any:
    """Return the model's `Layout`, with the columns that the flags name."""
    from anyboost.io.layout import given_roles, layout_of
    from anyboost.io.training_data import check_event_flag, match_labels

    check_event_flag(flags["event"])
    return layout_of(model).for_scoring(
        has_pairs, **match_labels(model, given_roles(labels, **flags))
    )
