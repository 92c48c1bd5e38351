"""Encoded features, and the rows that a fit works on."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data.ngrams import TextCells
from anyboost.data.sources.stored import LazyMatrix, is_small
from anyboost.data.targets import check_offset_width
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import numbers_of
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


@dataclass(frozen=True)
class Table:
    """Features as float32 or float64, dense with any strides or canonical CSR. NaN is missing.

    A categorical column holds codes below its entry in `levels`, the last of which stands for
    every unseen value. `levels` is zero for the other columns.

    A large table's `cells` may be a `LazyMatrix`, of which `batches` and `column` make only a part
    at a time. `matrix` makes all of it, and keeps it.
    """

    cells: Any
    levels: Array
    origins: Array | None = None  # if the columns are derived; see `Derivation.origins`
    texts: dict[int, TextCells] = field(default_factory=dict)  # columns of free text, by position

    def __len__(self) -> int:
        return self.cells.shape[0]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.cells, np.ndarray | LazyMatrix)

    @property
    def is_lazy(self) -> bool:
        """Whether `matrix` has yet to be made."""
        return isinstance(self.cells, LazyMatrix) and "matrix" not in vars(self)

    @lazy
    def matrix(self) -> Any:
        return self.cells.whole() if isinstance(self.cells, LazyMatrix) else self.cells

    def column(self, position: int) -> Array:
        """Return a copy of a column, as float64."""
        if self.is_sparse:
            return self.matrix[:, [position]].toarray()[:, 0].astype(np.float64)
        if self.is_lazy:
            return np.asarray(self.cells.with_columns([position]).whole()[:, 0], np.float64)
        return self.matrix[:, position].astype(np.float64)

    def codes(self, position: int) -> Array:
        """Return a category's codes, to change in place."""
        return self.cells.columns[position] if self.is_lazy else self.matrix[:, position]

    def batches(self, *, split: bool = False) -> Iterator[tuple[slice, Self]]:
        """Yield consecutive rows with their table, which is valid until the next.

        A table that has its matrix is one batch, unless it is dense and is to be `split`.
        """
        if not (self.is_lazy or (split and self._would_be_large(len(self)))):
            yield slice(0, len(self)), self
            return
        for rows, matrix in self.as_lazy().batches():
            yield rows, self._with_rows(matrix, rows)

    def take(self, rows: Array | slice) -> Self:
        """Take the rows at a slice, at positions or at a mask. A large table masks lazily."""
        mask = rows if isinstance(rows, np.ndarray) and rows.dtype == bool else None
        if mask is not None and (self.is_lazy or self._would_be_large(np.count_nonzero(mask))):
            return self._with_rows(compact(self.as_lazy().take(mask)), mask)
        return self._with_rows(self.matrix[rows], rows)

    def with_columns(self, positions: Iterable[int], added: Iterable[Array]) -> Any:
        """Return the `cells` of a table that has some of these columns, and then further ones."""
        return compact(self.as_lazy().with_columns(positions, added))

    def as_lazy(self) -> LazyMatrix:
        """Return a dense table's cells as a `LazyMatrix`."""
        if self.is_lazy:
            return self.cells
        return LazyMatrix(tuple(self.matrix.T), len(self), self.matrix.dtype.type)

    def _would_be_large(self, rows: int | np.integer) -> bool:
        return not (self.is_sparse or is_small(int(rows), len(self.levels)))

    def _with_rows(self, cells: Any, rows: Array | slice) -> Self:
        texts = {position: column.take(rows) for position, column in self.texts.items()}
        return replace(self, cells=cells, texts=texts)


def compact(cells: LazyMatrix) -> Array | LazyMatrix:
    """Return the whole matrix, if it is small."""
    return cells.whole() if is_small(*cells.shape) else cells


class Copies(NamedTuple):
    """Which rows repeat each other; see `checks.copies`."""

    keys: Array  # as `Dataset.keys` or `group_keys`, but equal for copies of a row or a group
    counts: Array  # how many times each row occurs in the whole data
    recurrence: float = 0.0  # the chance, as far as the rows can show, that a new row repeats one

    @property
    def shares(self) -> Array:
        """Each row's share of one distinct row, on a grid so coarse that sums are exact."""
        return np.round(2**20 / self.counts) / 2**20


@dataclass(frozen=True)
class Dataset:
    """This shard's rows. Scores, offsets and derivatives are shaped (outputs, rows)."""

    parallel: ParallelContext
    table: Table
    y: Array  # float64, (rows,) or (targets, rows); classes are numbered from zero
    weight: Array | None  # positive, with mean one; None if all are equal
    offset: Array | None
    keys: Array  # a random uint32 for each row, from its place in the whole data
    group_keys: Array | None = None  # equal for rows that sampling and splitting keep together
    structure: Any = None  # what else the loss needs, such as queries; has `take(kept)`
    copies: Copies | None = None
    exposure: Array | None = None  # (rows,), if given; `offset` already holds its logarithm
    class_factors: Array | None = None  # each class's factor in `weight`, under class weights
    deadline: float = math.inf  # by `time.monotonic`, after which long steps should end early
    bins: Any = None  # of the table's first columns, if a fit has found them for all its runs
    binned: dict[int, Any] = field(default_factory=dict, init=False)  # see `binning.edges.bin_rows`

    def __len__(self) -> int:
        return len(self.table)

    @lazy
    def y_by_target(self) -> Array:
        """`y` as (targets, rows)."""
        return np.atleast_2d(self.y)

    @property
    def row_weights(self) -> Array:
        """A new array of each row's weight, even if all are equal."""
        return self.weigh(np.ones(len(self)))

    @lazy
    def total_rows(self) -> int:
        return self.parallel.count(len(self))

    @lazy
    def total_weight(self) -> float:
        return float(self.total_rows if self.weight is None else self.parallel.sum(self.weight))

    @property
    def split_keys(self) -> Array:
        """Keys that are equal for rows that must not be used to judge each other."""
        if self.copies is not None:
            return self.copies.keys
        return self.keys if self.group_keys is None else self.group_keys

    def is_late(self) -> bool:
        """Return whether the deadline has passed on any shard."""
        return self.deadline < math.inf and bool(self.parallel.count(monotonic() > self.deadline))

    def numbers(self) -> Array:
        """Return each row's place in the whole data."""
        return numbers_of(self.keys)

    def sampled(self, rows: float, among: Array | None = None) -> Array:
        """Mask this shard's part of about so many `rows`, out of all or of each row's `among`."""
        limits = 2.0**32 * rows / (self.total_rows if among is None else among)
        return self.keys <= np.minimum(limits, 2**32 - 1).astype(np.uint32)

    def offsets(self, outputs: int) -> Array:
        """Return new scores that hold only the offsets."""
        scores = np.zeros((outputs, len(self)))
        if self.offset is not None:
            check_offset_width(len(self.offset), outputs)
            scores[:] = self.offset
        return scores

    def weigh(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def mean(self, values: Array) -> Any:
        """Return the weighted mean over the last axis and all shards."""
        return self.parallel.sum(self.weigh(values)) / self.total_weight

    def take(self, kept: Array) -> Self:
        """Return the rows where a mask is true."""

        def part(array: Array | None) -> Any:
            return None if array is None else np.compress(kept, array, axis=-1)

        copies = self.copies
        return replace(
            self,
            table=self.table.take(kept),
            y=part(self.y),
            weight=part(self.weight),
            offset=part(self.offset),
            exposure=part(self.exposure),
            keys=part(self.keys),
            group_keys=part(self.group_keys),
            copies=copies and copies._replace(keys=part(copies.keys), counts=part(copies.counts)),
            structure=None if self.structure is None else self.structure.take(kept),
        )
