"""Row sampling. A row's fate depends on its key and the seed, wherever the row is."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.learners.base import Targets
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Task, kernel, span
from anyboost.runtime.random import uniform


@kernel
def _select(task: Task, keys: Array, seed: int, share: float, selected: Array) -> None:
    start, stop = span(task, len(keys))
    own_keys, out = keys[start:stop], selected[start:stop]
    for row in range(len(out)):
        out[row] = uniform(own_keys[row], seed) < share


class Sampler:
    """Takes each row, or each group of rows, with the same probability."""

    def __init__(self, share: float) -> None:
        self.share = float(share)

    def new_selection(self, data: Dataset) -> Array | None:
        return np.ones(len(data), bool) if self.share < 1 else None

    def draw(self, data: Dataset, targets: Targets, seed: int) -> None:
        if targets.selected is not None:
            keys = data.keys if data.group_keys is None else data.group_keys
            job = _select(keys, seed, self.share, targets.selected)
            data.team.run(job, data.team.tasks_for(len(data) // 4))
