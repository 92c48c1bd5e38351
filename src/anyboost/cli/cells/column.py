"""One column's cells, and the record of how they were read."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells.numbers import Numbers
from anyboost.cli.cells.text import NO_VALUE, Place, without

_KINDS = {
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    "boolean": (pa.types.is_boolean,),
    "datetime": (pa.types.is_timestamp, pa.types.is_date),
    "duration": (pa.types.is_duration, pa.types.is_time),
    "category": (pa.types.is_dictionary,),
}


@dataclass(frozen=True)
class Reading:
    """A column's kind, as in a model's schema, and its spelling where the file showed one."""

    kind: str
    decimal: str | None = None
    symbol: str | None = None
    date_format: str | None = None


class Cells:
    def __init__(self, raw: pa.ChunkedArray, place: Place, missing: Collection[str]) -> None:
        self.raw = raw
        self.place = place
        self._missing = {"", *(word.strip() for word in missing)}
        #: The kind that the file itself declares, if it has types.
        self.declared = next(
            (kind for kind, tests in _KINDS.items() if any(test(raw.type) for test in tests)), None
        )

    def text(self) -> pa.Array:
        """The cells without the spaces around them, and null for the empty ones."""
        return without(self._trimmed(), self._missing)

    def without_missing(self, values: pa.Array) -> pa.Array:
        """Numbers or dates, with null where `--missing` names one: -999 is also -999.0."""
        compared, words = values, self._missing - {""}
        if not words or pa.types.is_boolean(values.type):
            return values
        if any(test(values.type) for test in _KINDS["number"]):
            compared = values.cast(pa.float64(), safe=False)
        elif pa.types.is_timestamp(values.type):
            compared = values.cast(pa.timestamp(values.type.unit))
        for word in words:
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                found = pc.equal(compared, pa.scalar(word).cast(compared.type))
                values = pc.if_else(found, None, values)
        return values

    @cached_property
    def present(self) -> pa.Array:
        """The text, with null for everything that stands in for a number or a date."""
        return without(self._trimmed(), self._missing | NO_VALUE)

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.present)

    def _trimmed(self) -> pa.Array:
        try:
            text = self.raw.cast(pa.large_string()).combine_chunks()
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.place} holds {self.raw.type}, which is not a number, a date or text; "
                "convert it or leave it out"
            ) from error
        return pc.utf8_trim_whitespace(text)
