"""Free text as sets of hashed n-grams (the hashing trick): words, word pairs and character runs.

Saved models depend on every detail here, and `features.text` does the same in a graph. That
is why characters are folded one at a time, and why the hash needs only products and remainders.

Models of format version 2 were trained on plainly folded text, without accents or punctuation.
"""

import unicodedata
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.lazy import lazy

BUCKETS = 1 << 20
HALF = BUCKETS // 2  # words and their pairs lie below it, and runs of characters from it up
PRIME, MULTIPLIER = 2**31 - 1, 1_583_458_089
SPACE = ord(" ")
CODE_POINTS = 0x20000  # those beyond, which are rare ideographs and private, count as spaces
MOST_FOLDED = 3  # characters that one may become
_TERMS_PER_CHARACTER = 3
_CHARACTERS_AT_ONCE = 1 << 18


def fold_character(code: int, plainly: bool = False) -> str:
    """Return a character in lower case and decomposed (NFKD), with spaces if it is a word."""
    if code >= CODE_POINTS:
        return " "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
    return "".join(_fold_part(part, plainly) for part in parts)[:MOST_FOLDED]


def _fold_part(part: str, plainly: bool) -> str:
    category = unicodedata.category(part)
    is_dropped = category == "Cf" or part in "'’" or "\ufe00" <= part <= "\ufe0f"
    if is_dropped or (plainly and "\u0300" <= part <= "\u036f"):
        return ""
    if not plainly and (category == "Pd" or part == "−"):
        return " - "
    marks = "!?#@%" if plainly else "!?#@%()[]{}:;*/\\&_"
    if category[0] == "S" or part in marks or "\u3400" <= part <= "\u9fff":
        return f" {part} "  # a sign, an emoji or a Chinese character is a word by itself
    return part if category[0] in "LMN" else " "


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __init__(self, plainly: bool) -> None:
        self._plainly = plainly

    def __missing__(self, code: int) -> str:
        self[code] = fold_character(code, self._plainly)
        return self[code]


_FOLDINGS = _Folding(plainly=False), _Folding(plainly=True)


def words_of(text: str, plainly: bool = False) -> list[str]:
    return text.translate(_FOLDINGS[plainly]).split()


class Ngrams(NamedTuple):
    """Text t has the distinct buckets `terms[starts[t] : starts[t + 1]]`."""

    starts: Array
    terms: Array  # int32
    lengths: Array  # of each text, in characters, once folded and with one space between words


class Corpus:
    """A column's distinct texts, which are hashed once for all subsets of its rows."""

    def __init__(self, texts: list[str], is_plainly_folded: bool = False) -> None:
        self.texts = texts  # a missing one is empty
        self.is_plainly_folded = is_plainly_folded

    @lazy
    def ngrams(self) -> Ngrams:
        seen = np.zeros(BUCKETS // 8, np.uint8)
        counts, lengths = np.zeros((2, len(self.texts)), np.int64)
        parts, first, size = [np.zeros(0, np.int32)], 0, 0
        batch: list[str] = []
        for stop, text in enumerate(self.texts, 1):
            batch.append(" ".join(["", *words_of(text, self.is_plainly_folded), ""]))
            size += len(batch[-1])
            if size >= _CHARACTERS_AT_ONCE or stop == len(self.texts):
                codes = np.frombuffer("".join(batch).encode("utf-32-le"), np.int32)
                terms = np.empty(_TERMS_PER_CHARACTER * size, np.int32)
                lengths[first:stop] = list(map(len, batch))
                _hash(codes, lengths[first:stop], seen, terms, counts[first:stop])()
                parts.append(terms[: counts[first:stop].sum()].copy())
                batch, first, size = [], stop, 0
        return Ngrams(starts_of(counts), np.concatenate(parts), np.maximum(lengths - 2, 0))


@dataclass(frozen=True)
class TextCells:
    """The cells of a column of free text, which a `Table` carries beside its matrix."""

    corpus: Corpus
    places: Array  # int64: each row's place in the corpus

    def take(self, rows: Array | slice) -> "TextCells":
        return TextCells(self.corpus, np.ascontiguousarray(self.places[rows]))

    def to_list(self) -> list[str]:
        return [self.corpus.texts[place] for place in self.places.tolist()]

    def checksums(self) -> Array:
        """Return a number for each row, which differs where the texts do."""
        by_text = [zlib.crc32(text.encode(errors="replace")) for text in self.corpus.texts]
        return np.array(by_text, np.float64)[self.places]


@inline
def _mix(state: int, value: int) -> int:
    mixed = (state * MULTIPLIER + value) % PRIME
    return mixed * mixed % PRIME


@inline
def _add(bucket: int, seen: Array, terms: Array, count: int) -> int:
    bit = 1 << (bucket & 7)
    terms[count] = bucket
    is_new = (seen[bucket >> 3] & bit) == 0
    seen[bucket >> 3] |= bit
    return count + is_new


@kernel
def _hash(task: Task, codes: Array, sizes: Array, seen: Array, terms: Array, counts: Array) -> None:
    """Hash `codes`: the texts end to end, with a space around each word. `seen` is a bit set.

    A word's hash is the sum of those of the three characters centred on each of its own.
    """
    stop = count = 0
    for text in range(len(sizes)):
        start, stop, first = stop, stop + sizes[text], count
        word, previous = 0, -1
        for place in range(start + 1, stop - 1):
            three = _mix(_mix(np.int64(codes[place - 1]), codes[place]), codes[place + 1])
            count = _add(HALF + three % HALF, seen, terms, count)
            if place + 2 < stop:
                count = _add(HALF + _mix(three, codes[place + 2]) % HALF, seen, terms, count)
            if codes[place] != SPACE:
                word = (word + three) % PRIME
            if codes[place + 1] == SPACE:
                count = _add(word % HALF, seen, terms, count)
                if previous >= 0:
                    count = _add(_mix(previous, word) % HALF, seen, terms, count)
                word, previous = 0, word
        counts[text] = count - first
        for place in range(first, count):
            seen[terms[place] >> 3] = 0
