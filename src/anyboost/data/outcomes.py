"""Survival targets, each read as the interval of time in which its event happened.

An observed event has equal bounds. A right-censored row's upper bound is infinite, and a
left-censored row's lower bound is zero. If some rows come under watch late, a third column holds
each row's entry: the row is at risk only after it. An entry of zero includes time zero.
"""

import re
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data import targets
from anyboost.data.sources.source import read
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

RIGHT_CENSORED, BOUNDED = ("time", "event"), ("lower", "upper")
STOP_NAMES, ENTRY_NAMES = ("stop", "tstop"), ("entry", "start", "tstart")
_FORMS = (
    "y must be a table with the columns 'time' and 'event', or 'lower' and 'upper', with or "
    "without an 'entry'; or scikit-survival's record array"
)
_NO_EVENT = (
    r"(is|was|has)?(right|still)?(censored|cnsr|alive|living|survived|survivor|ongoing|running)"
    r"(flag)?"
)
_EVENT = r"(is|was)?(un|not|non)censored"
# Published tables use `cens` and `censor` in both senses.
_EITHER_SENSE = (
    r"censor|\b(cens|alive|surviv|living|ongoing|active|retain|stay|still|lost|withdr|suspen)"
    r"|free\b|\b(no|not|non)\b"
)


class Outcomes(NamedTuple):
    """The columns of a survival target, as they were given."""

    cells: Array  # (rows, 2), or (rows, 3) with an entry
    names: tuple[str, ...]  # `RIGHT_CENSORED`, `BOUNDED` or time and "censored"; then the entry's

    @classmethod
    def find(cls, y: Any) -> Self:
        try:
            source = read(y)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{_FORMS}, with two values for each row") from error
        names = [*map(str, source.names or RIGHT_CENSORED * (source.width == 2))]
        columns = {name: source.values(place) for place, name in enumerate(names)}
        entries = [name for name in columns if name.lower() in ENTRY_NAMES]
        pair = _outcome_pair({n: column for n, column in columns.items() if n not in entries})
        if pair is None or len(entries) > 1:
            raise ValueError(f"{_FORMS}; it has {listing(names) or f'{source.width} columns'}")
        if unread := [name for name in names if name not in (*pair, *entries)]:
            warn_only(
                f"y has the further columns {listing(unread)}, which are not read: call the time "
                "from which a row is at risk 'entry', give a subject's id as groups, and drop "
                "the rest"
            )
        if entries and re.search("duration|length|tenure", pair[0].lower()):
            raise ValueError(
                f"y's {pair[0]!r} may count from {entries[0]!r}, or from the same origin: give the "
                "time at which each row ends, counted from that origin, as 'stop'"
            )
        for name in (*pair, *entries):
            if columns[name].dtype.kind in "mM":
                raise ValueError(
                    f"y's {name!r} holds dates or durations: convert them to numbers, such as days"
                )
        form = BOUNDED if pair[1].lower() == "upper" else ("time", _flag_sense(pair[1], y))
        chosen = [columns[name] for name in (*pair, *entries)]
        are_numbers = all(column.dtype.kind in "biuf" for column in chosen)
        return cls(np.stack(chosen, 1, dtype=float if are_numbers else object), (*form, *entries))

    def intervals(self, rows: Array | None = None) -> Array:
        """Return each row's lower and upper bound, and its entry if any row enters late.

        See `targets.reject` for `rows`.
        """
        lower, upper = self._bounds(rows)
        entry = _times(self.cells[:, 2], self.names[2], rows) if self.names[2:] else np.zeros(0)
        if not entry.any():
            return np.stack([lower, upper], axis=1)
        is_late = np.where(upper < np.inf, (upper <= entry) & (entry > 0), lower < entry)
        advice = "a row must enter before its time, and both count from the same origin"
        targets.reject(is_late, entry, self.names[2], advice, rows)
        return np.stack([np.maximum(lower, entry), upper, entry], axis=1)

    def _bounds(self, rows: Array | None) -> tuple[Array, Array]:
        first, second = self.cells.T[:2]
        if self.names[:2] == BOUNDED:
            lower, upper = _times(first, "lower", rows, 0.0), _times(second, "upper", rows, np.inf)
            advice = "the lower bound is missing too; give one of them, or drop the row"
            is_blank = targets.missing_entries(first) & targets.missing_entries(second)
            targets.reject(is_blank, second, "upper", advice, rows)
            targets.reject(upper < lower, upper, "upper", "that is below the lower bound", rows)
            return lower, upper
        time, flag = _times(first, "time", rows), self.names[1]
        event, other = ("1 or True", "0 or False")[:: 1 if flag == "event" else -1]
        advice = f"it must be {event} if the event happened, and {other} if the row is censored"
        targets.reject(targets.missing_entries(second), second, flag, advice, rows)
        targets.reject((second != 0) & (second != 1), second, flag, advice, rows)
        return time, np.where(second == (flag == "event"), time, np.inf)


def _outcome_pair(columns: dict[str, Array]) -> tuple[str, str] | None:
    """Return the names of the time and its flag, or of the two bounds; None if they are unclear."""

    def named(*choices: str) -> list[str]:
        return [name for name in columns if name.lower() in choices]

    # scikit-survival allows any names, since only the event is True or False.
    flags = named("event") or [name for name in columns if flag_meaning(name) == "censored"]
    if not flags and len(columns) == 2:
        flags = [name for name, column in columns.items() if column.dtype == bool]
    times = named(*STOP_NAMES) or named("time") or [name for name in columns if name not in flags]
    bounds = named("lower"), named("upper")
    if all(bounds):
        times, flags = ([], []) if named("time") and named("event") else bounds
    return (times[0], flags[0]) if len(times) == len(flags) == 1 else None


def flag_meaning(name: str) -> str | None:
    """Return what a true flag of this name marks: "event", "censored", or None if it is unclear."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if re.fullmatch(_NO_EVENT, "".join(words)):
        return "censored"
    is_clear = re.fullmatch(_EVENT, "".join(words)) or not re.search(_EITHER_SENSE, " ".join(words))
    return "event" if is_clear else None


def _flag_sense(name: str, y: Any) -> str:
    if meaning := flag_meaning(name):
        return meaning
    doubt = (
        f"y's {name!r} may mark the rows that had the event, or those that did not: rename it "
        "'event' or 'censored'"
    )
    if not isinstance(y, np.ndarray):
        raise ValueError(doubt)
    warn_only(f"{doubt}. It is taken for the event, as in scikit-survival")
    return "event"


def _times(cells: Array, name: str, rows: Array | None, open_end: float | None = None) -> Array:
    """Read times. A missing bound, or one infinite in its own direction, becomes `open_end`."""
    is_open = np.zeros(len(cells), bool)
    if open_end is not None:
        is_open = targets.missing_entries(cells)
        is_open[~is_open] = cells[~is_open] == (open_end or -np.inf)
    times = targets.as_numbers(np.where(is_open, 0, cells), name, rows)
    targets.reject(times < 0, times, name, "times count from the start, at zero", rows)
    return np.where(is_open, open_end or 0.0, times)


def as_intervals(y: Any, rows: int | None = None) -> Array:
    """Return the bounds of any survival target, which must have so many rows if that is given."""
    bounds = Outcomes.find(y).intervals()
    if rows is not None and len(bounds) != rows:
        raise ValueError(f"y has {len(bounds):,} rows but the predictions have {rows:,}")
    return bounds


def entries_of(bounds: Array) -> Array:
    """Return the time after which each row is at risk: minus infinity, unless it enters late."""
    entries = bounds[:, 2:].sum(axis=1)
    return np.where(entries > 0, entries, -np.inf)


def as_records(bounds: Array) -> Array:
    """Return the bounds as a record array, which is itself a survival target."""
    names = (*BOUNDED, "entry")[: bounds.shape[1]]
    return np.rec.fromarrays([*bounds.T], [(name, float) for name in names])


def is_bracketed(bounds: Array) -> Array:
    """Return which rows are left- or interval-censored."""
    return (bounds[:, 0] < bounds[:, 1]) & (bounds[:, 1] < np.inf)


def as_times(times: Any) -> Array:
    """Return the times at which to read survival curves."""
    cells = np.atleast_1d(times)
    if cells.ndim != 1 or not len(cells):
        raise ValueError(f"times must be a number or a list of them; its shape is {cells.shape}")
    return _times(cells, "times", None)
