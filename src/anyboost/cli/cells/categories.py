"""Categories: the same value must be the same level, however it was saved."""

import re
import unicodedata
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells.text import MISSING, without


def _respelt(text: pa.Array, spellings: dict[str, str | None]) -> pa.Array:
    if all(old == new for old, new in spellings.items()):
        return text
    positions = pc.index_in(text, pa.array(list(spellings), text.type))
    return pa.array(list(spellings.values()), text.type).take(positions)


def distinct(text: pa.Array) -> list[str]:
    return text.unique().drop_null().to_pylist()


def new_levels(text: pa.Array) -> pa.Array:
    """A training column, where an empty cell is already null."""
    values = distinct(text)
    # Beside cells that are really empty, NA is more likely Namibia or North America.
    keeps_na = text.null_count and all(re.fullmatch("[A-Z]{2,4}", value) for value in values)
    text = _respelt(text, {value: unicodedata.normalize("NFC", value) for value in values})
    return without(text, MISSING - {"NA"} if keeps_na else MISSING)


def _key(value: str) -> str:
    """What is left of a value after a trip through a spreadsheet or another column type."""
    value = unicodedata.normalize("NFC", value.strip())
    if value.lower() in ("true", "false"):
        return value.lower()
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?", value):
        return f"{moment[1]}T{moment[2]}".removesuffix("T00:00:00")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", value)


class Levels:
    """A model's levels, to which a file's values are matched."""

    def __init__(self, levels: Collection[str]) -> None:
        self._exact = set(levels)
        self._by_key = {_key(level): level for level in levels}

    def match(self, text: pa.Array) -> tuple[pa.Array, list[str]]:
        """The cells in the model's spelling, and the values that the model has never seen."""
        spellings: dict[str, str | None] = {}
        unseen = []
        for value in distinct(text):
            level = value if value in self._exact else self._by_key.get(_key(value))
            if level is None and value not in MISSING:
                unseen.append(value)
                level = value
            spellings[value] = level
        return _respelt(text, spellings), unseen
