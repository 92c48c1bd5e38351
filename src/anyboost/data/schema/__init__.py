"""What a model knows of its columns, and the encoding of new data to match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from anyboost.data.errors import check_unique
from anyboost.data.ngrams import TextCells
from anyboost.data.schema.column import Column
from anyboost.data.sources.source import Source, float_type, is_sparse, read
from anyboost.data.sources.stored import LazyMatrix, is_numeric, is_small
from anyboost.data.spelling import Spelling
from anyboost.data.table import Table, compact
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require
from anyboost.utils.lazy import LazyModule, lazy
from anyboost.utils.text import listing

arrow = LazyModule("anyboost.data.sources.arrow")  # which a matrix of numbers does not need
Absent = Literal["error", "missing"]


@dataclass(frozen=True)
class Conventions:
    """How the library that an imported model came from reads its input. The defaults are ours."""

    underscored: bool = False  # each space in a column's name became an underscore
    sparse_fill: str | None = None  # "zero" or "missing": a sparse X is made dense, with this
    coded: tuple[int, ...] = ()  # the columns whose levels an array of numbers gives by their codes
    code_spelling: Spelling | None = None  # how those codes are read

    def spell(self, name: Any) -> str:
        return str(name).replace(" ", "_") if self.underscored else str(name)

    def spell_keys(self, row: Any) -> dict[str, Any]:
        return {self.spell(name): row[name] for name in row.keys()}  # noqa: SIM118

    def adapt(
        self, source: Source, columns: tuple[Column, ...]
    ) -> tuple[Source, tuple[Column, ...]]:
        """Return the source, and the columns by which to encode it."""
        if self.sparse_fill and is_sparse(source.matrix):
            source = source.made_dense(np.nan if self.sparse_fill == "missing" else 0.0)
        if not self.coded or source.names is not None or source.matrix is None:
            return source, columns
        return source, tuple(
            replace(
                one, levels=tuple(map(str, range(len(one.levels)))), spelling=self.code_spelling
            )
            if place in self.coded
            else one
            for place, one in enumerate(columns)
        )

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"code_spelling": self.code_spelling and self.code_spelling.to_json()}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fill, coded = fields.get("sparse_fill"), tuple(fields.get("coded", ()))
        require(fill in (None, "zero", "missing"), "conventions")
        spelt = fields.get("code_spelling")
        spelling = None if spelt is None else Spelling.from_json(spelt)
        return cls(bool(fields.get("underscored")), fill, coded, spelling)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether the training table had names; if not, they are x0, x1 and so on
    conventions: Conventions = Conventions()

    @lazy
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @lazy
    def levels(self) -> Array:
        counts = [len(c.levels) + 1 if c.kind == "category" else 0 for c in self.columns]
        return np.array(counts, np.int64)

    @lazy
    def text_positions(self) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.is_free_text]

    @lazy
    def is_plain(self) -> bool:
        """Whether a float matrix needs no encoding."""
        return all(column.is_plain for column in self.columns)

    def encode(self, source: Source, owner: str = "the model") -> Table:
        """Encode the rows. A large table's columns of plain numbers are left where they lie."""
        positions = self.match(source, owner)
        source, columns = self.conventions.adapt(source, self.columns)
        if source.matrix is not None and self.is_plain:
            return Table(_floats_of(source.matrix, positions), self.levels)
        if is_sparse(source.matrix):
            raise ValueError("a sparse X can hold only plain numbers: pass a frame instead")
        held, texts = [], {}
        for place, (column, position) in enumerate(zip(columns, positions, strict=True)):
            held.append(_held(column, position, source))
            if column.is_free_text:
                texts[place] = column.text_cells(_values(column, position, source))
        return Table(compact(LazyMatrix(tuple(held), source.rows)), self.levels, texts=texts)

    def values_of(self, row: Any, absent: Absent = "error") -> Sequence[Any]:
        """Return the values of a dict by column name, or of a list, in the order of training."""
        may_lack = _is_missing(absent)
        if isinstance(row, list | tuple) and len(row) == len(self.columns):
            return row
        try:
            if not (may_lack and hasattr(row, "keys")):
                return [row[name] for name in self.names]
        except (LookupError, TypeError) as error:
            if not hasattr(row, "keys"):
                form = f"a dict with keys {listing(self.names)}, or a list of their values"
                raise TypeError(f"the row must be {form}") from error
        by_name = self.conventions.spell_keys(row)
        if not may_lack:
            self._check_present(by_name, "the row")
        return list(map(by_name.get, self.names))

    def encode_row(self, row: Any) -> list[float]:
        return list(map(Column.encode_value, self.columns, self.values_of(row)))

    def texts_of_row(self, values: Sequence[Any]) -> dict[int, TextCells]:
        """Return the `Table.texts` of a row's `values_of`."""
        return {at: self.columns[at].text_cell(values[at]) for at in self.text_positions}

    def position(self, column: Any, parameter: str) -> int:
        column = self.conventions.spell(column) if isinstance(column, str) else column
        return find_column(self.names, column, parameter)

    def _check_present(self, names: Any, what: str) -> None:
        missing = [name for name in self.names if name not in names]
        if missing:
            raise ValueError(
                f"{what} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}, which the "
                "model was trained on: add it, with missing values if it is unknown, or predict "
                "with absent='missing'"
            )

    def match(self, source: Source, owner: str = "the model") -> Any:
        """Return each column's position in the source."""
        if source.names is None or not self.named:
            if source.width != len(self.columns):
                raise ValueError(
                    f"X has {source.width} features, but {owner} is expecting "
                    f"{len(self.columns)} features as input"
                )
            return range(source.width)
        names = list(map(self.conventions.spell, source.names))
        if names == self.names:
            return range(source.width)
        places = {name: place for place, name in enumerate(names)}
        self._check_present(places, "X")
        needed = set(self.names)
        check_unique([name for name in names if name in needed])
        return [places[name] for name in self.names]


def _floats_of(matrix: Any, positions: Any) -> Any:
    """Return some columns of a matrix of numbers, as `Table.cells`."""
    dtype, is_whole = float_type(matrix.dtype), positions == range(matrix.shape[1])
    if is_sparse(matrix):
        return matrix if is_whole else matrix[:, positions]
    if is_small(*matrix.shape) or (is_whole and matrix.dtype == dtype and matrix.flags.aligned):
        return np.require(matrix if is_whole else matrix[:, positions], dtype, ["A", "E"])
    return LazyMatrix(tuple(matrix[:, position] for position in positions), len(matrix), dtype)


def _values(column: Column, position: int, source: Source) -> Any:
    """Return a column's values. Levels that `infer_schema` has hashed are not hashed again."""
    hashed = source.dictionaries.get(position)
    return hashed if hashed is not None and column.has_levels else source.column(position)


def _held(column: Column, position: int, source: Source) -> Any:
    """Return a column for a `LazyMatrix`: plain numbers where they lie, and codes in few bytes."""
    stored = source.stored.get(position)
    if stored is not None and column.is_plain and is_numeric(stored):
        return stored
    values = _values(column, position, source)
    if column.is_plain and is_numeric(values):  # pandas' own types need converting
        return arrow.to_arrow(values, column.name) if hasattr(values, "iloc") else values
    encoded = column.encode(values)
    if column.has_levels and not is_small(source.rows, source.width):
        # These types hold every code exactly, and NaN.
        return encoded.astype(np.float16 if len(column.levels) <= 2048 else np.float32)
    return encoded


def find_column(names: list[str], column: Any, parameter: str) -> int:
    """Return the position of a column that a parameter gives by name or by position."""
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


def completed(X: Any, schema: Schema, absent: Absent) -> Any:
    """Return the rows, with gaps for each column that they lack if `absent` is "missing"."""
    if not _is_missing(absent):
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return [dict.fromkeys(schema.names) | schema.conventions.spell_keys(row) for row in X]
    source = read(X)
    if source.names is None or not schema.named:
        return source
    present = set(map(schema.conventions.spell, source.names))
    names = [*source.names, *(name for name in schema.names if name not in present)]
    gaps = np.full(source.rows, np.nan)

    def column(position: int) -> Any:
        return source.column(position) if position < source.width else gaps

    return replace(source, width=len(names), names=names, matrix=None, column=column)


def _is_missing(absent: Absent) -> bool:
    if absent not in ("error", "missing"):
        raise ValueError(f"absent must be 'error' or 'missing'; got {absent!r}")
    return absent == "missing"
