"""Fit and batch prediction times for the same trees, as ratios to the peers in the same run.

The reference loss is the worse of LightGBM's and XGBoost's. Ours may be 1% above it, and a peer
more than 2% above it does not count. A ranker's loss is 1 - NDCG@10. "predict" is for all the test
rows, and "batch" for a few thousand of them.
"""

from functools import partial
from statistics import geometric_mean

from harness import in_turn, make_parser, one_of, save, warm_up
from libraries import LIBRARIES, SAME_WORK, Recipe
from tables import Split, test_loss
from workloads import RECIPES, load_workload

Measurements = dict[str, dict[str, float]]
STAGES = ("fit", "predict", "batch")
BATCH_ROWS = 3000
REFERENCES = ("xgboost", "lightgbm")


def measure(split: Split, recipe: Recipe, names: list[str], repeats: int) -> Measurements:
    able = {name: LIBRARIES[name](recipe) for name in names if LIBRARIES[name].can_do(split)}
    for library in able.values():
        warm_up(library, split)
    fit = in_turn({name: partial(able[name].fit, split) for name in able}, repeats)
    # This untimed first call also lets each library prepare its model for prediction.
    loss = {name: test_loss(split, able[name].predict(split.X_test)) for name in able}
    predict = in_turn({name: partial(able[name].predict, split.X_test) for name in able}, repeats)
    few = split.X_test[:BATCH_ROWS]
    batch = in_turn({name: partial(able[name].predict, few) for name in able}, 5 * repeats)
    found = {"fit": fit, "predict": predict, "batch": batch, "loss": loss}
    return {name: {key: values[name] for key, values in found.items()} for name in able}


def report(workload: str, rows: Measurements) -> dict[tuple[str, str], float]:
    """Print one workload's table; return how many times as fast we are, by stage and rival."""
    reference = max((rows[name]["loss"] for name in REFERENCES if name in rows), default=None)
    peers = []
    print(f"\n{workload:20} {'fit s':>9} {'predict s':>10} {'batch s':>10} {'loss':>11}")
    for name, row in rows.items():
        note = "no reference loss"
        excess = 0.0
        if reference is not None:
            excess = row["loss"] / reference - 1
            note = f"{excess:+.2%}"
        if name == "anyboost":
            note += " LOSS TOO HIGH" if excess > 0.01 else ""
        elif excess > 0.02:
            note += " does not count"
        else:
            peers.append(name)
        times = f"{row['fit']:9.3f} {row['predict']:10.4f} {row['batch']:10.4f}"
        print(f"{name:20} {times} {row['loss']:11.5g}  {note}")
    if "anyboost" not in rows or not peers:
        return {}
    ratios = {}
    for stage in STAGES:
        times = {name: row[stage] for name, row in rows.items()}
        fastest = min(peers, key=times.__getitem__)
        rivals = {"fastest peer": fastest} | {name: name for name in REFERENCES if name in rows}
        parts = []
        for rival, name in rivals.items():
            ratios[stage, rival] = times[name] / times["anyboost"]
            parts.append(f"{ratios[stage, rival]:.2f} x {rival}")
        print(f"  {stage} speed: {', '.join(parts)} (fastest: {fastest})", flush=True)
    return ratios


def main() -> None:
    parser = make_parser(__doc__, SAME_WORK)
    parser.add_argument("workloads", nargs="*", type=one_of(RECIPES), default=list(RECIPES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    results: dict[str, Measurements] = {}
    dense_ratios: dict[tuple[str, str], list[float]] = {}
    for workload in options.workloads:
        split = load_workload(workload, options.data)
        results[workload] = measure(split, RECIPES[workload], options.libraries, options.repeats)
        save(results, options.json)
        for key, ratio in report(workload, results[workload]).items():
            if workload != "sparse":
                dense_ratios.setdefault(key, []).append(ratio)
    print()
    for (stage, rival), ratios in dense_ratios.items():
        mean = geometric_mean(ratios)
        print(
            f"{stage} speed, geometric mean of {len(ratios)} dense workloads: {mean:.2f} x {rival}"
        )


if __name__ == "__main__":
    main()
