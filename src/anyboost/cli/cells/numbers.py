"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and 12- and $12 and 12%."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells.text import all_match, any_of, matches

_SYMBOL = r"[\p{Sc}%]"
_SPACE = "[ \u00a0\u202f\u2009]"
_GAP = "[ \u00a0\u202f\u2009'’]"
_MINUS = "[-−–]"
_THOUSANDS = {".": ",", ",": "."}
WHOLE = r"[-+]?\d+"


def _pattern(mark: str) -> str:
    point, comma = re.escape(mark), re.escape(_THOUSANDS[mark])
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"\d+|[1-9]\d{{0,2}}(({comma}\d{{3}})+|({_GAP}\d{{3}})+){indian}"
    digits = rf"(({whole})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity)"
    before, after = rf"(\p{{Sc}}{_SPACE}?)?", f"({_SPACE}?{_SYMBOL})?"
    amount = f"{before}({digits}){after}"
    return rf"(\+|{_MINUS})?{amount}|{before}{_MINUS}({digits})|\({amount}\)|{amount}-"


PATTERNS = {mark: _pattern(mark) for mark in _THOUSANDS}
ANY_NUMBER = "|".join(PATTERNS.values())


def _plain(text: pa.Array) -> pa.Array | None:
    """The values, if all are written as programs write them. That is the quick, usual case."""
    try:
        text[:200].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


class Numbers:
    """A column's text, seen as numbers."""

    def __init__(self, text: pa.Array) -> None:
        self.text = text
        self._plain = _plain(text)
        self.marked = any(
            any_of(pc.match_substring(part, mark)) for part in (text[:200], text) for mark in ".,"
        )
        #: The decimal marks under which every cell is a number.
        self.marks = {
            mark
            for mark, pattern in PATTERNS.items()
            if (self._plain is not None and (mark == "." or not self.marked))
            or all_match(text, pattern)
        }

    def symbols(self) -> set[str]:
        """The currency and per cent signs of the cells, with "" for a cell that has none."""
        if self._plain is not None:
            return {""} if any_of(pc.not_equal(self._plain, 0)) else set()
        nonzero = self.text.filter(pc.invert(matches(self.text, "[0.,]+")))
        signs = pc.replace_substring_regex(nonzero, r"[^\p{Sc}%]+", "")
        return set(signs.unique().to_pylist())

    def values(self, mark: str) -> pa.Array:
        values = self._plain if mark == "." or not self.marked else None
        if values is None:
            values = self._spelt_values(mark)
        if any_of(pc.greater_equal(pc.abs(values), 2.0**53)) and all_match(self.text, r"-?\d+"):
            try:
                return self.text.cast(pa.int64())
            except pa.ArrowInvalid:
                pass
        return values

    def _spelt_values(self, mark: str) -> pa.Array:
        decoration = rf"^[^\d.,iI]+|[-)]$|{_SYMBOL}|{_GAP}|{re.escape(_THOUSANDS[mark])}"
        digits = pc.replace_substring(
            pc.replace_substring_regex(self.text, decoration, ""), mark, "."
        )
        values = digits.cast(pa.float64())
        negative = pc.match_substring_regex(self.text, rf"^\D*({_MINUS}|\()|-$")
        values = pc.if_else(negative, pc.negate(values), values)
        return pc.if_else(pc.match_substring(self.text, "%"), pc.divide(values, 100.0), values)
