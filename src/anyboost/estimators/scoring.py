"""What `score` gives, from sums over rows, so that on a cluster no prediction leaves its worker."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.data import targets
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs, check_inputs, rows_numbered_by
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing


def accuracy(model: Model, parallel: ParallelContext, inputs: Inputs) -> float:
    """A label that training never saw counts as a mistake."""
    y, predictions, mean = _compared(model, parallel, inputs)
    classes = model.require_classes("score").tolist()
    if y.shape != predictions.shape:
        raise ValueError("y must have the same columns as the y that the model was fitted on")
    if y.ndim == 2:  # a row is right if all its labels are
        return float(mean((targets.as_indicators(y) == predictions).all(axis=1)))
    is_text = {isinstance(label, str) for label in y[:1].tolist()}
    if not is_text <= {isinstance(label, str) for label in classes}:
        raise ValueError(f"y has {y[:1].tolist()[0]!r}, but the classes are {listing(classes)}")
    return float(mean(y == predictions))


def r2(model: Model, parallel: ParallelContext, inputs: Inputs) -> float:
    """The coefficient of determination, averaged over the targets; NaN for a single row."""
    y, predictions, mean = _compared(model, parallel, inputs)
    y, predictions = np.atleast_2d(targets.as_numbers(y, "y").T, predictions.T)
    y, predictions = map(model.link.of_targets, (y, predictions))
    if len(y) != len(predictions):
        raise ValueError(f"y has {len(y)} columns, but the model predicts {len(predictions)}")
    if parallel.count(y.shape[1]) < 2:
        return np.nan
    errors, spread = mean((y - predictions) ** 2), mean((y - mean(y)[:, None]) ** 2)
    return float(np.mean(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0)))


def _compared(
    model: Model, parallel: ParallelContext, inputs: Inputs
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """The targets, the predictions, and the weighted mean over rows on the last axis."""
    inputs.warn_if_shuffled()
    inputs = inputs.read()
    with rows_numbered_by(inputs.layout):
        is_regressor = model.classes is None
        checked = check_inputs(inputs, is_regressor, model.link.is_multilabel, model.target_names)
        y = checked.y
        targets.reject(targets.missing_entries(y), y, "y", "drop those rows or fill them in")
    weight = np.ones(len(y)) if checked.weight is None else checked.weight
    total = parallel.sum(weight)
    if not total:
        raise ValueError("there are no rows with a weight above zero to score")
    if model.needs_offset and inputs.offset is None:
        warnings.warn(
            "the model was fitted with offset=, but is scored without one: pass it to score. In "
            "cross-validation, sklearn.set_config(enable_metadata_routing=True) does so",
            stacklevel=2,
        )
        model = replace(model, needs_offset=False)
    predictions = model.predict(checked.source, offset=inputs.offset)
    return y, predictions, lambda values: parallel.sum(values * weight) / total
