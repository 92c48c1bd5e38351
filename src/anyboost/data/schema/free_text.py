"""Telling text whose parts mean something (reviews, names, lists of codes) from ids and categories.

This only decides where the parts are worth trying. Cross-validation then decides what they teach.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable

import numpy as np

from anyboost.data import limits
from anyboost.data.ngrams import words_of
from anyboost.data.schema import levels
from anyboost.data.spelling import PARSERS

_SAMPLE = 200
_MANY_VALUES = 254
_RARE_SHARE = 0.05  # of the rows, from which rare values are too many to ignore
_LEAST_SHARE = 1 / 3  # of the sample; many titles are a single word
_NEARLY_ALL = 0.9  # a part that more of the sample has tells no values apart
_LEAST_WORDS = 5  # "Order 17" and "Order 18" have nothing to tell apart but an id
# Letters beyond Latin may bear marks, which `\w` does not match.
_LETTER = r"(?:[^\W\d_]|[\u0300-\u1dff])"
_WORD = re.compile(rf"(?<![^\W_]){_LETTER}{{3,}}+(?![^\W_])")
_ID = re.compile("[0-9a-f]{8}[0-9a-f-]*|[a-z]{3} [0-9]+")  # a hash, or a plate such as abc 1234
_HASH = re.compile("[0-9a-f-]{8,}")
_PIECE = re.compile(rf"(?=({_LETTER}{{4}}|(?<!{_LETTER}){_LETTER}{{2,3}}(?!{_LETTER})))")
_LONG_RUN = re.compile(f"{_LETTER}{{3,}}")
_LEAST_USES = 5
_PREFIX = re.compile(f"{_LETTER}*")


def sample_of(texts: Iterable[str]) -> tuple[str, ...]:
    """Sample distinct texts by hash, so that shards' samples merge to that of the whole."""
    texts = list(texts)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, texts)), np.uint32, len(texts))
    return tuple(texts[place] for place in hashes.argsort(kind="stable")[:_SAMPLE].tolist())


def is_prose(counts: Counter[str], sample: tuple[str, ...], rows: int) -> bool:
    """Return whether a column's values are phrases, too many or too rare to learn one by one.

    `counts` may lack values of a single row, so `rows` is the number of rows that have a value.
    """
    if len(counts) <= _MANY_VALUES and not _is_often_rare(counts, rows):
        return False
    return _are_varied(list(map(_words_of_phrase, sample)))


def has_shared_parts(counts: Counter[str], sample: tuple[str, ...], rows: int) -> bool:
    """Return whether a column has many rare values that are names, or share parts with others."""
    if not _is_often_rare(counts, rows):
        return False
    texts = [text[:500].strip().casefold() for text in sample]
    prefixes = Counter(prefix for text in texts for prefix in _PREFIX.findall(text)[:1] if prefix)
    kinds = [count for count in prefixes.values() if _RARE_SHARE < count / len(texts) < _NEARLY_ALL]
    if sum(kinds) >= _LEAST_SHARE * len(texts):  # such as DE4711 beside FR0815
        return True
    texts = ["" if _ID.fullmatch(text) else text for text in texts]
    if _has_common_piece(texts):
        return True
    parts = [{*words_of(text), *_LONG_RUN.findall(text)} for text in texts]
    uses = Counter(part for text_parts in parts for part in text_parts)
    shared = sum(any(1 < uses[part] < _NEARLY_ALL * len(texts) for part in one) for one in parts)
    are_names = len({*map(len, texts)}) > 1 and _are_varied(list(map(_WORD.findall, texts)))
    return are_names or shared >= _LEAST_SHARE * len(texts)


def _has_common_piece(texts: list[str]) -> bool:
    """Return whether some texts have the same letters, as in 0815DE33 or a misspelt Manchester."""
    # A prefix that all have would recur with each letter of the random id after it.
    places = enumerate(zip(*texts, strict=False))
    start = next((place for place, letters in places if len({*letters}) > 1), 0)
    pieces = ({*_PIECE.findall(_HASH.sub("", text[start:]))} for text in texts)
    uses = Counter(piece for text_pieces in pieces for piece in text_pieces)
    least = max(_LEAST_USES, _RARE_SHARE * len(texts))
    return any(least <= count < _NEARLY_ALL * len(texts) for count in uses.values())


def _is_often_rare(counts: Counter[str], rows: int) -> bool:
    sizes = np.sort(np.fromiter(counts.values(), int))[-limits.LEVELS :]
    rare_rows = rows - int(sizes[sizes > levels.RARE_ROWS].sum())
    return levels.has_many_rare_values(counts) and rare_rows >= _RARE_SHARE * rows


def _are_varied(words: list[list[str]]) -> bool:
    """Return whether enough of the texts have words, and not all the same ones."""
    has_words = sum(map(bool, words)) >= _LEAST_SHARE * len(words)
    return has_words and len(set().union(*words)) >= _LEAST_WORDS


def _words_of_phrase(text: str) -> list[str]:
    """Return a text's words, or none if it is a single name or a code, such as Lily or ABC 1234."""
    text = text[:500].strip()
    if dense := levels.DENSE_WORD.findall(text):
        return dense
    words = _WORD.findall(text)
    is_single = len(words) == 1 and (" " not in text or (len(words[0]) == 3 and text.isupper()))
    return [] if not words or is_single or PARSERS["datetime"].matches(text) else words
