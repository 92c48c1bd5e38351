"""SHAP values as users read them: as sentences, or as a `shap.Explanation` for its plots."""

from typing import Any, Self

import numpy as np

from anyboost.data.schema import Column
from anyboost.data.table import Table
from anyboost.explain.wording import (
    MISSING,
    UNSEEN,
    Outputs,
    cell_texts,
    find_output,
    number_text,
    output_names,
)
from anyboost.utils.arrays import Array
from anyboost.utils.text import printable, quoted

_SIZES: dict[str, np.ufunc] = {"both": np.abs, "up": np.positive, "down": np.negative}
_SUBJECTS = {"regression": "the prediction", "ranking": "the score", "survival": "the risk"}
_NEGLIGIBLE = 1e-9  # of a row's values; what rounding leaves of a column that played no part
_YEAR = 365.2425 * 86_400
_LONGEST_TEXT = 40


def reasons(
    model: Outputs, table: Table, values: Array, top: int, direction: str, output: Any
) -> dict[str, Any]:
    """Return a column of sentences for each rank, from the rows' SHAP values."""
    import pyarrow as pa

    places, subjects = _chosen_outputs(model, values, output), _subjects(model, values.shape[2])
    values = values[np.arange(len(values)), :-1, places]
    sizes = _SIZES[direction](values)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :top]
    least = _NEGLIGIBLE * np.abs(values).sum(axis=1, keepdims=True)
    order[np.take_along_axis(sizes, order, axis=1) <= least] = -1
    sentences = np.full(order.shape, None)
    for position in np.unique(order[order >= 0]).tolist():
        column, (rows, ranks) = model.schema.columns[position], np.nonzero(order == position)
        cells = cell_texts(column, table.take(rows), position)
        causes = {cell: _cause(column, cell) for cell in set(cells)}
        cases = zip(places[rows].tolist(), cells, values[rows, position].tolist(), strict=True)
        sentences[rows, ranks] = [
            f"{causes[cell]} {_change(value, subjects[place], model.link.is_positive)}"
            for place, cell, value in cases
        ]
    return {f"reason_{n}": pa.array(texts, pa.string()) for n, texts in enumerate(sentences.T, 1)}


def _chosen_outputs(model: Outputs, values: Array, output: Any) -> Array:
    """Return for each row the position of the prediction to explain."""
    rows, _, count = values.shape
    if output is not None:
        return np.full(rows, find_output(model, output, count))
    if model.classes is None:
        return np.full(rows, np.abs(np.subtract(model.quantiles or 0, 0.5)).argmin())
    if count == 2 and not model.link.is_multilabel:
        return np.full(rows, model.positive)
    return values.sum(axis=1).round(9).argmax(axis=1)  # votes that tie still do


def _subjects(model: Outputs, count: int) -> list[str]:
    if model.classes is None:
        return output_names(model, count) if count > 1 else [_SUBJECTS[model.task]]
    labels = model.classes.tolist()
    if labels == [0, 1] and not model.link.is_multilabel:  # or False and True
        return [f"the probability of {labels[0]}", "the probability"]
    return [f"the probability of {quoted(label)}" for label in labels]


def _cause(column: Column, cell: str) -> str:
    name = printable(column.name)
    if cell in (MISSING, UNSEEN) and cell not in column.codes:
        return f"a missing {name}" if cell == MISSING else f"an unseen {name}"
    return f"{name} = {quoted(cell) if column.has_levels else cell}"


def _change(value: float, subject: str, is_logarithm: bool) -> str:
    amount, unit = (100 * np.expm1(value), "%") if is_logarithm else (value, "")
    return f"{'raises' if value > 0 else 'lowers'} {subject} by {number_text(abs(amount), 3)}{unit}"


class _Labelled(float):
    """A number that prints as a date. Given text, a scatter plot would label every single value."""

    label: str

    def __new__(cls, value: float, label: str = "") -> Self:
        number = super().__new__(cls, value)
        number.label = label
        return number

    def __str__(self) -> str:
        return self.label


def to_explanation(model: Outputs, table: Table, values: Array) -> Any:
    """Return a `shap.Explanation`, with each cell in the forms that shap's plots can draw."""
    try:
        import shap
    except ModuleNotFoundError as error:
        raise ImportError(
            'explain needs the shap package: in the clone, run pip install ".[shap]"'
        ) from error

    shape = len(table), len(model.schema.columns)
    numbers, shown = np.empty(shape), np.empty(shape, object)
    for position, column in enumerate(model.schema.columns):
        numbers[:, position], shown[:, position] = _cells(column, table, position)
    return shap.Explanation(
        values[:, :-1],
        values[:, -1],
        data=numbers,
        display_data=shown,
        feature_names=list(model.schema.names),
        output_names=output_names(model, values.shape[2]) if values.ndim == 3 else None,
    )


def _cells(column: Column, table: Table, position: int) -> tuple[Array, Any]:
    """Return a column as the numbers that place and colour its dots, and as it is shown."""
    values = table.column(position)
    if column.has_levels:
        texts = cell_texts(column, table, position)
        keys = np.array(texts, object) if position in table.texts else values
        _, firsts, ranks = np.unique(keys, return_index=True, return_inverse=True)
        return ranks, np.array([_label(texts[row]) for row in firsts], object)[ranks]
    values = values + float(column.origin)
    if column.kind == "datetime":
        values = 1970 + values / _YEAR
    finite = values[np.isfinite(values)]
    numbers = values.clip(finite.min(), finite.max()) if len(finite) else values * np.nan
    if column.kind == "number":
        return numbers, values
    return numbers, list(map(_Labelled, values.tolist(), cell_texts(column, table, position)))


def _label(text: str) -> str:
    """Return a label that survives shap, which strips zeros, writes scripts and typesets TeX."""
    text = " ".join(text.split()).replace("</", "< /").replace("<!", "< !")
    text = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
    return (text.replace("$", r"\$") if text.count("$") > 1 else text) + " " * text.endswith("0")
