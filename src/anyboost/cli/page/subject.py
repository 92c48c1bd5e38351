"""The model and the rows that a report is about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from anyboost.cli.layout import Layout
from anyboost.cli.rows import Rows
from anyboost.cli.scores import predicted
from anyboost.explain.dependence import sample_rows
from anyboost.runtime.arrays import Array


@dataclass(frozen=True)
class Subject:
    model: Any
    layout: Layout
    rows: Rows
    target: str
    model_name: str
    data_name: str

    @cached_property
    def predicted(self) -> Rows:
        """The rows with predictions, or a classifier's probabilities, for `X`."""
        return predicted(self.model, [self.rows])

    def labels(self) -> Array:
        places = {label: place for place, label in enumerate(self.model.classes_.tolist())}
        return np.array([places[label] for label in self.rows.target.tolist()])

    def sample(self, most: int) -> Rows:
        """About this many rows at most; in ranking, whole queries."""
        rows, kept = self.rows, sample_rows(len(self.rows), most)
        if rows.qid is not None and len(rows) > most:
            names, queries = np.unique(rows.qid, return_inverse=True)
            kept = np.flatnonzero(
                np.isin(queries, sample_rows(len(names), 1 + most * len(names) // len(rows)))
            )
        X = rows.X.take(kept) if isinstance(rows.X, pa.Table) else rows.X[kept]
        parts = rows.target, rows.weight, rows.offset, rows.qid
        return Rows(X, *(None if part is None else part[kept] for part in parts))
