"""Encoded features, and the rows that a fit works on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from anyboost.data.targets import check_offset_width
from anyboost.runtime.arrays import Array
from anyboost.runtime.lazy import lazy
from anyboost.runtime.random import numbers_of
from anyboost.runtime.team import Team


@dataclass(frozen=True)
class Table:
    """Features as float32 or float64, dense with any strides or canonical CSR. NaN is missing.

    A categorical column holds codes below its entry in `levels`, the last of which stands for
    every unseen value. `levels` is zero for the other columns.
    """

    matrix: Any
    levels: Array
    origins: Array | None = None  # if the columns are derived; see `Derivation.origins`

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, matrix=self.matrix[rows])


@dataclass(frozen=True)
class Dataset:
    """This shard's rows. Scores, offsets and derivatives are shaped (outputs, rows)."""

    team: Team
    table: Table
    y: Array  # float64, (rows,) or (targets, rows); classes are numbered from zero
    weight: Array | None  # positive, with mean one; None if all are equal
    offset: Array | None
    keys: Array  # a random uint32 for each row, from its place in the whole data
    group_keys: Array | None = None  # equal for rows that sampling and splitting keep together
    structure: Any = None  # what else the loss needs, such as queries; has `take(kept)`

    def __len__(self) -> int:
        return len(self.table)

    @lazy
    def total_rows(self) -> int:
        return self.team.count(len(self))

    @lazy
    def total_weight(self) -> float:
        return float(self.total_rows if self.weight is None else self.team.sum(self.weight))

    def numbers(self) -> Array:
        """Each row's place in the whole data."""
        return numbers_of(self.keys)

    def offsets(self, outputs: int) -> Array:
        """New scores that hold only the offsets."""
        scores = np.zeros((outputs, len(self)))
        if self.offset is not None:
            check_offset_width(len(self.offset), outputs)
            scores[:] = self.offset
        return scores

    def weigh(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    def mean(self, values: Array) -> Any:
        """The weighted mean over the last axis and all shards."""
        return self.team.sum(self.weigh(values)) / self.total_weight

    def take(self, kept: Array) -> Self:
        """The rows where a mask is true."""

        def part(array: Array | None) -> Any:
            return None if array is None else np.compress(kept, array, axis=-1)

        return replace(
            self,
            table=self.table.take(kept),
            y=part(self.y),
            weight=part(self.weight),
            offset=part(self.offset),
            keys=part(self.keys),
            group_keys=part(self.group_keys),
            structure=None if self.structure is None else self.structure.take(kept),
        )
