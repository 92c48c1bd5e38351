"""Half the deviance of the Poisson, gamma and Tweedie families, under the log link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from anyboost.data.table import Dataset
from anyboost.data.targets import reject
from anyboost.losses.base import Objective, only, run_kernel
from anyboost.runtime.arrays import Array
from anyboost.runtime.exponential import exp
from anyboost.runtime.kernel import Task, kernel, span

_EMPTY = 1e-12  # the mean of a group whose targets are all zero, relative to its prediction


@kernel
def _derivatives(
    task: Task,
    y: Array,
    weight: Array | None,
    scores: Array,
    power: float,
    gradient: Array,
    hessian: Array | None,
) -> None:
    start, stop = span(task, scores.shape[1])
    for line in range(len(scores)):
        targets, own, out = (
            y[line, start:stop],
            scores[line, start:stop],
            gradient[line, start:stop],
        )
        for row in range(len(out)):
            at = np.uint64(start + row)
            scale = 1.0 if weight is None else weight[at]
            expected = exp((2 - power) * own[row]) * scale
            observed = targets[row] * exp((1 - power) * own[row]) * scale
            out[row] = expected - observed
            if hessian is not None:
                hessian[line, at] = (2 - power) * expected + (power - 1) * observed


class Deviance(Objective):
    power: float
    link = "log"
    largest_step = 2.0

    def check(self, y: Array, rows: Array | None) -> None:
        if self.power == 2:
            reject(y <= 0, y, "y", "the gamma loss needs positive targets; try tweedie", rows)
        reject(y < 0, y, "y", f"the {self.name} loss needs targets of zero or more", rows)

    def values(self, data: Dataset, scores: Array) -> Array:
        y, power = data.y, self.power
        if power == 1:
            return xlogy(y, y) - y * scores - y + np.exp(scores)
        if power == 2:
            return scores - np.log(y) + y * np.exp(-scores) - 1
        low, high = 1 - power, 2 - power
        return (
            y**high / (low * high) - y * np.exp(low * scores) / low + np.exp(high * scores) / high
        )

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_derivatives, data, scores, float(self.power), gradient, hessian)

    def search(
        self, data: Dataset, scores: Array, line: int, groups: Array, size: int, selected: Any
    ) -> Array:
        observed = np.atleast_2d(data.y)[line] * np.exp((1 - self.power) * scores[line])
        parts = np.stack([observed, np.exp((2 - self.power) * scores[line])])
        observed, expected = data.team.sum(only(selected, data.weigh(parts)), groups, size)
        ratio = np.divide(observed, expected, out=np.ones(size), where=expected > 0)
        return np.log(np.where(ratio > 0, ratio, _EMPTY))


@dataclass
class Poisson(Deviance):
    """For counts."""

    name = "poisson"
    power = 1.0


@dataclass
class Gamma(Deviance):
    """For positive amounts."""

    name = "gamma"
    power = 2.0


@dataclass
class Tweedie(Deviance):
    """For amounts that are often zero. `power` runs from 1 (Poisson) to 2 (gamma)."""

    power: float = 1.5
    name = "tweedie"

    def prepare(self, data: Dataset) -> int:
        if not 1 <= self.power <= 2:
            raise ValueError(f"Tweedie's power must be between 1 and 2; got {self.power!r}")
        return super().prepare(data)
