"""What should give a reader pause: the fit's warnings, and rows unlike those of training."""

from anyboost.model.drift import NO_PROFILE, Drift, DriftCheck
from anyboost.report.markup import note, section, table
from anyboost.report.subject import Subject
from anyboost.scoring import Score
from anyboost.utils.markup import Markup, tag
from anyboost.utils.text import counted, listing

_NEARLY_PERFECT, _MOST_LINES = 0.9995, 15


def drift_of(subject: Subject) -> list[Drift] | None:
    """The columns that differ from training; None if the model cannot tell."""
    model = subject.model
    if model.profile is None:
        return None
    check = DriftCheck(model.profile, model.schema, model.ensemble)
    check.add(model.encode(subject.rows.X, to_show=True))
    return [one for one in check.result() if one.finding]


def warnings_section(
    subject: Subject, scores: dict[str, Score], drift: list[Drift] | None
) -> list[Markup]:
    found = [f"{text[0].upper()}{text[1:]}." for text in subject.model.report.warnings if text]
    best = max((scores[name].model for name in ("auc", "r2") if name in scores), default=0)
    if best >= _NEARLY_PERFECT and not found:
        found.append(
            "The score is nearly perfect. Unless the task is that easy, the model was trained on "
            "these rows, or some columns give the target away."
        )
    if subject.model.parameters.get("class_weight") is not None:
        found.append(
            "The model was trained with class weights, which tilt its probabilities. The log loss "
            "and the calibration below count every row alike, so go by its AUC and its errors."
        )
    if names := [one.column for one in drift or () if one.matters]:
        found.append(f"These rows are unlike those of training in {listing(names, 5)}: see below.")
    lines = [tag("p", text, class_="warning") for text in found]
    return [section("Warnings", *lines)] if lines else []


def drift_section(drift: list[Drift] | None) -> Markup:
    title = "These rows against those of training"
    if not drift:
        alike = "No column differs much, or by more than chance would give."
        return section(title, note(alike if drift == [] else f"T{NO_PROFILE[1:]}."))
    lines = [
        [one.column, one.finding, f"{one.difference:.0%}", f"{one.reliance:.1%}"]
        for one in drift[:_MOST_LINES]
    ]
    text = (
        f"{counted(len(drift), 'column')} changed; the worst come first. The difference is the "
        "share of rows that would have to change for the column to look as it did in training."
    )
    header = ["column", "what changed", "difference", "gain"]
    return section(title, note(text), table(header, lines, "drift"))
