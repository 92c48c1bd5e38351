"""The exposure, and the observed and fitted rates, of the training rows in a glass box's cells."""

from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.all_rows import AllRows
from anyboost.learners.glass_box.term import TableTerm
from anyboost.losses.base import Objective
from anyboost.model.model import Model
from anyboost.utils.arrays import Array, ratio


def with_tallies(model: Model, loss: Objective, data: Dataset) -> Model:
    """Return the glass box with its tallies. A cell of one row has none, to keep it private."""
    ensemble, rows = model.ensemble, AllRows(data)
    (stage,), (term,) = ensemble.stages, ensemble.terms
    assert isinstance(term, TableTerm)
    layout, weights = term.layout, data.row_weights
    cells = rows.gather(layout.locate(data.table, data.parallel))
    if data.class_factors is not None and data.y.ndim == 1:  # rates are of the rows as they came
        weights /= data.class_factors[data.y.astype(np.intp)]

    def totals(values: Array) -> Array:
        sizes = np.diff(layout.starts).tolist()
        lines = np.atleast_2d(rows.gather(values))
        sums = [[*map(np.bincount, cells, [line] * len(cells), sizes)] for line in lines]
        return np.broadcast_to([np.concatenate(own) for own in sums], term.values.shape)

    facts = {} if data.exposure is None else {"exposure": totals(data.exposure)}
    if (outcomes := _outcomes(model, loss, data)) is not None:
        volume = totals(weights if data.exposure is None else weights * data.exposure)
        observed, fitted = (ratio(totals(own * weights), volume) for own in outcomes)
        facts |= {"observed": observed, "fitted": fitted}
    counts = term.facts["rows"]
    shown = {name: np.where(counts > 1, own, np.nan) for name, own in facts.items()}
    if "exposure" in shown:
        shown["exposure"][counts == 0] = 0
    stage = stage.with_terms([replace(term, facts=term.facts | shown)])
    return replace(model, ensemble=replace(ensemble, stages=(stage,)))


def _outcomes(model: Model, loss: Objective, data: Dataset) -> tuple[Array, Array] | None:
    """Return what each row had and what was expected, if the prediction is a mean."""
    scores, link = np.ascontiguousarray(model.ensemble.scores(data)), model.link
    if loss.name == "cox":  # whose gradient is the expected number of events, less the actual one
        events = np.isfinite(data.y[1]).astype(float)
        return events, events + loss.gradient_at(data, scores) / data.row_weights
    if model.task == "survival" or model.quantiles or link.is_ordinal:
        return None
    fitted = link.inverse(scores.T).T
    if model.classes is not None and data.y.ndim == 1:
        observed = data.y == np.arange(len(fitted))[:, None]
        return observed[-len(scores) :], fitted[-len(scores) :]
    observed = link.of_targets(data.y_by_target)
    return (observed, fitted) if observed.shape == fitted.shape else None
