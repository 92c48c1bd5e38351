"""Which series, and which time, each row of a long table belongs to."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa

from anyboost.data.errors import DataError, check_unique
from anyboost.data.sources import arrow
from anyboost.data.sources.source import Source, release_memory
from anyboost.forecast.timeline import Timeline, Times
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing, quoted

Key = tuple[str, ...]
_LONGEST_NUMBER = 20  # digits


@dataclass(frozen=True)
class Index:
    """The rows' series and times. Series are numbered in the order of their ids."""

    ids: dict[str, Any]  # by column, an Arrow array with an entry for each series
    series: Array  # each row's number
    time: str
    times: Any  # the distinct ones, as an Arrow array
    places: Array  # each row's, among those

    @classmethod
    def read(cls, source: Source, time: str, series: Sequence[str]) -> Self:
        if not source.rows:
            raise ValueError("the table has no rows")
        ids: dict[str, Any] = {}
        numbers = np.zeros(source.rows, np.int32)
        for name in series:
            values, places = _distinct(source, name, "series")
            texts = texts_of(values)
            ordered = {text: rank for rank, text in enumerate(sorted({*texts}, key=_naturally))}
            ranks = np.array([ordered[text] for text in texts], np.int32)
            values = values.take(np.unique(ranks, return_index=True)[1])
            if ids:
                pairs = pa.array(
                    numbers * np.int64(len(values)) + ranks[places]
                ).dictionary_encode()
                distinct, order = np.unique(pairs.dictionary.to_numpy(), return_inverse=True)
                earlier, own = np.divmod(distinct, len(values))
                ids = {other: ids[other].take(earlier) for other in ids} | {name: values.take(own)}
                numbers = order.astype(np.int32)[pairs.indices.to_numpy()]
            else:
                ids, numbers = {name: values}, ranks[places]
        times, places = _distinct(source, time, "time")
        release_memory()
        return cls(ids, numbers, time, times, places)

    def __len__(self) -> int:
        """Return the number of series."""
        return max(map(len, self.ids.values()), default=1)

    def read_times(self, timeline: Timeline) -> Times:
        """Return the distinct times, which must all be regular."""
        with self.locating():
            times = timeline.read(self.times)
        if (strays := timeline.strays(times)).any():
            self.refuse(
                int(strays[self.places].argmax()),
                f"is irregular, as the periods are {timeline} apart: correct or remove it, or add "
                "up the rows of each period first",
            )
        return times

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        """Make an error about one of the distinct times name the first row that has it."""
        try:
            yield
        except DataError as error:
            if error.row is not None:
                error.row = int((self.places == error.row).argmax())
            raise

    def refuse(self, row: int, problem: str) -> NoReturn:
        """Raise an error that names a row's series and time."""
        raise DataError(
            "{column}, {row}: the time {time}{series} {problem}",
            column=self.time,
            row=row,
            time=str(self.times[int(self.places[row])].as_py()).removesuffix(" 00:00:00"),
            series=f" of the series {name_of(self.ids, self.series[row])}" * bool(self.ids),
            problem=problem,
        )


def position_of(source: Source, name: str, purpose: str) -> int:
    names = [*map(str, source.names or ())]
    if name not in names:
        raise ValueError(
            f"the table has no column {name!r} ({purpose}); it has {listing(names, 12) or 'none'}. "
            "If that is in the index of a pandas frame, pass frame.reset_index()"
        )
    check_unique([one for one in names if one == name], "the table")
    return names.index(name)


def texts_of(values: Any) -> list[Any]:
    """Return each value's text, which is the same in any type, or None if it is missing."""
    texts, places = arrow.to_levels(values)
    return [text and text.strip() for text in map(texts.__getitem__, places.tolist())]


def keys_of(ids: dict[str, Any]) -> list[Key]:
    """Return what identifies each series in any table."""
    return [*zip(*map(texts_of, ids.values()), strict=True)] if ids else [()]


def name_of(ids: dict[str, Any], series: int) -> str:
    return ", ".join(f"{name}={quoted(ids[name][int(series)].as_py())}" for name in ids)


def _distinct(source: Source, name: str, purpose: str) -> tuple[Any, Array]:
    """Return a column's distinct values, and each row's place among them. None may be missing."""
    release_memory()  # which the last column, or reading the table, has left
    column = source.column(position_of(source, name, purpose))
    values = arrow.to_arrow(column, name, as_levels=purpose == "series")
    levels = getattr(values, "dictionary", None)
    # A categorical type may list levels that no row has.
    encoded = (values if levels is None else values.indices).dictionary_encode("encode")
    distinct = encoded.dictionary if levels is None else levels.take(encoded.dictionary)
    places, texts = encoded.indices.to_numpy(), texts_of(distinct)
    if not all(texts):
        row = int(np.array([not text for text in texts])[places].argmax())
        template = "{column}, {row}: the {purpose} is missing; fill in or remove such rows"
        raise DataError(template, column=name, row=row, purpose=purpose)
    return distinct, places


def _naturally(text: str) -> tuple[str, str]:
    """Sort 2 before 10, whether they are numbers or text."""
    return text.zfill(_LONGEST_NUMBER) if text.isdigit() else text, text
