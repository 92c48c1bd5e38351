"""Levels that a model keeps as a hash, so that it knows them again without holding their text.

The hash is MurmurHash3 (x86, 32 bits, seed 0) of the text in UTF-8, which ONNX Runtime has too.
"""

import re
from collections.abc import Sequence

import numpy as np

from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array, starts_of

_LABEL = re.compile(r"\(hash ([0-9a-f]{8})\)")
_MASK = 2**32 - 1


def label_of(number: int) -> str:
    """Return what stands among a column's levels in place of the text with this hash."""
    return f"(hash {number:08x})"


def hash_in(level: str) -> int | None:
    """Return the hash that a level's label gives, or None if the level is its own text."""
    return int(match[1], 16) if (match := _LABEL.fullmatch(level)) else None


def hash_texts(texts: Sequence[str]) -> list[int]:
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
