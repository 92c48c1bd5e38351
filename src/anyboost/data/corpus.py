"""The cells of a column of free text, which a `Table` carries beside its matrix."""

import zlib
from dataclasses import dataclass

import numpy as np

from anyboost.data.ngrams import Ngrams, hash_ngrams
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


class Corpus:
    """A column's distinct texts, which are hashed once for all subsets of its rows."""

    def __init__(self, texts: list[str], is_plainly_folded: bool = False) -> None:
        self.texts = texts  # a missing one is empty
        self.is_plainly_folded = is_plainly_folded

    @lazy
    def ngrams(self) -> Ngrams:
        return hash_ngrams(self.texts, self.is_plainly_folded)


@dataclass(frozen=True)
class TextCells:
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
