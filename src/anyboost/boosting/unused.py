"""The columns that an ensemble never reads, whose levels a model therefore need not hold."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Schema
from anyboost.features.base import Features
from anyboost.features.derivation import Derivation
from anyboost.utils.arrays import Array


def forget_unused(schema: Schema, ensemble: Ensemble) -> tuple[Schema, Ensemble]:
    """Return a schema and an ensemble that predict alike, without unread columns' levels."""
    columns = tuple(
        replace(column, levels=(), is_unused=True) if column.has_levels and not read else column
        for column, read in zip(schema.columns, is_read(ensemble), strict=True)
    )
    if columns == schema.columns:
        return schema, ensemble
    schema = replace(schema, columns=columns)
    return schema, for_schema(ensemble, schema)


def for_schema(ensemble: Ensemble, schema: Schema) -> Ensemble:
    """Return the ensemble for a schema that differs from its own in unread columns' levels."""
    levels, unread = schema.levels, np.flatnonzero([column.is_unused for column in schema.columns])
    ensemble = with_features(ensemble, lambda features: features.without(unread, levels), levels)
    stages = (
        stage.with_terms([term.with_levels(ensemble.levels_of(stage)) for term in stage.terms])
        for stage in ensemble.stages
    )
    return replace(ensemble, stages=tuple(stages))


def with_features(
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


def is_read(ensemble: Ensemble) -> Array:
    """Return whether any stage reads each of the user's columns, or one derived from it."""
    origins, read = ensemble.derivation.origins, np.zeros(len(ensemble.levels) + 1, bool)
    for part in ensemble.parts:
        read[origins[part.term.columns_read(len(origins))]] = True
        if part.outside is not None:
            read[origins[part.outside]] = True
    return read[:-1]  # the last is for the padding of `origins`
