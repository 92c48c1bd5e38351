"""Our place on TabArena's board, and what it costs beside CatBoost's and LightGBM's defaults.

`--board` is a folder with the board's published errors, its first split of the tables, and
`place.py`, which turns errors into Elo. Sixteen tables are too few to tune on: use `bagged.py`.
"""

import runpy
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from harness import in_turn, make_parser, save, seconds, warm_up
from libraries import LIBRARIES
from tables import DATA_FOLDER, Split, board_error

RESAMPLES = 200


def split_of(rows: pd.DataFrame, file: Path, task: str) -> Split:
    X = pd.read_parquet(file).drop(columns="split").iloc[rows["row"]]
    y, test = X.pop("target").to_numpy(), rows["test"].to_numpy()
    X.columns = [f"column_{place}" for place in range(X.shape[1])]  # as LightGBM needs
    if task != "regression":
        task, y = "classification", pd.factorize(y, sort=True)[0]
    return Split(task, X[~test], y[~test], X[test], y[test])


def measure(split: Split, names: list[str]) -> dict[str, dict[str, float]]:
    """Each library's error, and its times over those of the peers."""
    catboost, lightgbm = LIBRARIES["catboost"](), LIBRARIES["lightgbm"]().fit(split)
    catboost_seconds, found = seconds(partial(catboost.fit, split)), {}
    coded = lightgbm.encode(split.X_test)
    for name in names:
        ours = LIBRARIES[name]()
        fit_seconds, row = seconds(partial(ours.fit, split)), split.X_test.iloc[0].to_dict()
        calls = {
            "batch": partial(ours.model.predict, split.X_test),
            "peer's batch": partial(lightgbm.model.predict, coded),
            "row": lambda ours=ours, row=row: [ours.model.predict_row(row) for _ in range(20)],
            "peer's row": lambda: [lightgbm.model.predict(coded[:1]) for _ in range(20)],
        }
        times = in_turn(calls, repeats=5)
        with tempfile.TemporaryDirectory() as folder:
            ours.model.save(path := Path(folder, "model.abm"))
            megabytes = path.stat().st_size / 1e6
        found[name] = {
            "error": board_error(split, ours.predict(split.X_test)),
            "fit": fit_seconds / catboost_seconds,
            "batch": times["batch"] / times["peer's batch"],
            "row": times["row"] / times["peer's row"],
            "MB": megabytes,
        }
    return found


def main() -> None:
    parser = make_parser(__doc__, ["anyboost", "anyboost-best"])
    parser.add_argument("--board", type=Path, default=DATA_FOLDER.parent / "tabarena")
    options = parser.parse_args()
    place, results = runpy.run_path(str(options.board / "place.py"))["place"], {}
    splits = pd.read_parquet(options.board / "splits.parquet")
    for (table, file, task), rows in splits.groupby(["dataset", "file", "task"]):
        split = split_of(rows, options.data / f"{file}.parquet", task)
        for name in options.libraries:
            warm_up(LIBRARIES[name](), split, rows=200)
        results[table] = measure(split, options.libraries)
        print(table, pd.DataFrame(results[table]).T.round(3), sep="\n", flush=True)
    random = np.random.default_rng(0)
    for name in options.libraries:
        own = pd.DataFrame({table: found[name] for table, found in results.items()}).T
        board = place(own["error"])
        draws = (
            own["error"].sample(frac=1, replace=True, random_state=random) for _ in range(RESAMPLES)
        )
        low, high = np.quantile(
            [place(draw).loc["anyboost", "elo"] for draw in draws], [0.05, 0.95]
        )
        print(f"\n{name} is number {board.index.get_loc('anyboost') + 1} of {len(board)}")
        print(board.round(3).to_string())
        print(f"Elo from {low:.0f} to {high:.0f} in 90% of resamples of the tables")
        for cost in "fit", "batch", "row", "MB":
            print(f"{cost}: mean {geometric_mean(own[cost]):.3g}, most {own[cost].max():.3g}")
    save(results, options.json)


if __name__ == "__main__":
    main()
