"""Flags that several commands share. Like everything that `--help` loads, it imports little."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A CSV, TSV, Parquet, xlsx or svmlight file, or - for standard input."
    ),
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.")]


def flag(metavar: str | None, help: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names, metavar=metavar or " ", help=help, rich_help_panel=panel, show_default=False
    )


_reading = functools.partial(flag, panel="Reading files")


@dataclass(frozen=True)
class FileOptions:
    """What a file cannot say about itself."""

    encoding: Annotated[
        str | None, _reading("NAME", "Text encoding, such as cp1252 or utf-16. Default: UTF-8.")
    ] = None
    separator: Annotated[
        str | None, _reading("CHAR", "What separates the cells; 'tab' for a tab.")
    ] = None
    decimal: Annotated[
        str | None, _reading("CHAR", "The decimal mark, '.' or ',', where 1,200 could be either.")
    ] = None
    date_format: Annotated[
        list[str] | None, _reading("FORMAT", "How dates are written, such as %d/%m/%Y. Repeatable.")
    ] = None
    missing: Annotated[
        list[str] | None, _reading("TEXT", "Another spelling of a missing value. Repeatable.")
    ] = None
    sheet: Annotated[
        str | None, _reading("NAME", "The sheet of a workbook. Default: the first.")
    ] = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one character or 'tab', not {self.separator!r}")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter of a command that is a dataclass into one flag for each field."""
    parameters = inspect.signature(command).parameters.values()
    groups = {
        p.name: p.annotation for p in parameters if hasattr(p.annotation, "__dataclass_fields__")
    }
    flat = [p for p in parameters if p.name not in groups]
    for group in groups.values():
        flat += inspect.signature(group).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flat = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
