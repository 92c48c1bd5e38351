"""Checking what comes beside X: targets, labels, weights, offsets, exposures and groups."""

import hashlib
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from anyboost.data import limits
from anyboost.data.errors import DataError
from anyboost.data.sources.source import is_sparse, to_numpy
from anyboost.data.sources.values import is_missing, level_text
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

_LEAST_WEIGHT = 2.0**-50


def as_array(values: Any, name: str, rows: int, *, table: bool = False) -> Array:
    """Return one entry for each row of X; with `table`, one or several."""
    if is_sparse(values):
        raise ValueError(f"{name} is sparse: pass {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.ma.filled(values.astype(object), np.nan)
    if table and isinstance(values, Mapping):
        values = np.column_stack([*values.values()])
    array = to_numpy(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        cells = np.array(values, dtype=object)  # NumPy has spelt out any NaN or number
        array = array if all(isinstance(cell, str) for cell in cells.flat) else cells
    if array.ndim == 2 and array.shape[1] == 1 and not table:
        from sklearn.exceptions import DataConversionWarning

        warn_only(
            f"A column-vector {name} was passed when a 1d array was expected: use ravel()",
            DataConversionWarning,
        )
        array = array[:, 0]
    if array.ndim not in (1, 1 + table) or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} should be a 1d array, one value a row; its shape is {array.shape}"
        )
    if len(array) != rows:
        raise ValueError(f"{name} has {len(array):,} rows but X has {rows:,}: they must match")
    return array


def column_names(values: Any) -> tuple[str, ...]:
    """Return the names of the columns of a frame or a dict, if it has several."""
    names = tuple(map(str, values if isinstance(values, Mapping) else _frame_columns(values)))
    return names if len(names) > 1 else ()


def _frame_columns(values: Any) -> Any:
    """Return the keys of the columns of an Arrow, pandas or Polars frame; otherwise none."""
    return getattr(values, "column_names", None) or getattr(values, "columns", ())


def match_columns(values: Array, names: Sequence[str], wanted: Sequence[str], name: str) -> Array:
    """Return the columns, which have these `names`, in the order of the names that are `wanted`.

    Columns keep their places if either side has no names, or only pandas' numbering.
    """
    names, wanted = list(names), list(wanted)
    if names != wanted and len(set(names)) == len(names) and sorted(names) == sorted(wanted):
        return values[:, [names.index(column) for column in wanted]]
    if names == wanted or any(side == [*map(str, range(len(side)))] for side in (names, wanted)):
        return values
    lacks, extra = [n for n in wanted if n not in names], [n for n in names if n not in wanted]
    faults = [f"lacks {listing(lacks)}"] * bool(lacks) + [f"has {listing(extra)}"] * bool(extra)
    raise ValueError(
        f"{name} must have the same columns as in training, which are matched by name, but it "
        f"{' and '.join(faults) or 'repeats a name'}: give it {listing(wanted, 12)}"
    )


def match_offset(offset: Array, names: Sequence[str], outputs: Sequence[str]) -> Array:
    """Return an offset's columns in the order of the outputs, if it has any of their names."""
    return match_columns(offset, names, outputs, "offset") if {*names} & {*outputs} else offset


def reject(bad: Array, values: Array, name: str, advice: str, rows: Array | None = None) -> None:
    """Raise for the first bad entry. `rows` gives the user's numbering, if some were dropped."""
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        value = values[place]
        shown = "NaN (missing)" if is_missing(value) else repr(np.asarray(value).tolist())
        others = np.count_nonzero(bad) - 1
        more = f" (and {others:,} more)" if others else ""
        row = int(place[0] if rows is None else rows[place[0]])
        template = "{column} has {shown} in {row}{more}: {advice}"
        raise DataError(template, argument=name, row=row, shown=shown, more=more, advice=advice)


def missing_entries(values: Array) -> Array:
    if values.dtype.kind != "O":
        return values == "" if values.dtype.kind in "UT" else values != values
    try:
        if not any(map(is_missing, set(values.flat))):
            return np.zeros(values.shape, bool)
    except TypeError as error:
        raise TypeError(f"each row needs a single value, not a collection ({error})") from error
    return np.frompyfunc(is_missing, 1, 1)(values).astype(bool)


def as_numbers(values: Array, name: str, rows: Array | None = None) -> Array:
    """Return finite float64 values."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations: convert it to a number, such as days")
    reject(missing_entries(values), values, name, "drop those rows or fill them in", rows)
    try:
        numbers = values.astype(np.float64, copy=False)
    except (ValueError, TypeError) as error:
        advice = "; for labels, use AnyBoostClassifier" * (name == "y")
        raise ValueError(f"{name} must hold numbers ({error}){advice}") from error
    advice = f"infinity and values beyond {limits.TARGET:g} cannot be fitted; rescale or drop them"
    reject(~((numbers <= limits.TARGET) & (numbers >= -limits.TARGET)), numbers, name, advice, rows)
    return numbers


def as_indicators(labels: Array, rows: Array | None = None) -> Array:
    """Return a y of many labels, (rows, labels), as float64."""
    reject(missing_entries(labels), labels, "y", "drop those rows or fill them in", rows)
    advice = (
        "a y of several columns marks labels by 0 and 1; for several targets with other classes, "
        "use scikit-learn's MultiOutputClassifier"
    )
    reject((labels != 0) & (labels != 1), labels, "y", advice, rows)
    return labels.astype(np.float64)


def as_weights(values: Any, rows: int, name: str = "sample_weight") -> Array | None:
    if values is None:
        return None
    if isinstance(values, Real):
        values = np.full(rows, values)
    weights = as_numbers(as_array(values, name, rows), name)
    reject(weights < 0, weights, name, "negative weights are not allowed")
    return weights


def normalise(weights: Array | None, parallel: ParallelContext) -> Array | None:
    """Return positive weights scaled to a mean of one, or None if they are all equal."""
    if weights is None:
        return None
    ends = np.array([weights.max(initial=0), -weights.min(initial=np.inf)])
    largest, least = parallel.allreduce_max(ends)
    if largest == -least:
        return None
    # Exact sums drop what is far smaller still, and a leaf would then divide by a weight of zero.
    weights = np.maximum(weights / largest, _LEAST_WEIGHT)
    return weights * (parallel.count(len(weights)) / parallel.sum(weights))


def as_offset(values: Any, rows: int) -> Array | None:
    """Return the offset, shaped (rows, columns)."""
    if values is None:
        return None
    if not isinstance(values, Mapping) and np.ndim(values) == 0:
        values = np.full(rows, values)
    offset = as_numbers(as_array(values, "offset", rows, table=True), "offset")
    return offset[:, None] if offset.ndim == 1 else offset


def as_exposure(values: Any, rows: int) -> Array | None:
    """Return each row's exposure, which is above zero."""
    if values is None:
        return None
    values = np.full(rows, values) if np.ndim(values) == 0 else values
    exposure = as_numbers(as_array(values, "exposure", rows), "exposure")
    advice = "only a row that was observed has a rate, so drop those whose exposure is not above 0"
    reject(exposure <= 0, exposure, "exposure", advice)
    return exposure


def check_offset_width(columns: int, outputs: int) -> None:
    if columns not in (1, outputs):
        raise ValueError(f"offset has {columns} columns, but the model has {outputs} scores a row")


def _distinct(labels: Array) -> Array:
    if labels.dtype.kind != "O":
        return np.unique(labels, return_counts=True)[0]  # which sorts; hashing is slower
    values = set(labels)
    try:
        ordered = sorted(values)
    except TypeError:
        ordered = sorted(values, key=lambda label: (type(label).__name__, str(label)))
    return np.fromiter(ordered, object, len(ordered))


def find_classes(labels: Array, parallel: ParallelContext, rows: Array | None = None) -> Array:
    """Return the distinct labels, in order and in their own type."""
    reject(missing_entries(labels), labels, "y", "drop the rows that have no label", rows)
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    classes = _distinct(np.concatenate(parallel.allgather(_distinct(labels)[: limits.CLASSES + 1])))
    if any(isinstance(label, float | np.floating) and np.isinf(label) for label in classes):
        raise ValueError("y has infinity among its labels: drop those rows")
    total = parallel.count(len(labels))
    if len(classes) > limits.CLASSES or _looks_continuous(labels, classes, total, parallel):
        count = f"over {limits.CLASSES:,}" if len(classes) > limits.CLASSES else len(classes)
        raise ValueError(
            f"Unknown label type: y looks continuous, with {count} distinct values in {total:,} "
            f"rows ({listing(classes[:3].tolist())}, ...). Use AnyBoostRegressor, or give fewer "
            "classes, as text or numbered from zero"
        )
    return classes


def sort_classes(classes: Array) -> tuple[Array, Array]:
    """Return the classes sorted, as scikit-learn expects, and the place that each came from."""
    ordered = _distinct(classes)
    return ordered, number_labels(ordered, classes, "y").astype(np.int64)


def declared_order(labels: Any) -> list[Any]:
    """Return the levels of an ordered categorical of pandas, Polars or Arrow; otherwise none."""
    columns = _frame_columns(labels)
    labels = labels[columns[0]] if len(columns) == 1 else labels
    dtype = getattr(labels, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        labels = labels.array.__arrow_array__()
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return list(labels.dtype.categories)
    if getattr(getattr(labels, "type", None), "ordered", False):
        chunks = getattr(labels, "chunks", [labels])
        return max((chunk.dictionary.to_pylist() for chunk in chunks), key=len, default=[])
    return []


def in_order(classes: Array, declared: list[Any], parallel: ParallelContext) -> Array:
    """Put sorted classes in the order that y declares, for a loss that minds it."""
    longest: list[Any] = max(parallel.allgather(declared), key=lambda order: len(order))
    places = {label: at for at, label in enumerate(longest)}
    if places.keys() >= set(classes.tolist()):
        return classes[np.argsort([places[label] for label in classes.tolist()])]
    if any(isinstance(label, str) for label in classes.tolist()):
        warn_only(
            f"y has no declared order, so its classes are taken from lowest to highest as "
            f"{listing(classes.tolist(), 12)}: give y as an ordered categorical, or as numbers"
        )
    return classes


def _looks_continuous(labels: Array, classes: Array, total: int, parallel: ParallelContext) -> bool:
    count = len(classes)
    if count > max(100, total / 2):
        return True
    if not all(isinstance(label, Real | Decimal) for label in classes) or classes.dtype.kind == "m":
        return False
    numbers = classes.astype(float)
    if (numbers % 1).any():
        return count > min(20, total / 5)  # a few grades, such as half stars, are classes
    if count <= 100 or numbers[-1] - numbers[0] < 1.05 * count:
        return False
    # Whole amounts, unlike the numbers of classes, have gaps, and many of them occur only once.
    places = number_labels(labels, classes, "y").astype(np.intp)
    return bool(np.mean(parallel.allreduce_sum(np.bincount(places, minlength=count)) == 1) > 0.05)


def number_labels(labels: Array, classes: Array, name: str, rows: Array | None = None) -> Array:
    """Return each label's place among the classes, as float64."""
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        order = classes.argsort()
        places = order.take(np.searchsorted(classes[order], labels), mode="clip")
        unknown = classes[places] != labels
    else:
        known = {label: place for place, label in enumerate(classes.tolist())}
        places = np.array([known.get(label, -1) for label in labels.tolist()], np.int64)
        unknown = places < 0
    advice = f"the classes in training were {listing(classes.tolist())}"
    reject(unknown, labels, name, advice, rows)
    return places.astype(np.float64)


def group_keys(groups: Array, name: str) -> Array:
    """Return a random uint32 for each row that depends only on the value of its group."""
    reject(missing_entries(groups), groups, name, "every row needs one")
    cells = groups.tolist()
    keys = {
        group: hashlib.blake2b(str(level_text(group)).encode(), digest_size=4).digest()
        for group in set(cells)
    }
    return np.frombuffer(b"".join(map(keys.__getitem__, cells)), "<u4").astype(np.uint32)
