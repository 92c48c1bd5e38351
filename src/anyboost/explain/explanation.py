"""SHAP values as a `shap.Explanation`, with each cell in the forms that shap's plots can draw."""

from typing import Any, Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.explain.wording import cell_texts
from anyboost.utils.arrays import Array

_YEAR = 365.2425 * 86_400
_LONGEST_TEXT = 40


class _Labelled(float):
    """A number that prints as a date. Given text, a scatter plot would label every single value."""

    label: str

    def __new__(cls, value: float, label: str = "") -> Self:
        number = super().__new__(cls, value)
        number.label = label
        return number

    def __str__(self) -> str:
        return self.label


def to_explanation(schema: Schema, table: Table, values: Array, outputs: list[str]) -> Any:
    """Return a `shap.Explanation` of `values`. `outputs` names their third axis, if any."""
    try:
        import shap
    except ModuleNotFoundError as error:
        raise ImportError(
            'explain needs the shap package: in the clone, run pip install ".[shap]"'
        ) from error

    shape = len(table), len(schema.columns)
    numbers, shown = np.empty(shape), np.empty(shape, object)
    for position, column in enumerate(schema.columns):
        numbers[:, position], shown[:, position] = _cells(column, table, position)
    return shap.Explanation(
        values[:, :-1],
        values[:, -1],
        data=numbers,
        display_data=shown,
        feature_names=list(schema.names),
        output_names=outputs if values.ndim == 3 else None,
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
