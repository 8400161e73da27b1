"""read_table: a file as columns of numbers and columns of text."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np

from ..engine.op import Array
from ..files import Path
from .cells import MISSING, Number, as_number, key_of, tidy
from .layout import Grid, find_column, lay_out, listed
from .rows import read_rows


class Table:
    """Named columns: float arrays with NaN for a missing cell, or arrays of str with "" for one."""

    def __init__(
        self,
        columns: dict[str, Array],
        lines: Sequence[int] | None = None,
        has_header: bool = True,
        notes: Sequence[str] = (),
        layout: Sequence[str] = (),
    ) -> None:
        self.columns = {name: _as_column(name, cells) for name, cells in columns.items()}
        if len({len(column) for column in self.columns.values()}) > 1:
            raise ValueError("the columns of a table must all have the same length")
        self.names = list(columns)
        self.layout = list(layout or columns)  # the file's columns, with those that were not read
        self.lines = np.asarray(range(1, len(self) + 1) if lines is None else lines)  # in the file
        self.has_header = has_header
        self.notes = list(notes)  # whatever was skipped or merged

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def name_of(self, column: str | int) -> str:
        """A column's own name, given that in any case, or its number counting from 1."""
        name = self.layout[find_column(self.layout, column)]
        if name not in self.columns:
            raise ValueError(f"the column {name!r} is ignored, so it cannot be used")
        return name

    def __getitem__(self, column: str | int) -> Array:
        return self.columns[self.name_of(column)]

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows: {listed(self.names)}>"


def _as_column(name: str, cells: Any) -> Array:
    column = np.asarray(cells)
    if column.dtype.kind in "biuf":
        column = column.astype(float, copy=False)
    if column.ndim != 1 or (
        np.isinf(column).any() if column.dtype == float else {*map(type, column.tolist())} - {str}
    ):
        raise ValueError(f"the column {name!r} must be a list of finite numbers or NaN, or of text")
    return column if column.dtype == float else column.astype(object, copy=False)


def read_table(
    path: Path,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    text: Collection[str] = (),
    ignore: Collection[str] = (),
    keep_case: bool = False,
) -> Table:
    """Read a table as people save it. What is ambiguous raises a ValueError naming line and column.

    `separator`, `decimal` and `header` are found out unless given. Columns named in `text` are
    labels whatever they hold, and those in `ignore` are not read. Labels that differ only by case
    are one, unless `keep_case` is set.

    >>> with open("pets.csv", "w") as file:
    ...     _ = file.write("My pets\\n\\nweight;kind\\n4,5;cat\\n30;dog\\nNA; Cat\\n")
    >>> table = read_table("pets.csv")
    >>> table["weight"].tolist(), table["kind"].tolist()
    ([4.5, 30.0, nan], ['cat', 'dog', 'cat'])
    """
    with naming(path):
        rows, separator = read_rows(path, encoding, separator)
        grid = lay_out(rows, separator, header)
        del rows
        kinds: dict[int, type | None] = dict.fromkeys(range(len(grid.names)))
        kinds |= {find_column(grid.names, name): str for name in as_names(text)}
        for name in as_names(ignore):
            kinds.pop(find_column(grid.names, name), None)
        return interpret(grid, kinds, separator, decimal, keep_case)


def as_names(names: Any) -> list[str]:
    return [names] if isinstance(names, str | int) else list(names)  # type: ignore[list-item]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name in front of what is wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def interpret(
    grid: Grid, kinds: dict[int, type | None], separator: str, decimal: str | None, keep_case: bool
) -> Table:
    """The columns at the positions in `kinds`, each as `float`, as `str` or as it looks."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    columns = [
        _Column(grid, position, kind, separator, decimal) for position, kind in kinds.items()
    ]
    marks = {column.mark for column in columns} - {None}
    decimal = decimal or (marks.pop() if len(marks) == 1 else None)
    notes = list(grid.notes)
    arrays = {
        column.name: column.numbers(decimal, notes)
        if column.is_numeric
        else column.labels(keep_case, notes)
        for column in columns
    }
    return Table(arrays, grid.lines, grid.has_header, notes, grid.names)


class _Column:
    """Each distinct cell is read once. `mark` is the decimal mark, if some cell gives it away."""

    def __init__(
        self, grid: Grid, position: int, kind: type | None, separator: str, decimal: str | None
    ) -> None:
        self.name, self.cells, self.lines = grid.names[position], grid.columns[position], grid.lines
        self.position, self.separator = position, separator
        self.mark: str | None = None
        self.plain = None if kind is str or decimal == "," else self._read_quickly()
        self.is_numeric = self.plain is not None
        if self.is_numeric:
            return
        self.counts = Counter(self.cells)
        self.tidied = {cell: clean for cell in self.counts if (clean := tidy(cell)) not in MISSING}
        self.readings = (
            {} if kind is str else {c: n for c, t in self.tidied.items() if (n := as_number(t))}
        )
        self.units = Counter[str]()
        for cell, number in self.readings.items():
            self.units[number.unit] += self.counts[cell]
        present = sum(self.counts[cell] for cell in self.tidied)
        # A few labels such as "1st" and "2nd" are text, though each begins with a number.
        are_labels = len(self.readings) <= 12 and len(self.units) > 1 and "" not in self.units
        self.is_numeric = kind is float or (
            kind is None and 2 * self.units.total() >= present and not are_labels
        )
        if self.is_numeric:
            self._check(decimal)

    def _read_quickly(self) -> Array:
        """The everyday column: nothing but digits, signs and decimal points."""
        joined = "\n".join(self.cells) + "\n"
        if re.search(r"[^\d.eE+\- \n]", joined):
            return None
        if re.search(r"\.(?!\d{3}\s)|(?<!\d)0?\.|\d{4}\.", joined):
            self.mark = "."
        elif "." in joined:
            return None  # each point could separate thousands
        with suppress(ValueError):
            numbers = np.array([float(cell or "nan") for cell in self.cells])
            return None if np.isinf(numbers).any() else numbers
        self.mark = None
        return None

    def _fail(self, cell: str, cause: str) -> NoReturn:
        line = self.lines[self.cells.index(cell)]
        name = "" if self.name == f"column {self.position + 1}" else f" ({self.name!r:.60})"
        raise ValueError(
            f"line {line}, column {self.position + 1}{name}: {tidy(cell)!r:.60} {cause}"
        )

    def _check(self, decimal: str | None) -> None:
        unit = max(self.units, key=self.units.__getitem__, default="")
        for cell in self.tidied:
            if cell not in self.readings or self.readings[cell].unit != unit:
                self._fail(
                    cell,
                    f"is not a number{f' in {unit}' * bool(unit)}, as the column needs. "
                    "Mend or empty the cell, or read the column as labels with text= (--text)",
                )
        marks = Counter[str]()
        for cell, number in self.readings.items():
            if number.with_point is None or number.with_comma is None:
                marks["," if number.with_point is None else "."] += self.counts[cell]
        self.mark = decimal or max(marks, key=marks.__getitem__, default=None)

    def numbers(self, decimal: str | None, notes: list[str]) -> Array:
        if self.plain is not None:
            return self.plain
        mark = self.mark or decimal or self._only_sensible_mark()
        values = {}
        for cell, number in self.readings.items():
            value = values[cell] = number.with_comma if mark == "," else number.with_point
            if value is None:
                self._fail(cell, f"does not fit the column's decimal mark, which is {mark!r}")
            if np.isinf(value):
                self._fail(cell, "is too large for a float")
        if unit := next(iter(self.units), ""):
            notes.append(f"read {self.name!r} as numbers in {unit}")
        return np.array([values.get(cell, np.nan) for cell in self.cells], float)

    def _only_sensible_mark(self) -> str:
        """With no hint, 1.234 has a decimal point, unless semicolons suggest otherwise."""
        unclear = [cell for cell, number in self.readings.items() if _is_ambiguous(number)]
        some_are_whole = len(unclear) < len(self.readings)
        for cell in unclear:
            if "." not in cell or (self.separator == ";" and some_are_whole):
                self._fail(
                    cell,
                    "could have a decimal mark or a thousands separator; "
                    "give the decimal mark with decimal= (--decimal)",
                )
        return "."

    def labels(self, keep_case: bool, notes: list[str]) -> Array:
        """Each label in the commonest of its spellings."""
        spellings: dict[str, Counter[str]] = {}
        keys = {cell: key_of(clean, keep_case) for cell, clean in self.tidied.items()}
        for cell, clean in self.tidied.items():
            spellings.setdefault(keys[cell], Counter())[clean] += self.counts[cell]
        usual = {key: max(counts, key=counts.__getitem__) for key, counts in spellings.items()}
        merged = [(key, counts) for key, counts in spellings.items() if len(counts) > 1]
        notes += [
            f"in {self.name!r}, read {listed(counts)} all as {usual[key]!r}"
            for key, counts in merged[:5]
        ]
        chosen = {cell: usual[key] for cell, key in keys.items()}
        return np.array([chosen.get(cell, "") for cell in self.cells], object)


def _is_ambiguous(number: Number) -> bool:
    return number.with_point != number.with_comma
