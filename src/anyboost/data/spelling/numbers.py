"""Numbers as people write them: 1,234.5 and 1.234,5 and (12) and 12- and $ (12) and 12%."""

import re
from collections.abc import Sequence
from dataclasses import replace

from anyboost.data.errors import CellError
from anyboost.data.spelling.base import Hints, Parser, Spelling, Texts, stray

_CURRENCY = "[A-Z]{0,2}[$]|[¢-¥֏؋৳฿៛\u20a0-\u20c0﷼￠￡￥￦]"
# Before or after the digits, and inside or outside a sign or brackets.
_SYMBOL = re.compile(rf"^([-−–+(]?)\s*+({_CURRENCY})\s*+|(?<!\s)\s*+({_CURRENCY}|%)\s*+([-)]?)$")
_GAPS = " \u00a0\u202f\u2009'’"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type
_THOUSANDS = {".": ",", ",": "."}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in _THOUSANDS.items()}
# Where these lead an amount, the decimal mark is a point: $67,349 is not about 67 dollars.
_POINT_CURRENCIES = tuple("$£¥₹")


def _pattern(mark: str) -> re.Pattern[str]:
    point, comma = re.escape(mark), re.escape(_THOUSANDS[mark])
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"\d+|[1-9]\d{{0,2}}(({comma}\d{{3}})+|([{_GAPS}]\d{{3}})+){indian}"
    digits = rf"(({whole})({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan)"
    sign = r"(?:\+|(?P<minus>[-−–])|(?P<bracket>\( *)|(?P<bare>))"
    end = r"(?(bracket) *\)|(?(bare)(?P<trailing_minus>-)?))"
    return re.compile(f"{sign}(?P<digits>{digits}){end}", re.ASCII)


_PATTERNS = {mark: _pattern(mark) for mark in _THOUSANDS}


def _split(text: str) -> tuple[str, str]:
    """Return the cell without its currency or per cent sign, and that sign."""
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    if not (match := _SYMBOL.search(text)):
        return text, ""
    rest = text[: match.start()] + (match[1] or match[4] or "") + text[match.end() :]
    symbol = match[2] or match[3]
    # The accounting format writes zero as a dash.
    return "0" if rest in ("-", "–") and symbol != "%" else rest, symbol


def _fits(text: str, mark: str) -> bool:
    return bool(_PATTERNS[mark].fullmatch(_split(text)[0]))


def symbol_of(text: str) -> str:
    return _split(text)[1]


def is_padded(text: str) -> bool:
    """Return whether it is a whole number with a leading zero, and so more likely a code."""
    return len(text) > 1 and text[0] == "0" and text.isdigit()


def decimal_marks(texts: Sequence[str]) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [mark for mark in _PATTERNS if all(_fits(text, mark) for text in texts)]


def is_number(text: str) -> bool:
    return (text.isascii() and text.isdigit()) or bool(decimal_marks([text]))


def _parse(text: str, spelling: Spelling) -> float:
    (amount, symbol), mark, usual = _split(text), spelling.decimal or ".", spelling.symbol or ""
    match = _PATTERNS[mark].fullmatch(amount)
    if not match or ("," in amount and not spelling.decimal):
        if not is_number(text):
            raise stray(text, "a number")
        problem = f"does not fit the other rows, which have the decimal mark {mark!r}"
        raise CellError(text, problem, "write them all alike, or give --decimal")
    value = float(match["digits"].translate(_TO_PLAIN[mark]))
    if symbol != usual and (symbol or (usual == "%" and value)):
        problem = "mixes units with earlier rows or the training file, which have "
        raise CellError(text, problem + (usual or "none"), "write every number in that unit")
    if match["minus"] or match["bracket"] or match["trailing_minus"]:
        value = -value
    return value / 100 if symbol == "%" else value


def _learn(texts: Texts, hints: Hints) -> Spelling:
    examples, decimal, symbol = texts.examples, hints.settled.decimal, hints.settled.symbol
    if not decimal and (marked := [text for text in examples if "." in text or "," in text]):
        marks = decimal_marks(examples)
        if len(marks) == 2:
            decimal = hints.decimal or _doubtful_mark(marked, len(examples), hints.suspects_commas)
        elif marks:
            decimal = marks[0]
        else:  # parsing will report a cell of the minority
            decimal = max(_PATTERNS, key=lambda mark: sum(_fits(t, mark) for t in texts.distinct))
    usual = hints.trained.symbol if symbol is None else symbol
    seen = next((sign for text in examples if (sign := _split(text)[1])), "")
    if seen or any(text.strip("0.,") for text in examples):
        symbol = usual if usual or (usual == "" and seen == "%") else seen
    return replace(hints.settled, decimal=decimal, symbol=symbol)


def _doubtful_mark(marked: list[str], forms: int, suspects_commas: bool) -> str:
    """Return the decimal mark of a column whose every cell, like 1,200, can be read with either."""
    commas = [text for text in marked if "," in text]
    if commas and all(text.lstrip("-−–+( ").startswith(_POINT_CURRENCIES) for text in commas):
        return "."
    if not suspects_commas and all(_split(text)[1] not in ("", "%") for text in commas):
        return "."  # money has no three decimals
    if suspects_commas and len(commas) == forms:
        return ","
    advice = "give the file's decimal mark as --decimal . or --decimal ,"
    raise CellError(marked[0], "could hold a decimal mark or a thousands separator", advice)


NUMBERS = Parser(is_number, _parse, _learn)
