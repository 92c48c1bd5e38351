"""SHAP values and interaction values of an ensemble, in terms of the user's columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Part
from anyboost.data.table import Table
from anyboost.explain.linear_leaves import explain_linear_leaves
from anyboost.explain.tree_shap import TreeShap
from anyboost.features.numeric_sample import most_typical
from anyboost.learners.effects import ColumnReader, EffectTerm
from anyboost.learners.linear_leaves.term import LinearTreeTerm
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import uniforms
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array

_CHUNK_VALUES, _MOST_VALUES = 1 << 20, 1 << 24  # a chunk grows to keep the threads' blocks full
_CHUNK_NANOSECONDS = 200_000_000  # between two chances to notice Ctrl-C
_WALK_ROWS = 16_384  # that a walk through the joint columns predicts at a time
_POINTS = 16  # of the quadrature that carries values through the link
_STEP = 1e-6  # of its central differences, and the least move that a secant is taken over

# Preparing the trees takes far longer than explaining one row.
_PREPARED: WeakKeyDictionary[Part, tuple[TreeShap, Array]] = WeakKeyDictionary()


def shap_values(
    ensemble: Ensemble, table: Table, background: Table | None, parallel: ParallelContext
) -> Array:
    """Return values that sum to the raw scores: (rows, columns + 1, outputs), the base last."""
    values = _explain(ensemble, table, background, parallel, pairs=False)
    _add_joint_values(ensemble, table, background, parallel, values)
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
        _add_joint_values(ensemble, table, background, parallel, values, pairs)
    return pairs


def needs_background(ensemble: Ensemble) -> bool:
    """Return whether an ensemble lacks the record of its training rows that SHAP values need."""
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
    parts = ensemble.readable_parts("shap_interaction_values" if pairs else "shap_values")
    if background is None and needs_background(ensemble):
        raise ValueError(
            "this model was saved with no record of its training rows, so it needs rows to "
            "compare with: pass background=X_train, or fit it again"
        )
    usual = None if background is None else ensemble.derive(background, parallel)
    # A joint column counts as having no origins, since its share is divided by sampling.
    origins = np.where(ensemble.derivation.is_joint[:, None], -1, ensemble.derivation.origins)
    derived = ensemble.derive(table, parallel)
    explainer = Explainer(origins, len(table.levels), derived, usual, parallel, pairs)
    return explainer.of_parts(parts, ensemble.base) / ensemble.divisor


@dataclass
class Explainer:
    """Explains the rows of a derived table. The values of a sum are the sums of its parts'."""

    origins: Array  # see `Derivation.origins`
    columns: int  # how many the user has
    table: Table
    background: Table | None  # also derived; None stands for the training rows
    parallel: ParallelContext
    pairs: bool = False  # whether it gives interaction values

    def of_parts(self, parts: list[Part], base: Array) -> Array:
        shape = (self.columns, self.columns) if self.pairs else (self.columns + 1,)
        values, background = np.zeros((len(self.table), *shape, len(base))), self.background
        if not self.pairs:
            values[:, -1] = base

        def of_forest(forest: Forest) -> Array:
            out = np.zeros_like(values)
            self._add_trees(*self._prepare(forest, len(base)), out)
            return out

        for part in parts:
            if isinstance(term := part.term, EffectTerm):
                self._add_effects(term, part.outside, values)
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

    def _add_effects(self, term: EffectTerm, outside: int | None, values: Array) -> None:
        """Add the values of an additive term: each column's function, less its mean.

        With a range, each function is multiplied by whether a row is inside: a game of two players.
        As for trees, the training rows count as inside, and a mean is over the rows inside.
        """
        background, is_inside, share_inside = self.background, np.ones(len(self.table)), 1.0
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


def _add_joint_values(
    ensemble: Ensemble,
    table: Table,
    background: Table | None,
    parallel: ParallelContext,
    values: Array,
    pairs: Array | None = None,
) -> None:
    """Add the joint columns' part to SHAP `values`, and to any interaction values, `pairs`.

    TreeSHAP gives such columns one value together. It is divided among the columns behind them by
    sampling: from each of a few background rows, they take the explained row's values one at a
    time, in a random order and in its reverse. That is exact where no more than two interact.
    """
    if not len(sources := ensemble.derivation.joint_sources):
        return
    starts = ensemble.typical
    if background is not None:
        starts = most_typical(np.array([background.column(source) for source in sources]))
    assert starts is not None
    keys = np.arange(len(sources), dtype=np.uint32)
    ranks = np.array([uniforms(keys, number << 16).argsort() for number in range(len(starts))])
    step = max(1, _WALK_ROWS // (len(sources) + 1))
    for first in range(0, len(table), step):
        part = table.take(rows := slice(first, first + step))
        walk = _walker(ensemble, part, parallel)
        forwards = np.array(list(map(walk, starts, ranks)))
        backwards = np.array(list(map(walk, starts, len(sources) - 1 - ranks)))
        effects, gaps = (forwards + backwards).mean(axis=0) / 2, (forwards - backwards) / 2
        # What sampling missed goes mostly to the columns that did most.
        missed = ensemble.predict(part, None, parallel) - values[rows].sum(axis=1)
        sizes = np.abs(effects) + 1e-300
        effects += (missed - effects.sum(axis=1))[:, None] * (sizes / sizes.sum(axis=1)[:, None])
        values[rows, sources] += effects
        if pairs is not None:
            is_later = np.sign(ranks[:, :, None] - ranks[:, None, :])
            shared = np.einsum("wrio,wij->rijo", gaps, is_later) / len(ranks)
            shared = (shared + shared.swapaxes(1, 2)) / 2
            shared[:, range(len(sources)), range(len(sources))] = effects - shared.sum(axis=2)
            pairs[rows, sources[:, None], sources] += shared


def _walker(ensemble: Ensemble, table: Table, parallel: ParallelContext) -> Callable[..., Array]:
    """Return a function of a background row and an order, for what each source adds in its turn."""
    derivation = ensemble.derivation
    sources, derived = derivation.joint_sources, ensemble.derive(table, parallel).matrix
    targets, count = np.array([table.column(source) for source in sources]).T, len(sources)
    # Every row at every step of a walk. Only the joint columns change.
    steps = np.zeros((count + 1, len(table), len(table.levels)))
    cells = np.tile(derived, (count + 1, 1))

    def additions(start: Array, ranks: Array) -> Array:
        is_taken = ranks < np.arange(count + 1)[:, None, None]
        steps[..., sources] = np.where(is_taken, targets, start)
        rows = Table(steps.reshape(len(cells), -1), table.levels)
        cells[:, derivation.is_joint] = derivation.joint_columns(rows, parallel).T
        scores = np.zeros((len(cells), len(ensemble.base)))
        for part in ensemble.parts:
            part.add_to(Table(cells, derivation.levels), scores, parallel)
        return np.diff(scores.reshape(count + 1, len(table), -1), axis=0)[ranks].swapaxes(0, 1)

    return additions


def on_response_scale(values: Array, respond: Callable[[Array], Array]) -> Array:
    """Return SHAP values carried through the link, shaped (rows, columns + 1, responses).

    A row's scores move in a straight line from the base value, and each column is credited with the
    change in the response that its part of the move makes (integrated gradients). With one score,
    that scales all of a row's values by the same factor.
    """
    parts, base = values[:, :-1], values[:, -1]
    move, start = parts.sum(axis=1), respond(base)
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    credits = np.zeros((*parts.shape[:2], start.shape[1]))
    for output, nudge in enumerate(_STEP * np.eye(base.shape[1])):
        slopes = np.zeros(start.shape)
        for point, weight in zip((points + 1) / 2, weights / 2, strict=True):
            scores = base + point * move
            slopes += weight * (respond(scores + nudge) - respond(scores - nudge)) / (2 * _STEP)
        credits += parts[:, :, output, None] * slopes[:, None]
    # What the quadrature missed goes to the columns by their shares of the move.
    missed = respond(base + move) - start - credits.sum(axis=1)
    squares = (move * move).sum(axis=1, keepdims=True)
    shares = (parts * move[:, None]).sum(axis=2) / np.where(squares > _STEP**2, squares, np.inf)
    credits += shares[:, :, None] * missed[:, None]
    return np.concatenate([credits, start[:, None]], axis=1)
