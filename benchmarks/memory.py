"""Peak resident memory beyond the input during a fit, each in a fresh process. Linux only."""

import ctypes
import gc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from harness import make_parser, one_of, save, seconds, warm_up
from libraries import LIBRARIES, SAME_WORK, Recipe
from tables import Split
from works import RECIPES, load_work


def measure(name: str, recipe: Recipe, make_split: Callable[[], Split]) -> dict[str, float] | None:
    """Megabytes and seconds of one fit, or None if the library cannot do it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_here, name, recipe, make_split).result()


def _measure_here(
    name: str, recipe: Recipe, make_split: Callable[[], Split]
) -> dict[str, float] | None:
    split, library = make_split(), LIBRARIES[name](recipe)
    if not library.can_do(split):
        return None
    warm_up(library, split)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    elapsed = seconds(partial(library.fit, split))
    return {"megabytes": _megabytes("VmHWM") - before, "seconds": elapsed}


def _megabytes(field: str) -> float:
    kibibytes = Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6


def main() -> None:
    parser = make_parser(__doc__, SAME_WORK)
    parser.add_argument(
        "works", nargs="*", type=one_of(RECIPES), default=["tall", "wide", "sparse"]
    )
    options = parser.parse_args()
    results: dict[str, dict[str, float]] = {}
    for work in options.works:
        peaks = results[work] = {}
        for name in options.libraries:
            if row := measure(name, RECIPES[work], partial(load_work, work, options.data)):
                peaks[name] = row["megabytes"]
                print(f"{work:8} {name:20} {peaks[name]:8.1f} MB", flush=True)
        save(results, options.json)
        peers = [name for name in peaks if name != "anyboost"]
        if peers and "anyboost" in peaks:
            leanest = min(peers, key=peaks.__getitem__)
            print(
                f"{work:8} {peaks['anyboost'] / peaks[leanest]:.2f} x the leanest peer, {leanest}"
            )


if __name__ == "__main__":
    main()
