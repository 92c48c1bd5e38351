"""The work of `anyboost forecast`: reading its files, and saying what the fit found."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.messages import note
from anyboost.data.errors import DataError
from anyboost.data.schema.column import Column
from anyboost.data.sources import arrow
from anyboost.forecast.backtest import COVERAGE
from anyboost.forecast.forecaster import AnyBoostForecaster
from anyboost.forecast.layout import Layout
from anyboost.io.options import ReadOptions
from anyboost.io.reader import ColumnChoices, TableReader, table_of
from anyboost.io.table import open_file
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, listing

_ROLES = {
    "known": "Known ahead",
    "past": "Known only in the past",
    "fixed": "Fixed for a series",
    "unused": "Not used",
}


class Names(NamedTuple):
    """The columns that have a role."""

    target: str
    time: str
    series: Sequence[str]
    past_only: Sequence[str] = ()


@dataclass(frozen=True)
class LongFile:
    """A file's rows, and its own spelling of the names that were asked for."""

    label: str
    table: pa.Table
    lines: Array | None
    names: Names

    @classmethod
    def read(cls, path: str, options: ReadOptions, typed: Names, choices: ColumnChoices) -> Self:
        """Read a file to learn from."""
        with open_file(path, options, [typed.target, typed.time]) as file:
            target = file.position(typed.target, "--target")
            time = file.position(typed.time, "--time")
            series = file.listed(typed.series, "--series")
            past = file.listed(typed.past_only, "--past-only")
            reader, values = TableReader(file, choices), {}
            with file.locating(file.whole()) as batch:
                others = {target, time, *series, *file.listed(choices.ignore, "--ignore")}
                columns: dict[str, Column] = {}
                if any(name and at not in others for at, name in enumerate(file.names)):
                    covariates, columns = reader.read(batch, others, keep_empty=True)
                    values = dict(zip(covariates.column_names, covariates.columns, strict=True))
                is_count = reader.guess_kind(reader.column(batch, time)) == "number"
                kinds = {time: "number" if is_count else "datetime", target: "number"}
                for position, kind in (dict.fromkeys(series, "category") | kinds).items():
                    cells = reader.column(batch, position)
                    if kind == "category":
                        values[cells.name] = reader.new_levels(cells, True)
                    else:
                        values[cells.name] = reader.values(cells, kind)
                    columns[cells.name] = Column(cells.name, spelling=reader.spelling(cells.name))
        spelt = file.names.__getitem__
        names = Names(spelt(target), spelt(time), [*map(spelt, series)], [*map(spelt, past)])
        return cls(file.label, table_of(values, columns), batch.lines, names)

    @classmethod
    def read_as(cls, layout: Layout, path: str, options: ReadOptions) -> Self:
        """Read those of a fitted forecaster's columns that a file has, as they were in training."""
        time = layout.timeline.column
        ids = [Column(name, "category") for name in layout.series]
        trained = layout.target, *(one.column for one in layout.covariates), *ids, time
        with open_file(path, options, [time.name]) as file:
            for column in time, *ids:
                file.position(column.name, "as in training")
            reader, values = TableReader(file, ColumnChoices()), {}
            with file.locating(file.whole()) as batch:
                for name, column in {c.name: c for c in trained if file.find(c.name)}.items():
                    cells = reader.column(batch, file.position(name), column.spelling)
                    if column.has_levels:
                        values[name] = reader.new_levels(cells, name in layout.series)
                    else:
                        values[name] = reader.values(cells, column.kind, column.spelling)
        names = Names(layout.target.name, time.name, layout.series)
        return cls(file.label, pa.table(values), batch.lines, names)

    @property
    def covariates(self) -> list[str]:
        target, time, series, _ = self.names
        return [name for name in self.table.column_names if name not in (target, time, *series)]

    def split(self) -> tuple[Self, Self | None]:
        """Return the rows up to the last time that has a target, and any that come after it."""
        if self.names.target not in self.table.column_names:
            return self, None
        times = self.table[self.names.time]
        if arrow.is_string(times):  # which is how times with offsets are read
            times = times.cast(pa.timestamp("us", "UTC"))
        is_known = pc.invert(self.table[self.names.target].is_null(nan_is_null=True))
        is_later = np.asarray(pc.greater(times, pc.max(times.filter(is_known))).fill_null(False))
        return (self._take(~is_later), self._take(is_later)) if is_later.any() else (self, None)

    def _take(self, rows: Array) -> Self:
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, table=self.table.filter(rows), lines=lines)

    @contextlib.contextmanager
    def locating(self) -> Iterator[pa.Table]:
        """Give an error about the table its place in the file."""
        try:
            yield self.table
        except DataError as error:
            raise error.locate(self.label, 0, self.lines) from None


def fit(
    forecaster: AnyBoostForecaster, past: LongFile, later: LongFile | None, has_future: bool
) -> None:
    """Fit. With no file of the future, the covariates that `later` lacks are past only."""
    target, time, series, past_only = past.names
    if not has_future:
        lacking = (
            name for name in past.covariates if not later or arrow.is_empty(later.table[name])
        )
        past_only = [*dict.fromkeys([*past_only, *lacking])]
    forecaster.set_params(time=time, series=list(series), past_only=list(past_only))
    with past.locating() as table:
        forecaster.fit(table, target)
    fitted = forecaster.fitted
    seasons = " and ".join(map(str, forecaster.seasons_))
    found = f"a season of {seasons} periods" if seasons else "no season"
    count = len(fitted.panel or ())
    note(f"Read {count:,} series, with periods {forecaster.frequency_} apart and {found}")
    for role, words in _ROLES.items():
        if names := [name for name, own in forecaster.covariates_.items() if own == role]:
            is_assumed = role == "past" and not set(names) <= set(past.names.past_only)
            advice = "; give any coming values with --future" * is_assumed
            note(f"{words}: {listing(names, 12)}{advice}")
    backtest = fitted.backtest
    _, forecasts, *columns = backtest
    error, naive, coverage = map(backtest.overall, columns)
    held = "" if np.isnan(coverage) else f"; {COVERAGE:.0%} intervals held {coverage:.0%}"
    note(
        f"Backtest of {counted(int(forecasts.sum()), 'forecast')}: error {error:.5g}, against "
        f"{naive:.5g} for seasonal naive{held}"
    )


def forecast_table(
    forecaster: AnyBoostForecaster,
    history: LongFile | None,
    future: LongFile | None,
    coverage: float,
) -> pa.Table:
    known = [one.name for one in forecaster.fitted.layout.with_role("known")]
    if lacking := [name for name in known if not future or name not in future.covariates]:
        raise ValueError(
            f"a forecast needs the coming values of {listing(lacking, 20)}: give them in a file "
            "with --future, or, if they are not known ahead, fit with --past-only"
        )
    with history.locating() if history else contextlib.nullcontext() as table:
        panel = forecaster.fitted.read_history(table)
    with future.locating() if future else contextlib.nullcontext() as table:
        request = forecaster.fitted.request(table, panel)
    if left := len(panel) - len(np.unique(request.cases.series[request.cases.series >= 0])):
        note(f"Left out {left:,} series, for which there is no row to forecast")
    columns = forecaster.fitted.columns(request, coverage, forecaster.quantile, forecaster.n_jobs)
    found = pa.table(request.labelled(columns))
    time = forecaster.fitted.layout.timeline.column.name
    return found.set_column(found.column_names.index(time), time, _shortest(found[time]))


def _shortest(times: Any) -> Any:
    """Return timestamps without a time of day, or parts of a second, that none of them has."""
    if not pa.types.is_timestamp(times.type):
        return times
    shorter = [pa.timestamp("s", times.type.tz)] + [pa.date32()] * (times.type.tz is None)
    casts = (times.cast(kind, safe=False) for kind in reversed(shorter))
    return next((one for one in casts if one.cast(times.type).equals(times)), times)
