"""Turn cells into values of a given kind, and stop at any that could be read in two ways."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from anyboost.cli.cells import dates
from anyboost.cli.cells.column import Cells, Reading
from anyboost.cli.cells.numbers import ANY_NUMBER, PATTERNS
from anyboost.cli.cells.text import Place, any_of, matches, unread
from anyboost.cli.files import Source
from anyboost.cli.messages import listing, warn
from anyboost.cli.options import FileOptions

_TRUE, _FALSE = r"(?i)true|yes|[ty]|1([.,]0+)?", r"(?i)false|no|[fn]|0([.,]0+)?"
_YEARS_AHEAD = 10


class StrayCell(ValueError):
    """A cell that is not of its column's kind."""


def _stray(cells: Cells, chosen: pa.Array, expected: str) -> StrayCell:
    return StrayCell(
        f"{cells.place.first(cells.present, chosen)} is not {expected}; correct it, or give "
        "--missing with that text if it means no value"
    )


def _check_units(cells: Cells) -> None:
    text = cells.present
    short = matches(text, r"-?\d+:\d\d")
    if any_of(short) and any_of(matches(text, r"-?\d+:\d\d:.*")):
        raise ValueError(
            f"{cells.place.first(text, short)} could be hours and minutes or minutes and seconds, "
            "as other rows have all three; write every duration like 0:58:30"
        )


def _check_century(cells: Cells, values: pa.Array) -> None:
    """Years 00 to 68 are taken as 2000 to 2068, which puts old people's births in the future."""
    years = pc.year(values)
    if any_of(far := pc.greater(years, date.today().year + _YEARS_AHEAD)):
        doubt = f"{cells.place.first(cells.present, far)} is read as a date in the future"
        if any_of(pc.less(years, 2000)):
            raise ValueError(f"{doubt}, and others as before 2000; write years with four digits")
        warn(f"{doubt}; if it is not, write years with four digits")


class Interpreter:
    """Reads the columns of one file. What a batch of rows settles holds for the later ones."""

    def __init__(self, source: Source, options: FileOptions, as_in_training: bool = False) -> None:
        """`as_in_training` says that the file is written like the one that a model learned from."""
        self._source = source
        self._options = options
        self._as_in_training = as_in_training
        self._marks: set[str] = set()
        self.settled: dict[str, Reading] = {}

    def cells(self, table: pa.Table, position: int, rows_before: int = 0) -> Cells:
        place = Place(self._source.label, self._source.names[position], rows_before)
        return Cells(table.column(position), place, self._options.missing or ())

    def survey(self, number_columns: Iterable[Cells]) -> None:
        """Note the decimal marks that are beyond doubt. They decide the doubtful columns."""
        for cells in number_columns:
            written = not cells.declared and cells.place.column not in self._source.true_numbers
            if written and len(cells.numbers.marks) == 1:
                self._marks |= cells.numbers.marks

    def values(self, cells: Cells, expected: Reading) -> pa.Array:
        """Read a column of any kind but category. `expected` may hold the training spelling."""
        kind = expected.kind
        self.settled.setdefault(cells.place.column, Reading(kind))
        if cells.declared == kind:
            return cells.without_missing(cells.raw.combine_chunks())
        if kind == "number":
            if cells.declared == "boolean":
                return cells.raw.combine_chunks().cast(pa.float64())
            return cells.without_missing(self._numbers(cells, expected))
        if kind == "datetime":
            return cells.without_missing(self._dates(cells, expected))
        if kind == "duration":
            _check_units(cells)
            values, example = dates.parse_durations(cells.present), "a duration such as 1:30:00"
        else:
            true, false = matches(cells.present, _TRUE), matches(cells.present, _FALSE)
            values, example = pc.if_else(pc.or_(true, false), true, None), "true or false"
        if any_of(failed := unread(cells.present, values)):
            raise _stray(cells, failed, example)
        return values

    def _settle(self, cells: Cells, **spelling: str | None) -> None:
        name = cells.place.column
        self.settled[name] = replace(self.settled[name], **spelling)  # type: ignore[arg-type]

    def _numbers(self, cells: Cells, expected: Reading) -> pa.Array:
        numbers, settled = cells.numbers, self.settled[cells.place.column]
        marks = numbers.marks & {settled.decimal} if settled.decimal else numbers.marks
        if not marks:
            raise self._not_numbers(cells, settled.decimal)
        mark = min(marks)
        if numbers.marked:
            mark = mark if len(marks) == 1 else self._doubtful_mark(cells, expected)
            self._settle(cells, decimal=mark)
        if symbols := numbers.symbols():
            usual = settled.symbol if settled.symbol is not None else expected.symbol
            every = symbols if usual is None else symbols | {usual}
            if len(every - {""}) > 1 or {"", "%"} <= every:
                units = listing(sorted(symbol or "none" for symbol in every))
                raise ValueError(
                    f"{cells.place} mixes units ({units}), here or with the training file; write "
                    "every number in the same unit"
                )
            self._settle(cells, symbol=max(every))
        return numbers.values(mark)

    def _doubtful_mark(self, cells: Cells, expected: Reading) -> str:
        """The decimal mark of a column whose every cell, like 1,200, can be read with either."""
        if cells.place.column in self._source.true_numbers:
            return "."
        if self._options.decimal:
            return self._options.decimal
        text, separator = cells.present, self._source.separator
        commas = pc.match_substring(text, ",")
        if len(self._marks) == 1:
            return min(self._marks)
        if self._as_in_training and expected.decimal:
            return expected.decimal
        if separator != ";" and not any_of(commas):
            return "."
        if separator == ";" and pc.all(commas).as_py():
            return ","
        raise ValueError(
            f"{cells.place.first(text, pc.match_substring_regex(text, '[.,]'))} could hold a "
            "decimal mark or a thousands separator; give the file's decimal mark as --decimal . "
            "or --decimal ,"
        )

    def _not_numbers(self, cells: Cells, settled: str | None) -> ValueError:
        text = cells.present
        if any_of(failed := pc.invert(matches(text, ANY_NUMBER))):
            return _stray(cells, failed, "a number")
        misfits = {mark: pc.invert(matches(text, pattern)) for mark, pattern in PATTERNS.items()}
        usual = settled or min(misfits, key=lambda mark: pc.sum(misfits[mark]).as_py())
        return StrayCell(
            f"{cells.place.first(text, misfits[usual])} does not fit the other rows, which were "
            f"read with the decimal mark {usual!r}; write them all alike, or give --decimal"
        )

    def _dates(self, cells: Cells, expected: Reading) -> pa.Array:
        text = cells.present
        if text.null_count == len(text):
            return pa.nulls(len(text), pa.timestamp("us"))
        date_format = self.settled[cells.place.column].date_format
        date_format = date_format or self._date_format(cells, expected)
        self._settle(cells, date_format=date_format)
        values = dates.parse(text, date_format)
        if any_of(failed := unread(text, values)):
            raise StrayCell(
                f"{cells.place.first(text, failed)} is not a date written as {date_format}; "
                "correct it, or give --date-format or --missing"
            )
        if "%y" in date_format:
            _check_century(cells, values)
        zoned = matches(text, dates.ZONED)
        if not any_of(zoned):
            return values
        if any_of(local := pc.invert(zoned)):
            raise ValueError(
                f"{cells.place.first(text, local)} has no time zone, but other rows have one; "
                "give one to all or to none"
            )
        return values.cast(pa.timestamp("us", "UTC"))

    def _date_format(self, cells: Cells, expected: Reading) -> str:
        text, given = cells.present, self._options.date_format or []
        trained = [expected.date_format] if expected.date_format and not given else []
        if chosen := next((one for one in given if dates.fits(text, one)), None):
            return chosen
        # A format that the user gave is not overruled by its mirror image.
        known = [one for one in dates.SHAPES if one in given or dates.swapped(one) not in given]
        fitting = [one for one in dict.fromkeys(trained + known) if dates.fits(text, one)]
        if not fitting:
            return dates.likeliest(text, given + trained + known)
        if len(fitting) == 1 or fitting[0] in trained:
            return fitting[0]
        differ = pc.not_equal(dates.parse(text, fitting[0]), dates.parse(text, fitting[1]))
        raise ValueError(
            f"{cells.place.first(text, differ if any_of(differ) else text.is_valid())} could have "
            f"the day or the month first; give --date-format {fitting[0]} or --date-format "
            f"{fitting[1]}"
        )
