"""The user's X, whatever library it comes from, as a matrix or as named columns."""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from anyboost.data import limits
from anyboost.runtime.arrays import Array


@dataclass(frozen=True)
class Source:
    rows: int
    width: int
    names: Sequence[Any] | None
    matrix: Any  # floats, dense or CSR, where that loses nothing; otherwise None
    column: Callable[[int], Any]  # by position, as something that Arrow can convert

    def take(self, kept: Array) -> Self:
        if self.matrix is not None and self.names is None:
            return replace(self, **_matrix_fields(self.matrix[kept]))

        def column(position: int) -> Any:
            values = self.column(position)
            if hasattr(values, "dtype"):
                return values[kept]
            from anyboost.data.columns import to_arrow

            name = position if self.names is None else self.names[position]
            return to_arrow(values, str(name)).take(np.flatnonzero(kept))

        matrix = None if self.matrix is None else self.matrix[kept]
        return replace(self, rows=int(np.count_nonzero(kept)), matrix=matrix, column=column)


def read(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if isinstance(X, np.ndarray):
        if X.dtype.names:
            return _read_columns({name: X[name] for name in X.dtype.names})
        return _read_array(X)
    if sparse.issparse(X):
        _check_shape(X.shape)
        return _read_sparse(X)
    if _is(X, "pandas", "DataFrame"):
        return _read_pandas(X)
    if _is(X, "polars", "DataFrame"):
        return _read_polars(X)
    if _is(X, "pyarrow", "Table") or _is(X, "pyarrow", "RecordBatch"):
        _check_shape(X.shape)
        return Source(len(X), X.num_columns, X.column_names, None, X.column)
    if isinstance(X, Mapping):
        return _read_columns(X)
    if isinstance(X, list | tuple) and X and hasattr(X[0], "keys"):
        records = list(map(dict, X))
        names = dict.fromkeys(name for row in records for name in row)
        return _read_columns({name: [row.get(name) for row in records] for name in names})
    if isinstance(X, str | os.PathLike):
        raise TypeError("X must be a table, not a path: read the file first, as with pd.read_csv")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first, or use anyboost.dask")
    return read(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else _read_array(X)


def _is(X: Any, library: str, kind: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), kind, ()))


def check_unique(names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"X has more than one column named {listing(repeated)}: rename them")


def listing(items: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but its shape is {shape}. Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row"
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > limits.ROWS or shape[1] > limits.COLUMNS:
        raise ValueError(
            f"X has shape {shape}; the limits are {limits.ROWS:,} rows and "
            f"{limits.COLUMNS:,} columns"
        )


def _matrix_fields(matrix: Any) -> dict[str, Any]:
    return {"rows": matrix.shape[0], "matrix": matrix, "column": lambda place: matrix[:, place]}


def _as_floats(array: Array) -> Array | None:
    """The array in a float type that holds it exactly, if there is one."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "c":
        raise ValueError("Complex data not supported: split X into real and imaginary columns")
    if kind not in "biuf":
        return None
    if kind in "iu" and size == 8 and array.size and max(-int(array.min()), array.max()) > 2**53:
        return None
    narrow = size <= (4 if kind == "f" else 2)
    return np.require(array, np.float32 if narrow else np.float64, ["A", "E"])


def _unmasked(values: Any) -> Any:
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(object), np.nan)


def _read_columns(given: Mapping[Any, Any]) -> Source:
    for name, values in given.items():
        if np.isscalar(values) or not hasattr(values, "__len__") or isinstance(values, Mapping):
            raise ValueError(f"X[{name!r}] must be a list of values; for one row, use predict_row")
    lengths = {name: len(values) for name, values in given.items()}
    rows, columns = max(lengths.values(), default=0), list(map(_unmasked, given.values()))
    if short := [name for name, length in lengths.items() if length < rows]:
        raise ValueError(f"X has {rows:,} rows, but fewer in the column {listing(short)}")
    _check_shape((rows, len(columns)))

    def column(position: int) -> Any:
        values = columns[position]
        if _is(values, "pandas", "Series"):
            return _from_pandas(values)
        if _is(values, "polars", "Series"):
            return _from_polars(values)
        is_array = isinstance(values, np.ndarray) and values.ndim == 1
        is_arrow = _is(values, "pyarrow", "Array") or _is(values, "pyarrow", "ChunkedArray")
        return values if is_array or is_arrow else np.fromiter(values, object, rows)

    return Source(rows, len(columns), list(given), None, column)


def _read_array(X: Any) -> Source:
    try:
        array = np.asarray(_unmasked(X))
    except ValueError as error:
        raise ValueError("the rows of X differ in length: give each the same columns") from error
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # or numbers beside text would turn into text
    _check_shape(array.shape)
    return Source(
        len(array), array.shape[1], None, _as_floats(array), lambda place: array[:, place]
    )


def _read_sparse(X: Any) -> Source:
    matrix = sparse.csr_array(X)
    try:
        matrix.check_format()
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    values = _as_floats(matrix.data)
    if values is None:
        raise ValueError("X is sparse, with integers beyond 2**53: subtract an origin from them")
    matrix.data = np.ascontiguousarray(values)
    return Source(width=X.shape[1], names=None, **_matrix_fields(matrix))


def _read_pandas(frame: Any) -> Source:
    # Not through Narwhals, which refuses repeated names and columns of mixed Python objects.
    _check_shape(frame.shape)
    dtypes = set(frame.dtypes)
    matrix = None
    if all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in dtypes):
        matrix = _as_floats(frame.to_numpy())
    (rows, width), names = frame.shape, list(frame.columns)
    return Source(rows, width, names, matrix, lambda place: _from_pandas(frame.iloc[:, place]))


def _from_pandas(series: Any) -> Any:
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if series.dtype.name.startswith("period"):
        series = series.dt.to_timestamp()
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series


def _read_polars(frame: Any) -> Source:
    _check_shape(frame.shape)
    column = functools.cache(lambda place: _from_polars(frame.to_series(place)))
    return Source(len(frame), frame.width, frame.columns, None, column)


def _from_polars(series: Any) -> Any:
    # Arrow refuses 128-bit integers, and would get objects as their addresses in memory.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_arrow()
