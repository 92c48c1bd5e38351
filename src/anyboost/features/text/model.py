"""A linear model of one column of free text: ridge regression on TF-IDF vectors of its n-grams.

The folds' models and that of all the rows are solved side by side, by conjugate gradients along a
path of falling penalties. Whatever is summed over rows is first rounded to a grid, so the sums are
exact, and the model is the same on any threads and shards.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from anyboost.data.ngrams import BUCKETS, HALF, Corpus, Ngrams, TextCells
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector, count_bits, larger, square_root
from anyboost.jit.kernel import Job, Task, inline, kernel, span
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array, ratio
from anyboost.utils.checks import require, require_array, within
from anyboost.utils.lazy import lazy

UNKNOWN = 2  # the first terms stand for any unknown word, and any unknown run of characters
_MOST_TERMS, _MOST_WEIGHTS = 1 << 17, 1 << 21
_WORD_EMPHASIS = 3  # a text has far fewer words than runs of characters
_LARGEST_WEIGHT = 2**11 - 1

_FOLDS = 7
_MODELS = _FOLDS + 1  # the last has every row; eight doubles fill a cache line
_PENALTIES = tuple(3.0**power for power in range(3, -4, -1))
_ITERATIONS = 6  # for each penalty, from the solution for the one before
_LEAST_GAIN = 1e-3  # of the squared error, for the text to count, or the path to go on
_WEIGHT_BITS = 8


@dataclass(frozen=True)
class TextModel:
    """A text's score is `units * (its terms' weights, summed) / sqrt(their scales², summed)`.

    The sums are of integers, and so are the same in any order.
    """

    buckets: Array  # int32, ascending: those of the known terms
    scales: Array  # int16, (terms,): inverse document frequencies
    weights: Array  # int16, (terms, scores)
    units: Array  # (scores,)
    errors: Array  # (scores,): mean squared errors on rows that were not learned from

    @lazy
    def terms(self) -> Array:
        """The term of each bucket."""
        terms = np.zeros(BUCKETS, np.int32)
        terms[HALF:] = 1
        terms[self.buckets] = np.arange(UNKNOWN, len(self.scales))
        return terms

    @lazy
    def _weights(self) -> "_Weights":
        is_known = np.zeros(BUCKETS, bool)
        is_known[self.buckets] = True
        words = np.packbits(is_known, bitorder="little").view("<i8")
        firsts = UNKNOWN + self.buckets.searchsorted(np.arange(0, BUCKETS, 64))
        return _Weights(np.column_stack([words, firsts]), self.scales, self.weights, self.units)

    def scores_and_norms(self, cells: TextCells, parallel: ParallelContext) -> tuple[Array, Array]:
        """Return the rows' scores, shaped (scores, rows), and their norms."""
        ngrams, out = cells.corpus.ngrams, np.empty((len(cells.places), len(self.units) + 1))
        job = _score(ngrams, cells.places, self._weights, out)
        parallel.run_long(job, 3 * out.size * len(ngrams.terms) // max(1, len(ngrams.lengths)))
        return out.T[:-1], out[:, -1]

    def scores(self, cells: TextCells, parallel: ParallelContext) -> Array:
        return self.scores_and_norms(cells, parallel)[0]

    def bind_text(self, ngrams: Ngrams, out: Array) -> Job:
        """Return a job that puts in `out` the scores and the norm of the first of some texts."""
        return _score(ngrams, np.zeros(1, np.int64), self._weights, out[None])

    def emptied(self) -> Self:
        """Return a model that has no terms, and gives every text a score of zero."""
        scales, weights = self.scales[:UNKNOWN], 0 * self.weights[:UNKNOWN]
        return type(self)(self.buckets[:0], scales, weights, 0 * self.units, self.errors)

    def checked(self, scores: int) -> Self:
        buckets = self.buckets
        require_array(buckets, np.int32, (None,), "n-grams")
        require(within(buckets, 0, BUCKETS) and (np.diff(buckets) > 0).all(), "n-grams")
        require_array(self.scales, np.int16, (len(buckets) + UNKNOWN,), "text weights")
        require_array(self.weights, np.int16, (len(self.scales), scores), "text weights")
        for numbers in self.units, self.errors:
            require_array(numbers, float, (scores,), "text weights")
        return self


_FITS: WeakKeyDictionary[Corpus, dict[bytes, tuple[TextModel, Array]]] = WeakKeyDictionary()


def fit_text_model(
    data: Dataset, cells: TextCells, residuals: Array, seed: int
) -> tuple[TextModel, Array]:
    """Return the model of residuals shaped (scores, rows), and the rows' out-of-fold scores.

    It is remembered, as a search over dates and a warm start make several folds of the same rows.
    """
    digest, fits = hashlib.blake2b(str(seed).encode()), _FITS.setdefault(cells.corpus, {})
    for array in cells.places, data.split_keys, residuals, data.row_weights:
        digest.update(array.tobytes())
    key = digest.digest()
    if data.parallel.count(key not in fits):
        fits[key] = _fit(data, cells, residuals, seed)
    return fits[key]


def _fit(data: Dataset, cells: TextCells, residuals: Array, seed: int) -> tuple[TextModel, Array]:
    model, corpus = _vocabulary(data, cells, len(residuals)), cells.corpus
    every_text = TextCells(corpus, np.arange(len(corpus.texts)))
    _, norms = model.scores_and_norms(every_text, data.parallel)
    ngrams = corpus.ngrams._replace(terms=model.terms[corpus.ngrams.terms])
    scales = np.append(np.zeros(UNKNOWN), model.scales[UNKNOWN:])
    ridge = TextRidge(data, cells, ngrams, scales, norms, seed)
    weights, out_of_fold = map(np.array, zip(*map(ridge.solve, residuals), strict=True))
    units = np.abs(weights).max(axis=1) / _LARGEST_WEIGHT
    weights = np.round(weights.T / np.where(units > 0, units, 1)).astype(np.int16, order="C")
    errors = data.mean((residuals - out_of_fold) ** 2)
    model = replace(model, weights=weights, units=units, errors=errors)
    return model if units.any() else model.emptied(), out_of_fold


def _vocabulary(data: Dataset, cells: TextCells, scores: int) -> TextModel:
    """Return a model without weights, of the commonest terms that occur in at least two rows."""
    counts = _rows_by_bucket(data, cells, None)
    if data.copies is None:
        buckets = np.flatnonzero(counts > 1)
    else:  # a row and its copies count as one
        whole = 2**20  # the kernel sums whole numbers
        distinct_rows = _rows_by_bucket(data, cells, data.copies.shares * whole) / whole
        buckets = np.flatnonzero(distinct_rows > 1.5)
    most = min(_MOST_TERMS, _MOST_WEIGHTS // scores)
    buckets = np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:most]])
    rarity = 1 + portable.log((data.total_rows + 5) / (np.append([1, 1], counts[buckets]) + 5))
    is_word = np.append([0, HALF], buckets) < HALF
    scales = np.round(8 * rarity) * np.where(is_word, _WORD_EMPHASIS, 1)
    weights, none = np.zeros((len(scales), 0), np.int16), np.zeros(0)
    return TextModel(buckets.astype(np.int32), scales.astype(np.int16), weights, none, none)


def _rows_by_bucket(data: Dataset, cells: TextCells, weights: Array | None) -> Array:
    counts = np.zeros(BUCKETS, np.int64)
    repeats = np.bincount(cells.places, weights, len(cells.corpus.texts)).astype(np.int64)
    _count_rows(cells.corpus.ngrams, repeats, counts)()
    return data.parallel.allreduce_sum(counts)


@kernel
def _count_rows(task: Task, ngrams: Ngrams, repeats: Array, counts: Array) -> None:
    for text in range(len(repeats)):
        for place in range(ngrams.starts[text], ngrams.starts[text + 1]):
            counts[ngrams.terms[place]] += repeats[text]


class _Weights(NamedTuple):
    """A `TextModel` for a kernel. In place of its large table of `terms`, it counts bits."""

    known: Array  # (buckets / 64, 2): a bit for each known bucket, and the term of the first
    scales: Array
    weights: Array
    units: Array


@kernel
def _score(task: Task, ngrams: Ngrams, texts: Array, model: _Weights, out: Array) -> None:
    """Put in `out`, (rows, scores + 1), the scores of each row's text, and then its norm."""
    width = len(model.units)
    for row in range(*span(task, len(texts))):
        sums, squares = out[row], 0
        for score in range(width):
            sums[score] = 0.0
        for bucket in ngrams.terms[ngrams.starts[texts[row]] : ngrams.starts[texts[row] + 1]]:
            word, first = model.known[np.uint32(bucket >> 6)]
            up_to = word << (63 - (bucket & 63))  # which has this bucket's bit as its sign
            term = np.uint64(first + count_bits(up_to) - 1 if up_to < 0 else bucket // HALF)
            squares += np.int64(model.scales[term]) * model.scales[term]
            for score in range(width):
                sums[score] += model.weights[term, score]
        sums[width] = norm = square_root(np.float64(larger(squares, 1)))
        for score in range(width):
            sums[score] = sums[score] / norm * model.units[score]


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
        weights = self.data.row_weights * 2.0**_WEIGHT_BITS
        self._text_weights = self._sum_outside_folds(np.round(weights))

    def solve(self, residuals: Array) -> tuple[Array, Array]:
        """Fit one number for each row. Return the terms' weights, and out-of-fold predictions.

        The weights come before the division by a text's norm, and are zero if it says nothing.
        """
        data, places = self.data, self.cells.places
        amounts = data.weigh(residuals) / self.norms[places]
        grid = self._grid(amounts)
        goal = self._to_terms(self._sum_outside_folds(np.round(amounts * grid))) / grid
        # For each model: the coefficients, the texts' predictions, and what the goal still lacks.
        solution, fitted, lack = np.zeros_like(goal), np.zeros_like(self._text_weights), goal
        best = np.zeros(len(goal)), np.zeros(len(data))
        least_error, last_error = data.mean(residuals**2) * (1 - _LEAST_GAIN), np.inf
        for penalty in _PENALTIES:
            if data.is_late():  # the best solution so far will do
                break
            self._descend(solution, fitted, lack, penalty)
            out_of_fold = fitted[places, self._folds]
            error = data.mean((residuals - out_of_fold) ** 2)
            if error < least_error:
                least_error, best = error, (solution[:, -1] * self.scales, out_of_fold)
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
            step = ratio(size, _dot(direction, pushed), 1e-200)
            solution += step * direction
            fitted += step * change
            remainder -= step * pushed
            size, last_size = _dot(remainder, remainder), size
            direction *= ratio(size, last_size, 1e-200)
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
