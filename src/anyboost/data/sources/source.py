"""The user's X, of whatever library, as a matrix or named columns, and results as its frames."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from anyboost.data import limits
from anyboost.data.errors import check_unique
from anyboost.data.sources.stored import StoredColumn, batch_rows, is_small, spooled
from anyboost.data.spelling import Spelling
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule
from anyboost.utils.text import listing

# Serving a model needs none of these.
pa = LazyModule("pyarrow")
arrow = LazyModule("anyboost.data.sources.arrow")
parquet = LazyModule("anyboost.data.sources.parquet")
nw = LazyModule("narwhals.stable.v2")
sparse = LazyModule("scipy.sparse")

LIBRARIES = ("pandas", "polars", "pyarrow")


@dataclass(frozen=True)
class Source:
    rows: int
    width: int
    names: Sequence[Any] | None
    matrix: Any  # dense numbers or CSR floats, where floats lose nothing; otherwise None
    column: Callable[[int], Any]  # by position, as something that Arrow can convert
    spellings: Mapping[str, Spelling | None] = field(default_factory=dict)  # from a file
    stored: Mapping[int, StoredColumn] = field(default_factory=dict)  # the columns on disk
    #: By position, the columns of strings that `infer_schema` has already hashed.
    dictionaries: dict[int, Any] = field(default_factory=dict, init=False)

    def select(self, positions: Sequence[int]) -> Self:
        """Return a source of some of the columns."""
        matrix = self.matrix
        if matrix is not None:  # a large frame does without, which saves copying it
            is_kept = self.names is None or is_small(self.rows, self.width)
            matrix = matrix[:, positions] if is_kept else None
        stored = {new: self.stored[old] for new, old in enumerate(positions) if old in self.stored}
        return replace(
            self,
            width=len(positions),
            names=self.names and [self.names[old] for old in positions],
            matrix=matrix,
            column=lambda place: self.column(positions[place]),
            stored=stored,
        )

    def made_dense(self, fill: float) -> "Source":
        """Return a sparse matrix as a dense one, with `fill` in place of its absent entries."""
        if self.rows * self.width > limits.DENSE_CELLS:
            raise ValueError(
                "this imported model reads a sparse X as a dense one, which would be too large: "
                f"give it at most {limits.DENSE_CELLS // self.width:,} rows at a time"
            )
        entries = self.matrix.tocoo()
        dense = np.full(entries.shape, fill, entries.dtype)
        dense[entries.row, entries.col] = entries.data
        return _read_array(dense)

    def values(self, position: int) -> Array:
        """Return a column as a NumPy array."""
        values = self.column(position)
        return values.toarray().ravel() if hasattr(values, "toarray") else to_numpy(values)

    def take(self, kept: Array) -> Self:
        def column(position: int) -> Any:
            values = self.column(position)
            if hasattr(values, "dtype"):
                return values[kept]
            name = position if self.names is None else self.names[position]
            return arrow.to_arrow(values, str(name)).take(np.flatnonzero(kept))

        matrix = None if self.matrix is None else self.matrix[kept]
        stored = {position: on_disk.take(kept) for position, on_disk in self.stored.items()}
        rows = int(np.count_nonzero(kept))
        return replace(self, rows=rows, matrix=matrix, column=column, stored=stored)


def read(X: Any) -> Source:
    if isinstance(X, Source):
        return X
    if isinstance(X, np.ndarray):
        if X.dtype.names:
            return _read_columns({name: X[name] for name in X.dtype.names})
        return _read_array(X)
    if is_sparse(X):
        return _read_sparse(X)
    if _is(X, "pandas", "DataFrame"):
        return _read_pandas(X)
    if _is(X, "polars", "DataFrame"):
        column = functools.cache(lambda place: _from_polars(X.to_series(place)))
        return Source(*_checked(X.shape), X.columns, None, column)
    if _is(X, "pyarrow", "Table") or _is(X, "pyarrow", "RecordBatch"):
        return Source(*_checked(X.shape), X.column_names, None, X.column, _spellings(X.schema))
    if isinstance(X, Mapping):
        return _read_columns(X)
    if isinstance(X, list | tuple) and X and hasattr(X[0], "keys"):
        records = list(map(dict, X))
        names = dict.fromkeys(name for row in records for name in row)
        return _read_columns({name: [row.get(name) for row in records] for name in names})
    if isinstance(X, str | os.PathLike):
        files = parquet.list_local(X)
        return replace(_read_columns(files.columns()), spellings=_spellings(files.schema))
    if _is(X, "pyarrow.dataset", "Dataset"):
        check_unique(X.schema.names)
        return replace(_read_columns(parquet.dataset_columns(X)), spellings=_spellings(X.schema))
    if _is(X, "polars", "LazyFrame"):
        return _read_lazy_polars(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame, but not of Polars: collect it, or use anyboost.dask")
    return read(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else _read_array(X)


def _is(X: Any, library: str, kind: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), kind, ()))


def is_sparse(X: Any) -> bool:
    """Return whether X is a sparse matrix of SciPy's, without importing SciPy."""
    return _is(X, "scipy.sparse", "sparray") or _is(X, "scipy.sparse", "spmatrix")


def to_numpy(values: Any) -> Array:
    """Do as `np.asarray`, which alone would fill the gaps of an Arrow categorical with a level."""
    if _is(values, "pyarrow", "Table") and values.num_columns:
        return np.stack(list(map(to_numpy, values.columns)), axis=1)
    if _is(values, "pyarrow", "ChunkedArray") and pa.types.is_dictionary(values.type):
        values = values.combine_chunks() if values.null_count else values
    return np.asarray(values)


def concatenate(pieces: Sequence[Any]) -> Any:
    """Join the rows of some Arrow tables, sparse matrices or arrays. None stays None."""
    if pieces[0] is None:
        return None
    if _is(pieces[0], "pyarrow", "Table"):
        return pa.concat_tables(pieces, promote_options="permissive")
    if is_sparse(pieces[0]):
        return sparse.vstack(pieces, "csr")
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def library_of(X: Any) -> str | None:
    """Return which of `LIBRARIES` a table comes from; None for an array, a dict or a path."""
    homes = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
    return next((home for home in homes if home in LIBRARIES), None)


def release_memory() -> None:
    """Give back what Arrow has freed. It keeps that for itself, and a fit has no use for it."""
    if "pyarrow" in sys.modules:
        pa.default_memory_pool().release_unused()


def to_frame(columns: Mapping[str, Any], library: str | None, index: Any = None) -> Any:
    """Put named lists or arrays in that library's frame, or else in a `pyarrow.Table`.

    Only pandas has an `index`.
    """
    table = pa.table(dict(columns))
    if library is None or not importlib.util.find_spec(library):  # as where a model is served
        return table
    if library == "polars":
        return importlib.import_module(library).from_arrow(table)
    if library == "pandas":
        frame = table.to_pandas()
        return frame if index is None else frame.set_axis(index)
    return table


def _checked(shape: tuple[int, ...]) -> tuple[int, int]:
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
    return shape


def float_type(dtype: np.dtype) -> type:
    """Return the type of float in which a matrix of these numbers is read."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def _as_numbers(array: Array) -> Array | None:
    """Return the array if floats can hold it exactly, and otherwise None."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "c":
        raise ValueError("Complex data not supported: split X into real and imaginary columns")
    if kind not in "biuf":
        return None
    if kind in "iu" and size == 8 and array.size and max(-int(array.min()), array.max()) > 2**53:
        return None
    return array


def _unmasked(values: Any) -> Any:
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(object), np.nan)


def _read_columns(by_name: Mapping[Any, Any]) -> Source:
    for name, values in by_name.items():
        if np.isscalar(values) or not hasattr(values, "__len__") or isinstance(values, Mapping):
            raise ValueError(f"X[{name!r}] must be a list of values; for one row, use predict_row")
    lengths = {name: len(values) for name, values in by_name.items()}
    rows, columns = max(lengths.values(), default=0), list(map(_unmasked, by_name.values()))
    if short := [name for name, length in lengths.items() if length < rows]:
        raise ValueError(f"X has {rows:,} rows, but fewer in the column {listing(short)}")

    def column(position: int) -> Any:
        values = columns[position]
        if isinstance(values, StoredColumn):
            return values.load()
        if _is(values, "pandas", "Series"):
            return _from_pandas(values)
        if _is(values, "polars", "Series"):
            return _from_polars(values)
        is_array = isinstance(values, np.ndarray) and values.ndim == 1
        is_arrow = _is(values, "pyarrow", "Array") or _is(values, "pyarrow", "ChunkedArray")
        return values if is_array or is_arrow else np.fromiter(values, object, rows)

    stored = {at: cells for at, cells in enumerate(columns) if isinstance(cells, StoredColumn)}
    return Source(*_checked((rows, len(columns))), list(by_name), None, column, stored=stored)


def _read_lazy_polars(frame: Any) -> Source:
    """Run the query once into a spool, as another run might give the rows in another order."""

    def piece(series: Any) -> Any:
        values = _from_polars(series)
        return arrow.to_arrow(values, series.name) if isinstance(values, np.ndarray) else values

    names = frame.collect_schema().names()
    batches = frame.collect_batches(chunk_size=batch_rows(len(names)))
    return _read_columns(spooled(names, (list(map(piece, batch)) for batch in batches)))


def _spellings(schema: Any) -> dict[str, Spelling | None]:
    return {column.name: Spelling.from_metadata(column.metadata) for column in schema}


def _read_array(X: Any) -> Source:
    try:
        array = np.asarray(_unmasked(X))
    except ValueError as error:
        raise ValueError("the rows of X differ in length: give each the same columns") from error
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # or numbers beside text would turn into text
    return Source(*_checked(array.shape), None, _as_numbers(array), lambda place: array[:, place])


def _read_sparse(X: Any) -> Source:
    rows, width = _checked(X.shape)
    matrix = sparse.csr_array(X)
    try:
        matrix.check_format()
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    values = _as_numbers(matrix.data)
    if values is None:
        raise ValueError("X is sparse, with integers beyond 2**53: subtract an origin from them")
    matrix.data = np.require(values, float_type(values.dtype), ["A", "C", "E"])
    # SciPy 1.13 cannot slice a sparse array down to one dimension.
    return Source(rows, width, None, matrix, lambda place: matrix[:, [place]])


def _read_pandas(frame: Any) -> Source:
    # Not through Narwhals, which refuses repeated names and columns of mixed Python objects.
    (rows, width), names = _checked(frame.shape), frame.columns.tolist()
    kinds = {one.kind if isinstance(one, np.dtype) else "O" for one in set(frame.dtypes.tolist())}
    matrix = None
    if kinds == {"f"} and (is_small(rows, width) or _is_one_array(frame)):
        matrix = frame.to_numpy()
    elif kinds <= set("fiu") and is_small(rows, width) and _is_exact(numbers := frame.to_numpy()):
        matrix = numbers
    columns = functools.cache(lambda: [series for _, series in frame.items()])  # `iloc` is slow
    return Source(rows, width, names, matrix, lambda place: _from_pandas(columns()[place]))


def _is_exact(matrix: Array) -> bool:
    """Return whether no number is so large that, as a float, it could be a rounded integer."""
    low, high = (float(side.reduce(matrix, None, initial=0)) for side in (np.fmin, np.fmax))
    return max(-low, high) < 2**53


def _is_one_array(frame: Any) -> bool:
    """Return whether pandas holds all the columns in one array, so `to_numpy` copies nothing."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy())


def _from_pandas(series: Any) -> Any:
    if _is(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    if _is(series.dtype, "pandas", "PeriodDtype"):
        series = series.dt.to_timestamp()
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series


def _from_polars(series: Any) -> Any:
    # Arrow refuses 128-bit integers, and would get objects as their addresses in memory.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return np.fromiter(series.to_list(), object, len(series))
    values = series.to_arrow()
    if type(series.dtype).__name__ == "Enum":  # older Polars do not tell Arrow that it is ordered
        return type(values).from_arrays(values.indices, values.dictionary, ordered=True)
    return values
