"""HTML, in which every string is escaped unless it was made here."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any

import anyboost.plot  # noqa: F401  (says how to install Matplotlib)
from anyboost.explain.wording import printable

# The page may load nothing and run nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_VOID = ("img", "meta")
_METADATA = ("Creator", "Date", "Format", "Type")  # left out, so that two runs give the same file


class Markup(str):
    __slots__ = ()


def tag(element: str, /, *children: object, **attributes: str) -> Markup:
    """An underscore in an attribute's name is a hyphen, or nothing at the end."""
    pairs = [f' {n.rstrip("_").replace("_", "-")}="{_escaped(v)}"' for n, v in attributes.items()]
    opening = f"<{element}{''.join(pairs)}>"
    if element in _VOID:
        return Markup(opening)
    ending = "" if element in ("b", "span", "td", "th") else "\n"
    return Markup(f"{opening}{''.join(map(_escaped, children))}</{element}>{ending}")


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value)))


def document(title: str, *body: Markup) -> str:
    sheet = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(sheet)),
    )
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", tag("main", *body)), lang="en")


def section(title: str, *children: Markup) -> Markup:
    return tag("section", tag("h2", title), *children)


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def grid(*children: Markup, kind: str = "halves") -> Markup:
    return tag("div", *children, class_=kind)


def table(
    header: Sequence[str], lines: Iterable[Sequence[object]], kind: str = "figures"
) -> Markup:
    """A line's first cell is its heading. Cells that are markup already must be `td` elements."""
    head = tag("tr", *(tag("th", name, scope="col") for name in header))
    body = [
        tag(
            "tr",
            tag("th", first, scope="row"),
            *(cell if isinstance(cell, Markup) else tag("td", cell) for cell in rest),
        )
        for first, *rest in lines
    ]
    return tag(
        "div", tag("table", tag("thead", head), tag("tbody", *body), class_=kind), class_="wide"
    )


def chart(
    draw: Callable[..., Any], description: str, width: float = 5.6, height: float = 3.4
) -> Markup:
    """An image of what `draw` puts on some axes. Its text is set by the browser, in any script."""
    from matplotlib import figure, style

    picture = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "anyboost", "font.size": 9}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = figure.Figure((width, height), layout="constrained")
        draw(ax=canvas.add_subplot())
        canvas.savefig(picture, format="svg", dpi=170, metadata=dict.fromkeys(_METADATA))
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    return tag("img", src=source, alt=description)
