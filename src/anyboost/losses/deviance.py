"""Half the deviance of the Poisson, gamma and Tweedie families, under the log link."""

from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.data.targets import reject
from anyboost.jit.exponential import exp
from anyboost.jit.kernel import Task, kernel, span
from anyboost.losses.base import Leaves, Objective, run_kernel
from anyboost.parallel import portable
from anyboost.utils.arrays import Array

_EMPTY = 1e-12  # the mean of a leaf whose targets are all zero, relative to its prediction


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
    """Fill in half the Tweedie deviance's derivatives. The arrays are those of `run_kernel`."""
    start, stop = span(task, scores.shape[1])
    for output in range(len(scores)):
        targets, log_means = y[output, start:stop], scores[output, start:stop]
        out = gradient[output, start:stop]
        for row in range(len(out)):
            at = np.uint64(start + row)
            scale = 1.0 if weight is None else weight[at]
            expected = exp((2 - power) * log_means[row]) * scale
            observed = targets[row] * exp((1 - power) * log_means[row]) * scale
            out[row] = expected - observed
            if hessian is not None:
                hessian[output, at] = (2 - power) * expected + (power - 1) * observed


class Deviance(Objective):
    """Half the deviance of a family whose variance is the mean to the `power`: 1 is Poisson."""

    link = "log"
    largest_step = 2.0

    def __init__(self, name: str, power: float) -> None:
        self.name, self.power = name, power

    def check(self, y: Array, rows: Array | None) -> None:
        if self.power == 2:
            reject(y <= 0, y, "y", "the gamma loss needs positive targets; try tweedie", rows)
        reject(y < 0, y, "y", f"the {self.name} loss needs targets of zero or more", rows)

    def values(self, data: Dataset, scores: Array) -> Array:
        y, power = data.y, self.power
        if power == 1:
            return y * portable.log(np.where(y > 0, y, 1)) - y * scores - y + portable.exp(scores)
        if power == 2:
            return scores - portable.log(y) + y * portable.exp(-scores) - 1
        low, high = 1 - power, 2 - power
        at_best = portable.exp(high * portable.log(y)) / (low * high)
        return at_best - y * portable.exp(low * scores) / low + portable.exp(high * scores) / high

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_derivatives, data, scores, float(self.power), gradient, hessian)

    def search(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        observed = np.atleast_2d(data.y)[output] * portable.exp((1 - self.power) * scores[output])
        parts = np.stack([observed, portable.exp((2 - self.power) * scores[output])])
        observed, expected = leaves.sum(data, data.weigh(parts))
        ratio = np.divide(observed, expected, out=np.ones(leaves.size), where=expected > 0)
        return portable.log(np.where(ratio > 0, ratio, _EMPTY))


@dataclass
class Tweedie(Deviance):
    """The Tweedie deviance under the log link, for amounts that are often zero, such as claims.

    Parameters
    ----------
    power : float, default 1.5
        The variance is taken to grow as the mean to this power, from 1 (Poisson) to 2 (gamma).

    Examples
    --------
    >>> model = AnyBoostRegressor(loss=Tweedie(power=1.2))
    """

    power: float = 1.5
    name = "tweedie"

    def prepare(self, data: Dataset) -> int:
        if not 1 <= self.power <= 2:
            raise ValueError(f"Tweedie's power must be between 1 and 2; got {self.power!r}")
        return super().prepare(data)
