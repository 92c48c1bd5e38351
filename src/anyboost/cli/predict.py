"""`anyboost predict`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from anyboost.cli.messages import counted, note, quoted
from anyboost.cli.options import Data, FileOptions, Model, flag

if TYPE_CHECKING:
    import pyarrow as pa

    from anyboost.cli.model_data import ModelData
    from anyboost.cli.rows import Rows


def predict(
    model: Model,
    data: Data,
    *,
    output: Annotated[
        str | None,
        flag(
            "FILE",
            "A .csv, .tsv, .gz or .parquet file. Default: standard output.",
            "--output",
            "-o",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, flag("COLUMN", "Copy this column into the output. Repeatable.")
    ] = None,
    rank: Annotated[
        bool, flag(None, "Add each row's rank within its query, from 1.", "--rank")
    ] = False,
    qid: Annotated[
        str | None, flag("COLUMN", "The queries, for --rank. Default: as in training.")
    ] = None,
    offset: Annotated[
        str | None, flag("COLUMN", "Scores to start from. Default: as in training.")
    ] = None,
    files: FileOptions,
) -> None:
    """Write a model's prediction for each row of a file."""
    from anyboost import load
    from anyboost.cli.layout import Roles, layout_of
    from anyboost.cli.model_data import open_model_data
    from anyboost.cli.output import check_output, write_tables

    to_file = output not in (None, "-")
    if output and to_file:
        check_output(output, [model, data])
    estimator = load(model)
    layout = layout_of(estimator)
    rank = rank or qid is not None
    if rank and layout.task == "classification":
        raise ValueError("--rank needs a model that gives one score a row, not a classifier")
    roles = Roles(
        offset=offset or layout.roles.offset,
        qid=(qid or layout.roles.qid or "qid") if rank else None,
    )
    with open_model_data(layout, data, files, roles, keep or ()) as reader:
        count = write_tables(_tables(estimator, reader, rank), output)
    if to_file:
        note(f"Wrote {counted(count, 'prediction')} to {output}")


def _tables(model: Any, reader: "ModelData", rank: bool) -> Iterator["pa.Table"]:
    import pyarrow as pa

    ranks = _ranks(model, reader) if rank else None
    done = 0
    for rows in reader.batches():
        columns = _predictions(model, rows)
        if ranks is not None:
            columns["rank"] = ranks[done : done + len(rows)]
        done += len(rows)
        assert rows.kept is not None
        for name in set(rows.kept.column_names) & set(columns):
            raise ValueError(f"--keep {quoted(name)} would clash with the output's own; rename it")
        yield pa.table(dict(zip(rows.kept.column_names, rows.kept.columns, strict=True)) | columns)


def _predictions(model: Any, rows: "Rows") -> dict[str, Any]:
    import numpy as np

    from anyboost.cli.layout import quantile_levels

    predicted = model.predict(rows.X, **rows.offset_argument())
    if predicted.ndim == 2:
        levels = quantile_levels(model)
        if len(levels) != predicted.shape[1]:
            return {f"prediction_{place}": one for place, one in enumerate(predicted.T, 1)}
        quantiles = {f"quantile_{q:g}": one for q, one in zip(levels, predicted.T, strict=True)}
        return {"prediction": predicted[:, np.abs(levels - 0.5).argmin()]} | quantiles
    columns = {"prediction": predicted}
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(rows.X, **rows.offset_argument())
        for label, column in zip(model.classes_, probabilities.T, strict=True):
            name = str(label).lower() if isinstance(label, bool | np.bool_) else label
            columns[f"probability_{name}"] = column
    return columns


def _ranks(model: Any, reader: "ModelData") -> Any:
    """A query's rows may be anywhere in the file, so this takes a pass of its own."""
    import numpy as np

    numbers: dict[str, int] = {}
    scores, queries = [], []
    for rows in reader.batches():
        scores.append(_predictions(model, rows)["prediction"])
        queries.append(np.array([numbers.setdefault(one, len(numbers)) for one in rows.qid]))
    query = np.concatenate(queries)
    order = np.lexsort((-np.concatenate(scores), query))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(query[order], query[order]) + 1
    return ranks
