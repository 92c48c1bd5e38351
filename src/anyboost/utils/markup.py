"""HTML, in which every string is escaped unless it was made here."""

import html

from anyboost.utils.text import printable

_VOID = ("img", "meta")


class Markup(str):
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
