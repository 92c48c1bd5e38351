"""What a model knows of its columns, and the encoding of new data to match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from anyboost.data.corpus import TextCells
from anyboost.data.schema.column import KINDS, Column
from anyboost.data.sources.lazy_matrix import LazyMatrix, is_numeric
from anyboost.data.sources.source import Source, check_unique, float_type, is_sparse, read
from anyboost.data.sources.stored import is_small
from anyboost.data.sources.values import level_text
from anyboost.data.spelling import Spelling
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require
from anyboost.utils.lazy import lazy
from anyboost.utils.text import listing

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


OUR_CONVENTIONS = Conventions()


if TYPE_CHECKING:
    from anyboost.data.table import Table

__all__ = ["KINDS", "Column", "Schema", "find_column"]


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether the training table had names; if not, they are x0, x1 and so on
    conventions: Conventions = OUR_CONVENTIONS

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

    def encode(self, source: Source, owner: str = "the model") -> "Table":
        """Encode the rows. A large table's columns of plain numbers are left where they lie."""
        from anyboost.data.table import Table  # which loads SciPy, and one row does not need it

        positions = self.match(source, owner)
        source, columns = self.conventions.adapt(source, self.columns)
        if source.matrix is not None and self.is_plain:
            return Table(_floats_of(source.matrix, positions), self.levels)
        if is_sparse(source.matrix):
            raise ValueError("a sparse X can hold only plain numbers: pass a frame instead")
        pairs = zip(columns, positions, strict=True)
        cells: Any
        if is_small(source.rows, len(self.columns)):
            cells = np.empty((source.rows, len(self.columns)), order="F")
            for line, (column, position) in zip(cells.T, pairs, strict=True):
                line[:] = _encoded(column, position, source)
        else:
            cells = LazyMatrix(tuple(_held(*pair, source) for pair in pairs), source.rows)
        texts = {
            place: _text_cells(self.columns[place], source, positions[place])
            for place in self.text_positions
        }
        return Table(cells, self.levels, texts=texts)

    def encode_row(self, row: Mapping[Any, Any] | Sequence[Any]) -> list[float]:
        """Encode a dict by column name, or a list of values in the order of training."""
        if isinstance(row, list | tuple) and len(row) == len(self.columns):
            return list(map(Column.encode_value, self.columns, row))
        return self._encode_mapping(row)

    def texts_of_row(self, row: Any) -> dict[int, TextCells]:
        """Return the `Table.texts` of a row that `encode_row` has accepted."""
        if not self.text_positions:
            return {}
        if not isinstance(row, list | tuple):
            by_name = {str(name): row[name] for name in row.keys()}  # noqa: SIM118
            row = [by_name.get(name) for name in self.names]
        return {
            place: TextCells.single(self.columns[place].corpus_of([level_text(row[place])]))
            for place in self.text_positions
        }

    def _encode_mapping(self, row: Any) -> list[float]:
        try:
            return [column.encode_value(row[column.name]) for column in self.columns]
        except KeyError:
            renamed = {self.conventions.spell(name): value for name, value in row.items()}
            self._check_present(renamed, "the row")
            return self._encode_mapping(renamed)
        except (IndexError, TypeError) as error:
            if hasattr(row, "keys"):
                raise
            raise TypeError(
                f"the row must be a dict with keys {listing(self.names)}, or a list of their values"
            ) from error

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


def _encoded(column: Column, position: int, source: Source) -> Array:
    """Encode a column. If its strings are hashed already, look up only the distinct ones."""
    if not column.has_levels or (hashed := source.dictionaries.get(position)) is None:
        return column.encode(source.column(position))
    codes = np.append(column.encode(hashed.dictionary), np.nan)
    return codes.take(hashed.indices.cast("int32").fill_null(len(codes) - 1).to_numpy())


def _held(column: Column, position: int, source: Source) -> Any:
    """Return a column for a `LazyMatrix`: plain numbers where they lie, and codes in few bytes."""
    stored = source.stored.get(position)
    if stored is not None and column.is_plain and is_numeric(stored):
        return stored
    values = source.column(position)
    if not (column.is_plain and is_numeric(values)):
        encoded = column.encode(values)
        if column.has_levels:  # these types hold every code exactly, and NaN
            return encoded.astype(np.float16 if len(column.levels) <= 2048 else np.float32)
        return encoded
    if hasattr(values, "iloc"):  # one of pandas' own types
        from anyboost.data.sources import arrow

        return arrow.to_arrow(values, column.name)
    return values


def _text_cells(column: Column, source: Source, position: int) -> TextCells:
    from anyboost.data.sources import arrow

    values = source.dictionaries.get(position) or source.column(position)
    texts, places = arrow.to_levels(arrow.to_arrow(values, column.name, as_levels=True))
    return TextCells(column.corpus_of(texts), places.astype(np.int64))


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


def completed_row(row: Any, schema: Schema, absent: Absent) -> Any:
    """Return the row, with None for each column that it lacks if `absent` is "missing"."""
    if not _is_missing(absent) or not hasattr(row, "keys"):
        return row
    spell = schema.conventions.spell
    return dict.fromkeys(schema.names) | {spell(name): row[name] for name in row.keys()}  # noqa: SIM118


def completed(X: Any, schema: Schema, absent: Absent) -> Any:
    """Do as `completed_row` does, for a list of rows or a table."""
    if not _is_missing(absent):
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return [completed_row(row, schema, absent) for row in X]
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
