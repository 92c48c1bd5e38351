"""The design matrix: a table as the plain numbers that a scikit-learn estimator expects."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.learners.effects import ColumnReader
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy

MOST_LEVELS = 100

Matrix: TypeAlias = Any  # a NumPy array, or a SciPy sparse matrix, which has no type stubs


@dataclass(frozen=True, eq=False)
class Design:
    """Imputation and one-hot encoding: the numeric columns in order, then 0/1 columns for missing
    values and for the commonest levels.

    A table of finite numbers passes through unchanged.
    """

    numeric: Array  # positions in the table
    fills: Array  # for each numeric column, what replaces NaN, -inf and inf
    gaps: Array  # positions of the columns that get a 0/1 column for "missing"
    levels: tuple[tuple[int, Array], ...]  # a categorical column's position, and its chosen codes
    is_sparse: bool

    @classmethod
    def learn(cls, data: Dataset, *, keep_gaps: bool) -> Self:
        """Learn the encoding. A missing number becomes its column's mean, unless `keep_gaps`."""
        table = data.table
        numeric = np.flatnonzero(table.levels == 0)
        fills, has_gaps = np.zeros((len(table.levels), 3)), np.zeros(len(table.levels), bool)
        read, levels = ColumnReader(table), []
        for position, count in enumerate(table.levels.tolist()):
            values, _ = read(position)
            zeros = len(table) - len(values)  # which a sparse table does not store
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

    def matrix(self, table: Table) -> Matrix:
        if table.is_sparse and self.is_sparse:
            return self._sparse_matrix(table.matrix)
        source = table.matrix.toarray() if table.is_sparse else table.matrix
        numbers = source[:, self.numeric] if self.levels else source
        if not np.isfinite(numbers).all():
            numbers = _filled(numbers, self.fills)
        if len(self.sources) == len(self.numeric):
            return numbers
        marks = [source[:, [position]] == codes for position, codes in self.levels]
        return np.hstack([numbers, np.isnan(source[:, self.gaps]), *marks])

    def _sparse_matrix(self, source: Matrix) -> Matrix:
        from scipy import sparse  # only sparse tables need SciPy

        values = source.data
        if not np.isfinite(values).all():
            values = _filled(values, self.fills[source.indices])
        # Unlike csr_array, this narrows the indices to the 32 bits that scikit-learn wants.
        numbers = sparse.csr_matrix((values, source.indices, source.indptr), source.shape)
        if not len(self.gaps):
            return numbers
        marks = sparse.csr_matrix(source[:, self.gaps])
        marks.data = np.isnan(marks.data).astype(values.dtype)
        return sparse.hstack([numbers, marks], format="csr")


def _filled(values: Array, fills: Array) -> Array:
    cases = [np.isnan(values), values == -np.inf, values == np.inf]
    return np.select(cases, list(fills.T), values)
