"""Errors over those of a careful user's CatBoost, on the small tables that chose our defaults.

That reference is TabArena's: the mean of eight models, each stopped early on a fold of its own. It
takes half an hour, so its errors are kept in `bagged.json`, which `--record` writes anew.
"""

import json
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from harness import make_parser, save
from libraries import LIBRARIES
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from tables import SOURCES, Split, board_error, load, text_columns

RECORD = Path(__file__).with_suffix(".json")
TEST_ROWS, FOLDS = 6000, 8
#: The tables, by the most rows that they train on. None of them is placed by `tabarena.py`.
TABLES = {
    700: [
        "california_housing", "cpu_act", "food_delivery", "spambase", "vehicle",
        "breast_cancer_wisconsin", "doctor_visits", "young_wages", "credit_status", "telecom_churn",
        "mortgage_denials",
    ],
    1500: [
        "protein_casp", "pol", "kin8nm", "phoneme", "caravan_insurance", "dna", "satimage",
        "dry_bean", "hotel_rates", "youth_weight", "health_insurance", "chile_vote",
        "heart_attacks",
    ],
    3000: [
        "house_sales", "elevators", "adult", "give_me_some_credit", "polish_bankruptcy",
        "steel_plates", "lecture_ratings", "developer_salaries", "crash_deaths", "lending_club",
        "taxi_tips", "job_durations", "baseball_swings",
    ],
    6000: [
        "airfoil", "miami_housing", "abalone", "amazon_access", "bank_marketing", "cps_wages",
        "computer_prices", "maths_scores", "phone_churn", "benefit_claims", "arrest_releases",
    ],
}  # fmt: skip
REGRESSION = {
    "california_housing", "airfoil", "protein_casp", "house_sales", "cpu_act", "miami_housing",
    "pol", "elevators", "food_delivery", "abalone", "kin8nm",
}  # fmt: skip


def sample(name: str, rows: int, folder: Path) -> Split:
    if name in SOURCES:
        whole = load(name)
        task, X = whole.task, pd.concat([whole.X_train, whole.X_test])
        y = np.concatenate([whole.y_train, whole.y_test])
    else:
        X = pd.read_parquet(folder / f"{name}.parquet").drop(columns="split")
        task, y = "regression", X.pop("target").to_numpy()
        if name not in REGRESSION:
            task, y = "classification", pd.factorize(y, sort=True)[0]
    rows, classes = min(rows, len(X) * 2 // 3), None if task == "regression" else y
    sizes = {"train_size": rows, "test_size": min(TEST_ROWS, len(X) - rows)}
    train, test = train_test_split(np.arange(len(X)), random_state=0, stratify=classes, **sizes)
    return Split(task, X.iloc[train], y[train], X.iloc[test], y[test])


def bagged_catboost(split: Split) -> np.ndarray:
    import catboost

    text, is_regression = text_columns(split.X_train), split.task == "regression"
    X, new = (
        rows.assign(**{name: rows[name].astype(object).fillna("nan").astype(str) for name in text})
        for rows in (split.X_train, split.X_test)
    )
    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    folds = (KFold if is_regression else StratifiedKFold)(FOLDS, shuffle=True, random_state=0)
    y, predictions = split.y_train, []
    for train, held in folds.split(X, y):
        model = kind(10_000, 0.05, cat_features=text, verbose=0, allow_writing_files=False)
        stopping = {"eval_set": (X.iloc[held], y[held]), "early_stopping_rounds": 100}
        model.fit(X.iloc[train], y[train], **stopping)
        predictions.append(model.predict(new) if is_regression else model.predict_proba(new))
    return np.mean(predictions, axis=0)


def main() -> None:
    parser = make_parser(__doc__, ["anyboost", "anyboost-best"])
    parser.add_argument("--record", action="store_true", help="fit the reference again")
    options = parser.parse_args()
    reference, ratios = json.loads(RECORD.read_text()), {name: {} for name in options.libraries}
    for rows, tables in TABLES.items():
        for table in tables:
            split = sample(table, rows, options.data)
            if options.record:
                reference[table] = board_error(split, bagged_catboost(split))
                save(reference, RECORD)
            for name, own in ratios.items():
                predictions = LIBRARIES[name]().fit(split).predict(split.X_test)
                own[table] = board_error(split, predictions) / reference[table]
            print(f"{table:26}", *(f"{own[table]:.3f}" for own in ratios.values()), flush=True)
    for name, own in ratios.items():
        wins, mean = sum(ratio < 1 for ratio in own.values()), geometric_mean(own.values())
        print(f"{name}: {mean:.3f}, ahead on {wins} of {len(own)}, worst {max(own.values()):.2f}")
    save(ratios, options.json)


if __name__ == "__main__":
    main()
