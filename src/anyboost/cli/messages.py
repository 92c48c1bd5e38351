"""What the command tells the user. Their text is shown as text, never as markup or escape codes."""

import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

#: Where warnings go on a worker, whose standard error nobody reads.
held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[object], most: int = 12) -> str:
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(line: str = "") -> None:
    """Print a line of the result."""
    print(printable(line), flush=True)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def note(line: str) -> None:
    """Print a line that is no part of the result."""
    print(printable(line), file=sys.stderr, flush=True)


def warn(line: str) -> None:
    if (held := held_warnings.get()) is None:
        note(f"warning: {line}")
    else:
        held.append(line)
