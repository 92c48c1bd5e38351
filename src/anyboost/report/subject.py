"""The model and the rows that a report is about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from anyboost.explain.dependence import sample_rows
from anyboost.io.layout import Layout
from anyboost.io.rows import OUTCOME_ROLES, ROLES, FileRows
from anyboost.model.model import Model
from anyboost.report.scores import predicted


@dataclass(frozen=True)
class Subject:
    model: Model
    layout: Layout
    rows: FileRows
    target: str
    model_name: str
    data_name: str

    @cached_property
    def predicted(self) -> FileRows:
        """The rows with predictions, or a classifier's probabilities, for `X`."""
        return predicted(self.model, [self.rows])

    def sample(self, most: int) -> FileRows:
        """About this many rows at most; in ranking, whole queries."""
        rows, kept = self.rows, sample_rows(len(self.rows), most)
        if rows.qid is not None and len(rows) > most:
            names, queries = np.unique(rows.qid, return_inverse=True)
            chosen = sample_rows(len(names), 1 + most * len(names) // len(rows))
            kept = np.flatnonzero(np.isin(queries, chosen))
        X = rows.X.take(kept) if isinstance(rows.X, pa.Table) else rows.X[kept]
        parts = {role: getattr(rows, role) for role in (*ROLES, *OUTCOME_ROLES, "entry")}
        return FileRows(X, **{role: own[kept] for role, own in parts.items() if own is not None})
