"""Stages in the form that prediction, explanations and exports read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anyboost.data.table import Table
from anyboost.learners.base import Predictor, Term
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


@dataclass(frozen=True, eq=False)
class Part:
    """Many terms joined into one, which includes their weight. Trees include their range too."""

    term: Term
    outside: int | None = None  # as in `Stage`

    @lazy
    def predictor(self) -> Predictor:
        return self.term.predictor([self.term])

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add to contiguous scores, shaped (rows, outputs)."""
        if self.outside is None:
            self.predictor.add_to(table, scores, parallel)
        elif len(inside := np.flatnonzero(table.column(self.outside) == 0)):
            added = np.zeros((len(inside), scores.shape[1]))
            self.predictor.add_to(table.take(inside), added, parallel)
            scores[inside] += added

    def bind_row(self, row: Table, scores: Array) -> Callable[[], None]:
        """Return a quick call that does `add_to` for whatever this table of one row then holds."""
        predictor: Any = self.predictor
        if hasattr(predictor, "bind_row"):
            return predictor.bind_row(row.matrix, scores)
        return partial(self.add_to, row, scores, ParallelContext(1))


def merge_parts(parts: Sequence[Part]) -> list[Part]:
    """Return fewer parts with the same sum, so that many stages take little longer than one."""
    groups: list[list[Part]] = []
    for part in parts:
        for group in groups:
            if part.outside == group[0].outside and part.term.can_follow(group[0].term):
                group.append(part)
                break
        else:
            groups.append([part])
    return [_joined(group) if len(group) > 1 else group[0] for group in groups]


def _joined(parts: list[Part]) -> Part:
    return Part(parts[0].term.join([part.term for part in parts]), parts[0].outside)
