"""One column of a schema: its kind, its spelling, and the encoding of its values as floats."""

import contextlib
import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anyboost.data.errors import CellError, DataError, DataTypeError
from anyboost.data.ngrams import Corpus, TextCells
from anyboost.data.schema import offsets
from anyboost.data.schema.levels import aliases_of, hash_in, hash_texts
from anyboost.data.sources import values as scalars
from anyboost.data.spelling import PARSERS, Spelling, words
from anyboost.data.spelling.base import taken_as_missing
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import LazyModule, lazy
from anyboost.utils.noting import warn_only
from anyboost.utils.text import counted, listing

# These load Arrow, which neither one row nor a matrix of numbers needs.
pa, pc = LazyModule("pyarrow"), LazyModule("pyarrow.compute")
arrow = LazyModule("anyboost.data.sources.arrow")
arrow_text = LazyModule("anyboost.data.schema.text")

KINDS = (*PARSERS, "category", "ordinal")
_CHECKED_ROWS = 100  # of those in a batch that are unseen, for a level in another spelling
_LOST_ZEROS = 4  # the most that are tried before a code, as a hashed level has no aliases
_PLAIN_NUMBERS = frozenset([bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64])


@dataclass(frozen=True)
class Column:
    """How a column was read in training. Only `encode`, for a batch, needs Arrow."""

    name: str
    kind: str = "number"
    levels: tuple[str, ...] = ()  # a level's code, or its rank if ordinal, is its place here
    origin: int = 0  # taken from values too large for float64 to keep all their digits
    zoned: bool = False
    empty: bool = False  # in training, so its type was never known
    spelling: Spelling | None = None  # if it came from a file; otherwise text is taken literally
    is_free_text: bool = False  # a category that is also learned from by its words
    zone: str = field(default="", compare=False)  # in training; a file keeps only its offsets
    has_aliases: bool = False  # a level also answers to the texts of `levels.aliases_of`
    is_plainly_folded: bool = False  # its words lose accents and punctuation; see `data.ngrams`
    is_unused: bool = False  # the model never reads it, and so has forgotten its levels
    has_offsets: bool = False  # each time keeps its own offset from UTC; see `data.schema.offsets`
    was_off_utc: bool = False  # some of those offsets were not zero in training

    @lazy
    def codes(self) -> dict[str | None, float]:
        return {**dict(zip(self.levels, itertools.count())), None: np.nan}

    @lazy
    def _aliases(self) -> dict[Any, str]:
        return aliases_of(self.levels) if self.has_aliases else {}

    @lazy
    def codes_by_hash(self) -> dict[int, int]:
        """Map the hash of each level that is kept without its text to its code."""
        labels = ((hash_in(text), code) for code, text in enumerate(self.levels) if "(" in text)
        return {number: code for number, code in labels if number is not None}

    @lazy
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordinal")

    @lazy
    def unseen_code(self) -> float:
        """A category has a code for unknown levels. They have no rank, so an ordinal has none."""
        return len(self.levels) if self.kind == "category" else np.nan

    @lazy
    def is_plain(self) -> bool:
        """Whether a float is its own encoding."""
        return self.kind in ("number", "boolean") and not (self.origin or self.missing_numbers)

    @lazy
    def missing_numbers(self) -> list[float]:
        """The encoded values that stand for a missing one: the word -999 is also -999.0."""
        numbers = []
        if self.spelling and self.kind in PARSERS and self.kind != "boolean":
            for word in self.spelling.missing:
                for spelling in self.spelling, Spelling():
                    with contextlib.suppress(DataError):
                        value = PARSERS[self.kind].parse(word, spelling)
                        numbers.append(scalars.to_number(value, self.origin))
                        break
        return numbers

    @lazy
    def _missing_words(self) -> frozenset[str]:
        return words.NO_VALUE.union(self.spelling.missing) if self.spelling else frozenset()

    @lazy
    def _levels_by_key(self) -> dict[str, str]:
        return self._aliases | {words.level_key(level): level for level in self.levels}

    @lazy
    def _known_texts(self) -> Any:
        """The levels, and the two forms of a missing value, as an Arrow array."""
        return pa.array([*self.levels, "", None], pa.large_string())

    def remarks(self) -> list[str]:
        """Return its count of levels, or what is unusual in its spelling."""
        if self.is_unused:
            return ["not used"]
        if self.is_free_text:
            return ["free text"]
        if self.has_levels:
            return [counted(len(self.levels), "level")]
        return self.spelling.remarks() if self.spelling else []

    def level_of(self, text: str | None) -> str | None:
        """Return the level that a cell means, which may be an unseen one; None if it is missing."""
        if self.spelling is None or text is None:
            return text
        if not (text := text.strip()) or text in self.spelling.missing:
            return None
        text = _rounded(text, self.spelling.rounding)
        level = text if text in self.codes else self._levels_by_key.get(words.level_key(text))
        return level or (None if text in words.MISSING else unicodedata.normalize("NFC", text))

    def codes_of(self, texts: Sequence[str | None], were_text: bool = True) -> list[float]:
        """Return the code of each cell's level.

        A number or a truth value has lost its spelling, so its alias finds its level. Text that is
        an alias may be meant as another level, unless the model learned from a file.
        """
        levels = [*map(self.level_of, texts)] if self.spelling else texts
        if not were_text:
            levels = [self._aliases.get(level, level) for level in levels]
        elif self.has_aliases:
            self._warn_of_twins(levels)
        codes = [self.codes.get(level or None, self.unseen_code) for level in levels]
        if self.codes_by_hash:
            others = {at: text for at, text in enumerate(levels) if text and text not in self.codes}
            for _ in range(1 + _LOST_ZEROS * bool(self.spelling or not were_text)):
                hashes = hash_texts([*others.values()])
                for place, number in zip([*others], hashes, strict=True):
                    codes[place] = self.codes_by_hash.get(number, self.unseen_code)
                    if number in self.codes_by_hash:
                        del others[place]
                others = {place: "0" + text for place, text in others.items() if text.isdigit()}
        return codes

    def _warn_of_twins(self, texts: Sequence[str | None]) -> None:
        """Point out an unseen text that is a level's alias, or a level with more zeros."""
        for text in (text for text in texts if text and text not in self.codes):
            bare = text.removesuffix(".0")
            twin = self._aliases.get(bare, bare.lstrip("0") if bare.isdigit() else bare)
            if twin in self.codes:
                return warn_only(
                    f"column {self.name!r} has {text!r}, which counts as unseen, where training "
                    f"had {twin!r}: if they are the same, spell it as in training"
                )

    def known_texts(self) -> list[str]:
        """Return the texts that name a level or a missing value, with their usual variants."""
        texts = {"", *(text for text in self.codes if text and not hash_in(text))}
        if self.spelling:
            variants = {variant for text in texts for variant in _variants_of(text)}
            variants |= {*self._aliases}
            texts = texts.union(variants, words.MISSING, self.spelling.missing)
        return sorted(texts)

    def text_cells(self, values: Any) -> TextCells:
        texts, places = arrow.to_levels(arrow.to_arrow(values, self.name, as_levels=True))
        return TextCells(self._corpus_of(texts), places.astype(np.int64))

    def text_cell(self, value: Any) -> TextCells:
        return TextCells(self._corpus_of([scalars.level_text(value)]), np.zeros(1, np.int64))

    def _corpus_of(self, cells: Sequence[str | None]) -> Corpus:
        """Return the texts whose words count. That of a missing cell is empty."""
        texts = [text if text and self.level_of(text) is not None else "" for text in cells]
        return Corpus(texts, self.is_plainly_folded)

    def encode_value(self, value: Any) -> float:
        if self.has_levels:
            text = scalars.level_text(value)
            code = self.codes.get(self.level_of(text))
            return self.codes_of([text], isinstance(value, str))[0] if code is None else code
        if self.is_plain and type(value) in _PLAIN_NUMBERS:
            return float(value)
        if scalars.is_missing(value):
            return np.nan
        try:
            if scalars.kind_of(value) == "category":
                text = (scalars.level_text(value) or "").strip()
                if not text or text in self._missing_words:
                    return np.nan
                value = PARSERS[self.kind].parse(text, self.spelling or Spelling())
            self._check_kind(scalars.kind_of(value), getattr(value, "tzinfo", None) is not None)
        except DataError as error:
            if isinstance(error, CellError) and self.spelling and self.spelling.lenient:
                doubt = taken_as_missing(error, self.kind)
                doubt.column = self.name
                warn_only(doubt)
                return np.nan
            return self._refuse(error)
        number = scalars.to_number(value, self.origin)
        if number in self.missing_numbers:
            return np.nan
        if self.has_offsets:
            return float(offsets.with_offset(number, value.utcoffset().total_seconds()))
        return number

    def encode(self, values: Any) -> Array:
        if self.has_levels:
            return self._encode_levels(values)
        try:
            # Numbers that stand beside text must not be read as text, in the file's spelling.
            if self.spelling and isinstance(values, np.ndarray) and values.dtype.kind == "O":
                is_text = (isinstance(value, str) or scalars.is_missing(value) for value in values)
                if not (self.spelling.lenient and all(is_text)):
                    return self._encode_objects(values)
            return self._encode_arrow(values)
        except DataError as error:
            return np.full(len(values), self._refuse(error))

    def _encode_objects(self, values: Array) -> Array:
        numbers = np.empty(len(values))
        for row, value in enumerate(values):
            try:
                numbers[row] = self.encode_value(value)
            except DataError as error:
                error.row = row
                raise
        return numbers

    def _encode_arrow(self, values: Any) -> Array:
        values = arrow.to_arrow(values, self.name)
        if hasattr(values, "dictionary"):
            values = values.dictionary_decode()
        cells, spelling = None, self.spelling or Spelling()
        if arrow.kind_of(values) == "category":
            cells = arrow_text.TextColumn(values, self.name, self._missing_words)
            values = cells.parse(self.kind, spelling)
        if arrow.is_empty(values):
            return np.full(len(values), np.nan)
        self._check_kind(arrow.kind_of(values), arrow.is_zoned(values))
        numbers = arrow.to_numbers(values, self.origin)
        if self.missing_numbers:
            numbers = np.where(np.isin(numbers, self.missing_numbers), np.nan, numbers)
        if not self.has_offsets:
            return numbers
        ahead = cells.offsets(spelling) if cells else self._offsets_in(values.type.tz, numbers)
        return offsets.with_offset(numbers, ahead)

    def _offsets_in(self, zone: str, moments: Array) -> Array:
        """Return a zone's offset at each of these moments, which are seconds since 1970."""
        if zone == "UTC" and self.was_off_utc:
            warn_only(
                f"column {self.name!r} had local times with their offsets in training, but is now "
                "in UTC, so its hours are those of UTC: give it as in training, or convert it to "
                "its local time zone"
            )
        changes, ahead = offsets.zone_changes(zone)
        return ahead[np.searchsorted(changes, moments, "right")]

    def _encode_levels(self, values: Any) -> Array:
        values = arrow.to_arrow(values, self.name, as_levels=True)
        # Arrow hashes every level anew, which repays only so many rows.
        if arrow.is_string(values) and not self.spelling and len(self.levels) < 10 * len(values):
            codes = np.append(np.arange(len(self.levels)), [np.nan, np.nan, self.unseen_code])
            places = pc.index_in(values, self._known_texts).fill_null(len(codes) - 1).to_numpy()
            codes, is_other = codes.take(places), places == len(codes) - 1
            if self.codes_by_hash:
                texts, places = arrow.to_levels(values.filter(is_other))
                codes[is_other] = np.take(self.codes_of(texts), places)
            elif self.has_aliases and is_other.any():
                self._warn_of_twins(values.filter(is_other)[:_CHECKED_ROWS].to_pylist())
            return codes
        texts, places = arrow.to_levels(values)
        is_text = arrow.kind_of(getattr(values, "dictionary", values)) == "category"
        codes = np.array(self.codes_of(texts, is_text), np.float64)
        if self.levels and len(texts) > 2 and not is_text and not (codes < len(self.levels)).any():
            warn_only(
                f"no value of column {self.name!r} was seen in training: it held "
                f"{listing(self.levels, 3)} and now holds {listing(texts[:-1], 3)}"
            )
        return codes.take(places)

    def _check_kind(self, kind: str | None, zoned: bool) -> None:
        if kind != self.kind and {kind, self.kind} != {"number", "boolean"}:
            template = "{column} held {kind}s in training but now holds {found}s"
            raise DataError(template, kind=self.kind, found=kind)
        if zoned != self.zoned:
            had, advice = ("a", "give it one") if self.zoned else ("no", "remove it")
            raise DataError(f"{{column}} had {had} time zone in training: {advice} here too")

    def _refuse(self, error: DataError) -> float:
        """Raise the error about this column, unless training left its kind unknown."""
        if self.empty and not isinstance(error, DataTypeError):
            return np.nan
        error.column = self.name
        raise error.for_model(self.kind) if isinstance(error, CellError) else error


def _rounded(level: str, rounding: str | None) -> str:
    """Return a level as the library that an imported model came from would round it."""
    if rounding:
        with contextlib.suppress(ValueError, OverflowError):
            number = float({"False": "0", "True": "1"}.get(level, level))
            rounded = int(number) if rounding == "whole" else np.float32(number)
            return scalars.level_text(rounded) or level
    return level


def _variants_of(level: str) -> list[str]:
    """Return the usual texts that have a level's `words.level_key`."""
    if level.lower() in ("true", "false"):
        return [level.lower(), level.upper(), level.title()]
    return [unicodedata.normalize("NFD", level), *[f"{level}.0"] * level.isdigit()]
