"""`anyboost evaluate` and `anyboost report`"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import anyboost
from anyboost.cli import options
from anyboost.cli.messages import say, say_table
from anyboost.cli.options import Data, FileFlags, ModelPath, flag, output_flag, switch
from anyboost.utils.atomic import replacing
from anyboost.utils.text import counted

_AS_TRAINED = "Default: as in training."


@dataclass(frozen=True)
class RoleFlags:
    """The columns that a score needs beside the features."""

    target: str | None = flag("COLUMN", f"The true values. {_AS_TRAINED}", "--target", "-t")
    labels: str | None = flag("A,B,...", f"The columns of many labels. {_AS_TRAINED}")
    weight: str | None = flag("COLUMN", f"Row weights. {_AS_TRAINED}")
    offset: str | None = options.OFFSET
    qid: str | None = options.QID
    event: str | None = flag("COLUMN", f"Survival: whether the event happened. {_AS_TRAINED}")
    censored: str | None = flag("COLUMN", f"Survival: whether it did not happen. {_AS_TRAINED}")
    entry: str | None = flag("COLUMN", f"Survival: when the row came to be at risk. {_AS_TRAINED}")
    upper: str | None = flag("COLUMN", f"Survival: the time by which it happened. {_AS_TRAINED}")


def evaluate(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    pairs: str | None = flag("FILE", "Score a ranker on these pairs of rows, not on grades."),
    as_json: bool = switch("Print JSON.", "--json"),
    files: FileFlags,
) -> None:
    """Score a model on a file that has the true values, beside a constant baseline."""
    from anyboost.io.layout import scoring_layout
    from anyboost.io.model_data import open_model_data
    from anyboost.io.pairs import read_pairs
    from anyboost.io.rows import join_rows
    from anyboost.scoring import with_labels

    model = anyboost.Model.load(path)
    with open_model_data(scoring_layout(model, vars(roles), bool(pairs)), data, files) as reader:
        # Only each batch's raw scores are kept, so the features need not fit in memory.
        rows = join_rows(
            replace(batch, X=model.raw_scores(batch.X, batch.offset), kept=None)
            for batch in reader.batches()
        )
    inputs = rows.inputs(**read_pairs(pairs, files, len(rows)) if pairs else {})
    with model.threads() as parallel:
        scores = with_labels(model, parallel, inputs).beside_constant()
    if as_json:
        metrics = {n: {"model": one.model, "baseline": one.baseline} for n, one in scores.items()}
        return say(json.dumps({"rows": len(rows), "metrics": metrics}))
    say(f"Scores on {counted(len(rows), 'row')}:")
    table = [[name, f"{one.model:.5g}", f"{one.baseline:.5g}"] for name, one in scores.items()]
    say_table([["metric", "model", "constant baseline"], *table])


def report(
    path: ModelPath,
    data: Data,
    *,
    roles: RoleFlags,
    output: str = output_flag("The page to write. Default: report.html.", "report.html"),
    files: FileFlags,
) -> None:
    """Write one self-contained web page: how well a model does on a file, and what it relies on."""
    from anyboost.cli.output import check_output
    from anyboost.io.layout import scoring_layout
    from anyboost.io.model_data import read_model_data
    from anyboost.report.sections import page
    from anyboost.report.subject import Subject

    check_output(output, [path, data])
    model = anyboost.Model.load(path)
    layout = scoring_layout(model, vars(roles))
    rows, targets = read_model_data(layout, data, files), layout.labels or [layout.roles["target"]]
    source = "standard input" if data == "-" else Path(data).name
    text = page(Subject(model, rows.inputs(), targets, Path(path).name, source))
    with replacing(output) as temporary:
        temporary.write_text(text, "utf-8")
    say(f"Wrote {output}, a report on {counted(len(rows), 'row')}")
