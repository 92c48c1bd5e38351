"""NDCG@10 on the ranking sets: against the peers, and QBRank from pairs and a few labels.

The speed of ranking is measured by `speed.py ranking`.
"""

from statistics import mean

import numpy as np
from harness import make_parser, one_of, save
from libraries import LIBRARIES, Recipe
from tables import GROUPS, Split, load, test_loss

from anyboost import AnyBoostRanker

SETS = GROUPS["ranking"]
SAME_SETTINGS = Recipe(rounds=100, leaves=31)
LABELLED_SHARE = 0.02


def ndcg(split: Split, model) -> float:
    return 1 - test_loss(split, model.predict(split.X_test))


def against_peers(split: Split, names: list[str], recipe: Recipe | None, seeds: int) -> dict:
    """Ours is a mean over seeds, as one seed's luck is as large as the gaps to the peers."""
    found = {}
    for name in names:
        runs = [{"random_state": seed} for seed in range(seeds)] if name == "anyboost" else [{}]
        models = (LIBRARIES[name](recipe, overrides=run).fit(split) for run in runs)
        found[name] = mean(ndcg(split, model) for model in models)
    return found


def pairs_of(grades: np.ndarray, qid: np.ndarray) -> np.ndarray:
    queries = (np.flatnonzero(qid == query) for query in np.unique(qid))
    return np.vstack([rows[np.argwhere(grades[rows, None] > grades[rows])] for rows in queries])


def qbrank(split: Split, seeds: int) -> dict:
    X, grades, qid = split.X_train, split.y_train.to_numpy(), split.qid_train.to_numpy()
    pairs, found = pairs_of(grades, qid), {}
    for seed in range(seeds):
        labelled = np.random.default_rng(seed).random(len(grades)) < LABELLED_SHARE
        few = np.where(labelled, grades, np.nan)
        fits = {
            "pairs alone": (0.5, {"X": X, "pairs": pairs}),
            "a few labels alone": (0, {"X": X[labelled], "y": few[labelled], "qid": qid[labelled]}),
            "those labels and pairs": (0.5, {"X": X, "y": few, "qid": qid, "pairs": pairs}),
        }
        for name, (pair_weight, given) in fits.items():
            model = AnyBoostRanker(loss="qbrank", pair_weight=pair_weight, random_state=seed)
            found.setdefault(name, []).append(ndcg(split, model.fit(**given)))
    return {name: mean(scores) for name, scores in found.items()}


def main() -> None:
    parser = make_parser(__doc__, ["anyboost", "lightgbm", "catboost"])
    parser.add_argument("sets", nargs="*", type=one_of(SETS), default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    leafwise = [name for name in options.libraries if name != "catboost"]
    results = {}
    for name in options.sets:
        split = load(name, options.data)
        results[name] = {
            "same settings": against_peers(split, leafwise, SAME_SETTINGS, options.seeds),
            "defaults": against_peers(split, options.libraries, None, options.seeds),
            "qbrank": qbrank(split, options.seeds),
        }
        save(results, options.json)
        print(name)
        for part, scores in results[name].items():
            print(f"  {part}:", ", ".join(f"{who} {score:.4f}" for who, score in scores.items()))


if __name__ == "__main__":
    main()
