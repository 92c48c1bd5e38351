"""What the benchmark scripts share: options, timing and warming up."""

import argparse
import gc
import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from libraries import LIBRARIES, Library, Recipe
from tables import DATA_FOLDER, Split


def make_parser(description: str | None, libraries: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--libraries", nargs="+", choices=list(LIBRARIES), default=libraries)
    parser.add_argument("--data", type=Path, default=DATA_FOLDER, help="folder of Parquet files")
    parser.add_argument("--json", type=Path, help="save the measurements in this file")
    return parser


def one_of(names: Iterable[str]) -> Callable[[str], str]:
    """A `type` for optional positional arguments, where argparse's `choices` rejects defaults."""

    def check(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    return check


def save(results: Mapping[str, Any], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(results, indent=1) + "\n")


def seconds(call: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turn(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median seconds of each call. They take turns, so that a slow spell hits all alike."""
    rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(repeats)]
    return {name: median(times[name] for times in rounds) for name in calls}


def warm_up(library: Library, split: Split, rows: int = 3000) -> None:
    """Import and compile, by a small fit on the same kind of data."""
    count = len(split.y_train)
    kept = np.arange(0, count, max(1, count // rows))  # spread out, as rows may be sorted by class
    if split.task == "ranking":
        kept = np.arange(min(rows, count))
    X, y, qid = (
        None if part is None else getattr(part, "iloc", part)[kept]
        for part in (split.X_train, split.y_train, split.qid_train)
    )
    recipe = library.recipe and Recipe(3, library.recipe.leaves)
    small = replace(split, X_train=X, y_train=y, qid_train=qid)
    replace(library, recipe=recipe).fit(small).predict(X)
