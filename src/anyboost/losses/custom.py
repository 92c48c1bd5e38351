"""Adapts a function or a `Loss` to the loop's `Objective`."""

import contextlib
from collections import deque

import numpy as np

from anyboost.data.table import Dataset
from anyboost.data.targets import reject
from anyboost.losses.base import Leaves, NewtonLeaves, Objective
from anyboost.losses.classification import Logistic, class_shares
from anyboost.losses.distributions import DISTRIBUTIONS
from anyboost.losses.links import LINKS, link_of_parameters
from anyboost.losses.user_code import LossRows, UserCode
from anyboost.parallel import portable
from anyboost.parallel.random import uniforms
from anyboost.utils.arrays import Array

_REGRESSION_LINKS = {"identity": "identity", "log": "log", "logit": "sigmoid"}
_REACH = 30.0  # of a search on a log or logit scale, where the minimum may lie at infinity
_MOST_STARTING_ROWS = 100_000
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
_LARGEST_ROW_STEP = 2.0  # of one row, on a log or logit scale
_MOST_INFORMATION = 1000.0  # of one row, over that of a typical row
_SAMPLE_ROWS = 1000  # that show what is typical


class CustomLoss(NewtonLeaves):
    """A loss of the public protocol, with its start and its value found numerically if need be.

    `classes` is None for a regressor, and 0 for many labels. A built-in loss has a `name`.
    """

    reach: Array

    def __init__(self, loss: object, classes: int | None = None, name: str | None = None) -> None:
        self._code = code = UserCode(loss)
        self._classes, self._rounds, self._sets = classes, 0, deque[tuple[Array, LossRows]]([], 8)
        self.name, self.metric = name or f"custom {code.name}", code.metric
        self.couples_rows = code.couples_rows
        self.link = self._regression_link() if classes is None else self._class_link(classes)
        self._link, self._prepared = LINKS[self.link], np.empty(0)
        self.outputs = len(self._link.parts) or None
        if classes and self._link.is_multinomial:
            self.outputs, self.newton_factor = classes, 1 - 1 / classes
        elif classes:
            self.outputs = classes - 1
        if not set(code.constant_outputs) <= set(range(1, self.outputs or 1)):
            raise ValueError(f"the {self.name} loss lacks its constant_outputs, or lists the first")
        self.curvature = "safe" if code.largest_step else "unsafe"
        if code.has_information:
            self.curvature = "weights"

    def check(self, y: Array, rows: Array | None) -> None:
        columns, needed = y.shape[1] if y.ndim == 2 else 1, self._code.y_columns
        if needed not in (None, columns):
            raise ValueError(f"y has {columns} columns, but the {self.name} loss takes {needed}")
        if self._code.invalid_targets:
            for reason, is_bad in self._code.invalid_targets(self._as_given(y).copy()).items():
                reject(np.asarray(is_bad, bool), y, "y", reason, rows)

    def prepare(self, data: Dataset) -> int:
        outputs = self.outputs or super().prepare(data)
        if data.y is self._prepared:
            return outputs
        if self.couples_rows and data.parallel.sharded:
            raise ValueError(
                f"the {self.name} loss couples rows, so it needs them all on one machine: use the "
                "estimator of anyboost, not of anyboost.dask"
            )
        links = [LINKS[part] for part in self._link.parts] or [self._link] * outputs
        self._is_linear = np.array([link.is_identity for link in links])
        self.largest_step, self.reach = Logistic.largest_step, np.full(outputs, _REACH)
        if self._code.largest_step:
            self.largest_step = self._code.largest_step
        elif self._is_linear.any():
            peaks = data.parallel.peaks(np.vstack([data.y, data.offsets(outputs)]))
            self.largest_step = self.reach[self._is_linear] = 4 * float(peaks.max()) + _REACH
        if self._code.has_information:
            self.largest_step = np.inf  # each row's is bounded
            self.score_units = np.ones(outputs)
        try:
            self._initial = self._initial_scores(data, outputs)
            scores = data.offsets(outputs)
            if self._code.has_start:
                scores += self._guess(data, scores)[:, None]
            _, hessian = self._code.derivatives(*self._view(data, scores), True)
        except FloatingPointError as error:
            raise self._failure("before round 1", error) from error
        self._prepared = data.y
        if hessian is None:
            self.curvature = "none"
            if self.couples_rows:  # a leaf's best value depends on the other leaves'
                self.default_step = "line_search"
        return outputs

    def refresh(self, data: Dataset, scores: Array) -> None:
        self._rounds += 1

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        first, second = self._code.derivatives(*self._view(data, scores), hessian is not None)
        gradient[:] = first.T
        if hessian is not None:
            if second is None:
                raise FloatingPointError("it gave a Hessian at first, and now gives none")
            # Where the loss is concave, a Newton step by the signed Hessian would go uphill.
            np.abs(second.T, out=hessian)
        both = [gradient] if hessian is None else [gradient, hessian]
        for values in both if self.couples_rows and data.weight is not None else ():
            values /= data.weight  # which the loss has applied
        if constants := self._code.constant_outputs:
            for values in both:  # a learner finds nothing but a constant in rows that are all alike
                values[constants] = data.mean(values[constants])[:, None]
        if hessian is not None and self._code.has_information:
            self.score_units = _standardise(data, gradient, hessian, self._is_linear)
        for values in both if data.weight is not None else ():
            values *= data.weight

    def values(self, data: Dataset, scores: Array) -> Array:
        try:
            compute = self._code.value if self._code.has_value else self._integral
            losses = compute(*self._view(data, scores))
        except FloatingPointError as error:
            raise self._failure(f"in round {max(1, self._rounds)}", error) from error
        is_weighted = self.couples_rows and data.weight is not None
        return losses / data.weight if is_weighted else losses

    def output_means(self, data: Dataset, scores: Array) -> Array:
        return data.mean(self._code.terms(*self._view(data, scores)).T)

    def start(self, data: Dataset, scores: Array) -> Array:
        if self._code.has_start and data.offset is None:
            return self._initial.copy()
        start, root = self._guess(data, scores), Leaves.root(data)
        gradient = np.empty_like(scores)
        try:
            for output in list(range(len(scores))) * (1 if len(scores) == 1 else 5):
                moved = scores + start[:, None]
                self.derivatives(data, moved, gradient, None)
                slopes = gradient[output]
                slope, size = data.parallel.sum(np.stack([slopes, np.abs(slopes)]))
                if abs(slope) > 1e-10 * size:
                    step = self.search(data, moved, output, root)[0]
                    start[output] += step
                    if abs(step) >= self.reach[output] and self._is_linear[output]:
                        raise FloatingPointError("it falls without end")
        except FloatingPointError as error:
            advice = "The gradient must be the loss's derivative: score - y for squared error"
            raise self._failure("before round 1", f"{error}. {advice}") from error
        return start

    def leaf_values(self, data: Dataset, scores: Array, output: int, leaves: Leaves) -> Array:
        if not self.couples_rows:
            return Objective.leaf_values(self, data, scores, output, leaves)
        if not self.has_hessian:
            raise FloatingPointError("it couples rows, so step='leaf_search' needs its Hessian")
        steps = super().leaf_values(data, scores, output, leaves)
        return steps if self.score_units is None else steps * self.score_units[output]

    def line_search(
        self, data: Dataset, scores: Array, direction: Array, selected: Array | None
    ) -> float:
        # A first trial that moves no score by more than one cannot overflow the user's code.
        peaks = data.parallel.peaks(direction)
        peak = float(peaks.max())
        if self._code.has_information and peak:  # a natural gradient has about the right size
            peak = float(peaks[~self._is_linear].max(initial=1))
        return super().line_search(data, scores, direction / peak, selected) / peak if peak else 0.0

    def _regression_link(self) -> str:
        code = self._code
        if isinstance(code.link, str) and code.link in DISTRIBUTIONS:
            return code.link
        names = code.link if isinstance(code.link, tuple | list) else [code.link or "identity"]
        parts = [self._known_link(name, _REGRESSION_LINKS, "a regressor") for name in names]
        if code.outputs is None:
            return parts[0]
        if len(parts) not in (1, code.outputs):
            raise ValueError(
                f"the {self.name} loss has {len(parts)} links for its {code.outputs} outputs"
            )
        return link_of_parameters(parts * (code.outputs // len(parts)))

    def _class_link(self, classes: int) -> str:
        names = ["logit", "half_logit"] * (classes == 2) + ["softmax"] + ["ordinal"] * (classes > 2)
        links, task = {name: name for name in names}, f"{classes} classes"
        if not classes:
            links, task = dict.fromkeys(["logit", "multi_logit"], "multi_logit"), "many labels"
        return self._known_link(self._code.link or next(iter(links)), links, task)

    def _known_link(self, name: object, links: dict[str, str], task: str) -> str:
        if not isinstance(name, str) or name not in links:
            raise ValueError(
                f"the {self.name} loss has link={self._code.link!r}, but {task} can have only "
                f"{' or '.join(map(repr, links))}"
            )
        return links[name]

    def _failure(self, when: str, error: Exception | str) -> ValueError:
        return ValueError(f"the {self.name} loss failed {when}: {error}")

    def _as_given(self, y: Array) -> Array:
        return y if self._classes is None else y.astype(np.int64)

    def _view(self, data: Dataset, scores: Array) -> tuple[LossRows, Array]:
        """Return the rows and scores as the user's code takes them."""
        rows = next((rows for y, rows in self._sets if y is data.y), None)
        if rows is None:
            rows = self._code.rows(self._as_given(data.y.T), data.weight)
            self._sets.append((data.y, rows))
        return rows, scores[0] if len(scores) == 1 else scores.T

    def _initial_scores(self, data: Dataset, outputs: int) -> Array:
        """Ask the loss for its start, on the same rows in the same order on any shards."""
        if not self._code.has_start:
            return np.zeros(outputs)
        kept = uniforms(data.keys, 0) < _MOST_STARTING_ROWS / data.total_rows
        sample = data.numbers()[kept], data.y.T[kept], data.row_weights[kept]
        numbers, y, weight = map(np.concatenate, zip(*data.parallel.allgather(sample), strict=True))
        order = np.argsort(numbers, kind="stable")
        return self._code.initial_scores(self._as_given(y[order]), weight[order], outputs)

    def _guess(self, data: Dataset, scores: Array) -> Array:
        """Guess where to search for the start: a loss that ignores outliers is flat far away."""
        if self._code.has_start:
            return self._initial - data.mean(scores)
        if self._classes:
            logs = portable.log(class_shares(data, self._classes))
            return logs - logs.mean() if self._link.is_multinomial else np.zeros(len(scores))
        guess, failed = np.zeros(len(scores)), True
        link = LINKS[self._link.parts[0]] if self._link.parts else self._link
        for output, y in enumerate(self._link.of_targets(np.atleast_2d(data.y))):
            if link.is_identity:
                guess[output] = data.parallel.quantiles(y - scores[output], 0.5, data.weight)[0]
            elif link.is_positive:
                guess[output] = portable.log(data.mean(np.abs(y)) or 1) - data.mean(scores[output])
        with contextlib.suppress(FloatingPointError):  # the code may apply a link of its own
            gradient = self._code.gradient(*self._view(data, scores + guess[:, None]))
            failed = bool(np.abs(gradient).max(initial=0) > 1e100)
        return 0 * guess if data.parallel.count(failed) else guess

    def _integral(self, rows: LossRows, score: Array) -> Array:
        """Find each row's loss, up to a constant, by quadrature of the gradient."""
        origin, y = np.zeros(score.shape) + self._initial, rows.y
        if self._link.is_identity and y.shape == score.shape and not self.couples_rows:
            # Begin at the target if the loss is least there, since that is where kinks are.
            with contextlib.suppress(FloatingPointError):
                near = 1e-6 * (1 + np.abs(y))
                below, above = (self._code.gradient(rows, y + step) for step in (-near, near))
                origin = np.where((below <= 0) & (above >= 0), y, origin)
        path = score - origin
        slopes = (self._code.gradient(rows, origin + path * (1 + node) / 2) for node in _NODES)
        total = sum(weight / 2 * slope for weight, slope in zip(_NODE_WEIGHTS, slopes, strict=True))
        return (total * path).sum(axis=tuple(range(1, score.ndim)))


def _standardise(data: Dataset, gradient: Array, information: Array, is_linear: Array) -> Array:
    """For Fisher scoring, change units in place so that a typical row's information is one.

    A penalty then counts in rows, and gains of different outputs can be added. Returns the units.
    gradient, information: (outputs, rows). is_linear: (outputs,), for those with no link.
    """
    sample = information.compress(data.sampled(_SAMPLE_ROWS), axis=1)
    logs = portable.log(np.where(sample > 0, sample, 1))
    # A geometric mean, as a few rows that are all but certain would rule any other.
    totals, counts = data.parallel.sum(np.vstack([logs, sample > 0])).reshape(2, -1)
    units = portable.exp(-totals / np.maximum(counts, 1) / 2)
    for slopes, weights, unit, is_free in zip(gradient, information, units, is_linear, strict=True):
        if not is_free:  # more information for an outlier shortens its step, but keeps the minimum
            np.maximum(weights, np.abs(slopes) / _LARGEST_ROW_STEP, out=weights)
        slopes *= unit
        weights *= unit * unit
        if is_free and weights.max(initial=0) > _MOST_INFORMATION:
            excess = np.maximum(weights / _MOST_INFORMATION, 1)
            slopes /= excess
            weights /= excess
    return units
