"""From predicted rows to the tables of an evaluation. The command and the report start here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyboost.data import targets
from anyboost.evaluation import scores, segments
from anyboost.evaluation.against import other_side
from anyboost.evaluation.result import Evaluation
from anyboost.evaluation.scores import Row
from anyboost.evaluation.totals import Output, outputs_of
from anyboost.model.model import Model
from anyboost.model.values import NotSaved
from anyboost.scoring import ScoredRows, with_labels
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.text import counted, quoted

_ALL = "(all)"
Costs = tuple[float, float]  # of a false positive, and of a false negative


def evaluate_scores(
    model: Model, inputs: Inputs, by: dict[str, Any], against: Any, costs: Costs
) -> Evaluation:
    """Evaluate rows that are predicted already: `inputs.X` holds their raw scores."""
    if not (min(costs) >= 0 and 0 < sum(costs) < np.inf):
        raise ValueError(f"the costs of the two errors must be 0 or more, and not both 0: {costs}")
    count, levelled = len(inputs.X), {one.name for one in model.schema.columns if one.has_levels}
    for name, values in by.items():
        if len(values) != count:
            raise ValueError(f"{name} has {len(values):,} rows but X has {count:,}")
    # A figure that the rows cannot give is NaN, and needs no warning of how it came to be so.
    with model.threads() as parallel, np.errstate(all="ignore"):
        rows = with_labels(model, parallel, inputs)
        if model.classes is not None and not model.link.is_multilabel:
            model.class_numbers(inputs.y, count)  # which refuses an unknown label
        kept, exposure = rows.data.numbers(), _exposure(model, inputs)
        if exposure is not None:
            rows = replace(rows, data=replace(rows.data, exposure=exposure[kept]))
        sides = _Sides([rows] if against is None else [rows, other_side(rows, against, count)])
        columns = enumerate(model.schema.columns if model.ensemble.glass_box else ())
        bands = {one.name: model.ensemble.bands_of(at) for at, one in columns if one.is_plain}
        cuts = {
            name: segments.cut(name, one, kept, name in levelled, bands.get(name))
            for name, one in by.items()
        }
        tables = {
            "scores": [*sides.scores()],
            "segments": [*sides.segments(cuts)],
            "lift": [*sides.lift()],
            "double_lift": [*sides.double_lift()],
            "thresholds": [*sides.thresholds(costs)],
        }
    return Evaluation(_description(rows, against, costs), tables)


def _exposure(model: Model, inputs: Inputs) -> Array | None:
    """Return the rows' exposures. Under a log link, an offset alone is their logarithm."""
    offset = targets.as_offset(inputs.offset, len(inputs.X))
    is_logarithm = model.link.takes_exposure and inputs.exposure is None
    if is_logarithm and offset is not None and offset.shape[1] == 1:
        return np.exp(offset[:, 0])
    return targets.as_exposure(inputs.exposure, len(inputs.X))


def _description(rows: ScoredRows, against: Any, costs: Costs) -> str:
    model, classes = rows.model, np.asarray(rows.model.ranked_classes).tolist()
    text = f"Scores on {counted(len(rows.data), 'row')}, with 95% intervals in brackets."
    if rows.data.exposure is None:
        text += " The baseline is the best constant."
    else:
        text += " The baseline is the best constant rate, and means are for one unit of exposure."
    if classes and len(classes) == 2 and not model.link.is_multilabel:
        text += f" The positive class is {quoted(classes[1])}, which is predicted from a"
        text += f" probability of {model.threshold or 0.5:g} on."
    if classes:
        text += " A false positive costs {:g}, and a false negative {:g}.".format(*costs)
    if against is not None:
        text += " A difference is the model's score less the other's."
    if isinstance(loss := model.parameters.get("loss"), NotSaved):
        text += f" The model does not hold its loss, {quoted(loss.description)}, to score by."
    return text


@dataclass(frozen=True)
class _Sides:
    """The same rows as scored by the model, and by any other."""

    sides: list[ScoredRows]

    @lazy
    def _units(self) -> Array:
        return scores.shuffled_units(self.sides)

    @lazy
    def _outputs(self) -> list[tuple[Output, ...]]:
        return [*zip(*map(outputs_of, self.sides), strict=True)]

    @lazy
    def _metrics(self) -> list[list[Any]]:
        """For each side, the model's metrics. A survival model's loss and curves are its own."""
        ours, other = scores.metrics_of(self.sides[0]), self.sides[-1]
        if other.model.task != "survival" or len(self.sides) == 1:
            return [ours] * len(self.sides)
        theirs = scores.metrics_of(other) if other.model.baseline else other.metrics("concordance")
        return [ours, [next((t for t in theirs if t.name == one.name), None) for one in ours]]

    @lazy
    def _overall(self) -> list[Row]:
        return scores.with_intervals(self.sides, self._metrics, self._units)

    def scores(self) -> Iterator[Row]:
        rows, metrics = self.sides[0], self._metrics[0]
        if rows.model.task in ("ranking", "survival"):
            rows.value(rows.usual_metrics()[0])  # which says why, if there is nothing to score
        baselines = scores.baselines(rows, metrics)
        for metric, line, baseline in zip(metrics, self._overall, baselines, strict=True):
            if not np.isnan(line["model"]):
                better = "higher" if metric.higher_is_better else "lower"
                yield {"metric": metric.name} | line | {"baseline": baseline, "better": better}

    def segments(self, cuts: dict[str, tuple[list[str], Array]]) -> Iterator[Row]:
        names = [metric.name for metric in self._metrics[0]]
        # Cox's loss grows with the number of rows, so it cannot compare segments.
        first = names.index("concordance") if "concordance" in names else 0
        shown = [first, *(at for at, name in enumerate(names) if name == "auc")]
        metrics = [[own[at] for at in shown] for own in self._metrics]
        whole = [_ALL], np.zeros(len(self._units), int)
        for by, (levels, groups) in [(_ALL, whole), *cuts.items()]:
            self._check_whole_queries(by, groups)
            columns = [
                self._totals(pair, groups) | pair[0].decisions(groups) for pair in self._outputs
            ]
            for number, level in enumerate(levels):
                kept, figures = groups == number, [self._overall[at] for at in shown]
                if not kept.all():
                    parts = [side.take(kept) for side in self.sides]
                    figures = scores.with_intervals(parts, metrics, self._units[kept])
                row, measured = {"by": by, "segment": level}, {"rows": int(kept.sum())}
                for at, line in zip(shown, figures, strict=True):  # the first is the one compared
                    for column, value in line.items():
                        measured.setdefault(column.replace("model", names[at]), value)
                for of_output in columns or [{}]:
                    yield row | _row(of_output, number) | measured

    def lift(self) -> Iterator[Row]:
        for pair in self._outputs:
            output = pair[0]
            overall = (output.weight * output.actual).sum() / output.amounts.sum()
            for row in self._by_decile(pair, output.key):
                yield row | ({"lift": float(row["actual"] / overall)} if self._is_ratio else {})

    def double_lift(self) -> Iterator[Row]:
        model = self.sides[0].model
        if (
            len(self.sides) > 1
            and model.task not in ("ranking", "survival")
            and not model.quantiles
        ):
            for pair in self._outputs:
                ours, theirs = (np.asarray(output.expected) for output in pair)
                are_positive = min(ours.min(), theirs.min()) > 0
                leads = scores.rates(ours, theirs) if are_positive else ours - theirs
                yield from self._by_decile(pair, leads)

    def thresholds(self, costs: Costs) -> Iterator[Row]:
        if (model := self.sides[0].model).classes is not None:
            for output, *_ in self._outputs:
                columns = self._named(output, output.thresholds(costs, model.weight_ratio or 1))
                yield from (_row(columns, number) for number in range(len(columns["cost"])))

    @lazy
    def _is_ratio(self) -> bool:
        return all(pair[0].actual.min() >= 0 for pair in self._outputs)

    def _named(self, output: Output, columns: Row) -> Row:
        names = np.full(len(next(iter(columns.values()))), output.name)
        return {"output": names} | columns if len(self._outputs) > 1 else columns

    def _totals(self, pair: tuple[Output, ...], groups: Array) -> Row:
        other = pair[1] if len(pair) > 1 else None
        return self._named(pair[0], pair[0].totals(groups, other, self._is_ratio))

    def _by_decile(self, pair: tuple[Output, ...], keys: Array) -> Iterator[Row]:
        deciles, groups = np.unique(pair[0].deciles(keys), return_inverse=True)
        columns = {"decile": deciles + 1} | self._totals(pair, groups)
        return (_row(columns, number) for number in range(len(deciles)))

    def _check_whole_queries(self, by: str, groups: Array) -> None:
        of_unit = np.zeros(self._units.max() + 1, int)
        of_unit[self._units] = groups
        if (of_unit[self._units] != groups).any():
            raise ValueError(f"a ranker is scored on whole queries, but {quoted(by)} varies in one")


def _row(columns: Row, number: int) -> Row:
    return {name: values[number].item() for name, values in columns.items()}
