"""The user's X, whatever library it comes from, as a matrix or as named columns."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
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
        if self.matrix is not None:
            return replace(self, **_matrix_fields(self.matrix[kept]))
        from anyboost.data.columns import to_arrow

        def column(position: int) -> Any:
            values = self.column(position)
            if isinstance(values, np.ndarray):
                return values[kept]
            return to_arrow(values, str(position)).take(np.flatnonzero(kept))

        return replace(self, rows=int(np.count_nonzero(kept)), column=column)


def read(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if sparse.issparse(X):
        _check_shape(X.shape)
        return _read_sparse(X)
    if not isinstance(X, np.ndarray):
        pandas = sys.modules.get("pandas")
        if pandas is not None and isinstance(X, pandas.DataFrame):
            return _read_pandas(X)
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame: collect it first, or use anyboost.dask")
        if isinstance(frame, nw.DataFrame):
            table = frame.to_arrow()
            _check_shape(table.shape)
            return Source(len(table), table.num_columns, table.column_names, None, table.column)
        if isinstance(X, list | tuple) and X and isinstance(X[0], dict):
            names = list(dict.fromkeys(name for row in X for name in row))
            cells = np.array([[row.get(name) for name in names] for row in X], dtype=object)
            return replace(_read_array(cells), names=names)
    return _read_array(X)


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


def _read_array(X: Any) -> Source:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X if X.dtype.kind == "f" else X.astype(object), np.nan)
    try:
        array = np.asarray(X)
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

    def column(position: int) -> Any:
        series = frame.iloc[:, position]
        if hasattr(series, "sparse"):
            series = series.sparse.to_dense()
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series

    return Source(len(frame), frame.shape[1], list(frame.columns), matrix, column)
