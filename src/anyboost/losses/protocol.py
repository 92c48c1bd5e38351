"""Losses that users write, as classes or as functions, and the check of their derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anyboost.runtime.arrays import Array

_STEP = 1e-5


class Loss:
    """Subclass this, or imitate it, and pass an instance as `loss=`.

    Each method takes targets and raw scores and answers row by row, without weights. `y` holds
    numbers, or positions in `classes_`. `score` is shaped (rows,), or (rows, outputs) for several
    targets or more than two classes. Define `value`, `gradient` or both: the one that is missing
    is found numerically. `hessian` is optional, and allows Newton steps.
    """

    link: str | None = None
    """How a raw score becomes a prediction: for a regressor "identity" (the default), "log" or
    "logit"; for a classifier "logit" (the default), "half_logit" or "softmax"."""

    def value(self, y: Array, score: Array) -> Array:
        """Each row's loss."""
        raise NotImplementedError

    def gradient(self, y: Array, score: Array) -> Array:
        """The loss's derivative by the score, shaped like the score."""
        raise NotImplementedError

    def hessian(self, y: Array, score: Array) -> Array:
        """The second derivative by each score, shaped like the score."""
        raise NotImplementedError


def is_custom(loss: Any) -> bool:
    return callable(loss) or hasattr(loss, "gradient") or callable(getattr(loss, "value", None))


class UserCode:
    """A user's loss in one form. A wrong answer raises FloatingPointError, for the loop to date."""

    def __init__(self, loss: Any) -> None:
        if isinstance(loss, type):
            raise ValueError(f"loss is a class: pass {loss.__name__}() instead")
        self.name = getattr(loss, "__name__", type(loss).__name__)
        self.link = getattr(loss, "link", None)
        self._value, self._gradient, self._hessian = (
            _method(loss, name) for name in ("value", "gradient", "hessian")
        )
        self._function = None
        if self._value is None and self._gradient is None:
            if not callable(loss):
                raise ValueError(f"the loss {self.name} must define value, gradient or both")
            self._function = loss
        self.has_value, self.has_gradient = (
            bool(self._value),
            bool(self._gradient or not self._value),
        )

    def value(self, y: Array, score: Array) -> Array:
        found = _call(self._value, y, score)
        if score.ndim == 2 and np.shape(found) == score.shape:
            return _checked(found, "value", score.shape, y, score).sum(axis=1)
        return _checked(found, "value", score.shape[:1], y, score)

    def derivatives(self, y: Array, score: Array, second: bool) -> tuple[Array, Array | None]:
        """The gradient and, if it is asked for and there is one, the Hessian."""
        hessian = None
        if self._function is not None:
            gradient = _call(self._function, y, score)
            if isinstance(gradient, tuple | list) and len(gradient) == 2 and np.ndim(gradient[0]):
                gradient, hessian = gradient
        else:
            if self._gradient is None:
                gradient = sum(differences(self.value, y, score)) / 2
            else:
                gradient = _call(self._gradient, y, score)
            hessian = _call(self._hessian, y, score) if second and self._hessian else None
        gradient = _checked(gradient, "gradient", score.shape, y, score)
        if hessian is None or not second:
            return gradient, None
        hessian = np.full(score.shape, hessian) if np.ndim(hessian) == 0 else hessian
        return gradient, _checked(hessian, "Hessian", score.shape, y, score)

    def gradient(self, y: Array, score: Array) -> Array:
        return self.derivatives(y, score, False)[0]


def _method(loss: Any, name: str) -> Any:
    method = getattr(loss, name, None)
    inherited = getattr(method, "__func__", None) is getattr(Loss, name)
    return method if callable(method) and not inherited else None


def _call(function: Any, y: Array, score: Array) -> Any:
    with np.errstate(all="ignore"):  # what matters of an overflow shows in the answer
        return function(y.copy(), score.copy())


def _checked(found: Any, what: str, shape: tuple[int, ...], y: Array, score: Array) -> Array:
    try:
        array = np.asarray(found, np.float64)
    except (TypeError, ValueError) as error:
        raise FloatingPointError(f"its {what} is not an array of numbers ({error})") from error
    if array.shape != shape:
        given = "is None" if found is None else f"has the shape {array.shape}"
        raise FloatingPointError(f"its {what} {given}, but must have the shape {shape}")
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0])
        kind = "NaN" if np.isnan(array[place]) else "infinite"
        raise FloatingPointError(
            f"its {what} is {kind} where y is {y[place[0]]} and the score is {score[place[0]]}"
        )
    return array


def differences(function: Callable[[Array, Array], Array], y: Array, score: Array) -> list[Array]:
    """The slopes of a function just below and just above each score."""
    scores, here = score.reshape(len(score), -1), function(y, score)
    slopes = [np.empty(scores.shape), np.empty(scores.shape)]
    for out, sign in zip(slopes, (-1, 1), strict=True):
        for line in range(scores.shape[1]):
            moved = scores.copy()
            moved[:, line] += sign * _STEP * (1 + np.abs(moved[:, line]) / 100)
            change = function(y, moved.reshape(score.shape)) - here
            change = change if change.ndim == 1 else change[:, line]
            out[:, line] = change / (moved[:, line] - scores[:, line])
    return [out.reshape(score.shape) for out in slopes]


def check_derivatives(loss: Any, y: Any, score: Any = None, *, tolerance: float = 1e-4) -> None:
    """Raise ValueError unless the gradient is the value's slope, and the Hessian the gradient's.

    `score` defaults to random scores, with a column for each class if the link is "softmax". At
    a kink, anything between the slopes on its two sides passes.
    """
    code, y = UserCode(loss), np.asarray(y)
    if score is None:
        shape = (len(y), int(y.max()) + 1) if code.link == "softmax" else y.shape
        score = np.random.default_rng(0).normal(size=shape)
    score = np.asarray(score, np.float64)
    try:
        gradient, hessian = code.derivatives(y, score, True)
        checks = {}
        if code.has_value and code.has_gradient:
            checks["gradient"] = gradient, differences(code.value, y, score)
        if hessian is not None:
            checks["Hessian"] = hessian, differences(code.gradient, y, score)
    except FloatingPointError as error:
        raise ValueError(f"the loss {code.name} failed: {error}") from error
    if not checks:
        raise ValueError(
            f"the loss {code.name} needs two of value, gradient and Hessian to compare"
        )
    for what, (given, (below, above)) in checks.items():
        middle = (below + above) / 2
        room = np.abs(above - below) / 2 + tolerance * (np.abs(middle) + np.abs(middle).mean())
        if (wrong := np.abs(given - middle) > room).any():
            place = tuple(np.argwhere(wrong)[0])
            raise ValueError(
                f"the {what} of the loss {code.name} is wrong in {wrong.sum():,} of {wrong.size:,} "
                f"places: where y is {y[place[0]]} and the score is {score[place]:.6g} it gives "
                f"{given[place]:.6g}, but the slope is {middle[place]:.6g}"
            )
