"""The work that `evaluate` and `report` share: from their flags and a file to an evaluation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anyboost.cli.flags import ComparisonFlags, RoleFlags
from anyboost.cli.model_data import (
    OFFSET_ROLES,
    OUTCOME_ROLES,
    FileRows,
    Layout,
    ModelData,
    given_roles,
    join_rows,
    layout_of,
    locating,
    match_labels,
    read_pairs,
)
from anyboost.evaluation.against import Predicted, takes_offset
from anyboost.evaluation.result import Evaluation
from anyboost.evaluation.tables import evaluate_scores
from anyboost.io.options import ReadOptions
from anyboost.io.table import open_file
from anyboost.model.model import Model
from anyboost.utils.arrays import Array

_USUAL_ROLES = {"ranking": {"qid": "qid"}, "survival": {"target": "time", "event": "event"}}
_AGAINST = "--against, which names no file either"


def scoring_layout(model: Model, flags: RoleFlags, has_pairs: bool = False) -> Layout:
    """Return the roles of training, unless flags name others. Pairs stand in for a target."""
    named, trained = match_labels(model, given_roles(**vars(flags))), layout_of(model)
    task = model.task
    if (named.get("qid") or has_pairs) and task != "ranking":
        raise ValueError(f"--qid and --pairs are for ranking, but this model does {task}")
    if named.keys() & {*OUTCOME_ROLES, "entry"} and task != "survival":
        raise ValueError(
            f"--entry, --censored, --event and --upper are for survival, not for {task}"
        )
    usual = replace(trained, roles=_USUAL_ROLES.get(task, {}))
    layout = usual.overridden(trained.roles).overridden(named)
    if "target" not in layout.roles and not has_pairs:
        raise ValueError("a score needs the true values; name their column with --target")
    outputs = len(model.ensemble.base)
    if model.link.is_multilabel and len(layout.labels) != outputs:
        raise ValueError(f"name the columns of the {outputs} labels with --labels")
    has_several_targets = outputs > (len(model.quantiles) or 1) and not model.link.has_one_target
    if task == "regression" and has_several_targets:
        raise ValueError("the model predicts several targets; score it in Python")
    return layout.without("groups", *("target", "qid") * has_pairs)


def evaluated(
    model: Model,
    layout: Layout,
    data: str,
    files: ReadOptions,
    flags: ComparisonFlags,
    pairs: str | None = None,
    keeps_features: bool = False,
) -> tuple[Evaluation, FileRows]:
    """Evaluate a model on a file. Unless it `keeps_features`, they need not fit in memory."""
    other, keep = model, {"--by": flags.by or [], _AGAINST: []}
    if flags.against and Path(flags.against).is_file():
        other = Model.load(flags.against)
    elif flags.against:
        keep[_AGAINST] = [flags.against]

    def raw_scores(one: Model, rival: Model, rows: FileRows) -> Array:
        offsets = (rows.offset, rows.exposure) if takes_offset(one, rival) else ()
        return one.raw_scores(rows.X, *offsets)

    with open_file(data, files, layout.wanted(keep)) as file:
        reader, batches, scores = ModelData(layout, file, keep), [], []
        for rows in reader.batches():
            scores.append(raw_scores(model, other, rows))
            batches.append(rows if keeps_features else replace(rows, X=None))
        rows = join_rows(batches)
        by, columns = (reader.kept_values(rows, flag) for flag in keep)
        against: Any = np.column_stack([*columns.values()]) if columns else None
        if other is not model:
            reader = ModelData(_beside(layout_of(other), layout), file, keep)
            parts = [raw_scores(other, model, batch) for batch in reader.batches()]
            against = Predicted(other, np.concatenate(parts))
    inputs = rows.inputs(**read_pairs(pairs, files, rows.count) if pairs else {})
    costs = flags.false_positive_cost, flags.false_negative_cost
    with locating(layout, rows, data):
        inputs = replace(inputs, X=np.concatenate(scores))
        return evaluate_scores(model, inputs, by, against, costs), rows


def _beside(theirs: Layout, ours: Layout) -> Layout:
    """Return the other model's layout with our roles, but for any offsets that it names itself."""
    offsets = {role: name for role, name in theirs.roles.items() if role in OFFSET_ROLES}
    shared = ours.without(*OFFSET_ROLES) if offsets else ours
    return replace(theirs, roles=shared.roles | offsets, classes=ours.classes)
