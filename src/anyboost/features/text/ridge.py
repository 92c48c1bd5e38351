"""Ridge regression on a column's TF-IDF vectors, with cross-validated (out-of-fold) predictions.

The folds' models and that of all the rows are solved side by side, by conjugate gradients along a
path of falling penalties. Whatever is summed over rows is first rounded to a grid, so the sums are
exact, and the model is the same on any threads and shards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.corpus import TextCells
from anyboost.data.ngrams import Ngrams
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array

_FOLDS = 7
_MODELS = _FOLDS + 1  # the last has every row; eight doubles fill a cache line
_PENALTIES = tuple(3.0**power for power in range(3, -4, -1))
_ITERATIONS = 6  # for each penalty, from the solution for the one before
_LEAST_GAIN = 1e-3  # of the squared error, for the text to count, or the path to go on
_WEIGHT_BITS = 8


class Solution(NamedTuple):
    weights: Array  # of each term's presence, before the division by the text's norm
    out_of_fold: Array  # a prediction for each row


@dataclass
class TextRidge:
    """A text's vector has `scales[term] / norms[text]` for each of its terms."""

    data: Dataset
    cells: TextCells
    ngrams: Ngrams  # of the corpus, with terms numbered as `scales`
    scales: Array  # zero for a term that gets no weight
    norms: Array
    seed: int

    def __post_init__(self) -> None:
        draws = uniforms(self.data.split_keys, derive(self.seed, "text folds"))
        self._folds = (draws * _FOLDS).astype(np.int64)
        weights = self.data.weigh(np.full(len(self.data), 2.0**_WEIGHT_BITS))
        self._text_weights = self._sum_outside_folds(np.round(weights))

    def solve(self, residuals: Array) -> Solution:
        """Fit one number for each row. All weights are zero if the text says nothing of them."""
        data, places = self.data, self.cells.places
        amounts = data.weigh(residuals) / self.norms[places]
        grid = self._grid(amounts)
        goal = self._to_terms(self._sum_outside_folds(np.round(amounts * grid))) / grid
        # For each model: the coefficients, the texts' predictions, and what the goal still lacks.
        solution, fitted, lack = np.zeros_like(goal), np.zeros_like(self._text_weights), goal
        best = Solution(np.zeros(len(goal)), np.zeros(len(data)))
        least_error, last_error = data.mean(residuals**2) * (1 - _LEAST_GAIN), np.inf
        for penalty in _PENALTIES:
            if data.is_late():  # the best solution so far will do
                break
            self._descend(solution, fitted, lack, penalty)
            out_of_fold = fitted[places, self._folds]
            error = data.mean((residuals - out_of_fold) ** 2)
            if error < least_error:
                least_error, best = error, Solution(solution[:, -1] * self.scales, out_of_fold)
            if error >= last_error * (1 - _LEAST_GAIN):
                break
            last_error = error
        return best

    def _descend(self, solution: Array, fitted: Array, lack: Array, penalty: float) -> None:
        """Take some steps of conjugate gradients, which update all three arrays."""
        remainder = lack - penalty * solution
        direction, size = remainder.copy(), _dot(remainder, remainder)
        for _ in range(_ITERATIONS):
            change = self._to_texts(direction)
            amounts = change / self.norms[:, None]
            grid = self._grid(amounts[self._text_weights[:, -1] > 0])
            pushed = self._to_terms(np.round(amounts * grid) * self._text_weights)
            pushed /= grid * 2.0**_WEIGHT_BITS
            pushed += penalty * direction
            step = _ratio(size, _dot(direction, pushed))
            solution += step * direction
            fitted += step * change
            remainder -= step * pushed
            size, last_size = _dot(remainder, remainder), size
            direction *= _ratio(size, last_size)
            direction += remainder
        lack[:] = remainder + penalty * solution

    def _grid(self, amounts: Array) -> float:
        """Return the power of two that scales amounts so that their rounded sums are exact."""
        peak = self.data.parallel.allreduce_max(np.array([np.abs(amounts).max(initial=1e-100)]))
        bits = 50 - _WEIGHT_BITS - self.data.total_rows.bit_length()
        return float(np.ldexp(1.0, bits - np.frexp(peak[0])[1]))

    def _sum_outside_folds(self, values: Array) -> Array:
        """Sum over each text's rows that each model trains on, into (texts, models)."""
        slots, size = self.cells.places * _MODELS + self._folds, len(self.norms) * _MODELS
        inside = np.bincount(slots, values, size).astype(np.float64).reshape(-1, _MODELS)
        return inside.sum(axis=1, keepdims=True) - inside

    def _to_texts(self, coefficients: Array) -> Array:
        out = np.zeros((len(self.norms), _MODELS))
        job = _sum_by_text(self.ngrams, coefficients * self.scales[:, None], out)
        self.data.parallel.run_long(job, 2 * len(self.ngrams.terms))
        return out / self.norms[:, None]

    def _to_terms(self, amounts: Array) -> Array:
        parallel, size = self.data.parallel, len(self.scales) * _MODELS
        tasks = max(1, min(parallel.threads, len(self.ngrams.terms) // (2 * size)))
        out = np.zeros((tasks, len(self.scales), _MODELS))
        parallel.run(_sum_by_term(self.ngrams, amounts, out), tasks)
        return parallel.allreduce_sum(out.sum(axis=0)) * self.scales[:, None]


def _dot(left: Array, right: Array) -> Array:
    """Return each model's dot product. BLAS would sum in an order that depends on the machine."""
    return (left * right).sum(axis=0)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(_MODELS), where=bottom > 1e-200)


@inline
def _of_models(values: Array, row: int) -> tuple[float, ...]:
    line = values[np.uint32(row)]
    return line[0], line[1], line[2], line[3], line[4], line[5], line[6], line[7]


@kernel
def _sum_by_text(task: Task, ngrams: Ngrams, values: Array, out: Array) -> None:
    """Add to `out` (texts, models) the `values` (terms, models) of each text's terms."""
    start, stop = span(task, len(out))
    for text in range(start, stop):
        terms = ngrams.terms[ngrams.starts[text] : ngrams.starts[text + 1]]
        for place in range(len(terms)):
            add_vector(out, _MODELS * text, _of_models(values, terms[place]))


@kernel
def _sum_by_term(task: Task, ngrams: Ngrams, values: Array, out: Array) -> None:
    """Add to `out` (tasks, terms, models) the `values` (texts, models) of each term's texts."""
    start, stop = span(task, len(values))
    sums = out[task.number]
    for text in range(start, stop):
        terms = ngrams.terms[ngrams.starts[text] : ngrams.starts[text + 1]]
        amounts = _of_models(values, text)
        for place in range(len(terms)):
            add_vector(sums, _MODELS * np.int64(terms[place]), amounts)
