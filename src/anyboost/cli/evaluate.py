"""`anyboost evaluate`"""

import json
from typing import Annotated

from anyboost.cli.messages import counted, say, say_table
from anyboost.cli.options import Data, FileOptions, Model, flag


def evaluate(
    model: Model,
    data: Data,
    *,
    target: Annotated[
        str | None, flag("COLUMN", "The true values. Default: as in training.", "--target", "-t")
    ] = None,
    weight: Annotated[str | None, flag("COLUMN", "Row weights. Default: as in training.")] = None,
    offset: Annotated[
        str | None, flag("COLUMN", "Scores to start from. Default: as in training.")
    ] = None,
    qid: Annotated[str | None, flag("COLUMN", "The queries. Default: as in training.")] = None,
    as_json: Annotated[bool, flag(None, "Print JSON.", "--json")] = False,
    files: FileOptions,
) -> None:
    """Score a model on a file that has the true values, beside a constant baseline."""
    from anyboost import load
    from anyboost.cli.layout import Roles, layout_of
    from anyboost.cli.model_data import open_model_data
    from anyboost.cli.scores import score

    estimator = load(model)
    layout = layout_of(estimator)
    given = Roles(target=target, weight=weight, offset=offset, qid=qid)
    with open_model_data(layout, data, files, layout.roles_for_scoring(given)) as reader:
        count, scores = score(estimator, reader.batches())
    if as_json:
        metrics = {name: {"model": own, "baseline": other} for name, (own, other) in scores.items()}
        return say(json.dumps({"rows": count, "metrics": metrics}))
    say(f"Scores on {counted(count, 'row')}:")
    lines = [[name, *(f"{value:.5g}" for value in pair)] for name, pair in scores.items()]
    say_table([["metric", "model", "constant baseline"], *lines])
