"""The Newton problem of moving one class's score up and another's down by the same amount.

Everything comes from the softmax loss's gradient, w(p - r), which holds 1 - p of the true class
without cancellation.
"""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array
from anyboost.runtime.kernel import Task, inline, kernel, span


@inline
def pair_derivatives(
    up: float, down: float, is_up: bool, is_down: bool, weight: float
) -> tuple[float, float]:
    """A row's gradient and Hessian, from the two classes' gradients and which one is true."""
    inverse = 1 / weight
    first, second = up * inverse, down * inverse
    spread = abs(first) * (1 - abs(first)) + abs(second) * (1 - abs(second))
    return up - down, weight * abs(spread + 2 * (is_up + first) * (is_down + second))


@kernel
def against_base(
    task: Task, y: Array, weight: Array, gradient: Array, base: int, out: Array, hessian: Array
) -> None:
    """A line of derivatives for each class but the base, against the base."""
    start, stop = span(task, len(y))
    labels, weights, down = y[start:stop], weight[start:stop], gradient[base, start:stop]
    for line in range(len(out)):
        own = line + (line >= base)
        up = gradient[own, start:stop]
        slopes, curvatures = out[line, start:stop], hessian[line, start:stop]
        for row in range(len(labels)):
            slopes[row], curvatures[row] = pair_derivatives(
                up[row], down[row], labels[row] == own, labels[row] == base, weights[row]
            )


def row_weights(data: Dataset) -> Array:
    return np.ones(len(data)) if data.weight is None else data.weight
