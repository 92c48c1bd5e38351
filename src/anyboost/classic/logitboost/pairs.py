"""The gradient and Hessian of a pair of classes, as ABC- and AOSO-LogitBoost use them.

For a step that raises class a's score and lowers class b's by the same amount, a row has

    gradient = (p_a - r_a) - (p_b - r_b)
    Hessian  = p_a(1 - p_a) + p_b(1 - p_b) + 2 p_a p_b

Everything comes from the softmax loss's gradient, w(p - r), which holds 1 - p of the true class
without cancellation.
"""

from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.utils.arrays import Array


@inline
def pair_derivatives(
    up: float, down: float, is_up: bool, is_down: bool, weight: float
) -> tuple[float, float]:
    """Return a row's gradient and Hessian, from two classes' gradients and which is true."""
    inverse = 1 / weight
    first, second = up * inverse, down * inverse
    spread = abs(first) * (1 - abs(first)) + abs(second) * (1 - abs(second))
    return up - down, weight * abs(spread + 2 * (is_up + first) * (is_down + second))


@kernel
def against_base(
    task: Task, y: Array, weight: Array, gradient: Array, base: int, out: Array, hessian: Array
) -> None:
    """Fill in the derivatives of each class but the base, against the base.

    y, weight: (rows,), each row's class and weight. gradient: (classes, rows), of the softmax loss.
    out, hessian: (classes - 1, rows), filled with the pairs' gradients and Hessians.
    """
    start, stop = span(task, len(y))
    labels, weights, down = y[start:stop], weight[start:stop], gradient[base, start:stop]
    for pair in range(len(out)):
        rising = pair + (pair >= base)
        up = gradient[rising, start:stop]
        gradients, hessians = out[pair, start:stop], hessian[pair, start:stop]
        for row in range(len(labels)):
            gradients[row], hessians[row] = pair_derivatives(
                up[row], down[row], labels[row] == rising, labels[row] == base, weights[row]
            )
