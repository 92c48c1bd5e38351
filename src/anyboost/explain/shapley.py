"""SHAP values and interaction values of an ensemble, in terms of the user's columns."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.parts import Part
from anyboost.data.table import Table
from anyboost.explain.joint import add_joint_values
from anyboost.explain.linear_leaves import explain_linear_leaves
from anyboost.explain.parts import origins_of, readable_parts
from anyboost.explain.tree_shap import TreeShap
from anyboost.learners.effects import ColumnReader, EffectTerm
from anyboost.learners.linear_leaves.term import LinearTreeTerm
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array

_CHUNK_VALUES, _MOST_VALUES = 1 << 20, 1 << 24  # a chunk grows to keep the threads' blocks full
_CHUNK_NANOSECONDS = 200_000_000  # between two chances to notice Ctrl-C

# Preparing the trees takes far longer than explaining one row.
_PREPARED: WeakKeyDictionary[Part, tuple[TreeShap, Array]] = WeakKeyDictionary()


def shap_values(
    ensemble: Ensemble, table: Table, background: Table | None, parallel: ParallelContext
) -> Array:
    """Return (rows, columns + 1, outputs), with the base value last. They sum to the raw scores."""
    values = _explain(ensemble, table, background, parallel, pairs=False)
    add_joint_values(ensemble, table, background, parallel, values)
    return values


def interaction_values(
    ensemble: Ensemble, table: Table, background: Table | None, parallel: ParallelContext
) -> Array:
    """Return (rows, columns, columns, outputs): symmetric, and summing to the SHAP values."""
    pairs = _explain(ensemble, table, background, parallel, pairs=True)
    if len(ensemble.derivation.joint_sources):
        values = _explain(ensemble, table, background, parallel, pairs=False)
        # The diagonal takes what a column shares with the joint ones.
        diagonal = range(len(table.levels))
        pairs[:, diagonal, diagonal] += values[:, :-1] - pairs.sum(axis=2)
        add_joint_values(ensemble, table, background, parallel, values, pairs)
    return pairs


def needs_background(ensemble: Ensemble) -> bool:
    """Return whether it lacks the record of its training rows that SHAP values start from."""
    if ensemble.typical is None and len(ensemble.derivation.joint_sources):
        return True
    terms = [part.term for part in ensemble.parts if isinstance(part.term, EffectTerm)]
    return not np.isfinite([effect.mean for term in terms for effect in term.effects]).all()


def _explain(
    ensemble: Ensemble,
    table: Table,
    background: Table | None,
    parallel: ParallelContext,
    pairs: bool,
) -> Array:
    """Return SHAP values or interaction values, but without the share of any joint columns."""
    parts = readable_parts(ensemble, "shap_interaction_values" if pairs else "shap_values")
    if background is None and needs_background(ensemble):
        raise ValueError(
            "this model was saved with no record of its training rows, so it needs rows to "
            "compare with: pass background=X_train, or fit it again"
        )
    usual = None if background is None else ensemble.derive(background, parallel)
    explainer = Explainer(
        origins_of(ensemble), len(table.levels), ensemble.derive(table, parallel), parallel, pairs
    )
    return explainer.of_parts(parts, ensemble.base, usual) / ensemble.divisor


@dataclass
class Explainer:
    """Explains the rows of a derived table. The values of a sum are the sums of its parts'."""

    origins: Array  # see `origins_of`
    columns: int  # how many the user has
    table: Table
    parallel: ParallelContext
    pairs: bool = False  # whether it gives interaction values

    def of_parts(self, parts: list[Part], base: Array, background: Table | None) -> Array:
        shape = (self.columns, self.columns) if self.pairs else (self.columns + 1,)
        values = np.zeros((len(self.table), *shape, len(base)))
        if not self.pairs:
            values[:, -1] = base

        def of_forest(forest: Forest) -> Array:
            out = np.zeros_like(values)
            self._add_trees(*self._prepare(forest, len(base)), out)
            return out

        for part in parts:
            if isinstance(term := part.term, EffectTerm):
                self._add_effects(term, part.outside, background, values)
            elif isinstance(term, LinearTreeTerm):
                values += explain_linear_leaves(
                    of_forest, term, self.table, self.columns, background, self.parallel
                )
            elif isinstance(term, TreeTerm) and background is not None:
                forest = replace(term.forest, leaf_rows=self._leaf_rows(term.forest, background))
                self._add_trees(*self._prepare(forest, len(base)), values)
            elif isinstance(term, TreeTerm):
                if part not in _PREPARED:
                    _PREPARED[part] = self._prepare(term.forest, len(base))
                self._add_trees(*_PREPARED[part], values)
        return values

    def _leaf_rows(self, forest: Forest, table: Table) -> Array:
        counts, step = np.zeros(len(forest.values), np.int64), 1 + 4 * _CHUNK_VALUES // len(forest)
        predictor = ForestPredictor(forest)
        for start in range(0, len(table), step):
            leaves = predictor.apply(table.take(slice(start, start + step)), self.parallel)
            counts += np.bincount((leaves + forest.leaf_starts[:-1]).ravel(), minlength=len(counts))
        return counts

    def _prepare(self, forest: Forest, outputs: int) -> tuple[TreeShap, Array]:
        """Return TreeSHAP for the trees, and the columns behind each of its players."""
        # Whatever is derived from one column is one player with it, which keeps its value exact.
        owners, player_of_column = np.unique(self.origins, axis=0, return_inverse=True)
        explain = TreeShap(forest, player_of_column.ravel(), outputs)
        return explain, owners[explain.players]

    def _add_trees(self, explain: TreeShap, owners: Array, values: Array) -> None:
        if not self.pairs:
            values[:, -1] += explain.expected
        if not len(owners):
            return
        outputs, threads, players = values.shape[-1], self.parallel.threads, np.arange(len(owners))
        width = len(explain.columns) * outputs * (len(owners) if self.pairs else 1)
        batch = min(explain.block * threads, 1 + _MOST_VALUES // width)
        most_rows = min(_CHUNK_VALUES // width, _CHUNK_NANOSECONDS * threads // explain.row_cost)
        step = max(1, most_rows // batch) * batch
        for start in range(0, len(self.table), step):
            cells = self.table.take(rows := slice(start, start + step)).matrix[:, explain.columns]
            cells = cells.toarray() if self.table.is_sparse else cells
            credits = explain(cells.T, self.parallel, self.pairs).T  # (rows, _, players, outputs)
            if not self.pairs:
                _share(credits[:, 0], owners, values[rows])
                continue
            pairs = (credits[:, 1:] + credits[:, 1:].swapaxes(1, 2)) / 2
            pairs[:, players, players] = credits[:, 0] - pairs.sum(axis=2)  # the main effects
            half_shared = np.zeros((len(pairs), self.columns, len(players), outputs))
            _share(pairs, owners, half_shared)
            _share(half_shared.swapaxes(1, 2), owners, values[rows])

    def _add_effects(
        self, term: EffectTerm, outside: int | None, background: Table | None, values: Array
    ) -> None:
        """In a sum of functions of one column each, a column's value is its function less its mean.

        With a range, each function is multiplied by whether a row is inside: a game of two players.
        As for trees, the training rows count as inside, and a mean is over the rows inside.
        """
        is_inside, share_inside = np.ones(len(self.table)), 1.0
        if outside is not None:
            is_inside = 1 - self.table.column(outside)
            if background is not None:
                inside = np.flatnonzero(background.column(outside) == 0)
                share_inside = len(inside) / len(background)
                background = background.take(inside) if len(inside) else background
        read = ColumnReader(self.table)
        read_usual = None if background is None else ColumnReader(background)
        for effect in term.effects:
            added, out = term.values_of(effect, read), values[..., effect.output]
            mean = effect.mean if read_usual is None else term.values_of(effect, read_usual).mean()
            self._credit(out, effect.column, effect.column, (added - mean) * share_inside)
            if not self.pairs:
                out[:, -1] += mean * share_inside
            if outside is not None:
                self._credit(out, outside, outside, mean * (is_inside - share_inside))
                half = (added - mean) * (is_inside - share_inside) / 2
                self._credit(out, effect.column, outside, half)
                self._credit(out, outside, effect.column, half)

    def _credit(self, out: Array, column: int, partner: int, amounts: Array) -> None:
        """Add what a derived column adds with a partner, or alone, to the columns behind it."""
        sharers, partners = (row[row >= 0] for row in self.origins[[column, partner]])
        for sharer in sharers:
            if not self.pairs:
                out[:, sharer] += amounts / len(sharers)
                continue
            others = [sharer] if partner == column else partners
            for other in others:
                out[:, sharer, other] += amounts / len(sharers) / len(others)


def _share(credits: Array, owners: Array, out: Array) -> None:
    """Add players' credits to columns, on the second axis. Those of a combination share alike."""
    alone = (owners >= 0).sum(axis=1) == 1
    out[:, owners[alone, 0]] += credits[:, alone]
    for player in np.flatnonzero((owners >= 0).sum(axis=1) > 1):
        sharers = owners[player, owners[player] >= 0]
        out[:, sharers] += credits[:, [player]] / len(sharers)
