"""What the report's sections share: their subject, and the parts that they are made of."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from matplotlib import figure, style

from anyboost.data.sources.arrow import take_rows
from anyboost.explain.dependence import sample_rows
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array
from anyboost.utils.text import Markup, tag

# The page may load nothing and run nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_METADATA = ("Creator", "Date", "Format", "Type")  # left out, so that two runs give the same file


class Subject(NamedTuple):
    model: Model
    rows: Inputs
    targets: list[str]  # the name of the target's column, or those of many labels
    model_name: str
    data_name: str

    @property
    def target(self) -> str:
        return self.targets[0]

    def predict(self, method: Callable[..., Array]) -> Array:
        """Return what a method of the model gives for the rows."""
        return method(self.rows.X, offset=self.rows.offset)

    def sample(self, most: int) -> Inputs:
        """Return about this many rows at most. In ranking they are whole queries."""
        rows, count, qid = self.rows, len(self.rows.y), self.rows.extra["qid"]
        kept = sample_rows(count, most)
        if qid is not None and count > most:
            names, queries = np.unique(qid, return_inverse=True)
            chosen = sample_rows(len(names), 1 + most * len(names) // count)
            kept = np.flatnonzero(np.isin(queries, chosen))
        parts = rows.X, rows.y, rows.sample_weight, rows.offset, qid
        X, y, weight, offset, qid = (take_rows(values, kept) for values in parts)
        return Inputs(X, y, weight, offset, extra={"qid": qid})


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


def table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "figures") -> Markup:
    """Return a table whose rows start with their headings. Markup cells must be `td` elements."""
    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in header)))
    body = []
    for first, *rest in rows:
        cells = [cell if isinstance(cell, Markup) else tag("td", cell) for cell in rest]
        body.append(tag("tr", tag("th", first, scope="row"), *cells))
    return tag("div", tag("table", head, tag("tbody", *body), class_=kind), class_="wide")


def chart(
    draw: Callable[..., Any], description: str, height: float = 3.4, width: float = 5.6
) -> Markup:
    """Return an image of what `draw` puts on axes. The browser sets its text, in any script."""
    picture = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "anyboost", "font.size": 9}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = figure.Figure((width, height), layout="constrained")
        draw(ax=canvas.add_subplot())
        canvas.savefig(picture, format="svg", dpi=170, metadata=dict.fromkeys(_METADATA))
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    return tag("img", src=source, alt=description)
