"""The levels of a fitted ensemble: none of unread columns, and stand-ins for scarce ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Stage
from anyboost.data.schema import Schema
from anyboost.data.schema.levels import LEAST_UNSEEN_ROWS, StandIn
from anyboost.data.table import Dataset
from anyboost.features.base import Features
from anyboost.features.derivation import Derivation
from anyboost.losses.links import LINKS
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, commonest

_LEAST_MISSING_ROWS = 2
_CANDIDATES, _SAMPLE_ROWS = 16, 50


def forget_unused(schema: Schema, ensemble: Ensemble) -> tuple[Schema, Ensemble]:
    """Return a schema and an ensemble that predict alike, without unread columns' levels."""
    columns = tuple(
        replace(column, levels=(), is_unused=True) if column.has_levels and not read else column
        for column, read in zip(schema.columns, _is_read(ensemble), strict=True)
    )
    if columns == schema.columns:
        return schema, ensemble
    schema = replace(schema, columns=columns)
    return schema, for_schema(ensemble, schema)


def for_schema(ensemble: Ensemble, schema: Schema) -> Ensemble:
    """Return the ensemble for a schema that differs from its own in unread columns' levels."""
    levels, unread = schema.levels, np.flatnonzero([column.is_unused for column in schema.columns])
    ensemble = _with_features(ensemble, lambda features: features.without(unread, levels), levels)
    stages = (
        stage.with_terms([term.with_levels(ensemble.levels_of(stage)) for term in stage.terms])
        for stage in ensemble.stages
    )
    return replace(ensemble, stages=tuple(stages))


def _with_features(
    ensemble: Ensemble, change: Callable[[Features], Features], levels: Array
) -> Ensemble:
    """Return the ensemble for these `levels`, with its features changed and shared as before."""
    derivations = {stage.derivation for stage in ensemble.stages if stage.derivation}
    distinct = {id(one): one for derivation in derivations for one in derivation.features}
    changed = {key: change(one) for key, one in distinct.items()}
    renewed: dict[Derivation | None, Derivation] = {
        old: Derivation(levels, old.kept, tuple(changed[id(one)] for one in old.features))
        for old in derivations
    }
    stages = (replace(stage, derivation=renewed.get(stage.derivation)) for stage in ensemble.stages)
    return replace(ensemble, levels=levels, stages=tuple(stages))


def _is_read(ensemble: Ensemble) -> Array:
    """Return whether any stage reads each of the user's columns, or one derived from it."""
    origins, read = ensemble.derivation.origins, np.zeros(len(ensemble.levels) + 1, bool)
    for part in ensemble.parts:
        read[origins[part.term.columns_read(len(origins))]] = True
        if part.outside is not None:
            read[origins[part.outside]] = True
    return read[:-1]  # the last is for the padding of `origins`


def with_stand_ins(ensemble: Ensemble, data: Dataset) -> Ensemble:
    """Return the ensemble with a known level in place of unseen and missing ones, where needed.

    A split sends a value that training had too few of with most of its rows. Over many splits that
    can lie far beyond every level. So it is instead treated as the level most like the average.
    """
    levels, stand_ins = data.table.levels, []
    if not levels.any():
        return ensemble
    sample = data.take(data.sampled(_SAMPLE_ROWS))
    for column in np.flatnonzero((levels > 1) & _is_read(ensemble)).tolist():
        unseen, missing = levels[column] - 1, levels[column]
        codes = np.fmin(data.table.column(column), missing).astype(np.intp)
        counts = data.parallel.allreduce_sum(np.bincount(codes, minlength=missing + 1))
        is_scarce = counts[unseen:] < (LEAST_UNSEEN_ROWS, _LEAST_MISSING_ROWS)
        if is_scarce.any() and counts[:unseen].any():
            level = _most_typical(ensemble, sample, column, counts[:unseen])
            stand_ins += [StandIn(column, unseen + at, level) for at in np.flatnonzero(is_scarce)]
    if not stand_ins:
        return ensemble
    ensemble = _with_features(ensemble, lambda one: one.with_stand_ins(stand_ins), ensemble.levels)
    return replace(ensemble, stages=tuple(_in_terms(stage, stand_ins) for stage in ensemble.stages))


def _most_typical(ensemble: Ensemble, sample: Dataset, column: int, counts: Array) -> int:
    """Return the common level whose predictions are nearest to the mean over the common levels."""
    candidates = commonest(counts, _CANDIDATES)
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


def _in_terms(stage: Stage, stand_ins: list[StandIn]) -> Stage:
    if stage.derivation is not None:
        kept = stage.derivation.kept.tolist()
        stand_ins = [
            one._replace(column=kept.index(one.column)) for one in stand_ins if one.column in kept
        ]
    return stage.with_terms(stage.rounds[0].term.with_stand_ins(stage.terms, stand_ins))
