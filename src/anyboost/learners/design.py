"""A table as the plain numbers that learners from outside expect."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from anyboost.data.table import Dataset, Table
from anyboost.runtime.arrays import Array
from anyboost.runtime.lazy import lazy

MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class Design:
    """The numeric columns in order, then 0/1 columns: for gaps, and for the commonest levels.

    A table of finite numbers passes through unchanged.
    """

    numeric: Array  # positions in the table
    fills: Array  # for each numeric column, what replaces NaN, -inf and inf
    gaps: Array  # positions of the columns that get a 0/1 column for "missing"
    levels: tuple[tuple[int, Array], ...]  # a categorical column's position, and its chosen codes
    is_sparse: bool

    @classmethod
    def learn(cls, data: Dataset, *, keep_gaps: bool) -> Self:
        """With `keep_gaps` a missing number stays NaN; otherwise it becomes its column's mean."""
        table = data.table
        numeric = np.flatnonzero(table.levels == 0)
        fills, has_gaps = np.zeros((len(table.levels), 3)), np.zeros(len(table.levels), bool)
        matrix = table.matrix.tocsc() if table.is_sparse else table.matrix
        levels = []
        for position, count in enumerate(table.levels.tolist()):
            values, zeros = _stored(matrix, position)
            has_gaps[position] = np.isnan(values).any() and bool(count or not keep_gaps)
            values = values[np.isfinite(values)]
            if count:
                rows = np.bincount(values.astype(np.intp), minlength=count)
                commonest = np.argsort(-rows, kind="stable")[:MOST_LEVELS]
                levels.append((position, np.sort(commonest[rows[commonest] > 0])))
            elif len(values):
                mean = values.sum(dtype=np.float64) / (len(values) + zeros)
                ends = np.append(values, [0.0] * (zeros > 0))
                fills[position] = mean, ends.min(), ends.max()
        if keep_gaps:
            fills[:, 0] = np.nan
        gaps = np.flatnonzero(has_gaps)
        return cls(numeric, fills[numeric], gaps, tuple(levels), table.is_sparse)

    @lazy
    def sources(self) -> Array:
        """The table's column behind each column of the matrix."""
        levels = [np.full(len(codes), position) for position, codes in self.levels]
        return np.concatenate([self.numeric, self.gaps, *levels])

    def matrix(self, table: Table) -> Any:
        if table.is_sparse and self.is_sparse:
            return self._sparse_matrix(table.matrix)
        cells = table.matrix.toarray() if table.is_sparse else table.matrix
        numbers = cells[:, self.numeric] if self.levels else cells
        if not np.isfinite(numbers).all():
            numbers = _filled(numbers, self.fills)
        if len(self.sources) == len(self.numeric):
            return numbers
        marks = [cells[:, [position]] == codes for position, codes in self.levels]
        return np.hstack([numbers, np.isnan(cells[:, self.gaps]), *marks])

    def _sparse_matrix(self, cells: Any) -> Any:
        values = cells.data
        if not np.isfinite(values).all():
            values = _filled(values, self.fills[cells.indices])
        # Unlike csr_array, this narrows the indices to the 32 bits that scikit-learn wants.
        numbers = sparse.csr_matrix((values, cells.indices, cells.indptr), cells.shape)
        if not len(self.gaps):
            return numbers
        marks = sparse.csr_matrix(cells[:, self.gaps])
        marks.data = np.isnan(marks.data).astype(values.dtype)
        return sparse.hstack([numbers, marks], format="csr")


def _stored(matrix: Any, position: int) -> tuple[Array, int]:
    """A column's stored values, and the number of zeros beside them."""
    if not sparse.issparse(matrix):
        return matrix[:, position], 0
    values = matrix.data[matrix.indptr[position] : matrix.indptr[position + 1]]
    return values, matrix.shape[0] - len(values)


def _filled(values: Array, fills: Array) -> Array:
    cases = [np.isnan(values), values == -np.inf, values == np.inf]
    return np.select(cases, list(fills.T), values)
