"""Every shard's rows in one place, for a learner that each shard of a cluster fits alike."""

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.learners.base import Targets
from anyboost.losses.base import only
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


class AllRows:
    """The rows come in their order in the whole data, so plain float sums do not vary."""

    def __init__(self, data: Dataset) -> None:
        self._parallel, numbers = data.parallel, data.numbers()
        every = np.concatenate(self._parallel.allgather(numbers))
        self._order = every.argsort(kind="stable")
        self.own = every[self._order].searchsorted(numbers)  # the places of this shard's rows
        self._table = data.table

    @lazy
    def columns(self) -> Array:
        """Every cell, shaped (columns, rows)."""
        return self.gather(dense_columns(self._table))

    def __len__(self) -> int:
        return len(self._order)

    def gather(self, values: Array) -> Array:
        """Return every shard's values, which have the rows on their last axis."""
        return np.concatenate(self._parallel.allgather(values), axis=-1).take(self._order, axis=-1)

    def derivatives(self, targets: Targets) -> tuple[Array, Array]:
        """Return the gradient and the Hessian, with zeros outside the round's sample."""
        gradient, hessian, selected = targets.gradient, targets.hessian, targets.selected
        hessian = np.ones(gradient.shape) if hessian is None else hessian
        return self.gather(only(selected, gradient)), self.gather(only(selected, hessian))


def dense_columns(table: Table) -> Array:
    """Return a table's cells as float64, shaped (columns, rows)."""
    matrix = table.matrix.toarray() if table.is_sparse else table.matrix
    return np.ascontiguousarray(matrix.T, np.float64)
