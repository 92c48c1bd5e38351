"""The model and the rows that a report is about."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from anyboost.data.sources.arrow import take_rows
from anyboost.explain.dependence import sample_rows
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array


@dataclass(frozen=True)
class Subject:
    model: Model
    rows: Inputs
    targets: list[str]  # the name of the target's column, or those of many labels
    model_name: str
    data_name: str

    @property
    def target(self) -> str:
        return self.targets[0]

    def predict(self, method: Callable[..., Array]) -> Array:
        """Return what a method of the model gives for the rows."""
        return method(self.rows.X, offset=self.rows.offset)

    def sample(self, most: int) -> Inputs:
        """Return about this many rows at most. In ranking they are whole queries."""
        rows, count, qid = self.rows, len(self.rows.y), self.rows.extra["qid"]
        kept = sample_rows(count, most)
        if qid is not None and count > most:
            names, queries = np.unique(qid, return_inverse=True)
            chosen = sample_rows(len(names), 1 + most * len(names) // count)
            kept = np.flatnonzero(np.isin(queries, chosen))
        parts = rows.X, rows.y, rows.sample_weight, rows.offset, qid
        X, y, weight, offset, qid = (take_rows(values, kept) for values in parts)
        return Inputs(X, y, weight, offset, extra={"qid": qid})
