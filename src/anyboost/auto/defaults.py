"""What "auto" means. The constants come from the development sets of `benchmarks/accuracy.py`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyboost.auto.config import Config, Plan
from anyboost.classic.convex import STEEPNESSES
from anyboost.data import limits
from anyboost.data.table import Dataset
from anyboost.features.statistics import MANY_LEVELS
from anyboost.learners.base import BaseLearner
from anyboost.learners.glass_box import ShapeLearner
from anyboost.learners.registry import find_learner
from anyboost.losses.base import Objective
from anyboost.losses.classification import Logistic
from anyboost.losses.deviance import Deviance
from anyboost.losses.links import LINKS
from anyboost.training.stopping import Stopping

BLEND_RUNS = {"standard": 4, "best": 45}  # about as much as a blend adds, for the progress bar
_ROWS_TO_BLEND = 150_000  # by default
# The most that the other learners take, which hold all the rows and have a curve for each output.
_MOST_CELLS = {"standard": 4_000_000, "best": 40_000_000}
_MOST_CURVES = 2000
# A pilot search takes large steps, to find how far a fit should go: its rounds times its rate.
_PILOT_RATE, _PILOT_ROUNDS, _PILOT_PATIENCE, _LONG_PILOT = 0.3, 400, 15, 60
_TRIAL_PROGRESS = 10.0  # rounds times the learning rate, after which candidates are compared
_QUICK_ROUNDS = 100
_WIDEST_SYMMETRIC = 1000  # columns; such tables need trees that can ask different questions
_DEEPEST_SYMMETRIC = 10
_FEW_ROWS, _MANY_ROWS, _VERY_MANY_ROWS = 5000, 20_000, 100_000
_FEW_COLUMNS = 8  # up to here, a tree needs them all
_FEW_QUERIES = 50  # a sample of fewer could be empty
# Rounds times the learning rate before a ranker's search may stop, and that it then waits for a
# better score. NDCG on a few held-out queries peaks by chance, and more rounds seldom hurt it.
_LEAST_PROGRESS, _RANKING_PATIENCE = 8.0, 10.0
_PLAIN = (
    "reg_lambda", "subsample", "colsample", "split_noise", "target_statistics", "column_pairs",
    "vector_leaves", "match_total", "max_leaves", "max_depth", "learning_rate", "max_bins",
)  # fmt: skip


_SHAPING = ("n_estimators", "growth", "max_leaves", "max_depth", "min_samples_leaf")
_TUNING = (
    "learning_rate", "step", "reg_lambda", "subsample", "colsample", "split_noise", "max_bins",
    "vector_leaves",
)  # fmt: skip


class _Paper(NamedTuple):
    """A classic method as its paper has it, and how far a search for its rounds goes."""

    max_leaves: int | None
    learning_rate: float
    most_rounds: int = 3000
    patience: int = 100


_PAPERS = {
    "adaboost": _Paper(2, 1.0),
    "arc_x4": _Paper(None, 1.0, most_rounds=500, patience=50),
    "doom2": _Paper(2, 0.05, patience=300),  # the first classifier outvotes the next twenty
    "logitboost": _Paper(20, 0.1, most_rounds=10_000),
}


def without_search(config: Config, has_validation: bool) -> Config:
    """Under effort="quick" the rounds are set, unless the one fit can be stopped or must be."""
    is_set = config.effort == "quick" and not has_validation and config.earlier is None
    return config.fill(n_estimators=_QUICK_ROUNDS) if is_set else config


def blends(given: Config, data: Dataset, has_validation: bool) -> bool:
    """Return whether a fit makes a blend. The default does, if that is cheap and it is untuned."""
    if given.effort != "standard":
        return given.effort == "best"
    is_tuned = given.reg_alpha or given.min_split_gain or not all(map(given.is_auto, _TUNING))
    is_ruled = has_validation or given.earlier is not None or given.time_ordered
    is_cheap = data.total_rows < _ROWS_TO_BLEND
    return is_cheap and not (is_tuned or is_ruled) and may_mix_learners(given, data)


def may_mix_learners(given: Config, data: Dataset) -> bool:
    """Return whether learners other than trees suit the table, and all that the user named."""
    is_named = given.linear_leaves or given.early_stopping_rounds or given.init != "auto"
    is_named = is_named or given.interaction_constraints is not None
    if is_named or not (given.has_extras and all(map(given.is_auto, _SHAPING))):
        return False
    columns, outputs = len(data.table.levels), given.task.objective().prepare(data)
    is_within = data.total_rows * columns <= _MOST_CELLS[given.effort]
    return is_within and columns * outputs <= _MOST_CURVES and not _is_wide(given, data)


def may_keep_folds(data: Dataset) -> bool:
    """Return whether the table is small enough to be held once more for each fold."""
    return data.total_rows * len(data.table.levels) <= _MOST_CELLS["standard"]


def resolve(config: Config, data: Dataset, has_validation: bool) -> list[Config]:
    """Return candidates with every "auto" settled but those that held-out rows decide."""
    config = replace(config, target_statistics=config.target_statistics and config.has_trees)
    if config.task.method in _PAPERS:
        return _classic(config, config.task.class_count)
    loss, searching = config.task.objective(), config.is_auto("n_estimators") and not has_validation
    loss.prepare(data)  # only now does a user's function show whether it has a Hessian
    if config.is_glass_box:
        return [_glass_box(config, data, loss)]
    # The weights of a blend need more held-out rows than a number of rounds does.
    weighs = config.effort == "standard" and blends(config, data, has_validation)
    settle = partial(_gradient_boosting, data=data, loss=loss, searching=searching, weighs=weighs)
    first = settle(config)
    is_free = all(map(config.is_auto, ("growth", "max_leaves", "max_depth")))
    # NDCG on held-out queries is too noisy to judge a race.
    can_race = searching and config.task.name != "ranking" and config.has_extras
    if not (can_race and is_free) or _is_wide(config, data):
        return [first]
    shapes = _shapes(data, first, bool(LINKS[loss.link].distribution))
    return [settle(config.fill(**shape)) for shape in shapes]


def for_refit(config: Config, kept: int | tuple[int, ...] | None) -> Config:
    """Return the configuration of a fit on all the rows, after a search that kept so many rounds.

    More rows bear more rounds. After a pilot, the rate is lowered, the less so the further the
    model has to go: its rounds grow as the square root of that distance.
    """
    plan, rate, local = config.plan, config.learning_rate, config.local_after
    if kept is None:
        rate = plan.least_refit_rate or rate
        return replace(config, learning_rate=rate, stopping=Stopping(plan.blind_rounds))
    settled = np.minimum(local or 0, kept)
    rounds = settled + (kept - settled) / plan.searched_share
    if plan.least_refit_rate:
        rate = round(max(plan.least_refit_rate, 0.016 * math.sqrt(rounds.max() * rate)), 3)
    scale = _rounds_scale(config.learning_rate, rate)
    each = np.rint(rounds * scale).astype(int).tolist()
    return replace(
        config,
        learning_rate=rate,
        local_after=local and round(local * scale),
        stopping=Stopping(each if isinstance(kept, int) else tuple(each)),
    )


def _rounds_scale(search_rate: float, refit_rate: float) -> float:
    """Return the refit's rounds for each of the search's. Small steps go a little further."""
    return 1.0 if search_rate == refit_rate else (search_rate / refit_rate) ** 1.125


def _shapes(data: Dataset, config: Config, is_distribution: bool) -> list[dict[str, float]]:
    """Return the trees to try, from small to large."""
    rows = data.total_rows
    if config.growth == "leafwise":
        return [{"max_leaves": leaves} for leaves in (16, 48, 127)[: 2 + (rows >= _MANY_ROWS)]]
    if config.vector_leaves and not is_distribution:
        depths = 5, min(9, max(6, (rows // 48).bit_length() - 1))
        return [{"max_depth": depth} for depth in depths]
    if rows < _MANY_ROWS:
        return [
            {"max_depth": 6, "colsample": column_share(data)},
            {"max_depth": 8, "subsample": 1.0},
        ]
    return [{"max_depth": 6}, {"max_depth": 8}, {"max_leaves": 127}]


def column_share(data: Dataset) -> float:
    """Return the `colsample` of trees that gain by being unlike each other."""
    return 0.6 if len(data.table.levels) > _FEW_COLUMNS else 1.0


def patience_for(learning_rate: float) -> int:
    return min(300, max(30, math.ceil(4 / learning_rate)))


def _classic(config: Config, classes: int) -> list[Config]:
    paper = _PAPERS[config.task.method]
    config = config.fill(
        max_leaves=paper.max_leaves if config.max_depth is None else limits.LEAVES,
        learning_rate=paper.learning_rate,
        min_samples_leaf=1,
    )
    config = _plain(config, "validation_fraction")
    if config.is_auto("n_estimators"):
        stopping = Stopping(paper.most_rounds, config.early_stopping_rounds or paper.patience)
        config = _with_search(config, stopping, Plan(blind_rounds=paper.patience))
    else:
        config = replace(config, stopping=_given_rounds(config))
    if classes == 1:  # there is nothing to learn
        return [replace(config.fill(n_estimators=1), stopping=Stopping(0))]
    if config.is_auto("steepness"):
        return [config.fill(steepness=steepness) for steepness in STEEPNESSES]
    return [config]


def _glass_box(config: Config, data: Dataset, loss: Objective) -> Config:
    """Settle a glass box's parameters. It always stops early, as its later rounds overfit."""
    if not (LINKS[loss.link].distribution and config.is_auto("scale_factor")):
        config = config.fill(scale_factor=1.0, scale_power=1.0)
    config = config.fill(
        step="newton" if loss.has_hessian else "line_search",
        learning_rate=1.0 if loss.has_hessian else 0.5,
        max_bins=255,
        match_total=isinstance(loss, Deviance),
        local_scale_factor=1.0,
    )
    rounds = min(ShapeLearner.most_rounds, int(np.max(config.n_estimators)))
    # On many rows, the curve may be level for long before the rarest levels' turn comes.
    patience = config.early_stopping_rounds or max(5, data.total_rows.bit_length() - 7)
    stopping = Stopping(rounds, patience, least_rounds=0)
    return replace(config, stopping=stopping, auto=(*config.auto, "n_estimators"))


def _gradient_boosting(
    given: Config, data: Dataset, loss: Objective, searching: bool, weighs: bool
) -> Config:
    """Settle the parameters of gradient boosting. The first choice that names one holds."""
    config, rows, has_extras = given, data.total_rows, given.has_extras
    if not (has_extras and LINKS[loss.link].distribution and config.is_auto("scale_factor")):
        config = config.fill(scale_factor=1.0, scale_power=1.0, local_scale_factor=1.0)
    config = config.fill(step=_step(given, rows, loss), growth=_growth(given, data))
    if not config.has_trees:
        config = config.fill(learning_rate=find_learner(config.learner).default_rate)
    if has_extras and config.task.name == "ranking":
        config = config.fill(**_ranking_extras(config, data, loss))
    # A warm start may need only a few small steps, which a pilot would overshoot.
    is_pilot = has_extras and searching and config.task.name != "ranking" and config.earlier is None
    is_pilot = is_pilot and config.is_auto("learning_rate") and not config.early_stopping_rounds
    if is_pilot:
        config = config.fill(learning_rate=_PILOT_RATE)
    if has_extras:
        config = config.fill(**_extras(config, data, loss))
    if given.max_leaves is None and given.max_depth is None:
        shape = {"max_leaves": 31} if config.growth == "leafwise" else {"max_depth": 6}
        config = config.fill(**shape)
    config = _plain(config).fill(
        min_samples_leaf=min(20, max(2, rows // 10)),
        validation_fraction=min(0.2, max(0.1, 8000 / rows), 100_000 / rows),
    )
    rate, fraction = config.learning_rate, config.validation_fraction
    share = 1 - min(fraction, 0.2)
    if not config.is_auto("n_estimators"):
        return replace(config, stopping=_given_rounds(config), plan=Plan(searched_share=share))
    is_by_loss = has_extras and not (config.eval_metric or config.early_stopping_rounds)
    by_output = is_by_loss and _has_independent_outputs(config, data, loss)
    learner = BaseLearner() if config.has_trees else find_learner(config.learner)
    patience = config.early_stopping_rounds or learner.patience or patience_for(rate)
    stopping = Stopping(learner.most_rounds, patience, by_output=by_output)
    # On few rows, one hold-out is too noisy.
    holdouts = min(5, 40_000 // rows) if weighs else min(3, 30_000 // rows)
    plan = Plan(
        holdouts=1 if config.time_ordered else max(1, min(holdouts, int(1 / fraction))),
        trial_rounds=min(learner.most_rounds, math.ceil(_TRIAL_PROGRESS / rate)),
        searched_share=share,
    )
    if has_extras and searching and loss.is_listwise and not config.early_stopping_rounds:
        least, patience = (math.ceil(one / rate) for one in (_LEAST_PROGRESS, _RANKING_PATIENCE))
        stopping = replace(stopping, least_rounds=least, patience=patience)
    if is_pilot:
        # Many held-out rows give a smooth curve, which need not be followed so far.
        patience = _PILOT_PATIENCE if rows < _MANY_ROWS else _PILOT_PATIENCE * 2 // 3
        stopping = replace(stopping, rounds=_PILOT_ROUNDS, patience=patience)
        refit_rate = min(0.15, max(0.05, 0.05 * (rows / _MANY_ROWS) ** 0.25))
        long_search = _PILOT_ROUNDS if weighs and rows < _FEW_ROWS else _LONG_PILOT
        plan = replace(plan, long_search=long_search, least_refit_rate=refit_rate)
    return _with_search(config, stopping, plan)


def _given_rounds(config: Config) -> Stopping:
    total = config.n_estimators
    rounds = total - config.earlier_rounds if isinstance(total, int) else tuple(map(int, total))
    return Stopping(rounds, config.early_stopping_rounds)


def _with_search(config: Config, stopping: Stopping, plan: Plan) -> Config:
    """A warm start already has a model, so it adds no round unless held-out rows gain by it."""
    if config.earlier is not None:
        stopping, plan = replace(stopping, least_rounds=0), replace(plan, blind_rounds=0)
    return replace(config, stopping=stopping, plan=plan)


def _has_independent_outputs(config: Config, data: Dataset, loss: Objective) -> bool:
    """Return whether each column of `y` has one output, which no other's loss depends on."""
    if config.vector_leaves or not isinstance(config.task.loss, str):
        return False
    return data.y.ndim == 2 and loss.prepare(data) == len(data.y) > 1


def _plain(config: Config, *others: str) -> Config:
    return config.fill(**{name: getattr(config, name) for name in _PLAIN + others})


def _step(config: Config, rows: int, loss: Objective) -> str:
    if not config.has_trees:
        is_newton = loss.has_hessian and find_learner(config.learner).trains_one_model
        return "newton" if is_newton else "line_search"
    is_small = config.has_extras and rows < _MANY_ROWS and isinstance(loss, Logistic)
    return loss.default_step or ("leaf_search" if is_small or not loss.has_hessian else "newton")


def _growth(config: Config, data: Dataset) -> str:
    is_unbounded = config.max_depth is None and not config.is_auto("max_depth")
    if not config.has_trees or config.max_leaves is not None or is_unbounded:
        return "leafwise"
    is_wide = _is_wide(config, data)
    if config.max_depth is not None:
        return "depthwise" if is_wide or config.max_depth > _DEEPEST_SYMMETRIC else "symmetric"
    # One test across a whole level suits few of its leaves, where each has bounds of its own.
    return "leafwise" if is_wide or config.monotone_constraints is not None else "symmetric"


def _is_wide(config: Config, data: Dataset) -> bool:
    # Ranking files are sparse by their format, however full they are.
    is_sparse = data.table.is_sparse and config.task.name != "ranking"
    return is_sparse or len(data.table.levels) > _WIDEST_SYMMETRIC


def _ranking_extras(config: Config, data: Dataset, loss: Objective) -> dict[str, Any]:
    """Return a ranker's choices, from `benchmarks/ranking.py`. QBRank overfits the sooner."""
    queries = data.parallel.count(len(data.structure.sizes))
    choices = {
        "reg_lambda": 0.3,
        "subsample": 1.0 if loss.is_listwise or queries < _FEW_QUERIES else 0.8,
        "colsample": min(1.0, max(0.6 if loss.is_listwise else 0.3, 8 / len(data.table.levels))),
    }
    if not loss.is_listwise:
        choices["split_noise"] = 0.0
    elif config.is_auto("n_estimators") and data.total_rows < _MANY_ROWS:
        choices["learning_rate"] = 0.07
    return choices | ({"min_samples_leaf": 2} if config.growth == "symmetric" else {})


def _extras(config: Config, data: Dataset, loss: Objective) -> dict[str, Any]:
    rows, many_classes = data.total_rows, LINKS[loss.link].is_multinomial
    is_distribution = LINKS[loss.link].distribution is not None
    rate = 0.15 if many_classes else 0.1
    # A given number of rounds does not change the rate, so a longer fit extends a shorter one.
    if config.is_auto("n_estimators"):
        rate = min(rate, max(0.03, 0.04 * (rows / 3000) ** 0.3) * (3 if many_classes else 1))
    elif config.effort == "quick":
        rate = min(0.3, max(0.06, 0.12 * (rows / 3000) ** 0.3) * (1.5 if many_classes else 1))
    # Trees see a column of many levels only as its statistic, so cannot find its interactions.
    coded = int(np.count_nonzero(data.table.levels > MANY_LEVELS + 1))
    # The total of a few new rows is less sure than what the earlier model knows.
    profile = config.task.known_model and config.task.known_model.profile
    is_small_update = profile and rows < profile.rows / 2
    has_dates = any(column.kind == "datetime" for column in config.task.schema.columns)
    choices = {
        "learning_rate": round(rate, 3),
        "subsample": 0.8 if 100 <= rows < _MANY_ROWS and not many_classes else 1.0,
        "split_noise": 0.9 if rows < _MANY_ROWS or many_classes else 0.6,
        "max_bins": 255 if rows >= _MANY_ROWS or has_dates else 127,
        "target_statistics": True,
        "column_pairs": 0 if config.has_stumps else min(28, max(3, coded * (coded - 1) // 2)),
        "match_total": isinstance(loss, Deviance) and not is_small_update,
        "vector_leaves": many_classes or (is_distribution and config.monotone_constraints is None),
    }
    if config.monotone_constraints is not None:  # a weak split's bounds hamper all below it
        choices["split_noise"] = 0.1
    if config.is_auto("reg_lambda"):
        choices["reg_lambda"] = 0.4 if many_classes else _hessian_unit(config, data, loss)
    if config.growth == "symmetric":
        choices["max_depth"] = 7 if config.effort == "quick" and rows >= 3000 else 6
        if loss.has_hessian:
            choices["min_samples_leaf"] = 2
    elif config.growth == "leafwise" and config.max_depth is None:
        choices["max_leaves"] = 127 if rows >= _VERY_MANY_ROWS else 31
    if config.growth == "leafwise" and loss.has_hessian and _MANY_ROWS <= rows < _VERY_MANY_ROWS:
        choices["min_samples_leaf"] = 5
    return choices


def _hessian_unit(config: Config, data: Dataset, loss: Objective) -> float:
    """Return the unit of the penalty, which is the Hessian's where that has the target's unit."""
    varies = config.step == "newton" and loss.has_hessian and loss.curvature != "unit"
    if not (varies and LINKS[loss.link].follows_target_unit):
        return 1.0
    scores = data.offsets(loss.prepare(data))
    scores += loss.start(data, scores)[:, None]
    gradient, hessian = np.empty((2, *scores.shape))
    loss.refresh(data, scores)
    loss.derivatives(data, scores, gradient, hessian)
    return float(data.parallel.sum(hessian).min() / data.total_weight)
