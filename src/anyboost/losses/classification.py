"""Classification losses: logistic, exponential and softmax. Classes are numbered from zero."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.jit.exponential import exp, log1p
from anyboost.jit.intrinsics import interleave, larger, smaller
from anyboost.jit.kernel import Kernel, Task, inline, kernel, span
from anyboost.losses.base import NewtonLeaves, run_kernel
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, aligned

_BLOCK = 256
_TOP, _TIES, _REST = range(3)
_LARGEST_STEP = 4.0  # in log-odds; an unbounded Newton step explodes on a rare class
_ABSENT = 1e-9  # the share given to a class that no row has


@kernel
def _logistic(
    task: Task,
    y: Array,
    weight: Array | None,
    scores: Array,
    gradient: Array,
    hessian: Array | None,
) -> None:
    """Fill in the two-class log loss's derivatives. The arrays are those of `run_kernel`."""
    start, stop = span(task, scores.shape[1])
    labels, logits, out = y[0, start:stop], scores[0, start:stop], gradient[0, start:stop]
    for row in range(len(out)):
        at, sign = np.uint64(start + row), 2 * labels[row] - 1
        odds = exp(sign * logits[row])
        wrong = 1 / (1 + odds)
        weighted = wrong if weight is None else wrong * weight[at]
        out[row] = -sign * weighted
        if hessian is not None:
            hessian[0, at] = weighted * (odds * wrong)
        interleave()


@kernel
def _logistic_values(task: Task, y: Array, scores: Array, out: Array) -> None:
    """Fill in each row's two-class log loss. The arrays are those of `_row_losses`."""
    start, stop = span(task, len(y))
    labels, logits, losses = y[start:stop], scores[0, start:stop], out[start:stop]
    for row in range(len(losses)):
        against = (1 - 2 * labels[row]) * logits[row]
        losses[row] = log1p(exp(-abs(against))) + larger(against, 0.0)
        interleave()


@inline
def _find_tops(scores: Array, first: int, size: int, out: Array) -> None:
    """Put in `out` the top score of each of `size` rows, from `first`."""
    for row in range(size):
        out[row] = -np.inf
    for output in range(len(scores)):
        logits = scores[output, first:]
        for row in range(size):
            # Adding zero avoids a masked store, which is slow on AMD processors.
            out[row] = larger(out[row], logits[row]) + 0.0


@kernel
def _softmax_values(task: Task, y: Array, scores: Array, scratch: Array, out: Array) -> None:
    """Fill in each row's multinomial log loss. `scratch` is (threads, 2, _BLOCK)."""
    start, stop = span(task, len(y))
    top, excess = scratch[task.worker, 0], scratch[task.worker, 1]
    for first in range(start, stop, _BLOCK):
        size, labels, losses = smaller(_BLOCK, stop - first), y[first:], out[first:]
        _find_tops(scores, first, size, top)
        for row in range(size):
            excess[row], losses[row] = 0.0, top[row] - scores[np.uint32(labels[row]), first + row]
        # The exponentials' sum less one, which is precise however sure a right answer is.
        for output in range(len(scores)):
            logits = scores[output, first:]
            for row in range(size):
                excess[row] += exp(logits[row] - top[row]) - (1.0 if labels[row] == output else 0.0)
                interleave()
        for row in range(size):
            losses[row] += log1p(excess[row])


def _row_losses(values: Kernel, data: Dataset, scores: Array, *scratch: Array) -> Array:
    """Run a kernel that fills (rows,) from `y`, (rows,), and `scores`, (outputs, rows)."""
    out = np.empty(len(data.y))
    job = values(np.ascontiguousarray(data.y), np.ascontiguousarray(scores), *scratch, out)
    data.parallel.run(job, data.parallel.tasks_for(scores.size))
    return out


@kernel
def _softmax(
    task: Task,
    y: Array,
    weight: Array | None,
    scores: Array,
    scratch: Array,
    gradient: Array,
    hessian: Array | None,
) -> None:
    """Fill in the gradient and diagonal Hessian of the multinomial log loss.

    The arrays are those of `run_kernel`. scratch: (threads, 3, _BLOCK), for each row of a block its
    top score, how many classes have it, and the sum of the others' exponentials.
    """
    start, stop = span(task, scores.shape[1])
    mine = scratch[task.worker]
    top, ties, rest = mine[_TOP], mine[_TIES], mine[_REST]
    for first in range(start, stop, _BLOCK):
        size = smaller(_BLOCK, stop - first)
        _find_tops(scores, first, size, top)
        for row in range(size):
            ties[row] = rest[row] = 0.0
        # The leaders are summed apart from the rest, so that 1 - p needs no cancellation.
        for output in range(len(scores)):
            logits, out = scores[output, first:], gradient[output, first:]
            for row in range(size):
                out[row] = share = exp(logits[row] - top[row])
                ties[row] += 1.0 if share == 1 else 0.0
                rest[row] += 0.0 if share == 1 else share
                interleave()
        for row in range(size):
            top[row] = 1 / (ties[row] + rest[row])
        labels = y[0, first:]
        for output in range(len(scores)):
            out = gradient[output, first:]
            for row in range(size):
                at = np.uint64(first + row)
                scale = 1.0 if weight is None else weight[at]
                probability = out[row] * top[row]
                against = ((ties[row] - out[row]) + rest[row]) * top[row]
                out[row] = (-against if labels[row] == output else probability) * scale
                if hessian is not None:
                    hessian[output, at] = probability * against * scale


def class_shares(data: Dataset, classes: int) -> Array:
    """Return each class's share of the weight."""
    weights = data.parallel.sum(data.row_weights, data.y.astype(np.uint16), classes)
    return np.where(weights > 0, weights / weights.sum(), _ABSENT)


class Logistic(NewtonLeaves):
    """The log loss of two classes (Bernoulli deviance). The score is the whole log-odds."""

    name = metric = "log_loss"
    link = "logit"
    largest_step = _LARGEST_STEP

    def values(self, data: Dataset, scores: Array) -> Array:
        return _row_losses(_logistic_values, data, scores)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_logistic, data, scores, gradient, hessian)

    def start(self, data: Dataset, scores: Array) -> Array:
        if data.offset is not None:
            return super().start(data, scores)
        return np.diff(portable.log(class_shares(data, 2)))


class Exponential(NewtonLeaves):
    """AdaBoost's loss, exp(-yF), for two classes. The score is half the log-odds."""

    name = "exponential"
    link = "half_logit"

    def values(self, data: Dataset, scores: Array) -> Array:
        return portable.exp(np.minimum((1 - 2 * data.y) * scores[0], 200))

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        weighted = data.weigh(self.values(data, scores))
        np.multiply(weighted, 1 - 2 * data.y, out=gradient[0])
        if hessian is not None:
            hessian[0] = weighted

    def start(self, data: Dataset, scores: Array) -> Array:
        sums = data.parallel.sum(data.weigh(self.values(data, scores)), data.y.astype(np.uint16), 2)
        return np.diff(portable.log(np.where(sums > 0, sums, _ABSENT))) / 2


class Softmax(NewtonLeaves):
    """The multinomial log loss (cross-entropy), with a score for each class."""

    name = metric = "log_loss"
    link = "softmax"
    largest_step = _LARGEST_STEP

    def __init__(self, classes: int) -> None:
        self.classes, self.newton_factor = classes, (classes - 1) / classes

    def prepare(self, data: Dataset) -> int:
        self._scratch = aligned((data.parallel.threads, 3, _BLOCK), np.float64)
        return self.classes

    def values(self, data: Dataset, scores: Array) -> Array:
        scratch = np.empty((data.parallel.threads, 2, _BLOCK))
        return _row_losses(_softmax_values, data, scores, scratch)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_softmax, data, scores, self._scratch, gradient, hessian)

    def start(self, data: Dataset, scores: Array) -> Array:
        shares = class_shares(data, self.classes)
        start, gradient = portable.log(shares), np.empty_like(scores)
        # With offsets there is no formula: scale each class until it is predicted in its share.
        for _ in range(0 if data.offset is None else 200):
            self.derivatives(data, scores + start[:, None], gradient, None)
            excess = data.parallel.sum(gradient) / data.total_weight / shares
            start -= portable.log1p(np.maximum(excess, -0.999))
            if np.abs(excess).max() < 1e-12:
                break
        return start - start.mean()
