"""Users' values and counts, worded for messages and escaped for HTML."""

import html
from collections.abc import Iterable, Sequence

_VOID = ("img", "meta")  # elements without content


def printable(text: str) -> str:
    """Return the text on one line, with control characters spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    """Return the value's `repr`, with long text cut short."""
    return repr(value[:57] + "..." if isinstance(value, str) and len(value) > 60 else value)


def listing(values: Iterable[object], most: int = 8) -> str:
    values = list(values)
    shown = ", ".join(map(quoted, values[:most]))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a table's lines, indented."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Markup(str):
    """HTML. Any other string that goes into a `tag` is escaped."""

    __slots__ = ()


def tag(element: str, /, *children: object, **attributes: str) -> Markup:
    """Make an element. An underscore in an attribute's name is a hyphen, or nothing if last."""
    pairs = [f' {n.rstrip("_").replace("_", "-")}="{_escaped(v)}"' for n, v in attributes.items()]
    opening = f"<{element}{''.join(pairs)}>"
    if element in _VOID:
        return Markup(opening)
    ending = "" if element in ("b", "span", "td", "th") else "\n"
    return Markup(f"{opening}{''.join(map(_escaped, children))}</{element}>{ending}")


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value)))
