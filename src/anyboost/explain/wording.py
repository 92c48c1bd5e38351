"""A model's outputs, encoded values and SHAP values, as users would name, write or read them."""

import datetime
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import offset_in
from anyboost.data.table import Table
from anyboost.features.dates import Calendar
from anyboost.losses.links import LINKS, Link
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing, printable, quoted

MISSING, UNSEEN = "(missing)", "(unseen)"
_EPOCH = datetime.datetime(1970, 1, 1)
_SIZES: dict[str, np.ufunc] = {"both": np.abs, "up": np.positive, "down": np.negative}
_SUBJECTS = {"regression": "the prediction", "ranking": "the score", "survival": "the risk"}
_NEGLIGIBLE = 1e-9  # of a row's values; what rounding leaves of a column that played no part
_YEAR = 365.2425 * 86_400
_LONGEST_TEXT = 40


@dataclass(kw_only=True, repr=False, eq=False)
class Outputs:
    """The part of a `Model` that explanations and exports read. `Model` describes the fields."""

    task: str
    schema: Schema
    ensemble: Ensemble
    classes: Array | None = None
    class_ranks: Array | None = None  # each class's place in the order of the scores, if it has one
    target_names: tuple[str, ...] | None = None
    quantiles: tuple[float, ...] = ()

    # These serve anyboost's other packages. They are not public.

    @property
    def link(self) -> Link:
        return LINKS[self.ensemble.link]

    @property
    def ranked_classes(self) -> Array | None:
        """The classes in the order of the scores: the positive one last, or from the lowest."""
        if self.classes is None or self.class_ranks is None:
            return self.classes
        return self.classes[self.class_ranks.argsort()]

    @property
    def positive(self) -> int:
        """Of two classes, the position in `classes` of the one that the raw score speaks of."""
        return 1 if self.class_ranks is None else int(self.class_ranks.argmax())


def output_names(model: Outputs, count: int) -> list[str]:
    """Return the names of so many raw scores or predictions."""
    if model.link.distribution is not None and count > 1:
        return list(model.link.distribution.output_names)
    if (classes := _classes(model, count)) is not None:
        if model.link.is_ordinal and count < len(classes):
            return ["score", *(f"log width of {label}" for label in classes[1:count])]
        return list(map(str, classes))
    if model.quantiles:
        return [f"quantile {level:g}" for level in model.quantiles]
    word = "output" if model.link.has_one_target else "target"
    return [f"{word} {number}" for number in range(count)]


def find_output(model: Outputs, output: Any, count: int) -> int:
    """Return the position of a class's label, of a target's name, or of a given position."""
    if output in (model.target_names or ())[:count]:
        return (model.target_names or ()).index(output)
    classes = _classes(model, count)
    known = classes.tolist() if classes is not None else list(range(count))
    if output not in known:
        raise ValueError(f"output must be one of {listing(known)}; got {output!r}")
    return known.index(output)


def _classes(model: Outputs, count: int) -> Array | None:
    """Return the classes in the order of so many values: fewer than the classes are raw scores."""
    is_raw = model.classes is not None and count < len(model.classes)
    return model.ranked_classes if is_raw else model.classes


def number_text(value: float, digits: int = 4) -> str:
    if 10**digits <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def value_text(column: Column, value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return MISSING
    if column.has_levels:
        return column.levels[int(value)] if value < len(column.levels) else UNSEEN
    if math.isinf(value):
        return str(value)
    if column.kind == "boolean" and value in (0, 1):
        return str(bool(value))
    try:
        if column.kind == "datetime":
            if column.has_offsets:
                return str(_local_time(value))
            moment = _EPOCH + datetime.timedelta(seconds=column.origin + value)
            return f"{moment} UTC" if column.zoned else str(moment).removesuffix(" 00:00:00")
        if column.kind == "duration":
            return "-" * bool(value < 0) + str(datetime.timedelta(seconds=abs(value)))
    except (OverflowError, ValueError):
        return f"{column.origin + value:.0f} s"
    return str(column.origin + math.floor(value)) if column.origin else number_text(value, digits)


def with_texts(schema: Schema) -> Schema:
    """Return a schema that encodes alike, but keeps the cells of levels that it has no text for."""
    columns = (
        replace(column, is_free_text=True)
        if column.is_unused or (column.kind == "category" and column.codes_by_hash)
        else column
        for column in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def cell_texts(column: Column, table: Table, position: int) -> list[str]:
    """Return each row's value in one column. Free text is as it was given, even if unseen."""
    distinct, places = np.unique(table.column(position), return_inverse=True)
    texts = np.array([value_text(column, value, 7) for value in distinct.tolist()], object)[places]
    if position not in table.texts:
        return texts.tolist()
    return [cell or text for cell, text in zip(table.texts[position].to_list(), texts, strict=True)]


def natural(column: Column, values: Array) -> Array:
    """Return finite values in a type that the model would take back."""
    if column.has_levels:
        return np.array(column.levels, dtype=object)[values.astype(np.intp)]
    if column.kind == "boolean":
        return values.astype(bool)
    if column.kind == "number":
        return values + float(column.origin)
    if column.has_offsets:
        return np.array(list(map(_local_time, values.tolist())), object)
    ticks = np.round(values * 1e6).astype(np.int64) + column.origin * 10**6
    return ticks.astype("datetime64[us]" if column.kind == "datetime" else "timedelta64[us]")


def derived_from_dates(ensemble: Ensemble, schema: Schema) -> list[str]:
    """Return the names of the columns that the terms may read in place of dates, or beside them."""
    names = [
        calendar.describe(number, schema).name
        for calendar in ensemble.derivation.features
        if isinstance(calendar, Calendar)
        for number, part in enumerate(calendar.parts)
        if part.name not in ("exact", "outside")
    ]
    return list(dict.fromkeys(names))


def _local_time(value: float) -> datetime.datetime:
    """Return a time that holds its offset, to the second, on its own clock."""
    zone = datetime.timezone(datetime.timedelta(seconds=round(offset_in(value))))
    return datetime.datetime.fromtimestamp(math.floor(value + 0.001), zone)


# SHAP values as sentences, or as a `shap.Explanation` for that package's plots.


def reasons(
    model: Outputs, table: Table, values: Array, top: int, direction: str, output: Any
) -> dict[str, Any]:
    """Return the columns of a table with a line for each reason, from the rows' SHAP values."""
    import pyarrow as pa

    count, is_logarithm = values.shape[2], model.link.is_positive
    places, subjects = _chosen_outputs(model, values, output), _subjects(model, count)
    values = values[np.arange(len(values)), :-1, places]
    sizes = _SIZES[direction](values)
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :top]
    least = _NEGLIGIBLE * np.abs(values).sum(axis=1, keepdims=True)
    rows, ranks = np.nonzero(np.take_along_axis(sizes, order, axis=1) > least)
    positions, places = order[rows, ranks], places[rows]
    effects, (cells, causes) = values[rows, positions], np.full((2, len(rows)), None)
    for position in np.unique(positions).tolist():
        column, lines = model.schema.columns[position], positions == position
        cells[lines] = texts = cell_texts(column, table.take(rows[lines]), position)
        worded = {cell: _cause(column, cell) for cell in set(texts)}
        causes[lines] = [worded[cell] for cell in texts]
    sentences = [
        f"{cause} {_change(effect, subjects[place], is_logarithm)}"
        for cause, effect, place in zip(causes, effects.tolist(), places.tolist(), strict=True)
    ]
    return {
        "row": rows,
        "rank": ranks + 1,
        **({"output": pa.array(output_names(model, count)).take(places)} if count > 1 else {}),
        "column": pa.array(model.schema.names).take(positions),
        "value": pa.array(cells, pa.string()),
        "effect": effects,
        **({"factor": np.exp(effects)} if is_logarithm else {}),
        "reason": pa.array(sentences, pa.string()),
    }


def by_rank(lines: dict[str, Any], rows: int, ranks: int) -> dict[str, Any]:
    """Return the sentences of `reasons` as a column for each rank, with gaps where none is left."""
    numbers = np.full((ranks, rows), -1)
    numbers[lines["rank"] - 1, lines["row"]] = np.arange(len(lines["row"]))
    columns = (lines["reason"].take(np.ma.masked_less(chosen, 0)) for chosen in numbers)
    return {f"reason_{rank}": column for rank, column in enumerate(columns, 1)}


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
