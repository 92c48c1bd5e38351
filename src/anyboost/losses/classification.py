"""Losses of class labels, which are numbered from zero."""

from dataclasses import dataclass

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import NewtonLeaves, run_kernel
from anyboost.runtime.arrays import Array, aligned
from anyboost.runtime.exponential import exp
from anyboost.runtime.intrinsics import interleave, larger, smaller
from anyboost.runtime.kernel import Task, kernel, span

_BLOCK = 256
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
    start, stop = span(task, scores.shape[1])
    labels, own, out = y[0, start:stop], scores[0, start:stop], gradient[0, start:stop]
    for row in range(len(out)):
        at, sign = np.uint64(start + row), 2 * labels[row] - 1
        odds = exp(sign * own[row])
        wrong = 1 / (1 + odds)
        weighted = wrong if weight is None else wrong * weight[at]
        out[row] = -sign * weighted
        if hessian is not None:
            hessian[0, at] = weighted * (odds * wrong)
        interleave()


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
    start, stop = span(task, scores.shape[1])
    top, ties, rest = scratch[task.worker, 0], scratch[task.worker, 1], scratch[task.worker, 2]
    for first in range(start, stop, _BLOCK):
        size = smaller(_BLOCK, stop - first)
        for row in range(size):
            top[row], ties[row], rest[row] = -np.inf, 0.0, 0.0
        for line in range(len(scores)):
            own = scores[line, first:]
            for row in range(size):
                # Adding zero avoids a masked store, which is slow on AMD processors.
                top[row] = larger(top[row], own[row]) + 0.0
        # The leaders are summed apart from the rest, so that 1 - p needs no cancellation.
        for line in range(len(scores)):
            own, out = scores[line, first:], gradient[line, first:]
            for row in range(size):
                out[row] = share = exp(own[row] - top[row])
                ties[row] += 1.0 if share == 1 else 0.0
                rest[row] += 0.0 if share == 1 else share
                interleave()
        for row in range(size):
            top[row] = 1 / (ties[row] + rest[row])
        labels = y[0, first:]
        for line in range(len(scores)):
            out = gradient[line, first:]
            for row in range(size):
                at = np.uint64(first + row)
                scale = 1.0 if weight is None else weight[at]
                chance = out[row] * top[row]
                against = ((ties[row] - out[row]) + rest[row]) * top[row]
                out[row] = (-against if labels[row] == line else chance) * scale
                if hessian is not None:
                    hessian[line, at] = chance * against * scale


def class_shares(data: Dataset, classes: int) -> Array:
    weights = data.team.sum(data.weigh(np.ones(len(data))), data.y.astype(np.uint16), classes)
    return np.where(weights > 0, weights / weights.sum(), _ABSENT)


@dataclass
class Logistic(NewtonLeaves):
    """For two classes. The score is the whole log-odds."""

    name = metric = "log_loss"
    is_log_loss = True
    link = "logit"
    largest_step = _LARGEST_STEP

    def values(self, data: Dataset, scores: Array) -> Array:
        against = (1 - 2 * data.y) * scores[0]
        return np.log1p(np.exp(-np.abs(against))) + np.maximum(against, 0)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_logistic, data, scores, gradient, hessian)

    def start(self, data: Dataset, scores: Array) -> Array:
        if data.offset is not None:
            return super().start(data, scores)
        return np.diff(np.log(class_shares(data, 2)))


@dataclass
class Exponential(NewtonLeaves):
    """exp(-yF), for two classes. The score is half the log-odds."""

    name = "exponential"
    link = "half_logit"

    def values(self, data: Dataset, scores: Array) -> Array:
        return np.exp(np.minimum((1 - 2 * data.y) * scores[0], 200))

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        weighted = data.weigh(self.values(data, scores))
        np.multiply(weighted, 1 - 2 * data.y, out=gradient[0])
        if hessian is not None:
            hessian[0] = weighted

    def start(self, data: Dataset, scores: Array) -> Array:
        sums = data.team.sum(data.weigh(self.values(data, scores)), data.y.astype(np.uint16), 2)
        return np.diff(np.log(np.where(sums > 0, sums, _ABSENT))) / 2


@dataclass
class Softmax(NewtonLeaves):
    """For any number of classes, with a score for each."""

    classes: int
    name = metric = "log_loss"
    is_log_loss = True
    link = "softmax"
    largest_step = _LARGEST_STEP

    def prepare(self, data: Dataset) -> int:
        self.newton_factor = (self.classes - 1) / self.classes
        self._scratch = aligned((data.team.threads, 3, _BLOCK), np.float64)
        return self.classes

    def values(self, data: Dataset, scores: Array) -> Array:
        true = data.y.astype(np.intp), np.arange(len(data))
        leads = scores - scores[true]
        top = leads.max(axis=0)
        others = np.exp(np.subtract(leads, top, out=leads), out=leads)
        others[true] = 0
        return top + np.log1p(others.sum(axis=0) + np.expm1(-top))

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        run_kernel(_softmax, data, scores, self._scratch, gradient, hessian)

    def start(self, data: Dataset, scores: Array) -> Array:
        shares = class_shares(data, self.classes)
        start, gradient = np.log(shares), np.empty_like(scores)
        # With offsets there is no formula: scale each class until it is predicted in its share.
        for _ in range(0 if data.offset is None else 200):
            self.derivatives(data, scores + start[:, None], gradient, None)
            excess = data.team.sum(gradient) / data.total_weight / shares
            start -= np.log1p(np.maximum(excess, -0.999))
            if np.abs(excess).max() < 1e-12:
                break
        return start - start.mean()
