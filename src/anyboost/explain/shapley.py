"""SHAP values and interaction values of an ensemble, in terms of the user's columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Part
from anyboost.data.table import Table
from anyboost.explain.tree_shap import TreeShap
from anyboost.features.numeric_sample import most_typical
from anyboost.learners.all_rows import dense_columns
from anyboost.learners.effects import ColumnReader, EffectTerm
from anyboost.learners.glass_box.term import TableTerm
from anyboost.learners.network.term import NetworkTerm
from anyboost.learners.tree_term import LeafSlopes, LinearTreeTerm, TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import uniforms
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor
from anyboost.utils.arrays import Array, starts_of

_CHUNK_VALUES, _MOST_VALUES = 1 << 20, 1 << 24  # a chunk grows to keep the threads' blocks full
_CHUNK_NANOSECONDS = 200_000_000  # between two chances to notice Ctrl-C
_WALK_ROWS = 16_384  # that a walk through the joint columns predicts at a time
_ALL_ROWS = 2**62  # beside so many, a tree's training rows have a share of nothing
_POINTS = 16  # of the quadrature that carries values through the link
_STEP = 1e-6  # of its central differences, and the least move that a secant is taken over

# Preparing the trees takes far longer than explaining one row.
_PREPARED: WeakKeyDictionary[Part, tuple[TreeShap, Array]] = WeakKeyDictionary()


def needs_background(ensemble: Ensemble) -> bool:
    """Return whether an ensemble lacks the record of its training rows that SHAP values need."""
    if ensemble.typical is None and len(ensemble.derivation.joint_sources):
        return True
    terms = [part.term for part in ensemble.parts if isinstance(part.term, EffectTerm)]
    return not np.isfinite([effect.mean for term in terms for effect in term.effects]).all()


@dataclass
class Explainer:
    """Explains some rows, once, by summing the values of an ensemble's parts."""

    ensemble: Ensemble
    table: Table
    background: Table | None  # None stands for the training rows
    parallel: ParallelContext
    has_pairs: bool = False  # whether it sums interaction values too

    def __post_init__(self) -> None:
        ensemble, background, derivation = self.ensemble, self.background, self.ensemble.derivation
        ensemble.readable_parts("shap_interaction_values" if self.has_pairs else "shap_values")
        if background is not None and not len(background):
            raise ValueError("background has no rows: give it some, such as the training rows")
        if background is None and needs_background(ensemble):
            raise ValueError(
                "this model was saved with no record of its training rows, so it needs rows to "
                "compare with: pass background=X_train, or fit it again"
            )
        self.usual = None if background is None else ensemble.derive(background, self.parallel)
        self.derived = ensemble.derive(self.table, self.parallel)
        # A joint column counts as having no origins, since its share is divided by sampling.
        self.origins = np.where(derivation.is_joint[:, None], -1, derivation.origins)
        rows, columns, outputs = len(self.table), len(self.table.levels), len(ensemble.base)
        self.values = np.zeros((rows, columns + 1, outputs))
        self.pairs = np.zeros((rows, columns, columns if self.has_pairs else 0, outputs))

    def interaction_values(self) -> Array:
        """Return (rows, columns, columns, outputs): symmetric, and summing to the SHAP values."""
        values, diagonal = self.shap_values(), range(len(self.table.levels))
        self.pairs[:, diagonal, diagonal] += values[:, :-1] - self.pairs.sum(axis=2)  # main effects
        return self.pairs

    def shap_values(self) -> Array:
        """Return (rows, columns + 1, outputs), the base last. They sum to the raw scores."""
        self.values[:, -1] = self.ensemble.base
        for part in self.ensemble.parts:
            if isinstance(term := part.term, EffectTerm):
                self._add_effects(term, part.outside)
            elif isinstance(term, TableTerm):
                self._add_tables(term)
            elif isinstance(term, NetworkTerm):
                self._add_networks(term)
            elif isinstance(term, LinearTreeTerm):
                self._add_linear_leaves(term)
            elif isinstance(term, TreeTerm) and self.background is not None:
                self._add_trees(*self._prepare(self._recounted(term.forest)))
            elif isinstance(term, TreeTerm):
                if part not in _PREPARED:
                    _PREPARED[part] = self._prepare(term.forest)
                self._add_trees(*_PREPARED[part])
        self.values /= self.ensemble.divisor
        self.pairs /= self.ensemble.divisor
        if len(sources := self.ensemble.derivation.joint_sources):
            self._add_joint_values(sources)
        return self.values

    def _leaf_sums(self, forest: Forest, table: Table, amounts: Array) -> Array:
        """Return for each leaf the sum of the amounts of the table's rows that reach it."""
        sums, step = np.zeros(len(forest.values)), 1 + 4 * _CHUNK_VALUES // len(forest)
        predictor, firsts = ForestPredictor(forest), forest.leaf_starts[:-1]
        for start in range(0, len(table), step):
            leaves = predictor.apply(table.take(rows := slice(start, start + step)), self.parallel)
            weights = amounts[rows].repeat(len(forest))
            sums += np.bincount((leaves + firsts).ravel(), weights, len(sums))
        return sums

    def _recounted(self, forest: Forest) -> Forest:
        """Return the trees with any background's rows in place of their training rows."""
        if self.usual is None:
            return forest
        counts = self._leaf_sums(forest, self.usual, np.ones(len(self.usual)))
        return replace(forest, leaf_rows=counts.astype(np.int64))

    def _prepare(self, forest: Forest) -> tuple[TreeShap, Array]:
        """Return TreeSHAP for the trees, and the columns behind each of its players."""
        # Whatever is derived from one column is one player with it, which keeps its value exact.
        owners, player_of_column = np.unique(self.origins, axis=0, return_inverse=True)
        explain = TreeShap(forest, player_of_column.ravel(), len(self.ensemble.base))
        return explain, owners[explain.players]

    def _add_trees(self, explain: TreeShap, owners: Array, factors: Array | None = None) -> None:
        """Add the trees' values with their base value, or else times a factor for each row."""
        if factors is None:
            self.values[:, -1] += explain.expected
        if not len(owners):
            return
        outputs, threads = len(explain.expected), self.parallel.threads
        width = len(explain.columns) * outputs * (len(owners) if self.has_pairs else 1)
        batch = min(explain.block * threads, 1 + _MOST_VALUES // width)
        most_rows = min(_CHUNK_VALUES // width, _CHUNK_NANOSECONDS * threads // explain.row_cost)
        step = max(1, most_rows // batch) * batch
        for start in range(0, len(self.table), step):
            cells = self.derived.take(rows := slice(start, start + step)).matrix[:, explain.columns]
            cells = cells.toarray() if self.derived.is_sparse else cells
            credits = explain(cells.T, self.parallel, self.has_pairs)
            credits = (credits if factors is None else credits * factors[rows]).T
            self._add_credits(rows, owners, credits[:, 0], credits[:, 1:])

    def _add_credits(self, rows: slice, owners: Array, credits: Array, pairs: Array) -> None:
        """Add the values of players, and if wanted of their pairs, to the columns behind them."""
        _share(credits, owners, self.values[rows])
        if self.has_pairs:
            pairs, players = (pairs + pairs.swapaxes(1, 2)) / 2, range(len(owners))
            pairs[:, players, players] = credits - pairs.sum(axis=2)
            half_shared = np.zeros((len(pairs), len(self.table.levels), *credits.shape[1:]))
            _share(pairs, owners, half_shared)
            _share(half_shared.swapaxes(1, 2), owners, self.pairs[rows])

    def _add_linear_leaves(self, term: LinearTreeTerm) -> None:
        """Add the exact values of trees with linear leaves, from those of ordinary trees.

        Where a column is unknown, a leaf's slope in it adds nothing, as the leaf's rows average to
        its centre. Where it is known, the slope adds `slope * x - slope * centre`. Each of those is
        an ordinary tree, of slopes or of their products with the centres, below a test that the
        explained row passes and no training row does. SHAP values are linear in the leaves.
        """

        def add_if_known(sloped: Forest, column: int, by_leaf: Any, by_row: Array) -> None:
            trees = replace(sloped, values=(sloped.values.T * by_leaf).T).zero_where(column)
            roots = trees.starts[:-1]
            trees.splits["threshold"][roots], trees.splits["missing_left"][roots] = np.inf, 1
            trees.leaf_rows[trees.leaf_starts[:-1] + 1] = _ALL_ROWS
            self._add_trees(*self._prepare(trees), by_row)

        forest, linear, usual = self._recounted(term.forest), term.linear, self.usual
        drifts = np.zeros(linear.centres.shape)  # the background's mean deviations in each leaf
        for column, bounds, sloped, cells in _by_regressor(forest, linear):
            middle = bounds.mean()  # from which to measure, so that large numbers keep their digits
            x = self.derived.column(column).clip(*bounds) - middle
            shifts = middle - linear.centres[cells]
            add_if_known(sloped, column, 1.0, np.nan_to_num(x))
            add_if_known(sloped, column, shifts, ~np.isnan(x))
            if usual is not None:
                x = usual.column(column).clip(*bounds) - middle
                sums = self._leaf_sums(sloped, usual, np.nan_to_num(x))
                sums += shifts * self._leaf_sums(sloped, usual, ~np.isnan(x))
                drifts[cells] = sums / sloped.leaf_rows.clip(1)
                add_if_known(sloped, column, -drifts[cells], np.ones(len(self.table)))
        means = forest.values + (linear.slopes * drifts[..., None]).sum(axis=1)
        self._add_trees(*self._prepare(replace(forest, values=means)))

    def _add_effects(self, term: EffectTerm, outside: int | None) -> None:
        """Add the values of an additive term: each column's function, less its mean.

        With a range, each function is multiplied by whether a row is inside: a game of two players.
        As for trees, the training rows count as inside, and a mean is over the rows inside.
        """
        usual, is_inside, share_inside = self.usual, np.ones(len(self.table)), 1.0
        if outside is not None:
            is_inside = 1 - self.derived.column(outside)
            if usual is not None:
                inside = np.flatnonzero(usual.column(outside) == 0)
                share_inside = len(inside) / len(usual)
                usual = usual.take(inside) if len(inside) else usual
        read = ColumnReader(self.derived)
        read_usual = None if usual is None else ColumnReader(usual)
        for effect in term.effects:
            added, output = term.values_of(effect, read), effect.output
            mean = effect.mean if read_usual is None else term.values_of(effect, read_usual).mean()
            self._credit(output, effect.column, effect.column, (added - mean) * share_inside)
            self.values[:, -1, output] += mean * share_inside
            if outside is not None:
                self._credit(output, outside, outside, mean * (is_inside - share_inside))
                half = (added - mean) * (is_inside - share_inside) / 2
                self._credit(output, effect.column, outside, half)
                self._credit(output, outside, effect.column, half)

    def _add_tables(self, term: TableTerm) -> None:
        """Add a glass box's effects, which average zero in training. A pair's are halved."""
        layout = term.layout
        tables = np.split(term.values, layout.starts[1:-1], axis=1)
        cells = layout.locate(self.derived, self.parallel)
        usual = None if self.usual is None else layout.locate(self.usual, self.parallel)
        for place, (axes, by_output) in enumerate(zip(layout.tables, tables, strict=True)):
            for output, values in enumerate(by_output):
                mean = 0.0 if usual is None else values[usual[place]].mean()
                self.values[:, -1, output] += mean
                for own, other in zip(axes, axes[::-1], strict=True):
                    share = (values[cells[place]] - mean) / len(axes)
                    self._credit(output, own.column, other.column, share)

    def _credit(self, output: int, column: int, partner: int, amounts: Array) -> None:
        """Add what a derived column adds with a partner, or alone, to the columns behind it."""
        sharers, partners = (row[row >= 0] for row in self.origins[[column, partner]])
        for sharer in sharers:
            self.values[:, sharer, output] += amounts / len(sharers)
            for other in partners if self.has_pairs and partner != column else ():
                self.pairs[:, sharer, other, output] += amounts / len(sharers) / len(partners)

    def _add_networks(self, term: NetworkTerm) -> None:
        """Add the sampled values of networks. What is derived from one column is one player."""
        read, levels = term.columns_read(len(self.origins)), self.derived.levels
        owners, players = np.unique(self.origins[read], axis=0, return_inverse=True)

        def predict(table: Table) -> Array:
            scores = np.zeros((len(table), len(self.ensemble.base)))
            term.add_to(table, scores, self.parallel)
            return scores

        starts = np.zeros((len(term.uses[0].committee.typical), len(levels)))
        if self.usual is None:
            base = sum(use.committee.means * use.factors for use in term.uses)
            for use in term.uses:
                starts[:, use.columns] = use.committee.typical[: len(starts)]
        else:
            base, starts = predict(self.usual).mean(axis=0), most_typical(dense_columns(self.usual))
        self.values[:, -1] += base

        def walk(part: Table, start: Array, ranks: Array) -> Array:
            steps = np.tile(start, (len(owners) + 1, len(part), 1))
            is_taken = ranks[players.ravel()] < np.arange(len(steps))[:, None, None]
            steps[..., read] = np.where(is_taken, dense_columns(part)[read].T, start[read])
            scores = predict(Table(steps.reshape(-1, len(levels)), levels))
            return scores.reshape(len(steps), len(part), -1)

        for rows in self._walked_rows(len(owners)):
            part = self.derived.take(rows)
            self._add_by_walking(rows, owners, partial(walk, part), starts, predict(part) - base)

    def _add_joint_values(self, sources: Array) -> None:
        """Divide the one value that TreeSHAP gave the joint columns among these, their sources."""
        ensemble, starts = self.ensemble, self.ensemble.typical
        if self.background is not None:
            starts = most_typical(np.array([self.background.column(source) for source in sources]))
        assert starts is not None
        for rows in self._walked_rows(len(sources)):
            part = self.table.take(rows)
            total = ensemble.predict(part, None, self.parallel) - self.values[rows].sum(axis=1)
            walk = _walker(ensemble, part, self.parallel)
            self._add_by_walking(rows, sources[:, None], walk, starts, total)

    def _walked_rows(self, players: int) -> Iterator[slice]:
        step = max(1, _WALK_ROWS // (players + 1))
        return (slice(first, first + step) for first in range(0, len(self.table), step))

    def _add_by_walking(
        self, rows: slice, owners: Array, walk: Callable[..., Array], starts: Array, total: Array
    ) -> None:
        """Divide a total among players by sampling, which is exact where at most two interact.

        From each of a few background rows, the players take the explained row's values one at a
        time, in a random order and in its reverse. `walk` gives the scores at each step.
        """
        keys = np.arange(len(owners), dtype=np.uint32)
        ranks = np.array([uniforms(keys, number << 16).argsort() for number in range(len(starts))])

        def additions(start: Array, order: Array) -> Array:
            return np.diff(walk(start, order), axis=0)[order].swapaxes(0, 1)

        forwards = np.array(list(map(additions, starts, ranks)))
        backwards = np.array(list(map(additions, starts, len(owners) - 1 - ranks)))
        effects, pairs = (forwards + backwards).mean(axis=0) / 2, np.empty(0)
        # What sampling missed goes mostly to the players that did most.
        sizes = np.abs(effects) + 1e-300
        effects += (total - effects.sum(axis=1))[:, None] * (sizes / sizes.sum(axis=1)[:, None])
        if self.has_pairs:
            is_later = np.sign(ranks[:, :, None] - ranks[:, None, :])
            pairs = np.einsum("wrio,wij->rijo", forwards - backwards, is_later) / (2 * len(ranks))
        self._add_credits(rows, owners, effects, pairs)


def _share(credits: Array, owners: Array, out: Array) -> None:
    """Add players' credits to columns, on the second axis. Those of a combination share alike."""
    alone = (owners >= 0).sum(axis=1) == 1
    out[:, owners[alone, 0]] += credits[:, alone]
    for player in np.flatnonzero((owners >= 0).sum(axis=1) > 1):
        sharers = owners[player, owners[player] >= 0]
        out[:, sharers] += credits[:, [player]] / len(sharers)


def _by_regressor(
    forest: Forest, linear: LeafSlopes
) -> Iterator[tuple[int, Array, Forest, tuple[Array, Array]]]:
    """Yield each column, its bounds, its trees with slopes as values, and those slopes' places."""
    keys, counts = np.dstack([linear.columns, linear.bounds]), np.diff(forest.starts)
    for key in np.unique(keys[linear.columns >= 0], axis=0):
        matches = (keys == key).all(axis=2)
        trees = matches.any(axis=1)
        leaves = np.flatnonzero(trees.repeat(counts + 1))
        cells = leaves, matches.argmax(axis=1).repeat(counts + 1)[leaves]
        sloped = replace(
            forest,
            splits=forest.splits[trees.repeat(counts)],
            starts=starts_of(counts[trees]),
            values=linear.slopes[cells],
            leaf_rows=forest.leaf_rows[leaves],
            outputs=forest.outputs[trees],
        )
        yield int(key[0]), key[1:], sloped, cells


def _walker(ensemble: Ensemble, table: Table, parallel: ParallelContext) -> Callable[..., Array]:
    """Return a function of a background row and an order, for the scores at each step."""
    derivation = ensemble.derivation
    sources, derived = derivation.joint_sources, ensemble.derive(table, parallel).matrix
    targets, count = np.array([table.column(source) for source in sources]).T, len(sources)
    # Every row at every step of a walk. Only the joint columns change.
    steps = np.zeros((count + 1, len(table), len(table.levels)))
    cells = np.tile(derived, (count + 1, 1))

    def walk(start: Array, ranks: Array) -> Array:
        is_taken = ranks < np.arange(count + 1)[:, None, None]
        steps[..., sources] = np.where(is_taken, targets, start)
        rows = Table(steps.reshape(len(cells), -1), table.levels)
        cells[:, derivation.is_joint] = derivation.joint_columns(rows, parallel).T
        scores = np.zeros((len(cells), len(ensemble.base)))
        for part in ensemble.joint_parts:
            part.add_to(Table(cells, derivation.levels), scores, parallel)
        return scores.reshape(count + 1, len(table), -1)

    return walk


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
