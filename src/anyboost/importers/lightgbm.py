"""LightGBM's text format."""

import json
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anyboost.data import limits
from anyboost.data.schema import Column, Conventions, Schema
from anyboost.importers import peer
from anyboost.importers.peer import PeerModel, PeerObjective, PeerTree, UnsupportedModelError
from anyboost.losses import Huber, Tweedie
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require

Fields = dict[str, str]

# A split's `decision_type` has these two bits, and above them what counts as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING, _ZERO, _NAN = range(3)
_NEXT_TO_ZERO = 1e-30  # above the threshold that parts zero from positive numbers
_LIBRARY = peer.Library("LightGBM")
_VERSIONS = ("v2", "v3", "v4")
_HEADER_KEYS = """tree version num_class num_tree_per_iteration label_index max_feature_idx
    objective average_output feature_names monotone_constraints feature_infos tree_sizes"""
_TREE_KEYS = """num_leaves num_cat split_feature split_gain threshold decision_type left_child
    right_child leaf_value leaf_weight leaf_count internal_value internal_weight internal_count
    cat_boundaries cat_threshold is_linear shrinkage"""
_PARAMETERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "learning_rate": ("learning_rate", float),
    "num_leaves": ("max_leaves", int),
    "max_depth": ("max_depth", lambda text: int(text) if int(text) > 0 else None),
    "min_data_in_leaf": ("min_samples_leaf", lambda text: max(1, int(text))),
    "lambda_l2": ("reg_lambda", float),
    "lambda_l1": ("reg_alpha", float),
    "feature_fraction": ("colsample", float),
    "monotone_constraints": ("monotone_constraints", lambda text: json.loads(f"[{text}]")),
    "interaction_constraints": ("interaction_constraints", lambda text: json.loads(f"[{text}]")),
}


def from_lightgbm(model: Any, *, X: Any = None, needs_offset: bool = False) -> Any:
    """Return a LightGBM model as a fitted anyboost estimator, with the same predictions.

    Parameters
    ----------
    model : path, lightgbm.Booster or fitted LightGBM estimator
        A file from `save_model` needs no LightGBM. An early-stopped model ends at its best round.
    X : pandas frame, optional
        Rows with the training frame's types. It is needed only where the model leaves it open which
        of its columns were pandas categoricals, and an error then says so.
    needs_offset : bool
        Whether it was trained with `init_score`, which its file does not record.

    Returns
    -------
    AnyBoostRegressor, AnyBoostClassifier or AnyBoostRanker

    Examples
    --------
    >>> model = anyboost.from_lightgbm("model.txt")  # doctest: +SKIP
    """
    booster = model.booster_ if hasattr(type(model), "booster_") else model
    is_object = hasattr(booster, "model_to_string")
    text = booster.model_to_string().encode() if is_object else _LIBRARY.file_content(booster)
    with _LIBRARY.reading():
        imported = _read(text.decode("utf-8-sig").replace("\r\n", "\n"), X)
        # With an objective of the user's own, LightGBM's classifier gives raw scores too.
        if booster is not model and imported.objective_name != "custom":
            imported.answer_as(hasattr(model, "predict_proba"))
        return imported.to_estimator(getattr(model, "classes_", None), needs_offset)


def _read(text: str, X: Any) -> PeerModel:
    if text.lstrip().startswith("{"):
        raise UnsupportedModelError(
            "this is JSON, and LightGBM's dump_model is not supported: pass a file that its "
            "save_model wrote, or use from_xgboost"
        )
    body, end, rest = text.partition("\nend of trees")
    require(text.startswith("tree\n") and end, "first or last lines")
    header, *trees = [
        dict(line.partition("=")[::2] for line in part.split("\n") if line)
        for part in re.split(r"\nTree=\d+", body)
    ]
    # The categories come last, so a file that is cut short could pass for one without them.
    require("\nparameters:" not in rest or "\nend of parameters" in rest, "last lines")
    settings = dict(re.findall(r"^\[(\w+): (.+)\]$", rest, re.MULTILINE))
    _check_format(header, trees)
    name, *options = header.get("objective", "custom").split(" ")
    objective, outputs = _objective(name, options, settings), int(header["num_tree_per_iteration"])
    require(0 < outputs <= len(text) and len(trees) % outputs == 0, "number of trees")
    scale = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    scale /= len(trees) // outputs if "average_output" in header else 1

    mappings = json.loads(rest.partition("\npandas_categorical:")[2] or "null") or []
    columns, codes, coded = _columns(header, trees, mappings, X)
    named = [column.name for column in columns] != [f"Column_{n}" for n in range(len(columns))]
    columns = columns if named else [replace(one, name=f"x{n}") for n, one in enumerate(columns)]
    fill = None if all(column.is_plain for column in columns) else "zero"
    parsed = [_tree(tree, place % outputs, scale, codes) for place, tree in enumerate(trees)]
    conventions = Conventions(named, fill, coded, peer.code_spelling() if coded else None)
    rounds = [parsed[first : first + outputs] for first in range(0, len(trees), outputs)]
    known = _PARAMETERS.items()
    parameters = {ours: read(settings[key]) for key, (ours, read) in known if key in settings}
    schema, base = Schema(tuple(columns), named, conventions), np.zeros(outputs)
    return PeerModel(schema, objective, name, base, rounds, {"growth": "leafwise"} | parameters)


def _check_format(header: Fields, trees: list[Fields]) -> None:
    """Refuse a model that holds anything whose effect on predictions is unknown."""
    if header["version"] not in _VERSIONS:
        _LIBRARY.refuse_newer(f"is of version {header['version']}, after {_VERSIONS[-1]}")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise UnsupportedModelError(
            "LightGBM's linear_tree is not supported: train with linear_leaves=True instead"
        )
    _LIBRARY.check_keys(_HEADER_KEYS, header)
    _LIBRARY.check_keys(_TREE_KEYS, *trees)
    options = (option.partition(":")[0] for option in header.get("objective", "").split()[1:])
    _LIBRARY.check_keys("num_class sigmoid sqrt", options)
    if any((_array(tree, "decision_type") >> 2 > _NAN).any() for tree in trees):
        _LIBRARY.refuse_newer("has an unknown decision_type")


def _objective(name: str, options: list[str], settings: Fields) -> PeerObjective:
    alpha, power = settings.get("alpha", 0.9), settings.get("tweedie_variance_power", 1.5)
    objectives = {
        "regression": PeerObjective("identity", {"loss": "squared_error"}),
        "regression_l1": PeerObjective("identity", {"loss": "absolute_error"}),
        "huber": PeerObjective("identity", {"loss": Huber(float(alpha))}),
        "quantile": PeerObjective("sorted", {"loss": "quantile", "quantile": float(alpha)}),
        **dict.fromkeys(("fair", "mape", "custom"), PeerObjective("identity", {})),
        "poisson": PeerObjective("log", {"loss": "poisson"}),
        "gamma": PeerObjective("log", {"loss": "gamma"}),
        "tweedie": PeerObjective("log", {"loss": Tweedie(float(power))}),
        "cross_entropy": PeerObjective("sigmoid", {"loss": "cross_entropy"}),
        "binary": PeerObjective("logit", {"loss": "log_loss"}),
        "multiclass": PeerObjective("softmax", {"loss": "log_loss"}),
        "multiclassova": PeerObjective("each_logit", {}),
        "lambdarank": PeerObjective("identity", {"loss": "lambdamart"}),
        "rank_xendcg": PeerObjective("identity", {"loss": "lambdamart"}),
    }
    if "sqrt" in options:
        raise UnsupportedModelError("LightGBM's reg_sqrt is not supported")
    if name not in objectives:
        raise UnsupportedModelError(f"LightGBM's objective {name!r} is not supported")
    return objectives[name]


def _array(tree: Fields, name: str, dtype: type = np.int64) -> Array:
    return np.array(tree.get(name, "").split(), dtype)


def _categorical_splits(tree: Fields) -> Iterator[tuple[int, int, Array]]:
    """Yield each categorical split's number, its column, and the codes that it lists."""
    starts, words = _array(tree, "cat_boundaries"), _array(tree, "cat_threshold").astype("<u4")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    columns, places = tree["split_feature"].split(), tree["threshold"].split()
    for split in np.flatnonzero(_array(tree, "decision_type") & _CATEGORICAL).tolist():
        first, stop = 32 * starts[int(places[split]) :][:2]
        yield split, int(columns[split]), np.flatnonzero(bits[first:stop])


def _columns(
    header: Fields, trees: list[Fields], mappings: list[list[Any]], X: Any
) -> tuple[list[Column], dict[int, Array], tuple[int, ...]]:
    """Return the columns, the categorical ones' codes by position, and those from pandas."""
    names, infos = header["feature_names"].split(" "), header["feature_infos"].split(" ")
    require(len(names) == len(infos), "feature_names")
    # A number's info is its range in brackets, a category's its codes, and a constant's "none".
    seen = {
        position: set(map(int, info.split(":"))) - {-1}
        for position, info in enumerate(infos)
        if info != "none" and not info.startswith("[")
    }
    missing, is_boolean = np.zeros((len(names), 4), bool), np.array(infos) == "[0:1]"
    for tree in trees:
        tested, thresholds = _array(tree, "split_feature"), _array(tree, "threshold", float)
        missing[tested, _array(tree, "decision_type") >> 2] = True
        is_boolean[tested[(thresholds > _NEXT_TO_ZERO) & (thresholds < 1)]] = False
        for _, column, listed in _categorical_splits(tree):  # earlier data may have had others
            seen.setdefault(column, set()).update(listed.tolist())
    places, rivals = _find_categoricals(names, infos, seen, mappings, X)
    levels, columns = dict(zip(places, mappings, strict=True)), []
    for position, name in enumerate(names):
        if position in levels:
            kind = "ordinal" if infos[position].startswith("[") else "category"
            columns.append(peer.level_column(name, levels[position], kind))
            seen.setdefault(position, set()).update(range(len(levels[position])))
        elif position in seen:
            columns.append(peer.code_column(name, sorted(seen[position])))
        else:
            stand_in = ("0",) if missing[position, _ZERO] else ()
            numbers = peer.number_column(name, stand_in, is_boolean[position])
            # Where no split shows whether it is a boolean, a file may hold either.
            is_unknown = infos[position] in ("none", "[0:1]") and not missing[position].any()
            columns.append(replace(numbers, empty=is_unknown and position not in rivals))
        if missing[position, _ZERO] and (missing[position, _NAN] or columns[-1].kind == "ordinal"):
            raise UnsupportedModelError(
                f"LightGBM's zero_as_missing is not supported for column {name!r}, which is an "
                "ordered categorical or was also trained without it"
            )
    codes = {position: np.array(sorted(listed)) for position, listed in seen.items()}
    return columns, codes, tuple(places)


def _find_categoricals(
    names: list[str], infos: list[str], seen: dict[int, set[int]], mappings: list[list[Any]], X: Any
) -> tuple[list[int], set[int]]:
    """Return the positions of the frame's categoricals, of which the file has only the order.

    The second result holds the other columns that one of them could have been. These must refuse
    text, since that is how a wrong position shows.
    """
    if not mappings:
        return [], set()
    if X is not None:
        places = list(peer.categories_in(X, names, Conventions(underscored=True)))
        if len(places) != len(mappings):
            raise UnsupportedModelError(
                f"X has {len(places)} categorical columns, but the model had {len(mappings)}"
            )
        return places, set()
    greatest = [_greatest_code(info, seen.get(position)) for position, info in enumerate(infos)]
    possible = [{p for p, code in enumerate(greatest) if code < len(labels)} for labels in mappings]
    # Unless it is told otherwise, LightGBM splits an unordered categorical by its categories, and
    # an ordered one as numbers.
    declared = [fits & seen.keys() for fits in possible]
    usual = [
        fits | {p for p, info in enumerate(infos) if info in ("none", f"[0:{len(levels) - 1}]")}
        for fits, levels in zip(declared, mappings, strict=True)
    ]
    if placings := _placings(declared) or _placings(usual) or _placings(possible):
        # Only words would be noticed in a column of numbers, so no other may be left in doubt.
        unnoticed = [
            {place} | by_category if _are_words(levels) else anywhere
            for place, levels, by_category, anywhere in zip(
                placings[0], mappings, declared, possible, strict=True
            )
        ]
        sizes = list(map(len, mappings))
        exact = [{p for p, code in enumerate(greatest) if code == size - 1} for size in sizes]
        fits_best = not _placings(exact) or all(map(operator.contains, exact, placings[0]))
        if fits_best and len(placings) == len(_placings(unnoticed)) == 1:
            first, last = _placings(possible)[0], _placings(possible)[-1]
            spans = zip(possible, first, last, strict=True)
            return placings[0], {p for fits, low, high in spans for p in fits if low <= p <= high}
    raise UnsupportedModelError(
        "the model does not say which of its columns were pandas categoricals: pass a few rows "
        "of its training frame, as in from_lightgbm(model, X=X_train.head())"
    )


def _greatest_code(info: str, codes: set[int] | None) -> float:
    """Return the greatest code in a column, or infinity if its values cannot have been codes."""
    if codes is not None or info == "none":
        return max(codes or (), default=0)
    least, greatest = map(float, info.strip("[]").split(":"))
    return greatest if least >= 0 and least.is_integer() and greatest.is_integer() else np.inf


def _placings(candidates: list[set[int]]) -> list[list[int]]:
    """Return the first and the last way to take a position from each set, in rising order.

    The result has one item if there is only one way, and none if there is none.
    """
    first, last = [-1], [limits.COLUMNS]
    try:
        for forwards, backwards in zip(candidates, reversed(candidates), strict=True):
            first.append(min(position for position in forwards if position > first[-1]))
            last.insert(0, max(position for position in backwards if position < last[0]))
    except ValueError:  # no position is left
        return []
    return [first[1:]] if first[1:] == last[:-1] else [first[1:], last[:-1]]


def _are_words(levels: list[Any]) -> bool:
    """Return whether a column of numbers would refuse them all, and one of booleans most."""

    def is_taken(kind: str, level: Any) -> bool:
        try:
            return not np.isnan(Column("", kind).encode_value(level))
        except ValueError:
            return False

    truths = sum(is_taken("boolean", level) for level in levels)  # such as y among other letters
    return 2 * truths < len(levels) and not any(is_taken("number", level) for level in levels)


def _tree(tree: Fields, output: int, scale: float, codes: dict[int, Array]) -> PeerTree:
    """Read one tree. Its splits come first among the nodes, and then its leaves."""
    values, kinds = _array(tree, "leaf_value", float) * scale, _array(tree, "decision_type")
    splits, columns = len(kinds), _array(tree, "split_feature")
    require(len(values) == splits + 1, "leaf_value")
    sides = np.array([_array(tree, "left_child"), _array(tree, "right_child")])
    sides = np.where(sides < 0, splits + ~sides, sides)
    thresholds = _array(tree, "threshold", float)
    # Where nothing counts as missing, NaN is read as zero.
    missing_left = np.where(kinds >> 2 == _NOTHING, thresholds >= 0, kinds & _DEFAULT_LEFT > 0)
    right_codes = {}
    for split, column, listed in _categorical_splits(tree):
        # The listed categories go left, and all else right. For us it is the other way round.
        right_codes[split] = codes[column].searchsorted(listed)
        sides[:, split], missing_left[split] = sides[::-1, split].copy(), True
    left, right = np.pad(sides, [(0, 0), (0, len(values))], constant_values=-1)
    rows = _array(tree, "leaf_count") if splits else np.ones(1, np.int64)
    return PeerTree(
        output, left, right, columns, thresholds, missing_left, _array(tree, "split_gain", float),
        np.pad(values, (splits, 0))[:, None], np.pad(rows, (splits, 0)), right_codes,
    )  # fmt: skip
