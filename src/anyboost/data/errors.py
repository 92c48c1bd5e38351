"""Errors in the user's data, which carry their column and row as fields."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

from anyboost.utils.text import listing, quoted

_IN_VALIDATION = "in the validation data, "


class DataError(ValueError):
    """A fault at one place in the data. Whoever knows more of that place fills in its fields.

    The message is a `str.format` template. It can name `{column}`, `{row}`, `{value}` and any
    further keyword, which is how users' text must get into it.
    """

    #: The column's name.
    column: str | None = None
    #: The argument of `fit` that holds the value, such as "y", if it is not a column of X.
    argument: str | None = None
    #: The row's position, from 0. With a `file`, the message counts from 1.
    row: int | None = None
    value: Any = None
    in_validation = False
    file: str | None = None
    #: The line of the file, or the row of the sheet, from 1.
    line: int | None = None

    def __init__(self, template: str, **fields: Any) -> None:
        super().__init__(template)
        vars(self).update(fields)

    def locate(self, file: str, first_row: int = 0, lines: Any = None) -> Self:
        """Place the error in a file. Its row is one of a batch, whose rows start on these lines."""
        if self.file is None and self.row is not None:
            self.line = None if lines is None else int(lines[self.row])
            self.row += first_row
        self.file = file
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"args": self.args}

    def __str__(self) -> str:
        words = {
            "column": self.argument if self.column is None else f"column {quoted(self.column)}",
            "row": "the row" if self.row is None else f"row {self.row + bool(self.file)}",
            "value": quoted(self.value),
        }
        message: str = self.args[0].format_map(vars(self) | words)
        if self.file is None:
            return _IN_VALIDATION * self.in_validation + message
        return f"{self.file}{f' (line {self.line})' if self.line else ''}, {message}"


class DataTypeError(DataError, TypeError):
    """A value of a type that no kind of column can hold."""


class CellError(DataError):
    """A cell's text that cannot be read. The advice is for those who read it from a file."""

    def __init__(self, value: Any, problem: str = "", advice: str = "", **fields: Any) -> None:
        super().__init__("{column}, {row}: {value} {problem}" + "; {advice}" * bool(advice))
        self.value, self.problem, self.advice = value, problem, advice
        vars(self).update(fields)

    def for_model(self, kind: str) -> DataError:
        """Return the same error for those who gave the text to a fitted model."""
        template = "{column} held {kind}s in training, but {row} holds {value}, which {problem}"
        return DataError(template + ": convert it", **vars(self), kind=kind)


@contextlib.contextmanager
def in_validation_data() -> Iterator[None]:
    """Make an error say that it is about the validation data."""
    try:
        yield
    except DataError as error:
        error.in_validation = True
        raise
    except ValueError as error:
        raise ValueError(f"{_IN_VALIDATION}{error}") from error


def check_unique(names: Sequence[str], table: str = "X") -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{table} has more than one column named {listing(repeated)}: rename them")
