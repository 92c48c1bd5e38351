"""What the command tells the user. Their text is shown as text, never as markup or escape codes."""

import sys
from collections.abc import Sequence

from anyboost.utils.text import aligned, printable

MOST_TABLE_ROWS = 60


def say(line: str = "") -> None:
    """Print a line of the result."""
    print(printable(line), flush=True)


def say_lines(text: str) -> None:
    for line in text.split("\n"):
        say(line)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    say_lines("\n".join(aligned(rows)))


def note(line: str) -> None:
    """Print a line that is no part of the result."""
    print(printable(line), file=sys.stderr, flush=True)


def warn(message: object) -> None:
    note(f"warning: {message}")
