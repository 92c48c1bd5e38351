"""Stand-ins for the values of a category that training had too few of to learn from.

A split sends such a value with most of its rows. Over many splits that need not be like any level,
and can lie far beyond them all. So it is instead treated as the level most like the average.
"""

from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Stage
from anyboost.boosting.unused import is_read, with_features
from anyboost.data.schema.levels import LEAST_UNSEEN_ROWS, StandIn
from anyboost.data.table import Dataset
from anyboost.losses.links import LINKS
from anyboost.parallel import portable
from anyboost.utils.arrays import Array

_LEAST_MISSING_ROWS = 2
_CANDIDATES, _SAMPLE_ROWS = 16, 50


def with_stand_ins(ensemble: Ensemble, data: Dataset) -> Ensemble:
    """Return the ensemble with a known level in place of unseen and missing ones, where needed."""
    levels, stand_ins = data.table.levels, []
    if not levels.any():
        return ensemble
    sample = data.take(data.sampled(_SAMPLE_ROWS))
    for column in np.flatnonzero((levels > 1) & is_read(ensemble)).tolist():
        unseen, missing = levels[column] - 1, levels[column]
        codes = np.fmin(data.table.column(column), missing).astype(np.intp)
        counts = data.parallel.allreduce_sum(np.bincount(codes, minlength=missing + 1))
        is_scarce = counts[unseen:] < (LEAST_UNSEEN_ROWS, _LEAST_MISSING_ROWS)
        if is_scarce.any() and counts[:unseen].any():
            level = _most_typical(ensemble, sample, column, counts[:unseen])
            stand_ins += [StandIn(column, unseen + at, level) for at in np.flatnonzero(is_scarce)]
    return _substituted(ensemble, stand_ins) if stand_ins else ensemble


def _most_typical(ensemble: Ensemble, sample: Dataset, column: int, counts: Array) -> int:
    """Return the common level whose predictions are nearest to the mean over the common levels."""
    candidates = np.argsort(-counts, kind="stable")[: min(_CANDIDATES, np.count_nonzero(counts))]
    if len(candidates) <= 2:  # the mean is nearer to the commoner
        return int(candidates[0])
    rows = len(sample)
    table = sample.table.take(np.tile(np.arange(rows), len(candidates)))
    table.matrix[:, column] = candidates.repeat(rows)
    scores = ensemble.predict(table, None, sample.parallel)
    scores = scores.reshape(len(candidates), rows, len(ensemble.base))
    scores = portable.exp(scores) if LINKS[ensemble.link].is_positive else scores
    shares = counts[candidates] / counts[candidates].sum()
    mean = (scores * shares[:, None, None]).sum(axis=0)
    distances = sample.parallel.sum(((scores - mean) ** 2).sum(axis=2))
    return int(candidates[np.argmin(distances)])


def _substituted(ensemble: Ensemble, stand_ins: list[StandIn]) -> Ensemble:
    ensemble = with_features(ensemble, lambda one: one.with_stand_ins(stand_ins), ensemble.levels)
    return replace(ensemble, stages=tuple(_in_terms(stage, stand_ins) for stage in ensemble.stages))


def _in_terms(stage: Stage, stand_ins: list[StandIn]) -> Stage:
    if stage.derivation is not None:
        kept = stage.derivation.kept.tolist()
        stand_ins = [
            one._replace(column=kept.index(one.column)) for one in stand_ins if one.column in kept
        ]
    return stage.with_terms(stage.rounds[0].term.with_stand_ins(stage.terms, stand_ins))
