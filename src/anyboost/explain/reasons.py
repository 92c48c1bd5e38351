"""Each row's largest SHAP values, as sentences."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.explain.outputs import Outputs, find_output, output_names
from anyboost.explain.wording import MISSING, UNSEEN, cell_texts, number_text
from anyboost.utils.arrays import Array
from anyboost.utils.text import printable, quoted

_SIZES: dict[str, Callable[[Array], Array]] = {
    "both": np.abs,
    "up": np.positive,
    "down": np.negative,
}
_SUBJECTS = {"regression": "the prediction", "ranking": "the score", "survival": "the risk"}
_NEGLIGIBLE = 1e-9  # of a row's values; what rounding leaves of a column that played no part


def check_choices(top: Any, direction: Any) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a whole number of at least 1; got {top!r}")
    if direction not in _SIZES:
        raise ValueError(f"direction must be 'both', 'up' or 'down'; got {direction!r}")


def choose_output(model: Outputs, values: Array, output: Any) -> tuple[Array, list[str]]:
    """Return for each row the SHAP values of the prediction to explain, and its name."""
    rows, _, count = values.shape
    if output is not None:
        places = np.full(rows, find_output(model, output, count))
    elif model.classes is not None:
        likeliest = values.sum(axis=1).round(9).argmax(axis=1)  # votes that tie still do
        is_binary = count == 2 and not model.link.is_multilabel
        places = np.full(rows, model.positive) if is_binary else likeliest
    else:
        places = np.full(rows, np.abs(np.subtract(model.quantiles or 0, 0.5)).argmin())
    names = _subjects(model, count)
    return values[np.arange(rows), :-1, places], [names[place] for place in places.tolist()]


def _subjects(model: Outputs, count: int) -> list[str]:
    if model.classes is None:
        return output_names(model, count) if count > 1 else [_SUBJECTS[model.task]]
    labels = model.classes.tolist()
    if labels == [0, 1] and not model.link.is_multilabel:  # or False and True
        return [f"the probability of {labels[0]}", "the probability"]
    return [f"the probability of {quoted(label)}" for label in labels]


def reasons(
    schema: Schema,
    table: Table,
    values: Array,
    subjects: list[str],
    *,
    top: int,
    direction: str,
    are_logarithms: bool,
) -> dict[str, Any]:
    """Return a column of sentences for each rank, from `values` shaped (rows, columns)."""
    import pyarrow as pa

    sizes = _SIZES[direction](values)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :top]
    least = _NEGLIGIBLE * np.abs(values).sum(axis=1, keepdims=True)
    order[np.take_along_axis(sizes, order, axis=1) <= least] = -1
    sentences = np.full(order.shape, None)
    for position in np.unique(order[order >= 0]).tolist():
        column, (rows, ranks) = schema.columns[position], np.nonzero(order == position)
        cells = cell_texts(column, table.take(rows), position)
        causes = {cell: _cause(column, cell) for cell in set(cells)}
        cases = zip(rows.tolist(), cells, values[rows, position].tolist(), strict=True)
        sentences[rows, ranks] = [
            f"{causes[cell]} {_change(value, subjects[row], are_logarithms)}"
            for row, cell, value in cases
        ]
    return {f"reason_{n}": pa.array(texts, pa.string()) for n, texts in enumerate(sentences.T, 1)}


def _cause(column: Column, cell: str) -> str:
    name = printable(column.name)
    if cell in (MISSING, UNSEEN) and cell not in column.codes:
        return f"a missing {name}" if cell == MISSING else f"an unseen {name}"
    return f"{name} = {quoted(cell) if column.has_levels else cell}"


def _change(value: float, subject: str, is_logarithm: bool) -> str:
    amount, unit = (100 * np.expm1(value), "%") if is_logarithm else (value, "")
    return f"{'raises' if value > 0 else 'lowers'} {subject} by {number_text(abs(amount), 3)}{unit}"
