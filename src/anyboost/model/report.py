"""What a fit reports beside the model, and how a notebook shows it without scripts or plots."""

from dataclasses import dataclass, field, fields
from typing import Any, NotRequired, Self, TypedDict

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.explain.wording import number_text
from anyboost.model.profile import top_columns
from anyboost.utils.text import Markup, counted, tag

WEIGHTS = "member_weights_"  # among a report's details
#: The members whose names are not plain words.
_MEMBERS = {
    "standard": "boosted trees",
    "splines": "additive splines",
    "forest": "a random forest",
    "network": "neural networks",
    "linear leaves": "trees with linear leaves",
    "pairs": "trees on pairs of numbers",
    "directions": "trees on sums of numbers",
}
_TOP, _POINTS = 8, 120
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 300, 160, 62, 22
# Styles are inline, and text inherits its colour, so that a dark theme and an untrusted page work.
_BLUE, _FAINT = "#3b82c4", "opacity:.7"
_BOX = "border:1px solid #8885;border-radius:6px;padding:10px 14px;max-width:680px;font-size:13px"
_WARNING = "margin:8px 0;padding:6px 10px;border-left:3px solid #e07b26;background:#e07b2622"
_ELLIPSIS = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"

#: Each round's score, by validation set and metric.
History = dict[str, dict[str, list[float]]]


class ValidationScores(TypedDict):
    metric: str
    model: float
    baseline: float  # of the best constant
    further: NotRequired[dict[str, float]]  # the model's AUC or R², if the command trained it
    rows: NotRequired[str]  # "latest", if those were held out


@dataclass(frozen=True)
class FitReport:
    """The results of a fit. An estimator shows each as an attribute that ends in an underscore."""

    best_iteration: int
    evals_result: History
    validation_scores: ValidationScores | None = None
    chosen_params: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # of one method, such as `errors_`

    @property
    def has_curves(self) -> bool:
        return any(any(curves.values()) for curves in self.evals_result.values())

    @property
    def blend_in_words(self) -> str:
        """A sentence that says what a blend is made of, or nothing if the model is not one."""
        weights = self.details.get(WEIGHTS, {})
        ranked = sorted(weights, key=lambda name: -weights[name])
        shares = [f"{_MEMBERS.get(name, name)} ({weights[name]:.0%})" for name in ranked]
        return (
            f"The model is a blend of {', '.join(shares[:-1])} and {shares[-1]}."
            if shares[1:]
            else ""
        )

    def is_of_search(self, fitted_rounds: int) -> bool:
        """Return whether the curves are of a search, and not of a model with so many rounds."""
        return "n_estimators" in self.chosen_params and fitted_rounds != self.best_iteration

    def attributes(self) -> dict[str, Any]:
        shared = {f"{name}_": value for name, value in vars(self).items() if name != "details"}
        return shared | self.details

    @classmethod
    def from_attributes(cls, attributes: dict[str, Any]) -> Self:
        details = dict(attributes)
        names = [one.name for one in fields(cls) if f"{one.name}_" in details]
        return cls(**{name: details.pop(f"{name}_") for name in names}, details=details)


def to_html(title: str, names: list[str], ensemble: Ensemble, report: FitReport) -> str:
    size = f"{ensemble.size_in_words} on {counted(len(names), 'column')}"
    panels = _learning_curve(report, len(ensemble)), _top_columns(names, ensemble)
    return str(
        tag(
            "div",
            tag("div", tag("b", title), tag("span", f" · {size}", style=_FAINT)),
            tag("div", report.blend_in_words),
            *(tag("div", text, style=_WARNING) for text in report.warnings),
            tag("div", *_scores(report), style="margin:6px 0"),
            tag("div", *panels, style="display:flex;flex-wrap:wrap;gap:6px 28px"),
            style=f"{_BOX};line-height:1.45;overflow-wrap:anywhere",
        )
    )


def _scores(report: FitReport) -> list[object]:
    if (scores := report.validation_scores) is None:
        return ["No validation score: give X_val and y_val, or use anyboost.cross_validate."]
    rows = "the latest rows" if scores.get("rows") == "latest" else "validation rows"
    score, constant = (number_text(value) for value in (scores["model"], scores["baseline"]))
    return [f"{scores['metric']} on {rows}: ", tag("b", score), f" (a constant: {constant})"]


def _panel(heading: str, *children: Markup) -> Markup:
    style = f"flex:1 1 {_WIDTH}px;min-width:0"
    return tag("div", tag("div", heading, style=_FAINT), *children, style=style)


def _top_columns(names: list[str], ensemble: Ensemble) -> Markup:
    shares, cells = top_columns(ensemble, _TOP), []
    for position, share in shares.items():
        name = names[position]
        bar = f"height:10px;background:{_BLUE};width:{share / max(shares.values()):.1%}"
        cells += [
            tag("div", name, title=name, style=_ELLIPSIS),
            tag("div", style=bar),
            tag("div", f"{share:.1%}", style="text-align:right"),
        ]
    style = "display:grid;grid-template-columns:fit-content(50%) 1fr auto;gap:2px 8px"
    bars = tag("div", *cells, style=f"{style};align-items:center")
    return _panel("Top columns, by share of the gain", bars) if cells else Markup()


def _learning_curve(report: FitReport, fitted_rounds: int) -> Markup:
    if (scores := report.validation_scores) is None or not report.evals_result:
        return Markup()
    curve = np.array([*report.evals_result.values()][-1].get(scores["metric"], []))
    if len(curve) < 2 or not np.isfinite([*curve, scores["baseline"]]).all():
        return Markup()
    ends = min(curve.min(), scores["baseline"]), max(curve.max(), scores["baseline"])
    right, bottom = _WIDTH - 6, _HEIGHT - _BOTTOM

    def height(score: float) -> str:
        return f"{np.interp(score, ends, [bottom - 4, 14]):.1f}"

    def label(text: str, x: float, y: object, anchor: str) -> Markup:
        return tag("text", text, x=str(x), y=str(y), text_anchor=anchor, dy="0.35em")

    def line(points: str, **style: str) -> Markup:
        return tag("polyline", points=points, fill="none", **style)

    rounds = np.unique(np.linspace(0, 1, _POINTS) ** 2 * (len(curve) - 1) // 1).astype(int)
    places = np.interp(rounds, [0, len(curve) - 1], [_LEFT, right])
    points = " ".join(f"{x:.1f},{height(y)}" for x, y in zip(places, curve[rounds], strict=True))
    level = height(scores["baseline"])
    picture = tag(
        "svg",
        line(f"{_LEFT},6 {_LEFT},{bottom} {right},{bottom}", stroke="#888"),
        line(f"{_LEFT},{level} {right},{level}", stroke="#888", stroke_dasharray="4 3"),
        line(points, stroke=_BLUE, stroke_width="2"),
        label("a constant", right, float(level) - 8, "end"),
        *(label(number_text(end, 3), _LEFT - 5, height(end), "end") for end in ends),
        label("1", _LEFT, bottom + 12, "start"),
        label("round", (_LEFT + right) / 2, bottom + 12, "middle"),
        label(f"{len(curve):,}", right, bottom + 12, "end"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="Score by round",
        style=f"width:100%;max-width:{_WIDTH + 30}px;font-size:11px;fill:currentColor",
    )
    of = " of the search" * report.is_of_search(fitted_rounds)
    of += ", for the boosted trees" * bool(report.blend_in_words)
    return _panel(f"Learning curve{of}", picture)
