"""Finding target leakage: a column that, by itself, tells the target almost exactly.

Rows are put in the column's order, and each is compared with the next. Where their targets differ
far less than those of any two rows (von Neumann's ratio), the column gives the target away. No row
judges itself, so this needs no validation rows, and holds for any loss and learner.
"""

from collections import Counter
from typing import Any

import numpy as np

from anyboost.checks.copies import hash_halves
from anyboost.data.ngrams import words_of
from anyboost.data.schema import Column
from anyboost.data.table import Dataset
from anyboost.model.model import Model
from anyboost.model.profile import SAMPLE_ROWS, reliance_of
from anyboost.model.report import ValidationScores
from anyboost.utils.arrays import Array

_LEAST_ROWS = 200  # smaller tables are mostly examples, and often that easy
_FIRST_ROUNDS = 12  # a leak takes over a fit from its start
_MOST_SUSPECTS = 8
_MINOR_SHARE, _MAJOR_SHARE, _SOLE_SHARE = 0.1, 0.2, 0.8  # of the gain
# The share of the target's variance that a column may leave, and still be taken for a leak.
_OF_CLASSES, _OF_NUMBERS = 0.07, 0.01
_OF_LOG_LOSS = 0.03  # likewise, of a constant's on validation rows
_LEAST_EVIDENCE = 25  # pairs of neighbours whose targets would differ by chance
_RARE_CLASS_ROWS, _MANY_LEVELS = 60, 100
_TEXT_ROWS, _WORDS, _CHARACTERS = 400, 40, 300


def find_leaks(model: Model, data: Dataset, time_ordered: bool | str) -> list[str]:
    """Return a message for each column that the model relies on, and that gives the target away."""
    if data.total_rows < _LEAST_ROWS or len(model.schema.columns) < 2:
        return []
    classes = len(model.classes) if model.classes is not None and data.y.ndim == 1 else 0
    reliance, sample = reliance_of(model.ensemble.first(_FIRST_ROUNDS)), None
    leaks: list[str] = []
    for place, position in enumerate(np.argsort(-reliance, kind="stable")[:_MOST_SUSPECTS]):
        column, share = model.schema.columns[position], reliance[position]
        # Leaks share the gain between them, so once there is one, small shares are suspect too.
        if not share or share < (0 if leaks else _MAJOR_SHARE if place else _MINOR_SHARE):
            break
        # A smooth series is no leak: validating on the latest rows is what judges it.
        is_time = column.kind == "datetime" or column.name == time_ordered
        if (is_time and not classes) or (column.is_free_text and share < _SOLE_SHARE):
            continue
        # The model may have read what no order shows, as in a date's calendar or a text's letters.
        scores = model.report.validation_scores
        is_evident = classes and share >= _SOLE_SHARE and _is_nearly_perfect(scores)
        sample = sample or _Sample(data, classes, int(data.table.levels[reliance > 0].max()))
        if is_evident or sample.is_leak(int(position), column):
            leaks.append(_message(column))
    return leaks


def _is_nearly_perfect(scores: ValidationScores | None) -> bool:
    if scores is None or scores["metric"] != "log_loss":
        return False
    return scores["model"] < _OF_LOG_LOSS * scores["baseline"]


def _message(column: Column) -> str:
    is_id = len(column.levels) > _MANY_LEVELS and not column.is_free_text
    return (
        f"possible leak: column {column.name!r} by itself gives the target away, so the scores may "
        "be too good to be true. If it is recorded after the outcome, or is an id that encodes it, "
        "drop it and fit again" + ". If its rows belong together, give it as groups" * is_id
    )


class _Sample:
    """Some rows of all the shards, in a random order that does not depend on the sharding."""

    def __init__(self, data: Dataset, classes: int, levels: int) -> None:
        self._parallel, self._classes = data.parallel, classes
        # Enough for some hundreds of rows to meet another of their level.
        wanted, among = max(SAMPLE_ROWS, 25 * np.sqrt(levels)), None
        if classes and data.total_rows > wanted:
            labels = data.y.astype(np.uint16)
            sizes = data.parallel.allreduce_sum(np.bincount(labels, minlength=classes))
            least = min(_RARE_CLASS_ROWS, wanted / classes)
            stand_ins = np.clip(sizes * wanted / least, 1, data.total_rows)
            among = stand_ins[labels] if stand_ins.min() < data.total_rows else None
        kept = data.sampled(wanted, among)
        self._table, rows = data.table.take(kept), np.flatnonzero(kept)
        self._order = np.argsort(np.concatenate(data.parallel.allgather(data.keys[rows])))
        y = np.atleast_2d(self._gathered(data.y[..., rows]))
        # Whether a time is censored is a target too.
        self._targets = [_ranks(own) for own in (*y, *np.isinf(y)[np.isinf(y).any(axis=1)])]
        self._groups = self._gathered(data.split_keys[rows])

    def is_leak(self, position: int, column: Column) -> bool:
        if column.is_free_text:
            texts = self._gathered(np.array(self._table.texts[position].to_list(), object))
            scores = _word_scores(texts[:_TEXT_ROWS], self._targets[0][:_TEXT_ROWS])
            return self._tells(scores, is_ordered=True)
        values = self._gathered(self._table.column(position))
        return self._tells(values, is_ordered=column.kind != "category")

    def _tells(self, values: Array, is_ordered: bool) -> bool:
        ranks = _ranks(values)
        order = np.argsort(ranks, kind="stable")  # which leaves ties in their random order
        pairs = np.array([order[:-1], order[1:]])
        pairs = pairs[:, np.not_equal(*self._groups[pairs])]
        ties = pairs[:, np.equal(*ranks[pairs])]
        # A number that mostly repeats may be a name too, as an account's is.
        is_name = not is_ordered or ties.size > pairs.size / 2
        return (is_ordered and self._holds(pairs)) or (is_name and self._holds(ties))

    def _holds(self, pairs: Array) -> bool:
        if not self._agrees(pairs):
            return False
        # Copies of a row agree whatever the column. Few columns get this far, so look only now.
        contents = self._gathered(hash_halves(self._table).sum(axis=0))
        return self._agrees(pairs[:, np.not_equal(*contents[pairs])])

    def _agrees(self, pairs: Array) -> bool:
        """Return whether one of the targets is nearly the same within the pairs, (2, pairs)."""
        return any(_agree(y[pairs], bool(self._classes)) for y in self._targets)

    def _gathered(self, own: Array) -> Any:
        return np.concatenate(self._parallel.allgather(own), axis=-1)[..., self._order]


def _ranks(values: Array) -> Array:
    """Return each value's place among the distinct ones, of which all gaps are one."""
    return np.unique(values, return_inverse=True)[1].astype(np.uint16)


def _agree(places: Array, are_classes: bool) -> bool:
    counts = np.bincount(places.ravel())
    by_chance = len(places[0]) * (1 - np.sum((counts / places.size) ** 2))
    if by_chance < _LEAST_EVIDENCE:
        return False
    if are_classes or np.count_nonzero(counts) == 2:
        return bool(np.count_nonzero(places[0] != places[1]) <= _OF_CLASSES * by_chance)
    ranks = (counts.cumsum() - counts / 2)[places]  # or a long tail would be all that counts
    return bool(np.mean((ranks[0] - ranks[1]) ** 2) <= 2 * _OF_NUMBERS * ranks.var())


def _word_scores(texts: Array, targets: Array) -> Array:
    """Return a least-squares fit to the commonest words, which are too few to memorise the rows."""
    rows = [dict.fromkeys(words_of(text[:_CHARACTERS])) for text in texts]
    common = Counter(word for words in rows for word in words).most_common(_WORDS)
    design = np.array([[True, *(word in words for word, _ in common)] for words in rows], float)
    return (design * np.linalg.lstsq(design, targets)[0]).sum(axis=1)
