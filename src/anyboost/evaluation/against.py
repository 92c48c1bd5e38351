"""Reading `against`: another model, or its predictions, as a second scoring of the same rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyboost.data import targets
from anyboost.evaluation.scores import of_chances
from anyboost.losses.links import link_of_parameters
from anyboost.model.model import Model
from anyboost.scoring import LinkOnly, ScoredRows
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, listing


class Predicted(NamedTuple):
    """Another model, with its raw scores for the rows."""

    model: Model
    scores: Array


def takes_offset(model: Model, other: Model) -> bool:
    """Return whether a model gets the offset and exposure: not if only the other was fitted so."""
    return model.needs_offset or not other.needs_offset


def other_side(rows: ScoredRows, against: Any, count: int) -> ScoredRows:
    """Return the rows as the other scores them. It has predicted all `count` of the user's rows."""
    model, kept = rows.model, rows.data.numbers()
    if not isinstance(against, Predicted):
        model, values = replace(model, baseline=None), _predictions(rows, against, count)[kept]
    else:
        other, scores = against.model, against.scores[kept]
        if (ours := _what_it_predicts(model)) != (theirs := _what_it_predicts(other)):
            raise ValueError(f"against must predict {ours}, as the model does, not {theirs}")
        if other.link.distribution is not None:
            return ScoredRows(other, rows.data, scores.T.copy(), LinkOnly(other.ensemble.link))
        values = other.link.inverse(scores)
        if model.classes is None:
            model, values = other, other.link.of_targets(values.T).T
        else:  # whose classes may be in another order, as under another `pos_label`
            order, wanted = (np.asarray(one.ranked_classes).tolist() for one in (other, model))
            cutoff = other.cutoff and (other.cutoff if order == wanted else 1 - other.cutoff)
            model = replace(model, threshold=cutoff, weight_ratio=None)
            values = values[:, [*map(order.index, wanted)]]
    if model.classes is not None:
        return of_chances(replace(rows, model=model), values)
    link = link_of_parameters(["identity"]) if rows.model.link.has_one_target else "identity"
    loss = LinkOnly(link, rows.model.parameters.get("gain", "exponential"))
    return ScoredRows(model, rows.data, values.T.copy(), loss)


def _what_it_predicts(model: Model) -> str:
    if model.classes is not None:
        kind = "labels" if model.link.is_multilabel else "classes"
        return f"the {kind} {listing(model.target_names or model.classes.tolist(), 1000)}"
    if model.quantiles:
        return f"the quantiles {listing(model.quantiles, 1000)}"
    count = len(model.link.of_targets(model.ensemble.base[:, None]))
    return f"{listing(model.target_names or (), 1000) or counted(count, 'target')} in {model.task}"


def _predictions(rows: ScoredRows, against: Any, count: int) -> Array:
    """Return the user's predictions, shaped (rows, outputs), with classes in the scores' order."""
    model = rows.model
    if hasattr(against, "predict"):
        raise TypeError("against must be one of anyboost's models, or else a model's predictions")
    values = targets.as_numbers(targets.as_array(against, "against", count, table=True), "against")
    values, wanted = values.reshape(count, -1), len(model.link.of_targets(rows.scores))
    values = targets.match_offset(values, targets.column_names(against), model.target_names or ())
    if model.classes is not None:
        is_bad = (values < 0) | (values > 1) | np.isin(values, (0, 1)).all()
        targets.reject(is_bad, values, "against", "give probabilities, not labels or scores")
        wanted = len(model.classes)
        if values.shape[1] == 1 and wanted == 2 and not model.link.is_multilabel:
            return np.hstack([1 - values, values])
    if values.shape[1] != wanted:
        raise ValueError(f"against has {counted(values.shape[1], 'column')}, but needs {wanted}")
    return values if model.class_ranks is None else values[:, model.class_ranks.argsort()]
