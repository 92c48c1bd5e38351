"""Parsing cells of text, one at a time and with the standard library alone.

A batch and a single row use the same parsers. To read something new, extend the `Parser` of the
kind that it comes down to, as `units` extends that of numbers; see docs/extending.md.
"""

from anyboost.data.spelling import durations, times, units, words
from anyboost.data.spelling.base import Hints, Spelling

__all__ = ["PARSERS", "Hints", "Spelling"]

#: By kind of column, in the order in which they are tried on a new column.
PARSERS = {
    "number": units.AMOUNTS,
    "boolean": words.BOOLEANS,
    "datetime": times.DATES,
    "duration": durations.DURATIONS,
}
