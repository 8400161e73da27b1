"""Rows as named columns of equal length, without the title and the totals around them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .cells import as_number, key_of, tidy
from .header import Top
from .rows import Row

_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average"}


class Grid(NamedTuple):
    """A table whose cells are still text."""

    names: list[str]
    columns: list[Sequence[str]]
    lines: list[int]
    has_header: bool
    notes: list[str]


def find_column(names: list[str], name: str | int) -> int:
    """The position of a column, given its name in any case or its number counting from 1."""
    wanted = tidy(str(name))
    if wanted in names:
        return names.index(wanted)
    if key_of(wanted) in (keys := list(map(key_of, names))):
        return keys.index(key_of(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ValueError(f"there is no column {wanted!r}; the columns are {listed(names)}")


def listed(names: Collection[str], most: int = 12) -> str:
    return ", ".join([*[f"{name!r:.60}" for name in names][:most], *["..."] * (len(names) > most)])


def lay_out(
    rows: list[Row], separator: str, header: bool | None, expected: Collection[str] = ()
) -> Grid:
    """Set the data apart from what stands around it. A row of `expected` names is the header."""
    top = Top(rows)
    at = None if header is False else top.header(header, expected)
    start = top.first_data_row(separator) if at is None else at + 1
    names = [] if at is None else top.names(at)
    notes = [
        f"skipped line {row.line}, above the table" for row in rows[: start if at is None else at]
    ]
    data = rows[start:]
    if not data:
        raise ValueError("there are no rows below the header")
    if _is_summary(data):
        notes.append(f"skipped line {data.pop().line}, which sums up the others")

    named = Row(0, names).reach()
    width = min(len(names), max(top.width, named)) if names else top.width
    if not names:  # the last columns may be empty all through the sample
        width = min(top.length, max(row.reach() for row in data))
    _check_lengths(data, width, named or top.width)
    columns = list(zip(*[row.cells for row in data], strict=False))[:width]
    names = names or [""] * width
    kept = [i for i, column in enumerate(columns) if names[i] or any(map(str.strip, column))]
    names = [names[i] or f"column {number}" for number, i in enumerate(kept, 1)]
    if at is not None and (repeated := [n for n, count in Counter(names).items() if count > 1]):
        raise ValueError(f"line {rows[at].line}: two columns are named {repeated[0]!r}")
    return Grid(
        names, [columns[i] for i in kept], [row.line for row in data], at is not None, notes
    )


def _check_lengths(data: list[Row], width: int, certain: int) -> None:
    """Every row has `width` cells. Past the `certain` ones, a mostly empty column is a slip."""
    beyond = [row for row in data if len(row.cells) > certain and row.reach() > certain]
    expected = certain if len(beyond) < len(data) / 2 else width
    for row in data:
        found = len(row.cells) if len(row.cells) <= expected else max(row.reach(), expected)
        if found != expected:
            cause = (
                "is a cell missing?"
                if found < expected
                else "does a cell hold the separator, without quotes?"
            )
            raise ValueError(
                f"line {row.line}, column {min(found, expected) + 1}: the row has {found} cells, "
                f"and the table {expected}; {cause}"
            )


def _is_summary(data: list[Row]) -> bool:
    """Whether the last row is a spreadsheet's totals: it says so, or its numbers are the sums."""
    cells, above = list(map(tidy, data[-1].cells)), data[:-1]
    column, label = next(((i, cell) for i, cell in enumerate(cells) if cell), (0, ""))
    numbers = [(i, number) for i, cell in enumerate(cells) if (number := as_number(cell))]
    if len(above) < 3 or not numbers or as_number(cells[0]):
        return False
    if any(len(row.cells) < len(cells) - 1 or tidy(row.cells[column]) == label for row in above):
        return False
    if key_of(label).rstrip(":") in _SUMMARIES:
        return True
    for i, number in numbers:
        side = int(number.with_point is None)
        parts = [as_number(tidy(row.cells[i])) for row in above if len(row.cells) > i]
        amounts = [float(part[side] or 0) for part in parts if part]
        if sum(map(bool, amounts)) < 3 or not math.isclose(sum(amounts), float(number[side] or 0)):
            return False
    return True
