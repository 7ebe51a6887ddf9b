"""A table's cells as ids, numbers and verdicts, with errors that name the line."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, NoReturn, Self

import polars as pl

from runoff_traces.base.errors import InputError
from runoff_traces.base.json_text import as_text, is_nested

BOOLEANS: Final = {
    **dict.fromkeys(("true", "t", "1", "1.0", "yes", "y", "pass", "passed", "correct"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "no", "n", "fail", "failed", "incorrect"), False),
}
_NO_VALUE: Final = ["", "na", "n/a", "#n/a", "null", "none", "-"]
_SPACES: Final = "[ \u00a0\u202f'_]"
# T is the mark between thousands, and D the decimal mark.
_NUMBER: Final = r"^[+-]?(([1-9][0-9]{0,2}(T[0-9]{3})+|[0-9]+)(D[0-9]*)?|D[0-9]+)(e[+-]?[0-9]+)?$"
_AMBIGUOUS: Final = "could hold a decimal or a thousands mark. Save numbers without thousands marks"


@dataclass(frozen=True, slots=True)
class Table:
    """The filled rows of a table. Reading a column that is absent gives nulls."""

    path: Path
    frame: pl.DataFrame
    headers: Mapping[str, str]  # By column, as the file spells it.
    rows: pl.Series  # The position of each in the file, empty rows included.
    locate: Callable[[int], str]  # The file and line at such a position.
    originals: Sequence[dict[str, Any]] | None  # The JSON object of each row.
    separator: str | None
    nested: Collection[str] = ()  # The headers under which lists and objects stand as JSON text.
    repeated: Collection[str] = ()  # Columns that had one value for a whole list of ids.

    @classmethod
    def of(
        cls,
        path: Path,
        frame: pl.DataFrame,
        locate: Callable[[int], str],
        originals: Sequence[dict[str, Any]] | None = None,
        *,
        headers: Sequence[str] | None = None,
        separator: str | None = None,
        nested: Collection[str] = (),
    ) -> Self:
        spelled = dict(zip(frame.columns, headers or frame.columns, strict=False))
        is_filled = [pl.repeat(False, frame.height)]
        is_header = [pl.repeat(bool(separator), frame.height)]  # Where two files were joined.
        for position, (dtype, header) in enumerate(
            zip(frame.dtypes, spelled.values(), strict=True)
        ):
            if dtype != pl.String:
                is_filled.append(pl.nth(position).is_not_null())
                continue
            cells = pl.nth(position).str.strip_chars().fill_null("")
            is_filled.append(cells != "")
            if separator:
                is_header.append(cells.str.strip_prefix("\ufeff") == header.strip())
        is_kept = pl.any_horizontal(is_filled) & ~pl.all_horizontal(is_header)
        rows = frame.lazy().select(is_kept).collect().to_series().arg_true()
        filled = frame if len(rows) == frame.height else frame[rows]
        originals = originals and [originals[row] for row in rows]
        return cls(path, filled, spelled, rows, locate, originals, separator, nested)

    def with_values(self, column: str, values: list[Any]) -> Self:
        """The table with a column of JSON values, which is new or takes another's place."""
        header = self.headers.get(column, column)
        nested = {*self.nested} - {header}
        if is_nested(values):
            nested.add(header)
        if self.originals:
            for original, value in zip(self.originals, values, strict=True):
                original[header] = value
        frame = pl.DataFrame({**self.frame.to_dict(), column: as_text(values)})
        return replace(self, frame=frame, headers={**self.headers, column: header}, nested=nested)

    def without(self, columns: Collection[str], *, keep_headers: bool = False) -> Self:
        headers = {
            name: h for name, h in self.headers.items() if keep_headers or name not in columns
        }
        return replace(self, frame=self.frame.drop(columns), headers=headers)

    def renamed(self, rename: Callable[[str], str], preferred: Callable[[str], bool]) -> Self:
        """Name the columns after their headers. Of two with one name, only one may be preferred."""
        columns: dict[str, str] = {}
        for column, header in sorted(self.headers.items(), key=lambda c: not preferred(c[1])):
            if not (name := rename(header)):
                continue
            first = self.headers[columns.setdefault(name, column)]
            if columns[name] != column and preferred(first) == preferred(header):
                raise InputError(f"{self.path}: the columns {first} and {header} have one name.")
        return replace(
            self,
            frame=pl.DataFrame({name: self.frame[column] for name, column in columns.items()}),
            headers={name: self.headers[column] for name, column in columns.items()},
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.headers

    def place(self, row: int) -> str:
        return self.locate(self.rows[row])

    def refuse(self, faults: pl.Series, message: Callable[[int], str]) -> None:
        """Raise InputError at the first row with a fault. `message` is given the row's number."""
        if len(found := faults.arg_true()):
            self.fail(found[0], message(found[0]))

    def fail(self, row: int, message: str) -> NoReturn:
        raise InputError(f"{self.place(row)}: {message}")

    def records(self) -> list[dict[str, Any]]:
        """Each row by our column names, with JSON's and Parquet's own types."""
        if self.originals is None:
            return self.frame.to_dicts()
        return [
            {name: row[key] for name, key in self.headers.items() if key in row}
            for row in self.originals
        ]

    def text(self, column: str) -> pl.Series:
        """Cells without the space around them. An empty one is null, and so is a float's NaN."""
        if column in self and self.frame[column].dtype.is_nested():
            raise InputError(f"{self.path}: the column {column} must hold text or numbers.")
        return self.exact(column).str.strip_chars().replace("", None)

    def exact(self, column: str) -> pl.Series:
        """Cells as they are, with lists and objects as JSON text."""
        if column not in self:
            return self._nulls(column, pl.String)
        cells = self.frame[column]
        if cells.dtype.is_nested():
            return as_text(cells.to_list()).alias(column)
        if cells.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"{self.path}: the column {column} must hold text or numbers.")
        if cells.dtype.is_float() and not column.startswith("score"):
            cells = cells.fill_nan(None)
        return cells.cast(pl.String)

    def ids(self, column: str) -> pl.Series:
        cells = self.text(column)
        self.refuse(cells.is_null(), lambda _: f"{column} is empty.")
        if self.separator and cells.str.contains(r"^\d+\.0$").all():  # As pandas saves 0, 1, 2.
            return cells.str.strip_suffix(".0")
        return cells

    def choices(self, column: str, meanings: Mapping[str, Any]) -> pl.Series:
        """Each cell's meaning, whatever its letter case. An empty cell is null."""
        cells = self._values(column)
        meant = cells.str.strip_suffix(".").replace_strict(dict(meanings), default=None)
        first_spellings = {meaning: word for word, meaning in reversed(dict(meanings).items())}
        self._refuse_cells(
            cells, meant.is_null(), f"is not {' or '.join(sorted(first_spellings.values()))}"
        )
        return meant

    def booleans(self, column: str) -> pl.Series:
        if column not in self:
            return self._nulls(column, pl.Boolean)
        return self.choices(column, BOOLEANS)

    def numbers(self, column: str) -> pl.Series:
        """Finite numbers, with a decimal point or, where that is plain, a decimal comma."""
        return self._numbers(column, whole=False)

    def scores(self, column: str) -> pl.Series:
        """Numbers, or else verdicts such as true and false, as 1 and 0."""
        words = self._values(column).drop_nulls()
        if len(words) and words.is_in(list(BOOLEANS)).all():
            return self.booleans(column).cast(pl.Float64)
        return self.numbers(column)

    def integers(self, column: str) -> pl.Series:
        """Counts from 0, with or without marks between the thousands."""
        values = self._numbers(column, whole=True)
        faults = (values != values.floor()) | (values < 0) | (values > 2**53)
        self._refuse_cells(self.text(column), faults, "is not a count")
        return values.cast(pl.Int64)

    def dollars(self, column: str) -> pl.Series:
        """Amounts from 0 to a million, with or without a dollar sign, as exact text."""
        if column not in self:
            return self._nulls(column, pl.String)
        cells = self._values(column).str.replace(r"^(\$|usd) ?| ?(\$|usd)$", "")
        amounts = self._plain_numbers(cells, whole=False)
        faults = ~amounts.cast(pl.Float64).is_between(0, 10**6)
        self._refuse_cells(cells, faults, "is not a cost from 0 to 1,000,000 dollars")
        return amounts

    def _nulls(self, column: str, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(column, dtype=dtype).clear(len(self))

    def _values(self, column: str) -> pl.Series:
        cells = self.text(column).str.to_lowercase()
        return cells.set(cells.is_in(_NO_VALUE), None)

    def _numbers(self, column: str, whole: bool) -> pl.Series:
        if column not in self:
            return self._nulls(column, pl.Float64)
        return self._plain_numbers(self._values(column), whole).cast(pl.Float64)

    def _plain_numbers(self, cells: pl.Series, whole: bool) -> pl.Series:
        """The same numbers as text with a decimal point, and no marks between the thousands."""
        plain, values = cells, cells.cast(pl.Float64, strict=False)
        may_be_grouped = self.separator == ";" or (whole and cells.str.ends_with(".000").any())
        if may_be_grouped or values.null_count() > cells.null_count():
            plain = self._localised(cells, whole)
            values = plain.cast(pl.Float64, strict=False)
        self._refuse_cells(cells, ~values.is_finite().fill_null(False), "is not a finite number")
        return plain

    def _localised(self, cells: pl.Series, whole: bool) -> pl.Series:
        """Settle for a whole column whether its decimal mark is the point or the comma."""
        plain = cells.str.replace("\u2212", "-").str.replace_all(f"{_SPACES}(\\d{{3}})", "$1")
        readings = []
        for thousands, decimal in (",.", ".,"):
            number = _NUMBER.replace("T", f"[{thousands}]").replace("D", f"[{decimal}]")
            read = plain.str.replace_all(thousands, "", literal=True).str.replace(",", ".")
            fits = plain.str.contains(number)
            if whole:
                fits &= ~read.str.contains(r"\.\d*[1-9]\d*$")
            readings.append(read.set(~fits.fill_null(False), None))
        best, other = sorted(readings, key=pl.Series.null_count)
        if other.null_count() == cells.null_count():
            differ = best.cast(pl.Float64) != other.cast(pl.Float64)
            self._refuse_cells(cells, differ, _AMBIGUOUS)
        return best

    def _refuse_cells(self, cells: pl.Series, faults: pl.Series, problem: str) -> None:
        self.refuse(
            faults & cells.is_not_null(),
            lambda row: f"{cells.name} is {self.text(cells.name)[row][:60]!r}, which {problem}.",
        )
