"""XGBoost's JSON and UBJSON formats."""

import contextlib
import itertools
import json
from io import SEEK_CUR, BytesIO
from typing import Any

import numpy as np

from anyboost.data import limits
from anyboost.data.schema import Column, Conventions, Schema
from anyboost.data.sources.values import level_text
from anyboost.importers import peer
from anyboost.importers.peer import PeerModel, PeerObjective, PeerTree, UnsupportedModelError
from anyboost.losses import Huber, Tweedie
from anyboost.parallel import portable
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

Json = dict[str, Any]
Words = tuple[str, ...]  # the texts that stand for a missing value
Version = tuple[int, ...]  # the major and minor numbers of the XGBoost that wrote a model

_LIBRARY = peer.Library("XGBoost")
# Raise this only after comparing the new release's source, and running `make test-newest`.
_NEWEST = (3, 4)
_UNSIGNED_BITS = {10: 8, 12: 16, 14: 32}  # by the number of a category's type
_LEARNER_KEYS = """attributes feature_names feature_types gradient_booster learner_model_param
    objective"""
_SIZE_KEYS = "base_score boost_from_average num_class num_feature num_target"
_COUNT_KEYS = "num_deleted num_feature num_nodes num_parallel_tree num_trees size_leaf_vector"
_TREE_KEYS = """base_weights categories categories_nodes categories_segments categories_sizes
    default_left id leaf_child_counts leaf_weights left_children loss_changes parents
    right_children split_conditions split_indices split_type sum_hessian tree_param"""
_PARAMETERS = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "subsample": "subsample",
    "colsample_bytree": "colsample",
}
# The markers of UBJSON.
_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_CLOSINGS = {b"[": b"]", b"{": b"}"}


def from_xgboost(
    model: Any, *, X: Any = None, missing: float | None = None, needs_offset: bool = False
) -> Any:
    """Return an XGBoost model as a fitted anyboost estimator, with the same predictions.

    Parameters
    ----------
    model : path, xgboost.Booster or fitted XGBoost estimator
        A JSON or UBJSON file from `save_model` needs no XGBoost. As in XGBoost's own `predict`, an
        early-stopped estimator, or its file, ends at its best round, and a Booster does not.
    X : pandas frame, optional
        Rows with the training frame's categories, if the model does not hold them.
    missing : float, optional
        A number that stands for a missing value. An estimator knows its own; a file does not.
    needs_offset : bool
        Whether it is used with `base_margin`, to be given as `offset`. That replaces `base_score`.

    Returns
    -------
    AnyBoostRegressor, AnyBoostClassifier or AnyBoostRanker

    Examples
    --------
    >>> model = anyboost.from_xgboost("model.json")  # doctest: +SKIP
    """
    is_estimator = hasattr(model, "get_booster")
    booster = model.get_booster() if is_estimator else model
    is_object = hasattr(booster, "save_raw")
    content = bytes(booster.save_raw("ubj")) if is_object else _LIBRARY.file_content(booster)
    missing = getattr(model, "missing", None) if missing is None else missing
    with _LIBRARY.reading():
        document = _parse(content)
        learner, version = document["learner"], tuple(document["version"][:2])
        _check_format(document, version)
        imported = _read(learner, version, X, np.nan if missing is None else float(missing))
        attributes = learner["attributes"]
        kind = json.loads(attributes.get("scikit_learn", "{}")).get("_estimator_type")
        if is_estimator or kind:
            imported.answer_as(hasattr(model, "predict_proba") or kind == "classifier")
        if "best_iteration" in attributes and (is_estimator or "scikit_learn" in attributes):
            imported.rounds = imported.rounds[: int(attributes["best_iteration"]) + 1]
        if is_object:
            config = json.loads(booster.save_config())
            imported.parameters |= _parameters(config, imported.schema.names)
        imported.base = np.zeros(len(imported.base)) if needs_offset else imported.base
        return imported.to_estimator(None, needs_offset)


def _parse(content: bytes) -> Json:
    if not content.lstrip().startswith(b"{"):
        raise UnsupportedModelError(
            "only XGBoost's JSON and UBJSON models are supported, and not its old binary format, "
            "dumps or pickles: load this one in XGBoost, and call save_model('model.json')"
        )
    is_binary = content[1:2] in (b"L", b"l", b"I", b"U", b"i", b"#")
    return _ubjson(BytesIO(content)) if is_binary else json.loads(content)


def _check_format(document: Json, version: Version) -> None:
    """Refuse a model that holds anything whose effect on predictions is unknown."""
    if version > _NEWEST:
        _LIBRARY.refuse_newer("is of version {}.{}, after {}.{}".format(*version, *_NEWEST))
    learner = document["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedModelError(f"XGBoost's booster {booster['name']!r} is not supported")
    forest = booster.get("gbtree", booster)["model"]
    trees, categories, check = forest["trees"], forest.get("cats", {}), _LIBRARY.check_keys
    check("learner version", document)
    check(_LEARNER_KEYS, learner)
    check(_SIZE_KEYS, learner["learner_model_param"])
    check("gbtree model name weight_drop", booster, booster.get("gbtree", {}))
    check("cats gbtree_model_param iteration_indptr tree_info trees weight_drop", forest)
    check(_TREE_KEYS, *trees)
    check(_COUNT_KEYS, forest["gbtree_model_param"], *(tree["tree_param"] for tree in trees))
    for part in categories, *categories.get("enc", ()):
        check("enc feature_segments offsets sorted_idx type values", part)
    if any(np.max(tree.get("split_type", 0)) > 1 for tree in trees):
        _LIBRARY.refuse_newer("has an unknown split_type")


def _read(learner: Json, version: Version, X: Any, missing: float) -> PeerModel:
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    forest = booster.get("gbtree", booster)["model"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    require(0 < outputs <= limits.COLUMNS and int(sizes["num_feature"]) <= limits.COLUMNS, "sizes")
    # DART's weights have moved into the forest.
    weights = (forest | booster).get("weight_drop", np.ones(len(forest["trees"])))
    weighted = zip(forest["trees"], forest["tree_info"], weights, strict=True)
    trees = list(itertools.starmap(_tree, weighted))
    in_round = outputs * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    starts = forest.get("iteration_indptr", range(0, len(trees) + 1, in_round))
    require(starts[0] == 0 and starts[-1] == len(trees), "iteration_indptr")

    objective = _objective(learner["objective"], outputs, version)
    base = _floats(json.loads(sizes["base_score"])) * np.ones(outputs)
    named, words = bool(learner.get("feature_names")), _missing_words(missing)
    columns, mapped = _columns(learner, forest, trees, version, X, words)
    for position in mapped:
        _make_code_missing(trees, position, len(columns[position].levels), missing)
    spelling = peer.code_spelling(words) if mapped else None
    leaves = max((np.count_nonzero(tree.left < 0) for tree in trees), default=2)
    return PeerModel(
        Schema(tuple(columns), named, Conventions(False, "missing", mapped, spelling)),
        objective,
        learner["objective"]["name"],
        _base_scores(base, objective.link, version),
        [trees[first:stop] for first, stop in itertools.pairwise(starts)],
        {
            "growth": "depthwise",
            "max_depth": max(1, (int(leaves) - 1).bit_length()),  # a file has no settings
            "min_samples_leaf": 1,
            "reg_lambda": 1.0,
            "vector_leaves": any(tree.values.shape[1] > 1 for tree in trees),
        },
    )


def _base_scores(base: Array, link: str, version: Version) -> Array:
    """Return the raw scores of `base_score`, which is 0 for a target that was never above it."""
    if link == "log":
        return portable.log(base.clip(np.finfo(float).tiny))
    if link not in ("logit", "multi_logit", "sigmoid"):
        return base
    # This is XGBoost's own arithmetic, in float32, whose rounding shows near 1.
    least = np.float32(1e-6 if version >= (3, 2) else 0)
    return -portable.log(_floats(1 / base.astype(np.float32).clip(least, 1 - least) - 1))


def _missing_words(missing: float) -> Words:
    """Return the number both as written and as rounded, since XGBoost compares in float32."""
    rounded = np.float32(missing)
    return tuple(dict.fromkeys(filter(None, map(level_text, (missing, rounded, float(rounded))))))


def _make_code_missing(trees: list[PeerTree], position: int, count: int, missing: float) -> None:
    """Send a category the way of missing values if its code is `missing`, as XGBoost does."""
    if missing not in range(count):
        return
    for tree in trees:
        for node, codes in tree.right_codes.items():
            if tree.column[node] == position:
                change = np.setdiff1d if tree.missing_left[node] else np.union1d
                tree.right_codes[node] = change(codes, [int(missing)])


def _objective(objective: Json, outputs: int, version: Version) -> PeerObjective:
    name = objective["name"]
    groups = (group for group in objective.values() if isinstance(group, dict))
    settings = {key: value for group in groups for key, value in group.items()}
    power, slope = settings.get("tweedie_variance_power", 1.5), settings.get("huber_slope", 1)
    levels = np.ravel(json.loads(settings.get("quantile_alpha", "0.5"))).tolist() or [0.5]
    level = levels if len(levels) > 1 else levels[0]
    quantile = PeerObjective("sorted", {"loss": "quantile", "quantile": level})
    unmatched = PeerObjective("identity", {})
    # Earlier versions let several quantiles cross, where our loss for them puts them in order.
    is_sorted = outputs == len(levels) and (outputs == 1 or version >= (3, 4))
    logit = "logit" if outputs == 1 else "multi_logit"
    ranking = PeerObjective("identity", {"loss": "lambdamart"})
    objectives = {
        "reg:squarederror": PeerObjective("identity", {"loss": "squared_error"}),
        "reg:absoluteerror": PeerObjective("identity", {"loss": "absolute_error"}),
        "reg:pseudohubererror": PeerObjective("identity", {"loss": Huber(float(slope))}),
        "reg:quantileerror": quantile if is_sorted else unmatched,
        **dict.fromkeys(("reg:squaredlogerror", "binary:logitraw"), unmatched),
        **({"reg:expectileerror": unmatched} if outputs == 1 else {}),
        "count:poisson": PeerObjective("log", {"loss": "poisson"}),
        "reg:gamma": PeerObjective("log", {"loss": "gamma"}),
        "reg:tweedie": PeerObjective("log", {"loss": Tweedie(float(power))}),
        **dict.fromkeys(("survival:cox", "survival:aft"), PeerObjective("log", {})),
        "reg:logistic": PeerObjective("sigmoid", {"loss": "cross_entropy"}),
        "binary:logistic": PeerObjective(logit, {"loss": "log_loss"}),
        "multi:softprob": PeerObjective("softmax", {"loss": "log_loss"}),
        "multi:softmax": PeerObjective("softmax", {"loss": "log_loss"}),
        **dict.fromkeys(("rank:ndcg", "rank:map", "rank:pairwise"), ranking),
    }
    if name not in objectives:
        raise UnsupportedModelError(f"XGBoost's objective {name!r} is not supported")
    return objectives[name]


def _parameters(config: Json, names: list[str]) -> dict[str, Any]:
    """Return our parameters for further training, from a Booster's configuration."""
    booster = config["learner"]["gradient_booster"]
    theirs = booster.get("gbtree", booster).get("tree_train_param", {})
    parameters: dict[str, Any] = {
        ours: float(str(np.float32(theirs[n]))) for n, ours in _PARAMETERS.items() if n in theirs
    }
    if depth := int(theirs.get("max_depth", 0)):
        parameters["max_depth"] = depth
    if any(signs := json.loads(f"[{theirs.get('monotone_constraints', '').strip('(),')}]")):
        parameters["monotone_constraints"] = dict(zip(names, signs, strict=False))
    if groups := theirs.get("interaction_constraints"):
        parameters["interaction_constraints"] = json.loads(groups)
    return parameters


def _floats(values: Any) -> Array:
    """Return the float32 numbers that were written, as float64."""
    return np.array(values, np.float32).astype(np.float64)


def _thresholds(conditions: Array) -> Array:
    """Return the greatest float64 numbers that, rounded to float32, are less than these."""
    below = np.nextafter(conditions.astype(np.float32), np.float32(-np.inf))
    halfway = (conditions + below) / 2
    return np.where(_floats(halfway) < conditions, halfway, np.nextafter(halfway, -np.inf))


def _tree(tree: Json, output: int, weight: float) -> PeerTree:
    left, right = np.array(tree["left_children"], int), np.array(tree["right_children"], int)
    conditions, is_leaf = _floats(tree["split_conditions"]), left < 0
    values, width = conditions[:, None], int(tree["tree_param"]["size_leaf_vector"])
    if width > 1 and "leaf_weights" in tree:  # a leaf's right child is then its row in these
        values = _floats(tree["leaf_weights"]).reshape(-1, width)[np.where(is_leaf, right, 0)]
    elif width > 1:
        values = _floats(tree["base_weights"]).reshape(len(left), width)
    # Sums of Hessians take the place of counts of rows, as they do in XGBoost's SHAP values.
    rows = _floats(tree.get("sum_hessian", np.ones(len(left))))
    if (rows % 1).any() or rows.max() > limits.ROWS:
        rows = np.round(rows * (2**30 / rows.max()))
    keys = "categories_nodes", "categories_segments", "categories_sizes"
    codes = np.array(tree.get("categories", ()), int)
    return PeerTree(
        int(output), left, right, np.array(tree["split_indices"], int), _thresholds(conditions),
        np.array(tree["default_left"], bool), _floats(tree.get("loss_changes", 0 * conditions)),
        values * _floats(weight), rows,
        {
            int(node): codes[start : start + size]
            for node, start, size in zip(*(tree.get(key, ()) for key in keys), strict=True)
        },
    )  # fmt: skip


def _columns(
    learner: Json, forest: Json, trees: list[PeerTree], version: Version, X: Any, missing: Words
) -> tuple[list[Column], tuple[int, ...]]:
    """Return the columns, and the positions of those whose levels are a frame's categories."""
    count = int(learner["learner_model_param"]["num_feature"])
    names = learner.get("feature_names") or [f"x{position}" for position in range(count)]
    require(len(names) == count, "feature_names")
    kinds = learner.get("feature_types") or ["float"] * count
    codes = {position: 0 for position, kind in enumerate(kinds) if kind == "c"}
    for tree in trees:
        for node, listed in tree.right_codes.items():
            column = tree.column[node]
            codes[column] = max(codes.get(column, 0), listed.max(initial=0) + 1)
    require(max(codes.values(), default=0) <= limits.LEVELS, "number of categories")
    stored = forest.get("cats", {}).get("enc")
    of_frame = {} if X is None else peer.categories_in(X, names, Conventions())
    pairs = zip(names, kinds, strict=True)
    columns = [peer.number_column(name, missing, kind == "i") for name, kind in pairs]
    coded = []
    for position, least in codes.items():
        name, in_frame = names[position], of_frame.get(position)
        in_model = _categories(stored[position], name, version, in_frame) if stored else None
        if not (levels := in_model or in_frame):
            columns[position] = peer.code_column(name, range(least), missing)
            coded.append(name)
            continue
        if len(levels) < least:
            raise UnsupportedModelError(
                f"column {name!r} of X lacks some of the model's categories"
            )
        columns[position] = peer.level_column(name, levels)
    if coded and learner.get("feature_names") and X is None:
        lack = f"the model has only the codes of the categories in {listing(coded)}"
        call = "from_xgboost(model, X=X_train.head())"
        if version < (3, 1):  # which never stored a frame's categories
            raise UnsupportedModelError(f"{lack}: pass rows of the training frame, as in {call}")
        warn_only(f"{lack}, so it expects those: to give it the categories, call {call}")
    return columns, tuple(int(position) for position in codes if names[position] not in coded)


def _categories(stored: Json, name: str, version: Version, in_frame: list[Any] | None) -> list[Any]:
    """Return a column's categories, which XGBoost keeps from version 3.1 on."""
    values = np.array(stored["values"], np.int64)
    if "offsets" not in stored:
        bits = _UNSIGNED_BITS.get(stored.get("type", 0))  # UBJSON holds these as signed numbers
        return (values % 2**bits if bits else values).tolist()
    text, ends = values.astype(np.uint8).tobytes(), np.asarray(stored["offsets"]).tolist()
    # Before version 3.4, XGBoost counted the categories' characters but kept only that many bytes.
    # Saving such a model again does not mend it.
    if in_frame and not text.isascii():
        texts = list(map(str, in_frame))
        has_same_lengths = np.diff(ends).tolist() == [*map(len, texts)]
        if has_same_lengths and "".join(texts).encode().startswith(text):
            return in_frame
    if text.isascii() or version >= (3, 4):
        with contextlib.suppress(UnicodeDecodeError):
            return [text[start:stop].decode() for start, stop in itertools.pairwise(ends)]
    raise UnsupportedModelError(
        f"XGBoost did not store the categories of column {name!r} whole, as some are not "
        "ASCII: pass rows of the training frame, as in from_xgboost(model, X=X_train.head())"
    )


def _ubjson(file: BytesIO, marker: bytes = b"") -> Any:
    """Return the next value of UBJSON (ubjson.org). Arrays of one type of number are NumPy's."""
    marker = marker or _take(file, 1)
    if marker in _NUMBERS:
        return _numbers(file, marker, 1).item()
    if marker == b"S":
        return _take(file, _ubjson(file)).decode()
    if marker not in _CLOSINGS:
        return _CONSTANTS[marker]
    kind = _take(file, 1) if _skips(file, b"$") else b""
    count = _ubjson(file) if _skips(file, b"#") else None
    require(count is None or 0 <= count <= len(file.getvalue()), "lengths")
    if marker == b"[" and kind in _NUMBERS and count is not None:
        return _numbers(file, kind, count)
    items: list[Any] = []
    while not _skips(file, _CLOSINGS[marker]) if count is None else len(items) < count:
        items.append((_ubjson(file, b"S") if marker == b"{" else None, _ubjson(file, kind)))
    return dict(items) if marker == b"{" else [value for _, value in items]


def _numbers(file: BytesIO, marker: bytes, count: int) -> Any:
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(_take(file, count * dtype.itemsize), dtype)


def _skips(file: BytesIO, marker: bytes) -> bool:
    if not (is_next := _take(file, 1) == marker):
        file.seek(-1, SEEK_CUR)
    return is_next


def _take(file: BytesIO, size: int) -> bytes:
    require(len(content := file.read(size)) == size, "lengths")
    return content
