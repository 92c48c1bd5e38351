"""Offsets from UTC, and how one float holds both a moment and the offset that it was written in.

Gaps and trends need the moment, and the calendar needs the local clock. So in a column whose rows
have their own offsets, the moment is cut to 1/1024 of a second, and the next eight bits hold the
offset in quarters of an hour. The same arithmetic serves a float, an array and an ONNX graph.
"""

import bisect
import datetime
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anyboost.utils.arrays import Array

DAY = 86_400
Number = Any  # a float, an array of them, or a `calendar.Symbol`
Floor = Callable[[Number], Number]

_TICKS, _CODES, _QUARTER = 1024, 256, 900
_ZONE_YEARS = 100  # from 1970


def with_offset(moment: Number, offset: Number, floor: Floor = np.floor) -> Number:
    """Return a moment with an offset in its last bits. Both are given in seconds."""
    turns = floor(offset / _QUARTER + 0.5) / _CODES
    return (floor(moment * _TICKS) + (turns - floor(turns))) / _TICKS


def offset_in(time: Number, floor: Floor = np.floor) -> Number:
    """Return the offset, in seconds, that `with_offset` put in a time."""
    ticks = time * _TICKS
    return (ticks - floor(ticks + 0.5)) * (_CODES * _QUARTER)


@functools.cache
def zone_changes(name: str) -> tuple[Array, Array]:
    """Return when a zone's clocks change, and its offset from UTC before and after each."""
    import pyarrow as pa

    zone = pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo

    def offset(time: int) -> float:
        ahead = datetime.datetime.fromtimestamp(time, zone).utcoffset()
        return ahead.total_seconds() if ahead else 0.0

    changes, offsets = [], [offset(DAY)]
    for late in range(DAY, _ZONE_YEARS * 365 * DAY, 7 * DAY):
        if offset(late) != offsets[-1]:
            week = range(late - 7 * DAY, late + 1)
            first = bisect.bisect_left(week, True, key=lambda time: offset(time) != offsets[-1])
            changes.append(week[first])
            offsets.append(offset(late))
    return np.array(changes, float), np.array(offsets)
