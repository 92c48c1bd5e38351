"""What each parameter may be. A name means the same in every estimator that has it."""

import difflib
import math
import os
from collections.abc import Callable, Collection, Mapping, Sized
from numbers import Integral, Real
from typing import Any

import numpy as np

from anyboost.data import limits
from anyboost.estimators.spellings import PEER_SPELLINGS
from anyboost.formats.values import NotSaved

Rule = tuple[str, Callable[[Any], bool]]


def whole(low: int, high: float = math.inf) -> Rule:
    words = f"a whole number from {low:,}" + (f" to {high:,}" if high < math.inf else " up")
    return words, lambda v: isinstance(v, Integral) and not isinstance(v, bool) and low <= v <= high  # type: ignore[operator]


def number(words: str, holds: Callable[[Any], bool]) -> Rule:
    return words, lambda v: isinstance(v, Real) and not isinstance(v, bool) and holds(v)


def one_of(*choices: str | None) -> Rule:
    return ", ".join(map(repr, choices)), lambda v: isinstance(v, str | None) and v in choices


def instance(words: str, kind: Any) -> Rule:
    return words, lambda value: isinstance(value, kind)


AUTO, NONE = one_of("auto"), one_of(None)
FLAG = instance("True or False", bool | np.bool_)
POSITIVE = number("a positive number", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = number("a number from 0 up", lambda value: 0 <= value < math.inf)
SHARE = number("a number above 0 and up to 1", lambda value: 0 < value <= 1)

RULES: dict[str, tuple[Rule, ...]] = {
    "step": (one_of("auto", "newton", "leaf_search", "line_search", "fixed", "stagewise"),),
    "init": (one_of("auto", "zero"),),
    "n_estimators": (AUTO, whole(1, limits.ROUNDS)),
    "learning_rate": (AUTO, POSITIVE),
    "growth": (one_of("auto", "leafwise", "depthwise", "symmetric"),),
    "max_leaves": (AUTO, NONE, whole(2, limits.LEAVES)),
    "max_depth": (AUTO, NONE, whole(1)),
    "min_samples_leaf": (AUTO, whole(1)),
    "min_split_gain": (NOT_NEGATIVE,),
    "reg_lambda": (AUTO, NOT_NEGATIVE),
    "reg_alpha": (NOT_NEGATIVE,),
    "max_bins": (whole(2, limits.BINS),),
    "subsample": (AUTO, SHARE),
    "colsample": (AUTO, SHARE),
    "split_noise": (AUTO, number("a number from 0 to 1", lambda value: 0 <= value <= 1)),
    "truncation": (NONE, whole(1)),
    "gain": (one_of("exponential", "linear"),),
    "normalize": (AUTO, FLAG),
    "pair_weight": (number("a number from 0 to 1", lambda value: 0 <= value <= 1),),
    "margin": (AUTO, NOT_NEGATIVE),
    "resample": (FLAG,),
    "steepness": (AUTO, POSITIVE),
    "quantile": (
        NONE,
        ("a level or a list of levels", lambda value: np.asarray(value).dtype.kind in "fiu"),
    ),
    "target_statistics": (AUTO, FLAG),
    "column_pairs": (AUTO, whole(0)),
    "vector_leaves": (AUTO, FLAG),
    "class_weight": (one_of(None, "balanced"), instance("a dict by class", Mapping)),
    "early_stopping_rounds": (NONE, whole(1)),
    "validation_fraction": (AUTO, number("a number between 0 and 1", lambda value: 0 < value < 1)),
    "time_ordered": (FLAG,),
    "warm_start": (FLAG,),
    "callbacks": (
        NONE,
        ("a list of functions", lambda v: isinstance(v, list | tuple) and all(map(callable, v))),
    ),
    "checkpoint": (NONE, instance("a path", str | os.PathLike)),
    "n_jobs": (NONE, whole(1, limits.THREADS), number("negative", lambda v: v < 0 and v % 1 == 0)),
    "random_state": (
        NONE,
        whole(0),
        instance("a NumPy generator", np.random.RandomState | np.random.Generator),
    ),
    "verbose": (FLAG, whole(-1)),
}


def check_values(params: dict[str, Any]) -> None:
    for name, value in params.items():
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, NotSaved) for item in items):
            raise ValueError(f"{name} was code, which is not saved: set it again before fitting")
        if name in RULES and not any(holds(value) for _, holds in RULES[name]):
            allowed = " or ".join(words for words, _ in RULES[name])
            raise ValueError(f"{name} must be {allowed}; got {value!r}")


def plain_numbers(params: dict[str, Any]) -> dict[str, Any]:
    """Python's numbers for those that are NumPy's, whose narrow types overflow in arithmetic."""
    return {name: value.item() for name, value in params.items() if isinstance(value, np.generic)}


def check_warm_start(earlier: Sized | None, n_estimators: Any, has_validation: bool) -> None:
    """Rows cannot be held out from a model that has already seen them."""
    if earlier is None:
        return
    if not has_validation if isinstance(n_estimators, str) else n_estimators < len(earlier):
        raise ValueError(
            "warm_start needs n_estimators to be the total number of rounds, at least the "
            f"{len(earlier)} that the model has; got {n_estimators!r}"
        )


def unknown_name(given: Collection[str], known: Collection[str], owner: str) -> str | None:
    """A message for the first name that the estimator does not have."""
    for name in given:
        if name.partition("__")[0] not in known:
            ours = [PEER_SPELLINGS.get(name)] if PEER_SPELLINGS.get(name) in known else []
            ours = ours or [*difflib.get_close_matches(name, known, 1)]
            advice = f"use {ours[0]!r}" if ours else f"it has {', '.join(sorted(known))}"
            return f"{owner} has no parameter {name!r}: {advice}"
    return None
