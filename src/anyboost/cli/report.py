"""`anyboost report`"""

from pathlib import Path
from typing import Annotated

from anyboost.cli.messages import counted, say
from anyboost.cli.options import Data, FileOptions, Model, flag


def report(
    model: Model,
    data: Data,
    *,
    target: Annotated[
        str | None, flag("COLUMN", "The true values. Default: as in training.", "--target", "-t")
    ] = None,
    output: Annotated[
        str, flag("FILE", "The page to write. Default: report.html.", "--output", "-o")
    ] = "report.html",
    weight: Annotated[str | None, flag("COLUMN", "Row weights. Default: as in training.")] = None,
    offset: Annotated[
        str | None, flag("COLUMN", "Scores to start from. Default: as in training.")
    ] = None,
    qid: Annotated[str | None, flag("COLUMN", "The queries. Default: as in training.")] = None,
    files: FileOptions,
) -> None:
    """Write one self-contained web page: how well a model does on a file, and what it relies on."""
    from anyboost import load
    from anyboost.cli.layout import Roles, layout_of
    from anyboost.cli.model_data import read_model_data
    from anyboost.cli.output import check_output
    from anyboost.cli.page.sections import page
    from anyboost.cli.page.subject import Subject
    from anyboost.formats.atomic import replacing

    if output == "-":
        raise ValueError("--output must name a file, such as report.html")
    check_output(output, [model, data])
    estimator = load(model)
    layout = layout_of(estimator)
    roles = layout.roles_for_scoring(Roles(target=target, weight=weight, offset=offset, qid=qid))
    rows = read_model_data(layout, data, files, roles)
    source = "standard input" if data == "-" else Path(data).name
    text = page(Subject(estimator, layout, rows, str(roles.target), Path(model).name, source))
    with replacing(output) as temporary:
        temporary.write_text(text, "utf-8")
    say(f"Wrote {output}, a report on {counted(len(rows), 'row')}")
