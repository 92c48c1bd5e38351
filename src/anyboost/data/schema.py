"""What a model knows of its columns, and the encoding of new data to match."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from anyboost.data.source import Source, check_unique, listing
from anyboost.data.table import Table
from anyboost.data.values import level_text
from anyboost.runtime.arrays import Array
from anyboost.runtime.lazy import lazy

KINDS = ("number", "boolean", "category", "datetime", "duration")
_PLAIN_NUMBERS = frozenset([bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64])


@dataclass(frozen=True)
class Column:
    name: str
    kind: str = "number"
    levels: tuple[str, ...] = ()  # a level's code is its place here; one more is for the unseen
    origin: int = 0  # taken from values too large for float64 to keep all their digits
    zoned: bool = False
    empty: bool = False  # in training, so its type was never known

    @lazy
    def codes(self) -> dict[str | None, float]:
        return {None: np.nan, **{level: code for code, level in enumerate(self.levels)}}

    def encode(self, values: Any) -> Array:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and self.is_plain:
            return values
        from anyboost.data import columns  # Arrow is slow to import, and arrays never need it

        values = columns.to_arrow(values, self.name, as_levels=self.kind == "category")
        if self.kind != "category":
            try:
                return columns.to_numbers(values, self.name, self.kind, self.origin, self.zoned)
            except ValueError:
                if not self.empty:
                    raise
                return np.full(len(values), np.nan)
        texts, places = columns.to_levels(values)
        unseen, known = len(self.levels), self.codes
        codes = np.array([known.get(text, unseen) for text in texts], np.float64)
        distinct = getattr(values, "dictionary", values)
        if unseen and len(texts) > 2 and columns.kind_of(distinct) != "category":
            self._warn_if_all_unseen(codes, texts)
        return codes.take(places)

    def encode_value(self, value: Any) -> float:
        if self.kind == "category":
            return self.codes.get(level_text(value), len(self.levels))
        if self.is_plain and type(value) in _PLAIN_NUMBERS:
            return float(value)
        return np.nan if value is None else self.encode([value])[0]

    @lazy
    def is_plain(self) -> bool:
        return self.kind in ("number", "boolean") and not self.origin

    def _warn_if_all_unseen(self, codes: Array, texts: list[str | None]) -> None:
        if not (codes < len(self.levels)).any():
            warnings.warn(
                f"no value of column {self.name!r} was seen in training: it held "
                f"{listing(self.levels, 3)} and now holds {listing(texts[:-1], 3)}",
                stacklevel=2,
            )


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether the training table had names; if not, they are x0, x1 and so on

    @lazy
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @lazy
    def levels(self) -> Array:
        counts = [len(c.levels) + 1 if c.kind == "category" else 0 for c in self.columns]
        return np.array(counts, np.int64)

    @lazy
    def is_plain(self) -> bool:
        """Whether a float matrix needs no encoding."""
        return all(column.is_plain for column in self.columns)

    def encode(self, source: Source, owner: str = "the model") -> Table:
        positions = self._match(source, owner)
        if source.matrix is not None and self.is_plain:
            whole = positions == range(source.width)
            return Table(source.matrix if whole else source.matrix[:, positions], self.levels)
        if sparse.issparse(source.matrix):
            raise ValueError("a sparse X can hold only plain numbers: pass a frame instead")
        matrix = np.empty((len(self.columns), source.rows))
        for line, column, position in zip(matrix, self.columns, positions, strict=True):
            line[:] = column.encode(source.column(position))
        return Table(matrix.T, self.levels)

    def encode_row(self, row: Mapping[Any, Any]) -> list[float]:
        try:
            return [column.encode_value(row[column.name]) for column in self.columns]
        except KeyError:
            renamed = {str(name): value for name, value in row.items()}
            self._check_present(renamed, "the row")
            return self.encode_row(renamed)
        except (IndexError, TypeError) as error:
            if hasattr(row, "keys"):
                raise
            raise TypeError(f"the row must be a dict with keys {listing(self.names)}") from error

    def position(self, column: Any, parameter: str) -> int:
        return find_column(self.names, column, parameter)

    def _check_present(self, names: Any, what: str) -> None:
        missing = [name for name in self.names if name not in names]
        if missing:
            raise ValueError(
                f"{what} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the "
                "model was trained on: add it, with missing values if it is unknown"
            )

    def _match(self, source: Source, owner: str) -> Any:
        if source.names is None or not self.named:
            if source.width != len(self.columns):
                raise ValueError(
                    f"X has {source.width} features, but {owner} is expecting "
                    f"{len(self.columns)} features as input"
                )
            return range(source.width)
        names = list(map(str, source.names))
        if names == self.names:
            return range(source.width)
        places = {name: place for place, name in enumerate(names)}
        self._check_present(places, "X")
        needed = set(self.names)
        check_unique([name for name in names if name in needed])
        return [places[name] for name in self.names]


def find_column(names: list[str], column: Any, parameter: str) -> int:
    """The position of a column that a parameter gives by name or by position."""
    if str(column) in names and not isinstance(column, int | np.integer):
        return names.index(str(column))
    if isinstance(column, int | np.integer) and not isinstance(column, bool):
        if names[column : column + 1] != [str(column)] and str(column) in names:
            if 0 <= column < len(names):
                raise ValueError(
                    f"in {parameter}, {column} may be a column's name or a position: write "
                    f"'{column}' for the name, or {names[column]!r} for the column in that place"
                )
            return names.index(str(column))
        if 0 <= column < len(names):
            return int(column)
    raise ValueError(f"{parameter} names the column {column!r}, but X has {listing(names)}")
