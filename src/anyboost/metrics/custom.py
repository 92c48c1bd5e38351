"""Metrics that users write."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.metrics.base import Measure, predictions
from anyboost.runtime.arrays import Array


@dataclass(frozen=True)
class Metric:
    """`function(y, prediction)`, which also gets `sample_weight=` if the rows have weights.

    A classifier's `y` holds positions in `classes_`, and its prediction is the probability of the
    second class, or of each class if there are more than two. A ranker's function also gets
    `qid=`, with the queries numbered.
    """

    function: Callable[..., float]
    higher_is_better: bool = False
    name: str | None = None


def measure_of(metric: Metric, task: str) -> Measure:
    name = metric.name or getattr(metric.function, "__name__", "custom")

    def compute(loss: Objective, data: Dataset, scores: Array) -> float:
        y, predicted = data.y.T.copy(), predictions(loss, scores.copy())
        predicted = predicted[-1] if len(scores) == 1 else predicted.T
        options: dict[str, Any] = {} if data.weight is None else {"sample_weight": data.weight}
        y = y.astype(np.int64) if task == "classification" else y
        if task == "ranking":
            y, options["qid"] = data.structure.grades.copy(), data.structure.queries
        return float(metric.function(y, predicted, **options))

    return Measure(name, compute, metric.higher_is_better, from_sums=False)
