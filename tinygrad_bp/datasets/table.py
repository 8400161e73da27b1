"""read_table: a file as columns of numbers and columns of text."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.op import Array
from ..files import Path
from .column import Column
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
        self.units: dict[str, str] = {}  # of the columns whose numbers were written with one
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
    encoding: str | None = None,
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
    columns = [Column(grid, position, kind, separator, decimal) for position, kind in kinds.items()]
    if strays := [stray for column in columns if (stray := column.stray())]:
        remedy = "Among numbers, mend or empty such a cell, "
        if None in kinds.values():
            remedy += "or read its column as labels with text= (--text)"
        else:
            remedy += "and check that the columns are those of training"
        raise ValueError(f"{'; '.join(strays)}. {remedy}")
    marks = {column.mark for column in columns} - {None}
    decimal = decimal or (marks.pop() if len(marks) == 1 else None)
    notes = list(grid.notes)
    arrays = {
        column.name: column.numbers(decimal, notes)
        if column.is_numeric
        else column.labels(keep_case, notes)
        for column in columns
    }
    table = Table(arrays, grid.lines, grid.has_header, notes, grid.names)
    table.units = {column.name: column.unit for column in columns if column.unit}
    return table
