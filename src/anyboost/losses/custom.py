"""A user's loss as the loop's objective."""

import contextlib
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.classification import Logistic, class_shares
from anyboost.losses.protocol import UserCode
from anyboost.runtime.arrays import Array

_REGRESSION_LINKS = {"identity": "identity", "log": "log", "logit": "sigmoid"}
_REACH = 30.0  # of a search on a log or logit scale, where the minimum may lie at infinity
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)


class CustomLoss(Objective):
    """`classes` is None for a regressor."""

    trusted_hessian = False

    def __init__(self, loss: Any, classes: int | None = None) -> None:
        self._code, self._classes, self._rounds = UserCode(loss), classes, 0
        self.name = f"custom {self._code.name}"
        links = _REGRESSION_LINKS
        if classes is not None:
            links = {name: name for name in ["logit", "half_logit"] * (classes == 2) + ["softmax"]}
        link = self._code.link or next(iter(links))
        if not isinstance(link, str) or link not in links:
            task = "a regressor" if classes is None else f"{classes} classes"
            raise ValueError(
                f"the {self.name} loss has link={link!r}, but {task} can have only "
                f"{' or '.join(map(repr, links))}"
            )
        self.link = links[link]

    def prepare(self, data: Dataset) -> int:
        outputs = super().prepare(data)
        if self.link == "softmax" and self._classes:
            outputs, self.newton_factor = self._classes, 1 - 1 / self._classes
        self.largest_step, self.reach = Logistic.largest_step, _REACH
        if self.link == "identity":
            peaks = data.team.peaks(np.vstack([data.y, data.offsets(outputs)]))
            self.largest_step = self.reach = 4 * float(peaks.max()) + _REACH
        try:
            _, hessian = self._code.derivatives(*self._view(data, data.offsets(outputs)), True)
        except FloatingPointError as error:
            raise self._failure("before round 1", error) from error
        self.has_hessian = hessian is not None
        return outputs

    def refresh(self, data: Dataset, scores: Array) -> None:
        self._rounds += 1

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        first, second = self._code.derivatives(*self._view(data, scores), hessian is not None)
        gradient[:] = data.weigh(first.T)
        if hessian is not None:
            if second is None:
                raise FloatingPointError("it gave a Hessian at first, and now gives none")
            # Where the loss is concave, a Newton step by the signed Hessian would go uphill.
            hessian[:] = data.weigh(np.abs(second.T))

    def values(self, data: Dataset, scores: Array) -> Array:
        try:
            compute = self._code.value if self._code.has_value else self._integral
            return compute(*self._view(data, scores))
        except FloatingPointError as error:
            raise self._failure(f"in round {max(1, self._rounds)}", error) from error

    def start(self, data: Dataset, scores: Array) -> Array:
        start, everyone = self._guess(data, scores), np.zeros(len(data), np.uint16)
        gradient = np.empty_like(scores)
        try:
            for line in list(range(len(scores))) * (1 if len(scores) == 1 else 5):
                moved = scores + start[:, None]
                self.derivatives(data, moved, gradient, None)
                slope, size = data.team.sum(np.stack([gradient[line], np.abs(gradient[line])]))
                if abs(slope) > 1e-10 * size:
                    step = self.search(data, moved, line, everyone, 1, None)[0]
                    start[line] += step
                    if abs(step) >= self.reach and self.link == "identity":
                        raise FloatingPointError("it falls without end")
        except FloatingPointError as error:
            advice = "The gradient must be the loss's derivative: score - y for squared error"
            raise self._failure("before round 1", f"{error}. {advice}") from error
        return start

    def line_search(self, data: Dataset, scores: Array, direction: Array, selected: Any) -> float:
        # A first trial that moves no score by more than one cannot overflow the user's code.
        peak = float(data.team.peaks(direction).max())
        return super().line_search(data, scores, direction / peak, selected) / peak if peak else 0.0

    def _failure(self, when: str, error: Any) -> ValueError:
        return ValueError(f"the {self.name} loss failed {when}: {error}")

    def _view(self, data: Dataset, scores: Array) -> tuple[Array, Array]:
        """The targets and scores as the user's code takes them."""
        y = data.y.T if self._classes is None else data.y.astype(np.int64)
        return y, scores[0] if len(scores) == 1 else scores.T

    def _guess(self, data: Dataset, scores: Array) -> Array:
        """Where the search for the start begins: a loss that ignores outliers is flat far away."""
        if self._classes is not None:
            logs = np.log(class_shares(data, self._classes))
            return logs - logs.mean() if self.link == "softmax" else np.zeros(1)
        guess, failed = np.zeros(len(scores)), True
        if self.link == "identity":
            guess[:] = [data.team.quantiles(line, 0.5, data.weight)[0] for line in data.y - scores]
        elif self.link == "log":
            means = np.atleast_1d(data.mean(np.abs(data.y)))
            guess = np.log(np.where(means > 0, means, 1)) - data.mean(scores)
        with contextlib.suppress(FloatingPointError):  # the code may apply a link of its own
            found = self._code.gradient(*self._view(data, scores + guess[:, None]))
            failed = bool(np.abs(found).max(initial=0) > 1e100)
        return 0 * guess if data.team.count(failed) else guess

    def _integral(self, y: Array, score: Array) -> Array:
        """Each row's loss, up to a constant of its own, from the gradient alone."""
        origin = np.zeros(score.shape)
        if self.link == "identity":
            # Begin at the target if the loss is least there, since that is where kinks are.
            with contextlib.suppress(FloatingPointError):
                near = 1e-6 * (1 + np.abs(y))
                below, above = (self._code.gradient(y, y + step) for step in (-near, near))
                origin = np.where((below <= 0) & (above >= 0), y, 0.0)
        path = score - origin
        slopes = (self._code.gradient(y, origin + path * (1 + node) / 2) for node in _NODES)
        total = sum(weight / 2 * slope for weight, slope in zip(_NODE_WEIGHTS, slopes, strict=True))
        return (total * path).sum(axis=tuple(range(1, score.ndim)))
