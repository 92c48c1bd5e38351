"""SHAP values of an ensemble, in terms of the user's columns."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Table
from anyboost.explain.parts import forest_or_effects, origins_of
from anyboost.explain.tree_shap import TreeShap
from anyboost.learners.effects import ColumnReader, EffectTerm
from anyboost.runtime.arrays import Array
from anyboost.runtime.team import Team
from anyboost.tree.forest import Forest

_CHUNK_CELLS = 1 << 20
_CHUNK_NANOSECONDS = 200_000_000  # between two chances to notice Ctrl-C

# By predictor, as preparing the trees takes far longer than explaining one row.
_PREPARED: WeakKeyDictionary[object, tuple[TreeShap, Array]] = WeakKeyDictionary()


def shap_values(ensemble: Ensemble, table: Table, background: Table | None, team: Team) -> Array:
    """(rows, columns + 1, outputs), with the base value last; they sum to the raw scores."""
    model = forest_or_effects(ensemble, "shap_values")
    values = np.zeros((len(table), len(table.levels) + 1, len(ensemble.base)))
    values[:, -1] = ensemble.base
    if background is not None and not len(background):
        raise ValueError("background has no rows: give it some, such as the training rows")
    if isinstance(model, Forest):
        if background is not None:
            counts = _leaf_rows(ensemble, model, background, team)
            prepared = _prepare(ensemble, replace(model, leaf_rows=counts))
        elif ensemble.predictor in _PREPARED:
            prepared = _PREPARED[ensemble.predictor]
        else:
            prepared = _PREPARED[ensemble.predictor] = _prepare(ensemble, model)
        _add_trees(ensemble, *prepared, table, values, team)
    elif model is not None:
        if background is None:
            raise ValueError(
                "a model of lines or splines keeps no record of its training rows, so shap_values "
                "needs rows to compare with: pass background=X_train"
            )
        tables = ensemble.derive(table, team), ensemble.derive(background, team)
        _add_effects(model, origins_of(ensemble), *tables, values)
    if ensemble.divisor != 1:
        values /= ensemble.divisor
    return values


def _leaf_rows(ensemble: Ensemble, forest: Forest, table: Table, team: Team) -> Array:
    counts, step = np.zeros(len(forest.values), np.int64), 1 + 4 * _CHUNK_CELLS // len(forest)
    for start in range(0, len(table), step):
        leaves = ensemble.apply(table.take(slice(start, start + step)), team)
        counts += np.bincount((leaves + forest.leaf_starts[:-1]).ravel(), minlength=len(counts))
    return counts


def _prepare(ensemble: Ensemble, forest: Forest) -> tuple[TreeShap, Array]:
    """The explainer, and the columns behind each of its players."""
    # Whatever is derived from one column is one player with it, which keeps its value exact.
    owners, player_of_column = np.unique(origins_of(ensemble), axis=0, return_inverse=True)
    explain = TreeShap(forest, player_of_column.ravel(), len(ensemble.base))
    return explain, owners[explain.players]


def _add_trees(
    ensemble: Ensemble, explain: TreeShap, owners: Array, table: Table, values: Array, team: Team
) -> None:
    values[:, -1] += explain.expected
    if not len(owners):
        return
    alone = (owners >= 0).sum(axis=1) == 1
    wave = explain.block * team.threads
    rows = min(
        _CHUNK_CELLS // (len(explain.columns) * len(ensemble.base)),
        _CHUNK_NANOSECONDS * team.threads // explain.row_cost,
    )
    step = max(1, rows // wave) * wave
    for start in range(0, len(table), step):
        chunk = ensemble.derive(table.take(slice(start, start + step)), team)
        columns = chunk.matrix[:, explain.columns]
        credits = explain((columns.toarray() if chunk.is_sparse else columns).T, team).T
        out = values[start : start + step]
        out[:, owners[alone, 0]] = credits[:, alone]
        for player in np.flatnonzero(~alone):
            sharers = owners[player, owners[player] >= 0]
            out[:, sharers] += credits[:, [player]] / len(sharers)


def _add_effects(
    term: EffectTerm, origins: Array, table: Table, background: Table, values: Array
) -> None:
    """In a sum of functions of one column each, a column's value is its function less its mean."""
    read, read_background = ColumnReader(table), ColumnReader(background)
    for effect in term.effects:
        single = replace(term, effects=[replace(effect, output=0)])
        own, usual = np.zeros((1, len(table))), np.zeros((1, len(background)))
        single.add(read, own)
        single.add(read_background, usual)
        sharers = origins[effect.column, origins[effect.column] >= 0]
        for column in sharers:
            values[:, column, effect.output] += (own[0] - usual.mean()) / len(sharers)
        values[:, -1, effect.output] += usual.mean()
