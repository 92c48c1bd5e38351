"""What happened beside what was predicted, summed by group of rows and by threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit
from scipy.stats import rankdata

from anyboost.data import outcomes
from anyboost.evaluation.scores import Row, estimate, rates
from anyboost.explain.wording import output_names
from anyboost.losses.links import LINKS
from anyboost.metrics.base import from_the_top, predictions
from anyboost.model.model import reweigh
from anyboost.scoring import ScoredRows
from anyboost.utils.arrays import Array

_THRESHOLDS, _PRIOR_EVENTS = 200, 2


@dataclass(frozen=True)
class Output:
    """One target, class, label or quantile. Each array has an entry for each row."""

    name: str
    key: Array  # that the model sorts the rows by
    actual: Array
    expected: Array | None  # a ranker's scores promise no grade
    weight: Array
    exposure: Array | None = None
    is_selected: Array | None = None  # whether a classifier predicts it
    is_timed: bool = False  # the exposure ends with the event, so it must not set the deciles

    @property
    def amounts(self) -> Array:
        return self.weight if self.exposure is None else self.weight * self.exposure

    def deciles(self, keys: Array) -> Array:
        """Return each row's tenth of the exposure, from 0. Rows with one key stay together."""
        places = np.unique(keys, return_inverse=True)[1]
        amounts = np.bincount(places, self.weight if self.is_timed else self.amounts)
        middles = (amounts.cumsum() - amounts / 2) / amounts.sum()
        return (10 * middles + 1e-9).astype(int).clip(0, 9)[places]  # whatever the sums' rounding

    def totals(self, groups: Array, other: Self | None, is_ratio: bool) -> Row:
        """Return the columns that describe groups of rows, which are numbered from 0."""
        amounts = np.bincount(groups, self.amounts)
        columns: Row = {"rows": np.bincount(groups)}
        if (self.amounts != 1).any():
            columns["weight" if self.exposure is None else "exposure"] = amounts
        means = {"actual": self.actual, "expected": self.expected}
        for name, values in (means | {"expected_against": other and other.expected}).items():
            if values is not None:
                columns[name] = np.bincount(groups, self.weight * values) / amounts
        return columns if self.expected is None else columns | self._balance(groups, is_ratio)

    def _balance(self, groups: Array, is_ratio: bool) -> Row:
        """Return actual over expected or, for a target that may be negative, their difference."""
        actual, rows = self.weight * self.actual, np.bincount(groups)
        expected = self.weight * self.expected
        top, bottom = (actual, expected) if is_ratio else (actual - expected, self.amounts)
        totals, sizes = np.bincount(groups, top), np.bincount(groups, bottom)
        values, t = totals / np.where(sizes > 0, sizes, np.nan), stdtrit(rows - 1, 0.975)
        variances = np.bincount(groups, (top - values[groups] * bottom) ** 2) * rows / (rows - 1)
        if not is_ratio:
            margins = t * np.sqrt(variances) / sizes
            return estimate("actual_less_expected", values, values - margins, values + margins)
        # The score interval of a quasi-Poisson total, which holds for few events or none. Each
        # group's dispersion is drawn towards that of all the rows by a few events.
        prior = _PRIOR_EVENTS / np.float64(np.count_nonzero(actual))
        dispersions = (variances + prior * np.nansum(variances)) / (totals + prior * totals.sum())
        shifts = t**2 * dispersions / 2
        margins = np.sqrt(shifts * (2 * totals + shifts))
        low, high = (totals + shifts + np.outer([-1, 1], margins)) / sizes + 0 * values
        return estimate("actual_over_expected", values, low, high)

    def decisions(self, groups: Array) -> Row:
        """Return a classifier's rates in each group. Other models have none."""
        if (chosen := self.is_selected) is None:
            return {}
        positives = self.weight * self.actual
        return (
            _share("selection_rate", groups, chosen, self.weight)
            | _share("false_positive_rate", groups, chosen, self.weight - positives)
            | _share("false_negative_rate", groups, ~chosen, positives)
        )

    def thresholds(self, costs: tuple[float, float], weight_ratio: float) -> Row:
        """Return the errors at thresholds spread along the ROC curve, and at the cheapest."""
        weights = self.weight * (1 - self.actual), self.weight * self.actual
        chances, negatives, positives = from_the_top(self.key, *weights)
        total, missed = self.weight.sum(), positives[-1] - positives
        cost = (costs[0] * negatives + costs[1] * missed) / total
        length = sum(side / (side[-1] or 1) for side in (negatives, positives))
        spread = np.searchsorted(length, np.linspace(0, np.max(length), _THRESHOLDS + 1))
        between = (np.append(1, chances) + np.append(chances, 0)) / 2
        columns = {
            "threshold": reweigh(between, 1 / weight_ratio),
            "selection_rate": (negatives + positives) / total,
            "false_positive_rate": negatives / negatives[-1],
            "false_negative_rate": missed / positives[-1],
            "precision": positives / (negatives + positives),
            "cost": cost,
        }
        kept = np.union1d(spread, cost.argmin())[::-1]
        return {name: np.asarray(values)[kept] for name, values in columns.items()}


def _share(name: str, groups: Array, is_counted: Array, weight: Array) -> Row:
    """Return weighted shares with Wilson's intervals, for as many rows as the weights leave."""
    totals = np.bincount(groups, weight)
    shares = np.bincount(groups, weight * is_counted) / totals
    squares = np.bincount(groups, (weight * (is_counted - shares[groups])) ** 2)
    spread = shares * (1 - shares)
    sizes = totals**2 / np.fmax(squares / spread, np.bincount(groups, weight**2))
    pull = ndtri(0.975) ** 2 / sizes
    margins = np.outer([-1, 1], np.sqrt(pull * (spread + pull / 4)))
    return estimate(name, shares, *((shares + pull / 2 + margins) / (1 + pull)).clip(0, 1))


def outputs_of(rows: ScoredRows) -> Iterator[Output]:
    """Yield each thing that the model predicts. Of two classes, that is the positive one."""
    model, data, weight = rows.model, rows.data, rows.data.row_weights
    predicted = LINKS[rows.loss.link].of_targets(predictions(rows.loss, rows.scores))
    if model.task == "ranking":
        queries = data.structure.queries
        if queries is not None and data.structure.labelled.all():
            # Scores compare only within a query, so rows are sorted by their places in theirs.
            sizes, ranks = np.bincount(queries), rankdata(predicted[0])
            places = rankdata(queries * len(data) + ranks) - (sizes.cumsum() - sizes)[queries]
            yield Output("grade", (places - 0.5) / sizes[queries], data.y, None, weight)
    elif model.task == "survival":
        if not outcomes.is_bracketed(data.y.T).any():
            yield _events_in_time(rows)
    elif model.classes is not None:
        yield from _classes(rows, predictions(rows.loss, rows.scores))
    else:
        names = model.target_names or output_names(model, len(predicted))
        for at, (name, values) in enumerate(zip(names, predicted, strict=False)):
            y = data.y_by_target[at % len(data.y_by_target)]
            if model.quantiles:  # of which each promises the share of rows at or below it
                level = np.full(len(y), model.quantiles[at % len(model.quantiles)])
                yield Output(name, values, 1.0 * (y <= values), level, weight)
            else:
                yield Output(name, rates(values, data.exposure), y, values, weight, data.exposure)


def _classes(rows: ScoredRows, chances: Array) -> Iterator[Output]:
    model, y, weight = rows.model, rows.data.y, rows.data.row_weights
    names = model.target_names or [*map(str, np.asarray(model.ranked_classes).tolist())]
    chosen = LINKS[rows.loss.link].likeliest(rows.scores.T, max(2, len(rows.scores))).T
    if model.cutoff is not None:
        chosen = chances[1] >= model.cutoff
    for at in [1] if len(names) == 2 and y.ndim == 1 else range(len(names)):
        truth, is_selected = (y[at], chosen[at]) if y.ndim == 2 else (y == at, chosen == at)
        yield Output(names[at], chances[at], 1.0 * truth, chances[at], weight, None, is_selected)


def _events_in_time(rows: ScoredRows) -> Output:
    """Return events beside the hazard that each row met. Its time at risk is its exposure."""
    (lower, upper), risks, expected = rows.data.y[:2], rows.scores[0], None
    entry = outcomes.entries_of(rows.data.y.T).clip(0)
    if (baseline := rows.model.baseline) is not None:
        before, after = (baseline.curves(risks, time[:, None])[:, 0] for time in (entry, lower))
        expected = np.log(before.clip(1e-300) / after.clip(1e-300))
    ended = 1.0 * (upper < np.inf)
    return Output(
        "event", risks, ended, expected, rows.data.row_weights, lower - entry, is_timed=True
    )
