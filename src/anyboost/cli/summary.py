"""What `train` tells the user about their file and their model."""

from typing import Any

from anyboost.cli.cells.column import Reading
from anyboost.cli.cells.dates import ISO
from anyboost.cli.messages import counted, listing, say, say_table, warn
from anyboost.cli.training_data import TrainingData
from anyboost.metrics.registry import find_measures

_MOST_LINES = 60


def say_how_it_was_read(training: TrainingData) -> None:
    layout, rows = training.layout, training.rows
    say(f"Task: {layout.task} ({training.reason}); --task chooses another")
    if layout.classes is not None:
        say(f"Classes: {listing(layout.classes)}")
    queries = f", in {count:,} queries" if (count := rows.queries()) else ""
    say(f"Read {counted(len(rows), 'row')} of {counted(len(layout.features), 'feature')}{queries}:")
    lines = [[name, role, ""] for role, name in layout.roles.named().items()]
    lines += [[name, "left out", why] for name, why in training.left_out.items()]
    if (missing := rows.missing()) is None:
        return say_table([*lines, ["all others", "number", ""]])
    features = [
        [name, reading.kind, _details(missing.get(name, 0), reading, layout.levels.get(name))]
        for name, reading in layout.features.items()
    ]
    if len(features) > _MOST_LINES:
        # Plain numbers are the one reading that cannot surprise.
        plain = sum(map(_is_plain, layout.features.values()))
        features = [line for line in features if not _is_plain(layout.features[line[0]])]
        features += [[counted(plain, "other"), "number", ""]] * bool(plain)
    say_table(features + lines)


def _is_plain(reading: Reading) -> bool:
    return reading.kind == "number" and reading.decimal != "," and not reading.symbol


def spelling_of(reading: Reading) -> list[str]:
    """What is unusual in how a column is written."""
    details = [
        reading.decimal == "," and "decimal commas",
        reading.symbol and ("per cent, as fractions" if reading.symbol == "%" else reading.symbol),
        reading.date_format != ISO and reading.date_format,
    ]
    return [detail for detail in details if detail]


def _details(missing: int, reading: Reading, levels: tuple[str, ...] | None) -> str:
    details = [
        levels is not None and counted(len(levels), "level"),
        *spelling_of(reading),
        missing and f"{missing:,} missing",
    ]
    return ", ".join(detail for detail in details if detail)


def say_scores(model: Any, scores: dict[str, Any] | None, valid: str | None) -> None:
    if scores is None:
        return say("No validation score: there are too few rows to hold some out")
    metric, own, baseline = scores["metric"], scores["model"], scores["baseline"]
    where = f"on {valid}" if valid else "on held-out rows"
    say(f"Validation {metric} {where}: {own:.5g} (constant baseline: {baseline:.5g})")
    measure = find_measures(model.eval_metric or model._loss().metric, model._task)[0]
    if own <= baseline if measure.higher_is_better else own >= baseline:
        warn("the model does no better than a constant")
