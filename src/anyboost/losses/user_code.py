"""Calls a `Loss` or a function, and checks its answers and its derivatives."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anyboost.losses.distributions import DISTRIBUTIONS
from anyboost.losses.links import LINKS
from anyboost.losses.protocol import Loss
from anyboost.utils.arrays import Array

_STEP = 1e-5
_MOST_COUPLED_ROWS = 200  # each is moved alone, so the work grows as their square


class LossRows(NamedTuple):
    """A set of rows, as a loss takes them."""

    y: Array  # (rows,) or (rows, columns)
    weight: Array  # (rows,)
    prepared: Any  # what `prepare_targets` made, or None


class UserCode:
    """A user's loss, whether class or function, with its answers checked.

    A bad answer raises FloatingPointError, to which the caller adds the round.
    """

    def __init__(self, loss: object) -> None:
        if isinstance(loss, type):
            raise ValueError(f"loss is a class: pass {loss.__name__}() instead")
        self.name = getattr(loss, "__name__", type(loss).__name__)
        self.link = getattr(loss, "link", None)
        self.metric = getattr(loss, "default_metric", Loss.default_metric)
        self.largest_step = getattr(loss, "largest_step", None)
        if self.largest_step is not None and not self.largest_step > 0:
            raise ValueError(f"the loss {self.name} must have a positive largest_step, or None")
        self.couples_rows = bool(getattr(loss, "couples_rows", False))
        self.outputs, self.y_columns = (self._count(loss, n) for n in ("n_outputs", "y_columns"))
        if self.outputs is None and isinstance(self.link, tuple | list):
            self.outputs = len(self.link)
        if isinstance(self.link, str) and self.link in DISTRIBUTIONS:
            self.outputs = len(DISTRIBUTIONS[self.link].output_links)
        self.outputs = self.outputs or (self.y_columns and 1)
        self.constant_outputs = list(getattr(loss, "constant_outputs", ()))
        self.invalid_targets = _method(loss, "invalid_targets")
        self._value, self._gradient = _method(loss, "value"), _method(loss, "gradient")
        self._start = _method(loss, "initial_scores")
        self._prepare = _method(loss, "prepare_targets")
        information = _method(loss, "fisher_information")
        self._hessian = information or _method(loss, "hessian")
        self._function = _method(loss, "derivatives")
        if not (self._value or self._gradient or self._function):
            if not callable(loss):
                raise ValueError(f"the loss {self.name} must define value, gradient or both")
            self._function = loss
        self.has_value, self.has_start = bool(self._value), bool(self._start)
        self.has_gradient = bool(self._gradient or self._function)
        self.has_information = bool(information)
        if self.couples_rows and not self.has_gradient:
            raise ValueError(f"the loss {self.name} couples rows, so it must define gradient")

    def rows(self, y: Array, weight: Array | None) -> LossRows:
        prepared = self._prepare(y.copy()) if self._prepare else None
        return LossRows(y, np.ones(len(y)) if weight is None else weight, prepared)

    def initial_scores(self, y: Array, weight: Array, outputs: int) -> Array:
        with np.errstate(all="ignore"):
            start = np.ravel(self._start(y, weight)).astype(np.float64)
        if len(start) != outputs or not np.isfinite(start).all():
            raise FloatingPointError(
                f"its initial_scores are {start.tolist()}, but must be a finite number for each "
                f"of its {outputs} outputs"
            )
        return start

    def value(self, rows: LossRows, score: Array) -> Array:
        """Return each row's loss; if rows are coupled, its part of the weighted total."""
        losses = self.terms(rows, score)
        return losses.sum(axis=1) if losses.ndim == 2 else losses

    def terms(self, rows: LossRows, score: Array) -> Array:
        """Return the loss as the code gives it: for each row, or for each row and output."""
        losses = self._call(self._value, rows, score)
        if self.couples_rows and isinstance(losses, float):
            losses = np.full(len(score), losses / len(score))
        shape = score.shape if np.shape(losses) == score.shape else score.shape[:1]
        return _checked(losses, "value", shape, rows.y, score)

    def derivatives(self, rows: LossRows, score: Array, second: bool) -> tuple[Array, Array | None]:
        """Return the gradient and, if `second` and there is one, the Hessian or information."""
        hessian = None
        if self._function is not None:
            gradient = self._call(self._function, rows, score)
            if isinstance(gradient, tuple | list) and len(gradient) == 2 and np.ndim(gradient[0]):
                gradient, hessian = gradient
        else:
            if self._gradient is None:
                gradient = sum(differences(lambda moved: self.value(rows, moved), score)) / 2
            else:
                gradient = self._call(self._gradient, rows, score)
            hessian = self._call(self._hessian, rows, score) if second and self._hessian else None
        gradient = _checked(gradient, "gradient", score.shape, rows.y, score)
        if hessian is None or not second:
            return gradient, None
        if not isinstance(hessian, tuple) and np.ndim(hessian) == 0:
            hessian = np.full(score.shape, hessian)
        what = "Fisher information" if self.has_information else "Hessian"
        return gradient, _checked(hessian, what, score.shape, rows.y, score)

    def gradient(self, rows: LossRows, score: Array) -> Array:
        return self.derivatives(rows, score, False)[0]

    def _call(self, function: Any, rows: LossRows, score: Array) -> Any:
        y = rows.prepared if self._prepare else rows.y.copy("K")
        weights = [rows.weight.copy()] if self.couples_rows else []
        with np.errstate(all="ignore"):  # what matters of an overflow shows in the answer
            return function(y, score.copy("K"), *weights)

    def _count(self, loss: object, name: str) -> int | None:
        count = getattr(loss, name, None)
        if count is not None and not (isinstance(count, Integral) and int(count) > 0):
            raise ValueError(f"the loss {self.name} has {name}={count!r}: use a number from 1 up")
        return None if count is None else int(count)


def _method(loss: object, name: str) -> Any:
    """Return the loss's own method of that name, or None."""
    method = getattr(loss, name, None)
    inherited = getattr(method, "__func__", None) is getattr(Loss, name)
    return method if callable(method) and not inherited else None


def _checked(answer: object, what: str, shape: tuple[int, ...], y: Array, score: Array) -> Array:
    try:
        if isinstance(answer, tuple) and shape[1:] == (len(answer),):
            array = np.empty(shape, order="F")
            for output, part in enumerate(answer):
                array[:, output] = part
        else:
            array = np.asarray(answer, np.float64)
    except (TypeError, ValueError) as error:
        raise FloatingPointError(f"its {what} is not an array of numbers ({error})") from error
    if array.shape != shape:
        fault = "is None" if answer is None else f"has the shape {array.shape}"
        raise FloatingPointError(f"its {what} {fault}, but must have the shape {shape}")
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0])
        kind = "NaN" if np.isnan(array[place]) else "infinite"
        raise FloatingPointError(
            f"its {what} is {kind} where y is {y[place[0]]} and the score is {score[place[0]]}"
        )
    return array


def differences(function: Callable[[Array], Array], score: Array) -> list[Array]:
    """Return backward and forward finite differences of a function of each row's scores."""
    scores, here = score.reshape(len(score), -1), function(score)
    slopes = [np.empty(scores.shape), np.empty(scores.shape)]
    for out, sign in zip(slopes, (-1, 1), strict=True):
        for output in range(scores.shape[1]):
            moved = scores.copy()
            moved[:, output] += sign * _STEP * (1 + np.abs(moved[:, output]) / 100)
            change = function(moved.reshape(score.shape)) - here
            change = change if change.ndim == 1 else change[:, output]
            out[:, output] = change / (moved[:, output] - scores[:, output])
    return [out.reshape(score.shape) for out in slopes]


def check_derivatives(
    loss: object, y: ArrayLike, score: ArrayLike | None = None, *, tolerance: float = 1e-4
) -> None:
    """Check a custom loss's gradient and Hessian against finite differences.

    At a kink, anything between the slopes on its two sides passes. Fisher information is an
    expectation, so it is not checked. A loss that couples rows gets the first 200, with weights.

    Parameters
    ----------
    loss : Loss or callable
        It must give at least two of value, gradient and Hessian.
    y : array-like
        Targets, as the loss takes them.
    score : array-like, optional
        Raw scores. By default they are random, about the loss's initial scores if it has any.
    tolerance : float, default 1e-4
        The relative difference that is allowed.

    Raises
    ------
    ValueError
        If a derivative is wrong. The message gives the first such row.
    """
    code, y, random = UserCode(loss), np.asarray(y), np.random.default_rng(0)
    try:
        score = _random_scores(code, y, random) if score is None else np.asarray(score, np.float64)
        if code.couples_rows:
            y, score = y[:_MOST_COUPLED_ROWS], score[:_MOST_COUPLED_ROWS]
        rows = code.rows(y, random.uniform(0.5, 2, len(y)))
        gradient, hessian = code.derivatives(rows, score, True)
        slopes, checks = partial(_slopes, score=score, is_coupled=code.couples_rows), {}
        if code.has_value and code.has_gradient:
            checks["gradient"] = gradient, slopes(partial(code.value, rows), of_total=True)
        if hessian is not None and not code.has_information:
            checks["Hessian"] = hessian, slopes(partial(code.gradient, rows), of_total=False)
    except FloatingPointError as error:
        raise ValueError(f"the loss {code.name} failed: {error}") from error
    if not checks:
        problem = "needs two of value, gradient and Hessian to compare"
        raise ValueError(f"the loss {code.name} {problem}")
    for what, (claimed, (below, above)) in checks.items():
        middle = (below + above) / 2
        room = np.abs(above - below) / 2 + tolerance * (np.abs(middle) + np.abs(middle).mean(0))
        if (wrong := np.abs(claimed - middle) > room).any():
            place = tuple(np.argwhere(wrong)[0])
            raise ValueError(
                f"the {what} of the loss {code.name} is wrong in {wrong.sum():,} of {wrong.size:,} "
                f"places: where y is {y[place[0]]} and the score is {score[place]:.6g} it gives "
                f"{claimed[place]:.6g}, but the slope is {middle[place]:.6g}"
            )


def _random_scores(code: UserCode, y: Array, random: np.random.Generator) -> Array:
    outputs = code.outputs or (y.shape[1] if y.ndim == 2 else 1)
    if isinstance(code.link, str) and code.link in LINKS and LINKS[code.link].is_multinomial:
        outputs = int(y.max()) + 1
    score = random.normal(size=(len(y), outputs))
    if code.has_start:
        score += code.initial_scores(y, np.ones(len(y)), outputs)
    return score[:, 0] if outputs == 1 else score


def _slopes(
    function: Callable[[Array], Array], *, score: Array, is_coupled: bool, of_total: bool
) -> list[Array]:
    """Take finite differences. Coupled scores count as those of one row, so each moves alone."""
    if not is_coupled:
        return differences(function, score)

    def of_one_row(row: Array) -> Array:
        answer = function(row.reshape(score.shape))
        return np.array([answer.sum() if of_total else answer.ravel()])

    return [side.reshape(score.shape) for side in differences(of_one_row, score.reshape(1, -1))]
