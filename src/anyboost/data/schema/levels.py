"""Which of a column's values a model keeps as levels, and in what form.

A model is handed to people who may not see its training rows. So a value of one row is no level,
and free text and rare values, which may name a person, are kept only as hashes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from anyboost.data import limits
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array, starts_of

RARE_ROWS = 4  # a value of no more rows is rare
LEAST_UNSEEN_ROWS = 20  # of values that occur once, to learn from what new values are like
_MANY_RARE = 20  # values; fewer are the tail of an ordinary category
_SENTENCE_WORDS = 5
_SHORT_CODE_DIGITS = 6  # anyone could try every such code, so a hash would hide nothing
_ADDRESS = re.compile(r"\w@[\w-]+\.\w")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces, and Korean short words.
DENSE_WORD = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2}")
_LABEL = re.compile(r"\(hash ([0-9a-f]{8})\)")
_MASK = 2**32 - 1


class StandIn(NamedTuple):
    """In a categorical column, a code is to be treated as a known level's."""

    column: int
    code: int  # that of unseen values or, one higher, of missing ones
    level: int


def has_many_rare_values(counts: Counter[str]) -> bool:
    return int((np.fromiter(counts.values(), int) <= RARE_ROWS).sum()) >= _MANY_RARE


def category_levels(counts: Counter[str], *, is_prose: bool, is_declared: bool) -> tuple[str, ...]:
    """Return a category's levels. The user has vouched for those of a declared category."""
    values = [value for value, count in counts.items() if count > 1]
    if len(values) > limits.LEVELS:  # the commonest are kept
        values = sorted(sorted(values), key=counts.__getitem__, reverse=True)[: limits.LEVELS]
    private = values if is_prose else [] if is_declared else _private(values, counts)
    # Sorted once hashed, or a hash's place would tell how its text begins.
    return tuple(sorted({*_hashed(values, private)}))


def ordinal_levels(order: Sequence[str], counts: Counter[str], is_prose: bool) -> tuple[str, ...]:
    """Return an ordinal column's levels. One of a single row keeps its rank, but not its text."""
    counts = Counter({level: counts[level] for level in order})  # those of no rows are rare too
    private = {*_private(order, counts), *(level for level in order if counts[level] == 1)}
    return tuple(dict.fromkeys(_hashed(order, order if is_prose else private)))


def _private(values: Sequence[str], counts: Counter[str]) -> list[str]:
    """Return the e-mail addresses, the sentences of few rows, and rare values if they abound."""
    hides_rare = has_many_rare_values(counts)

    def is_private(value: str) -> bool:
        if hides_rare and counts[value] <= RARE_ROWS:
            return True
        words = len(value.split()) + len(DENSE_WORD.findall(value))
        return words >= max(_SENTENCE_WORDS, counts[value]) or bool(_ADDRESS.search(value))

    others = (value for value in values if len(value) > _SHORT_CODE_DIGITS or not value.isdigit())
    return list(filter(is_private, others))


def _hashed(values: Sequence[str], private: Iterable[str]) -> list[str]:
    """Return the values, with a label that gives its hash in place of each private one."""
    texts = list(private)
    hashes = hash_texts(texts) if texts else []
    labels = {text: f"(hash {number:08x})" for text, number in zip(texts, hashes, strict=True)}
    return [labels.get(value, value) for value in values]


def aliases_of(levels: Sequence[str]) -> dict[str, str]:
    """Return the levels by the other texts that they become when a reader guesses their type.

    A code loses its leading zeros, and a truth value changes its case. A text that could mean two
    levels is no alias.
    """
    pairs = {(code.lstrip("0") or "0", code) for code in levels if code < "1" and code.isdigit()}
    truths = [level for level in levels if level.lower() in ("true", "false")]
    pairs |= {(case(word), word) for word in truths for case in (str.lower, str.upper, str.title)}
    meanings, known = Counter(text for text, _ in pairs), set(levels)
    return {
        text: level for text, level in sorted(pairs) if meanings[text] == 1 and text not in known
    }


def hash_in(level: str) -> int | None:
    """Return the hash that a level's label gives, or None if the level is its own text."""
    return int(match[1], 16) if (match := _LABEL.fullmatch(level)) else None


def hash_texts(texts: Sequence[str]) -> list[int]:
    """Return MurmurHash3 (x86, 32 bits, seed 0) of each text in UTF-8, as ONNX Runtime does."""
    encoded = [text.encode(errors="replace") for text in texts]
    starts, hashes = starts_of(list(map(len, encoded))), np.empty(len(texts), np.int64)
    _murmur(np.frombuffer(b"".join(encoded), np.uint8), starts, hashes)()
    return hashes.tolist()


@inline
def _rotate(value: int, bits: int) -> int:
    return (value << bits | value >> (32 - bits)) & _MASK


@kernel
def _murmur(task: Task, characters: Array, starts: Array, out: Array) -> None:
    for text in range(len(out)):
        start, stop, state = starts[text], starts[text + 1], 0
        for first in range(start, stop, 4):
            block = 0
            for place in range(first, min(first + 4, stop)):
                block |= int(characters[place]) << 8 * (place - first)
            state ^= _rotate(block * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK
            if first + 4 <= stop:
                state = _rotate(state, 13) * 5 + 0xE6546B64 & _MASK
        state ^= stop - start & _MASK
        state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
        state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
        out[text] = state ^ state >> 16
