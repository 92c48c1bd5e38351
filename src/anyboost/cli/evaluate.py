"""`anyboost evaluate`"""

import json
from dataclasses import replace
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
    pairs: Annotated[
        str | None, flag("FILE", "Score a ranker on these pairs of rows, not on grades.")
    ] = None,
    as_json: Annotated[bool, flag(None, "Print JSON.", "--json")] = False,
    files: FileOptions,
) -> None:
    """Score a model on a file that has the true values, beside a constant baseline."""
    from anyboost import load
    from anyboost.cli.layout import Roles, layout_of
    from anyboost.cli.model_data import open_model_data
    from anyboost.cli.pairs import read_pairs
    from anyboost.cli.scores import pair_scores, predicted, score

    estimator = load(model)
    layout = layout_of(estimator)
    given = Roles(target=target, weight=weight, offset=offset, qid=qid)
    roles = layout.roles_for_scoring(given, pairs is not None)
    if layout.task == "ranking" and not (pairs or roles.qid):
        roles = replace(roles, qid="qid")
    with open_model_data(layout, data, files, roles) as reader:
        rows = predicted(estimator, reader.batches())
    count = len(rows)
    scores = (
        pair_scores(rows, read_pairs(pairs, files, count)["pairs"])
        if pairs
        else score(estimator, rows)
    )
    if as_json:
        metrics = {name: {"model": own, "baseline": other} for name, (own, other) in scores.items()}
        return say(json.dumps({"rows": count, "metrics": metrics}))
    say(f"Scores on {counted(count, 'row')}:")
    lines = [[name, *(f"{value:.5g}" for value in pair)] for name, pair in scores.items()]
    say_table([["metric", "model", "constant baseline"], *lines])
