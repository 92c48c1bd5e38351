"""Benchmarks of one-row latency, blends, symmetric trees, scaling and robust losses."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import memory
from harness import in_turn, warm_up
from libraries import LIBRARIES, AnyBoost, CatBoost, Library, LightGBM, Recipe, XGBoost
from sklearn.metrics import mean_pinball_loss
from tables import DATA_FOLDER, Split, load, test_loss
from workloads import RECIPES, load_workload, tall


def latency(options: argparse.Namespace) -> None:
    """One row at a time, against XGBoost: an array on tall, a dict with text on flights."""
    split = tall(0.1)  # a row's cost depends on the trees, not on how many rows grew them
    ours, peer = (library(RECIPES["tall"]).fit(split) for library in (AnyBoost, XGBoost))
    arrays = list(split.X_test[:500, None])
    calls = {"anyboost": (ours.model.predict, arrays), "xgboost": (peer.model.predict, arrays)}
    _report_rows("tall, one-row array", calls, options.repeats)

    split = load_workload("flights", options.data)
    ours, peer = (library(RECIPES["flights"]).fit(split) for library in (AnyBoost, XGBoost))
    rows = split.X_test[:500]
    # XGBoost gets its fastest input: an array whose text is already codes.
    coded = peer.encode(rows)
    codes = coded.assign(**{name: coded[name].cat.codes for name in peer.text}).to_numpy("float32")
    calls = {
        "anyboost": (ours.model.predict_row, rows.to_dict("records")),
        "xgboost": (partial(peer.model.predict, validate_features=False), list(codes[:, None])),
    }
    _report_rows("flights, our dict against its coded array", calls, options.repeats)


def _report_rows(title: str, calls: dict[str, tuple[Callable, list]], repeats: int) -> None:
    loops = {name: partial(_each, *call) for name, call in calls.items()}
    in_turn(loops, 1)
    micro = {
        name: 1e6 * time / len(calls[name][1]) for name, time in in_turn(loops, repeats).items()
    }
    ours, peer = micro["anyboost"], micro["xgboost"]
    print(f"{title}: {ours:.1f} µs, XGBoost {peer:.1f} µs: {peer / ours:.1f} times as fast")


def _each(call: Callable, rows: list[Any]) -> None:
    for row in rows:
        call(row)


def blends(options: argparse.Namespace) -> None:
    """Untuned models with derived columns, against LightGBM's default: a batch, and one row."""
    for name in ("credit_card_default", "amazon_access", "womens_clothing"):
        split = load(name, options.data)
        split = replace(split, X_train=split.X_train[:5000], y_train=split.y_train[:5000])
        fitted = {own: LIBRARIES[own]().fit(split) for own in ("anyboost", "anyboost-best")}
        calls = {own: partial(library.predict, split.X_test) for own, library in fitted.items()}
        calls["lightgbm"] = partial(LightGBM().fit(split).predict, split.X_test)
        rows = split.X_test[:200].to_dict("records")
        calls |= {
            f"{n} row": partial(_each, one.model.predict_row, rows) for n, one in fitted.items()
        }
        in_turn(calls, 1)
        times = in_turn(calls, options.repeats)
        for own in fitted:
            print(
                f"{name:20} {own:14} a batch takes {times[own] / times['lightgbm']:.2f} of "
                f"LightGBM's time, and a row {1e6 * times[f'{own} row'] / len(rows):.0f} µs"
            )


def symmetric(options: argparse.Namespace) -> None:
    """Batch prediction by 500 symmetric trees of depth 6, against CatBoost's."""
    split, recipe = tall(0.1), Recipe(rounds=500, leaves=64)
    theirs = {"grow_policy": "SymmetricTree", "depth": 6, "max_leaves": None}
    libraries = {
        "anyboost": AnyBoost(recipe, overrides={"growth": "symmetric", "max_depth": 6}),
        "catboost": CatBoost(recipe, overrides=theirs | {"min_data_in_leaf": None}),
    }
    for name, library in libraries.items():
        print(f"{name} test loss {test_loss(split, library.fit(split).predict(split.X_test)):.4f}")
    X = tall().X_test
    for layout, rows in {"row-major": X, "column-major": X.copy(order="F")}.items():
        calls = {name: partial(library.predict, rows) for name, library in libraries.items()}
        ours, peer = in_turn(calls, options.repeats).values()
        print(f"{layout}: {ours:.4f} s, CatBoost {peer:.4f} s: {peer / ours:.2f} times as fast")


def threads(options: argparse.Namespace) -> None:
    """Two threads against one on tall, and the serial share that Amdahl's law implies."""
    split, make = _warm_tall(options)
    calls = {str(count): partial(make(count).fit, split) for count in (1, 2)}
    one, two = in_turn(calls, options.repeats).values()
    print(f"1 thread {one:.2f} s, 2 threads {two:.2f} s: {one / two:.2f} times as fast")
    print(f"implied serial share {2 * two / one - 1:.1%} (waiting for memory counts as serial)")


def crowding(options: argparse.Namespace) -> None:
    """Eight threads, and two fits at once, against one fit on two threads. Meant for two cores."""
    split, make = _warm_tall(options)

    def two_fits() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda library: library.fit(split), [make(2), make(2)]))

    calls = {"2": partial(make(2).fit, split), "8": partial(make(8).fit, split), "both": two_fits}
    alone, eight, both = in_turn(calls, options.repeats).values()
    print(f"2 threads {alone:.2f} s")
    print(f"8 threads {eight:.2f} s: {eight / alone:.2f} times as long (in proportion: 1)")
    print(f"two fits at once {both:.2f} s: {both / alone:.2f} times as long (in proportion: 2)")


def _warm_tall(options: argparse.Namespace) -> tuple[Split, Callable[[int], Library]]:
    split, make = tall(), partial(LIBRARIES[options.library], RECIPES["tall"])
    warm_up(make(2), split)
    return split, make


def growth(options: argparse.Namespace) -> None:
    """Time and memory of tall at ten times the rows."""
    small, large = (
        memory.measure(options.library, RECIPES["tall"], partial(tall, size)) for size in (1, 10)
    )
    assert small and large, "every library can do tall"
    for unit in small:
        print(f"{small[unit]:.1f} to {large[unit]:.1f} {unit}: x {large[unit] / small[unit]:.1f}")


def robust(options: argparse.Namespace) -> None:
    """Absolute-error and quantile fits beside LightGBM's."""
    cases: list[tuple[float, dict[str, Any], dict[str, Any]]] = [
        (0.5, {"loss": "absolute_error"}, {"objective": "l1"}),
        (0.9, {"loss": "quantile", "quantile": 0.9}, {"objective": "quantile", "alpha": 0.9}),
    ]
    for workload in ("housing", "flights"):
        split, recipe = load_workload(workload, options.data), RECIPES[workload]
        for level, ours, theirs in cases:
            libraries = {
                "anyboost": AnyBoost(recipe, overrides=ours),
                "lightgbm": LightGBM(recipe, overrides=theirs),
            }
            for library in libraries.values():
                warm_up(library, split)
            calls = {name: partial(library.fit, split) for name, library in libraries.items()}
            times = in_turn(calls, options.repeats)
            for name, library in libraries.items():
                loss = mean_pinball_loss(split.y_test, library.predict(split.X_test), alpha=level)
                print(
                    f"{workload:8} {ours['loss']:15} {name:9} {times[name]:6.2f} s "
                    f"({times['lightgbm'] / times[name]:.2f} x), pinball loss {loss:.5g}"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, title="figures")
    for figure in (latency, blends, symmetric, threads, crowding, growth, robust):
        command = commands.add_parser(figure.__name__, help=figure.__doc__)
        command.set_defaults(figure=figure)
        if figure is not growth:
            command.add_argument("--repeats", type=int, default=3)
        if figure in (latency, blends, robust):
            command.add_argument("--data", type=Path, default=DATA_FOLDER)
        if figure in (threads, crowding, growth):
            command.add_argument("--library", choices=list(LIBRARIES), default="anyboost")
    options = parser.parse_args()
    options.figure(options)


if __name__ == "__main__":
    main()
