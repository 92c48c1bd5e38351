"""A small neural network as the base learner, which each round trains a little further.

The networks never see the loss. A round hands them its gradient and Hessian, as it does a tree, and
they take some steps of Adam on that quadratic. So they learn under any loss, even one of whole
queries. The design follows RealMLP (Holzmüller et al. 2024): each column has an embedding and a
quickly learned scale. What predicts is a moving average of the weights.
"""

import math
from dataclasses import replace

import numpy as np

from anyboost.data.table import Dataset
from anyboost.features.numeric_sample import made_up_rows
from anyboost.learners.all_rows import AllRows, dense_columns
from anyboost.learners.base import BaseLearner, Fitter, Targets, Updater
from anyboost.learners.knots import Knots, Located
from anyboost.learners.network import kernels
from anyboost.learners.network.kernels import BLOCK, CHANNELS, Layout, Lesson, Pupils
from anyboost.learners.network.term import Committee, NetworkTerm, Use
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array, aligned, ratio

_NETWORKS = 2  # which learn side by side, and are averaged
_LAYERS, _NARROW, _WIDE, _ROWS_FOR_WIDE = 3, 64, 128, 6000
_FEWEST_PIECES, _MOST_PIECES = 6, 24
_MATRIX_RATE, _TABLE_RATE, _SCALE_RATE = 3e-3, 1.5e-3, 4.5e-2
_MATRIX_DECAY, _SCALE_DECAY = 0.1, 0.02  # times the rate, in each step
_WAVE_SIZE, _LEVEL_SIZE = 0.2, 0.7  # of the first embeddings, beside a number's standard score
_LEAST_STEPS, _MOST_BLOCKS = 24, 4000  # of a round, which otherwise visits half of the rows
_LEAST_STEPS_IN_EPOCH, _MOST_BLOCKS_IN_STEP = 40, 4
_DAMPING = 0.05  # of the mean Hessian, which holds the rows whose own has vanished
_LARGEST_ERROR = 1e6  # far beyond any that matters, and far within float32


class NetworkLearner(BaseLearner):
    default_rate, most_rounds, patience = 1.0, 120, 8
    trains_one_model, can_resume = True, False

    def start(self, data: Dataset, targets: Targets) -> "NetworkFitter":
        return NetworkFitter(data, targets)


class NetworkFitter(Fitter[NetworkTerm]):
    def __init__(self, data: Dataset, targets: Targets) -> None:
        self._parallel, self._targets = data.parallel, targets
        self._rows = rows = AllRows(data)
        pieces = min(max(_FEWEST_PIECES, math.isqrt(len(rows)) // 6), _MOST_PIECES)
        self._knots = Knots.find(rows.columns, data.table.levels, pieces)
        self._located = self._knots.locate(rows.columns)
        self._hidden = np.full(_LAYERS, _NARROW if len(rows) < _ROWS_FOR_WIDE else _WIDE)
        self._layout = kernels.lay_out(self._knots, self._hidden, len(targets.gradient))
        self._typical = made_up_rows(rows.columns, data.table.levels)
        # The sums of the networks' outputs, after the latest round and before it.
        self._outputs = self._before = np.zeros((len(targets.gradient), len(rows)))
        self._latest: Use | None = None
        self._steps_done = 0

    def fit(self, seed: int) -> NetworkTerm:
        gradient, hessian = self._rows.derivatives(self._targets)
        if (earlier := self._latest) is None:
            self._begin(seed)
        mean_hessian = self._curvatures / len(self._rows)
        hessian = ratio(hessian, mean_hessian[:, None]).clip(0, _LARGEST_ERROR)
        hessian += _DAMPING * hessian.mean(axis=1, keepdims=True)
        gradient = ratio(gradient, self._slopes[:, None]).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        self._teach(gradient - hessian * self._outputs / _NETWORKS, hessian, seed)

        self._before, self._outputs = self._outputs, self._outputs_at(self._located)
        means, weights = self._outputs.mean(axis=1), self._pupils.averages.copy()
        committee = Committee(
            self._knots, self._hidden, weights, means, self._curvatures, self._typical
        )
        units, columns = ratio(self._slopes, mean_hessian), np.arange(len(self._knots.levels))
        self._latest = latest = Use(committee, columns, units / _NETWORKS)
        undone = [earlier._replace(factors=-earlier.factors)] if earlier else []
        return NetworkTerm([*undone, latest])

    def add_latest(self, term: NetworkTerm, scores: Array) -> None:
        change = (self._outputs - self._before)[:, self._rows.own]
        scores += change * term.uses[-1].factors[:, None]

    def updater(self, data: Dataset) -> Updater[NetworkTerm]:
        located = self._knots.locate(dense_columns(data.table))
        before = np.zeros((len(self._outputs), len(data)))

        def add(term: NetworkTerm, scores: Array) -> None:
            outputs = self._outputs_at(located)
            scores += (outputs - before) * term.uses[-1].factors[:, None]
            before[:] = outputs

        return add

    def _begin(self, seed: int) -> None:
        """Draw the networks, which work in units that give the first targets a size of one."""
        counts = self._knots.rows_at(self._located)
        self._pupils = _new_pupils(self._layout, self._knots, counts, seed)
        gradient, hessian = self._rows.derivatives(replace(self._targets, selected=None))
        self._curvatures, peaks = hessian.sum(axis=1), np.abs(gradient).max(axis=1)
        self._slopes = peaks * np.sqrt((ratio(gradient.T, peaks) ** 2).mean(axis=0))
        # An output whose targets are all alike, such as a cut point, learns only its constant.
        steps = ratio(gradient, hessian)
        constants = np.flatnonzero(np.ptp(steps, axis=1) <= 1e-9 * np.abs(steps).max(axis=1))
        last = self._pupils.rates[self._layout.starts[-2] :].reshape(self._layout.widths[-2:])
        last[:-1, constants] = 0
        if len(constants) < len(steps):  # it starts at its best, and must move as the others do
            self._slopes[constants] = hessian[constants].mean(axis=1)

    def _outputs_at(self, located: Located) -> Array:
        averages, outputs = self._pupils.averages, len(self._outputs)
        return kernels.outputs_of(self._layout, averages, located, outputs, self._parallel)

    def _teach(self, gradient: Array, hessian: Array, seed: int) -> None:
        rows, count = len(self._rows), _NETWORKS
        blocks = min(max(1, rows // (BLOCK * _LEAST_STEPS_IN_EPOCH)), _MOST_BLOCKS_IN_STEP)
        steps = max(_LEAST_STEPS, min(rows // (2 * BLOCK), _MOST_BLOCKS) // blocks)
        visits = steps * blocks * BLOCK
        keys = np.arange(count * math.ceil(visits / rows) * rows, dtype=np.uint32)
        orders = uniforms(keys, derive(seed, "order")).reshape(count, -1, rows).argsort()
        orders = orders.reshape(count, -1)[:, :visits].astype(np.uint32)
        singles = gradient.astype(np.float32, order="C"), hessian.astype(np.float32, order="C")
        lesson = Lesson(self._located, *singles, orders, blocks, self._steps_done, seed)
        self._parallel.run(kernels.train(self._layout, lesson, self._pupils), count)
        self._steps_done += steps


def _new_pupils(layout: Layout, knots: Knots, counts: Array, seed: int) -> Pupils:
    """Return networks with random weights, but for a last layer of zeros."""
    shape, columns = (_NETWORKS, int(layout.starts[-1])), len(knots.levels)
    draws = 2 * uniforms(np.arange(math.prod(shape), dtype=np.uint32), seed).reshape(shape) - 1
    weights, averages = aligned((2, *shape), np.float32)
    rates, decays = np.zeros(shape[1], np.float32), np.ones(shape[1], np.float32)

    table, is_learned = slice(len(counts) * CHANNELS), ~knots.is_private(counts)
    embeddings = _first_embeddings(knots, counts, draws[:, table])
    weights[:, table] = (embeddings * is_learned[:, None]).reshape(shape[0], -1)
    rates[table] = _TABLE_RATE * is_learned.repeat(CHANNELS)

    scales = slice(layout.scales, layout.scales + columns)
    weights[:, scales], rates[scales] = 1, _SCALE_RATE
    decays[scales] = 1 - _SCALE_DECAY * _SCALE_RATE

    for layer, inputs in enumerate(layout.widths[:-1].tolist()):
        matrix = slice(*layout.starts[layer : layer + 2])
        if layer < _LAYERS:
            weights[:, matrix] = draws[:, matrix] * math.sqrt(3 / inputs if layer else 2 / columns)
        rates[matrix] = _MATRIX_RATE * math.sqrt(min(1, _WIDE / inputs))
        decays[matrix] = 1 - _MATRIX_DECAY * _MATRIX_RATE
    averages[:] = weights
    moments = aligned((shape[0], 4, shape[1]), np.float32)
    scratch = aligned((shape[0], 4, layout.units[-1] * BLOCK), np.float32)
    return Pupils(weights, averages, moments, scratch, rates, decays)


def _first_embeddings(knots: Knots, counts: Array, draws: Array) -> Array:
    """Return (networks, slots, `CHANNELS`). A number's are its score, its rank and two waves."""
    draws, sizes = draws.reshape(len(draws), -1, CHANNELS), np.diff(knots.starts)
    firsts, scores = knots.starts[:-1].repeat(sizes), knots.scores(counts)
    ranks = (np.arange(len(counts)) - firsts) / np.maximum(sizes - 2, 1).repeat(sizes)
    phases = draws[:, firsts] + 0.75 * ranks[:, None] * (np.arange(CHANNELS) - 1)
    embeddings = _WAVE_SIZE * (4 * np.abs(phases - np.floor(phases) - 0.5) - 1)
    embeddings[..., 0] = scores / np.sqrt(1 + scores * scores / 9)
    embeddings[..., 1] = _WAVE_SIZE * 3 * (ranks - 0.5)
    return np.where(knots.is_knot[:, None], embeddings, _LEVEL_SIZE * draws)
