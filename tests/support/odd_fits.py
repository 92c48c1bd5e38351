"""Seeded random fits: an odd table, an estimator and its parameters, by the public API alone.

`python -m support.odd_fits 17 18`, from `tests`, repeats draw 17.
"""

import pickle
import sys
import traceback
import warnings

import numpy as np
from scipy import sparse
from sklearn.base import clone

import anyboost
from support.datasets import GROWTHS, REGRESSION_LOSSES, labels, target_for
from support.paths import PACKAGE
from support.textbook import raw
from support.texts import AWKWARD
from support.workout import explained

# Each combination of array types is compiled anew, so the first draws keep to the commonest.
QUICK_DRAWS = 150

COLUMNS = {
    "constant": lambda rng, rows: np.full(rows, rng.choice([0.0, 1.0, -7.5])),
    "empty": lambda rng, rows: np.full(rows, np.nan),
    "one value and gaps": lambda rng, rows: rng.choice([1.0, np.nan], rows),
    "zeros and gaps": lambda rng, rows: rng.choice([0.0, np.nan], rows),
    "flag": lambda rng, rows: 1.0 * (rng.random(rows) < rng.random() ** 2),
    "one odd row": lambda rng, rows: 1.0 * (np.arange(rows) == rng.integers(rows)),
    "few values": lambda rng, rows: rng.choice([0, 1, 2, 3, 9, np.nan], rows),
    "some values": lambda rng, rows: 1.0 * rng.integers(40, size=rows),
    "all distinct": lambda rng, rows: 1.0 * rng.permutation(rows),
    "mostly zero": lambda rng, rows: rng.normal(size=rows) * (rng.random(rows) < 0.1),
    "normal": lambda rng, rows: rng.normal(size=rows),
    "extreme": lambda rng, rows: rng.choice([-np.inf, -3e38, -0.0, 1e-44, 3e38, np.inf], rows),
}

# The first choice of each is the likeliest.
SHARED = {
    "n_estimators": [3, 1, 7],
    "max_leaves": ["auto", 2, 3, 17, 300],
    "max_depth": ["auto", 1, 2, 9],
    "min_samples_leaf": [1, 2, 5, 1000],
    "max_bins": [255, 2, 3, 16],
    "early_stopping_rounds": [None, None, 2],
}
SAMPLED = {"subsample": [1.0, 0.7, 0.05], "colsample": [1.0, 0.5, 0.01], "reg_lambda": [0.0, 5.0]}
GENERAL = {
    **SAMPLED,
    "growth": ["auto", *GROWTHS],
    "learning_rate": ["auto", 1.0, 0.01],
    "min_split_gain": [0.0, 0.5],
    "reg_alpha": [0.0, 0.5],
    "split_noise": ["auto", 0.0, 0.9],
    "step": ["auto"] * 4 + ["newton", "leaf_search", "line_search", "fixed"],
    "learner": ["tree"] * 9 + ["linear", "spline", "columns", "network"],
    "init": ["auto", "zero"],
    "target_statistics": ["auto", True, False],
    "column_pairs": ["auto", 2],
    "time_ordered": [False, True],
}
ESTIMATORS = {
    "AnyBoostRegressor": {**GENERAL, "loss": REGRESSION_LOSSES},
    "AnyBoostClassifier": {
        **GENERAL,
        "loss": ["log_loss"] * 3 + ["exponential"],
        "class_weight": [None, "balanced"],
        "vector_leaves": ["auto", True],
    },
    "AnyBoostRanker": {**GENERAL, "loss": ["lambdamart", "qbrank"], "truncation": [30, 1, None]},
    "AdaBoostClassifier": {"variant": ["discrete", "real", "gentle"], "resample": [False, True]},
    "ArcX4Classifier": {"resample": [True, False]},
    "DoomIIClassifier": {"steepness": [4.0, "auto"], "resample": [False, True]},
    "LogitBoostClassifier": {**SAMPLED, "variant": ["classic", "robust", "abc", "aoso"]},
}


def draw(number):
    """An estimator, X, y, and further arguments of `fit`."""
    rng, is_quick = np.random.default_rng(number), number < QUICK_DRAWS

    def pick(choices):
        return choices[0 if rng.random() < 0.3 else rng.integers(len(choices))]

    def sometimes(chance=0.15):
        return rng.random() < chance and not is_quick

    name = list(ESTIMATORS)[number % 10 % len(ESTIMATORS)]
    params = {key: pick(choices) for key, choices in (SHARED | ESTIMATORS[name]).items()}
    rows = 5000 if sometimes(0.02) else pick([60, 1, 2, 3, 8, 9, 17, 257, 400])
    width, kinds = pick([3, 1, 1, 2, 6, 35]), rng.choice(list(COLUMNS), pick([9, 1, 2]))
    X = np.column_stack([COLUMNS[kind](rng, rows) for kind in rng.choice(kinds, width)])
    known = np.nan_to_num(X, nan=-1).clip(-2, 3)
    signal = known @ rng.normal(size=width) / width + rng.normal(size=rows) * pick([0.3, 0.0])

    options, classes = {}, pick([2, 3, 5])
    if name == "DoomIIClassifier" or params.get("loss") == "exponential":
        classes = 2
    y = labels(signal, classes)
    if name == "AnyBoostRegressor":
        y = target_for(params["loss"], signal)
        params["quantile"] = (
            pick([None, 0.99, [0.1, 0.9]]) if params["loss"] == "quantile" else None
        )
    if name == "AnyBoostRanker":
        options["qid"] = np.arange(rows) // pick([5, 1, 1000])
    elif sometimes(0.3):
        options["sample_weight"] = rng.choice([0.0, 1e-6, 1.0, 1.0, 50.0], rows)
    if sometimes():
        params["max_bins"] = 600
    if name.startswith("Any") and sometimes(0.05):
        params["n_estimators"], params["learning_rate"] = "auto", 0.5
    if name.startswith("Any") and sometimes(0.1):  # a blend
        params = {key: params[key] for key in ("loss", "quantile", "class_weight") if key in params}
        params["effort"] = pick(["standard", "standard", "best"])
    elif name in ("AnyBoostRegressor", "AnyBoostClassifier") and sometimes(0.3):  # a glass box
        kept = "loss", "quantile", "class_weight", "max_bins", "time_ordered", "init", "learner"
        params = {key: params[key] for key in kept if key in params} | {"learner": "tree"}
        params |= {"interactions": pick([3, 0]), "special_values": pick([None, [0]])}
    if params.get("learner") == "tree" and name.startswith("Any"):
        if sometimes():
            params["monotone_constraints"] = {width - 1: pick([1, -1])}
        if sometimes():
            params["interaction_constraints"] = [[0], list(range(width // 2, width))]
    if sometimes():
        X = X.astype(np.float32)
    if number % 8 == 7:
        X, params["text_features"] = X.astype(object), [0]
        X[:, 0] = rng.choice(np.array([*AWKWARD, None]), rows)
    elif rng.random() < 0.25 and (name.startswith("Any") or not is_quick):
        X = sparse.csr_array(X)
    elif rng.random() < 0.4 and (name.startswith("Any") or not is_quick):
        params["categorical_features"] = list(range(max(1, width // 2)))
    elif sometimes():
        X = np.asfortranarray(X)
    return getattr(anyboost, name)(**params, n_jobs=pick([1, 2, 3])), X, y, options


def is_refusal(error):
    """Whether the package itself raised this, on purpose, to say what is wrong with the input."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = last.filename.startswith(str(PACKAGE)) and last.line.startswith("raise")
    return is_ours and type(error).__name__ != "LinAlgError" and isinstance(error, ValueError)


def check(number):
    """Whether the draw was fitted, rather than refused."""
    model, X, y, options = draw(number)
    try:
        model.fit(X, y, **options)
    except ValueError as error:
        if is_refusal(error):
            return False
        raise
    scores = raw(model, X)
    assert np.isfinite(scores).all()
    # A few rows are predicted by other kernels than many are.
    np.testing.assert_allclose(raw(model, X[:2]), scores[:2], rtol=1e-9, atol=1e-12)
    assert np.array_equal(raw(pickle.loads(pickle.dumps(model)), X), scores)
    assert np.isfinite(explained(model, X)).all()
    again = clone(model).set_params(n_jobs=model.n_jobs % 3 + 1).fit(X, y, **options)
    assert np.array_equal(raw(again, X), scores)
    return True


def run(first, stop):
    """How many draws were fitted, and the traceback of each that failed."""
    fitted, failures = 0, {}
    for number in range(first, stop):
        print("draw", number, file=sys.stderr)  # in case the process dies
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.filterwarnings("error", ".* encountered in ", RuntimeWarning)  # NumPy's
                fitted += check(number)
        except Exception:
            failures[number] = traceback.format_exc()
            print(failures[number], file=sys.stderr)
    return fitted, failures


if __name__ == "__main__":
    fitted, failures = run(*map(int, sys.argv[1:]))
    print(f"{fitted} fitted; failed: {list(failures)}")
