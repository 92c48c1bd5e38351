"""The glass box beside interpret's explainable boosting machine (EBM), each with ten pairs.

Both run once, otherwise at their defaults, on one thread, and are timed by the CPU's clock. The EBM
takes hours over all the tables, so what the `--json` file holds already is kept.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from harness import one_of, save
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error
from tables import DATA_FOLDER

PAIRS = 10
TWO_CLASSES = [
    "adult", "amazon_access", "bank_churn", "bank_marketing", "blood_transfusion",
    "breast_cancer_wisconsin", "caravan_insurance", "credit_card_default", "credit_g",
    "diabetes130us", "give_me_some_credit", "heloc", "hr_job_change", "ionosphere",
    "online_shoppers", "phoneme", "pima_diabetes", "polish_bankruptcy", "qsar_biodeg", "sonar",
    "spambase", "vehicle_coupon",
]  # fmt: skip
REGRESSION = [
    "abalone", "airfoil", "california_housing", "cpu_act", "diamonds", "elevators", "fiat_500",
    "flights", "food_delivery", "house_sales", "kin8nm", "miami_housing", "pol", "protein_casp",
    "wine_quality",
]  # fmt: skip
COUNTS = "fremtpl2freq"
TABLES = [*TWO_CLASSES, *REGRESSION, COUNTS]


def fit(library: str, table: str, X: pd.DataFrame, y: np.ndarray, exposure: Any) -> Any:
    if library == "anyboost":
        from anyboost import AnyBoostClassifier, AnyBoostRegressor

        kind = AnyBoostClassifier if table in TWO_CLASSES else AnyBoostRegressor
        return kind(interactions=PAIRS, n_jobs=1).fit(X, y, exposure=exposure)
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    peer = ExplainableBoostingClassifier if table in TWO_CLASSES else ExplainableBoostingRegressor
    if table != COUNTS:
        return peer(interactions=PAIRS, n_jobs=1).fit(X, y)
    model = peer(interactions=PAIRS, n_jobs=1, objective="poisson_deviance")
    return model.fit(X, y / exposure, sample_weight=exposure)


def measure(library: str, table: str, folder: Path, every: int = 1) -> dict[str, float]:
    X = pd.read_parquet(folder / f"{table}.parquet")[::every]
    is_training, y = (X.pop("split") == "train").to_numpy(), X.pop("target").to_numpy()
    y = pd.factorize(y, sort=True)[0] if table in TWO_CLASSES else y
    exposure = X.pop("exposure").to_numpy() if table == COUNTS else None
    if library == "ebm":  # which takes neither pandas' strings nor its dates
        X = X.astype({name: object for name in X if X[name].dtype.kind not in "fiub"})
    start = time.process_time()
    own = None if exposure is None else exposure[is_training]
    model = fit(library, table, X[is_training], y[is_training], own)
    seconds, X, y = time.process_time() - start, X[~is_training], y[~is_training]
    if table in TWO_CLASSES:
        return {"loss": log_loss(y, model.predict_proba(X)), "seconds": seconds}
    if exposure is None:
        return {"loss": root_mean_squared_error(y, model.predict(X)), "seconds": seconds}
    rates = model.predict(X, exposure=1) if library == "anyboost" else model.predict(X)
    return {"loss": mean_poisson_deviance(y, rates * exposure[~is_training]), "seconds": seconds}


def summarise(results: dict[str, Any]) -> None:
    both = {table: row for table, row in results.items() if len(row) == 2}
    losses = {table: row["anyboost"]["loss"] / row["ebm"]["loss"] for table, row in both.items()}
    gains = {t: row["ebm"]["seconds"] / row["anyboost"]["seconds"] for t, row in both.items()}
    for table in both:
        print(f"{table:24} loss {losses[table]:.3f} of the EBM's, {gains[table]:.0f} times as fast")
    if both:
        loss, gain = geometric_mean(losses.values()), geometric_mean(gains.values())
        print(f"{len(both)} tables: loss {loss:.3f}, {gain:.0f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=one_of(TABLES), default=TABLES)
    libraries = ["anyboost", "ebm"]
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=libraries)
    parser.add_argument("--data", type=Path, default=DATA_FOLDER, help="folder of Parquet files")
    parser.add_argument("--json", type=Path, help="save the measurements in this file")
    options = parser.parse_args()
    is_kept = options.json and options.json.exists()
    results = json.loads(options.json.read_text()) if is_kept else {}
    for library in options.libraries:  # imports, and loads kernels
        measure(library, "breast_cancer_wisconsin", options.data, every=5)
    for table in options.tables:
        for library in options.libraries:
            row = results.setdefault(table, {})[library] = measure(library, table, options.data)
            print(f"{table:24} {library:9}", *(f"{k} {v:.5g}" for k, v in row.items()), flush=True)
            save(results, options.json)
    summarise(results)


if __name__ == "__main__":
    main()
