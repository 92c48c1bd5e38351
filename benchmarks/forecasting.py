"""The forecaster's accuracy, coverage and time on public panels, and how it scales.

    python benchmarks/forecasting.py [PANEL ...]    against seasonal naive, mlforecast and AutoETS
    python benchmarks/forecasting.py --scale        on simulated daily series of five years

The peers need `pip install statsforecast mlforecast`, which holds pandas back, so they are not in
the `benchmark` extra.
"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import anyboost

DATA_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"


class Panel(NamedTuple):
    series: list[str]
    time: str
    horizon: int
    season: int
    frequency: str
    chronos: float | None = None  # its published MASE, on the panel's own split


PANELS = {
    "m4_hourly": Panel(["series"], "timestamp", 48, 24, "h", 0.788),
    "m3_monthly": Panel(["series"], "timestamp", 18, 12, "MS", 0.851),
    "car_parts": Panel(["series"], "timestamp", 12, 12, "MS", 0.836),
    "orange_juice": Panel(["store", "brand"], "timestamp", 8, 52, "W-THU"),
    "walmart_sales": Panel(["Store", "Dept"], "Date", 13, 52, "W-FRI"),
}
ORIGINS = 4  # one horizon apart, for a panel with no published split
DAYS = 1826


def splits(table: pd.DataFrame, panel: Panel) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Return the history and the later rows at each origin, the latest first."""
    part, times = table.pop("split"), table[panel.time]
    if panel.chronos:
        return [(table[part == "train"], table[part == "test"])]
    ends, found = np.sort(times.unique())[:: -panel.horizon], []
    for end, origin in itertools.pairwise(ends[: ORIGINS + 1]):
        past = table[times <= origin]
        later = table[(times > origin) & (times <= end)]
        found.append((past, later.merge(past[panel.series].drop_duplicates())))
    return found


class Problem:
    """One origin, with the series numbered and laid on a full grid, as the peers need them."""

    def __init__(self, past: pd.DataFrame, later: pd.DataFrame, panel: Panel) -> None:
        self.panel, self.past, self.later = panel, past, later
        rows = pd.concat([past, later.assign(target=np.nan)], ignore_index=True)
        rows = rows.rename(columns={panel.time: "ds", "target": "y"})
        rows["unique_id"] = rows.groupby(panel.series).ngroup()
        self.wanted = pd.MultiIndex.from_frame(rows[["unique_id", "ds"]][len(past) :])
        self.series = self.wanted.get_level_values(0).to_numpy()
        times = pd.date_range(rows["ds"].min(), rows["ds"].max(), freq=panel.frequency)
        grid = pd.MultiIndex.from_product([range(rows["unique_id"].max() + 1), times])
        full = rows.set_index(["unique_id", "ds"]).reindex(grid.set_names(["unique_id", "ds"]))
        self.history = full["y"].unstack()
        full = full.groupby("unique_id").ffill().dropna(subset="y").reset_index()
        ends = rows[: len(past)].groupby("unique_id")["ds"].max()
        is_past = full["ds"] <= (full["unique_id"].map(ends) if panel.chronos else ends.max())
        self.filled, self.coming = full[is_past], full[~is_past]

    def scores(self, forecasts: np.ndarray) -> tuple[float, float]:
        """Return the MASE and the mean absolute error."""
        errors = pd.Series(np.abs(forecasts - self.later["target"].to_numpy()))
        scales = self.history.diff(self.panel.season, axis=1).abs().mean(axis=1).replace(0, np.nan)
        return (errors.groupby(self.series).mean() / scales).mean(), errors.mean()

    def seasonal_naive(self) -> np.ndarray:
        """Repeat the latest value at that point of the season, or else the latest of all."""
        values, season = self.history.to_numpy().copy(), self.panel.season
        for column in range(season, values.shape[1]):
            is_unknown = np.isnan(values[:, column])
            values[is_unknown, column] = values[is_unknown, column - season]
        values = np.where(np.isnan(values), self.history.ffill(axis=1), values)
        return values[self.series, self.history.columns.get_indexer(self.later[self.panel.time])]

    def mlforecast(self, scaled: bool) -> np.ndarray:
        """Use default LightGBM on lags, rolling means, the week and all the covariates."""
        from lightgbm import LGBMRegressor
        from mlforecast import MLForecast
        from mlforecast.lag_transforms import RollingMean
        from mlforecast.target_transforms import LocalStandardScaler

        fixed = list(self.filled.select_dtypes(exclude=["number", "datetime"]))
        model = MLForecast(
            LGBMRegressor(verbose=-1),
            freq=self.panel.frequency,
            lags=[1, 2, 3, 4, self.panel.season],
            lag_transforms={1: [RollingMean(4), RollingMean(13)]},
            date_features=["week"],
            target_transforms=[LocalStandardScaler()] if scaled else None,
        )
        past = self.filled.astype(dict.fromkeys(fixed, "category"))
        model.fit(past, static_features=fixed, dropna=False)
        found = model.predict(self.panel.horizon, X_df=self.coming.drop(columns=["y", *fixed]))
        return found.set_index(["unique_id", "ds"]).iloc[:, 0].reindex(self.wanted).to_numpy()

    def auto_ets_seconds(self) -> float:
        from statsforecast import StatsForecast
        from statsforecast.models import AutoETS, Naive

        panel, started = self.panel, time.perf_counter()
        models = [AutoETS(season_length=panel.season)]
        model = StatsForecast(models, panel.frequency, n_jobs=-1, fallback_model=Naive())
        model.forecast(panel.horizon, self.filled[["unique_id", "ds", "y"]])
        return time.perf_counter() - started

    def coverage(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return whether each value was in its interval, with its quarter by size and its third."""
        actual, times = self.later["target"], self.later[self.panel.time]
        sizes = self.history.abs().mean(axis=1).rank(method="first", pct=True).to_numpy()
        first = times.groupby(self.series).transform("min") if self.panel.chronos else times.min()
        place = self.history.columns.get_indexer
        steps = place(times) - place(pd.Series(first, times.index))
        found = {
            "inside": actual.between(table["lower"], table["upper"]),
            "above": actual > table["upper"],
            "quarter": np.ceil(4 * sizes[self.series]),
            "third": 3 * steps // self.panel.horizon,
        }
        return pd.DataFrame(found)[actual.notna()]


def compare(name: str, folder: Path, has_peers: bool) -> None:
    panel, rows, covered = PANELS[name], [], []
    for origin, pair in enumerate(splits(pd.read_parquet(folder / f"{name}.parquet"), panel)):
        problem, started = Problem(*pair, panel), time.perf_counter()
        forecaster = anyboost.AnyBoostForecaster(
            horizon=panel.horizon, time=panel.time, series=panel.series
        )
        table = forecaster.fit(problem.past, "target").forecast(
            problem.later.drop(columns="target")
        )
        seconds = time.perf_counter() - started
        if has_peers and not origin:
            peer = problem.auto_ets_seconds()
            print(
                f"{name}: {seconds:.1f} s, which is {seconds / peer:.2f} of AutoETS's {peer:.0f} s"
            )
        found = {"anyboost": table["prediction"].to_numpy(), "naive": problem.seasonal_naive()}
        if has_peers and not panel.chronos:
            found |= {"mlforecast": problem.mlforecast(False), "scaled": problem.mlforecast(True)}
        scores = {method: problem.scores(forecasts) for method, forecasts in found.items()}
        rows.append(pd.DataFrame(scores, ["MASE", "MAE"]).stack())
        covered.append(problem.coverage(table))
        rows[-1]["80%", "held"] = covered[-1]["inside"].mean()
    results = pd.DataFrame(rows)
    if len(rows) > 1:
        results.loc["mean"] = results.mean()
    print(results.round(3).to_string())
    if panel.chronos:
        print(f"Over Chronos: {results['MASE', 'anyboost'][0] / panel.chronos:.3f}")
    held = pd.concat(covered)
    for group in "quarter", "third":
        print(f"Coverage by {group}:", *held.groupby(group)["inside"].mean().round(2))
    print(f"Above the interval: {held['above'].mean():.3f}\n", flush=True)


def write_simulated(path: Path, series: int) -> None:
    """Write daily counts with a week, a year and a wandering level."""
    rng, day = np.random.default_rng(0), np.arange(DAYS)
    schema = pa.schema({"item": pa.string(), "day": pa.timestamp("us"), "units": pa.float64()})
    with pq.ParquetWriter(path, schema) as writer:
        for first in range(0, series, 500):
            logs = rng.normal(2, 1.5, (500, 1)) + rng.normal(0, 0.01, (500, DAYS)).cumsum(axis=1)
            logs += rng.normal(0, 0.2, (500, 7))[:, day % 7]
            logs += 0.3 * np.sin(day * 2 * np.pi / 365.25 + rng.uniform(0, 6, (500, 1)))
            items = np.repeat([f"item{first + number}" for number in range(500)], DAYS)
            days = np.tile(np.datetime64("2020-01-01") + day, 500).astype("M8[us]")
            writer.write_table(pa.table([items, days, rng.poisson(np.exp(logs)).ravel()], schema))


def fit_simulated(path: Path, series: int, as_frame: bool) -> None:
    table, started = pd.read_parquet(path) if as_frame else path, time.perf_counter()
    forecaster = anyboost.AnyBoostForecaster(horizon=28, time="day", series="item")
    forecaster.fit(table, "units").forecast()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds, source = time.perf_counter() - started, "pandas" if as_frame else "Parquet"
    print(f"{series:,} series from {source}: {seconds:.0f} s, and {peak:.2f} GB in all", flush=True)


def scale() -> None:
    """Fit each size in a process of its own, whose peak of memory includes any frame."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sales.parquet"
        for series in 7500, 15_000, 30_000:
            write_simulated(path, series)
            for as_frame in False, True:
                arguments = path, series, as_frame
                process = multiprocessing.get_context("spawn").Process(
                    None, fit_simulated, args=arguments
                )
                process.start()
                process.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panels", nargs="*", default=list(PANELS), metavar="PANEL")
    parser.add_argument("--data", type=Path, default=DATA_FOLDER, help="folder of Parquet files")
    parser.add_argument("--scale", action="store_true", help="measure time and memory by size")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.scale:
        scale()
    else:
        for name in options.panels:
            compare(name, options.data, not options.alone)
