"""The columns that an ensemble never reads, whose levels a model therefore need not hold."""

from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round
from anyboost.data.schema import Schema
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
    levels, derivation = schema.levels, ensemble.derivation
    if derivation is not None:
        unread = np.flatnonzero([column.is_unused for column in schema.columns])
        features = tuple(one.without(unread, levels) for one in derivation.features)
        derivation = replace(derivation, source_levels=levels, features=features)
        levels = derivation.levels
    rounds = tuple(Round(term.with_levels(levels), divisor) for term, divisor in ensemble.rounds)
    return replace(ensemble, levels=levels, rounds=rounds, derivation=derivation)


def is_read(ensemble: Ensemble) -> Array:
    """Return whether the terms read each of the user's columns, or one derived from it."""
    terms, derivation = ensemble.terms, ensemble.derivation
    read = terms[0].columns_read(terms, len(ensemble.levels)) if terms else np.zeros(0, np.intp)
    if derivation is None:
        return np.isin(np.arange(len(ensemble.levels)), read)
    return np.isin(np.arange(len(derivation.source_levels)), derivation.origins[read])
