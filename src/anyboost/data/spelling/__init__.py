"""Parsing cells of text, one at a time and with the standard library alone.

A batch and a single row use the same parsers. To read something new, wrap the `Parser` of the
kind that it comes down to; see docs/extending.md.
"""

from anyboost.data.spelling import numbers, times, words
from anyboost.data.spelling.base import Spelling as Spelling

#: By kind of column, in the order in which they are tried on a new column.
PARSERS = {
    "number": numbers.NUMBERS,
    "boolean": words.BOOLEANS,
    "datetime": times.DATES,
    "duration": times.DURATIONS,
}
