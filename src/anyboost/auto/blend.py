"""More members beside the standard model, judged on its held-out rows and blended with it.

After each member there is a whole model, so the fit can be stopped at any time. The weights come
from forward stagewise selection (Caruana et al. 2004).
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.members import FOREST, PRIORS, STANDARD, Member, members
from anyboost.boosting.ensemble import Ensemble
from anyboost.metrics.base import ValidationMetric
from anyboost.parallel.calls import Call
from anyboost.training.out_of_fold import HeldOut, out_of_fold
from anyboost.training.stopping import Stopping, badness, scale_rounds
from anyboost.training.train import after, train
from anyboost.utils.arrays import Array

_MORE_ROUNDS = 1.25  # of trees, in a refit or a mean, as either has less noise
_STEPS = 20  # of the selection
_PRIOR_CASES = 50  # rows or queries, that the expected weights count for
_PILOT_VOTES = 6  # more for trees that a pilot stood in for, whose large steps understate them
_LEAST_SCALE, _GREATEST_SCALE = 0.7, 1.4
_LEAST_FOLDS = 5  # whose models' mean can stand for one that has seen all the rows


class Blend(NamedTuple):
    weights: dict[str, Array]  # for all the outputs or for each, with sums of one
    scale: float  # of the scores' distance from the start
    held: HeldOut


class _Judged(NamedTuple):
    """A member, once it has been trained on the folds."""

    held: HeldOut
    model: Call[Ensemble]  # the rounds that it would add to the blend


BegunMembers = dict[str, Call[_Judged]]


def begin_members(fitting: Fitting, standard: Config, held: HeldOut, rounds: int) -> BegunMembers:
    """Begin to train each member on the folds that judge the standard model of so many `rounds`.

    A thread that is free then fits it to all the rows, as most members earn a weight.
    """

    def judge(member: Member) -> _Judged:
        if held.is_held is None:
            own: HeldOut | None = _fit_validated(fitting, member.on_folds, standard)
        else:
            folds = (fitting.fold(run.split) for run in held.runs)
            own = out_of_fold(member.on_folds, fitting.data, folds, fitting.session)
        assert own is not None
        final = _for_all_rows(fitting, member, own, standard.local_after, rounds)
        return _Judged(own, fitting.session.begin(partial(_model_of, fitting, member, own, final)))

    others = members(fitting.config, fitting.data, standard)
    slowest_first = reversed(others.items())
    begun = {name: fitting.session.begin(partial(judge, one)) for name, one in slowest_first}
    return {name: begun[name] for name in others}


def add_members(fitting: Fitting, begun: BegunMembers | None) -> None:
    """Make the best model a blend. The members may have `begun` while it was being fitted."""
    standard, session = fitting.best, fitting.session
    if standard is None or (held := standard.held) is None or not standard.run.added.stages:
        return
    config = standard.config
    begun = begun or begin_members(fitting, config, held, len(standard.run.added))
    start = standard.ensemble.first(0) if config.earlier is None else config.earlier
    models = {STANDARD: Call(partial(_standard_model, standard, held))}
    judged, blend = {STANDARD: held.scores}, Blend({STANDARD: np.ones(1)}, 1.0, held)
    held.prepare(session.metrics[0])

    def offer() -> None:
        factors = [weights * blend.scale for weights in blend.weights.values()]
        chosen = [models[name].result() for name in blend.weights]
        ensemble = after(config.earlier, Ensemble.blend(chosen, factors, start.base))
        shares = {name: float(weights.mean()) for name, weights in blend.weights.items()}
        fitting.best = replace(standard, ensemble=ensemble, weights=shares, held=blend.held)

    for place, (name, call) in enumerate(begun.items()):
        if not session.is_side_by_side:  # the next run may be stopped
            offer()
        session.member, session.runs_left = name, (len(begun) - place) * (len(held.runs) + 1)
        own, models[name] = call.result()
        wider = find_blend(held, judged | {name: own.scores}, start, session.metrics[0], config)
        if name in wider.weights:
            judged[name], blend = own.scores, wider
        else:
            models.pop(name).is_abandoned = True
    offer()


def find_blend(
    held: HeldOut, judged: Mapping[str, Array], start: Ensemble, metric: ValidationMetric,
    config: Config,
) -> Blend:  # fmt: skip
    """Weigh members that went on from `start`, by their scores for the `held` rows.

    No weight is negative, which would break a monotone constraint. Outputs that stopped by
    themselves are weighed by themselves too. A mean of log-odds is often less sure than it could
    be, so a classifier's is also scaled.
    """
    rows, loss, origin = held.rows, held.loss, np.ascontiguousarray(start.scores(held.rows))
    loss.refresh(rows, held.scores)

    def badnesses(scores: Array) -> Array:
        if config.stopping.has_own_rounds:
            return loss.output_means(rows, scores)
        return np.array([badness(held.measure(metric, scores), metric.higher_is_better)])

    queries = rows.parallel.count(len(rows.structure.sizes) if rows.structure else 0)
    sizes = np.array([metric.size_of(one) for one in badnesses(held.scores)])
    votes = _select(judged, badnesses, sizes * _PRIOR_CASES / (queries or rows.total_rows))
    if held.runs[0].settings.learning_rate > config.learning_rate:
        votes[STANDARD] += _PILOT_VOTES
    # No held-out row repeats a training row, but some new rows will, and a forest remembers those.
    if FOREST in judged and rows.copies is not None:
        chance = rows.copies.recurrence
        votes[FOREST] += np.rint(sum(votes.values()) * chance / (1 - chance))
    weights = {name: own / sum(votes.values()) for name, own in votes.items() if own.any()}
    change = np.sum([own[:, None] * (judged[name] - origin) for name, own in weights.items()], 0)
    scale = 1.0
    if config.task.class_count:
        scale += loss.line_search(rows, origin + change, change, None)
        scale = min(max(scale, _LEAST_SCALE), _GREATEST_SCALE)
    return Blend(weights, scale, held.with_scores(origin + scale * change))


def _select(
    judged: Mapping[str, Array], badnesses: Callable[[Array], Array], penalties: Array
) -> dict[str, Array]:
    """Return each member's votes, for all the outputs together or for each.

    The first member has the first vote. Each further one goes to the member that most improves the
    mean of the scores, less a penalty on the weights' squared distance from `PRIORS`.
    """
    scores, parts = list(judged.values()), np.arange(len(penalties))
    priors = np.array([[PRIORS.get(name, 1)] for name in judged])
    total, votes = scores[0].copy(), np.zeros((len(scores), len(parts)))
    votes[0] = 1
    for step in range(2, _STEPS + 1):
        strays = 2 * (votes / step - priors / priors.sum()) / step  # what one more vote adds
        costs = np.array([badnesses((total + own) / step) for own in scores]) + penalties * strays
        best = np.nan_to_num(costs, nan=np.inf).argmin(axis=0)
        total += np.choose(best[:, None], scores)
        votes[best, parts] += 1
    return dict(zip(judged, votes, strict=True))


def _covers_all(held: HeldOut) -> bool:
    return len(held.runs) >= _LEAST_FOLDS and not held.is_latest


def _standard_model(standard: Outcome, held: HeldOut) -> Ensemble:
    """Average the folds' models in, where they are as good and a slower prediction is wanted."""
    config, final = standard.config, standard.run.added
    if _covers_all(held) and (config.effort == "best" or config.task.name == "ranking"):
        return Ensemble.mean([final, Ensemble.mean(held.models(held.kept))])
    return final


def _model_of(fitting: Fitting, member: Member, held: HeldOut, final: Config) -> Ensemble:
    """Return the rounds that a member adds to the model. It may be fitted anew, as `final`."""
    if held.is_held is None:
        models = held.models(held.kept)
    elif member.is_averaged and _covers_all(held):
        goes_on = member.on_all.has_trees and member.on_all.is_auto("n_estimators")
        models = held.models(scale_rounds(held.kept, _MORE_ROUNDS if goes_on else 1))
    else:
        models = [train(final, fitting.fold(None), fitting.session).added]
    # Only the rounds of trees are worth telling apart.
    return Ensemble.mean(models if member.on_all.has_trees else [one.fused() for one in models])


def _fit_validated(fitting: Fitting, config: Config, standard: Config) -> HeldOut:
    local = standard.local_after if config.has_trees else None
    stopping = replace(config.stopping, least_rounds=local or config.stopping.least_rounds)
    config = replace(config, local_after=local, stopping=stopping)
    return HeldOut(fitting.data, [train(config, fitting.fold(None), fitting.session)])


def _for_all_rows(
    fitting: Fitting, member: Member, held: HeldOut, local: int | None, total: int
) -> Config:
    """Give trees at least the standard model's `total` rounds, and as many local ones.

    Later rows judged the member, and they cannot show what the rows within the range need.
    """
    config, rounds = member.on_all, held.kept
    is_auto = config.is_auto("n_estimators")
    if is_auto and (config.has_trees or config.learning_rate < member.on_folds.learning_rate):
        slower = member.on_folds.learning_rate / config.learning_rate
        rounds = scale_rounds(rounds, _MORE_ROUNDS * slower)
    if local is not None and config.has_trees:
        if is_auto and fitting.config.is_auto("local_after"):
            most = Stopping(rounds).most_rounds
            local, total = most, max(total, most + total - local)
        config, rounds = replace(config, local_after=local), total
    return replace(config, stopping=Stopping(rounds))
