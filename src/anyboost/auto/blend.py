"""effort="best": more members beside the standard model, judged on folds and blended with it.

After each member there is a whole model, so the fit can be stopped at any time. The weights come
from forward stagewise selection (Caruana et al. 2004).
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.members import STANDARD, members
from anyboost.auto.search import k_folds
from anyboost.boosting.ensemble import Ensemble
from anyboost.metrics.base import ValidationMetric
from anyboost.parallel.random import derive
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import HeldOut, out_of_fold
from anyboost.training.stopping import Stopping, badness, scale_rounds
from anyboost.training.train import Run, after, train
from anyboost.utils.arrays import Array

WEIGHTS = "member_weights_"  # among a report's details
_FOLDS = 3
_MORE_ROUNDS = 4 / 3  # in a refit, as more rows bear more
_STEPS = 12  # of the selection: so few that the weights cannot fit the noise
_LEAST_SCALE, _GREATEST_SCALE = 0.7, 1.4


class Blend(NamedTuple):
    weights: dict[str, float]  # positive, with a sum of one
    scale: float  # of the scores' distance from the start
    held: HeldOut


def add_members(fitting: Fitting, order: bool | str) -> None:
    """Make the best model a blend. The user's validation rows, if any, take the folds' place."""
    standard, data, session = fitting.best, fitting.data, fitting.session
    assert standard is not None
    splits = [] if fitting.validation else k_folds(fitting, standard.config, order, _FOLDS)
    if not (splits or fitting.validation):
        return
    configs = members(fitting.config, data, standard.config)
    earlier, rescales = standard.config.earlier, standard.config.task.class_count > 0
    start = standard.ensemble.first(0) if earlier is None else earlier
    runs, judged = {STANDARD: standard.run}, dict[str, HeldOut]()
    for place, (name, config) in enumerate(configs.items()):
        config = replace(config, seed=derive(config.seed, name))
        session.member, session.runs_left = name, (len(configs) - place) * (len(splits) + 1)
        if fitting.validation:
            runs[name] = runs.get(name) or _fit_validated(fitting, config, standard.config)
            held: HeldOut | None = HeldOut(data, [runs[name]])
        else:
            validates = bool(config.stopping.patience)
            folds = (Fold.of(data, split, validates=validates) for split in splits)
            held = out_of_fold(config, data, folds, session)
        assert held is not None
        blend = find_blend(judged | {name: held}, start, session.metrics[0], rescales)
        if name in blend.weights:
            runs[name] = runs.get(name) or _refit(fitting, config, held, standard)
            judged[name] = held
            weights = [weight * blend.scale for weight in blend.weights.values()]
            added = Ensemble.blend([runs[one].added for one in blend.weights], weights, start.base)
            blended = replace(standard, ensemble=after(earlier, added), weights=blend.weights)
            fitting.best = replace(blended, held=blend.held)


def find_blend(
    judged: Mapping[str, HeldOut], start: Ensemble, metric: ValidationMetric, rescales: bool
) -> Blend:
    """Weigh members that went on from `start`, by their predictions of the same rows.

    Each step adds a share of the member that most improves the metric. So a member has one weight
    for all its outputs, and none is negative, which would break a monotone constraint. A mean of
    log-odds is often less sure than it could be, so with `rescales` it is also scaled.
    """
    first = next(iter(judged.values()))
    first.prepare(metric)
    rows, loss, origin = first.rows, first.loss, np.ascontiguousarray(start.scores(first.rows))
    loss.refresh(rows, first.scores)

    def score(scores: Array) -> float:
        return badness(metric.compute(loss, rows, scores), metric.higher_is_better)

    total, votes = np.zeros_like(origin), Counter[str]()
    for step in range(1, _STEPS + 1 if len(judged) > 1 else 2):
        scores = {name: score((total + own.scores) / step) for name, own in judged.items()}
        best = min(scores, key=scores.__getitem__)
        total += judged[best].scores
        votes[best] += 1
    change, scale = total / votes.total() - origin, 1.0
    if rescales:
        scale += loss.line_search(rows, origin + change, change, None)
        scale = min(max(scale, _LEAST_SCALE), _GREATEST_SCALE)
    weights = {name: votes[name] / votes.total() for name in judged if votes[name]}
    return Blend(weights, scale, first.with_scores(origin + scale * change))


def _fit_validated(fitting: Fitting, config: Config, standard: Config) -> Run[Config]:
    local = standard.local_after if config.has_trees else None
    stopping = replace(config.stopping, least_rounds=local or config.stopping.least_rounds)
    config = replace(config, local_after=local, stopping=stopping)
    return train(config, Fold(fitting.data, fitting.validation), fitting.session)


def _refit(fitting: Fitting, config: Config, held: HeldOut, standard: Outcome) -> Run[Config]:
    """Train on all the rows, with at least as many rounds, and local ones, as the standard model.

    Later rows judged the member, and they cannot show what the rows within the range need.
    """
    is_auto, local = config.is_auto("n_estimators"), standard.config.local_after
    rounds = scale_rounds(held.kept, _MORE_ROUNDS) if is_auto else held.kept
    if local is not None and config.has_trees:
        total = len(standard.run.added)
        if is_auto and fitting.config.is_auto("local_after"):
            most = Stopping(rounds).most_rounds
            local, total = most, max(total, most + total - local)
        config, rounds = replace(config, local_after=local), total
    return train(replace(config, stopping=Stopping(rounds)), Fold(fitting.data), fitting.session)
