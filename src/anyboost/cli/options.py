"""Flags that several commands share. Like everything that `--help` loads, it imports little."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any

import typer

from anyboost.io.options import ReadOptions

_FILE_KINDS = (
    "A CSV, TSV, Parquet, xlsx or svmlight file, a Parquet folder, or - for standard input."
)
Data = Annotated[str, typer.Argument(metavar="DATA", help=_FILE_KINDS)]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")]


def flag(metavar: str, help: str, *names: str, default: Any = None, panel: Any = None) -> Any:
    """An option that takes a value. It is named after its parameter, unless `names` are given."""
    return typer.Option(
        default, *names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False
    )


def switch(help: str, *names: str, panel: str | None = None) -> Any:
    return flag(" ", help, *names, default=False, panel=panel)


def column_flag(help: str) -> Any:
    return flag("COLUMN", help, panel="Columns")


def output_flag(help: str, default: str) -> Any:
    return flag("FILE", help, "--output", "-o", default=default)


OFFSET = flag("COLUMN", "Scores to start from. Default: as in training.")
QID = flag("COLUMN", "Each row's query. Default: as in training.")

Repeated = list[str] | None
_file = functools.partial(flag, panel="Reading files")


@dataclass(frozen=True)
class FileFlags(ReadOptions):
    encoding: str | None = _file("NAME", "Text encoding, such as cp1252 or utf-16. Default: UTF-8.")
    separator: str | None = _file("CHAR", "What separates the cells; 'tab' for a tab.")
    decimal: str | None = _file("CHAR", "The decimal mark, '.' or ',', if 1,200 could be either.")
    date_format: Repeated = _file("FORMAT", "How dates are written, such as %d/%m/%Y. Repeatable.")
    missing: Repeated = _file("TEXT", "Another spelling of a missing value. Repeatable.")
    sheet: str | None = _file("NAME", "The sheet of a workbook. Default: the first.")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter of a command that is a dataclass into one flag for each field."""
    flat, groups = list[inspect.Parameter](), {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            groups[parameter.name] = group
            flat += inspect.signature(group).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flat = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
