"""The exposure, and the observed and fitted rates, of the training rows in a glass box's cells."""

from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.all_rows import AllRows
from anyboost.learners.glass_box.term import TableTerm
from anyboost.learners.glass_box.tidying import leverages
from anyboost.losses.base import Objective
from anyboost.losses.links import Link
from anyboost.model.model import Model
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, ratio


def exposure_of(data: Dataset, link: Link) -> Array | None:
    """Return the rows' exposures. Under a log link, an offset alone is their logarithm."""
    if data.exposure is None and data.offset is not None and link.takes_exposure:
        return (
            portable.exp(data.offset[0]) if len(data.offset) == 1 or link.has_one_target else None
        )
    return data.exposure


def with_tallies(model: Model, loss: Objective, data: Dataset) -> Model:
    """Return the glass box with its tallies, but none from which one row's own would follow."""
    ensemble, rows, exposure = model.ensemble, AllRows(data), exposure_of(data, model.link)
    (stage,), (term,) = ensemble.stages, ensemble.terms
    assert isinstance(term, TableTerm)
    layout, weights = term.layout, data.row_weights
    if data.class_factors is not None and data.y.ndim == 1:  # rates are of the rows as they came
        weights /= data.class_factors[data.y.astype(np.intp)]
    cells = rows.gather(layout.locate(data.table, data.parallel))
    # Every table has the same total, so a row that is alone in a main effect must be in none.
    is_counted, mains = np.ones(len(rows), bool), cells[: len(ensemble.levels)]
    while True:
        is_alone = np.any([np.bincount(own, is_counted)[own] == 1 for own in mains], axis=0)
        if not is_alone.any():
            break
        is_counted &= ~is_alone

    def totals(values: Array) -> Array:
        sizes = np.diff(layout.starts).tolist()
        lines = np.atleast_2d(rows.gather(values)) * is_counted
        sums = [[*map(np.bincount, cells, [line] * len(cells), sizes)] for line in lines]
        return np.broadcast_to([np.concatenate(own) for own in sums], term.values.shape)

    facts = {} if exposure is None else {"exposure": totals(exposure)}
    if (outcomes := _outcomes(model, loss, data)) is not None:
        volume = totals(weights if exposure is None else weights * exposure)
        observed, fitted = (ratio(totals(own * weights), volume) for own in outcomes)
        facts |= {"observed": observed, "fitted": fitted}
    counts = layout.split(totals(np.ones(len(data)))[0])
    is_shown = np.concatenate([(own > 0) & ~_hidden(own) for own in counts], axis=None)
    shown = {name: np.where(is_shown, own, np.nan) for name, own in facts.items()}
    if "exposure" in shown:
        shown["exposure"][term.facts["rows"] == 0] = 0
    stage = stage.with_terms([replace(term, facts=term.facts | shown)])
    return replace(model, ensemble=replace(ensemble, stages=(stage,)))


def _hidden(rows: Array) -> Array:
    """Return the cells of one row, and enough others that no sum of a pair's gives one away."""
    is_hidden = rows == 1
    while is_hidden.any() and leverages(is_hidden)[rows == 1].max() > 0.999:
        down, across = is_hidden.sum(axis=1), is_hidden.sum(axis=0)
        # Small cells are hidden first, and those that join lines which have hidden cells already.
        costs = rows * np.outer(np.where(down, 1, 4), np.where(across, 1, 4))
        costs = np.where(is_hidden | (rows == 0), np.inf, costs)
        if np.isinf(costs).all():
            break
        more = np.zeros(rows.shape, bool)
        more[down == 1, costs[down == 1].argmin(axis=1)] = True
        more[costs[:, across == 1].argmin(axis=0), across == 1] = True
        more &= np.isfinite(costs)
        is_hidden |= more if more.any() else costs == costs.min()
    return is_hidden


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
