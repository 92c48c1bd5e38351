"""How a column is spelt in a file, and what each kind of column must supply to be read."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from anyboost.data.errors import CellError, DataError
from anyboost.utils.checks import require
from anyboost.utils.text import counted

ISO = "%Y-%m-%d"
_METADATA_KEY = b"anyboost.spelling"
_REMEDIES = {
    "number": "convert them to numbers in one unit",
    "boolean": "write true or false",
    "datetime": "write every date like the others and leave unknown dates empty",
    "duration": "write every duration like the others and leave unknown ones empty",
}


@dataclass(frozen=True)
class Spelling:
    """How a column's values are written as text. None is what no cell has shown."""

    decimal: str | None = None  # "." or ","; the other one separates thousands
    symbol: str | None = None  # a currency sign, "%", or "" for bare numbers
    date_format: str | None = None  # in the codes of `strptime`
    missing: tuple[str, ...] = ()  # what means no value, beside the usual words
    unit: str | None = None  # in the standard form of `numbers.split_unit`
    lenient: bool = False  # a cell that cannot be read is missing, with a warning
    scaled: bool | None = None  # a number may end in a multiplier, as 8.9k does
    rounding: str | None = None  # of a level that is a number: to its "whole" part, or "float32"

    def remarks(self) -> list[str]:
        """Return what is unusual in it, in words."""
        remarks = [
            self.decimal == "," and "decimal commas",
            "per cent, as fractions" if self.symbol == "%" else self.symbol,
            self.scaled and "with multipliers such as k",
            self.unit and f"in {self.unit}",
            self.date_format != ISO and self.date_format,
        ]
        return [remark for remark in remarks if remark]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, (), False)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        missing = tuple(fields.get("missing", ()))
        names = "decimal", "symbol", "date_format", "unit", "rounding"
        named = {name: fields.get(name) for name in names}
        lenient, scaled = bool(fields.get("lenient")), bool(fields.get("scaled")) or None
        spelling = cls(**named, missing=missing, lenient=lenient, scaled=scaled)
        texts = spelling.symbol or "", spelling.date_format or "", spelling.unit or "", *missing
        require(spelling.decimal in (None, ".", ",") and {*map(type, texts)} == {str}, "spellings")
        require(spelling.rounding in (None, "whole", "float32"), "spellings")
        return spelling

    def to_metadata(self) -> dict[bytes, str]:
        """Return Arrow field metadata, which carries it from `read_table` into a model."""
        return {_METADATA_KEY: json.dumps(self.to_json())}

    @classmethod
    def from_metadata(cls, metadata: Mapping[bytes, bytes] | None) -> Self | None:
        stored = (metadata or {}).get(_METADATA_KEY)
        return cls.from_json(json.loads(stored)) if stored else None


class Hints(NamedTuple):
    """What decides a spelling where a column's own cells leave it open."""

    settled: Spelling = Spelling()  # by earlier rows of the same file, and so binding
    trained: Spelling = Spelling()
    decimal: str | None = None
    suspects_commas: bool = False  # the file shows signs of decimal commas, such as semicolons
    date_formats: Sequence[str] = ()


class Texts(Protocol):
    """A column's cells in order of first appearance, trimmed and without the missing ones."""

    @property
    def distinct(self) -> list[str]: ...

    @property
    def examples(self) -> list[str]:
        """One cell of each form: cells that differ only in their digits share a form."""

    def warn(self, doubt: DataError) -> None: ...


class Parser(NamedTuple):
    """Reads one kind of column from text. Errors are `DataError`s whose `value` is the cell."""

    #: Whether a cell looks like this kind, in any spelling.
    matches: Callable[[str], object]
    #: A cell's value in a given spelling.
    parse: Callable[[str, Spelling], Any]
    #: A column's spelling.
    learn: Callable[[Texts, Hints], Spelling] = lambda texts, hints: hints.settled


def taken_as_missing(error: DataError, kind: str, others: int = 0) -> DataError:
    """Return the warning for a cell that a lenient column cannot read, and for `others`."""
    more = f", like {counted(others, 'other value')}" * bool(others)
    advice = f"{_REMEDIES[kind]}, or read the column as categories"
    problem = f"{vars(error)['problem']}, so it is taken as missing{more}"
    return CellError(error.value, problem, advice)


def stray(text: str, expected: str) -> DataError:
    """Return the error for a cell that is not of its column's kind."""
    advice = "correct it, or give --missing with that text if it means no value"
    return CellError(text, f"is not {expected}", advice)
