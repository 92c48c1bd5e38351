"""Explaining derived columns that are each a function of several numeric columns.

TreeSHAP gives such columns one value together. It is divided among the columns behind them by
sampling: from each of a few background rows, they take the explained row's values one at a time,
in a random order and in its reverse. That is exact where no more than two of them interact.
"""

from typing import NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Table
from anyboost.features.numeric_sample import most_typical
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import uniforms
from anyboost.utils.arrays import Array

_CHUNK_ROWS = 16_384  # that the trees predict at a time


class _Walks(NamedTuple):
    """What each column added to the scores."""

    effects: Array  # (rows, sources, outputs)
    gaps: Array  # (walks, rows, sources, outputs): half of forwards less backwards
    ranks: Array  # (walks, sources): each one's place on the way forwards


def add_joint_values(
    ensemble: Ensemble,
    table: Table,
    background: Table | None,
    parallel: ParallelContext,
    values: Array,
    pairs: Array | None = None,
) -> None:
    """Add the joint columns' part to SHAP `values`, and to any interaction values, `pairs`."""
    if not len(sources := ensemble.derivation.joint_sources):
        return
    starts = ensemble.typical
    if background is not None:
        starts = most_typical(np.array([background.column(source) for source in sources]))
    assert starts is not None
    step = max(1, _CHUNK_ROWS // (len(sources) + 1))
    for first in range(0, len(table), step):
        part = table.take(rows := slice(first, first + step))
        effects, gaps, ranks = _walk(ensemble, part, starts, parallel)
        # What sampling missed goes mostly to the columns that did most.
        missed = ensemble.predict(part, None, parallel) - values[rows].sum(axis=1)
        sizes = np.abs(effects) + 1e-300
        effects += (missed - effects.sum(axis=1))[:, None] * (sizes / sizes.sum(axis=1)[:, None])
        values[rows, sources] += effects
        if pairs is not None:
            is_later = np.sign(ranks[:, :, None] - ranks[:, None, :])
            found = np.einsum("wrio,wij->rijo", gaps, is_later) / len(ranks)
            found = (found + found.swapaxes(1, 2)) / 2
            found[:, range(len(sources)), range(len(sources))] = effects - found.sum(axis=2)
            pairs[rows, sources[:, None], sources] += found


def _walk(ensemble: Ensemble, table: Table, starts: Array, parallel: ParallelContext) -> _Walks:
    """starts: (walks, sources), the background rows."""
    derivation = ensemble.derivation
    sources, derived = derivation.joint_sources, ensemble.derive(table, parallel).matrix
    own, count = np.array([table.column(source) for source in sources]).T, len(sources)
    # Every row at every step of a walk. Only the joint columns change.
    given = np.zeros((count + 1, len(table), len(table.levels)))
    cells = np.tile(derived, (count + 1, 1))

    def additions(start: Array, ranks: Array) -> Array:
        is_taken = ranks < np.arange(count + 1)[:, None, None]
        given[..., sources] = np.where(is_taken, own, start)
        rows = Table(given.reshape(len(cells), -1), table.levels)
        cells[:, derivation.is_joint] = derivation.joint_columns(rows, parallel).T
        scores = np.zeros((len(cells), len(ensemble.base)))
        for part in ensemble.parts:
            part.add_to(Table(cells, derivation.levels), scores, parallel)
        return np.diff(scores.reshape(count + 1, len(table), -1), axis=0)[ranks].swapaxes(0, 1)

    keys = np.arange(count, dtype=np.uint32)
    ranks = np.array([uniforms(keys, walk << 16).argsort() for walk in range(len(starts))])
    forwards = np.array(list(map(additions, starts, ranks)))
    backwards = np.array(list(map(additions, starts, count - 1 - ranks)))
    return _Walks((forwards + backwards).mean(axis=0) / 2, (forwards - backwards) / 2, ranks)
